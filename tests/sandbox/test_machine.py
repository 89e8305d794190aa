"""What a machine is given, and how it starts and ends."""

import os
import re
import subprocess
import time

import pytest
from conftest import (
    MIB,
    SANITIZED,
    VMM,
    is_alive,
    only_emulated,
    only_on_qemu,
    read_proc,
    vmm_of,
    wait_for,
)


def test_exec_is_ephemeral(cordon):
    assert cordon("exec", "sh", "-c", "sudo touch /mark; exit 9").returncode == 9
    assert cordon.leftovers() == []
    assert cordon("exec", "test", "-e", "/mark").returncode == 1


def test_the_sizes_are_per_sandbox(cordon):
    script = "nproc; awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo; df -m --output=size ."
    cpus, memory, _, disk = cordon.ok("exec", "sh", "-c", script).split()
    assert cpus == "1" and 450 < int(memory) <= 512 and 7700 < int(disk) <= 8192
    flags = ("--cpus", "2", "--memory", "192M", "--disk", "32M")
    cpus, memory, _, disk = cordon.ok("exec", *flags, "sh", "-c", script).split()
    assert cpus == "2" and 120 < int(memory) <= 192 and 20 < int(disk) <= 32


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        (["--cpus", "33"], {}, "from 1 to 32 vCPUs"),
        (["--cpus", "0"], {}, "above zero"),
        (["--memory", "64M"], {}, "from 192M"),
        (["--memory", "100000G"], {}, "this host's"),
        (["--disk", "1025G"], {}, "to 1024G"),
        (["--memory", "1G", "--memory", "2G"], {}, "given twice"),
        (["--image", "nemo"], {}, 'no image "nemo"'),
        (["--image", "../x"], {}, "cannot open the image"),
        (["--image", "a/../x"], {}, "not an image reference"),
        (["--copy", "missing:/x"], {}, "cannot copy missing"),
        (["--copy", "nocolon"], {}, "SOURCE:DESTINATION"),
        ([], {"CORDON_ACCEL": "fast"}, "auto, kvm or tcg"),
        ([], {"CORDON_GUEST_TIMEOUT": "1m"}, "whole number of seconds"),
        ([], {f"CORDON_{VMM.upper()}": "no-vmm"}, "no-vmm is not installed"),
    ],
)
def test_what_cannot_be_booted(cordon, flags, env, message):
    assert message in cordon.refusal("exec", *flags, "true", env=env, code=125)


@only_emulated
def test_asking_for_kvm_refuses_a_sandbox_that_is_already_emulated(cordon):
    box = cordon.create("soft")
    assert box.row()["accel"] == "tcg"
    refusal = cordon.refusal(*box.words("true"), env={"CORDON_ACCEL": "kvm"}, code=125)
    assert "is running emulated" in refusal


def test_the_guest_has_no_network_device(cordon):
    script = "ls /sys/class/net; cat /sys/bus/virtio/devices/*/device"
    disk, serial, entropy, balloon, vsock = "0x0002", "0x0003", "0x0004", "0x0005", "0x0013"
    seen = cordon.ok("exec", "sh", "-c", script).split()
    others = {serial} if VMM == "qemu" else {entropy, vsock}
    assert set(seen) == {disk, balloon, *others, "dummy0", "lo"}


PROBE = "head -c 16 /dev/urandom | od -An -tx1 | tr -d ' '; cat /proc/sys/kernel/random/boot_id"


def check_clock(run):
    before = time.time()
    assert before - 1 < float(run("date +%s.%N")) < time.time() + 0.1


@only_on_qemu
def test_twenty_clones_share_one_template_and_no_randomness(release):
    script = f"{PROBE}; read -r line; echo $line"
    processes = [release.start("exec", "sh", "-c", script, bufsize=0) for _ in range(20)]
    words = [process.stdout.readline() for process in processes for _ in range(2)]
    assert len(set(words)) == 40
    maps = [read_proc(vmm_of(pid), "maps").decode() for pid in release.supervisors()]
    inodes = [
        re.search(r"(\d+) +\S+/templates/[0-9a-f]{64}/(?:base|memory)", text)[1] for text in maps
    ]
    assert len(inodes) == 20 and len(set(inodes)) == 1
    answers = [p.communicate(b"%d\n" % n)[0] for n, p in enumerate(processes)]
    assert answers == [b"%d\n" % n for n in range(20)]
    assert release.leftovers() == []


def test_a_clone_has_the_right_clock(cordon, cache):
    cordon.ok("exec", "true")
    time.sleep(3)
    box = cordon.create("late")
    check_clock(box.sh)


