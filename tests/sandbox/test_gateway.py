"""The gateway as a process, the policy as stored state, and a guest that is root."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import (
    IS_ROOT,
    MIB,
    PORT_OF,
    RELEASE,
    children,
    gateway_of,
    read_proc,
    status,
    wait_for,
)
from lab import INJECT, LISTED, MASKED, TOKEN, UNLISTED, Guest, GuestError, policy_text

LITERAL = "literal-8c41f07a"
SECRETS = {"api.lab.test": [{"transform": [*INJECT["transform"], {"headers": {"x-key": LITERAL}}]}]}
GET = r"""get() { exec 3<>/dev/tcp/$1/${2:-80} &&
    printf "GET / HTTP/1.0\r\nHost: $1\r\n\r\n" >&3 &&
    read -r _ s _ <&3 && echo $s; }; """


@pytest.fixture
def inside(cordon, lab):
    lab.forget()
    (cordon.folder / "policy.json").write_text(policy_text(SECRETS))
    return lab.admit(cordon)


def test_exec_denies_all_and_says_which_flag_would_admit_each(inside, lab):
    script = f"{GET} get api.lab.test; get api.lab.test; get {UNLISTED} 8080; exit 3"
    done = inside("exec", "--", "bash", "-c", f"exec 2>&-; {script}")
    assert (done.returncode, done.stdout, lab.seen("dns"), lab.seen("connection")) == (
        3,
        b"403\n",
        [],
        [],
    )
    assert done.stderr == (
        "cordon: blocked api.lab.test: its host is not allowed (--allow api.lab.test)\n"
        f"cordon: blocked {UNLISTED}:8080: its host is not allowed (--allow {UNLISTED}:8080)\n"
    )
    flags = ["--allow", "api.lab.test", "--allow", f"{UNLISTED}:8080"]
    done = inside("exec", *flags, "--", "bash", "-c", script)
    assert done.stdout == b"403\n403\n200\n"
    assert (
        done.stderr
        == f"cordon: blocked api.lab.test:80: its address is the host's own (--allow {LISTED}:80)\n"
    )
    done = inside("exec", *flags, "--allow", f"{LISTED}:80", "--", "bash", "-c", script)
    assert (done.stdout, done.stderr) == (b"200\n200\n200\n", "")


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"env": "UNSET"}, "the variable UNSET is not set"),
        ({"env": "EMPTY"}, "its value is empty"),
        ({"env": "LINES"}, "its value has several lines"),
        ({"file": "absent"}, "No such file"),
        ({"file": "/dev/null"}, "not a regular file"),
        ({"command": ["absent"]}, "there is no program absent"),
        ({"command": ["sh", "-c", "echo $TOKEN; echo $TOKEN >&2; exit 4"]}, "exited with code 4"),
        ({"command": ["yes"]}, "longer than 16384 bytes"),
    ],
)
def test_a_reference_that_cannot_be_resolved_stops_the_start(inside, value, problem):
    text = policy_text({"api.lab.test": [{"transform": [{"headers": {"key": value}}]}]})
    env = {"EMPTY": " ", "LINES": f"{TOKEN}\r\nX-Evil: 1"}
    refusal = inside.refusal(
        "exec", "--policy", "-", "true", code=125, stdin=text.encode(), env=env
    )
    assert refusal.startswith('cordon: allow["api.lab.test"][0].transform[0].headers.key: ')
    assert problem in refusal and TOKEN not in refusal and inside.leftovers() == []


def test_a_writer_whose_epoch_has_passed_leaves_the_gateway_alone(inside):
    def policy_that_runs(sql):
        """Its secret's command runs after the sandbox has been read, and before the change."""
        database = inside.home / "cordon.db"
        code = f"import sqlite3; sqlite3.connect('{database}').executescript('{sql}'); print(1)"
        rule = {"transform": [{"headers": {"key": {"command": ["python3", "-c", code]}}}]}
        return policy_text({"api.lab.test": [rule]}).encode()

    sandbox = inside.create("box")
    words = ("sandbox", "policy", "box", "--policy", "-")
    takeover = policy_that_runs("UPDATE sandboxes SET epoch = epoch + 1")
    assert "another owner" in inside.refusal(*words, stdin=takeover)
    assert "not known" in sandbox(f"{GET} get api.lab.test").stderr
    inside.ok(*words, stdin=policy_that_runs("SELECT 1"))
    assert sandbox.sh(f"{GET} get api.lab.test") == "200"


