"""Each ends in a clear result and in bounded memory, while a neighbour carries on."""

import os
import signal
import socket
import subprocess
import time

import pytest
from conftest import MIB, PORT_OF, peak_mib, vmm_of, wait_for

IMPATIENT = {"CORDON_GUEST_TIMEOUT": "10"}

CHANNEL = PORT_OF + 'port = port_of("control", 1)\n'
STOP_AGENT = "import ctypes, time; ctypes.CDLL(None).ptrace(16, 1, 0, 0); time.sleep(600)"
WRECK_AGENT = """
code = next(line for line in open("/proc/1/maps") if "r-xp" in line)
start, end = (int(n, 16) for n in code.split()[0].split("-"))
with open("/proc/1/mem", "r+b", buffering=0) as memory:
    memory.seek(start)
    memory.write(b"\\xff" * (end - start))
"""


@pytest.fixture(autouse=True)
def neighbour(box):
    boot_id = box.sh("cat /proc/sys/kernel/random/boot_id")
    yield
    assert box.sh("cat /proc/sys/kernel/random/boot_id") == boot_id


def as_root(cordon, source, **options):
    return cordon("exec", "--user", "root", "python3", "-c", source, **options)


def test_a_fork_bomb(release):
    bad = release.create("bad", "--memory", "256M")
    (supervisor,) = release.supervisors()
    done = bad("exec 2>/dev/null; f() { f | f & }; f; while :; do :; done", "--timeout", "8s")
    assert done.returncode == 124 and "the command timed out" in done.stderr
    wait_for(lambda: int(bad.sh("pgrep -c bash; true")) <= 1)
    assert peak_mib(vmm_of(supervisor)) < 256 + 256


def test_a_command_runs_out_of_processes_and_the_sandbox_does_not(release):
    bad = release.create("bad", "--memory", "256M")
    command = bad.sh("cat /sys/fs/cgroup/command-1/pids.max; sleep 600", "--detach")
    assert 256 < int(wait_for(lambda: bad.do("logs", command))) <= 512


def test_a_memory_hog(release):
    bad = release.create("bad", "--memory", "256M")
    (supervisor,) = release.supervisors()
    done = bad("exec dd if=/dev/zero of=/dev/null bs=200M count=1 ibs=150M obs=160M")
    assert done.returncode == 137 and "ran out of memory" in done.stderr
    assert bad.sh("dd if=/dev/zero of=/dev/null bs=50M count=1 status=none && echo fits") == "fits"
    assert peak_mib(vmm_of(supervisor)) < 256 + 256


def test_a_full_disk_in_the_guest(cordon):
    bad = cordon.create("bad", "--disk", "32M")
    done = bad("yes >big", "--user", "root")
    assert done.returncode == 1 and "No space left" in done.stderr
    (cordon.folder / "more").write_bytes(bytes(2 * MIB))
    assert "No space left" in cordon.refusal("sandbox", "cp", "more", "bad:")
    bad.do("stop")
    (disk,) = cordon.files("disks")
    assert disk.stat().st_size == 32 * MIB
    assert bad.sh("rm -f big && echo room >note && cat note") == "room"


def test_endless_output(release):
    bad = release.create("bad")
    (supervisor,) = release.supervisors()
    with bad.start("cat /dev/zero", "--timeout", "3s") as stalled:
        wait_for(lambda: release.listing("sandbox", "ps", "bad")[0]["state"] == "timed-out")
        assert len(stalled.communicate()[0]) < 10 * MIB and stalled.returncode == 124
    for _ in range(10):
        assert bad("head -c 9M /dev/zero", stdout=subprocess.DEVNULL).returncode == 0
    assert bad("yes >/dev/ttyS0", "--user", "root", "--timeout", "2s").returncode == 124
    assert peak_mib(supervisor) < 64
    oldest, newest = (release("sandbox", "logs", "bad", id) for id in (2, 11))
    assert (oldest.stdout, f"{9 * MIB} bytes were not kept" in oldest.stderr) == (b"", True)
    assert len(newest.stdout) > 3 * MIB


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (WRECK_AGENT, "the guest's agent died"),
        ("open('/proc/sysrq-trigger', 'w').write('c')", "the guest's kernel crashed: Kernel panic"),
        ("open('/proc/sysrq-trigger', 'w').write('b')", "the guest shut itself down"),
        (CHANNEL + "while True: os.write(port, b'garbage!' * 512)", "garbage on its channel"),
        (CHANNEL + "while True: os.write(port, bytes(4096))", "garbage on its channel"),
    ],
    ids=["killed agent", "panic", "reboot", "text", "zeros"],
)
def test_a_guest_that_destroys_itself(cordon, source, message):
    done = as_root(cordon, source)
    assert done.returncode == 125 and message in done.stderr, done
    assert cordon.leftovers() == []


def test_an_agent_that_stops_answering(cordon):
    done = as_root(cordon, STOP_AGENT, env=IMPATIENT)
    assert done.returncode == 125 and "stopped answering" in done.stderr


def test_a_command_that_cannot_be_killed_takes_its_machine_with_it(cordon):
    script = (
        "cd /mnt; mount -t cgroup -o freezer none .; mkdir /mnt/ice; echo $$ >/mnt/ice/tasks;"
        "echo FROZEN >/mnt/ice/freezer.state"
    )
    done = cordon("exec", "--user", "root", "--timeout", "5s", "sh", "-c", script, env=IMPATIENT)
    assert done.returncode == 124 and "could not be killed" in done.stderr


def test_a_named_sandbox_starts_again_after_a_panic(cordon):
    bad = cordon.create("bad")
    assert (
        bad("echo kept >note; sync; echo c >/proc/sysrq-trigger", "--user", "root").returncode
        == 125
    )
    assert "kernel crashed" in bad.row()["stopReason"]
    assert bad.sh("cat note") == "kept"


def test_a_command_that_never_starts(cordon):
    bad = cordon.create("bad", env=IMPATIENT)
    bad.sh("rm /etc/passwd; mkfifo /etc/passwd", "--user", "root")
    with cordon.start(*bad.words("true")) as stuck:
        wait_for(lambda: len(cordon.listing("sandbox", "ps", "bad")) == 2)
        stuck.terminate()
    assert stuck.returncode == -signal.SIGTERM
    assert "no progress" in cordon.refusal("sandbox", "cp", "bad:/etc/hosts", ".")


def test_a_client_that_trickles_bytes_at_a_guest_that_does_not_read(release):
    bad = release.create("bad")
    (supervisor,) = release.supervisors()
    deaf = "import socket, time; s = socket.create_server(('', 80)); print(1); time.sleep(600)"
    command = release.ok("sandbox", "exec", "bad", "--detach", "python3", "-uc", deaf)
    wait_for(lambda: bad.do("logs", command))
    host, _, port = bad.do("publish", "0:80").partition(":")
    with socket.create_connection((host, int(port))) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Stopped, so that nothing leaves the supervisor.
        os.kill(vmm_of(supervisor), signal.SIGSTOP)
        client.sendall(bytes(MIB // 4))
        for _ in range(20_000):
            client.send(b"x")
            time.sleep(0.00002)
        os.kill(vmm_of(supervisor), signal.SIGCONT)
    assert peak_mib(supervisor) < 24
