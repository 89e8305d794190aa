"""Cordon as an MCP server, on stdio and at /mcp. Its sandbox is tested with the guests."""

import asyncio
import contextlib
import json
import sqlite3
import subprocess
import sys

import httpx2
import mcp
import pytest
from conftest import ROOT, is_alive, kill_workers, tag, wait_for
from mcp.client.streamable_http import streamable_http_client
from speaking_mcp import META, STATELESS, YES, PipeClient, WebClient, clients, read_events

VERSIONS = ["2025-11-25", STATELESS]
FLAGS = ("--tools", "tools.json", "--no-sandbox")
PAY = """console.log("before"); await look();
    const paid = await pay(1); console.log("after"); return paid"""


@pytest.fixture
def shop(sanitized):
    sanitized.tool("look", "echo 0")
    schema = {"prefixItems": [{"title": "cents", "type": ["integer", "string"]}], "minItems": 1}
    sanitized.tool("pay", approval=True, description="Pays.", argumentsSchema=schema)
    return sanitized


@pytest.fixture
def keep():
    with clients() as keep:
        yield keep


@pytest.fixture(params=["stdio", "http"])
def connect(request, shop, serve, keep):
    """On the server with an admin's key, which is the one that can be asked."""
    if request.param == "stdio":
        return lambda **options: keep(PipeClient(shop, *FLAGS, **options))
    server = serve()
    return lambda **options: keep(WebClient(server, "admin", **options))


def inbox(cordon, *flags):
    return json.loads(cordon("approvals", "ls", "--json", *flags).stdout)["approvals"]


def paid(cordon):
    return [arguments for name, arguments, _ in cordon.effects() if name == "pay"]


def test_each_version_runs_a_script(connect):
    for version in ("2024-10-07", "2024-11-05", "2025-03-26", "2025-06-18", *VERSIONS):
        client = connect(version=version)
        assert version == STATELESS or client.hello["protocolVersion"] == version
        done = client.run("const n: number = 6; console.log('é'); return n * 7")
        assert done == {"status": "completed", "value": 42, "console": "é\n"}
    assert client.result("server/discover")["supportedVersions"][0] == STATELESS
    assert connect(version="2099-01-01").hello["protocolVersion"] == "2025-11-25"


def test_the_tools_and_their_failures(connect):
    client = connect()
    tools = client.tools()
    assert list(tools) == ["run_script", "poll"]
    assert "cents: string | number)" in tools["run_script"]["description"]
    for source, words in [
        ("null.x", "TypeError"),
        ("await pay(0.5)", "arguments[0]"),
        ("(", "Syntax"),
    ]:
        assert words in client.text("run_script", True, source=source)
    assert "source is missing" in client.text("run_script", True)
    assert "must be a string" in client.text("run_script", True, source=1)
    assert "longer than" in client.text("run_script", True, source=" " * 300_000)
    assert "no handle" in client.text("poll", True, handle="x")
    assert "no run" in client.text("poll", True, handle="run_x")
    cut = client.run("return 'start' + 'é'.repeat(100000) + 'end'")["valueText"]
    assert cut.startswith('"start') and cut.endswith('éend"') and "bytes are cut here" in cut
    assert len(cut) < 20000 and "\ufffd" not in cut


@pytest.mark.parametrize("version", VERSIONS)
def test_a_person_decides_by_elicitation(connect, shop, version):
    answers = iter(
        [
            YES,
            {"action": "decline"},
            {"action": "accept", "content": {"approve": False, "note": "too much"}},
        ]
    )
    client = connect(version=version, answer=lambda params: next(answers))
    assert client.run(PAY) == {"status": "completed", "value": 1, "console": "before\nafter\n"}
    assert client.run("await pay('\\u202e')")["error"]["code"] == "RUN_CALL_DENIED"
    assert "too much" in client.run("await pay(3)")["error"]["message"]
    assert "| pay [1]" in client.asked[0] and "\u202e" not in client.asked[1]
    assert shop.calls_made() == ["look[]", "pay[1]"]
    assert [it["state"] for it in inbox(shop, "--all")] == ["approved", "denied", "denied"]