def test_a_file_as_people_save_it_is_read(inside):
    text = json.dumps({"allow": ["bücher.lab.test"]}, indent=2, ensure_ascii=False)
    (inside.folder / "saved.json").write_text(
        f"\ufeff// Ours\n{text[:-1]}, /* é */ }}\n\n", newline="\r\n"
    )
    box = inside.create("box", "--policy", "saved.json", "--allow", "10.0.0.0/8")
    assert json.loads(box.do("policy")) == {
        "allow": ["bücher.lab.test"],
        "subnets": {"allow": ["10.0.0.0/8"]},
    }
    assert "is not like example.com" in inside.refusal(
        "sandbox", "policy", "box", "--allow", "https://a.test/", code=2
    )
    box.do("policy", "--deny-all")
    assert box.do("policy") == '"deny-all"'


def holds_a_secret(data):
    return any(secret.encode() in data for secret in (TOKEN, LITERAL))


def test_copies_keep_the_policy_and_no_file_or_listing_has_a_secret(inside, lab):
    box = inside.create("box", "--policy", "policy.json", "--disk", "64M")
    fetch = (
        "curl -s https://api.lab.test/ | tee echo; env >env; grep -c BEGIN $SSL_CERT_FILE >count"
    )
    assert MASKED in box.sh(fetch)
    shown, snapshot = box.do("policy"), box.do("snapshot")
    assert json.loads(shown)["allow"]["api.lab.test"][0]["transform"][1] == {
        "headers": {"x-key": {"redacted": True}}
    }
    (supervisor,) = inside.supervisors()
    for pid in (supervisor, *children(supervisor)):
        assert not holds_a_secret(read_proc(pid, "cmdline") + read_proc(pid, "environ"))
    files = [
        path for path in inside.home.rglob("*") if path.is_file() and path.parent.name != "images"
    ]
    assert len(files) > 5 and not [path for path in files if holds_a_secret(path.read_bytes())]
    assert "left out when" in inside.refusal(
        "sandbox", "policy", "box", "-", code=2, stdin=shown.encode()
    )

    box.do("fork", "twin")
    box.do("reset", "--to", snapshot)
    assert "TOKEN is not set" in inside.refusal(*box.words("true"), code=125, env={"TOKEN": None})
    inside.create("restored", "--from", snapshot, env={"TOKEN": "for-restored"})
    authorities = set()
    for name in ("box", "twin", "restored"):
        lab.forget()
        script = f"cp count before; {fetch}; cmp count before && cat $NODE_EXTRA_CA_CERTS >&2"
        done = inside("sandbox", "exec", name, "bash", "-c", script, env={"TOKEN": f"for-{name}"})
        assert (lab.headers_seen("authorization"), lab.headers_seen("x-key")) == (
            [f"Bearer for-{name}"],
            [LITERAL],
        )
        assert done.returncode == 0 and "PRIVATE" not in done.stderr
        authorities.add(done.stderr)
    assert len(authorities) == 3

    box.do("stop")
    box.do("policy", "--deny-all")
    assert inside.create("later", "--from", snapshot).do("policy") == '"deny-all"'
    (inside.home / "policy.key").write_bytes(bytes(32))
    assert "give it one again" in inside.refusal("sandbox", "policy", "twin")
    box.do("rm")
    assert not (inside.home / "logs/box.jsonl").exists()


def test_a_set_up_script_gets_a_policy_of_its_own(inside):
    (inside.folder / "setup").write_text(f"{GET} get api.lab.test; exit 1")
    build = ("image", "build", "mine", "--setup", "setup")
    assert "(--allow api.lab.test)" in inside(*build).stderr
    assert "\n200\n" in inside(*build, "--policy", "policy.json").stderr


def test_bytes_are_capped(inside, lab):
    guest = Guest(lab, inside.create("box", "--allow", "api.lab.test"))
    guest.follow(["api.lab.test"], limits={"bytes": 2 * MIB})
    total, ending = guest.ask(f"http://api.lab.test/zeros/{MIB}", headers=["Connection: close"])(
        "count"
    )
    assert total > MIB and ending == "end"
    more, ending = guest.ask(f"http://api.lab.test/zeros/{8 * MIB}")("count")
    assert total + more <= 2 * MIB and ending == "reset"
    refusal = guest.fetch("http://api.lab.test/")
    assert refusal.status == 429 and "limits.bytes" in refusal.text
    guest.follow(["api.lab.test"], limits={"bytes": 3 * MIB})
    assert guest.fetch("http://api.lab.test/").status == 200
    lab.forget()
    with pytest.raises(GuestError):
        guest.ask("http://api.lab.test/", "PUT", [f"Content-Length: {16 * MIB}"])(
            "send", "a", 16 * MIB
        )
    wait_for(lambda: lab.seen("closed"))
    assert [event for event in lab.seen("request") if event["size"] >= MIB] == []
    guest.close()


