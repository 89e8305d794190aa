"""exec, read_file and write_file, on stdio and at /mcp."""

import base64
import json
import os
import signal
import sqlite3
import time

import pytest
from conftest import vmm_of, wait_for
from lab import INJECT, TOKEN, policy_text
from served import CEILING
from speaking_mcp import STATELESS, YES, PipeClient, WebClient, clients
from upgrading import query

GUARDED = {"api.lab.test": [{"match": {"method": ["POST"]}, "approval": True} | INJECT]}
PAY = "echo start; curl -s -o /dev/null -w %{http_code} -d to=me https://api.lab.test/pay"
PNG = b"\x89PNG\r\n\x1a\n" + os.urandom(300_000) + b"IEND\xaeB`\x82"


@pytest.fixture
def keep():
    with clients() as keep:
        yield keep


def test_a_sandbox_lasts_as_long_as_its_client_on_stdio(cordon, lab):
    lab.forget()
    (cordon.folder / "policy.json").write_text(policy_text(GUARDED))

    def answer_in_turn():
        yield YES
        yield from [{"action": "cancel"}, {"action": "decline"}] * 2
        os.kill(vmm_of(*cordon.supervisors()), signal.SIGKILL)
        wait_for(lambda: not cordon.supervisors())
        yield YES

    answers = answer_in_turn()
    client = PipeClient(
        lab.admit(cordon), "--policy", "policy.json", answer=lambda _: next(answers)
    )
    assert list(client.tools()) == ["run_script", "exec", "read_file", "write_file", "poll"]
    assert cordon.supervisors() == []

    path = "-a b/$(x)/é.txt"
    client.text("write_file", path=path, content="é\r\n")
    assert client.text("read_file", path=f"/workspace/{path}") == "é\r\n"
    said = client.text("exec", True, command="cat ./-a*/*/*; echo no >&2; [[ a ]] && exit 3")
    assert said == "exit code 3\nstdout:\né\r\nstderr:\nno\n"
    assert "No such file" in client.text("read_file", True, path="missing")
    assert "not text" in client.text("read_file", True, path="/bin/true")
    assert "Permission denied" in client.text(
        "write_file", True, path="/etc/x", content="x" * 10**6
    )
    assert "timeout" in client.text("exec", True, command="sleep 600", timeout_seconds=1)

    client.text("exec", command="touch tool; chmod +x tool")
    client.text("write_file", path="tool", content="echo edited")
    assert client.text("exec", command="./tool").endswith("\nedited\n")

    long = client.text("exec", command="seq 100000")
    assert long.startswith("exit code 0\nstdout:\n1\n2\n") and long.endswith("\n100000\n")
    assert "of 588895 bytes are cut here" in long and len(long) < 33000
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}
    client.text("write_file", path="a.png", content=image["data"], encoding="base64")
    assert client.call("read_file", path="a.png")["content"] == [image]
    assert client.call("exec", command="cat a.png")["content"][0] == image
    assert "only a whole one" in client.text("exec", command="head -c 100 a.png")

    client.text("exec", True, command="curl -s https://other.lab.test")
    assert client.text("exec", command=PAY).endswith("start\n200")
    assert "POST https://api.lab.test/pay" in client.asked[0] and TOKEN not in client.asked[0]
    waiting = json.loads(client.text("exec", command=PAY))
    assert client.text("poll", handle=waiting["handle"]).endswith("start\n403")
    assert lab.headers_seen("authorization") == [f"Bearer {TOKEN}"]

    flood = f"{PAY}; head -c 6M /dev/zero | tr '\\0' x >&2; echo error >&2"
    handle = json.loads(client.text("exec", command=flood))["handle"]
    client.text("poll", handle=handle)
    replayed = client.text("poll", handle=handle)
    assert "start\n403\nstderr:\nxx" in replayed and replayed.endswith("xerror\n")
    assert replayed.count("are cut here") == 1 and f"of {(6 << 20) + 6} bytes" in replayed

    client.tell(
        client.message("tools/call", name="exec", arguments={"command": "touch b; sleep 600"})
    )
    cancelled = next(client.ids) - 1
    wait_for(lambda: not client.call("read_file", path="b")["isError"])
    client.tell(
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": cancelled}}
    )
    wait_for(lambda: "sleep" not in client.text("exec", command="cat /proc/*/comm || true"))

    said = client.text("exec", True, command=PAY)
    assert "the sandbox ended" in said and said.endswith("stdout:\nstart\n")
    assert "has ended" in client.text("poll", True, handle=waiting["handle"])
    assert "is new" in client.call("exec", command="true")["content"][-1]["text"]
    client.close()
    assert cordon.supervisors() == []


