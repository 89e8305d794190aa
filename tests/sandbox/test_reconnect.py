"""SIGHUP makes a supervisor drop its connections to the agent, and open new ones."""

import contextlib
import ctypes
import os
import signal
import socket
import struct
import threading
import time

import pytest
from conftest import MIB, PORT_OF, gateway_of, is_alive, only_on_qemu, status, vmm_of, wait_for
from lab import policy_text

# Root stops the agent, and answers the next reset of the control port in its place.
FALSE_AGENT = (
    PORT_OF
    + r"""
import struct, time
control, reset = port_of("control", 1), port_of("reset", 0)
ctypes.CDLL(None).ptrace(16, 1, 0, 0)
os.wait4(1, 0x40000000)
# A STDOUT reply on stream 3, which is this command's.
os.write(control, b"\0\0\13\0\0\0\0\0\3" + b"\4\6\0\0\0ready\n")
marker = os.read(reset, 4096).split(b"\n")[0].removeprefix(b"control")
def settings(version):
    return b"\0\0\6\4\0\0\0\0\0" + struct.pack(">HI", 0xF0C0, version)
"""
)


def hang_up(cordon):
    (supervisor,) = cordon.supervisors()
    os.kill(supervisor, signal.SIGHUP)
    return supervisor


def reconnect_while(cordon, work):
    """Returns what `work` does, and how many signals were sent meanwhile."""
    (supervisor,) = cordon.supervisors()
    results, count = [], 0
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    while thread.is_alive():
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisor, signal.SIGHUP)
        count += 1
        thread.join(0.15)
    return results[0], count


def test_no_byte_is_lost_or_repeated(module_cordon, box):
    data = os.urandom(12 * MIB)
    done, count = reconnect_while(module_cordon, lambda: box("cat; exit 7", stdin=data))
    assert (done.returncode, done.stdout == data, count > 1) == (7, True, True)


def test_a_copy_goes_on(module_cordon, box):
    data = os.urandom(6 * MIB)
    (module_cordon.folder / "there").write_bytes(data)
    for words in (("there", "box:"), ("box:there", "back")):
        reconnect_while(module_cordon, lambda it=words: module_cordon.ok("sandbox", "cp", *it))
    assert (module_cordon.folder / "back").read_bytes() == data


def test_a_snapshot_goes_on_although_it_pauses_the_guest(module_cordon, box):
    snapshot, _ = reconnect_while(module_cordon, lambda: box.do("snapshot"))
    assert snapshot and box.sh("echo thawed >note && cat note") == "thawed"


def test_a_command_keeps_its_id_its_input_and_its_exit_status(module_cordon, box):
    box.sh("mount -t tmpfs none /mnt && echo kept >/mnt/note", "--user", "root")
    detached = box.sh("until [ -e go ]; do sleep 0.1; done; echo over; exit 5", "--detach")
    with box.start("read line; cat /mnt/note; echo $line; touch go; exit 3") as attached:
        supervisor = hang_up(module_cordon)
        # The second reconnection has to wait for the guest, with this input in hand.
        assert box.sh("echo between") == "between"
        os.kill(vmm_of(supervisor), signal.SIGSTOP)
        hang_up(module_cordon)
        attached.stdin.write(b"late\n")
        time.sleep(0.2)
        os.kill(vmm_of(supervisor), signal.SIGCONT)
        assert (attached.communicate()[0], attached.returncode) == (b"kept\nlate\n", 3)
    done = module_cordon("sandbox", "logs", "box", detached, "--follow")
    assert (done.stdout, done.returncode) == (b"over\n", 5)


def test_a_connection_to_a_port_is_reset_and_the_port_stays(module_cordon, box):
    server = "import socket; s = socket.create_server(('', 80)); print(1); all = []\n"
    server += "while True: all.append(s.accept()[0]); all[-1].send(b'hi')"
    command = module_cordon.ok("sandbox", "exec", "box", "--detach", "python3", "-c", server)
    wait_for(lambda: box.do("logs", command))
    host, _, port = box.do("publish", "0:80").partition(":")
    for _ in range(2):
        with socket.create_connection((host, int(port)), timeout=60) as client:
            assert client.recv(2) == b"hi"
            hang_up(module_cordon)
            with pytest.raises(ConnectionResetError):
                client.recv(1)


def frame(kind, flags, stream, body):
    return struct.pack(">I", len(body))[1:] + struct.pack(">BBI", kind, flags, stream) + body


def sockets_of(supervisor):
    """Copies of its ends of the pairs that it has made, in that order."""
    pidfd, found = os.pidfd_open(supervisor), []
    for number in sorted(map(int, os.listdir(f"/proc/{supervisor}/fd"))):
        if os.readlink(f"/proc/{supervisor}/fd/{number}").startswith("socket:"):
            copy = socket.socket(fileno=ctypes.CDLL(None).syscall(438, pidfd, number, 0))
            is_unnamed = copy.family == socket.AF_UNIX and not copy.getsockname()
            if is_unnamed and copy.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED) == supervisor:
                found.append(copy)
    os.close(pidfd)
    return found


