"""Tenants, quotas, crashes and limits, where there are real sandboxes."""

import base64
import getpass
import json
import os
import re
import shlex
import signal
import sqlite3
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import MIB, base_standing_in, children, is_alive, peak_mib, wait_for
from served import ServedLab, ServedSandbox
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

NATIVE = "/v1/native/sandboxes"
DOMAIN = "ports.test:7071"
SERVER_FLAGS = (
    "--tools",
    "tools.json",
    "--ports-url",
    f"http://{DOMAIN}",
    "--ports-listen",
    "127.0.0.1:7071",
)
# Each line of a request comes back, and after an upgrade each byte.
GUEST_SERVER = r"""
import socket
server = socket.create_server(("127.0.0.1", 3000)); print("ready", flush=True)
while True:
    wire = server.accept()[0]; reader = wire.makefile("rb")
    head = b"".join(iter(reader.readline, b"\r\n"))
    if b"websocket" in head:
        wire.sendall(b"HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello")
        while data := reader.read1(): wire.sendall(data)
    elif b"/bad" in head:
        wire.sendall(b"HTTP/1.1 200 X\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab")
    else:
        head += reader.read(300000) if b"POST" in head else b""
        wire.sendall(b"HTTP/1.1 200 X\r\nConnection: keep-alive\r\n\r\n" + head)
    reader.close(); wire.close()
"""


@pytest.fixture(scope="module")
def module_cordon(module_cordon):
    (module_cordon.folder / "tools.json").write_text(
        '{"tools": {"pay": {"command": ["cat"], "approval": true}}}'
    )
    return module_cordon


def body_for(path):
    return {"duration": 1000} if path.endswith("/extend-timeout") else None


def failed_pull(server, cache):
    with base_standing_in(cache, "cordon-builder"):
        job = server.ok("POST", "/v1/images", {"reference": "open.lab.test/none:1"})
        wait_for(lambda: server.get(f"/v1/images/{job['id']}")["status"] == "failed")
    return job["id"]


def test_another_tenant_gets_404_on_every_route(server, cache):
    stopped, box = server.create(), server.create(name="mine")
    run = server.run("await pay()")
    ids = {
        "imageId": failed_pull(server, cache),
        "keyId": server.ok("POST", "/v1/keys", {"role": "agent"}, role="admin")["id"],
        "runId": run["id"],
        "approvalId": run["approvals"][0]["id"],
        "snapshotId": stopped.post("/snapshot")["snapshot"]["id"],
        "name": box.name,
        "volumeName": server.ok("POST", "/v1/volumes", {"name": "stored"})["name"],
        "driveName": server.ok("POST", "/v1/drives/driven")["drive"]["id"],
        "sessionId": box.answer["session"]["id"],
        "cmdId": box.start("true").rpartition("/")[2],
        "commandId": server.ok("POST", f"{NATIVE}/mine/commands", {"command": ["true"]})["id"],
    }
    other = {"tenant": "other", "role": "admin"}
    routes = [(m, p) for m, p, roles in server.routes() if roles != ["anyone"]]
    named = [(method, path.format_map(ids)) for method, path in routes if "{" in path]
    for method, path in named:
        said = server.refusal(method, path, body_for(path), **other)
        # This one would create a drive of the tenant's own, but an id is no name.
        if method == "POST" and path.endswith(ids["driveName"]):
            assert said.startswith("400 bad_request: a name has")
            continue
        assert re.match("404 (sandbox_)?not_found", said), (method, path)
    for path in (path for method, path in routes if method == "GET" and "{" not in path):
        text = server.request("GET", f"{path}?teamId=acme&project=acme", **other).text
        assert not any(it in text for it in ids.values()), path
    for path in ("/v2/sandboxes/sessions", "/v2/sandboxes/snapshots"):
        assert server.refusal("GET", f"{path}?name=mine", **other).startswith("404")
    assert server.get(f"/v1/approvals?runId={run['id']}", **other)["approvals"] == []
    source = {"source": {"type": "snapshot", "snapshotId": ids["snapshotId"]}}
    assert server.refusal("POST", "/v3/sandboxes", source, **other).startswith("404")
    assert server.refusal("POST", NATIVE, {"snapshot": ids["snapshotId"]}, **other).startswith(
        "404"
    )
    assert server.refusal("POST", NATIVE, {"volumes": {"/v": "stored"}}, **other).startswith("404")
    theirs = server.create("other", name="mine")
    assert server.refusal(
        "PATCH", theirs.path, {"currentSnapshotId": ids["snapshotId"]}, **other
    ).startswith("404")

    # The owner finds each, so those were not 404 for another reason.
    deleted = set()
    for method, path in sorted(
        named, key=lambda it: (it[0] == "DELETE", it[1].endswith(("/stop", "/snapshot", "/pause")))
    ):
        said = server.request(method, path, body_for(path), role="admin").text
        # Several APIs can delete the same thing.
        is_deleted = any(it in path for it in deleted)
        assert "not_found" not in said or "the command has ended" in said or is_deleted, path
        if method == "DELETE":
            deleted |= {path.rpartition("/")[2]} & set(ids.values())


