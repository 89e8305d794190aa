"""Named sandboxes, their snapshots, and the ways back."""

import json
import subprocess
import time

import pytest
from conftest import MIB, ROOT, Sandbox, only_on_qemu, wait_for
from serving import Server


def snapshot_ids(cordon):
    return [row["id"] for row in cordon.listing("sandbox", "snapshots")]


def test_files_outlast_a_stop_and_processes_do_not(cordon):
    box = cordon.create("kept")
    box.sh("echo mine >note; sudo rm /usr/bin/curl; sudo mv /usr/share/misc /misc; (sleep 600 &)")
    box.do("stop")
    box.do("stop")
    assert box.row()["state"] == "stopped" and cordon.files("run") == []
    assert "is stopped" in cordon.refusal("sandbox", "ps", "kept")
    assert box.sh("cat note; ls -d /misc /usr/bin/curl 2>/dev/null; ! pgrep sleep") == "mine\n/misc"
    assert box.row()["state"] == "running"


def test_commands_that_come_together_share_one_start(cordon):
    box = cordon.create("shared")
    box.do("stop")
    starts = [cordon.start(*box.words("cat /proc/sys/kernel/random/boot_id")) for _ in range(4)]
    assert len({process.communicate()[0] for process in starts}) == 1
    assert [process.returncode for process in starts] == [0] * 4


def test_snapshots_forks_and_resets(cordon):
    box = cordon.create("first", "--disk", "100G")
    command = box.sh("echo one >note; while :; do date >>log; sleep 0.1; done", "--detach")
    wait_for(lambda: box("test -s log").returncode == 0)
    live = box.do("snapshot")
    box.sh("echo two >note")
    box.do("fork", "twin")
    assert [
        r["state"] for r in cordon.listing("sandbox", "ps", "first") if r["id"] == int(command)
    ] == ["running"]
    before = time.time()
    assert float(box.sh("date +%s.%N; echo three >note")) > before - 1
    box.do("stop")
    still = box.do("snapshot")

    twin = Sandbox(cordon, "twin")
    assert twin.sh("cat note; echo twin >note") == "two"
    assert cordon.create("child", "--from", live).sh("cat note") == "one"
    assert box.sh("cat note") == "three"
    box.do("reset", "--to", live)
    assert box.sh("cat note") == "one"
    box.do("reset")
    assert box.sh("ls") == ""
    box.do("reset", "--to", still)
    assert box.sh("cat note") == "three"

    assert len(cordon.files("disks")) == 3
    for file in cordon.files("disks") + cordon.files("snapshots"):
        assert file.stat().st_blocks * 512 < 40 * MIB
    assert {file.stat().st_size for file in cordon.files("snapshots")} == {100 << 30}


@only_on_qemu
def test_deleted_files_take_no_room_in_a_snapshot(cordon):
    box = cordon.create("trimmed")
    box.sh("yes | head -c 20M >big")
    box.do("snapshot")
    box.sh("rm big")
    box.do("snapshot")
    full, emptied = (row["storedBytes"] for row in cordon.listing("sandbox", "snapshots"))
    assert emptied < 4 * MIB < 20 * MIB < full


def test_keep_last_and_expiry_spare_an_origin(cordon):
    box = cordon.create("few", "--keep-last", "2", "--disk", "32M")
    box.do("stop")
    origin = box.do("snapshot")
    box.do("reset", "--to", origin)
    ids = [box.do("snapshot") for _ in range(3)]
    assert snapshot_ids(cordon) == [origin, *ids[1:]]
    assert "came from snapshot" in cordon.refusal("sandbox", "rm", "--snapshot", origin)
    box.do("reset")
    assert snapshot_ids(cordon) == ids[1:]

    brief = box.do("snapshot", "--expiry", "2s")
    wait_for(lambda: snapshot_ids(cordon) == ids[2:])
    assert [file.name for file in cordon.files("snapshots")] == ids[2:]
    assert "may have expired" in cordon.refusal("sandbox", "reset", "few", "--to", brief)


def test_snapshots_go_with_their_sandbox_unless_kept(cordon):
    gone, kept = cordon.create("gone"), cordon.create("kept")
    kept.sh("echo kept >note")
    gone.do("snapshot")
    snapshot = kept.do("snapshot")
    gone.do("rm")
    kept.do("rm", "--keep-snapshots")
    assert snapshot_ids(cordon) == [snapshot]
    assert cordon.create("kept", "--from", snapshot).sh("cat note") == "kept"


def test_a_maximum_age_forces_a_reset(cordon):
    parent = cordon.create("parent")
    parent.sh("echo clean >note")
    origin = parent.do("snapshot")
    box = cordon.create("aging", "--from", origin, "--max-age", "8s")
    done = box("echo drifted >note; cat note; sleep 600")
    assert (done.returncode, done.stdout) == (124, b"drifted\n")
    done = box("cat note")
    assert done.stdout == b"clean\n"
    assert f"reached its maximum age, and was reset to snapshot {origin}" in done.stderr


def damage(path):
    with path.open("r+b") as file:
        file.write(b"\xff" * 8192)


def test_a_disk_that_does_not_boot_is_reported_and_left_alone(cordon):
    box = cordon.create("sick", "--disk", "32M")
    box.sh("echo good >note")
    good, bad = box.do("snapshot"), box.do("snapshot")
    damage(cordon.home / "snapshots" / bad)
    assert f"snapshot {bad} does not boot" in cordon.refusal(
        "sandbox", "create", "x", "--from", bad
    )

    box.do("reset", "--to", bad)
    (disk,) = cordon.files("disks")
    before = disk.read_bytes()
    for _ in range(2):
        message = cordon.refusal(*box.words("true"), code=125)
        assert "does not boot" in message and f"cordon sandbox reset sick --to {good}\n" in message
    assert cordon.files("disks") == [disk] and disk.read_bytes() == before

    cordon.ok("sandbox", "rm", "--snapshot", box.do("snapshot"))
    box.do("reset", "--to", good)
    cordon.ok("sandbox", "rm", "--snapshot", bad)
    assert box.sh("cat note") == "good"
    box.do("stop")
    cordon.files("disks")[0].unlink()
    assert f"--to {good}\n" in cordon.refusal(*box.words("true"), code=125)


