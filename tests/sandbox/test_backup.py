"""A backup of sandboxes that are at work, and its restore on a machine that has nothing."""

import shutil

import pytest
from conftest import Cordon, Sandbox, wait_for
from served import ServedLab

# Each file is whole before the next is begun, and none is synced.
WRITER = """mkdir w; cd w; for ((n = 1; ; n++)); do
  head -c 20000 /dev/urandom >$n.part; sha1sum <$n.part >$n.sum; mv $n.part $n; echo $n >../n.new
  mv ../n.new ../n; sleep 0.02; done"""
VERIFIER = """cd w; for n in $(seq $(cat ../n)); do sha1sum <$n | cmp - $n.sum || exit; done
  cat ../n"""
# The agent's own freeze then fails. It has the disk's file system open.
FREEZE_DISK = """
import fcntl, glob, os
FIFREEZE = 0xC0045877
(disk,) = (path for path in glob.glob("/proc/1/fd/*") if os.path.isdir(f"{path}/files"))
fcntl.ioctl(os.open(disk, os.O_RDONLY), FIFREEZE, 0)
"""


@pytest.fixture
def new_machine(cordon):
    folder = cordon.folder / "new"
    folder.mkdir()
    new = Cordon(cordon.program, folder, folder / "cache")
    yield new
    new.tidy()
    shutil.rmtree(folder)


def test_sandboxes_that_are_writing_come_back_stopped_with_their_files(cordon, lab, new_machine):
    with ServedLab(lab, cordon) as server:
        held_rule = [{"match": {"method": ["POST"]}, "approval": True}]
        server.limit({"api.lab.test": held_rule})
        box = server.create(
            networkPolicy={"allow": ["api.lab.test"]}, env={"WORD": "sealed"}, timeout=600000
        )
        box.start(WRITER)
        box.start("curl -d x https://api.lab.test/pay")
        (held,) = wait_for(lambda: cordon.listing("approvals", "ls"))
        written = int(wait_for(lambda: box.sh("cat n 2>/dev/null")))
        snapshot = cordon.ok("sandbox", "snapshot", cordon.listing("sandbox", "ls")[0]["name"])
        logs = {path.name for path in cordon.files("logs")}

        cordon.ok("check")
        cordon.ok("backup", new_machine.folder / "backup.tar")
        at_end = int(box.sh("cat n"))
        wait_for(lambda: int(box.sh("cat n")) > at_end)
        server.clear()
    assert (new_machine.folder / "backup.tar").stat().st_size < 2 << 30

    done = new_machine("restore", "backup.tar")
    assert done.returncode == 0 and "may lack" not in done.stderr and "fault" not in done.stderr
    (new_machine.folder / "backup.tar").unlink()
    new_machine.ok("check")
    assert logs and {path.name for path in new_machine.files("logs")} == logs
    assert [it["id"] for it in new_machine.listing("sandbox", "snapshots")] == [snapshot]
    (request,) = new_machine.listing("approvals", "ls", "--all")
    assert (request["id"], request["state"]) == (held["id"], "withdrawn")

    with ServedLab(lab, new_machine) as restored:
        restored.keys, box.server = server.keys, restored
        session = box.get()["session"]
        assert session["status"] == "stopped" and "filesMayBeLost" not in session
        box.resume()
        assert written <= int(box.sh(VERIFIER)) <= at_end
        assert box.sh("echo $WORD") == "sealed"
        restored.clear()


def test_a_guest_that_will_not_be_frozen_is_paused(cordon, new_machine):
    box = cordon.create("odd")
    box.sh("echo synced >note; sync")
    box.sh(f"exec python3 -c '{FREEZE_DISK}'", "--user", "root")
    done = cordon("backup", new_machine.folder / "backup.tar")
    assert done.returncode == 0 and "copy of sandbox odd may lack files" in done.stderr, done
    assert box.sh("echo awake") == "awake"

    assert "sandbox odd may lack files" in new_machine("restore", "backup.tar").stderr
    assert "may be lost" in new_machine.refusal("sandbox", "stop", "odd")
    assert Sandbox(new_machine, "odd").sh("cat note") == "synced"