def test_after_a_crash_sandboxes_and_their_commands_are_still_there(server):
    doomed = server.create(persistent=False)
    (victim,) = server.cordon.supervisors()
    box = server.create()
    command = box.start("echo before; read line; echo $line", attachStdin=True)
    source = {"name": "half", "source": {"type": "tarball", "url": "http://open.lab.test/patient"}}
    before = set(server.cordon.supervisors())
    with ThreadPoolExecutor() as pool:
        pool.submit(server.request, "POST", "/v3/sandboxes", source)
        wait_for(lambda: server.lab.seen("request"))
        (half,) = set(server.cordon.supervisors()) - before
        server.kill()
    os.kill(victim, signal.SIGKILL)
    server.start()

    server.ok("POST", f"{command}/stdin", {"data": base64.b64encode(b"after\n").decode()})
    assert box.output(command) == "before\nafter" and box.get()["session"]["status"] == "running"
    wait_for(lambda: server.get("/v1/tenant")["usage"]["sandboxes"] == 1 and not is_alive(half))
    assert "killed" in doomed.get()["session"]["stopReason"]
    assert server.refusal("GET", "/v2/sandboxes/half").startswith("404")
    assert server.refusal("GET", f"{doomed.path}?resume=true").startswith("410 snapshot_not_found")


def test_a_timeout_ends_a_session_unless_it_is_extended(server):
    extended = server.create(timeout=3000)
    extended.post("/extend-timeout", {"duration": 600000})
    assert extended.refusal("/extend-timeout", {"duration": 86400000}).startswith("400")
    box = server.create(timeout=3000)
    last = box.post("/cmd", {"command": "sleep", "args": ["600"], "wait": True})[-1]
    assert last["stream"] == "error" and "lifetime" in last["data"]["message"]
    assert box.refusal("/cmd", {"command": "true"}).startswith("410 sandbox_stopped")
    assert server.refusal("GET", f"{box.path}?resume=true", role="approver").startswith("403")
    assert extended.sh("echo alive") == "alive"
    wait_for(lambda: all(map(is_alive, children(server.process.pid))))


def test_going_back_to_a_snapshot(server):
    box = server.create(persistent=False)
    box.sh("echo saved >file")
    snapshot = box.post("/snapshot")["snapshot"]["id"]
    assert box.resume()["session"]["sourceSnapshotId"] == snapshot
    assert box.sh("cat file; echo lost >file") == "saved"
    server.ok(
        "PATCH",
        box.path,
        {"persistent": True, "currentSnapshotId": snapshot, "resources": {"memory": 256}},
    )
    box.post("/stop")
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: box.resume(), range(3)))
    assert [answer.get("resumed") for answer in answers].count(True) == 1
    saved, total_kib = box.sh("cat file; grep -oP 'MemTotal: *\\K\\d+' /proc/meminfo").split()
    assert saved == "saved" and int(total_kib) < 256 * 1024