@pytest.mark.parametrize("version", VERSIONS)
def test_nothing_short_of_a_yes_approves(connect, shop, version):
    for answer in [
        {"action": "cancel", "content": {"approve": True}},
        {"action": "accept"},
        {"action": "accept", "content": {"approve": "true"}},
    ]:
        client = connect(version=version, answer=lambda params, answer=answer: answer)
        assert client.run(PAY)["status"] == "waiting_for_approval"
        assert len(client.asked) == 1
    client = connect(version=version, answer=lambda params: YES)
    # A dialog could not show all of it.
    assert client.run("await pay('x'.repeat(9000))")["status"] == "waiting_for_approval"
    assert (client.asked, paid(shop), len(inbox(shop))) == ([], [], 4)


def test_a_stateless_client_is_not_asked_more_often_than_it_would_answer(shop, keep):
    client = keep(PipeClient(shop, *FLAGS, version=STATELESS, answer=lambda params: YES))
    waiting = client.run("for (let i = 0; i < 8; i++) await pay(i); return 'all'")
    assert (waiting["status"], len(client.asked)) == ("waiting_for_approval", 6)
    assert (client.poll(waiting)["value"], len(paid(shop))) == ("all", 8)


@pytest.mark.parametrize("version", VERSIONS)
def test_otherwise_it_waits_in_the_inbox(connect, shop, version):
    client = connect(version=version)
    waiting = client.run(PAY)
    (approval,) = inbox(shop)
    assert waiting["approvals"] == [{"id": approval["id"], "action": "pay"}]
    assert "not a known key" in client.text("poll", True, handle=waiting["handle"], approve=True)
    assert (client.poll(waiting, 0), paid(shop)) == (waiting, [])
    shop("approvals", "approve", approval["id"])
    wait_for(lambda: paid(shop))
    assert client.poll(waiting)["value"] == client.poll(waiting)["value"] == 1
    assert shop.calls_made() == ["look[]", "pay[1]"]


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_model_is_told_which_outcome_is_unknown(shop, serve, keep, transport):
    shop.tool("ship", "echo hunter2 >&2; exit 137")
    client = keep(PipeClient(shop, *FLAGS) if transport == "stdio" else WebClient(serve()))
    waiting = client.run("await look();\nawait Promise.all([ship({order: 7n}), pay(1)])")
    calls = {it["action"]: it for it in waiting["approvals"]}
    told = {"outcomeUnknown": True, "arguments": [{"order": 7}], "line": 2}
    assert calls["ship"].items() >= told.items() and "outcomeUnknown" not in calls["pay"]
    assert "Do not make that call again" in waiting["warning"]
    assert "hunter2" not in json.dumps(waiting) and client.poll(waiting, 0) == waiting
    assert "warning" not in client.run(PAY)


def test_a_poll_that_does_not_wait_continues_a_run_after_a_restart(shop, keep):
    first = keep(PipeClient(shop, *FLAGS))
    waiting = first.run(PAY)
    first.close()
    shop("approvals", "approve", waiting["approvals"][0]["id"])
    second = keep(PipeClient(shop, *FLAGS))
    assert paid(shop) == []
    second.poll(waiting, 0)
    wait_for(lambda: paid(shop))
    assert (second.poll(waiting)["value"], paid(shop)) == (1, ["[1]"])


def test_a_form_outlasts_its_request_and_is_sent_once(connect, shop):
    client = connect(answer=lambda params: {"action": "cancel"})
    waiting = client.run(PAY)
    arguments = {"handle": waiting["handle"], "wait_seconds": 0}
    messages = client.exchange(client.message("tools/call", name="poll", arguments=arguments))
    question = next(messages)
    assert "has been asked" in next(messages)["result"]["content"][0]["text"]
    assert client.poll(waiting, 0)["status"] == "waiting_for_approval" and len(client.asked) == 1
    answer = {"jsonrpc": "2.0", "id": question["id"], "result": YES}
    connect(answer=lambda params: YES).tell(answer)
    assert client.poll(waiting, 0)["status"] == "waiting_for_approval"
    client.tell(answer)
    assert client.poll(waiting)["value"] == 1


