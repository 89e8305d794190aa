"""A store that is lost, or older than the files beside it."""

import contextlib
import json
import shutil
import sqlite3
import subprocess

import pytest
from conftest import ROOT, Sandbox, is_alive, vmm_of, wait_for
from serving import Server

FOLDERS = ("disks", "snapshots", "images")


def lose_store(cordon):
    for path in cordon.home.glob("cordon.db*"):
        path.unlink()


def copy_store(source, target):
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


def back_up(cordon):
    copy_store(cordon.home / "cordon.db", cordon.folder / "backup.db")


def restore(cordon):
    lose_store(cordon)
    shutil.copy(cordon.folder / "backup.db", cordon.home / "cordon.db")


def run_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def stored(cordon):
    return [path for folder in FOLDERS for path in cordon.files(folder)]


def orphans(cordon):
    return cordon.listing("sandbox", "orphans")


def note_of(cordon, name):
    cordon.ok("sandbox", "cp", f"{name}:note", "note")
    return (cordon.folder / "note").read_text().strip()


def unpack_store_5(cordon):
    archive = ROOT / "tests/formats/store-5/home.tar.xz"
    subprocess.run(["tar", "-xf", archive, "--no-same-owner"], cwd=cordon.folder, check=True)


def test_without_its_store_everything_is_kept_and_can_be_adopted(cordon):
    box = cordon.create("dev", "--memory", "256M", "--allow", "api.test")
    box.sh("echo then >note")
    snapshot = box.do("snapshot")
    box.sh("echo now >note")
    log = cordon.home / "logs/dev.jsonl"
    log.write_text('{"v":1,"verdict":"deny"}\n')
    before = stored(cordon)
    vmm = vmm_of(*cordon.supervisors())
    lose_store(cordon)

    done = cordon("sandbox", "ls", "--json")
    assert json.loads(done.stdout) == {"sandboxes": []}
    assert "no record of 1 disk and 1 snapshot, which are kept" in done.stderr
    assert stored(cordon) == before and is_alive(vmm)
    assert [(it["kind"], it["state"], it["sandbox"], it["image"]) for it in orphans(cordon)] == [
        ("disk", "running", "dev", "base"),
        ("snapshot", "stopped", "dev", "base"),
    ]

    cordon.ok("sandbox", "adopt", "--all")
    assert "no record" not in cordon("sandbox", "ls").stderr
    assert box.row()["memoryBytes"] == 256 << 20 and json.loads(box.do("policy")) == "deny-all"
    assert cordon.listing("sandbox", "network", "dev")[0]["verdict"] == "deny"
    assert [it["id"] for it in cordon.listing("sandbox", "snapshots", "dev")] == [snapshot]
    assert box.sh("cat note") == "now"
    box.do("reset", "--to", snapshot)
    assert box.sh("cat note") == "then"


def test_a_store_from_before_a_reset(cordon):
    box = cordon.create("dev", "--allow", "api.test")
    back_up(cordon)
    box.do("reset")
    box.sh("echo after the reset >note")
    box.do("stop")
    box.do("fork", "twin")
    restore(cordon)

    ids = {it["sandbox"]: it["id"] for it in orphans(cordon)}
    assert f"cordon sandbox adopt {ids['dev']}\n" in cordon.refusal(*box.words("true"), code=125)
    cordon.ok("sandbox", "adopt", ids["dev"])
    assert box.sh("cat note") == "after the reset"
    assert "api.test" in box.do("policy")

    assert "has a disk of its own" in cordon.refusal("sandbox", "adopt", ids["twin"], "dev")
    for action in (["adopt"], ["rm", "--orphan"]):
        assert "there is no orphan" in cordon.refusal("sandbox", *action, ids["dev"])
    cordon.ok("sandbox", "rm", "--orphan", ids["twin"])
    assert [path.name for path in cordon.files("disks")] == [ids["dev"]]


def test_removing_a_running_orphan_leaves_nothing(cordon):
    cordon.create("dev")
    log = cordon.home / "logs/dev.jsonl"
    log.touch()
    lose_store(cordon)
    (orphan,) = orphans(cordon)
    cordon.ok("sandbox", "rm", "--orphan", orphan["id"])
    wait_for(lambda: not cordon.supervisors())
    assert cordon.leftovers() == [] and not log.exists()


def test_an_image_stays_for_as_long_as_an_orphan_needs_it(cordon):
    box = cordon.create("known")
    box.do("stop")
    back_up(cordon)
    box.do("fork", "later")
    restore(cordon)
    box.do("rm")
    (orphan,) = orphans(cordon)
    assert [path.name for path in cordon.files("images")] == [orphan["imageDigest"]]
    cordon.ok("sandbox", "rm", "--orphan", orphan["id"])
    assert stored(cordon) == []


