"""Suspending and removing tenants, keys that expire and rotate, and retention."""

import contextlib
import http.client
import json
import sqlite3
import time

import pytest
from conftest import wait_for
from serving import Server
from state_folder import StateFolder

DAY_MS = 86400_000


def execute(server, sql):
    with contextlib.closing(
        sqlite3.connect(server.cordon.folder / "home/cordon.db", timeout=10)
    ) as store:
        rows = store.execute(sql).fetchall()
        store.commit()
        return rows


def state_of(server, run):
    return execute(server, f"SELECT state FROM runs WHERE id = '{run['id']}'")[0][0]


def status_with(server, key):
    return server.request("GET", "/v1/tenant", key=key).status


def test_a_suspended_tenants_keys_are_refused_and_its_streams_end(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run, others = server.run("await pay(1)"), server.run("await pay(2)", tenant="other")
    with (
        server.open("GET", f"/v1/runs/{run['id']}/events?follow=true") as stream,
        server.open("GET", f"/v1/runs/{others['id']}/events?follow=true", tenant="other") as kept,
    ):
        server.cli("tenant", "suspend", "acme")
        for role in ("agent", "approver", "admin"):
            assert server.refusal("GET", "/v1/runs", role=role).startswith("403 tenant_suspended")
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
        server.ok("POST", f"/v1/runs/{others['id']}/cancel", tenant="other")
        assert json.loads(kept.read().split(b"\n")[-2])["type"] == "failed"

    tenants = json.loads(server.cli("tenant", "ls", "--json"))["tenants"]
    assert [tenant["state"] for tenant in tenants] == ["suspended", "active"]
    server.cli("tenant", "resume", "acme")
    assert server.get(f"/v1/runs/{run['id']}")["status"] == "paused"
    actions = [entry["action"] for entry in server.audit()]
    assert [it for it in actions if "tenant." in it] == ["tenant.suspend", "tenant.resume"]


def test_suspension_lets_a_call_finish_and_starts_no_other(sanitized, serve):
    sanitized.tool("first", "while [ ! -e go ]; do sleep 0.02; done; echo 1")
    sanitized.tool("second")
    server = serve()
    run = server.run("return await first() + await second(2)", wait=False)
    spinning = server.run("for (;;);", wait=False)
    wait_for(sanitized.effects)

    suspending = sanitized.start("tenant", "suspend", "acme")
    assert "waiting for the calls" in suspending.stderr.readline()
    wait_for(lambda: state_of(server, spinning) == "queued")
    assert (suspending.poll(), state_of(server, run)) == (None, "running")
    sanitized.write("go", "")
    suspending.communicate()
    assert (suspending.returncode, state_of(server, run)) == (0, "queued")

    server.stop()
    server.start()
    server.run("return 1", tenant="other")
    assert sanitized.calls_made() == ["first[]"] and server.metric("runs_under_way") == 0

    server.cli("tenant", "resume", "acme")
    assert server.finish(run)["value"] == 3
    assert sanitized.calls_made() == ["first[]", "second[2]"]
    wait_for(lambda: state_of(server, spinning) == "running")
    server.ok("POST", f"/v1/runs/{spinning['id']}/cancel")


def test_an_approval_does_not_expire_while_its_tenant_is_suspended(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run = server.run("return await pay(1)")
    server.cli("tenant", "suspend", "acme")
    # As if all of this had been two days ago.
    execute(server, f"UPDATE tenants SET suspended_ms = suspended_ms - {2 * DAY_MS}")
    earlier = f"created_ms = created_ms - {2 * DAY_MS}, expires_ms = expires_ms - {2 * DAY_MS}"
    execute(server, f"UPDATE approvals SET {earlier}")

    server.cli("tenant", "set", "other", "--approval-time", "1ms")
    assert server.finish(server.run("await pay(2)", tenant="other"), tenant="other")["error"]
    server.cli("tenant", "resume", "acme")
    server.decide(run["approvals"][0])
    assert server.finish(run)["value"] == 1


@pytest.mark.parametrize(("days_suspended", "is_pending"), [(3, True), (1, False)])
def test_the_operator_sees_an_approval_as_it_was_at_the_suspension(
    sanitized, serve, days_suspended, is_pending
):
    sanitized.tool("pay", approval=True)
    server = serve()
    approval = server.run("return await pay(1)")["approvals"][0]["id"]
    server.cli("tenant", "suspend", "acme")
    now_ms = int(time.time() * 1000)
    execute(server, f"UPDATE tenants SET suspended_ms = {now_ms - days_suspended * DAY_MS}")
    execute(server, f"UPDATE approvals SET expires_ms = {now_ms - 2 * DAY_MS}")

    assert (approval in sanitized("approvals", "ls", "--json").stdout) == is_pending
    assert server.metric("approvals_pending") == is_pending
    assert (sanitized("approvals", "approve", approval).returncode == 0) == is_pending


def test_removal_deletes_its_data_and_keeps_its_audit_log_and_usage(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    server.cli("tenant", "set", "acme", "--webhook", "http://127.0.0.1:1/private-hook")
    for tenant in ("acme", "other"):
        server.run(
            f"console.log('{tenant}-private'); return input", tenant, input=tenant + "-private"
        )
        server.run(f"await pay('{tenant}-private')", tenant)
    assert "first run: cordon tenant suspend" in sanitized.refusal("tenant", "rm", "acme", code=1)
    assert len(server.get("/v1/runs")["runs"]) == 2

    server.cli("tenant", "suspend", "acme")
    server.cli("tenant", "rm", "acme")
    assert status_with(server, server.key()) == 401
    stored = b"".join(file.read_bytes() for file in (sanitized.folder / "home").glob("cordon.db*"))
    assert b"acme-private" not in stored and b"private-hook" not in stored
    assert b"other-private" in stored
    assert len(server.get("/v1/runs", tenant="other")["runs"]) == 2

    actions = [entry["action"] for entry in server.audit()]
    assert actions[-4:] == ["run.create", "run.create", "tenant.suspend", "tenant.remove"]
    assert server.usage()["runs"] == 2
    assert "acme" not in server.cli("tenant", "ls")
    assert "removed" in server.cli("tenant", "ls", "--all")

    # Whoever had the name next could read that log.
    for words in (
        ("key", "create", "--tenant", "acme", "--role", "admin"),
        ("tenant", "set", "acme"),
        ("tenant", "resume", "acme"),
    ):
        assert "has been removed" in sanitized.refusal(*words, code=1)
    server.cli("tenant", "rm", "acme")


def test_a_server_finishes_a_removal_that_was_cut_off(serve):
    server = serve()
    server.run("return 1")
    server.stop()
    execute(server, "UPDATE tenants SET suspended_ms = 1, removed_ms = 1")
    server.start()
    wait_for(lambda: not execute(server, "SELECT 1 FROM runs UNION SELECT 1 FROM keys"))


@pytest.mark.parametrize("verb", ["suspend", "resume", "rm", "audit"])
def test_a_mistyped_tenant_is_named(sanitized, verb):
    assert 'there is no tenant "acem"' in sanitized.refusal("tenant", verb, "acem", code=1)


@pytest.mark.parametrize(
    ("path", "body", "change", "status"),
    [
        ("/v1/runs", {"source": "await pay()"}, None, 201),
        ("/v1/runs", {"source": "await pay()"}, "suspend", 403),
        ("/v1/keys", {"role": "admin"}, None, 201),
        ("/v1/keys", {"role": "admin"}, "revoke", 401),
    ],
)
def test_a_body_that_is_held_back_does_not_outlast_its_key(
    sanitized, serve, path, body, change, status
):
    sanitized.tool("pay")
    server = serve("--request-timeout", "1m")
    key, text = server.key("admin"), json.dumps(body)
    own = server.get("/v1/tenant", key=key)["key"]["id"]
    head = f"Host: a\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(text)}\r\n"
    with server.connect() as wire:
        wire.sendall(f"POST {path} HTTP/1.1\r\n{head}Expect: 100-continue\r\n\r\n".encode())
        assert wire.recv(100).startswith(b"HTTP/1.1 100 ")
        if change:
            server.cli(
                *{"suspend": ("tenant", change, "acme"), "revoke": ("key", change, own)}[change]
            )
        wire.sendall(text.encode())
        assert wire.recv(100).startswith(f"HTTP/1.1 {status} ".encode())
    made_count = len(sanitized.effects()) + len(execute(server, "SELECT 1 FROM keys")) - 1
    assert made_count == (0 if change else 1)


def test_a_key_expires_and_takes_its_streams_with_it(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run = server.run("await pay(1)")
    key = server.cli("key", "create", "--tenant", "acme", "--role", "agent", "--expires-in", "1h")
    about = server.get("/v1/tenant", key=key)["key"]
    assert about["expiresAtMs"] == about["createdAtMs"] + 3600_000

    with server.open("GET", f"/v1/runs/{run['id']}/events?follow=true", key=key) as stream:
        execute(server, f"UPDATE keys SET expires_ms = 1 WHERE id = '{about['id']}'")
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
    assert server.refusal("GET", "/v1/runs", key=key) == "401 unauthorized: the key has expired"
    wait_for(lambda: server.log(event="request", status=401, tenant="acme", key=about["id"]))
    assert status_with(server, server.key()) == 200


def test_a_revoked_key_takes_its_streams_with_it(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run, key_id = server.run("await pay(1)"), server.get("/v1/tenant")["key"]["id"]
    with server.open("GET", f"/v1/runs/{run['id']}/events?follow=true") as stream:
        server.ok("DELETE", f"/v1/keys/{key_id}", role="admin")
        with pytest.raises(http.client.IncompleteRead):
            stream.read()


def test_a_rotated_key_lasts_for_its_grace(serve):
    server = serve()
    old = server.ok("POST", "/v1/keys", {"role": "agent", "label": "bot"}, role="admin")
    new = server.ok("POST", f"/v1/keys/{old['id']}/rotate", role="admin")
    assert (new["role"], new["label"], new.get("expiresAtMs")) == ("agent", "bot", None)
    assert (status_with(server, old["secret"]), status_with(server, new["secret"])) == (200, 200)
    ends_ms = server.get("/v1/tenant", key=old["secret"])["key"]["expiresAtMs"]
    assert 0 <= ends_ms - new["createdAtMs"] - 3600_000 < 60_000

    # A longer grace gives it no more time, and its successor does not inherit its end.
    third = server.cli("key", "rotate", old["id"], "--grace", "9d")
    assert server.get("/v1/tenant", key=old["secret"])["key"]["expiresAtMs"] == ends_ms
    assert "expiresAtMs" not in server.get("/v1/tenant", key=third)["key"]

    server.ok("POST", f"/v1/keys/{old['id']}/rotate", {"graceMs": 0}, role="admin")
    assert (status_with(server, old["secret"]), status_with(server, new["secret"])) == (401, 200)
    rotations = [entry for entry in server.audit() if entry["action"] == "key.rotate"]
    assert (rotations[0]["subject"], rotations[0]["detail"]) == (old["id"], new["id"])

    path = f"/v1/keys/{new['id']}/rotate"
    assert server.refusal("POST", path, role="admin", tenant="other").startswith("404")
    server.cli("key", "revoke", new["id"])
    assert "has been revoked" in server.refusal("POST", path, role="admin")


def test_a_key_is_rotated_with_no_grace(serve):
    server = serve()
    new = server.cli("key", "rotate", server.get("/v1/tenant")["key"]["id"], "--grace", "0")
    assert (status_with(server, server.key()), status_with(server, new)) == (401, 200)


def test_the_operator_revokes_a_key_that_has_leaked_without_its_id(serve):
    server = serve()
    leaked = server.key()
    assert server.refusal("DELETE", f"/v1/keys/{leaked}", role="admin", tenant="b")[:3] == "404"
    assert status_with(server, leaked) == 200
    server.cli("key", "revoke", leaked)
    assert status_with(server, leaked) == 401
    assert server.cordon("key", "revoke", leaked[:-1]).stderr == "cordon: there is no such key\n"


def test_a_key_in_its_grace_does_not_cut_short_the_keys_that_it_makes(serve):
    server = serve()
    own = server.get("/v1/tenant", role="admin")["key"]["id"]
    for _ in range(2):
        assert "expiresAtMs" not in server.ok("POST", f"/v1/keys/{own}/rotate", role="admin")
    assert "expiresAtMs" not in server.ok("POST", "/v1/keys", {"role": "agent"}, role="admin")
    last = server.ok("POST", f"/v1/keys/{own}/rotate", {"graceMs": 0}, role="admin")
    assert (status_with(server, server.key("admin")), status_with(server, last["secret"])) == (
        401,
        200,
    )


def test_no_key_outlives_the_key_that_made_it(serve):
    server = serve()
    trial = server.cli("key", "create", "--tenant", "acme", "--role", "admin", "--expires-in", "7d")
    own = server.get("/v1/tenant", key=trial)["key"]
    for body in ({}, {"expiresInMs": 30 * DAY_MS}):
        made = server.ok("POST", "/v1/keys", {"role": "admin"} | body, key=trial)
        assert made["expiresAtMs"] == own["expiresAtMs"]
    made = server.ok("POST", "/v1/keys", {"role": "agent", "expiresInMs": DAY_MS}, key=trial)
    assert made["expiresAtMs"] == made["createdAtMs"] + DAY_MS

    rotated = server.ok("POST", f"/v1/keys/{own['id']}/rotate", key=trial)
    assert rotated["expiresAtMs"] == own["expiresAtMs"]
    renewed = server.get("/v1/tenant", key=server.cli("key", "rotate", own["id"]))["key"]
    assert renewed["expiresAtMs"] == renewed["createdAtMs"] + 7 * DAY_MS


def test_each_tenant_keeps_its_finished_runs_for_its_own_time(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    server.cli("tenant", "set", "acme", "--keep-runs", "1d")
    paused, decided = server.run("await pay(1)"), server.run("await pay(2)")
    server.decide(decided["approvals"][0])
    server.finish(decided)
    for _ in range(25):
        server.run("throw 1")
    others = server.run("return 1", tenant="other")
    two_days_ago = int(time.time() * 1000) - 2 * DAY_MS
    execute(server, f"UPDATE runs SET updated_ms = {two_days_ago}")
    execute(server, f"UPDATE approvals SET decided_ms = {two_days_ago} WHERE decided_ms")
    recent = server.run("return 1")

    server.stop()
    server.start()
    wait_for(lambda: len(server.get("/v1/approvals?state=all")["approvals"]) == 1)
    assert [run["id"] for run in server.get("/v1/runs")["runs"]] == [recent["id"], paused["id"]]
    assert server.get(f"/v1/runs/{others['id']}", tenant="other")["value"] == 1
    assert server.usage()["runs"] == 28


def test_a_tenant_whose_runs_cannot_be_pruned_holds_up_no_other(sanitized):
    sanitized.env["CORDON_ACCEL"] = "tcg"
    with Server(sanitized) as server:
        server.run("return 1")
        server.run("return 2", tenant="other")
    execute(server, "UPDATE runs SET updated_ms = 1")
    refusal = "WHEN old.tenant = 'acme' BEGIN SELECT raise(ABORT, 'a fault'); END"
    execute(server, f"CREATE TRIGGER fault BEFORE DELETE ON runs {refusal}")
    server.start()
    try:
        wait_for(lambda: server.log(level="error"))
        assert "a fault" in server.log(level="error")[0]["message"]
        assert execute(server, "SELECT tenant FROM runs") == [("acme",)]
    finally:
        server.stop()


def test_a_time_for_retention_needs_its_unit(sanitized):
    assert "as in 30d" in sanitized("tenant", "set", "acme", "--keep-runs", "30").stderr
    words = ("key", "create", "--tenant", "acme", "--role", "agent", "--expires-in", "90")
    assert "as in 90d" in sanitized(*words).stderr
    assert sanitized("tenant", "set", "acme", "--keep-runs", "30s").returncode == 0
    assert "--keep-runs 30000ms" in sanitized("tenant", "audit", "acme").stdout
    assert 'no tenant "acmee"' in sanitized("approvals", "ls", "--tenant", "acmee").stderr


def test_nothing_of_a_suspended_tenants_is_deleted_for_its_age(serve):
    server = serve()
    held = server.run("return 1")
    # Tenants are pruned in the order of their names.
    server.run("return 2", tenant="other")
    server.cli("tenant", "suspend", "acme")
    server.stop()
    execute(server, "UPDATE runs SET updated_ms = 1")
    server.start()
    wait_for(lambda: not server.get("/v1/runs", tenant="other")["runs"])
    assert execute(server, "SELECT id FROM runs") == [(held["id"],)]


def test_a_snapshots_time_stands_still_while_its_tenant_is_suspended(sanitized):
    state, now_ms = StateFolder(sanitized), int(time.time() * 1000)
    held, lapsed = (state.add_snapshot(tenant="acme") for _ in range(2))
    assert sanitized("tenant", "suspend", "acme").returncode == 0
    state.sql("UPDATE tenants SET suspended_ms = ?", now_ms - 3 * DAY_MS)
    for snapshot, days_ago in [(held, 2), (lapsed, 4)]:
        expires_ms = now_ms - days_ago * DAY_MS
        state.sql("UPDATE snapshots SET expires_ms = ? WHERE id = ?", expires_ms, snapshot.name)
    assert sanitized("sandbox", "ls").returncode == 0
    assert (held.exists(), lapsed.exists()) == (True, False)

    assert sanitized("tenant", "resume", "acme").returncode == 0
    ((expires_ms,),) = state.sql("SELECT expires_ms FROM snapshots")
    assert 0 <= expires_ms - now_ms - DAY_MS < 600_000 and held.exists()


def test_a_full_audit_log_stops_work_and_no_remedy(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    paused, cancelled = server.run("await pay(1)"), server.run("await pay(2)")
    for role in ("admin", "approver"):
        server.key(role)
    about = server.get("/v1/tenant")
    server.cli("tenant", "set", "acme", "--audit-bytes", str(about["usage"]["auditBytes"] + 400))
    statuses = [server.request("POST", "/v1/keys", {"role": "admin"}).status for _ in range(8)]
    assert statuses[0] == 403 and statuses[-4:] == [429] * 4

    count = len(server.audit())
    assert "audit log is full" in server.refusal("POST", "/v1/runs", {"source": "1"})
    assert len(server.audit()) == count and server.run("return 1", tenant="other")["value"] == 1

    # An admin has a reserve, which ends too.
    server.ok("POST", "/v1/runs", {"source": "1"}, role="admin")
    execute(server, "UPDATE counters SET audit_bytes = audit_bytes + (64 << 20)")
    for path, body in [("/v1/runs", {"source": "1"}), ("/v1/keys", {"role": "agent"})]:
        assert "audit log is full" in server.refusal("POST", path, body, role="admin")

    server.decide(paused["approvals"][0])
    assert server.finish(paused)["status"] == "completed"
    server.ok("POST", f"/v1/runs/{cancelled['id']}/cancel")
    server.ok("DELETE", f"/v1/keys/{about['key']['id']}", role="admin")


def test_audit_entries_go_only_after_the_operators_time(serve):
    server = serve()
    server.run("return 1")
    server.run("return 1", tenant="other")
    server.cli("tenant", "set", "other", "--keep-audit", "1d")
    for tenant in ("acme", "other"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            execute(server, f"DELETE FROM audit WHERE tenant = '{tenant}'")

    server.cli("tenant", "set", "acme", "--keep-audit", "1ms")
    server.stop()
    server.start()
    wait_for(lambda: server.get("/v1/tenant")["usage"]["auditBytes"] == 0)
    server.cli("tenant", "set", "acme", "--keep-audit", "1d")
    assert [entry["number"] for entry in server.audit()] == [4]
    assert len(server.audit("other")) == 3


def test_a_withdrawn_approval_is_in_the_audit_log(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run = server.run("await pay(1)")
    server.ok("POST", f"/v1/runs/{run['id']}/cancel")
    last = server.get("/v1/audit", role="admin")["entries"][-2]
    assert (last["action"], last["subject"]) == ("approval.withdrawn", run["approvals"][0]["id"])
    assert last["detail"] == f"pay in {run['id']}"