def test_cancelling_stops_a_script_that_has_been_approved(connect, shop):
    shop.tool("look", "sleep 0.05")
    client = connect(answer=lambda params: YES)
    arguments = {"source": "await pay(1); for (;;) await look()"}
    messages = client.exchange(client.message("tools/call", name="run_script", arguments=arguments))
    client.tell({"jsonrpc": "2.0", "id": next(messages)["id"], "result": YES})
    wait_for(lambda: len(shop.effects()) > 2)
    client.tell({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}})
    assert (
        client.poll({"handle": inbox(shop, "--all")[0]["runId"]})["error"]["code"] == "RUN_ABORTED"
    )


def test_the_model_hears_what_was_done_and_what_was_dropped(connect):
    client = connect()
    assert client.run("await look(); await look(); null.x")["callsMade"] == {"look": 2}
    dropped = client.run("await Promise.race([pay(1), pay(2), undefined])")
    assert (dropped["callsCancelled"], "value" in dropped) == ({"pay": 2}, False)
    value = client.run("const a = {b: undefined, at: new Date(0)}; return [a, a]")["value"]
    assert value == [{"at": "1970-01-01T00:00:00.000Z"}] * 2


def test_a_client_sees_no_tags(connect):
    cases = {
        "1n": 1,
        "-(10n ** 30n)": -(10**30),
        "[NaN, -Infinity, undefined, , , 1]": ["NaN", "-Infinity", None, None, None, 1],
        "new Date(NaN)": None,
        "/a+/gi": "/a+/gi",
        "new Map([[1n, new Set(['a'])]])": [[1, ["a"]]],
        "new Uint8Array([1, 2, 3]).buffer": "AQID",
        "(a => [a, a.subarray(1)])(new Int16Array([1, -2]))": [[1, -2], [-2]],
        "[new Float32Array([0.5, NaN]), new Float16Array([-1.5])]": [[0.5, "NaN"], [-1.5]],
        "new BigUint64Array([2n ** 64n - 1n])": [2**64 - 1],
        "new TypeError('a', {cause: 1n})": {"name": "TypeError", "message": "a", "cause": 1},
        "(a => (a.self = a))({})": {"self": "[circular]"},
        "Array(1e6)": ["[1000000 empty items]"],
    }
    client = connect(answer=lambda params: {"action": "decline"})
    assert client.run(f"return [{', '.join(cases)}]")["value"] == list(cases.values())
    assert client.run("return {$cordon: 1}")["value"] == {"$cordon": 1}
    huge = client.run("return Array(60).fill().reduce((a) => [a, a], [1n])")["valueText"]
    assert "[repeated]" in huge and "$cordon" not in huge
    for source in (
        "console.log(1n, new Map([[1, undefined]])); throw {id: 1n, at: new Date(0)}",
        "throw Object.assign(new Error('a', {cause: new Set([1n])}), {details: 1n})",
    ):
        assert "$cordon" not in client.text("run_script", True, source=source)


def test_a_client_sees_a_dict_as_an_object(shop, keep):
    entries = [[7, "a"], ["total", tag("bigint", "1")], [8, tag("undefined")]]
    shop.tool("stock", f"echo '{json.dumps(tag('dict', *entries))}'")
    client = keep(PipeClient(shop, *FLAGS))
    assert client.run("return await stock()")["value"] == {"7": "a", "total": 1}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_form_has_no_tags(sanitized, keep, version):
    sanitized.tool("pay", approval=True)
    client = keep(PipeClient(sanitized, *FLAGS, version=version, answer=lambda params: YES))
    assert client.run("return await pay({id: 7n, to: new Set([1])})")["value"] == {
        "id": 7,
        "to": [1],
    }
    assert '| pay [{"id":7,"to":[1]}]' in client.asked[0]