def test_quotas(server):
    def limit(*flags):
        server.cli("tenant", "set", "small", *flags)

    def is_over(method, path, body, what):
        response = server.request(method, path, body, tenant="small")
        return (response.status, response.headers["retry-after"]) == (
            429,
            "1",
        ) and what in response.text

    limit("--sandboxes", "1")
    with ThreadPoolExecutor() as pool:
        answers = list(
            pool.map(
                lambda n: server.request(
                    "POST", "/v3/sandboxes", {"name": f"n{n}"}, tenant="small"
                ),
                range(4),
            )
        )
    assert sorted(answer.status for answer in answers) == [200, 429, 429, 429]
    box = ServedSandbox(
        server, next(answer.json for answer in answers if answer.status == 200), "small"
    )
    assert is_over("POST", f"{box.path}/fork", {}, "1 running sandbox")
    limit("--sandboxes", "2", "--memory", "520M")
    assert is_over("POST", "/v3/sandboxes", {}, "memory") and is_over(
        "POST", "/v1/runs", {"source": ""}, "memory"
    )
    limit("--memory", "8G", "--snapshot-bytes", "1K")
    assert is_over("POST", f"{box.session}/snapshot", {}, "snapshots")
    box.post("/stop")
    assert is_over("POST", "/v3/sandboxes", {}, "stopped sandboxes")
    limit("--snapshot-bytes", "1G")
    box.resume()
    size = box.post("/snapshot")["snapshot"]["sizeBytes"]
    assert server.get("/v1/tenant", tenant="small")["usage"]["snapshotBytes"] > size > 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"name": "../x"}, "ASCII letters"),
        ({"name": "sessions"}, "name must be none of sessions"),
        ({"timeout": 10**10}, "timeout can be at most"),
        ({"ports": [0]}, "each of ports"),
        ({"resources": {"vcpus": 32, "memory": 256}}, "for each vCPU"),
        ({"env": {"A=B": ""}}, "env.A=B is not the name of a variable"),
        ({"persistant": True}, "not a known key"),
        ({"networkPolicy": {"mode": "deny-all", "allow": ["*"]}}, "either"),
        ({"source": {"type": "git", "url": "ext::sh -c id"}}, "must start with https://"),
        ({"source": {"type": "git", "url": "http://u:p@a.test"}}, "only over https"),
        ({"source": {"type": "git", "url": "https://a.test", "revision": "--help"}}, "dash"),
    ],
)
def test_wrong_settings_are_refused(server, settings, words):
    said = server.refusal("POST", "/v3/sandboxes", settings)
    assert said.startswith("400") and words in said


def test_ports_on_subdomains(server):
    box = server.create(ports=[3000, 3001])
    host, silent = (route["url"].removeprefix("http://") for route in box.answer["routes"])
    with server.open(
        "GET", box.start(f"exec python3 -c {shlex.quote(GUEST_SERVER)}") + "/logs"
    ) as logs:
        assert b"ready" in logs.readline()

    def visit(path, host=host, method="GET", body=None, port=7071):
        with server.open(
            method, path, body, key=False, headers={"Host": host}, port=port
        ) as answer:
            return answer.status, answer.headers["connection"], answer.read()

    status, connection, seen = visit("/v1/runs?a=b", method="POST", body=b"x" * 300000)
    assert (status, connection) == (200, "close") and host.endswith(f".{DOMAIN}")
    assert seen.startswith(b"POST /v1/runs?a=b HTTP/1.1\r\n") and seen.endswith(
        b"\n" + b"x" * 300000
    )
    assert b"Cordon" in visit("/", port=server.port)[2]
    assert [visit("/bad")[0], visit("/", silent)[0]] == [502, 502]
    for wrong in (host.replace("3000-", "22-"), re.sub(r"-\w+", "-" + "0" * 24, host), "127.0.0.1"):
        assert visit("/healthz", wrong)[0] == 404

    with server.connect(7071) as wire:
        wire.sendall(
            f"GET /1 HTTP/1.1\r\nHost: {host}\r\n\r\nGET /2 HTTP/1.1\r\nHost: b\r\n\r\n".encode()
        )
        assert b"/2" not in wire.makefile("rb").read()
    with server.connect(7071) as wire, wire.makefile("rb") as reader:
        wire.sendall(
            f"GET / HTTP/1.1\r\nHost: {host}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n".encode()
        )
        assert b"".join(iter(reader.readline, b"\r\n")).startswith(b"HTTP/1.1 101")
        wire.sendall(b"there")
        assert reader.read(10) == b"hellothere"
        server.ok("PATCH", box.path, {"ports": [3001]})
        assert reader.read() == b"" and visit("/")[0] == 404
    box.post("/stop")
    assert visit("/", silent)[0] == 410