def test_what_a_crash_leaves_between_a_row_and_its_file(cordon):
    unpack_store_5(cordon)
    cordon.ok("sandbox", "ls")
    before = stored(cordon)
    (snapshot,) = cordon.files("snapshots")
    first, second = cordon.files("disks")
    first.rename(first.with_suffix(".draft"))
    second.with_suffix(".draft").write_text("from a backup that was made during its creation")
    (cordon.home / "disks/0123456789abcdef.draft").touch()
    run_sql(cordon.home / "cordon.db", "DELETE FROM snapshots")
    run_sql(cordon.home / "cordon.db", f"INSERT INTO deletions VALUES ('disks', '{second.name}')")

    assert orphans(cordon) == []
    assert stored(cordon) == [path for path in before if path != snapshot]
    assert second.stat().st_size == 8 << 30
    assert run_sql(cordon.home / "cordon.db", "SELECT * FROM deletions") == []


def test_the_files_of_store_5_get_labels(cordon):
    unpack_store_5(cordon)
    assert orphans(cordon) == []
    lose_store(cordon)
    assert sorted((it["kind"], it.get("tenant", "")) for it in orphans(cordon)) == [
        ("disk", ""),
        ("disk", "acme"),
        ("snapshot", ""),
    ]
    assert "cordon key create --tenant acme" in cordon("sandbox", "adopt", "--all").stderr
    (tenants,) = orphans(cordon)
    cordon.ok("sandbox", "adopt", tenants["id"], "mine")
    assert sorted(it["name"] for it in cordon.listing("sandbox", "ls")) == ["mine", "old"]


def test_the_image_of_a_file_without_a_label_is_found_among_several(cordon):
    box = cordon.create("dev")
    box.sh("echo on base >note")
    box.do("stop")
    (base_disk,) = cordon.files("disks")
    lose_store(cordon)
    shutil.rmtree(cordon.home / "labels")
    unpack_store_5(cordon)
    lose_store(cordon)
    assert len(cordon.files("images")) == 2

    cordon.ok("sandbox", "adopt", "--all")
    images = {it["name"]: it["image"] for it in cordon.listing("sandbox", "ls")}
    assert images.pop(base_disk.name) == "base"
    assert list(images.values()) == ["e59d2e09f5eb"] * 2
    assert note_of(cordon, base_disk.name) == "on base"
    assert note_of(cordon, next(iter(images))) == "on the disk"
    (snapshot,) = cordon.listing("sandbox", "snapshots")
    cordon.create("then", "--from", snapshot["id"])
    assert note_of(cordon, "then") == "in the snapshot"


def test_where_two_images_fit_the_operator_chooses(cordon):
    unpack_store_5(cordon)
    lose_store(cordon)
    (image,) = cordon.files("images")
    subprocess.run(["cp", image, image.with_name("f" * 64)], check=True)
    first, *others = (it["id"] for it in orphans(cordon))
    said = cordon.refusal("sandbox", "adopt", first, "old")
    assert "--image" in said and image.name[:12] in said and "f" * 12 in said
    cordon.ok("sandbox", "adopt", first, "old", "--image", image.name[:12])
    assert Sandbox(cordon, "old").row()["imageDigest"] == image.name
    for other in others:
        cordon.ok("sandbox", "rm", "--orphan", other)
    assert cordon.files("images") == [image]


def serve(cordon, pool=0):
    return Server(cordon, "--allow-emulation", f"--pool={pool}")


def run_in(server, answer, script):
    path = f"/v2/sandboxes/sessions/{answer['session']['id']}/cmd"
    order = {"command": "sh", "args": ["-c", script], "wait": True, "logs": True}
    return "".join(line["data"] for line in server.ok("POST", path, order)[1:-1]).strip()


@pytest.mark.parametrize("moment", ["warm", "being created", "not persistent"])
def test_a_server_with_a_store_from_before_a_sandbox_was_to_be_kept(cordon, moment):
    with serve(cordon, pool=int(moment == "warm")) as server:
        keys = {("agent", "acme"): server.key()}
        if moment == "warm":
            wait_for(lambda: server.metric("warm_machines"))
            back_up(cordon)
        settings = {"name": "dev", "persistent": moment != "not persistent"}
        answer = server.ok("POST", "/v3/sandboxes", settings)
        if moment != "warm":
            back_up(cordon)
        if moment == "being created":
            run_sql(cordon.folder / "backup.db", "UPDATE sandboxes SET session = NULL")
        server.ok("PATCH", "/v2/sandboxes/dev", {"persistent": True})
        run_in(server, answer, "echo kept >note")
        server.ok("POST", f"/v2/sandboxes/sessions/{answer['session']['id']}/stop")
    wait_for(lambda: not cordon.supervisors())
    restore(cordon)

    with serve(cordon) as server:
        server.keys = keys
        unsettled = "SELECT 1 FROM sandboxes WHERE is_active"
        wait_for(lambda: not run_sql(cordon.home / "cordon.db", unsettled))
        disks = [orphan for orphan in orphans(cordon) if orphan["kind"] == "disk"]
        assert len(disks) == (moment != "not persistent")
        cordon.ok("sandbox", "adopt", "--all")
        answer = server.get("/v2/sandboxes/dev?resume=true")
        assert run_in(server, answer, "cat note") == "kept"
        server.ok("DELETE", "/v2/sandboxes/dev")