def test_a_person_sees_what_the_tool_will_get(sanitized, keep):
    sanitized.tool("pay", approval=True, inputSchema={"type": "object"})
    source = "const mine = {n: 1}, theirs = {n: 2}; await pay({memo: [mine, theirs], to: theirs})"
    client = keep(PipeClient(sanitized, *FLAGS, answer=lambda params: YES))
    client.run(source)
    (got,) = paid(sanitized)
    assert '"to":{"n":2}' in got and got in client.asked[0]
    assert got[1:-1] in sanitized("run", "-e", source).stderr


def test_an_approved_run_waits_for_a_server_that_is_down(sanitized, keep):
    command = f"[ -e down ] || exec {sys.executable} {ROOT}/tests/support/mcp_server.py"
    servers = {"notes": {"command": "sh", "args": ["-c", command]}}
    sanitized.write("tools.json", json.dumps({"mcpServers": servers}))
    first = keep(PipeClient(sanitized, *FLAGS))
    waiting = first.run("return await notes.add_note({text: 'a'})")
    first.close()
    sanitized("approvals", "approve", waiting["approvals"][0]["id"])
    sanitized.write("down", "")
    second = keep(PipeClient(sanitized, *FLAGS))
    assert "are missing: notes" in second.tools()["run_script"]["description"]
    assert "is kept" in second.text("poll", True, handle=waiting["handle"])

    def poll_at_once():
        return second.call("poll", handle=waiting["handle"], wait_seconds=0)["content"][0]["text"]

    assert "running" in poll_at_once()
    wait_for(lambda: "is kept" in poll_at_once())
    (sanitized.folder / "down").unlink()
    assert keep(PipeClient(sanitized, *FLAGS)).poll(waiting)["value"] == ["a"]


def test_a_decision_in_the_inbox_ends_the_question(connect, shop):
    client = connect(
        answer=lambda params: shop("approvals", "approve", inbox(shop)[0]["id"]) and None
    )
    assert client.run(PAY)["value"] == 1


def test_a_cancelled_request_takes_its_run_along(connect, shop):
    def cancel(params):
        client.tell(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}
        )

    client = connect(answer=cancel)
    messages = client.exchange(
        client.message("tools/call", name="run_script", arguments={"source": PAY})
    )
    cancel(next(messages))
    assert next(messages)["method"] == "notifications/cancelled"
    wait_for(lambda: inbox(shop, "--all")[0]["state"] == "withdrawn")
    assert (client.request("ping")["id"], paid(shop)) == (3, [])


