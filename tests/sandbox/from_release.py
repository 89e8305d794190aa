"""This build, installed over release 0.1.0 while that is at work. `make test-upgrade` runs it.

It builds the release from the repository's history, in build/released.
"""

import json
import os
import signal
import subprocess

import pytest
from conftest import RELEASE, ROOT, wait_for
from lab import INJECT, TOKEN, policy_text
from served import ServedLab
from speaking_mcp import WebClient
from test_upgrade import ALLOW, GUARDED, PAY, held_request
from upgrading import query, store_version

TOOLS = {"refund": {"command": ["sh", "-c", "cat >>refunds; echo 1"], "approval": True}}
FETCH = "curl -sk -o /dev/null -w %{http_code} https://api.lab.test/"
SLEEPER = "echo kept >note; setsid sleep 6000 >/dev/null 2>&1 &"
STILL_SLEEPS = "grep -qx sleep /proc/*/comm && echo sleeps"
UPGRADED = "Cordon was upgraded, and the supervisor of the earlier version could no longer "

pytestmark = pytest.mark.deadline(1800)


def run(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="session")
def released_build():
    run(ROOT / "scripts/build_released.sh")
    return RELEASE / "released/build"


@pytest.fixture
def upgrade(release, released_build):
    """`release` runs 0.1.0 until this is called."""
    prefix = release.folder / "prefix"
    run("cmake", "--install", released_build, "--prefix", prefix)
    release.program = prefix / "bin/cordon"
    (release.folder / "tools.json").write_text(json.dumps({"tools": TOOLS}))
    yield lambda: run("cmake", "--install", RELEASE, "--prefix", prefix)
    release.program = RELEASE / "cordon"


def end_of(cordon, name):
    """Of its first session."""
    sql = "SELECT stop_reason, has_lost_writes, cpu_ms > 0 FROM sessions WHERE sandbox_name = "
    return query(cordon.home, f"{sql} '{name}' ORDER BY rowid")[0]


def test_a_server(release, upgrade, lab):
    lab.forget()
    with ServedLab(lab, release, "--tools", "tools.json") as server:
        server.limit(GUARDED)
        server.limit({"api.lab.test": [INJECT]}, tenant="free")
        server.key("approver")
        guarded = server.create(name="guarded", persistent=False, **ALLOW)
        offline = server.create(name="offline")
        free = server.create(tenant="free", name="free", **ALLOW)
        narrowed = server.create(tenant="free", name="narrowed", persistent=False, **ALLOW)
        for box in (guarded, offline, free, narrowed):
            box.sh(SLEEPER)
        client = WebClient(server)
        client.text("exec", command="echo kept >note")
        guarded.start(PAY)
        held_request(server)
        paused = [server.run(f"return [{n}, await refund({n})]") for n in range(2)]
        assert [each["status"] for each in paused] == ["paused"] * 2

        upgrade()
        assert "stop or restart that server first" in release.refusal("sandbox", "ls")
        assert store_version(release.home) == 5 and free.sh("cat note") == "kept"
        server.stop()
        server.start()

        # The held request went with its machine.
        def waiting():
            return server.get("/v1/approvals", role="approver")["approvals"]

        wait_for(lambda: len(waiting()) == 2)
        for approval in waiting():
            server.decide(approval)
        assert [server.finish(each)["value"] for each in paused] == [[0, 1], [1, 1]]
        assert sorted((release.folder / "refunds").read_text().split()) == ["[0]", "[1]"]

        assert end_of(release, "guarded") == (UPGRADED + "ask for approvals", False, True)
        assert end_of(release, "offline") == (UPGRADED + "start a gateway", False, True)
        for box in (guarded, offline):
            box.resume()
            assert box.sh(f"cat note; {STILL_SLEEPS}") == "kept"
        assert "kept" in client.text("exec", command="cat note")
        payment = guarded.start(PAY)
        server.decide(held_request(server))
        assert guarded.output(payment) == "200"
        # Only the upgrade's stop keeps the files of one that is not persistent.
        guarded.post("/stop")
        sql = "SELECT needs_restore FROM sandboxes WHERE name = 'guarded'"
        assert query(release.home, sql) == [(True,)]

        assert free.sh(f"{STILL_SLEEPS}; {FETCH}") == "sleeps\n200"
        assert lab.headers_seen("authorization") == [f"Bearer {TOKEN}"] * 2
        assert server.get(f"{free.path}/network-log", tenant="free")["entries"]
        free.post("/stop")
        assert end_of(release, "free") == ("it was stopped", False, True)

        assert narrowed.sh(STILL_SLEEPS) == "sleeps"
        server.limit(GUARDED, tenant="free")
        wait_for(lambda: end_of(release, "narrowed") == (UPGRADED + "ask for approvals", 0, 1))
        narrowed.resume()
        assert narrowed.sh("cat note") == "kept"
        server.clear()


def test_the_command(release, upgrade, lab):
    lab.admit(release)
    (release.folder / "policy.json").write_text(policy_text({"api.lab.test": []}))
    online = release.create("online", "--policy", "policy.json")
    online.sh(SLEEPER)
    (supervisor,) = release.supervisors()
    offline = release.create("offline")
    offline.sh(SLEEPER)
    flags = ("--tools", "tools.json", "--json")
    paused = json.loads(release("run", "-", *flags, stdin=b"return await refund(7)").stdout)

    upgrade()
    done = offline(f"cat note; {STILL_SLEEPS}")
    assert done.stdout == b"kept\n" and UPGRADED + "start a gateway" in done.stderr
    assert "sandbox online was started by an earlier Cordon, and keeps running" in done.stderr
    assert online.sh(f"{STILL_SLEEPS}; {FETCH}") == "sleeps\n200"
    resumed = release.ok("resume", paused["continuation"], "--approve", "all", *flags)
    assert json.loads(resumed)["value"] == 1

    os.kill(supervisor, signal.SIGTERM)
    sql = "SELECT stop_reason, has_lost_writes, cpu_ms > 0 FROM sandboxes WHERE name = 'online'"
    wait_for(lambda: query(release.home, sql) == [("its supervisor got SIGTERM", False, True)])
    assert online.sh("cat note") == "kept"
