"""Volumes: one writer or many readers, and files that outlive both."""

import os
import signal

import pytest
from conftest import VMM, Cordon, Sandbox, only_on_qemu, wait_for


def volume(cordon):
    (row,) = cordon.listing("volume", "ls")
    return row


def test_one_writer_or_many_readers(cordon):
    cordon.ok("volume", "create", "data", "--size", "64M")
    assert "already" in cordon.refusal("volume", "create", "data")
    writer = cordon.create("writer", "--volume", "data:/mnt/deep/data")
    assert writer.sh("cd /mnt/deep/data; ls -A; echo one >note; stat -c %u .") == "1000"
    assert "No space left" in writer("head -c 70M /dev/zero >/mnt/deep/data/big").stderr
    writer.sh("rm /mnt/deep/data/big")

    # A pause keeps it, since the saved memory has its files open.
    for action in ("resume", "pause"):
        writer.do(action)
        assert volume(cordon)["writer"] == "writer"
        for mode in ("", ":ro"):
            refusal = cordon.refusal("sandbox", "create", "other", "--volume", f"data:/data{mode}")
            assert "sandbox writer has it for writing" in refusal
        assert "is using volume" in cordon.refusal("volume", "rm", "data")
    assert "one writer" in cordon.refusal("sandbox", "fork", "writer", "twin", "--live")
    assert "files only" in cordon.refusal("sandbox", "snapshot", "writer", "--live", code=2)
    writer.sh("echo two >>/mnt/deep/data/note")
    writer.do("stop")
    # Firecracker's disks never shrink.
    assert VMM != "qemu" or volume(cordon)["storedBytes"] < 16 << 20

    reader = cordon.create("reader", "--volume", "data:/data:ro")
    reader.do("fork", "twin", "--live")
    assert volume(cordon)["readers"] == ["reader", "twin"]
    assert Sandbox(cordon, "twin").sh("cat /data/note") == "one\ntwo"
    assert "has it for reading" in cordon.refusal("sandbox", "resume", "writer")

    # It is the host that refuses, whatever root does in the guest.
    (file,) = cordon.files("volumes")
    before = file.read_bytes()
    assert "Read-only" in reader("touch /data/new").stderr
    raw = "blockdev --setrw /dev/vdc; dd if=/dev/zero of=/dev/vdc bs=4k count=9 oflag=direct"
    assert reader(raw, "--user", "root").returncode != 0
    assert file.read_bytes() == before and not file.stat().st_mode & 0o222

    reader.do("rm")
    cordon.ok("sandbox", "rm", "twin")
    cordon.ok("volume", "rm", "data")
    assert cordon.files("volumes") == []
    assert "which has been removed" in cordon.refusal("sandbox", "resume", "writer", code=2)


@only_on_qemu
def test_a_reader_gets_what_a_writer_had_synced_when_it_crashed(cordon):
    cordon.ok("volume", "create", "data")
    writer = cordon.create("writer", "--volume", "data:/data")
    writer.sh("echo synced >/data/note; sync /data/note")
    os.kill(*cordon.supervisors(), signal.SIGKILL)
    wait_for(lambda: not cordon.supervisors())
    assert cordon.create("reader", "--volume", "data:/data:ro").sh("cat /data/note") == "synced"


@pytest.mark.parametrize(
    ("mounts", "problem"),
    [
        (["data"], "is not NAME:PATH"),
        (["data:/a:rx"], "is not NAME:PATH"),
        (["data:relative"], "absolute and plain"),
        (["data:/"], "absolute and plain"),
        (["data:/a/../proc"], "absolute and plain"),
        (["data:/proc/x"], "mounted in /proc"),
        (["data:/a", "data:/b"], "mounted twice"),
        ([f"data:/{n}" for n in range(5)], "can mount 4 volumes"),
    ],
)
def test_a_mount_that_is_wrong(cordon, mounts, problem):
    cordon.ok("volume", "create", "data")
    flags = [word for mount in mounts for word in ("--volume", mount)]
    assert problem in cordon.refusal("sandbox", "create", "box", *flags, code=2)


def test_a_volume_is_in_a_backup_and_outlives_its_store(cordon):
    for name in ("outer", "inner"):
        cordon.ok("volume", "create", name)
    box = cordon.create("box", "--volume", "inner:/data/inner", "--volume", "outer:/data")
    box.sh("echo unsynced >/data/inner/note")
    cordon.ok("backup", "all.tar")
    (cordon.folder / "new").mkdir()
    restored = Cordon(cordon.program, cordon.folder / "new", cordon.env["CORDON_CACHE"])
    try:
        restored.ok("restore", cordon.folder / "all.tar")
        assert Sandbox(restored, "box").sh("cat /data/inner/note") == "unsynced"
    finally:
        restored.tidy()

    box.do("rm")
    for file in cordon.home.glob("cordon.db*"):
        file.unlink()
    assert [row["kind"] for row in cordon.listing("sandbox", "orphans")] == ["volume"] * 2
    cordon.ok("sandbox", "adopt", "--all")
    assert cordon.create("next", "--volume", "inner:/v:ro").sh("cat /v/note") == "unsynced"


def test_a_reset_to_a_live_snapshot_takes_no_volume(cordon):
    cordon.ok("volume", "create", "data")
    snapshot = cordon.create("plain").do("snapshot", "--live")
    idle = cordon.create("idle", "--volume", "data:/data")
    idle.do("stop")
    cordon.create("busy", "--volume", "data:/data")
    assert "only the files" in cordon("sandbox", "reset", "idle", "--to", snapshot).stderr
    assert (idle.row()["state"], volume(cordon)["writer"]) == ("stopped", "busy")
    idle.do("rm")