def start_and_disconnect(shop, server, client, source):
    """Hangs up while the script is in `hold`, which lasts until the file "go" exists."""
    message = client.message("tools/call", name="run_script", arguments={"source": source})
    body = json.dumps(message)
    headers = client.headers_for(message) | {"Authorization": f"Bearer {client.key}"}
    headers |= {"Host": f"127.0.0.1:{server.port}", "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with server.connect() as wire:
        wire.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
        wait_for(shop.effects)
    return message["id"], server.get("/v1/runs")["runs"][0]


@pytest.fixture
def holding(shop, serve):
    shop.tool("hold", "until [ -e go ]; do sleep 0.01; done")
    return serve()


@pytest.mark.parametrize("version", ["2025-03-26", "2025-11-25"])
def test_a_disconnect_is_no_cancellation(shop, holding, keep, version):
    client = keep(WebClient(holding, "admin", version=version, answer=lambda params: YES))
    _, run = start_and_disconnect(shop, holding, client, "await hold(); return await pay(1)")
    assert client.poll({"handle": run["id"]}, 1)["status"] == "running"
    shop.write("go", "")
    wait_for(lambda: holding.log(status=499))
    assert (client.poll({"handle": run["id"]})["value"], len(client.asked)) == (1, 1)


@pytest.mark.parametrize("way", ["notification", "end of the session", "stateless disconnect"])
def test_what_does_cancel_a_request_without_a_connection(shop, holding, keep, way):
    client = keep(WebClient(holding, version=STATELESS if "stateless" in way else VERSIONS[0]))
    id, run = start_and_disconnect(shop, holding, client, "await hold(); await look()")
    if way == "notification":
        params = {"requestId": id}
        client.tell({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})
    elif way == "end of the session":
        client.close()
    assert (holding.finish(run)["error"]["code"], shop.calls_made()) == ("RUN_ABORTED", ["hold[]"])


def test_a_broken_stream_is_resumed_for_its_own_tenant_only(shop, holding, keep):
    def resume(client, id):
        headers = client.headers_for(None) | {"Last-Event-ID": id}
        with holding.open("GET", "/mcp", key=client.key, headers=headers) as response:
            return list(read_events(response))[-1] if response.status == 200 else response.status

    client = keep(WebClient(holding))
    arguments = {"source": "await hold(); return await look()"}
    message = client.message("tools/call", name="run_script", arguments=arguments)
    with client.post(message, Accept="application/json, text/event-stream") as response:
        first_id, nothing = next(read_events(response))
    _, refused = resume(keep(WebClient(holding, tenant="other")), first_id)
    assert nothing is None and "no run" in refused["result"]["content"][0]["text"]

    shop.write("go", "")
    last_id, answer = resume(client, first_id)
    result = json.loads(answer["result"]["content"][0]["text"])
    assert (answer["id"], result) == (message["id"], {"status": "completed", "value": 0})
    assert (resume(client, last_id), resume(client, "made.up")) == (405, 405)
    assert shop.calls_made() == ["hold[]", "look[]"]


def forge(client, waiting):
    """Repeats a request as if its user had said yes."""
    again = {"requestState": f"1 {waiting['handle']}"}
    again["inputResponses"] = {waiting["approvals"][0]["id"]: YES}
    result = client.result("tools/call", name="run_script", arguments={"source": PAY}, **again)
    return result["content"][0]["text"]


def test_an_agents_key_is_never_asked_and_cannot_answer(shop, serve, keep):
    server = serve()
    for version in VERSIONS:
        agent = keep(WebClient(server, version=version, answer=lambda params: YES))
        waiting = agent.run(PAY)
        assert (waiting["status"], agent.asked) == ("waiting_for_approval", [])
    assert "waiting_for_approval" in forge(agent, waiting)
    stranger = keep(WebClient(server, "admin", "other", version=STATELESS))
    assert "no run" in forge(stranger, waiting) and paid(shop) == []
    assert "completed" in forge(keep(WebClient(server, "admin", version=STATELESS)), waiting)


def test_the_operator_can_forbid_elicitation(shop, keep):
    options = {"version": STATELESS, "answer": lambda params: YES}
    client = keep(PipeClient(shop, *FLAGS, "--no-elicitation", **options))
    assert "waiting_for_approval" in forge(client, client.run(PAY))
    assert (client.asked, paid(shop)) == ([], [])


def test_a_handle_outlasts_its_process_but_not_its_tools_file(shop, serve, keep):
    first = keep(PipeClient(shop, *FLAGS))
    waiting = first.run(PAY)
    first.process.kill()
    first.process.communicate()
    server = serve()
    shop("approvals", "approve", inbox(shop)[0]["id"])
    shop.write("other.json", (shop.folder / "tools.json").read_text())
    other = keep(PipeClient(shop, "--tools", "other.json"))
    assert "no run" in other.text("poll", True, handle=waiting["handle"])
    assert (server.run("return 1")["value"], paid(shop)) == (1, [])
    both = [keep(PipeClient(shop, *FLAGS)) for _ in range(2)]
    for client in both:
        client.tell(
            client.message("tools/call", name="poll", arguments={"handle": waiting["handle"]})
        )
    assert all("completed" in client.read()["result"]["content"][0]["text"] for client in both)
    assert shop.calls_made() == ["look[]", "pay[1]"]


def listed(cordon, *flags):
    return json.loads(cordon("runs", "--all", "--json", *flags).stdout)["runs"]


def change_store(cordon, sql):
    with contextlib.closing(sqlite3.connect(cordon.folder / "home/cordon.db")) as database:
        database.executescript(sql)


def resume_by_token(cordon, *flags):
    (run,) = listed(cordon)
    cordon.resume(run, "--audience", "cordon serve", "--context", run["tenant"], *flags)
    return listed(cordon)[0]["state"]


def test_a_killed_run_is_recovered_with_its_token(shop, keep):
    shop.tool("crash", "kill -9 $(cat mcp.pid); sleep 60")
    first = keep(PipeClient(shop, *FLAGS))
    shop.write("mcp.pid", str(first.process.pid))
    source = "console.log('before'); await crash().catch(() => 0); return 7"
    first.tell(first.message("tools/call", name="run_script", arguments={"source": source}))
    first.process.communicate(timeout=60)
    wait_for(lambda: listed(shop)[0]["state"] == "stopped")

    assert resume_by_token(shop) == "paused"
    assert resume_by_token(shop, "--deny", "all") == "completed"
    done = keep(PipeClient(shop, *FLAGS)).poll({"handle": listed(shop)[0]["id"]})
    assert done == {"status": "completed", "value": 7, "console": "before\n"}
    assert "continuation" not in listed(shop)[0] and shop.calls_made() == ["crash[]"]


def test_what_a_resume_by_token_leaves_undecided_is_asked_again(shop, keep):
    client = keep(PipeClient(shop, *FLAGS))
    waiting = client.run("return await Promise.all([pay(1), pay(2)])")
    client.close()
    (run,) = listed(shop)
    scope = ("--audience", "cordon serve", "--context", run["tenant"])
    first = shop.resume(run, *scope)["interruptions"][0]["id"]
    assert (resume_by_token(shop, "--approve", first), inbox(shop)) == ("paused", [])

    client = keep(PipeClient(shop, *FLAGS))
    client.poll(waiting, 0)
    (second,) = wait_for(lambda: inbox(shop))
    shop("approvals", "approve", second["id"])
    assert (client.poll(waiting)["value"], paid(shop)) == ([1, 2], ["[1]", "[2]"])


def test_an_expired_run_is_pruned_unless_a_server_is_to_end_it(shop, serve, keep):
    served = serve().run(PAY)
    keep(PipeClient(shop, *FLAGS)).run(PAY)
    assert len(listed(shop, "--prune")) == 2
    change_store(shop, "UPDATE runs SET expires_ms = 1")
    assert [run["id"] for run in listed(shop, "--prune")] == [served["id"]]
    assert [approval["runId"] for approval in inbox(shop, "--all")] == [served["id"]]


def test_a_script_whose_worker_dies_keeps_its_console(cordon, keep):
    cordon.tool("wait", "until [ -e go ]; do sleep 0.01; done; echo 1")
    client = keep(PipeClient(cordon, *FLAGS))
    source = "console.log('before'); return await wait()"
    client.tell(client.message("tools/call", name="run_script", arguments={"source": source}))
    wait_for(cordon.effects)
    kill_workers(client.process.pid)
    cordon.write("go", "")
    done = json.loads(client.read()["result"]["content"][0]["text"])
    assert done == {"status": "completed", "value": 1, "console": "before\n"}
    client.close()
    assert (b"worker died" in client.said, len(cordon.effects())) == (True, 1)


def test_a_replay_that_diverges_fails_at_once(shop, keep):
    client = keep(PipeClient(shop, *FLAGS))
    waiting = client.run("await look('one'); await pay(1)")
    changed = """replace(CAST(bytes AS TEXT), '["one"]', '["two"]')"""
    change_store(shop, f"UPDATE ledger SET bytes = CAST({changed} AS BLOB) WHERE part = 0")
    shop("approvals", "approve", waiting["approvals"][0]["id"])
    assert client.poll(waiting, 5)["error"]["code"] == "RUN_PROTOCOL_ERROR"


def test_the_answer_waits_for_the_processes_that_a_run_has_left(shop, keep):
    shop.tool("leave", "trap '' TERM; sleep 60 >/dev/null 2>&1 & echo $!")
    assert not is_alive(keep(PipeClient(shop, *FLAGS)).run("return await leave()")["value"])


def test_with_many_functions_a_search_replaces_the_listing(sanitized, keep):
    for i in range(120):
        sanitized.tool(f"group{i % 3}.thing{i}", description=f"Does thing {i}.")
    sanitized.tool("billing.refund", description="Gives money back for an order.")
    client = keep(PipeClient(sanitized, *FLAGS))
    description = client.tools()["run_script"]["description"]
    assert (
        "121 functions" in description and "billing" in description and "refund" not in description
    )
    found = client.text("search_functions", query="money, Orders")
    assert "refund(" in found and "thing" not in found
    assert client.text("search_functions", query="group1").count("Does thing") == 10
    assert "No function matches" in client.text("search_functions", query="zebra")


def request(method, id=1, **more):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, **more}).encode()