def test_if_the_gateway_dies_the_guest_has_no_network(inside, lab):
    guest = Guest(lab, inside.create("box", "--allow", "api.lab.test"))
    guest.follow({"api.lab.test": [{"approval": True}], "db.lab.test:5432": []})
    wire, address = guest.connect("db.lab.test", 5432), guest("resolve", "db.lab.test")
    guest.ask("http://api.lab.test/")
    assert wire.send("\0").exactly(1) and wait_for(lambda: inside.listing("approvals", "ls"))
    (supervisor,) = inside.supervisors()
    gateway = gateway_of(supervisor)

    facts = status(gateway)
    assert (facts["Seccomp"], facts["NoNewPrivs"], int(facts["CapEff"], 16)) == ("2", "1", 0)
    assert int(facts["Uid"].split()[0]) != 0
    if IS_ROOT:  # No other user can look into it.
        root = Path(f"/proc/{gateway}/root")
        assert [str(path.relative_to(root)) for path in root.rglob("*")] == ["etc", "etc/hosts"]
        files = [os.readlink(fd) for fd in Path(f"/proc/{gateway}/fd").iterdir()]
        assert {name for name in files if name.startswith("/")} == {
            "/dev/null",
            "/memfd:errors (deleted)",
        }

    os.kill(gateway, signal.SIGKILL)
    assert wire.is_cut()
    lab.forget()
    with pytest.raises(GuestError, match="ConnectionRefused"):
        guest.connect(address, 5432)
    words = ("sandbox", "policy", "box", "-")
    policy = policy_text({"db.lab.test:5432": []}).encode()
    assert "killed by SIGKILL" in inside(*words, stdin=policy).stderr
    assert inside.listing("approvals", "ls") == lab.seen("connection") == []
    guest.close()
    guest.box.do("stop")
    assert guest.box.sh("exec 3<>/dev/tcp/db.lab.test/5432; echo hi >&3; head -1 <&3") == "hi"


def test_a_killed_supervisor_leaves_no_gateway_and_nothing_to_approve(inside):
    (inside.folder / "held.json").write_text(policy_text({"api.lab.test": [{"approval": True}]}))
    box = inside.create("box", "--policy", "held.json")
    box.sh(f"{GET} get api.lab.test", "--detach")
    wait_for(lambda: inside.listing("approvals", "ls"))
    (supervisor,) = inside.supervisors()
    gateway = gateway_of(supervisor)
    os.kill(supervisor, signal.SIGKILL)
    wait_for(lambda: not read_proc(gateway, "cmdline") and inside.listing("approvals", "ls") == [])


def test_a_gateway_that_has_been_taken_over_can_only_connect(lab, cordon):
    probe = [*lab.admit(cordon).prefix, RELEASE / "probe-gateway", LISTED]
    assert subprocess.check_output(probe, text=True) == "allowed: read-hosts connect (of 17)\n"


def test_a_gateway_that_cannot_be_jailed_does_not_run():
    ours, theirs = socket.socketpair()
    fds = f'exec 3<&{theirs.fileno()} 4<&3 5</dev/null; exec "$@"'
    words = [
        "bash",
        "-c",
        fds,
        "-",
        RELEASE / "without-syscall",
        "pivot_root",
        "any",
        RELEASE / "cordon-gateway",
    ]
    with ours, theirs:
        done = subprocess.run(words, pass_fds=[theirs.fileno()], capture_output=True, text=True)
    assert done.returncode == 1 and "cannot set up the jail's root folder" in done.stderr


FLUSH_RULES = r"""
import socket, struct
def message(kind, family=0, resource=0):
    return struct.pack("=IHHIIBB", 20, kind, 1, 0, 0, family, 0) + struct.pack(">H", resource)
netfilter = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)
netfilter.send(message(16, resource=10) + message(10 << 8 | 2) + message(17, resource=10))
"""


