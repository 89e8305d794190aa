"""This version's server and supervisors, with other files installed over theirs."""

import os
import signal
import sys

import pytest
from conftest import SANITIZED, wait_for
from lab import INJECT, TOKEN
from served import ServedLab
from upgrading import Installation, query, replace, store_version

GUARDED = {"api.lab.test": [{"match": {"method": ["POST"]}, "approval": True} | INJECT]}
PAY = "curl -s -o /dev/null -w %{http_code} -d to=me https://api.lab.test/pay"
ALLOW = {"networkPolicy": {"allow": ["api.lab.test"]}}
# No later version exists. This is the service of one whose store differs only in its number.
LATER_SERVICE = """#!{python}
import os, sqlite3, sys
sqlite3.connect("{home}/cordon.db").execute("PRAGMA user_version = {version}").connection.close()
open("{prefix}/started", "a").write("later-service ")
os.execv("{service}", sys.argv)
"""


@pytest.fixture
def installation(cordon):
    installation = Installation(SANITIZED, cordon.folder / "prefix")
    cordon.program = installation.program
    yield installation
    cordon.program = SANITIZED / "cordon"


def held_request(server):
    (held,) = wait_for(lambda: server.get("/v1/approvals", role="approver")["approvals"])
    return held


def test_a_server_and_its_sandboxes_go_on_through_an_upgrade(cordon, installation, lab):
    lab.forget()
    with ServedLab(lab, cordon) as server:
        server.limit(GUARDED)
        server.key(), server.key("approver")
        before = server.create(name="before")
        (supervisor,) = cordon.supervisors()

        # Each helper is now started for the first time, by the server or by a supervisor.
        installation.install_decoys()
        after = server.create(name="after", **ALLOW)
        payment = after.start(PAY)
        server.decide(held_request(server))
        assert after.output(payment) == "200"
        assert lab.headers_seen("authorization") == [f"Bearer {TOKEN}"]
        before.post("/network-policy", ALLOW["networkPolicy"])
        after.post("/stop")
        assert installation.decoys_started() == []
        payment = before.start(f"echo kept >note; {PAY}")
        held = held_request(server)
        server.stop()

        # The store is migrated while a request is held, and again before the machine's end.
        installation.install()
        version = store_version(cordon.home)
        facts = {"home": cordon.home, "prefix": installation.prefix, "version": version}
        later = LATER_SERVICE.format(
            python=sys.executable, service=SANITIZED / "cordon-service", **facts
        )
        replace(installation.helpers / "cordon-service", later.encode())
        query(cordon.home, f"PRAGMA user_version = {version + 1}")
        wait_for(lambda: installation.decoys_started() == ["later-service"])
        server.start()
        server.decide(held)
        assert before.output(payment) == "200" and cordon.supervisors() == [supervisor]

        server.stop()
        query(cordon.home, f"PRAGMA user_version = {version + 1}")
        os.kill(supervisor, signal.SIGTERM)
        wait_for(lambda: not cordon.supervisors())
        ends = query(cordon.home, "SELECT stop_reason, cpu_ms > 0 FROM sessions ORDER BY rowid")
        assert ends == [("its supervisor got SIGTERM", True), ("it was stopped", True)]
        installation.install()
        server.start()
        before.resume()
        assert before.sh("cat note") == "kept"
        server.clear()