@only_on_qemu
def test_a_new_host_attaches_by_id_and_may_ask_what_the_agent_does_not_know(module_cordon, box):
    command = int(box.sh("sleep 1; echo later; exit 9", "--detach"))
    (supervisor,) = module_cordon.supervisors()
    os.kill(supervisor, signal.SIGSTOP)
    try:
        wait_for(lambda: status(supervisor)["State"][0] == "T")
        _, control, _, _, reset = sockets_of(supervisor)[:5]
        control.settimeout(60)
        answers = control.makefile("rb")
        # The old connection ends in the middle of a frame's header.
        control.sendall(b"\0\0\10\6")
        reset.sendall(b"control#marker\n")
        stale = b""
        while not stale.endswith(b"#marker"):
            stale += answers.read(1)
        control.sendall(
            b"#marker"
            + b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(4, 0, 0, b"")
            + frame(1, 4, 1, b"\0\1s\20" + struct.pack("<QQ", command, len(b"\3\0\0\0\0")))
            + frame(1, 4, 3, b"\0\1s\0")
            + frame(0, 0, 3, b"\310\0\0\0\0")
            + frame(1, 4, 5, b"\0\1s\0")
            + frame(0, 0, 5, b"\2\0\0\0\0")
        )
        bodies = dict.fromkeys((0, 1, 3, 5), b"")
        while not (bodies[1].endswith(b"\7\2\0\0\0\0\11") and bodies[3] and bodies[5]):
            high, low, kind, _, stream = struct.unpack(">BHBBI", answers.read(9))
            body = answers.read(high << 16 | low)
            bodies[stream] += body if kind in (0, 4) else b""
    finally:
        os.kill(supervisor, signal.SIGHUP)
        os.kill(supervisor, signal.SIGCONT)
    assert struct.pack(">HI", 0xF0C0, 2) in bodies[0]
    assert bodies[1].startswith(b"\4\6\0\0\0later\n")
    assert bodies[3][0] == 2 and bodies[3].endswith(b"does not know request 200")
    assert bodies[5] == b"\1\0\0\0\0"
    assert module_cordon("sandbox", "logs", "box", command, "--follow").returncode == 9


def test_the_relay_takes_a_new_connection(cordon, lab):
    check_relay_reconnects(lab.admit(cordon))


def check_relay_reconnects(cordon):
    box = cordon.create("net")
    fetch = "exec 3<>/dev/tcp/api.lab.test/80 && printf 'GET / HTTP/1.1\\r\\n' >&3 &&"
    fetch += "printf 'Host: api.lab.test\\r\\n\\r\\n' >&3 && head -1 <&3"
    assert box(fetch).returncode == 1
    (supervisor,) = cordon.supervisors()
    first = gateway_of(supervisor)
    hang_up(cordon)
    wait_for(lambda: not is_alive(first))
    (cordon.folder / "policy.json").write_text(policy_text(["api.lab.test"]))
    wait_for(lambda: cordon("sandbox", "policy", "net", "--policy", "policy.json").returncode == 0)
    assert box.sh(fetch) == "HTTP/1.1 200 OK"

    # One that has a policy stays.
    second = gateway_of(supervisor)
    hang_up(cordon)
    assert box.sh(fetch) == "HTTP/1.1 200 OK" and gateway_of(supervisor) == second


@only_on_qemu
@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("os.write(control, marker + settings(99))", "speaks version 99, and only 1 to 2 are"),
        ("os.write(control, marker + b'garbage!' * 512)", "garbage on its channel"),
        ("while True: os.write(control, b'#' * 32768)", "did not accept a new connection"),
    ],
    ids=["version", "garbage", "flood"],
)
def test_an_agent_is_refused(cordon, answer, message):
    with start_false_agent(cordon, answer) as command:
        hang_up(cordon)
        assert message in command.communicate()[1].decode() and command.returncode == 125
    assert cordon.leftovers() == []


@only_on_qemu
def test_an_agent_that_never_reconnects_gains_no_time(cordon):
    with start_false_agent(cordon, "", env={"CORDON_GUEST_TIMEOUT": "6"}) as command:
        (_, stderr), _ = reconnect_while(cordon, command.communicate)
    assert b"stopped answering" in stderr and command.returncode == 125


def start_false_agent(cordon, answer, env=None):
    """A cold boot, since a template's guest has already used some streams."""
    options = {"env": {"CORDON_COLD_BOOT": "1", **(env or {})}}
    source = f"{FALSE_AGENT}{answer}\ntime.sleep(600)"
    command = cordon.start("exec", "--user", "root", "python3", "-c", source, **options)
    assert command.stdout.readline() == b"ready\n"
    return command
