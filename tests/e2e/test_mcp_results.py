"""What a script gets from another MCP server's tool, and how each call ends."""

import json
import os
import re
import socket
import struct
import subprocess
import sys
from fnmatch import fnmatchcase

import pytest
from conftest import ROOT
from mcp_web import STREAM, WebServer, response, text
from speaking_mcp import PipeClient, clients

NODE = str(ROOT / ".deps/node22/bin/node")
TOOLS = ("--tools", "tools.json")
PYTHON_SDK = {"command": sys.executable, "args": [str(ROOT / "tests/clients/mcp_shapes.py")]}
IMAGE = {"type": "image", "data": "AA==", "mimeType": "image/png"}
WRAPPER = {"properties": {"result": {}}, "required": ["result"]}
ENDINGS = {4: "value", 5: "refusal", 6: "not made", 7: "unknown"}


def typescript_sdk(legacy):
    return {"command": NODE, "args": [str(ROOT / "tests/clients/mcp_shapes.mjs"), legacy]}


def use(cordon, **settings):
    server = {"autoApprove": ["*"]} | settings
    cordon.write("tools.json", json.dumps({"mcpServers": {"shop": server}}))


def blocks(*texts):
    return [{"type": "text", "text": it} for it in texts]


@pytest.fixture
def web(sanitized):
    with WebServer() as server:
        use(sanitized, url=server.url)
        yield server


def on_call(web, answer):
    web.answer = lambda request: answer(request.message) if request.method == "tools/call" else None


def call_link(cordon, settings, name="pay"):
    """Makes one call through a link, as tools/link.h describes. Gives its ending and its text."""
    fields = [name.encode(), b"{}", b"{}", b"key"]
    body = b"".join(struct.pack("<I", len(it)) + it for it in fields)
    control, link_input = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours, theirs = socket.socketpair()
    words = ["sh", "-c", 'exec "$0" 3<.', cordon.program.with_name("cordon-link")]
    env = cordon.env | {"CORDON_LINK": json.dumps(settings)}
    with link_input, theirs:
        link = subprocess.Popen(words, stdin=link_input, env=env, cwd=cordon.folder)
        socket.send_fds(control, [b"."], [theirs.fileno()])
    with link, control, ours, ours.makefile("rb") as answers:
        terms = b"." + struct.pack("Qii", 2**63, -1, False)
        ours.sendall(terms + struct.pack("<BI", 2, len(body)) + body)
        answers.read(5)
        kind, size = struct.unpack("<BI", answers.read(5))
        said = answers.read(size).decode()
    assert link.returncode == os.EX_OK
    return ENDINGS[kind], said


@pytest.mark.parametrize(
    ("schema", "cases"),
    [
        (
            None,
            [
                ([], None, ""),
                (blocks("7"), None, "7"),
                (blocks('{"a": 1}', "b"), None, [{"a": 1}, "b"]),
                ([*blocks("a"), IMAGE], None, [*blocks("a"), IMAGE]),
                (blocks('{"a": 1.0}'), {"a": 1}, {"a": 1}),
                (blocks("Late."), {"a": 1}, {"a": 1, "$content": blocks("Late.")}),
                (blocks('{"b": 2}'), {"a": 1}, {"a": 1, "$content": blocks('{"b": 2}')}),
                ([IMAGE], {}, {"$content": [IMAGE]}),
                ([IMAGE], {"$content": 1}, {"result": {"$content": 1}, "$content": [IMAGE]}),
                (blocks("a\nb"), {"content": "a\nb"}, {"content": "a\nb"}),
                (blocks("[1, 2]"), {"ids": [1, 2], "n": 2}, {"ids": [1, 2], "n": 2}),
                ([IMAGE], {"content": [IMAGE]}, {"content": [IMAGE]}),
                (blocks("a b"), {"content": "a"}, {"content": "a", "$content": blocks("a b")}),
                (blocks("a", "b"), {"c": "a"}, {"c": "a", "$content": blocks("a", "b")}),
                (blocks("5"), {"result": 5}, 5),
                (blocks('{"result": 5}'), {"result": 5}, {"result": 5}),
            ],
        ),
        (
            WRAPPER,
            [
                (blocks('{"result": 5}'), {"result": 5}, 5),
                (blocks("a", "1", "2"), {"result": ["a", None, [1, 2]]}, ["a", None, [1, 2]]),
                (blocks('{"a": 1}'), {"result": [{"a": 1, "b": 2}]}, [{"a": 1, "b": 2}]),
                ([], {"result": []}, []),
                (
                    blocks("a", "b"),
                    {"result": ["a"]},
                    {"result": ["a"], "$content": blocks("a", "b")},
                ),
            ],
        ),
        (
            {"properties": {"result": {}, "more": {}}, "required": ["result"]},
            [(blocks('{"result": 5}'), {"result": 5}, {"result": 5})],
        ),
    ],
)
def test_a_result_keeps_all_that_was_sent(sanitized, web, schema, cases):
    def answer(request):
        if request.method == "tools/list":
            result = {"tools": [{"name": "pay", "outputSchema": schema}]}
        elif request.method == "tools/call":
            content, structured, _ = cases[request.message["params"]["arguments"]["i"]]
            result = {"content": content, "structuredContent": structured}
        else:
            return None
        return 200, {}, response(request.message, result=result)

    web.answer = answer
    source = f"return Promise.all(Array.from({{length: {len(cases)}}}, (_, i) => shop.pay({{i}})))"
    assert sanitized.value(source, *TOOLS) == [wanted for _, _, wanted in cases]


