"""A stop at which the guest's files were not written is never reported as a success."""

import os
import signal

import pytest
from conftest import is_alive, vmm_of, wait_for

LOST = "files that were not synced may be lost"
# The disk's own file system is out of any path's reach, but the agent has it open.
BREAK_DISK = """
import fcntl, glob, os, struct
EXT4_IOC_SHUTDOWN, NOLOGFLUSH = 0x8004587D, 2
(disk,) = (path for path in glob.glob("/proc/1/fd/*") if os.path.isdir(f"{path}/files"))
open("/workspace/note", "w").write("unsaved")
fcntl.ioctl(os.open(disk, os.O_RDONLY), EXT4_IOC_SHUTDOWN, struct.pack("I", NOLOGFLUSH))
"""


def break_disk(box):
    box.post("/cmd", {"command": "python3", "args": ["-c", BREAK_DISK], "sudo": True, "wait": True})


def kill(cordon, role):
    wait_for(lambda: len(cordon.supervisors()) == 1)
    (supervisor,) = cordon.supervisors()
    os.kill(supervisor if role == "supervisor" else vmm_of(supervisor), signal.SIGKILL)
    wait_for(lambda: not is_alive(supervisor))


def test_a_stop_a_snapshot_and_a_fork_that_cannot_write_the_files(server):
    box = server.create()
    break_disk(box)
    for _ in range(2):
        said = box.refusal("/stop")
        assert said.startswith("409 files_not_saved") and LOST in said
    session = box.get()["session"]
    assert (session["status"], session["filesMayBeLost"]) == ("stopped", True)

    box.resume()
    stopped = box.post("/stop")
    assert "filesMayBeLost" not in stopped["session"]
    server.ok("DELETE", f"/v2/sandboxes/snapshots/{stopped['snapshot']['id']}")

    box.resume()
    break_disk(box)
    assert server.refusal("POST", f"{box.path}/fork", {}).startswith("409 files_not_saved")
    said = box.refusal("/snapshot", {})
    assert said.startswith("409 files_not_saved") and "no snapshot was made" in said
    assert server.get("/v2/sandboxes/snapshots")["snapshots"] == []


@pytest.mark.parametrize("role", ["supervisor", "vmm"])
def test_a_stop_that_comes_after_a_crash(server, role):
    box = server.create()
    kill(server.cordon, role)
    said = box.refusal("/stop")
    assert said.startswith("409 files_not_saved") and "killed" in said


def test_files_that_were_not_to_be_kept_are_no_loss(server):
    box = server.create(persistent=False)
    kill(server.cordon, "vmm")
    assert box.post("/stop")["session"]["status"] == "stopped"


def test_the_commands_say_so_until_the_next_clean_stop(cordon):
    box = cordon.create("hit")
    kill(cordon, "supervisor")
    assert LOST in cordon.refusal("sandbox", "stop", "hit")
    for words in (["snapshot", "hit"], ["fork", "hit", "twin"]):
        done = cordon("sandbox", *words)
        assert done.returncode == 0 and LOST in done.stderr
    box.sh("true")
    for action in ("stop", "stop", "snapshot"):
        done = cordon("sandbox", action, "hit")
        assert (done.returncode, done.stderr) == (0, "")
