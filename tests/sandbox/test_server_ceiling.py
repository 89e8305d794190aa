"""An agent's key cannot get round its operator's policy."""

import json

import pytest
from browsing import chromium, fits, sign_in
from conftest import wait_for
from lab import INJECT, LISTED, MASKED, RANGES, TOKEN
from playwright.sync_api import expect
from served import CEILING

GUARDED = CEILING | {
    "api.lab.test": [
        {"match": {"method": ["POST"]}, "approval": True} | INJECT,
        {"match": {"method": ["DELETE"]}, "deny": True},
        INJECT,
    ]
}
OPEN = {"allow": ["*.lab.test", "*.lab.test:*", LISTED], "subnets": {"allow": [RANGES[0]]}}
CURL = "curl -sk -o /dev/null -w '%{http_code} ' "
PAY = CURL + "-d 'to=a\u202eb' https://api.lab.test/pay"


@pytest.fixture
def server(server):
    server.limit(GUARDED, subnets={"allow": [RANGES[0]]})
    return server


def held(server):
    (approval,) = wait_for(lambda: server.get("/v1/approvals")["approvals"])
    return approval


def test_its_rules_hold_after_an_update_a_fork_a_snapshot_and_a_resume(server, lab):
    def check(box):
        command = box.start(f"{CURL} -X DELETE https://api.lab.test; {PAY}")
        approval = held(server)
        assert (approval["sandbox"], approval["kind"]) == (box.name, "request")
        assert server.refusal("POST", f"/v1/approvals/{approval['id']}/approve").startswith("403")
        server.decide(approval, "deny")
        assert box.output(command) == "403 403"

    box = server.create(name="box")
    box.post("/network-policy", {"allow": {"api.lab.test": [{"approval": False}]}})
    check(box)
    fork = box.fork(networkPolicy=OPEN)
    check(fork)
    snapshot = fork.post("/snapshot")["snapshot"]
    check(server.create(source={"type": "snapshot", "snapshotId": snapshot["id"]}))
    fork.resume()
    check(fork)
    assert lab.seen("request") == []


def test_no_other_way_leads_to_a_guarded_host(server, lab):
    box = server.create(networkPolicy=OPEN)
    ways = [
        f"-H 'Host: api.lab.test' https://{LISTED}",
        f"-H 'Host: api.lab.test' http://{LISTED}",
        "-H 'Host: api.lab.test' https://other.lab.test",
        "https://api.lab.test:8443",
    ]
    assert box.sh("; ".join(f"{CURL} -d x {way}" for way in ways)) == "000 403 403 000"
    rules = {
        "a.lab.test": [{"forwardURL": "https://api.lab.test"}],
        "b.lab.test": [{"forwardURL": f"https://{LISTED}"}],
        "c.lab.test": [{"forwardURL": "https://inside.lab.test"}],
        "api.lab.test": [{"transform": [{"headers": {"x-http-method-override": "POST"}}]}],
    }
    box.post("/network-policy", {"allow": rules})
    assert box.sh("; ".join(f"{CURL} https://{host}" for host in rules)) == "403 403 403 403"
    assert lab.seen("request") == []

    box.post(
        "/network-policy",
        {"allow": {"a.lab.test": [{"forwardURL": "https://b.lab.test"}], "api.lab.test": []}},
    )
    assert box.sh(f"{CURL} https://a.lab.test") == "200"
    assert MASKED in box.sh("curl -s https://api.lab.test") and lab.headers_seen(
        "authorization"
    ) == [f"Bearer {TOKEN}"]

    server.limit({"a.lab.test": []})
    assert box.sh(f"{CURL} https://a.lab.test; {CURL} https://api.lab.test") == "403 000"
    server.cli("tenant", "set", "acme", "--no-policy")
    assert box.sh(f"{CURL} http://api.lab.test") == "403"
    log = server.get(f"{box.path}/network-log")
    assert (log["entries"][-1]["verdict"], log["entries"][-1]["rule"]) == ("deny", "the operator's")
    assert not any("address" in entry or "allow" in entry for entry in log["entries"])


@pytest.mark.parametrize(
    "policy",
    [
        {"allow": {"a.test": [INJECT]}},
        {"allow": {"a.test": [{"transform": [{"headers": {"a": {"file": "/etc/passwd"}}}]}]}},
        {"allow": {"a.test": [{"transform": [{"headers": {"a": {"command": ["id"]}}}]}]}},
        {"privateRanges": RANGES},
        {"subnets": {"allow": ["10.0.0.0/8"]}},
    ],
)
def test_what_is_the_operators_is_refused(server, policy):
    said = server.refusal("POST", "/v3/sandboxes", {"networkPolicy": policy})
    assert said.startswith("400") and "operator" in said


