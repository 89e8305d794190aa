"""Each check of `cordon check` passes on a sound state folder, and finds its own kind of fault."""

import json
import os
import shutil
import subprocess

import pytest
from conftest import ROOT
from state_folder import StateFolder, digest_of, write_disk

CHECKS = ["database", "references", "files", "sealed", "ledgers", "orphans", "permissions"]
LAST_PART = "part = (SELECT max(part) FROM ledger)"


@pytest.fixture
def state(sanitized):
    state = StateFolder(sanitized)
    state.disk, state.snapshot = state.add_sandbox("dev"), state.add_snapshot(sandbox="dev")
    sanitized.tool("look")
    sanitized.tool("pay", approval=True)
    sanitized.run("await look(1); await pay(1)")
    return state


def faults_of(cordon):
    done = cordon("check", "--json")
    report = json.loads(done.stdout)
    assert [check["name"] for check in report["checks"]] == CHECKS
    faults = {it["name"]: it["faults"] for it in report["checks"] if it["status"] == "failed"}
    assert (done.returncode, report["ok"], done.stderr) == (bool(faults), not faults, "")
    return faults


def everything_in(folder):
    return {path: path.is_file() and digest_of(path) for path in folder.rglob("*")}


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def damage_index(state):
    ((page,),) = state.sql("SELECT rootpage FROM sqlite_schema WHERE name = 'snapshots_by_image'")
    overwrite(state.path / "cordon.db", page * 4096 - 20, b"x" * 8)


def sql(statement):
    return lambda state: state.sql(statement)


def image_of(state):
    return state.path / "images" / state.image


DAMAGE = [
    ("database", "snapshots_by_image", damage_index),
    ("database", "not a database", lambda it: overwrite(it.path / "cordon.db", 0, b"junk")),
    ("database", "later Cordon", sql("PRAGMA user_version = 999")),
    ("database", "table deliveries is missing", sql("DROP TABLE deliveries")),
    ("references", "row of sandboxes", sql("UPDATE snapshots SET sandbox = 'gone'")),
    ("references", "key for handles", sql("DELETE FROM secrets")),
    ("files", "of sandbox dev is missing", lambda it: it.disk.unlink()),
    ("files", "has 4096 bytes", lambda it: os.truncate(it.snapshot, 4096)),
    ("files", "is missing", lambda it: image_of(it).unlink()),
    ("files", "that digest", lambda it: overwrite(image_of(it), 9000, b"x")),
    ("sealed", "another policy.key", lambda it: overwrite(it.path / "policy.key", 0, bytes(32))),
    ("sealed", "No such file", lambda it: (it.path / "policy.key").unlink()),
    ("sealed", "of sandbox dev", sql("UPDATE sandboxes SET environment = x'636470315f00'")),
    ("ledgers", "is missing", sql("DELETE FROM ledger")),
    ("ledgers", "lost part", sql("DELETE FROM ledger WHERE part = 1")),
    ("ledgers", "does not end where", sql(f"DELETE FROM ledger WHERE {LAST_PART}")),
    ("ledgers", "is damaged", sql(f"UPDATE ledger SET bytes = x'ff' WHERE {LAST_PART}")),
    ("ledgers", "another run's", sql("UPDATE runs SET ledger = zeroblob(16)")),
    ("orphans", "has no row", lambda it: write_disk(it.path / "disks/0123456789abcdef")),
    ("orphans", "has no row", lambda it: write_disk(it.path / "snapshots/0123456789abcdef")),
    ("permissions", "policy.key is open", lambda it: (it.path / "policy.key").chmod(0o640)),
    ("permissions", "disks is open", lambda it: (it.path / "disks").chmod(0o755)),
    ("permissions", "can write", lambda it: it.path.chmod(0o777)),
]
if os.geteuid() == 0:
    DAMAGE.append(("permissions", "belongs to user", lambda it: shutil.chown(it.disk, "daemon")))


def test_each_fault_is_found_by_its_own_check_alone(state):
    sound = state.cordon.folder / "sound"
    subprocess.run(["cp", "-a", state.path, sound], check=True)
    for name, words, damage in DAMAGE:
        damage(state)
        faults = faults_of(state.cordon)
        assert list(faults) == [name] and words in faults[name][0], (name, words, faults)
        shutil.rmtree(state.path)
        subprocess.run(["cp", "-a", sound, state.path], check=True)
    assert faults_of(state.cordon) == {}


def test_what_is_being_created_or_deleted_is_no_fault_and_stays(state):
    state.disk.rename(state.disk.with_suffix(".draft"))
    write_disk(state.path / "disks/0123456789abcdef.draft")
    state.sql("DELETE FROM snapshots")
    before = everything_in(state.path)
    done = state.cordon("check")
    assert (done.returncode, done.stdout.split()) == (0, [w for it in CHECKS for w in (it, "ok")])
    assert everything_in(state.path) == before


def test_the_log_of_a_server_that_was_killed_is_read_and_left(state, serve):
    server = serve()
    server.run("await pay(2)")
    assert faults_of(state.cordon) == {}
    server.kill()
    files = [state.path / "cordon.db", state.path / "cordon.db-wal"]
    before = [file.read_bytes() for file in files]
    assert faults_of(state.cordon) == {} and [file.read_bytes() for file in files] == before
    server.start()


def test_a_person_is_told_what_has_failed_and_what_was_skipped(state):
    damage_index(state)
    done = state.cordon("check")
    assert done.returncode == 1 and done.stdout.startswith("database     failed\n  ")
    assert "ledgers      skipped\n" in done.stdout


def test_a_folder_without_a_store_is_refused(sanitized):
    assert "No such file" in sanitized.refusal("check", code=1)
    assert list((sanitized.folder / "home").iterdir()) == []


@pytest.mark.parametrize("fixture", ["v2", "v3", "v4", "store-5"])
def test_an_earlier_store_is_checked_and_not_migrated(sanitized, fixture):
    archive = ROOT / "tests/formats" / fixture / "home.tar.xz"
    subprocess.run(["tar", "-xf", archive, "--no-same-owner"], cwd=sanitized.folder, check=True)
    before = everything_in(sanitized.folder)
    assert faults_of(sanitized) == {}
    assert everything_in(sanitized.folder) == before