def test_each_client_of_the_server_has_its_own_under_the_operators_policy(server, lab, keep):
    def names():
        return [box["name"] for box in server.get("/v2/sandboxes")["sandboxes"]]

    server.limit(CEILING | GUARDED)
    first = WebClient(server, answer=lambda _: YES)
    stateless = keep(WebClient(server, version=STATELESS))
    first.text("write_file", path="mine", content="first")
    stateless.text("read_file", True, path="mine")
    stateless.text("write_file", path="mine", content="second")
    assert [it.text("read_file", path="mine") for it in (first, stateless)] == ["first", "second"]

    waiting = json.loads(first.text("exec", command=PAY))
    assert (first.asked, lab.seen("request")) == ([], [])
    thief = WebClient(server, "admin")
    thief.headers = first.headers
    for other in (stateless, thief):
        assert "has ended" in other.text("poll", True, handle=waiting["handle"])
    server.decide(waiting["approvals"][0])
    assert first.text("poll", handle=waiting["handle"]).endswith("start\n200")

    server.cli("tenant", "set", "acme", "--sandboxes", "2")
    assert "2 running" in stateless.text("read_file", True, path="mine", sandbox="apart")
    first.close()
    assert "No such file" in stateless.text("read_file", True, path="mine", sandbox="apart")
    assert len(names()) == 2
    with sqlite3.connect(server.cordon.home / "cordon.db") as database:
        database.execute("UPDATE sandboxes SET updated_ms = updated_ms - 600000")
    assert stateless.text("read_file", path="mine") == "second"
    stateless.text("run_script", source="return 1")
    server.cli("tenant", "set", "acme", "--sandboxes", "3", "--snapshot-bytes", "1")
    assert "stored runs" in stateless.text("exec", True, command="ls", sandbox="third")
    assert len(names()) == 2
    server.cli("tenant", "set", "acme", "--sandboxes", "2", "--snapshot-bytes", "1G")
    assert stateless.text("exec", command="ls", sandbox="third") == "exit code 0\n"
    assert (stateless.text("read_file", path="mine"), len(names())) == ("second", 2)
    server.cli("sandbox", "stop", server.cordon.listing("sandbox", "ls")[0]["name"])
    assert len(names()) == 1
    for supervisor in server.cordon.supervisors():
        os.kill(supervisor, signal.SIGTERM)
    wait_for(lambda: not names())

    # A tenant for whom the operator has written no policy.
    closed = keep(WebClient(server, tenant="new"))
    assert "exit code 6" in closed.text("exec", True, command="curl -s https://api.lab.test")


def test_a_suspension_keeps_a_sandboxs_files_for_as_long_as_it_may_be_idle(server):
    def age(minutes):
        with sqlite3.connect(server.cordon.home / "cordon.db") as database:
            database.execute("UPDATE sandboxes SET updated_ms = updated_ms - ?", [minutes * 60000])
        return len(server.cordon.listing("sandbox", "ls"))

    client = WebClient(server, tenant="paused", version=STATELESS)
    client.text("write_file", path="note", content="kept")
    server.cli("tenant", "suspend", "paused")
    assert age(60) == 1
    server.cli("tenant", "resume", "paused")
    assert age(20) == 1
    server.cli("tenant", "set", "paused", "--memory", "1M")
    assert "bytes of memory" in client.text("read_file", True, path="note")
    ((used_ms,),) = query(server.cordon.home, "SELECT updated_ms FROM sandboxes")
    assert used_ms / 1000 > time.time() - 10 * 60
    server.cli("tenant", "set", "paused", "--memory", "8G")
    (disk,) = server.cordon.files("disks")
    away = disk.rename(server.cordon.folder / "away")
    assert "does not boot" in client.text("read_file", True, path="note")
    away.rename(disk)
    assert client.text("read_file", path="note") == "kept"

    server.cli("tenant", "suspend", "paused")
    server.cli("tenant", "resume", "paused")
    age(31)
    wait_for(lambda: not server.cordon.files("disks"))
    client.close()


def test_files_are_neither_garbled_nor_lost(cordon):
    client = PipeClient(cordon)
    client.text("exec", command=r"printf 'caf\351' >latin; echo whole >old; chmod 640 old")
    assert "not text in UTF-8" in client.text("read_file", True, path="latin")
    client.text("exec", command="ln -s old link")
    client.text("write_file", path="link", content="é\ufffd")
    assert client.text("read_file", path="old") == "é\ufffd"
    assert client.text("exec", command="stat -c %a old").endswith("\n640\n")

    mount = "mkdir small; sudo mount -t tmpfs -o size=64k,mode=777 none small; cp old small"
    client.text("exec", command=mount)
    for path in ("small/old", "small/new"):
        assert "No space left" in client.text("write_file", True, path=path, content="x" * 10**5)
    assert client.text("exec", command="ls -A small; cat small/old").endswith(":\nold\né\ufffd")
    client.close()
