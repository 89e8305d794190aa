"""Pausing a sandbox, and waking it."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import time
import urllib.request

import pytest
from conftest import MIB, only_on_qemu, read_proc, vmm_of, wait_for
from lab import INJECT, TOKEN, policy_text
from live import (
    LOST,
    change,
    check_pause_cycles,
    has_keeper,
    private_mib,
    start_keeper,
    stored_mib,
    sums,
)
from test_terminal import Terminal

# It loads its trust roots, resolves a name and opens a connection once, before any pause.
CLIENT = """
import http.client, socket, ssl, sys
context = ssl.create_default_context()
socket.gethostbyname("other.lab.test")
address = socket.gethostbyname("api.lab.test")
def connect():
    wire = socket.create_connection((address, 443))
    return context.wrap_socket(wire, server_hostname="api.lab.test")
old = connect()
print("ready")
for line in sys.stdin:
    try: print("old:", old.recv(1))
    except OSError as error: print("old: reset")
    try:
        wire = http.client.HTTPSConnection("api.lab.test")
        wire.sock = connect()
        wire.request("GET", "/"); print("new:", wire.getresponse().status)
    except OSError as error: print("new: refused")
"""


def processes_of(cordon):
    mark = f"CORDON_HOME={cordon.home}\0".encode()
    pids = (entry for entry in os.listdir("/proc") if entry.isdigit())
    return {int(p): read_proc(p, "cmdline") for p in pids if mark in read_proc(p, "environ")}


def fetch(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/page", timeout=120) as response:
        return response.read()


def test_a_pause_leaves_no_process_and_a_wake_loses_nothing(cordon):
    box = cordon.create("nap")
    keeper = start_keeper(box)
    ended = box.do("exec", "--detach", "sh", "-c", "echo out; echo err >&2; exit 3")
    counter = box.do(
        "exec", "--detach", "sh", "-c", "i=0; while echo $((i += 1)); do sleep .05; done"
    )
    before, commands = change(box), cordon.listing("sandbox", "ps", "nap")
    vmm = vmm_of(*cordon.supervisors())

    box.do("pause")
    wait_for(lambda: not processes_of(cordon))
    assert not read_proc(vmm, "cmdline")
    assert box.row().items() >= {"state": "paused", "stopReason": "it was paused"}.items()
    box.do("pause")
    time.sleep(2)

    # A listing wakes it too, and so does a copy.
    assert cordon.listing("sandbox", "ps", "nap") == commands
    box.do("pause")
    cordon.ok("sandbox", "cp", "nap:file", "copied")
    assert box.row()["state"] == "running" and cordon.files("memory") == []
    assert abs(float(box.sh("date +%s.%N")) - time.time()) < 1.5
    assert sums(box) == before and box.do("logs", keeper) == "ready"
    done = cordon("sandbox", "logs", "nap", ended, "--follow")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"out\n", "err\n")
    numbers = box.do("logs", counter).split()
    assert numbers == [str(n + 1) for n in range(len(numbers))]
    assert wait_for(lambda: len(box.do("logs", counter).split()) > len(numbers))

    box.do("pause")
    box.do("stop")
    assert box.row()["state"] == "stopped" and cordon.files("memory") == []
    assert "not running" in cordon.refusal("sandbox", "pause", "nap")
    done = box("md5sum <file")
    assert (done.stdout[:32].decode(), done.stderr) == (before[-32:], "") and not has_keeper(box)


def test_pauses_change_neither_memory_nor_files(release):
    check_pause_cycles(release, 10)


def test_a_kill_during_a_pause_leaves_the_old_state_or_the_new(release):
    box, draws = release.create("victim"), random.Random(19)
    start_keeper(box)
    began = time.monotonic()
    box.do("pause")
    span = time.monotonic() - began
    outcomes = set()
    for turn in range(12):
        synced = sums(box)
        box.sh("sync")
        before = change(box)
        (supervisor,) = release.supervisors()
        victims = [os.pidfd_open(pid) for pid in (supervisor, vmm_of(supervisor))]
        with release.start("sandbox", "pause", "victim") as pausing:
            victims.append(os.pidfd_open(pausing.pid))
            # The first is killed before it has begun, and the last when it has finished.
            if turn == 11:
                pausing.wait()
            time.sleep(draws.uniform(0, span) if turn else 0)
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(victims[turn % 3], signal.SIGKILL)
        for victim in victims:
            os.close(victim)
        was_paused = pausing.returncode == 0
        wait_for(lambda: box("true").returncode == 0)
        outcomes.add(survived := has_keeper(box))
        assert survived or not was_paused
        if survived:
            assert sums(box) == before
        else:
            assert box.sh("md5sum <file")[:32] in (synced[-32:], before[-32:])
            box.sh("rm /tmp/ask /tmp/answer")
            start_keeper(box)
    assert outcomes == {True, False}


def test_the_network_works_on_with_todays_policy_and_secrets(cordon, lab):
    lab.admit(cordon)
    (cordon.folder / "policy.json").write_text(policy_text({"*.lab.test": [INJECT]}))
    box = cordon.create("net", "--policy", "policy.json")
    first = cordon.start("sandbox", "exec", "net", "python3", "-c", CLIENT)
    assert first.stdout.readline() == b"ready\n"
    box.do("pause")
    assert first.wait() == 125 and b"run: cordon sandbox attach" in first.stderr.read()

    lab.forget()
    words = ("sandbox", "attach", "net", "1")
    with cordon.start(*words, env={"TOKEN": "tok-rotated"}, bufsize=0) as again:
        again.stdin.write(b"\n")
        lines = [again.stdout.readline() for _ in range(3)]
        assert lines[::2] == [b"ready\n", b"new: 200\n"]
        assert lines[1] in (b"old: reset\n", b"old: b''\n")
        assert lab.headers_seen("authorization") == ["Bearer tok-rotated"]
        box.do("pause")

    (image,) = cordon.files("memory")
    for secret in (TOKEN, "tok-rotated"):
        assert subprocess.run(["grep", "-rqF", secret, image], check=False).returncode == 1
    box.do("policy", "--deny-all")
    assert box.row()["state"] == "paused"
    assert cordon.ok(*words, stdin=b"\n").endswith("new: refused")


def test_a_shell_goes_on_in_its_terminal(cordon):
    box = cordon.create("term")
    shell = Terminal(cordon, "sandbox", "shell", "term")
    shell.type("word=kept; echo set$?\r")
    shell.expect("set0")
    box.do("pause")
    assert shell.process.wait() == 125

    again = Terminal(cordon, "sandbox", "attach", "term", "1", "--tty")
    again.expect("set0")
    again.type("echo $word-$(tty); exit 7\r")
    again.expect("kept-/dev/pts/0")
    assert again.process.wait() == 7


def test_a_connection_to_a_published_port_wakes_it(cordon):
    policy = {"allow": {"api.lab.test": [INJECT]}}
    (cordon.folder / "policy.json").write_text(json.dumps(policy))
    box = cordon.create("web", "--policy", "policy.json", env={"TOKEN": TOKEN})
    box.sh("echo hello >page")
    box.do("exec", "--detach", "python3", "-m", "http.server", "8000")
    wait_for(lambda: box("curl -s localhost:8000").returncode == 0)
    address = box.do("publish", "0:8000")
    for _ in range(2):
        box.do("pause")
        ((pid, command),) = wait_for(
            lambda: len(found := processes_of(cordon)) == 1 and found
        ).items()
        assert command.startswith(b"cordon-service\0listen\0")
        assert TOKEN.encode() not in read_proc(pid, "environ")
        assert fetch(address) == b"hello\n"
        wait_for(lambda: box.row()["state"] == "running")

    # As after a restart of the host, when the next command brings the port back.
    box.do("pause")
    (pid,) = wait_for(lambda: len(found := processes_of(cordon)) == 1 and found)
    os.kill(pid, signal.SIGKILL)
    assert "TOKEN" in cordon.refusal("sandbox", "resume", "web")
    cordon.ok("sandbox", "resume", "web", env={"TOKEN": TOKEN})
    assert fetch(address) == b"hello\n"

    box.do("pause")
    box.do("rm")
    wait_for(lambda: not processes_of(cordon))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(address.split(":")[1])))


def test_it_pauses_by_itself_when_idle_but_not_at_work(cordon):
    box = cordon.create("idle", "--auto-pause", "--idle-timeout", "2s")
    box.do(
        "exec", "--detach", "bash", "-c", "while ((SECONDS < 6)); do :; done; touch done; sleep 1d"
    )
    wait_for(lambda: box.row()["state"] == "paused")
    assert box.row()["stopReason"] == "it was idle, and was paused"
    assert box.sh("ls done; pgrep -c sleep") == "done\n1"


def test_it_pauses_at_the_end_of_its_lifetime_and_no_timeout_passes_meanwhile(cordon):
    box = cordon.create("brief", "--auto-pause", "--lifetime", "3s")
    command = box.do("exec", "--detach", "--timeout", "7s", "sleep", "1d")
    wait_for(lambda: box.row()["state"] == "paused")
    assert "end of its lifetime, and was paused" in box.row()["stopReason"]
    time.sleep(5)
    assert cordon.listing("sandbox", "ps", "brief")[0]["state"] == "running"
    wait_for(lambda: cordon("sandbox", "logs", "brief", command, "--follow").returncode == 124)


def damage_state(image):
    (image / "state").chmod(0o600)
    with (image / "state").open("r+b") as file:
        file.seek(5000)
        byte = file.read(1)
        file.seek(5000)
        file.write(bytes([byte[0] ^ 1]))


def cut_memory(image):
    (image / "memory").chmod(0o600)
    os.truncate(image / "memory", 100 * MIB)


def touch_disk(image):
    os.utime(image.parents[1] / "disks" / image.name)


@only_on_qemu
def test_memory_that_cannot_be_restored_costs_no_file_and_is_reported(release):
    box = release.create("lossy")
    for spoil, cause in [
        (damage_state, "its files are damaged"),
        (cut_memory, "its files are damaged"),
        (touch_disk, "it was saved with another state of its disk"),
        (shutil.rmtree, "its saved memory has gone"),
    ]:
        # It is not synced, so only the pause can have written it.
        box.sh(f"echo '{cause}' >note; sleep 1d >/dev/null 2>&1 &")
        box.do("pause")
        spoil(*release.files("memory"))
        done = release("sandbox", "resume", "lossy", "--json")
        assert done.stderr.endswith(f"sandbox lossy {LOST}: {cause}\n")
        assert json.loads(done.stdout) == {"hasMemory": False, "memoryLoss": cause}
        assert box.sh("cat note; pgrep -c sleep; true") == f"{cause}\n0"
        assert release.files("memory") == []

    box.do("pause")
    assert json.loads(box.do("resume", "--json")) == {"hasMemory": True, "memoryLoss": None}

    # Nor does a copy get a memory that its disk no longer fits.
    box.sh("sleep 1d >/dev/null 2>&1 &")
    box.do("pause")
    touch_disk(*release.files("memory"))
    done = release("sandbox", "fork", "lossy", "twin", "--live")
    assert "files and no memory: it was saved with another state of its disk" in done.stderr
    assert release("sandbox", "exec", "twin", "pgrep", "sleep").returncode == 1


@only_on_qemu
def test_another_kernel_means_a_boot_and_a_copied_state_folder_does_not(release, installed):
    prefix = release.folder / "prefix"
    subprocess.run(["cp", "-a", installed, prefix], check=True)
    release.program = prefix / "bin/cordon"
    box = release.create("moved", env={"CORDON_COLD_BOOT": "1"})
    start_keeper(box)
    before = sums(box)
    box.do("pause")

    # As after a restart of the host: no process, no cache, and other numbers for the same files.
    subprocess.run(["cp", "-a", release.home, release.folder / "copy"], check=True)
    shutil.rmtree(release.home)
    (release.folder / "copy").rename(release.home)
    release.env["CORDON_CACHE"] = str(release.folder / "empty-cache")
    assert sums(box) == before

    box.do("pause")
    (kernel,) = prefix.rglob("cordon-kernel")
    os.utime(kernel)
    done = box("md5sum <file", env={"CORDON_COLD_BOOT": "1"})
    assert done.stderr.endswith(f"{LOST}: it was saved with another kernel\n")
    assert done.stdout[:32].decode() == before[-32:]


@only_on_qemu
def test_freed_memory_goes_back_to_the_host_and_is_not_saved(release):
    box = release.create("lean")
    (supervisor,) = release.supervisors()
    fill = "head -c 200M /dev/zero | tr '\\0' x >/dev/shm/big"
    box.sh(fill)
    full_mib = private_mib(supervisor)
    box.sh("rm /dev/shm/big")
    wait_for(lambda: private_mib(supervisor) < full_mib - 150)

    # Nor is what was freed just now, or the cache of a large file.
    box.sh(f"{fill}; cp /dev/shm/big big; rm /dev/shm/big")
    box.do("pause")
    # The kernel uses about 110 MiB by then, and free pages between its own are saved too.
    assert stored_mib(release.home / "memory") < 190
    assert box.sh("tr -d x <big | wc -c") == "0"


@only_on_qemu
def test_no_page_of_a_guest_is_merged_and_its_image_is_used_in_place(release):
    box = release.create("plain")
    (supervisor,) = release.supervisors()
    smaps = read_proc(vmm_of(supervisor), "smaps").decode()
    flags = [line.split()[1:] for line in smaps.splitlines() if line.startswith("VmFlags")]
    assert flags and not any("mg" in each for each in flags)

    cached = "awk '/^Cached/ { print $2 }' /proc/meminfo"
    before = int(box.sh(cached))
    box.sh("cat /usr/bin/python3 /usr/lib/x86_64-linux-gnu/libnode.so.* >/dev/null")
    assert int(box.sh(cached)) < before + 2048
