"""kill -9 of each process, and a full disk."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import (
    IS_ROOT,
    MIB,
    VMM,
    Sandbox,
    children,
    is_alive,
    only_on_qemu,
    read_proc,
    vmm_of,
    wait_for,
)
from serving import Server


def victim(cordon, cli, role):
    (supervisor,) = cordon.supervisors()
    everyone = {"cli": cli.pid, "supervisor": supervisor}
    everyone |= {"keeper": children(supervisor)[0], "vmm": vmm_of(supervisor)}
    return everyone[role], everyone.values()


@pytest.mark.parametrize("role", ["cli", "supervisor", "keeper", "vmm"])
def test_killing_a_part_of_exec(cordon, role):
    with cordon.start("exec", "sh", "-c", "echo; sleep 600") as cli:
        cli.stdout.readline()
        pid, everyone = victim(cordon, cli, role)
        os.kill(pid, signal.SIGKILL)
        stderr = cli.communicate()[1].decode()
    if role != "cli":
        cause = "its supervisor has gone" if role == "supervisor" else "killed by SIGKILL"
        assert cli.returncode == 125 and cause in stderr
    wait_for(lambda: not any(map(is_alive, everyone)))
    cordon.ok("sandbox", "ls")
    assert cordon.leftovers() == []


@pytest.mark.parametrize("role", ["supervisor", "vmm"])
def test_killing_a_part_of_a_named_sandbox(cordon, role):
    box = cordon.create("hit")
    box.sh("echo one >note")
    snapshot = box.do("snapshot")
    with box.start("echo two >note; sync; echo; while :; do date >>log; done") as cli:
        cli.stdout.readline()
        pid, everyone = victim(cordon, cli, role)
        os.kill(pid, signal.SIGKILL)
        assert cli.wait() == 125
    assert "killed" in box.row()["stopReason"]
    assert box.sh("cat note") == "two"
    wait_for(lambda: not any(map(is_alive, everyone)))
    box.do("reset", "--to", snapshot)
    assert box.sh("cat note") == "one"


def jails_named(machine):
    mark = f"cordon-vmm-{machine}-".encode()
    return [p.name for p in Path("/proc").glob("[0-9]*") if mark in read_proc(p.name, "cmdline")]


@pytest.mark.parametrize("delay_ms", [0, 1, 3, 6, 12, 25, 100])
def test_killing_a_supervisor_while_its_jail_is_set_up(release, delay_ms):
    def has_keeper():
        return any(b"--unshare" in read_proc(pid, "cmdline") for pid in children(supervisor))

    with release.start("exec", "true") as cli:
        (supervisor,) = wait_for(release.supervisors)
        machine = read_proc(supervisor, "cmdline").split(b"\0")[1].decode()
        while is_alive(supervisor) and not has_keeper():
            pass
        time.sleep(delay_ms / 1000)
        os.kill(supervisor, signal.SIGKILL)
        assert cli.wait() == 125
    wait_for(lambda: release("sandbox", "ls") and not release.leftovers())
    assert jails_named(machine) == []


def is_copying(cordon, count):
    """A snapshot's draft is empty until its guest is frozen."""
    return sum(file.stat().st_size > 0 for file in cordon.files("snapshots")) == count


def test_killing_the_cli_during_a_snapshot(cordon):
    box = cordon.create("frozen")
    box.sh("echo one >note")
    finished = box.do("snapshot")
    (cordon.folder / "big").write_bytes(b"x" * (100 * MIB))
    cordon.ok("sandbox", "cp", "big", "frozen:")
    with cordon.start("sandbox", "snapshot", "frozen") as cli:
        while cli.poll() is None and not is_copying(cordon, 2):
            pass
        cli.send_signal(signal.SIGSTOP)
        assert len(cordon.files("snapshots")) == 2
        assert [row["id"] for row in cordon.listing("sandbox", "snapshots")] == [finished]
        assert len(cordon.files("snapshots")) == 2
        time.sleep(3)
        cli.kill()
    before = time.time()
    assert float(box.sh("echo thawed >note && sync && date +%s")) > before - 2
    assert [file.name for file in cordon.files("snapshots")] == [finished]
    assert cordon.create("back", "--from", finished).sh("cat note") == "one"


def test_a_snapshot_fails_if_its_sandbox_ends_during_the_copy(cordon):
    cordon.create("brief")
    (cordon.folder / "big").write_bytes(b"x" * (100 * MIB))
    cordon.ok("sandbox", "cp", "big", "brief:")
    with cordon.start("sandbox", "snapshot", "brief") as cli:
        while cli.poll() is None and not is_copying(cordon, 1):
            pass
        cli.send_signal(signal.SIGSTOP)
        (supervisor,) = cordon.supervisors()
        os.kill(supervisor, signal.SIGTERM)
        wait_for(lambda: not is_alive(supervisor))
        cli.send_signal(signal.SIGCONT)
        assert b"got SIGTERM" in cli.communicate()[1] and cli.returncode == 1
    assert cordon.files("snapshots") == []


