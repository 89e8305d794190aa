"""What needs no guest. tests/sandbox/packages.py has the rest."""

import asyncio
import contextlib
import http.server
import json
import socketserver
import threading

import cordon
import pytest
from conftest import SECRET, approving, descendants


def whole(value, status=200):
    body = json.dumps(value)
    fields = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
    return f"HTTP/1.1 {status} X\r\n{fields}\r\n\r\n{body}"


def refusal(status, code, message):
    return whole({"error": {"code": code, "message": message}}, status)


def cut_after(*events):
    lines = "".join(f"{json.dumps(event)}\n" for event in events)
    return f"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n{len(lines):x}\r\n{lines}\r\n"


class StandIn(http.server.BaseHTTPRequestHandler):
    """It creates any sandbox. Other requests get the server's answers, and then a broken host's."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/native/sandboxes":
            self.wfile.write(whole({"name": "m"}).encode())
            return
        self.server.requests.append((self.path, body))
        full = refusal(500, "internal_error", "/home/private is full")
        self.wfile.write((self.server.answers.pop(0) if self.server.answers else full).encode())

    do_GET = do_POST


@pytest.fixture
def server(tmp_path):
    with socketserver.UnixStreamServer(str(tmp_path / "socket"), StandIn) as server:
        server.requests, server.answers = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def failing(code):
    with pytest.raises(cordon.SandboxError) as caught:
        yield caught
    assert caught.value.code == f"SANDBOX_{code}"


@pytest.fixture
def program_of(tmp_path):
    def program_of(script):
        (tmp_path / "cordon").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "cordon").chmod(0o755)
        return tmp_path / "cordon"

    return program_of


@pytest.fixture
def sandbox(program_of, server):
    greeting = json.dumps({"socket": server.server_address})
    with cordon.Sandbox(program=program_of(f"echo '{greeting}'; cat >/dev/null")) as sandbox:
        yield sandbox


def test_a_command_that_is_missing_or_too_old_says_how_to_get_it(program_of):
    for program in ("/nowhere/cordon", "cordon-is-not-here", program_of("exit 2")):
        with pytest.raises(cordon.SandboxError, match=r"make install.*CORDON_PROGRAM") as caught:
            cordon.Sandbox(program=program).start()
        assert caught.value.code == "SANDBOX_UNAVAILABLE"


def test_a_reply_that_is_cut_short_is_a_failure(program_of):
    with pytest.raises(cordon.SandboxError, match="without a reply"):
        cordon.Sandbox(program=program_of("""printf '{"socket":'""")).start()


def test_cancelling_a_start_leaves_no_process(program_of):
    before = set(descendants())
    sandbox = cordon.AsyncSandbox(program=program_of("exec sleep 999"))
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(sandbox.start(), 0.05))
    assert set(descendants()) <= before


def test_misuse(sandbox):
    with pytest.raises(RuntimeError, match="has not started"):
        cordon.Sandbox().exec(["ls"])
    with pytest.raises(RuntimeError, match="only once"):
        sandbox.start()
    with pytest.raises(cordon.SandboxError, match="must be a list"):
        sandbox.exec("ls")
    with pytest.raises(ValueError, match="require_approval"):
        sandbox.host_functions(require_approval=["read_file"])


def test_a_scripts_arguments_are_checked_and_the_hosts_failures_kept_from_it(sandbox, server):
    functions = {"sandbox": sandbox.host_functions(timeout_ms=1000, max_file_bytes=3)}

    def failure(call):
        source = f'return await sandbox.{call}.catch((e) => e.code + " " + e.message)'
        return cordon.run(source, host_functions=functions).value

    for call in (
        "exec()",
        'exec("ls")',
        'exec(["ls", , 1])',
        'exec(["ls"], [])',
        'exec(["ls"], { user: "root" })',
        'exec(["ls"], { timeoutMs: 1001 })',
        'exec(["ls"], { timeoutMs: true })',
        'exec(["ls"], { env: new Map([[1, "a"]]) })',
        'exec(["ls"], { stdin: 9 })',
        "readFile([])",
        'readFile("a", { max_bytes: 1e8 })',
        'writeFile("a", 9)',
    ):
        assert failure(call).startswith("SANDBOX_INVALID "), call
    assert failure('writeFile("a", "éé")').startswith("SANDBOX_TOO_LARGE ")
    source = 'await sandbox.exec(["ls"], { timeoutMs: 1000 }).catch(() => {})'
    (lost,) = cordon.run(source, host_functions=functions).interruptions
    assert (lost.kind, lost.payload["cause"]) == ("unknown-outcome", "/home/private is full")
    (sent,) = (json.loads(body) for _, body in server.requests)
    assert (sent["command"], sent["timeoutMs"]) == (["ls"], 1000)


def test_a_call_is_made_only_once_it_is_approved(run, sandbox, server):
    options = {"host_functions": {"box": sandbox.host_functions(require_approval=True)}}
    paused = run('await box.exec(["ls"]).catch(() => {})', secret=SECRET, **options)
    assert paused.interruptions[0].arguments == [["ls"]]
    assert not server.requests
    run(secret=SECRET, **options, **approving(paused))
    assert server.requests


def test_a_request_is_repeated_only_if_its_rate_was_refused(sandbox, server):
    server.answers += [
        refusal(429, "rate_limited", "slower"),
        cut_after({"event": "stdout", "data": "aGFsZg=="}),
        "",
        refusal(429, "quota_exceeded", "no"),
    ]
    with failing("FAILED") as caught:
        sandbox.exec(["pay"])
    for code in ("FAILED", "REFUSED"):
        with failing(code):
            sandbox.spawn(["pay"])
    assert (caught.value.stdout, len(server.requests)) == ("half", 4)


def test_a_wait_goes_on_where_its_connection_broke(sandbox, server):
    gap = {"event": "gap", "stdoutBytes": 0, "stderrBytes": 7}
    server.answers += [
        cut_after({"event": "stdout", "data": "b24="}, gap),
        refusal(503, "stopping", "the server is stopping"),
        cut_after({"event": "stdout", "data": "Y2U="}, {"event": "exit", "exitCode": 0}),
    ]
    done = sandbox.command("1-1").wait()
    assert (done.stdout, done.stderr_total_bytes, done.truncated) == ("once", 7, True)
    assert server.requests[2][0].endswith("?stdoutOffset=2&stderrOffset=7&wake=false")


@pytest.mark.parametrize(
    "answer", ["HTTP/1.1 200 X\r\n\r\n{}", "nonsense\r\n\r\n", "x" * 99999], ids=len
)
def test_an_answer_with_no_stated_end_is_a_failure(sandbox, server, answer):
    server.answers.append(answer)
    with failing("FAILED"):
        sandbox.mkdir("a")


def test_only_a_url_chooses_a_server():
    for wrong in ({"key": "k"}, {"url": "ftp://a.test", "key": "k"}):
        with failing("INVALID"):
            cordon.Sandbox.list(**wrong)