def test_a_terminals_token(server):
    box, other = server.create(), server.create("other")
    made = server.ok("POST", "/v1/keys", {"role": "agent"}, role="admin")
    opened = server.ok("POST", f"{box.session}/interactive", key=made["secret"])

    def terminal(url=opened["url"], token=opened["token"]):
        return connect(f"{url}?token={token}", sock=server.connect())

    for wrong in (
        {"token": opened["token"][:-3] + "AAA"},
        {"token": made["secret"]},
        {"url": other.post("/interactive")["url"]},
    ):
        with pytest.raises(InvalidStatus, match="401"):
            terminal(**wrong)
    for frame, words in (
        ("[", "must be JSON"),
        (b"ls", "must be the start"),
        ('{"type": "start", "command": "no"}', "cannot run"),
    ):
        with terminal() as socket, pytest.raises(ConnectionClosed, match=words):
            socket.send(frame)
            socket.recv()
    with terminal() as socket:
        socket.send(
            json.dumps(
                {"type": "start", "command": "sh", "args": ["-c", "printf a; exec sleep 600"]}
            )
        )
        assert socket.recv() == b"a"
        server.ok("DELETE", f"/v1/keys/{made['id']}", role="admin")
        with pytest.raises(ConnectionClosed, match="revoked"):
            socket.recv()
    assert server.get(f"{box.session}/cmd/cmd_2?wait=true")["command"]["exitCode"] == 137


def test_a_write_with_the_clients_default_mode_keeps_a_files_own(server):
    box = server.create()
    box.sh("touch kept changed; chmod 755 kept changed")
    members = []
    for name, mode in {"kept": 0o644, "changed": 0o600, "new": 0o644}.items():
        member = tarfile.TarInfo(name)
        member.mode = mode
        members.append(member.tobuf())
    box.post("/fs/write", b"".join(members) + bytes(1024))
    assert box.sh("stat -c %a kept changed new").split() == ["755", "600", "644"]


def test_a_write_that_is_cut_short_leaves_no_file(server):
    box = server.create()
    box.sh("echo whole >old")
    for name in ("old", "new"):
        member = tarfile.TarInfo(name)
        member.size = MIB
        assert box.refusal("/fs/write", member.tobuf() + b"cut short").startswith("400 file_error")
    assert box.sh("ls -A; cat old").split() == ["old", "whole"]


def test_the_log_of_a_command_keeps_its_end(server):
    box = server.create()
    command = box.start("echo start; yes | head -c 6M; echo error >&2")
    server.get(f"{command}?wait=true")
    logged = "".join(line["data"] for line in server.get(f"{command}/logs"))
    start, missing, end = re.split(r"\ncordon: (\d+) bytes of output are missing here\n", logged)
    assert start.startswith("start\ny\n") and "error" in end
    assert len(start) + int(missing) + len(end) == 6 * MIB + len("start\nerror\n")


