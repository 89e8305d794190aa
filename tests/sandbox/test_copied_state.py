"""A copy of a state folder has the ids of the original's machines, and no power over them."""

import fcntl
import json
import os
import subprocess

import pytest
from conftest import is_alive, vmm_of
from test_orphans import copy_store


@pytest.mark.parametrize("flag", ["-a", "-al"])
def test_a_copy_of_the_state_leaves_the_originals_machine_alone(cordon, flag):
    box = cordon.create("dev")
    (supervisor,) = cordon.supervisors()
    vmm = vmm_of(supervisor)
    (folder,) = cordon.files("run")
    # An empty folder stands in for its cgroup, which this host may not delegate.
    group = cordon.folder / "group"
    group.mkdir()
    note = folder / f"cgroup-{folder.stat().st_dev:x}-{folder.stat().st_ino:x}"
    note.unlink(missing_ok=True)
    note.symlink_to(group)
    copy = cordon.folder / "copy"
    subprocess.run(["cp", flag, cordon.home, copy], check=True)
    for path in copy.glob("cordon.db*"):
        path.unlink()
    copy_store(cordon.home / "cordon.db", copy / "cordon.db")
    in_copy = {"env": {"CORDON_HOME": str(copy)}}

    # While another command has the copied folder's lock, no sweep removes the socket there.
    lock = os.open(copy / "run" / folder.name, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    (row,) = json.loads(cordon.ok("sandbox", "ls", "--json", **in_copy))["sandboxes"]
    os.close(lock)
    assert row["state"] == "stopped"
    cordon.ok("sandbox", "rm", "dev", **in_copy)
    assert list(copy.glob("run/*")) == list(copy.glob("disks/*")) == []
    assert is_alive(vmm) and group.exists() and box.sh("echo alive") == "alive"
    box.do("stop")
    assert not group.exists()


def test_only_the_strays_of_this_state_are_killed(cordon):
    folder = cordon.home / "run/0123456789abcdef"
    folder.mkdir(parents=True)
    device, inode = folder.stat().st_dev, folder.stat().st_ino
    names = [f"cordon-vmm-{folder.name}-{device:x}-{number:x}" for number in (inode, inode + 1)]
    ours, theirs = (subprocess.Popen([name, "600"], executable="sleep") for name in names)
    with ours, theirs:
        cordon.ok("sandbox", "ls")
        endings = ours.poll(), theirs.poll()
        ours.kill()
        theirs.kill()
    assert endings == (-9, None)
