"""Requests that wait for a person."""

import base64
import contextlib
import json
import os
import pty
import pwd
import signal
from pathlib import Path

import pytest
from conftest import MIB, wait_for
from lab import INJECT, TOKEN, policy_text

API = "https://api.lab.test"
RULES = {"api.lab.test": [{"match": {"method": ["POST"]}, "approval": True} | INJECT, INJECT]}


def waiting(cordon):
    return wait_for(lambda: cordon.listing("approvals", "ls"))


def state(cordon, held):
    return {row["id"]: row for row in cordon.listing("approvals", "ls", "--all")}[held["id"]][
        "state"
    ]


def processes_of(cordon, program):
    """Those that have this state folder, and so are this test's."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_program = (folder / "cmdline").read_bytes().startswith(f"{program}\0".encode())
            if is_program and f"={cordon.home}\0".encode() in (folder / "environ").read_bytes():
                found.append(int(folder.name))
    return found


def has_store_open(pid):
    return any(os.readlink(fd).endswith("cordon.db") for fd in Path(f"/proc/{pid}/fd").iterdir())


def test_what_is_approved_is_what_is_sent_and_only_once(guest, lab):
    guest.follow(RULES)
    wire = guest.ask(
        f"{API}/pay?to=a", "POST", ["Transfer-Encoding: chunked", "X-Id: 1", "Authorization: own"]
    )
    wire.send("3\r\n{1:\r\n2\r\n2}\r\n0\r\n\r\n")
    (held,) = waiting(guest.cordon)
    assert (
        held.items()
        >= {"sandbox": "net", "method": "POST", "url": f"{API}/pay?to=a", "body": "{1:2}"}.items()
    )
    assert held["headers"] == [
        ["Host", "api.lab.test"],
        ["X-Id", "1"],
        ["Accept-Encoding", "identity"],
    ]
    assert held["injectedHeaders"] == ["authorization"]
    assert guest.fetch(f"{API}/other").status == 200 and len(lab.seen("connection")) == 1
    lab.forget()
    guest.ask(f"{API}/pay?to=b", "POST", body="more", wire=wire)

    guest.cordon.ok("approvals", "approve", held["id"], "--note", "fine")
    assert wire.response().status == 200
    (sent,) = lab.seen("request")
    assert (sent["target"], sent["body"]) == ("/pay?to=a", "{1:2}")
    assert dict(sent["headers"]) == {
        "host": "api.lab.test",
        "x-id": "1",
        "accept-encoding": "identity",
        "content-length": "5",
        "authorization": f"Bearer {TOKEN}",
    }
    assert "already approved" in guest.cordon.refusal("approvals", "deny", held["id"])
    assert waiting(guest.cordon)[0]["body"] == "more"
    listed = guest.cordon.ok("approvals", "ls", "--all")
    assert (
        f"approved by {pwd.getpwuid(os.getuid()).pw_name}: fine" in listed and TOKEN not in listed
    )
    verdicts = [entry["verdict"] for entry in guest.log(path="/pay")]
    assert verdicts == ["hold", "allow", "mask", "hold"]


def test_a_denial_tells_the_program_why(guest, lab):
    guest.follow(RULES)
    wire = guest.ask("http://api.lab.test/pay", "POST", body="1")
    guest.cordon.ok("approvals", "deny", waiting(guest.cordon)[0]["id"], "--note", "too much")
    refusal = wire.response()
    assert refusal.status == 403 and "denied it" in refusal.text and "too much" in refusal.text
    assert lab.seen("connection") == []
    assert "no approval" in guest.cordon.refusal("approvals", "approve", "nonsense")


def test_no_answer_in_time_denies(guest, lab):
    guest.follow(RULES, limits={"approvalSeconds": 1})
    refusal = guest.fetch(f"{API}/pay", "POST", body="1")
    assert refusal.status == 403 and "nobody approved it in time" in refusal.text
    held = guest.cordon.listing("approvals", "ls", "--all")[-1]
    assert "already expired" in guest.cordon.refusal("approvals", "approve", held["id"])
    assert lab.seen("connection") == []


@pytest.mark.parametrize("cause", ["its program leaves", "its rule changes"])
def test_it_is_withdrawn_when(guest, lab, cause):
    guest.follow(RULES)
    wire = guest.ask(f"{API}/pay", "POST", body="1")
    (held,) = waiting(guest.cordon)
    guest.follow(RULES | {"more.lab.test": []})
    assert state(guest.cordon, held) == "pending"
    if cause == "its program leaves":
        wire("close")
    else:
        guest.follow({"api.lab.test": [{"approval": True, "forwardURL": "https://b.lab.test"}]})
    wait_for(lambda: state(guest.cordon, held) == "withdrawn")
    assert "already withdrawn" in guest.cordon.refusal("approvals", "approve", held["id"])
    assert lab.seen("connection") == []


def test_a_request_cannot_dodge_it_by_being_read_in_two_ways(guest, lab):
    guest.follow(RULES)
    assert guest.fetch(f"{API}/pay", headers=["X-HTTP-Method-Override: POST"]).status == 403
    assert lab.seen("connection") == []


def test_what_can_wait_is_capped(guest):
    guest.follow(RULES)
    assert guest.ask(f"{API}/", "POST", [f"Content-Length: {MIB + 1}"]).response().status == 413
    wire = guest.ask("http://api.lab.test/", "POST", ["Transfer-Encoding: chunked"])
    wire("send", "400\r\n" + "a" * 1024 + "\r\n", 1025)
    assert wire.response().status == 413
    guest.ask("http://api.lab.test/", "POST", [f"Content-Length: {MIB}"])("send", "a", MIB)
    for _ in range(15):
        guest.ask("http://api.lab.test/", "POST", body="")
    wait_for(lambda: len(waiting(guest.cordon)) == 16)
    assert guest.fetch("http://api.lab.test/", "POST", body="").status == 429


def test_a_body_is_shown_as_text_and_exactly(guest):
    guest.follow(RULES)
    body = "pay\x1b[2J\r\xe2\x80\xae\xff\n  with no body"
    guest.ask(f"{API}/", "POST", body=body)
    (held,) = waiting(guest.cordon)
    assert base64.b64decode(held["bodyBase64"]) == body.encode("latin-1")
    assert guest.cordon.ok("approvals", "ls").endswith(
        "27 bytes:\n  | pay\\u{1b}[2J\\u{d}\\u{202e}\\xff\n  |   with no body"
    )


def test_a_terminal_is_asked_and_its_answer_is_not_the_programs_input(guest, lab):
    guest.follow(RULES)
    script = (
        "for n in 1 2 3; do curl -s -o /dev/null -w '%{http_code} ' -d n=$n "
        "http://api.lab.test/pay; done; read line; echo $line"
    )
    leader, follower = pty.openpty()
    with guest.cordon.start(*guest.box.words(script), stdin=follower, stderr=follower) as process:
        for number, answer in enumerate((b"y\n", b"no\n", None), 1):
            screen = b""
            while not screen.endswith(b"[l]ater: "):
                screen += os.read(leader, 4096)
            assert b"| POST http://api.lab.test/pay\r\n" in screen
            assert f"| n={number}\r\n".encode() in screen
            if answer:
                os.write(leader, answer)
        guest.cordon.ok("approvals", "approve", waiting(guest.cordon)[0]["id"])
        while b"no longer waiting" not in screen:
            screen += os.read(leader, 4096)
        os.write(leader, b"input\n")
        assert process.stdout.read() == b"200 403 200 input\n"
    os.close(leader)
    os.close(follower)
    assert [event["body"] for event in lab.seen("request")] == ["n=1", "n=3"]


def test_exec_without_a_terminal_says_where_it_waits(cordon, lab):
    lab.admit(cordon)
    (cordon.folder / "policy.json").write_text(policy_text(RULES))
    with cordon.start(
        "exec", "--policy", "policy.json", "curl", "-sd", "1", f"{API}/pay"
    ) as process:
        (held,) = waiting(cordon)
        cordon.ok("approvals", "approve", held["id"])
        stdout, stderr = process.communicate(b"y\n")
    assert json.loads(stdout)["target"] == "/pay"
    assert f"cordon approvals approve {held['id']}\n" in stderr.decode()


def test_a_supervisor_asks_the_service_and_outlasts_it(guest, lab):
    guest.follow(RULES)
    wire = guest.ask(f"{API}/pay", "POST", body="1")
    (held,) = waiting(guest.cordon)
    (helper,) = processes_of(guest.cordon, "cordon-service")
    (supervisor,) = processes_of(guest.cordon, "cordon-supervisor")
    assert (has_store_open(helper), has_store_open(supervisor)) == (True, False)

    os.kill(helper, signal.SIGKILL)
    guest.cordon.ok("approvals", "approve", held["id"])
    assert wire.response().status == 200 and len(lab.seen("request")) == 1
    wait_for(lambda: not processes_of(guest.cordon, "cordon-service"))