@pytest.mark.parametrize("name", ["", "../up", "a b", "é", ".hidden", "a:b", "n" * 64])
def test_what_is_not_a_name(cordon, name):
    assert "is not a name" in cordon.refusal("sandbox", "create", name, code=2)


def test_a_name_is_taken_once(cordon):
    racers = [cordon.start("sandbox", "create", "n" * 63) for _ in range(2)]
    errors = sorted(process.communicate()[1].count(b"already a sandbox") for process in racers)
    assert errors == [0, 1] and len(cordon.files("disks")) == 1
    assert "already" in cordon.refusal("sandbox", "fork", "n" * 63, "n" * 63)


def test_a_long_path_to_the_home(cordon):
    cordon.home = cordon.folder / ("é long " * 20) / "home"
    cordon.env["CORDON_HOME"] = str(cordon.home)
    assert cordon.create("far").sh("echo near") == "near"


def test_the_first_stored_formats_still_open(cordon):
    fixtures = ROOT / "tests/formats/v2"
    subprocess.run(
        ["tar", "-xf", fixtures / "home.tar.xz", "--no-same-owner"], cwd=cordon.folder, check=True
    )
    cordon.ok("sandbox", "cp", "old:note", "now")
    (snapshot,) = snapshot_ids(cordon)
    cordon.ok("sandbox", "reset", "old", "--to", snapshot)
    cordon.ok("sandbox", "cp", "old:note", "then")
    cordon.ok("sandbox", "cp", "old:/etc/motd", "image")
    texts = [(cordon.folder / name).read_text() for name in ("now", "then", "image")]
    assert texts == ["on the disk\n", "in the snapshot\n", "in the image\n"]


def test_a_stored_policy_log_and_approval_still_open(cordon):
    archive = ROOT / "tests/formats/v3/home.tar.xz"
    subprocess.run(["tar", "-xf", archive, "--no-same-owner"], cwd=cordon.folder, check=True)
    (snapshot,) = snapshot_ids(cordon)
    for box in (Sandbox(cordon, "old"), cordon.create("new", "--from", snapshot)):
        (rule,) = json.loads(box.do("policy"))["allow"]["api.test"]
        assert rule == {"approval": True, "transform": [{"headers": {"x-key": {"redacted": True}}}]}
    (approval,) = cordon.listing("approvals", "ls", "--all")
    assert [approval[key] for key in ("url", "body", "state", "note")] == [
        "http://api.test/pay",
        "id=7",
        "denied",
        "not today",
    ]
    assert cordon.listing("sandbox", "network", "old")[-1]["verdict"] == "deny"


def test_the_sandboxes_of_store_5_still_open(cordon):
    archive = ROOT / "tests/formats/store-5/home.tar.xz"
    subprocess.run(["tar", "-xf", archive, "--no-same-owner"], cwd=cordon.folder, check=True)
    (snapshot,) = snapshot_ids(cordon)
    cordon.create("then", "--from", snapshot)
    texts = {}
    for sandbox in cordon.listing("sandbox", "ls"):
        cordon.ok("sandbox", "cp", f"{sandbox['name']}:note", "note")
        texts[sandbox["name"][:4]] = (cordon.folder / "note").read_text()
    assert texts == {"old": "on the disk\n", "sbx_": "on the disk\n", "then": "in the snapshot\n"}


def test_a_servers_home_still_opens(cordon):
    fixtures = ROOT / "tests/formats/v4"
    subprocess.run(
        ["tar", "-xf", fixtures / "home.tar.xz", "--no-same-owner"], cwd=cordon.folder, check=True
    )
    keys = json.loads((fixtures / "keys.json").read_text())
    with Server(cordon, "--tools", fixtures / "tools.json", "--allow-emulation", "--pool=0") as it:
        it.keys = {(role, "acme"): key for role, key in keys.items()}
        assert it.refusal("GET", "/v1/tenant", role="revoked").startswith("401")
        assert it.get("/v1/tenant")["quotas"]["runs"] == 3
        assert json.loads(it.cli("tenant", "policy", "acme"))["allow"] == {"*.old.test": []}
        assert it.get("/v1/audit", role="admin")["entries"][0]["action"] == "tenant.set"

        (approval,) = it.get("/v1/approvals")["approvals"]
        it.decide(approval, role="admin")
        assert it.finish({"id": approval["runId"]})["value"] == [["before"], [7]]

        (snapshot,) = it.get("/v2/sandboxes/snapshots")["snapshots"]
        source = {"type": "snapshot", "snapshotId": snapshot["id"]}
        old, new = (
            it.get("/v2/sandboxes/old?resume=true"),
            it.ok("POST", "/v3/sandboxes", {"source": source}),
        )
        assert old["sandbox"]["tags"] == {"kept": "yes"}
        for box in (old, new):
            assert box["sandbox"]["networkPolicy"]["allowedDomains"] == ["api.old.test"]
            path = f"/v2/sandboxes/sessions/{box['session']['id']}/fs/read"
            assert it.request("POST", path, {"path": "note"}).text == "on the disk\n"
            it.ok("DELETE", f"/v2/sandboxes/{box['sandbox']['name']}")
