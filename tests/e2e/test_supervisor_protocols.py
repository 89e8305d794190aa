"""cordon-service and the command, each with a test in the place of a supervisor."""

import fcntl
import os
import socket
import struct
import subprocess
import threading

import pytest
from conftest import BUILDS

HOLD, READ_VERDICT, WITHDRAW = 1, 2, 3
DONE, FAILED = 1, 2
HELLO = 1
PENDING, APPROVED = 0, 1
MACHINE, OTHER_MACHINE = "0" * 16, "1" * 16


@pytest.fixture
def connect(sanitized):
    started = []

    def connect(machine, version="1"):
        ours, theirs = socket.socketpair()
        words = [BUILDS["sanitized"] / "cordon-service", version, machine]
        with theirs:
            started.append((ours, subprocess.Popen(words, stdin=theirs, env=sanitized.env)))

        def ask(kind, body):
            ours.sendall(struct.pack("<BI", kind, len(body)) + body)
            answer, length = struct.unpack("<BI", ours.recv(5, socket.MSG_WAITALL))
            return answer, ours.recv(length, socket.MSG_WAITALL) if length else b""

        return ask

    yield connect
    for ours, process in started:
        ours.close()
        assert process.wait(60) == 0


def held_request():
    fields = [b"", b"POST", b"https://api.test/pay", b"", b"body"]
    return struct.pack("<Q", 60000) + b"".join(struct.pack("<I", len(f)) + f for f in fields)


def test_it_acts_only_for_its_own_machine(connect, sanitized):
    own, other = connect(MACHINE), connect(OTHER_MACHINE)
    answer, approval = own(HOLD, held_request())
    assert answer == DONE
    assert other(READ_VERDICT, approval)[0] == FAILED
    other(WITHDRAW, approval)
    assert own(READ_VERDICT, approval)[1][0] == PENDING

    assert sanitized("approvals", "approve", approval.decode()).returncode == 0
    assert own(READ_VERDICT, approval)[1][0] == APPROVED


def test_it_refuses_another_version_and_what_is_malformed(connect):
    for version in ("0", "2", "10"):
        words = f"the supervisor speaks version {version}, and the service versions 1 to 1"
        assert connect(MACHINE, version)(HOLD, held_request()) == (FAILED, words.encode())
    ask = connect(MACHINE)
    assert ask(HOLD, held_request()[:-1])[0] == ask(99, b"")[0] == FAILED
    assert ask(HOLD, held_request())[0] == DONE


@pytest.mark.parametrize(("version", "is_spoken"), [(0, False), (1, True), (2, True), (3, False)])
def test_a_client_speaks_only_to_supervisors_of_known_versions(sanitized, version, is_spoken):
    assert sanitized("sandbox", "ls").returncode == 0
    folder = sanitized.folder / "home" / "run" / MACHINE
    folder.mkdir()
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    (folder / "uses-service").touch()
    (sanitized.folder / "home" / "disks" / MACHINE).touch()
    asked = []

    def supervise(listener):
        while True:
            with listener.accept()[0] as client:
                client.sendall(struct.pack("<BIBB", HELLO, 2, version, False))
                asked.extend(client.recv(1))

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/proc/self/fd/{lock}/socket")
        listener.listen()
        threading.Thread(target=supervise, args=[listener], daemon=True).start()
        # It first asks that disk's machine to stop.
        reply = sanitized("sandbox", "rm", "--orphan", MACHINE).stderr
    os.close(lock)
    assert (bool(asked), "this one speaks versions 1 to 2" in reply) == (is_spoken, not is_spoken)