def test_a_source_is_fetched_under_it(server):
    for url in ("https://inside.lab.test/git", "https://open.lab.test/files/nothing"):
        source = {"type": "git" if "git" in url else "tarball", "url": url}
        assert server.refusal("POST", "/v3/sandboxes", {"name": "a", "source": source}).startswith(
            "400 source_failed"
        )
    assert (
        server.get("/v1/tenant")["usage"]["sandboxes"] == 0 and server.cordon.files("disks") == []
    )


def test_a_held_request_is_approved_on_the_page(server, lab):
    own = {"transform": [{"headers": {"x-key": "tenants-literal"}}]}
    box = server.create(
        name="worker",
        env={"S": "tenants-variable"},
        networkPolicy={"allow": {"api.lab.test": [], "b.lab.test": [own]}},
    )
    command = box.start(PAY)
    with chromium(server.cordon.prefix) as browser:
        page = sign_in(browser, server.url, server.key("approver"), width=360)
        card = page.get_by_role("article")
        expect(card.locator("pre")).to_contain_text(
            ["https://api.lab.test/pay", "(authorization is set by the policy)", "to=aU+202Eb"]
        )
        card.get_by_role("button", name="Approve").click()
        assert box.output(command) == "200" and lab.seen("request")[0]["body"].startswith("to=a")
        card.get_by_role("link", name="worker").click()
        expect(page.get_by_role("listitem").filter(has_text="hold")).to_contain_text(
            "POST api.lab.test:443/pay"
        )
        expect(page.get_by_role("definition").first).to_have_text("1 vCPU, 512 MiB")
        assert fits(page) and page.complaints == []
        shown = page.content() + json.dumps(box.get())
    stored = b"".join(path.read_bytes() for path in server.cordon.home.glob("cordon.db*"))
    assert "tenants-" not in shown and TOKEN not in shown and b"tenants-" not in stored


def test_hanging_up_ends_the_fetch_of_a_source(server):
    server.limit({"api.lab.test": [{"approval": True}]}, tenant="waits")
    body = json.dumps({"source": {"type": "tarball", "url": "https://api.lab.test/a.tar"}})
    head = f"Host: a\r\nAuthorization: Bearer {server.key(tenant='waits')}\r\nContent-Length"
    with server.connect() as wire:
        wire.sendall(f"POST /v3/sandboxes HTTP/1.1\r\n{head}: {len(body)}\r\n\r\n{body}".encode())
        wait_for(lambda: server.get("/v1/approvals", tenant="waits")["approvals"])
    wait_for(lambda: not server.stored_sandboxes())
    assert server.get("/v1/tenant", tenant="waits")["usage"]["sandboxes"] == 0
    server.cli("tenant", "set", "waits", "--no-sandboxes")
    assert "0 running sandboxes" in server.refusal("POST", "/v3/sandboxes", {}, tenant="waits")


def test_denied_approved_and_injected_requests_outlive_a_flood(server):
    approved = {"match": {"method": ["POST"]}, "approval": True}
    server.limit({"api.lab.test": [approved, {"match": {"path": {"exact": "/injected"}}} | INJECT]})
    box = server.create(networkPolicy={"allow": ["api.lab.test"]})
    payment = box.start(f"{CURL} -d to=me https://api.lab.test/approved")
    (held,) = wait_for(lambda: server.get("/v1/approvals", role="approver")["approvals"])
    server.decide(held)
    assert box.output(payment) == "200"
    box.sh("curl -s https://api.lab.test/injected; curl -s https://denied.lab.test")
    box.sh("curl -s 'https://api.lab.test/flood/[1-30]'")

    def protected(entries):
        requests = [entry["path"] for entry in entries if "path" in entry and "reason" in entry]
        return requests, {entry["host"] for entry in entries if entry["verdict"] == "deny"}

    expected = (["/approved", "/injected"], {"denied.lab.test"})
    tail = server.get(f"{box.path}/network-log?limit=20")["entries"]
    assert protected(tail) == expected and len(tail) == 20
    assert (tail[0]["omitted"] + 19, tail[-1]["path"]) == (tail[-1]["number"], "/flood/30")
    assert server.get(f"{box.path}/network-log?from=2&limit=1")["entries"][0]["number"] == 2

    # As a longer flood leaves it: tests/unit/test_network_log.c has one.
    (log,) = server.cordon.home.glob("logs/*.jsonl")
    log.write_text(log.read_text().splitlines(keepends=True)[-1])
    listed = server.cordon.listing("sandbox", "network", log.stem)
    assert protected(listed) == expected
    assert sum(entry.get("omitted", 1) for entry in listed) == tail[-1]["number"]
