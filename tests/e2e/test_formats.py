"""The runs that release 0.1.0 stored go on as they would have in that release."""

import contextlib
import json
import sqlite3
import subprocess

import pytest
from conftest import ROOT, SECRET, wait_for
from serving import Server

FIXTURES = ROOT / "tests/formats/store-5"
ACCESS = json.loads((FIXTURES / "access.json").read_text())
TOOLS = ("--tools", str(FIXTURES / "tools.json"))


@pytest.fixture
def upgraded(cordon):
    unpack = ["tar", "-xf", FIXTURES / "home.tar.xz", "--no-same-owner"]
    subprocess.run(unpack, cwd=cordon.folder, check=True)
    cordon.env |= {"CORDON_SECRET": SECRET, "CORDON_ACCEL": "tcg"}
    return cordon


def execute(cordon, sql):
    with contextlib.closing(sqlite3.connect(cordon.folder / "home/cordon.db")) as database:
        database.executescript(sql)


@contextlib.contextmanager
def serving_acme(cordon):
    with Server(cordon, *TOOLS) as server:
        server.keys = {(role, "acme"): key for role, key in ACCESS["keys"].items()}
        yield server


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("plain", [["before"], [7]]),
        # The script had already seen this id as a rounded number.
        ("bigId", [["number"], "1234567890123456800"]),
        ("sealed", [["number"], "1234567890123456800"]),
        # It had ignored a rejection, and has a timer that would make a call after a minute.
        ("looseEnds", [3]),
    ],
)
def test_a_paused_run_resumes(upgraded, name, value):
    result = upgraded.json("resume", ACCESS["tokens"][name], "--approve", "all", *TOOLS)
    assert (result["status"], result.get("value")) == ("completed", value)
    assert all(call.get("replayed") for call in result["calls"][:-1])


def test_a_tenants_run_resumes_after_its_decided_approval(upgraded):
    with serving_acme(upgraded) as server:
        assert server.get("/v1/tenant")["quotas"]["runs"] == 3
        approvals = server.get("/v1/approvals?state=all")["approvals"]
        (decided,) = (each for each in approvals if each["state"] == "approved")
        assert (decided["arguments"], decided["note"]) == (["first"], "checked")
        (waiting,) = server.get("/v1/approvals")["approvals"]
        server.decide(waiting, role="admin")
        assert server.finish({"id": waiting["runId"]})["value"] == [["first"], ["second"]]


def test_an_old_server_can_add_audit_entries_after_the_migration(upgraded):
    with serving_acme(upgraded) as server:
        execute(
            upgraded,
            """INSERT INTO audit VALUES ('acme', (SELECT coalesce(max(number), 0) + 1 FROM audit
                 WHERE tenant = 'acme'), 1, 'old', 'key.revoke', '', '')""",
        )
        assert server.run("return 1")["value"] == 1
        entries = server.get("/v1/audit", role="admin")["entries"][8:]
    assert [(it["number"], it["action"]) for it in entries] == [
        (9, "key.revoke"),
        (10, "run.create"),
    ]