def test_the_pool_and_files_that_stream(lab, release):
    size = 64 * MIB
    member = tarfile.TarInfo("big")
    member.size = size
    with ServedLab(lab, release, "--pool", "1") as server:
        wait_for(lambda: server.metric("warm_machines"))
        box = server.create(networkPolicy={"allow": ["api.lab.test"]})
        assert server.metric("warm_starts_total") == 1
        assert box.sh("curl -so /dev/null -w '%{http_code}' http://api.lab.test") == "200"
        before = peak_mib(server.process.pid)
        box.post("/fs/write", iter([member.tobuf(), *[bytes(MIB)] * 64, bytes(1024)]))
        assert box.refusal("/fs/write", member.tobuf() + b"cut short").startswith("400 file_error")
        assert box.refusal("/fs/write", bytes(range(256)) * 40000).startswith("400 file_error")
        with server.open("POST", f"{box.session}/fs/read", {"path": "big"}) as answer:
            assert server.run("return 1")["value"] == 1
            assert sum(map(len, iter(lambda: answer.read(MIB), b""))) == size
        assert peak_mib(server.process.pid) - before < 8
        wait_for(lambda: server.metric("warm_machines"))
    assert len(release.supervisors()) == 1


def row_of(server, name):
    (row,) = (row for row in server.cordon.listing("sandbox", "ls") if row.get("apiName") == name)
    return row


def test_the_operators_commands_follow_a_tenants_rules(server):
    sandbox = server.create("watched", name="theirs", env={"COLOUR": "green"})
    row = row_of(server, "theirs")
    assert (row["tenant"], row["state"]) == ("watched", "running")
    assert server.cordon.ok("sandbox", "exec", row["name"], "printenv", "COLOUR") == "green"
    server.cli("sandbox", "cp", "tools.json", f"{row['name']}:copy")
    sandbox.post("/fs/mkdir", {"path": "folder"})
    server.cli("sandbox", "stop", row["name"])
    assert sandbox.get()["sandbox"]["status"] == "stopped"
    server.cli("sandbox", "fork", row["name"], "fork")
    snapshot = "snap_" + server.cordon.ok("sandbox", "snapshot", row["name"])
    server.cli("sandbox", "reset", "fork", "--to", snapshot)
    server.cli("sandbox", "rm", "fork")

    entries = server.get("/v1/audit", role="admin", tenant="watched")["entries"]
    logged = [(it["action"], it["actor"]) for it in entries if it["subject"] == "theirs"]
    operator, agent = getpass.getuser(), logged[0][1]
    assert logged == [
        ("sandbox.create", agent),
        ("command.start", operator),
        ("files.write", operator),
        ("files.write", agent),
        ("sandbox.stop", operator),
        ("sandbox.copy", operator),
        ("sandbox.snapshot", operator),
    ]
    assert [it["action"] for it in entries if it["subject"] == snapshot] == ["snapshot.copy"]


def test_a_deletion_reports_what_the_sandbox_has_used(server):
    sandbox = server.create(networkPolicy={"allow": ["api.lab.test"]})
    sandbox.sh("curl -s http://api.lab.test")
    deleted = server.ok("DELETE", sandbox.path)["sandbox"]
    assert deleted["status"] == "stopped"
    assert deleted["networkPolicy"] == sandbox.answer["sandbox"]["networkPolicy"]
    for total in ("totalActiveCpuDurationMs", "totalEgressBytes", "totalDurationMs"):
        assert deleted[total] > 0, deleted


def test_a_sandbox_that_the_operator_starts_gets_its_ports(lab, release):
    with ServedLab(lab, release) as server:
        sandbox = server.create(name="web", ports=[3000])
        sandbox.post("/stop")
        server.cli("sandbox", "exec", row_of(server, "web")["name"], "true")
        (route,) = wait_for(lambda: sandbox.get()["routes"])
        assert route["port"] == 3000 and route["url"].startswith("http://127.0.0.1:")


def test_a_sandbox_whose_policy_cannot_be_read_can_be_deleted(server):
    sandbox = server.create(networkPolicy={"allow": ["api.lab.test"]})
    with sqlite3.connect(server.cordon.home / "cordon.db") as database:
        database.execute("UPDATE sandboxes SET policy = x'00'")
    assert "networkPolicy" not in server.ok("DELETE", sandbox.path)["sandbox"]
    assert server.cordon.listing("sandbox", "ls") == []
