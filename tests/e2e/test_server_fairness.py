"""What one tenant does leaves room for the next. The benchmark has the times."""

import contextlib
import http.client
import json
import os
import re
import resource
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import children, is_zygote, wait_for
from serving import Server


@pytest.fixture(autouse=True)
def many_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def follow_until_refused(server, closing, tenant):
    """The streams that it was allowed, and why the next was refused."""
    server.cli("tenant", "set", tenant, "--rate", "100000")
    run = server.run("await pay(1)", tenant=tenant)
    path, streams = f"/v1/runs/{run['id']}/events?follow=true", []
    while (stream := closing(server.open("GET", path, tenant=tenant))).status == 200:
        streams.append(stream)
    assert stream.status == 429
    return run, streams, json.load(stream)["error"]["message"]


@pytest.mark.slow
def test_streams_take_no_threads_and_lock_out_no_approver(sanitized, serve, closing):
    sanitized.tool("pay", approval=True)
    server = serve()
    run, streams, why = follow_until_refused(server, closing, "acme")
    assert (len(streams), why) == (1024, "the tenant may have 1024 requests open")
    wait_for(lambda: server.metric("streams") == 1024)
    assert len(os.listdir(f"/proc/{server.process.pid}/task")) < 64

    server.decide(run["approvals"][0])
    for stream in streams:
        assert json.loads(stream.read().split(b"\n")[-2])["type"] == "completed"
    wait_for(lambda: server.metric("streams") == 0)


def test_tenants_that_fill_up_leave_room_for_the_next(sanitized, closing):
    sanitized.tool("pay", approval=True)
    sanitized.env["CORDON_ACCEL"] = "tcg"
    few_files = ("prlimit", "--nofile=64:800")
    with Server(sanitized, "--tools", "tools.json", prefix=few_files) as server:
        assert any("(ulimit -Hn) is 800" in line["message"] for line in server.log(event="start"))
        counts = []
        for tenant in "abcdefghijkl":
            _, streams, why = follow_until_refused(server, closing, tenant)
            assert "has its share" in why
            counts.append(len(streams))
        assert counts == [132, 66, 33, 16, 8] + [4] * 7
        assert server.get("/healthz", key=False) == {"status": "ok"}
        assert server.run("return 1", tenant="newcomer")["value"] == 1