# As version 5 has them. Run 1 is the fixture's own, which waits for its second approval.
OTHER_ROWS = """
CREATE TEMP TABLE added (serial, id, state, handle, outcome, request);
INSERT INTO added VALUES
  (2, 'run_done', 'completed', '', '{"value":2}', '{"source": "return input", "input": 2}'),
  (3, 'run_failed', 'failed', '', '{"error":{"code":"RUN_TIMEOUT","message":"Too slow."}}',
   '{"source": "for (;;);"}'),
  (4, 'run_running', 'running', '', '', '{"source": "return input", "input": 4, "wait": false}'),
  (5, 'run_lost', 'running', 'cdh1_' || printf('%.48c', 'A'), '', '{"source": "return 5"}');
INSERT INTO served_runs SELECT serial, id, 'acme', state, 'someone', 1000 * strftime('%s'),
  1000 * strftime('%s'), 'a summary', handle, outcome, '', 100, request FROM added;
INSERT INTO run_events SELECT serial, 1, 1, 'started', '{}' FROM added;
INSERT INTO run_events SELECT serial, 2, 2, 'log', '{"level":"log","text":"old"}' FROM added;
INSERT INTO run_events SELECT serial, 3, 3, state, '{}' FROM added WHERE outcome != '';

UPDATE served_runs SET state = 'queued' WHERE serial = 1;
UPDATE approvals SET state = 'approved', decided_ms = 1, decided_by = 'someone'
  WHERE state = 'pending';

INSERT INTO approvals (id, kind, state, created_ms, expires_ms, machine, sandbox, action, target,
  tenant) VALUES ('00000000000000aa', 'request', 'pending', 1, 4952203749608, '00000000000000bb',
  'served', 'POST', 'https://api.test/pay', 'acme');
INSERT INTO announcements VALUES ('00000000000000aa', 'acme', 0, 1);

INSERT INTO boxes VALUES ('sbx_cut', 'acme', 'cut', 'ses_cut', NULL, 'key', NULL, NULL, 1, 0, 1, 0,
  0, 0, 0, 0, 1000 * strftime('%s'), 1000 * strftime('%s'), NULL);
INSERT INTO sessions VALUES ('ses_cut', 'acme', 'sbx_cut', 'cut', NULL, '', NULL, 1, 536870912,
  300000, 1000 * strftime('%s'), 0, 0, 0, 0, 0);

INSERT INTO audit VALUES ('acme', 9, 1, 'someone', 'run.cancel', 'run_failed', ''),
  ('other', 1, 1, 'root', 'tenant.set', 'other', '');
"""


def test_each_kind_of_run_outlasts_the_migration(upgraded):
    execute(upgraded, OTHER_ROWS)
    with serving_acme(upgraded) as server:
        (retry, *_) = wait_for(lambda: server.log(event="retry", subject="run_lost"))
        server.ok("POST", "/v1/runs/run_lost/cancel")
        runs = [server.finish(run) for run in reversed(server.get("/v1/runs")["runs"])]
        events = [server.get(f"/v1/runs/{run['id']}/events") for run in runs]
    queued, done, failed, running, lost = runs
    assert queued["value"] == [["first"], ["second"]]
    assert (done["value"], done["source"], done["input"]) == (2, "return input", 2)
    assert (done["createdBy"], done["summary"]) == ("someone", "a summary")
    assert done["logs"] == [{"level": "log", "text": "old"}]
    assert failed["error"] == {"code": "RUN_TIMEOUT", "message": "Too slow."}
    assert running["value"] == 4
    assert "no longer in the store" in retry["message"] and lost["status"] == "failed"
    assert [event["type"] for event in events[4]].count("started") == 1

    for timeline in events:
        assert [event["number"] for event in timeline] == list(range(1, len(timeline) + 1))
    assert [event["type"] for event in events[0][7:]] == ["resumed", "call", "answer", "completed"]
    assert [event["type"] for event in events[3]] == ["started", "log", "started", "completed"]


def test_the_other_kinds_of_row_outlast_the_migration(upgraded, receiver):
    webhook = f"UPDATE tenants SET webhook_url = '{receiver.url}', webhook_salt = '{'0' * 16}'"
    # The three runs that the server takes up at its start would fill the fixture's quota.
    execute(upgraded, OTHER_ROWS + webhook + ", max_runs = 4")
    upgraded.write("home/policy.key", b"k" * 32)
    with serving_acme(upgraded) as server:
        told = json.loads(wait_for(lambda: receiver.seen)[0].body)["data"]
        assert (told["id"], told["url"]) == ("00000000000000aa", "https://api.test/pay")

        assert [it["name"] for it in server.get("/v2/sandboxes")["sandboxes"]] == ["served"]
        assert server.get("/v2/sandboxes/sessions/ses_cut")["session"]["status"] == "failed"

        server.run("return 1")
        entries = server.get("/v1/audit", role="admin")["entries"]
        assert [entry["number"] for entry in entries] == list(range(1, 11))
        assert [entry["action"] for entry in entries[8:]] == ["run.cancel", "run.create"]
        entries = server.get("/v1/audit", role="admin", tenant="other")["entries"]
        assert [(it["number"], it["action"]) for it in entries] == [
            (1, "tenant.set"),
            (2, "key.create"),
        ]