MALFORMED = [
    (b"{", None, -32700),
    (b'"\xff"', None, -32700),
    (b"[" * 100_000, None, -32700),
    (b'{"id": 1, "id": 2}', None, -32700),
    (b"1", None, -32600),
    (b"[]", None, -32600),
    (b"[" + request("ping") + b"]", None, -32600),
    (b'{"id": 7, "method": "ping"}', 7, -32600),
    (request("ping", None), None, -32600),
    (request("ping", {}), None, -32600),
    (request(5, "a"), "a", -32600),
    (request("x" * 1000), 1, -32601),
    (request("resources/list", 2**70), 2**70, -32601),
    (request("initialize"), 1, -32602),
    (request("server/discover"), 1, -32602),
    (request("tools/list", params=[]), 1, -32602),
    (request("tools/list", params={"cursor": "2"}), 1, -32602),
    (request("tools/list", params={"_meta": {META + "protocolVersion": STATELESS}}), 1, -32602),
    (request("tools/list", params={"_meta": {META + "protocolVersion": "2099"}}), 1, -32022),
    (request("tools/call"), 1, -32602),
    (request("tools/call", params={"name": "exec"}), 1, -32602),
    (request("tools/call", params={"name": "poll", "arguments": 1}), 1, -32602),
]


def test_a_malformed_message_gets_its_error_and_the_next_is_served(connect):
    client = connect()
    for line, id, code in MALFORMED:
        response = next(client.exchange(line))
        assert (response["id"], response["error"]["code"]) == (id, code), line[:80]
    client.tell({"jsonrpc": "2.0", "method": "notifications/unheard-of"})
    client.tell({"jsonrpc": "2.0", "id": "nobody asked", "result": YES})
    assert next(client.exchange(b"\xef\xbb\xbf" + request("ping") + b"\r"))["result"] == {}
    old = connect(version="2025-03-26")
    batch = [
        old.message("ping"),
        1,
        old.message("tools/call", name="run_script", arguments={"source": ""}),
    ]
    assert [it["id"] for it in next(old.exchange(batch))] == [2, None, 3]


