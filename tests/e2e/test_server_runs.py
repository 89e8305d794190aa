"""Runs and approvals over HTTP."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import children, is_alive, tag, wait_for
from standardwebhooks import Webhook, WebhookVerificationError

REFUNDS = """await orders.list();
console.log("about to");
return await Promise.all(input.map((id) =>
  orders.refund(id).catch((e) => `${e.code}: ${e.message}`)));
"""
SLOW = "echo $$ >pid.tmp; mv pid.tmp pid; until [ -e go ]; do sleep 0.02; done; echo 1"


@pytest.fixture
def server(sanitized, serve):
    sanitized.tool("orders.list")
    sanitized.tool("orders.refund", approval=True)
    sanitized.tool("slow", SLOW)
    sanitized.tool("login", 'echo "${CORDON_RESOLUTION:-7}"; [ "$CORDON_RESOLUTION" ] || exit 75')
    sanitized.tool("whose", 'echo "\\"$CORDON_TENANT\\""', tenants=["acme"])
    sanitized.tool("broken", "echo private >&2; exit 3")
    return serve()


def slow_pid(server):
    return int(wait_for(lambda: list(server.cordon.folder.glob("pid")))[0].read_text())


def test_a_run_takes_a_source_an_input_and_limits(server):
    given = {"n": 0.1, "big": tag("bigint", "12345678901234567890")}
    run = server.run(
        "const n: number = input.n; console.warn('é'); return [n, input.big + 1n]", input=given
    )
    assert run["value"] == [0.1, 12345678901234567891]
    assert (run["status"], run["logs"]) == ("completed", [{"level": "warn", "text": "é"}])
    assert server.get(f"/v1/runs/{run['id']}")["input"] == given
    assert server.run("for (;;);", limits={"timeoutMs": 50})["error"]["code"] == "RUN_TIMEOUT"
    assert "run.js:2" in server.run("\nnull.x")["error"]["stack"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "source is missing"),
        ({"source": 1}, "source must be a string"),
        ({"source": "", "tools": {}}, "tools is not a known key"),
        ({"source": "", "limits": {"timeout": 1}}, "timeout"),
        ({"source": "", "limits": {"timeoutMs": 10**9}}, "at most 300000"),
        ({"source": "", "input": tag("nothing")}, "not valid"),
    ],
)
def test_a_wrong_body_is_refused(server, body, words):
    said = server.refusal("POST", "/v1/runs", body)
    assert said.startswith("400 bad_request") and words in said
    assert server.get("/v1/runs")["runs"] == []


def test_tools_are_per_tenant_and_their_errors_are_the_operators(server):
    assert server.run("return await whose()")["value"] == "acme"
    assert server.run("return typeof whose", tenant="other")["value"] == "undefined"
    run = server.run("await broken()")
    events = server.get(f"/v1/runs/{run['id']}/events")
    assert run["error"]["message"] == "Host function failed."
    assert (
        "private" not in json.dumps([run, events])
        and "private" in server.log(event="tool")[0]["message"]
    )


def test_a_paused_run_has_no_process_and_goes_on_by_itself_after_a_crash(server):
    run = server.run(REFUNDS, input=["a", "b"])
    first, second = run["approvals"]
    assert (run["status"], first["arguments"], first["line"]) == ("paused", ["a"], 4)
    assert server.metric("runs_under_way") == 0
    assert server.get("/v1/approvals")["approvals"] == [first, second]

    decided = server.decide(first, note="looks right")
    assert decided["note"] == "looks right" and decided["decidedBy"].startswith(
        "the approver (key_"
    )
    server.kill()
    server.start()
    assert server.get(f"/v1/runs/{run['id']}")["status"] == "paused"
    assert server.get(f"/v1/approvals/{first['id']}") == decided
    assert 'orders.refund ["b"]' in server.cli("approvals", "ls")
    server.cli("approvals", "deny", second["id"], "--note", "not this one")

    value = server.finish(run)["value"]
    assert value[0] == "a" and value[1].startswith("RUN_CALL_DENIED") and "not this one" in value[1]
    assert server.cordon.calls_made() == ["orders.list[]", 'orders.refund["a"]']
    assert [event["type"] for event in server.get(f"/v1/runs/{run['id']}/events")] == [
        *("started", "call", "answer", "log", "paused", "decided", "decided"),
        *("resumed", "call", "answer", "completed"),
    ]


def test_a_decision_is_final_and_an_agent_makes_none(server):
    run = server.run(REFUNDS, input=["a"])
    path = f"/v1/approvals/{run['approvals'][0]['id']}"
    for verb in ("approve", "deny"):
        assert server.refusal("POST", f"{path}/{verb}").startswith("403 forbidden")
    assert server.refusal("POST", f"{path}/approve", {"value": 1}, role="admin").startswith("400")
    assert server.get(path)["state"] == "pending"
    with ThreadPoolExecutor(8) as pool:
        answers = list(
            pool.map(
                lambda verb: server.request("POST", f"{path}/{verb}", role="admin"),
                ["approve", "deny"] * 4,
            )
        )
    assert sorted(answer.status for answer in answers) == [200] + [409] * 7
    server.finish(run)
    assert server.cordon.calls_made().count('orders.refund["a"]') == (
        server.get(path)["state"] == "approved"
    )


def test_an_approval_expires(server):
    server.cli("tenant", "set", "acme", "--approval-time", "100ms")
    run = server.finish(server.run(REFUNDS, input=["a"]))
    assert "nobody answered in time" in run["value"][0]
    (approval,) = server.get("/v1/approvals?state=all")["approvals"]
    said = server.refusal("POST", f"/v1/approvals/{approval['id']}/approve", role="approver")
    assert "already expired" in said and server.cordon.calls_made() == ["orders.list[]"]


def test_a_tools_question_gets_its_answer(server):
    run = server.run("return await login()")
    assert (run["approvals"][0]["reason"], run["approvals"][0]["payload"]) == ("host", 7)
    server.decide(run["approvals"][0], value={"code": 42})
    assert server.finish(run)["value"] == {"code": 42}


def test_a_call_that_a_crash_cut_off_is_not_made_again(server):
    run = server.run("return await slow()", wait=False)
    pid = slow_pid(server)
    server.kill()
    wait_for(lambda: not is_alive(pid))
    server.start()
    (lost,) = wait_for(lambda: server.get("/v1/approvals")["approvals"])
    assert lost["reason"] == "unknown-outcome"
    server.cli("approvals", "approve", lost["id"], "--value", '"it went through"')
    assert server.finish(run)["value"] == "it went through"
    assert server.cordon.calls_made() == ["slow[]"]


def test_nothing_acknowledged_is_lost(server):
    runs = [
        server.run(
            "await new Promise((go) => setTimeout(go, 300)); return input", input=n, wait=False
        )
        for n in range(8)
    ]
    server.kill()
    server.start()
    assert [server.finish(run)["value"] for run in runs] == list(range(8))


def test_cancelling(server):
    running, paused = server.run("await slow()", wait=False), server.run(REFUNDS, input=["a"])
    pid = slow_pid(server)
    for run in (running, paused):
        assert server.ok("POST", f"/v1/runs/{run['id']}/cancel")["error"]["code"] == "RUN_ABORTED"
    wait_for(lambda: not is_alive(pid))
    said = server.refusal(
        "POST", f"/v1/approvals/{paused['approvals'][0]['id']}/approve", role="admin"
    )
    assert "already withdrawn" in said
    assert server.ok("POST", f"/v1/runs/{server.run('return 1')['id']}/cancel")["value"] == 1


def test_cancelling_an_unknown_run_asks_for_no_lock(server):
    server.key()
    with (
        ThreadPoolExecutor() as pool,
        sqlite3.connect(server.cordon.folder / "home/cordon.db") as database,
    ):
        database.execute("BEGIN IMMEDIATE")
        assert server.refusal("POST", "/v1/runs/run_0/cancel").startswith("404")
        # A scheduler that asked for the lock would begin this only after it had logged a failure.
        pool.submit(server.run, "return 1")
        wait_for(lambda: server.metric("runs_under_way"))
        assert server.log(level="error") == []


def test_the_text_view_has_each_value_as_a_string(server):
    (approval,) = server.run("await orders.refund(0.1, 'a')")["approvals"]
    shown = approval | {"arguments": '[0.1,"a"]'}
    assert server.get("/v1/approvals?view=text")["approvals"] == [shown]
    assert server.get(f"/v1/approvals/{approval['id']}?view=text") == shown


def test_following_and_a_slow_tool_holds_up_nobody(server):
    run = server.run("console.log('first'); await slow(); console.log('second')", wait=False)
    with server.open("GET", f"/v1/runs/{run['id']}/events?follow=true&after=1") as stream:
        assert json.loads(stream.readline())["text"] == "first"
        assert server.run("return await orders.list(2)")["value"] == 2
        server.cordon.write("go", "")
        rest = [json.loads(line) for line in stream.read().split(b"\n") if line]
    assert [event.get("text", event["type"]) for event in rest] == [
        "call",
        "answer",
        "second",
        "completed",
    ]


def test_a_stop_waits_for_work_and_takes_no_more(server):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(server.run, "return await slow()")
        slow_pid(server)
        processes = children(server.process.pid)
        server.process.terminate()

        def is_closed():
            try:
                server.connect().close()
            except ConnectionError:
                return True

        wait_for(is_closed)
        server.cordon.write("go", "")
        assert answer.result()["value"] == 1
    assert server.process.wait() == 0 and processes and not any(map(is_alive, processes))


def test_lists_come_in_pages(server):
    runs = [server.run(REFUNDS, input=[n]) for n in range(5)]
    server.run("return 1")

    def all_of(path, key):
        ids, cursor = [], ""
        while cursor is not None:
            page = server.get(f"{path}&limit=2&cursor={cursor}")
            ids, cursor = ids + [item["id"] for item in page[key]], page["pagination"]["next"]
        return ids

    assert all_of("/v1/runs?status=paused", "runs") == [run["id"] for run in reversed(runs)]
    assert all_of("/v1/approvals?", "approvals") == [run["approvals"][0]["id"] for run in runs]


def test_a_cursor_that_names_nothing_is_not_taken_for_the_end(server):
    others = server.run(REFUNDS, input=[1], tenant="other")
    run = server.run(REFUNDS, input=[1])
    for path, last, foreign in [
        ("runs", run["id"], others["id"]),
        ("approvals", run["approvals"][0]["id"], others["approvals"][0]["id"]),
    ]:
        assert server.get(f"/v1/{path}?cursor={last}")[path] == []
        for cursor in ("zz", foreign):
            assert server.refusal("GET", f"/v1/{path}?cursor={cursor}").startswith("400")
    assert server.refusal("GET", "/v1/keys?cursor=zz", role="admin").startswith("400")


def test_a_locked_store_holds_up_only_those_who_write(server):
    server.run("return 0")
    with (
        sqlite3.connect(server.cordon.folder / "home/cordon.db") as database,
        ThreadPoolExecutor() as pool,
    ):
        database.execute("BEGIN IMMEDIATE")
        answer = pool.submit(server.run, "return 1")
        wait_for(lambda: server.metric("runs_under_way"))
        assert len(server.get("/v1/runs")["runs"]) == 1 and not answer.done()
        database.rollback()
        assert answer.result()["value"] == 1


def test_a_webhook_is_signed_and_tried_again_after_a_crash(server, receiver):
    secret = server.cli("tenant", "set", "acme", "--webhook", f"{receiver.url}/hook")
    receiver.answer = lambda _: (500, b"")
    run = server.run(REFUNDS, input=["private-argument"])
    server.run(REFUNDS, input=["a"], tenant="other")
    wait_for(lambda: server.metric("webhooks_failed_total"))
    server.kill()
    receiver.answer = lambda _: (204, b"")
    server.start()
    wait_for(lambda: server.metric("webhooks_delivered_total"))
    assert {seen.headers["webhook-id"] for seen in receiver.seen} == {run["approvals"][0]["id"]}
    last = receiver.seen[-1]
    event = Webhook(secret).verify(last.body, dict(last.headers))
    assert (event["type"], event["data"]["runId"]) == ("approval.created", run["id"])
    assert b"private-argument" not in last.body
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(last.body.replace(b"refund", b"lookup"), dict(last.headers))


def test_a_run_outlasts_a_missing_tool(server):
    run = server.run(REFUNDS, input=["a"])
    server.stop()
    refund = server.cordon.tools.pop("orders.refund")
    del server.cordon.tools["slow"]
    server.cordon.tool("new")
    server.cli("approvals", "approve", run["approvals"][0]["id"])
    server.start()
    assert "orders.refund" in wait_for(lambda: server.log(event="retry"))[0]["message"]
    server.stop()
    server.cordon.tools["orders.refund"] = refund
    server.cordon.tool("new")
    server.start()
    assert server.finish(run)["value"] == ["a"]


def test_a_key_makes_a_post_safe_to_repeat(server):
    def post(source="await orders.list()", key="k", **whose):
        headers = {"Idempotency-Key": key}
        return server.request("POST", "/v1/runs", {"source": source}, headers=headers, **whose)

    server.key()
    with ThreadPoolExecutor(6) as pool:
        answers = [*pool.map(lambda _: post(), range(6)), post()]
    assert len({(answer.json["id"], answer.json["status"]) for answer in answers}) == 1
    assert answers[-1].status == 200 and len(server.cordon.calls_made()) == 1
    other_body = post("return 2")
    assert other_body.status == 409 and "Idempotency-Key came with another body" in other_body.text
    assert post(key="other").status == post(tenant="other").status == 201


def test_large_calls_hide_no_other_and_have_a_limit(server):
    source = "for (let i = 0; i < input; i++) await whose('x'.repeat(1e6)); await whose('small')"
    source = source.replace("whose", "orders.list")
    calls = server.run(source, input=2)["calls"]
    assert calls[1]["argumentsStart"].startswith('["xxx') and calls[2]["arguments"] == ["small"]
    error = server.run(source, input=9, limits={"memoryLimitBytes": 16 << 20})["error"]
    assert error["code"] == "RUN_BRIDGE_LIMIT" and "in all" in error["message"]


def test_a_run_keeps_its_locale_and_time_zone(server):
    source = "await orders.refund(1); return new Date(0).toLocaleString()"
    run = server.run(source, locale="de-DE", timeZone="Asia/Tokyo")
    server.decide(run["approvals"][0])
    assert server.finish(run)["value"] == "1.1.1970, 09:00:00"


@pytest.mark.parametrize("is_replaced", [False, True])
def test_an_owner_that_has_been_replaced_starts_no_tool(server, is_replaced):
    run = server.run("await slow(); await orders.list()", wait=False)
    slow_pid(server)
    if is_replaced:
        with sqlite3.connect(server.cordon.folder / "home/cordon.db") as database:
            database.execute("UPDATE runs SET epoch = epoch + 1, state = 'paused'")
    (server.cordon.folder / "go").touch()
    wait_for(lambda: "cordon_runs_under_way 0" in server.request("GET", "/metrics").text)

    status = server.get(f"/v1/runs/{run['id']}")["status"]
    calls = [name for name, *_ in server.cordon.effects()]
    assert (status, "orders.list" in calls) == (
        ("paused", False) if is_replaced else ("completed", True)
    )


def test_of_decisions_that_race_from_several_processes_one_counts(server):
    run = server.run("await orders.refund(1)")
    (approval,) = run["approvals"]
    verbs = ["approve", "deny"] * 4
    with ThreadPoolExecutor(len(verbs)) as pool:
        done = pool.map(lambda verb: server.cordon("approvals", verb, approval["id"]), verbs)
    (winner,) = (verb for verb, each in zip(verbs, done, strict=True) if each.returncode == 0)
    status = server.finish(run)["status"]
    assert (status, len(server.cordon.effects())) == (
        ("completed", 1) if winner == "approve" else ("failed", 0)
    )


def test_the_command_lists_the_servers_runs_with_their_tenants(server):
    paused, ended = server.run("await orders.refund(1)"), server.run("1", tenant="other")
    own = server.cordon.json("run", "-e", "await orders.refund(2)", "--tools", "tools.json")

    def listed(*flags):
        runs = json.loads(server.cli("runs", "--json", *flags))["runs"]
        return [(run.get("tenant"), run["state"], "continuation" in run) for run in runs]

    waiting = [("acme", "paused", True), (None, "paused", True)]
    assert listed() == waiting
    assert listed("--all") == [waiting[0], ("other", "completed", False), waiting[1]]
    assert own["continuation"] in server.cli("runs") and ended["id"] in server.cli("runs", "--all")
    assert f"[acme {paused['id']}]" in server.cli("runs")


def test_the_command_gives_only_a_file_name_as_one(server):
    server.run("await orders.refund(1)")
    server.run("await orders.refund(2)", fileName="a.js")
    runs = json.loads(server.cli("runs", "--json"))["runs"]
    assert [run["fileName"] for run in runs] == ["", "a.js"]


def test_the_timeline_is_stored_before_a_tool_starts(sanitized, serve):
    sanitized.tool("crash", "kill -9 $(cat server.pid); sleep 60")
    server = serve()
    sanitized.write("server.pid", str(server.process.pid))
    with pytest.raises(ConnectionError):
        server.run("console.log('before'); await crash()")
    server.kill()
    server.start()
    (lost,) = wait_for(lambda: server.get("/v1/approvals")["approvals"])
    events = server.get(f"/v1/runs/{lost['runId']}/events")
    assert [event["type"] for event in events] == ["started", "log", "call", "resumed", "paused"]
    assert (events[2]["status"], events[2]["started"]) == ("pending", True)


def test_a_resume_by_token_takes_a_run_from_the_server(server):
    run = server.run("return [await orders.refund(1), await orders.refund(2)]")
    (listed,) = json.loads(server.cli("runs", "--json"))["runs"]
    server.cordon.resume(
        listed, "--approve", "all", "--audience", "cordon serve", "--context", "acme"
    )
    assert server.get(f"/v1/approvals/{run['approvals'][0]['id']}")["state"] == "withdrawn"
    (second,) = wait_for(lambda: server.get("/v1/approvals")["approvals"])
    assert second["arguments"] == [2]
    server.decide(second)
    assert server.finish(run)["value"] == [1, 2]
    assert server.cordon.calls_made() == ["orders.refund[1]", "orders.refund[2]"]