@only_on_qemu
def test_a_cold_boot(cordon, tmp_path):
    box = cordon.create("cold", env={"CORDON_COLD_BOOT": "1"})
    (supervisor,) = cordon.supervisors()
    assert b"\0-kernel\0" in read_proc(vmm_of(supervisor), "cmdline")
    check_clock(box.sh)


@only_on_qemu
def test_a_bad_template_means_a_cold_boot_and_a_second_means_a_pause(release, cache):
    templates = cache / "v1/templates"
    before = set(templates.glob("*"))

    def start():
        """What it has to say, and the templates that it leaves: a kernel's and an image's."""
        done = release("exec", "--memory", "200M", "echo", "works")
        assert (done.returncode, done.stdout) == (0, b"works\n"), done
        left = set(templates.glob("?" * 64)) - set(templates.glob("failed-*")) - before
        return done.stderr, sorted(left, key=lambda folder: (folder / "image").is_symlink())

    def empty(file, size):
        file.chmod(0o600)
        os.truncate(file, 0)
        os.truncate(file, size)

    said, both = start()
    kernels, images = both
    assert said == ""
    # An image's is only made again.
    empty(images / "state", 100)
    assert start() == ("", both) and (images / "state").stat().st_size > 100

    empty(kernels / "memory", 100)
    said, left = start()
    assert "booted cold, since no template could be restored" in said and not left
    assert start() == ("", both)

    # QEMU takes one that is whole, but a guest with no memory then dies.
    empty(kernels / "memory", (kernels / "memory").stat().st_size)
    said, left = start()
    assert "booted cold" in said and "none is tried" not in said and not left
    said, left = start()
    assert "none is tried for an hour" in said and not left

    (note,) = set(templates.glob("failed-*")) - before
    os.utime(note, (time.time() - 3700,) * 2)
    assert start() == ("", both)


def test_the_warm_pool(cordon):
    done = subprocess.run([SANITIZED / "test_warm_pool"], env=cordon.env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert cordon.ok("sandbox", "exec", "adopted", "cat", "note") == "kept"


def test_usage_is_what_the_guest_did(cordon):
    def usage(script):
        report = cordon("exec", "--usage", "sh", "-c", script).stderr
        found = re.fullmatch(
            r"cordon: used (\S+) s of CPU time and at most (\S+)M of memory\n", report
        )
        return float(found[1]), float(found[2])

    asleep = usage("sleep 4")
    busy = usage("head -c 150M /dev/zero >/dev/shm/x")
    assert 0 < asleep[0] < 4 and busy[0] > asleep[0] and busy[1] > asleep[1] + 140


def test_usage_adds_up_over_starts(cordon):
    box = cordon.create("counted")
    running = box.row()
    assert running["cpuMs"] > 0 and running["peakMemoryBytes"] > 20 * MIB
    box.do("stop")
    stopped = box.row()
    assert stopped["cpuMs"] >= running["cpuMs"] and stopped["stopReason"] == "it was stopped"
    box.sh("true")
    assert box.row()["cpuMs"] > stopped["cpuMs"]


def test_the_timeout_of_exec(cordon):
    done = cordon("exec", "--timeout", "1s", "sleep", "600")
    assert done.returncode == 124 and "timed out" in done.stderr and cordon.leftovers() == []


def test_a_lifetime_ends_a_busy_sandbox_and_keeps_its_files(cordon):
    box = cordon.create("short", "--lifetime", "6s")
    (supervisor,) = cordon.supervisors()
    vmm = vmm_of(supervisor)
    done = box("echo unsynced >note; sleep 600")
    assert done.returncode == 124 and "end of its lifetime" in done.stderr and not is_alive(vmm)
    assert box.sh("cat note; pgrep sleep || true") == "unsynced"


def test_an_idle_sandbox_stops_and_a_busy_one_does_not(cordon):
    box = cordon.create("lazy", "--idle-timeout", "2s")
    command = box.sh("echo unsynced >note; (sleep 600 &); sleep 4", "--detach")
    assert box.do("logs", command, "--follow") == ""
    box.sh("sleep 4; echo finished >>note", "--detach")
    wait_for(lambda: box.row().get("stopReason") == "it was idle")
    assert box.sh("cat note; pgrep sleep || true") == "unsynced\nfinished"


def test_a_program_can_reserve_more_than_the_machine_has(cordon):
    """As Chromium does, whose pages never load otherwise."""
    script = "import mmap; print(len(mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)))"
    assert cordon.ok("exec", "--", "python3", "-c", script) == str(1 << 30)