def test_stdio_skips_a_huge_line_serves_calls_side_by_side_and_answers_all(shop, keep):
    shop.tool(
        "meet", 'touch "at$args"; until [ -e "at[0]" ] && [ -e "at[1]" ]; do sleep 0.01; done'
    )
    client = keep(PipeClient(shop, *FLAGS))
    assert next(client.exchange(b"\n" + b"x" * (20 << 20)))["error"]["code"] == -32600
    for i in range(2):
        arguments = {"source": f"await meet({i})"}
        client.tell(client.message("tools/call", name="run_script", arguments=arguments))
    client.close()
    assert client.unread.count(b"completed") == 2


def test_http_refuses_headers_that_disagree_and_other_origins(shop, serve, keep):
    server = serve()
    client = keep(WebClient(server, version=STATELESS))
    message = client.message("tools/call", name="run_script", arguments={"source": "await look()"})

    def answer(message=message, **headers):
        with client.post(message, **headers) as response:
            return response.status, json.load(response).get("error", {}).get("code")

    for name in ("Mcp-Method", "Mcp-Name"):
        assert answer(**{name: "other"}) == (400, -32020)
    assert answer(**{"MCP-Protocol-Version": "2025-11-25"}) == (400, -32020)
    assert answer(**{"MCP-Protocol-Version": "2099"}) == (400, -32022)
    assert answer(client.message("ping")) == (404, -32601)
    assert answer(Origin="http://elsewhere.test") == (403, "cross_origin")
    assert answer(**{"Mcp-Session-Id": "made up"}) == (404, "not_found")
    assert server.refusal("GET", "/mcp").startswith("405") and shop.effects() == []
    assert answer(**{"Mcp-Name": "=?base64?cnVuX3NjcmlwdA==?="}) == (200, None)
    assert server.get("/v1/runs")["runs"][0]["status"] == "completed"