def family_of(pid):
    return [pid, *(member for child in children(pid) for member in family_of(child))]


def test_a_host_that_shuts_down_loses_no_file(cordon):
    box = cordon.create("busy")
    box.sh("sudo sysctl -q vm.dirty_writeback_centisecs=0; echo important >note")
    (supervisor,) = cordon.supervisors()
    processes = family_of(supervisor)
    # As systemd does to whatever is left.
    for number in (signal.SIGSTOP, signal.SIGTERM, signal.SIGHUP, signal.SIGCONT):
        for pid in processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    wait_for(lambda: not any(map(is_alive, processes)))
    assert box.row()["stopReason"] == "its supervisor got SIGTERM"
    assert box.sh("cat note") == "important"


@pytest.fixture
def small_disk(release):
    """Makes the home's disks and snapshots 48 MiB in all, in a mount namespace of its own."""
    home = release.home
    home.mkdir()
    mount = ["--dev-bind", "/", "/", "--size", str(48 * MIB), "--tmpfs", home]
    (release.folder / "pins").mkdir()
    mount += ["--bind", release.folder / "pins", home / "images"]
    with subprocess.Popen(
        ["bwrap", *mount, "sh", "-c", "echo $$; read -r line"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        pid = int(holder.stdout.readline())
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        release.prefix = ["nsenter", f"--target={pid}", "--mount", *user]
        release.home = Path(f"/proc/{pid}/root{home}")
        yield release
        release.tidy()
        release.prefix, release.home = [], home


@only_on_qemu
def test_a_full_disk_on_the_host(small_disk):
    cordon = small_disk
    box = cordon.create("greedy")
    box.sh("echo one >note")
    finished = box.do("snapshot")
    box.sh("yes | head -c 25M >big")
    assert "No space left" in cordon.refusal("sandbox", "snapshot", "greedy")
    assert "No space left" in cordon.refusal("sandbox", "fork", "greedy", "twin")
    assert [file.name for file in cordon.files("snapshots")] == [finished]

    done = box("yes | dd of=bigger bs=1M iflag=fullblock oflag=direct")
    assert done.returncode == 125 and "the host's disk is full" in done.stderr
    box.do("rm", "--keep-snapshots")
    cordon.create("back", "--from", finished)
    assert Sandbox(cordon, "back").sh("cat note") == "one"


@only_on_qemu
def test_a_pause_that_finds_the_disk_full_leaves_it_running(small_disk):
    box = small_disk.create("large")
    box.sh("sleep 1d >/dev/null 2>&1 &")
    for words in (["pause", "large"], ["fork", "large", "twin", "--live"]):
        assert "No space left" in small_disk.refusal("sandbox", *words)
        assert small_disk.files("memory") == [] and box.row()["state"] == "running"
        assert box.sh("echo on >note; sync; pgrep -c sleep") == "1"


def test_a_backup_does_not_take_the_last_of_the_hosts_disk(small_disk):
    box = small_disk.create("large")
    box.sh("yes | head -c 25M >big")
    words, nowhere = ("backup", "-"), {"stdout": subprocess.DEVNULL}
    with small_disk.start(*words, **nowhere) as backup:
        assert b"sandbox large: its copy needs" in backup.stderr.read() and backup.wait() == 1

    assert box.sh("echo on >note; sync; cat note") == "on"
    box.do("reset")
    with small_disk.start(*words, **nowhere) as backup:
        assert b"backed up" in backup.stderr.read() and backup.wait() == 0


def test_an_answer_that_the_hosts_disk_has_no_room_for_is_still_sent(small_disk):
    tools = small_disk.folder / "tools.json"
    tools.write_text('{"tools": {"pay": {"command": ["true"], "approval": true}}}')
    # Each character is stored twice and sent as six, which is more than the disk's 48 MiB.
    source = "await Promise.all([1, 2, 3, 4, 5, 6, 7].map(n => pay('\\x7f'.repeat(1e6))))"
    with Server(small_disk, "--tools", tools, "--pool", "0") as server:
        approvals = server.run(source)["approvals"]
    assert [approval["arguments"] for approval in approvals] == [["\x7f" * 10**6]] * 7


def test_a_stop_that_cannot_write_the_files_says_so(small_disk):
    box = small_disk.create("unlucky")
    # Nothing may be written before the stop: not by age, by amount, or by one disk's share.
    box.sh(
        "set -e; echo 30 | sudo tee /sys/block/vdb/bdi/min_ratio; sudo sysctl -q"
        " vm.dirty_writeback_centisecs=0 vm.dirty_ratio=90 vm.dirty_background_ratio=80"
    )
    box.sh("yes | head -c 60M >big")
    cause = "disk is full" if VMM == "qemu" else "Input/output error"
    said = small_disk.refusal("sandbox", "stop", "unlucky")
    assert f"{cause} (files that were not synced may be lost)" in said
    assert "may be lost" in box.row()["stopReason"]