def test_numbers_keep_their_text(sanitized, web):
    numbers = "[1234567890123456789, 0.10, 1e400]"
    for result in (json.dumps(text(numbers)), f'{{"structuredContent": {numbers}}}'):
        on_call(
            web, lambda it, result=result: (200, {}, f'{{"id": {it["id"]}, "result": {result}}}')
        )
        assert call_link(sanitized, {"url": web.url}) == ("value", numbers)


def run_all(cordon, wanted):
    """Calls each tool through `cordon mcp`, and gives the declarations that a model is shown."""
    with clients() as keep:
        client = keep(PipeClient(cordon, *TOOLS, "--no-sandbox"))
        calls = ", ".join(f"{name}: await shop.{name}()" for name in wanted)
        assert client.run(f"return {{{calls}}}")["value"] == wanted
        return client.tools()["run_script"]["description"]


ALIKE = {"words": ["a", "b"], "row": {"id": 1, "state": "open"}, "untyped": [{"id": 1}, {"id": 2}]}


def test_results_of_the_python_sdk(sanitized):
    use(sanitized, **PYTHON_SDK)
    rows = [{"id": 1, "state": "open"}, {"id": 2, "state": "open"}]
    declared = run_all(sanitized, ALIKE | {"rows": rows, "scores": {"result": 1}, "nothing": None})
    assert "Promise<Unwrapped<string[]>>" in declared and "Promise<Unwrapped<Row_1[]>>" in declared
    assert "Promise<WithContent<{ [key: string]: number }>>" in declared
    assert call_link(sanitized, PYTHON_SDK, "unfit")[0] == "unknown"


def test_only_an_annotation_keeps_a_python_values_type(sanitized):
    server = """import datetime, decimal
from mcp.server import MCPServer
server = MCPServer("types")
values = [decimal.Decimal("1.10"), datetime.date(2020, 1, 2), False, None, [], ["a"], ["a", "b"]]
for i, value in enumerate(values):
    for name in ("bare", "typed"):
        tool = (lambda value: lambda: value)(value)
        if name == "typed":
            kind = list[str] if type(value) is list else type(value)
            tool.__annotations__["return"] = kind | None
        server.tool(name=f"{name}{i}")(tool)
server.run()"""
    use(sanitized, command=sys.executable, args=[sanitized.write("server.py", server)])
    source = """const all = (name) => Array.from({length: 7}, (_, i) => shop[name + i]());
        return [await Promise.all(all("bare")), await Promise.all(all("typed"))]"""
    bare, typed = sanitized.value(source, *TOOLS)
    assert typed == ["1.10", "2020-01-02", False, None, [], ["a"], ["a", "b"]]
    assert bare == ['"1.10"', '"2020-01-02"', "false", "", "", "a", ["a", "b"]]


@pytest.mark.parametrize("legacy", ["serve", "reject"])
def test_results_of_the_typescript_sdk(sanitized, legacy):
    use(sanitized, **typescript_sdk(legacy))
    noted = {
        "noted": ALIKE["row"] | {"$content": blocks("It is overdue.")},
        "noted_words": {"result": ["a"], "$content": blocks("There are more.")},
    }
    declared = run_all(sanitized, ALIKE | noted | {"sum": 5})
    assert "Promise<Unwrapped<string[]>>" in declared and "Promise<Unwrapped<number>>" in declared
    assert "Promise<WithContent<{ id: number; state: string }>>" in declared
    assert call_link(sanitized, typescript_sdk(legacy), "unfit")[0] == "unknown"


# The suite of codeMode() reads the same cases. The messages are those of the SDKs and of FastMCP.
CASES = json.loads((ROOT / "sdk/node/test/ai/mcp-failures.json").read_text())
UNKNOWN, FAILED = CASES["unknown"], CASES["failed"]


def failure_tables(path):
    """The patterns of messages, and the refusing codes and statuses, in either language."""
    source = (ROOT / path).read_text()
    rows = re.findall(r'^ +[{[] ?(".*"), (true|false) ?[]}],$', source, re.MULTILINE)
    tables = {"messages": [(json.loads(pattern), json.loads(lost)) for pattern, lost in rows]}
    for name in ("codes", "statuses"):
        table = re.search(rf"refusing_{name}[^=]*=(.*?);", source, re.IGNORECASE | re.DOTALL)
        tables[name] = [int(it) for it in re.findall(r"-?\d+", table[1])]
    return tables