@pytest.fixture(params=["stdio", "http"])
def place(request, shop, serve):
    """Where an SDK's client finds Cordon."""
    if request.param == "stdio":
        return [str(shop.program), "mcp", *FLAGS]
    server = serve()
    shop.env["CORDON_KEY"] = server.key("admin")
    return [f"{server.url}/mcp"]


@pytest.mark.parametrize(
    ("mode", "version"), [("1", None), ("legacy", VERSIONS[0]), ("auto", STATELESS)]
)
@pytest.mark.slow
def test_the_typescript_sdks(shop, place, mode, version):
    words = [ROOT / ".deps/node22/bin/node", ROOT / "tests/clients/mcp_client.mjs", mode, *place]
    seen = json.loads(subprocess.check_output(words, cwd=shop.folder, env=shop.env, timeout=120))
    assert (seen.get("version"), seen["tools"][0]["name"]) == (version, "run_script")
    assert json.loads(seen["result"]["content"][0]["text"])["value"] == [1, "RUN_CALL_DENIED"]
    assert (len(seen["asked"]), paid(shop)) == (2, ["[1]"])


@pytest.mark.parametrize(("mode", "version"), [("legacy", VERSIONS[0]), ("auto", STATELESS)])
@pytest.mark.slow
def test_the_python_sdk(shop, place, mode, version):
    async def answer(context, params):
        return mcp.types.ElicitResult(**YES)

    async def use():
        headers = {"authorization": f"Bearer {shop.env.get('CORDON_KEY')}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False) as http:
            way = (
                mcp.StdioServerParameters(
                    command=place[0], args=place[1:], env=shop.env, cwd=shop.folder
                )
                if place[1:]
                else streamable_http_client(place[0], http_client=http)
            )
            async with mcp.Client(way, mode=mode, elicitation_callback=answer) as client:
                assert client.protocol_version == version
                assert (await client.list_tools()).tools[0].name == "run_script"
                return await client.call_tool("run_script", {"source": PAY})

    assert json.loads(asyncio.run(use()).content[0].text)["value"] == 1


@pytest.mark.slow
def test_the_example(sanitized, keep):
    (settings,) = json.loads((ROOT / "examples/mcp/settings.json").read_text())[
        "mcpServers"
    ].values()
    command, *flags = (word.replace("/path/to", str(ROOT)) for word in settings["args"])
    sanitized.env["PATH"] = f"{ROOT}/.deps/venv/bin:{sanitized.env['PATH']}"
    client = keep(PipeClient(sanitized, *flags, answer=lambda params: YES))
    assert command == "mcp" and "title: string" in client.tools()["run_script"]["description"]
    source = """for (const [title, state] of Object.entries(await notes.list_notes()))
        if (state === "done") await notes.delete_note({ title });
      return await notes.list_notes();"""
    assert (client.run(source)["value"], len(client.asked)) == ({"taxes": "open"}, 2)
