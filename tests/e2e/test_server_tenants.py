"""Keys, roles, quotas and the audit log. Isolation is tested where there are sandboxes too."""

import json
import re
import sqlite3

import pytest
from conftest import wait_for
from serving import OPENAPI

FOREVER = "await new Promise((go) => setTimeout(go, 25000))"


def test_every_route_needs_a_key_with_its_role(serve):
    server = serve()
    for method, template, roles in server.routes():
        path = re.sub("{.*?}", "x", template)
        if roles == ["anyone"]:
            continue
        for key in (False, "cdk1_wrong", server.key()[:-1]):
            assert server.refusal(method, path, key=key).startswith("401 unauthorized"), path
        for role in ("agent", "approver", "admin"):
            response = server.request(method, path, role=role)
            is_forbidden = response.status == 403 and response.json["error"]["code"] == "forbidden"
            assert is_forbidden == (role not in roles), (method, path, role)


def test_who_may_decide_and_who_may_run(serve):
    roles = {(method, path): roles for method, path, roles in serve().routes()}
    assert set(roles) == {
        (m.upper(), p) for p, item in OPENAPI["paths"].items() for m in item if m != "parameters"
    }
    for (_, path), allowed in roles.items():
        if path.endswith(("/approve", "/deny")) or path.startswith(("/v1/keys", "/v1/audit")):
            assert "agent" not in allowed and "anyone" not in allowed
    assert roles["POST", "/v1/runs"] == roles["POST", "/v3/sandboxes"] == ["agent", "admin"]


def test_keys_are_kept_hashed_and_can_be_revoked(serve):
    server = serve()
    made = server.ok("POST", "/v1/keys", {"role": "agent", "label": "bot"}, role="admin")
    for key, revoke in [
        (made["secret"], lambda id: server.ok("DELETE", f"/v1/keys/{id}", role="admin")),
        (server.key(), lambda id: server.cli("key", "revoke", id)),
    ]:
        revoke(server.get("/v1/tenant", key=key)["key"]["id"])
        assert "revoked" in server.refusal("GET", "/v1/tenant", key=key)
        files = [path for path in server.cordon.folder.rglob("*") if path.is_file()]
        assert not any(key[5:].encode() in path.read_bytes() for path in files)
    listed = json.loads(server.cli("key", "ls", "--json"))["keys"]
    assert [(key["label"], "revokedAtMs" in key) for key in listed] == [
        ("the admin", False),
        ("bot", True),
        ("the agent", True),
    ]


@pytest.mark.parametrize(
    "words",
    [
        "key create --tenant acme",
        "key create --tenant acme --role root",
        "key create --tenant ../x --role agent",
        "tenant set acme --runs 0",
        "tenant set acme --webhook ftp://a.test",
        "serve --listen example.test:80",
        "serve --tls-cert a.pem",
        "serve --tools missing.json",
        "serve --listen 127.0.0.1:0 --ports-url https://a.test/path",
    ],
)
def test_wrong_usage(sanitized, words):
    sanitized.refusal(*words.split())
    assert json.loads(sanitized("tenant", "ls", "--json").stdout) == {"tenants": []}


@pytest.mark.parametrize("quota", [("--runs", "2"), ("--memory", "128M")])
def test_runs_have_a_quota(serve, quota):
    server = serve()
    server.cli("tenant", "set", "acme", *quota)
    runs = [server.run(FOREVER, wait=False) for _ in range(2)]
    refused = server.request("POST", "/v1/runs", {"source": "return 1"})
    assert (refused.status, refused.headers["retry-after"]) == (429, "1")
    assert server.run("return 1", tenant="other")["value"] == 1
    assert server.get("/v1/tenant")["usage"]["runs"] == 2
    for run in runs:
        server.ok("POST", f"/v1/runs/{run['id']}/cancel")
        assert server.run("return 1")["value"] == 1


def test_an_approved_run_waits_for_room(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    server.cli("tenant", "set", "acme", "--runs", "1")
    paused, busy = server.run("return await pay(1)"), server.run(FOREVER, wait=False)
    server.decide(paused["approvals"][0])
    assert server.get(f"/v1/runs/{paused['id']}")["status"] == "queued"
    server.ok("POST", f"/v1/runs/{busy['id']}/cancel")
    assert server.finish(paused)["value"] == 1


def test_requests_have_a_rate(serve):
    server = serve()
    server.cli("tenant", "set", "acme", "--rate", "2")
    refused = wait_for(lambda: (r := server.request("GET", "/v1/runs")).status != 200 and r)
    assert (refused.status, refused.json["error"]["code"], refused.headers["retry-after"]) == (
        429,
        "rate_limited",
        "1",
    )
    assert all(server.get("/v1/runs", tenant="other") for _ in range(10))
    wait_for(lambda: server.request("GET", "/v1/runs").status == 200)


def test_the_audit_log_is_append_only(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run = server.run("return await pay(1)")
    server.refusal("POST", f"/v1/approvals/{run['approvals'][0]['id']}/approve")
    server.decide(run["approvals"][0], "deny", role="admin", note="too much")
    server.run("", tenant="other")
    entries = server.get("/v1/audit", role="admin")["entries"]
    assert [entry["action"] for entry in entries] == [
        "key.create",
        "run.create",
        "request.forbidden",
        "key.create",
        "approval.denied",
    ]
    assert entries[-1]["detail"] == f"pay in {run['id']}: too much"
    assert entries[-1]["actor"].startswith("the admin")
    with sqlite3.connect(sanitized.folder / "home/cordon.db") as database:
        for statement in ("DELETE FROM audit", "UPDATE audit SET actor = ''"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                database.execute(statement)


def test_without_virtualisation_sandboxes_are_refused(serve):
    server = serve()
    said = server.refusal("POST", "/v3/sandboxes", {})
    has_kernel = server.cordon.program.with_name("cordon-kernel").exists()
    assert said.startswith("403 sandboxes_unavailable")
    assert ("--allow-emulation" if has_kernel else "without a guest kernel") in said
    assert (
        server.get("/v2/sandboxes")["sandboxes"] == []
        and not server.get("/v1/tenant")["hasSandboxes"]
    )


def test_one_server_to_a_home(sanitized, serve):
    serve()
    assert "another server" in sanitized.refusal("serve", "--listen", "127.0.0.1:0", code=1)


def test_stored_runs_count_against_the_quota(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    server.cli("tenant", "set", "acme", "--snapshot-bytes", "1M")
    run = server.run("await pay('x'.repeat(400000))")
    assert server.refusal("POST", "/v1/runs", {"source": ""}).startswith("429 quota_exceeded")
    server.ok("POST", f"/v1/runs/{run['id']}/cancel")
    assert server.run("return 1")["value"] == 1


def test_a_run_that_no_longer_fits_gets_what_there_is(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run = server.run("return await pay(1)", limits={"memoryLimitBytes": 1 << 30})
    server.cli("tenant", "set", "acme", "--memory", "512M")
    server.decide(run["approvals"][0])
    assert server.finish(run)["value"] == 1