def test_a_client_that_hangs_up_frees_its_stream(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run = server.run("await pay(1)")
    with server.connect() as wire:
        head = f"Host: a\r\nAuthorization: Bearer {server.key()}\r\n\r\n"
        wire.sendall(f"GET /v1/runs/{run['id']}?wait=true HTTP/1.1\r\n{head}".encode())
        wait_for(lambda: server.metric("streams") == 1)
    wait_for(lambda: server.log(event="request", status=499))
    assert server.metric("streams") == 0


def test_a_request_behind_a_stream_is_answered_after_it(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run = server.run("return await pay(1)")
    with server.connect() as wire, wire.makefile("rb") as answers:
        head = f"Host: a\r\nAuthorization: Bearer {server.key()}\r\n\r\n"
        wire.sendall(f"GET /v1/runs/{run['id']}?wait=true HTTP/1.1\r\n{head}".encode())
        wait_for(lambda: server.metric("streams") == 1)
        wire.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        server.decide(run["approvals"][0])
        bodies = [json.loads(line) for line in answers if line.startswith(b"{")]
    assert [body["status"] for body in bodies] == ["completed", "ok"]


def test_a_stream_hears_of_a_decision_by_another_process(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    run = server.run("await Promise.all([pay(1), pay(2)])")
    last = server.get(f"/v1/runs/{run['id']}/events")[-1]["number"]
    with server.open("GET", f"/v1/runs/{run['id']}/events?follow=true&after={last}") as stream:
        server.cli("approvals", "approve", run["approvals"][0]["id"])
        assert json.loads(stream.readline())["type"] == "decided"
        # Had it waited for its heartbeat to look again, that would have come with the event.
        server.ok("POST", f"/v1/runs/{run['id']}/cancel")
        assert json.loads(stream.readline())["type"] == "failed"


def test_a_tenant_whose_runs_are_stuck_holds_up_no_other(sanitized, serve):
    sanitized.tool("wait", "while [ ! -e go ]; do sleep 0.02; done")
    server = serve()
    stuck = server.run("await wait()", wait=False)
    wait_for(sanitized.effects)
    (zygote,) = filter(is_zygote, children(server.process.pid))
    os.kill(zygote, signal.SIGSTOP)
    try:
        # More than its spare workers.
        assert [server.run("return 1", tenant="other")["value"] for _ in range(8)] == [1] * 8
    finally:
        os.kill(zygote, signal.SIGCONT)
    sanitized.write("go", "")
    assert server.finish(stuck)["status"] == "completed"


def test_busy_tenants_share_commits_and_lose_no_call(sanitized, serve):
    sanitized.tool("note")
    server = serve()
    tenants = ["a", "b", "c", "d"]
    for tenant in tenants:
        server.key(tenant=tenant)
    source = "let sum = 0; for (let i = 0; i < 10; i++) sum += await note(input + i); return sum"
    with ThreadPoolExecutor(8) as pool:
        runs = pool.map(lambda n: server.run(source, tenants[n % 4], input=10 * n), range(8))
        assert [run["value"] for run in runs] == [100 * n + 45 for n in range(8)]
    assert sanitized.calls_made() == sorted(f"note[{n}]" for n in range(80))


LARGE = "await Promise.all([1, 2, 3, 4, 5, 6, 7, 8].map(n => pay(n, 'x'.repeat(1e6))))"


def test_large_answers_that_nobody_reads_wait_for_each_other(release, closing):
    release.tool("pay", approval=True)
    release.env["CORDON_ACCEL"] = "tcg"
    with Server(release, "--tools", "tools.json") as server:
        large, others = server.run(LARGE), server.run(LARGE, tenant="other")
        small = server.run("return 1")
        before = server.metric("resident_bytes")
        wires = [closing(socket.socket()) for _ in range(30)]
        head = f"Host: a\r\nAuthorization: Bearer {server.key()}\r\n\r\n"
        for wire in wires:
            wire.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            wire.connect(("127.0.0.1", server.port))
            wire.sendall(f"GET /v1/runs/{large['id']} HTTP/1.1\r\n{head}".encode())
        wait_for(lambda: server.metric("streams") == len(wires))

        assert server.get(f"/v1/runs/{small['id']}")["value"] == 1
        assert len(server.get(f"/v1/runs/{large['id']}", role="approver")["approvals"]) == 8
        assert len(server.get(f"/v1/runs/{others['id']}", tenant="other")["approvals"]) == 8
        assert server.metric("resident_bytes") - before < 100e6

        def read_approvals(wire):
            response = http.client.HTTPResponse(wire)
            response.begin()
            return json.load(response)["approvals"]

        with ThreadPoolExecutor(len(wires)) as pool:
            assert all(each == large["approvals"] for each in pool.map(read_approvals, wires))


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def unnamed_files(server):
    names = []
    for link in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return [name for name in names if name.endswith(".draft (deleted)")]


def test_large_answers_wait_outside_the_servers_memory(release, closing):
    release.tool("pay", approval=True)
    release.env["CORDON_ACCEL"] = "tcg"
    # Each character is sent as six, so each answer has 48 MB.
    source, tenants = LARGE.replace("'x'", "'\\x7f'"), "abcd"
    with Server(release, "--tools", "tools.json") as server:
        runs = [server.run(source, name, wait=False) for name in tenants]
        wait_for(lambda: server.metric("approvals_pending") == 8 * len(tenants))
        server.stop()
        server.start()
        answers = [
            closing(server.open("GET", f"/v1/runs/{run['id']}", tenant=name))
            for run, name in zip(runs, tenants, strict=True)
        ]
        assert len(unnamed_files(server)) == len(tenants)

        body = answers[0].read()
        assert b"\x7f" not in body and body.endswith(b"}\n")
        arguments = [approval["arguments"] for approval in json.loads(body)["approvals"]]
        assert arguments == [[n, "\x7f" * 10**6] for n in range(1, 9)]
        assert peak_bytes(server) < len(body)

        for answer in answers:
            answer.close()
        wait_for(lambda: not unnamed_files(server))


def test_a_large_answer_is_exact_wherever_it_is_divided(serve):
    server = serve()
    # Its JSON has an odd length, so the pieces end at many places in it.
    text = ' "\\\u200b\U0001f600\x7f \\"é' * 100_000
    for shift in range(4):
        run = server.run("console.log(' a '); return ' b '", input=" " * shift + text)
        read = server.get(f"/v1/runs/{run['id']}")
        assert read == run | {"input": " " * shift + text, "source": read["source"]}


def test_a_tenant_has_few_large_bodies_in_memory_at_once(serve, closing):
    server = serve()
    body = json.dumps({"source": "return input.length", "input": "x" * 200_000}).encode()

    def announce():
        wire = closing(server.connect())
        head = f"Host: a\r\nAuthorization: Bearer {server.key()}\r\nExpect: 100-continue\r\n"
        length = f"Content-Length: {len(body)}\r\n"
        wire.sendall(f"POST /v1/runs HTTP/1.1\r\n{head}{length}\r\n".encode())
        return wire

    def await_leave(wire):
        assert wire.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"

    def complete(wire):
        wire.sendall(body)
        response = http.client.HTTPResponse(wire)
        response.begin()
        assert json.load(response)["value"] == 200_000

    admitted = [announce() for _ in range(8)]
    for wire in admitted:
        await_leave(wire)
    ninth = announce()
    assert server.run("return 1")["value"] == 1
    assert server.ok("POST", "/v1/runs", body, tenant="other")["value"] == 200_000
    assert select.select([ninth], [], [], 0.2)[0] == []

    complete(admitted[0])
    await_leave(ninth)
    complete(ninth)


@pytest.mark.parametrize(
    "path", ["/v1/runs/{run}", "/v1/approvals?runId={run}", "/v1/approvals/{approval}"]
)
def test_only_a_large_answer_is_made_at_a_low_priority(sanitized, serve, path):
    sanitized.tool("pay", approval=True)
    server = serve()
    small, large = server.run("await pay(1)"), server.run(LARGE)
    server.stop()
    server.start()

    def read(run):
        return json.dumps(
            server.get(path.format(run=run["id"], approval=run["approvals"][0]["id"]))
        )

    def nicenesses():
        found = set()
        for thread in os.listdir(f"/proc/{server.process.pid}/task"):
            with contextlib.suppress(ProcessLookupError):
                found.add(os.getpriority(os.PRIO_PROCESS, int(thread)))
        return found

    own = os.nice(0)
    assert "pay" in read(small) and nicenesses() == {own}
    assert "x" * 10**6 in read(large)
    assert nicenesses() == {own, min(own + 10, 19)}


def test_a_list_refuses_a_mistyped_filter(serve):
    server = serve()
    events = f"runs/{server.run('return 1')['id']}/events?cursor=1"
    for path in ("runs?state=paused", "approvals?status=all", "audit?after=1", "keys?a=b", events):
        assert "the query may have only" in server.refusal("GET", f"/v1/{path}", role="admin")


def test_a_run_is_read_in_brief_and_its_timeline_in_pages(sanitized, serve):
    sanitized.tool("note")
    server = serve()
    run = server.run("for (let i = 0; i < 12; i++) await note('x'.repeat(3000)); return 5")
    path = f"/v1/runs/{run['id']}"
    brief = server.get(f"{path}?view=brief")
    assert brief["value"] == 5 and not {"calls", "logs", "source"} & brief.keys()

    whole, paged = server.get(f"{path}/events"), []
    while page := server.get(f"{path}/events?limit=7&after={len(paged)}"):
        assert len(page) == min(7, len(whole) - len(paged))
        paged += page
    assert paged == whole and len(whole) == 26
    assert "limit must be" in server.refusal("GET", f"{path}/events?limit=0")