def test_code_mode_has_the_same_tables_and_each_row_has_a_case():
    tables = failure_tables("src/tools/link/failures.c")
    assert tables == failure_tables("sdk/node/src/ai/mcp/failures.ts")
    assert (tables["codes"], tables["statuses"]) == (FAILED["codes"], FAILED["statuses"])
    deciding = {
        next((row for row in tables["messages"] if fnmatchcase(words, row[0])), None)
        for words in UNKNOWN["messages"] + FAILED["messages"]
    }
    assert deciding == {*tables["messages"], None}


def error(code, message="no"):
    return {"error": {"code": code, "message": message}}


def failure(words, **more):
    return {"result": text(words, isError=True, **more)}


@pytest.mark.parametrize(
    ("ending", "answers"),
    [
        (
            "refusal",
            [
                *((200, failure(words)) for words in FAILED["messages"]),
                *((200, error(code)) for code in FAILED["codes"]),
                (200, {"result": {"resultType": "input_required", "inputRequests": {}}}),
                (200, error(-32602, "Unknown tool: pay")),
                (400, error(-32602)),
            ],
        ),
        ("not made", [(status, None) for status in (401, 403, 413, 429)]),
        (
            "unknown",
            [
                *((status, None) for status in (200, 202, *UNKNOWN["statuses"])),
                *((200, error(code)) for code in UNKNOWN["codes"]),
                (400, error(-32603)),
                (404, error(-32001, "Request timed out")),
                (200, error(-32602, "Invalid tools/call result: content")),
                *((200, failure(words)) for words in UNKNOWN["messages"]),
                (200, {"result": {"resultType": "task"}}),
                (200, {"result": {"content": "paid"}}),
                (200, {"result": None}),
            ],
        ),
    ],
)
def test_a_call_fails_only_if_the_tool_said_so_or_it_never_started(sanitized, web, ending, answers):
    for answer in answers:

        def reply(message, status=answer[0], members=answer[1]):
            return status, {}, response(message, **members) if members else "<html>"

        web.seen.clear()
        on_call(web, reply)
        assert call_link(sanitized, {"url": web.url})[0] == ending, answer
        assert len(web.requests("tools/call")) == 1, answer


def test_a_failure_keeps_its_details(sanitized, web):
    members = failure("Declined", structuredContent={"code": 51})
    on_call(web, lambda message: (200, {}, response(message, **members)))
    assert call_link(sanitized, {"url": web.url}) == ("refusal", 'Declined\n{"code":51}')


@pytest.mark.parametrize("members", [None, error(-32001, "Session not found")])
def test_a_call_is_sent_again_only_where_its_session_was_refused(sanitized, web, members):
    def reply(message):
        is_first = len(web.requests("tools/call")) == 1
        return (404, {}, response(message, **members) if members else "") if is_first else None

    on_call(web, reply)
    assert call_link(sanitized, {"url": web.url}) == ("value", '"paid"')
    assert len(web.requests("initialize")) == len(web.requests("tools/call")) == 2


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_broken_stream_is_resumed_and_the_call_is_not_repeated(sanitized, web, newline):
    def answer(request):
        if request.method not in ("tools/call", "GET"):
            return None
        paid = response(web.requests("tools/call")[0].message, result=text("paid"))
        stream = {
            None: "id: a\nretry: 20\ndata:\n\nid: half\ndata: {",
            "a": ": still working\n\nid: b\ndata:\n\n",
            "b": f"event: message\nid: c\ndata: {paid}\n\n",
        }[request.headers["last-event-id"]]
        if len(web.requests("GET")) == 2:
            return 502, {}, ""
        return 200, STREAM, stream.replace("\n", newline)

    web.answer = answer
    assert sanitized.value("return await shop.pay()", *TOOLS) == "paid"
    asked = [
        (it.headers["last-event-id"], it.headers["mcp-session-id"]) for it in web.requests("GET")
    ]
    assert asked == [("a", "one"), ("b", "one"), ("b", "one")]
    assert (len(web.requests("tools/call")), web.requests("notifications/cancelled")) == (1, [])


@pytest.mark.parametrize(
    ("stream", "status", "tries"),
    [(": no id\n\n", 200, 0), ("id: a\nretry: 1\n\n", 404, 1), ("id: a\nretry: 1\n\n", 503, 5)],
)
def test_a_stream_that_cannot_be_resumed_is_an_unknown_outcome(
    sanitized, web, stream, status, tries
):
    answers = {"tools/call": (200, STREAM, stream), "GET": (status, {}, "")}
    web.answer = lambda request: answers.get(request.method)
    assert call_link(sanitized, {"url": web.url})[0] == "unknown"
    assert (len(web.requests("tools/call")), len(web.requests("GET"))) == (1, tries)