def test_root_gains_nothing_by_removing_its_redirect_rule(inside, lab):
    box = inside.create("box", "--allow", f"{LISTED}:80")
    script = f"{GET} get {LISTED}; get {UNLISTED}"
    assert box.sh(script, "--user", "root") == "200\n403"
    box.sh("python3 -", "--user", "root", stdin=FLUSH_RULES.encode())
    lab.forget()
    for address in (LISTED, UNLISTED):
        done = box(f"curl -sS --connect-timeout 1 http://{address}/", "--user", "root")
        assert done.returncode == 28 and "Failed to connect" in done.stderr
    assert lab.seen("connection") == lab.seen("dns") == []


# It takes the agent's own descriptor of the port, and speaks the channel's protocol itself.
OWN_RELAY = (
    PORT_OF
    + r"""
import itertools, json, ssl, struct
port = port_of("egress", 2)
def frame(kind, flags, stream, body):
    return struct.pack(">I", len(body))[1:] + struct.pack(">BBI", kind, flags, stream) + body
os.write(port, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b""))
streams, answers = itertools.count(1, 2), os.fdopen(port, "rb", closefd=False)
def send(address, number, data):
    stream = next(streams)
    to = socket.inet_pton(socket.AF_INET6, f"::ffff:{address}") + struct.pack("<I", number)
    os.write(port, frame(1, 4, stream, b"\0\1s\0") + frame(0, 0, stream, to + data))
    while True:
        high, low, kind, _, source = struct.unpack(">BHBBI", answers.read(9))
        body = answers.read(high << 16 | low)
        if source == stream and kind == 0 and body:
            return body
def resolve(name):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query = b"ab\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1"
    answer = send("198.18.0.2", 53, struct.pack(">H", len(query)) + query)
    return "NXDOMAIN" if answer[5] & 15 == 3 else socket.inet_ntoa(answer[-4:])
def ask(address, method="GET", host="api.lab.test", number=80):
    return int(send(address, number, f"{method} / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())[9:12])
def greet(address, name):
    hello, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        return {21: "alert", 22: "hello"}[send(address, 443, hello.read())[0]]
api, web = resolve("api.lab.test"), resolve("web.lab.test")
print(json.dumps({
    "name": [api != "NXDOMAIN", resolve("other.lab.test")],
    "address": [ask(each, host=each) for each in ("10.77.0.1", "10.99.0.1", "127.0.0.1")],
    "private": [ask(api), ask(resolve("inside.lab.test"), host="inside.lab.test")],
    "port": [ask(web, host="web.lab.test"), ask(web, host="web.lab.test", number=8080)],
    "host": [ask(web, host="WEB.lab.test."), ask(web, host="other.lab.test")],
    "sni": [greet(web, "web.lab.test"), greet(web, "other.lab.test")],
    "rule": [ask(api, "PUT"), ask(api, "DELETE")],
    "approval": ask(api, "POST"),
    "limit": sorted({ask(api) for _ in range(20)}),
}))
os.write(port, b"\xff" * 64)
"""
)


def test_nor_by_being_its_own_relay(inside, lab):
    rules = [
        {"match": {"method": ["DELETE"]}, "deny": True},
        {"match": {"method": ["POST"]}, "approval": True},
    ]
    allow = {"api.lab.test": rules, "web.lab.test": [], "inside.lab.test": [], f"{LISTED}:80": []}
    policy = policy_text(allow, limits={"approvalSeconds": 1, "connections": 20})
    box = inside.create("box", "--policy", "-", stdin=policy.encode())
    assert json.loads(box.sh("python3 -", "--user", "root", stdin=OWN_RELAY.encode())) == {
        "name": [True, "NXDOMAIN"],
        "address": [200, 403, 403],
        "private": [200, 403],
        "port": [200, 403],
        "host": [200, 403],
        "sni": ["hello", "alert"],
        "rule": [200, 403],
        "approval": 403,
        "limit": [200, 429],
    }
    assert {event["address"] for event in lab.seen("connection")} == {LISTED}
    assert {event["method"] for event in lab.seen("request")} == {"GET", "PUT"}
    wait_for(lambda: "the guest sent garbage" in box.do("network"))
    assert box.sh("echo alive") == "alive"

    # Having ended its gateway, it does not get to keep its policy for the next start.
    done = inside("sandbox", "policy", "box", "--deny-all")
    assert done.returncode == 0 and "the gateway has ended" in done.stderr
    assert box.do("policy") == '"deny-all"'
