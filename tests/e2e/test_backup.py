"""The file that `cordon backup` writes, and what `cordon restore` takes and refuses."""

import contextlib
import io
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import tarfile
import threading
import time
from pathlib import Path

import pytest
from conftest import ROOT, state_of, wait_for
from state_folder import StateFolder, digest_of, write_disk

HEADER = "cordon-backup.json"


@pytest.fixture
def state(sanitized):
    state = StateFolder(sanitized)
    state.disk, state.snapshot = state.add_sandbox("dev"), state.add_snapshot(sandbox="dev")
    (state.path / "logs/dev.jsonl").write_text('{"v":1}\n')
    (state.path / "logs/exec@0123456789abcdef.jsonl").touch()
    state.new = sanitized.folder / "new"
    state.elsewhere = {"CORDON_HOME": str(state.new), "CORDON_CACHE": f"{state.new}-cache"}
    return state


def back_up(state, name="backup.tar", *flags):
    done = state.cordon("backup", name, *flags)
    assert (done.returncode, done.stdout) == (0, ""), done
    return state.cordon.folder / name


def restore(state, name="backup.tar"):
    done = state.cordon("restore", name, env=state.elsewhere)
    assert (done.returncode, done.stdout) == (0, ""), done
    return done.stderr


def refusal(state, name="backup.tar"):
    done = state.cordon("restore", name, env=state.elsewhere)
    assert (done.returncode, list(state.new.iterdir())) == (1, []), done
    return done.stderr.split("\n")[-2]


def is_sound(state):
    return state.cordon("check", env=state.elsewhere).returncode == 0


def test_a_backup_is_a_private_sparse_tar_that_restores(state):
    done = state.cordon("backup", "backup.tar", umask=0)
    assert "backing up" in done.stderr and "backed up" in done.stderr
    info = (state.cordon.folder / "backup.tar").stat()
    assert info.st_mode & 0o777 == 0o600 and info.st_size < 1 << 20
    assert "has a fault" not in restore(state)
    assert state.contents(state.new) == state.contents() and len(state.contents()) == 6
    assert (state.new / "disks" / state.disk.name).stat().st_blocks < 100
    assert is_sound(state)

    subprocess.run("mkdir t && tar -xf backup.tar -C t", shell=True, cwd=state.cordon.folder)
    assert state.contents(state.cordon.folder / "t") == state.contents()


def test_through_a_pipe(state):
    writer = state.cordon.start("backup", "-")
    reader = state.cordon.start("restore", "-", env=state.elsewhere, stdin=writer.stdout)
    with writer, reader:
        assert (reader.wait(120), writer.wait(120)) == (0, 0)
    assert state.contents(state.new) == state.contents()

    with open(state.cordon.folder / "out", "wb") as out:
        os.fchmod(out.fileno(), 0o644)
        assert state.cordon("backup", "-", stdout=out).returncode == 0
        assert os.fstat(out.fileno()).st_mode & 0o777 == 0o600


def test_an_earlier_backup_is_replaced_only_on_request_and_only_by_a_whole_one(state):
    old = state.cordon.folder / "backup.tar"
    old.write_text("old")
    assert "--force" in state.cordon.refusal("backup", "backup.tar", code=1)
    assert "not a regular file" in state.cordon.refusal("backup", "--force", "home", code=1)

    assert state.cordon("tenant", "ls", env=state.elsewhere).returncode == 0
    for words in [("backup", "--force", old), ("usage", "--csv")]:
        assert str(state.new) in state.cordon.refusal(*words, env=state.elsewhere, code=1)
    assert old.read_text() == "old"
    assert tarfile.is_tarfile(back_up(state, "backup.tar", "--force"))


def test_a_write_that_fails_leaves_nothing(state):
    names = set(os.listdir(state.cordon.folder))
    with open("/dev/full", "wb") as full:
        done = state.cordon("backup", "-", stdout=full)
    assert done.returncode == 1 and "No space left" in done.stderr

    # The limit is above the size of the store, and below that of a disk.
    limited = {"prefix": ("prlimit", "--fsize=1000000")}
    done = state.cordon("backup", "backup.tar", **limited)
    assert done.returncode == 1 and "File too large" in done.stderr
    assert set(os.listdir(state.cordon.folder)) == names and not list(state.path.rglob("*.draft"))

    done = state.cordon("restore", back_up(state), env=state.elsewhere, **limited)
    assert done.returncode == 1 and "File too large" in done.stderr
    assert list(state.new.iterdir()) == []


def test_nothing_is_backed_up_from_a_missing_or_damaged_store(state):
    assert "No such file" in state.cordon.refusal("backup", "b", env=state.elsewhere, code=1)
    state.sql("DROP TRIGGER audit_is_kept")
    assert "audit_is_kept is missing" in state.cordon.refusal("backup", "b", code=1)
    assert not (state.cordon.folder / "b").exists()


def test_files_that_are_deleted_while_a_backup_is_written_are_in_it(state):
    with state.disk.open("r+b") as disk:
        disk.seek(1 << 20)
        disk.write(os.urandom(4 << 20))
    before = state.contents()
    with state.cordon.start("backup", "-", encoding=None, bufsize=0) as writer:
        start = writer.stdout.read(512)
        for words in (["--snapshot", state.snapshot.name], ["dev"]):
            assert state.cordon("sandbox", "rm", *words).returncode == 0
        assert not state.disk.exists() and not state.snapshot.exists()
        state.cordon.write("backup.tar", start + writer.stdout.readall())
    restore(state)
    assert state.contents(state.new) == before and is_sound(state)


def open_snapshots(process):
    names = []
    for link in Path(f"/proc/{process.pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            names.append(os.readlink(link).rpartition("/snapshots/")[2])
    return [name for name in names if name.startswith("ffff")]


def stop_among_snapshots(state, words, last):
    """Stops a command that has listed them, and has opened some but not the last."""
    while True:
        process = state.cordon.start(*words)
        while process.poll() is None:
            process.send_signal(signal.SIGSTOP)
            while state_of(process.pid) not in "TZX":
                pass
            names = open_snapshots(process)
            if last in names:
                break
            if names:
                return process
            process.send_signal(signal.SIGCONT)
            time.sleep(0.0005)
        process.kill()
        process.communicate()


@pytest.mark.parametrize("words", [("backup", "--force", "backup.tar"), ("check",)])
def test_files_that_go_between_their_listing_and_their_opening(state, words):
    ids = [f"ffff{number:012x}" for number in range(900)]
    columns = "image, image_name, disk_bytes, stored_bytes, created_ms, expires_ms"
    copies = f"SELECT value, {columns} FROM snapshots, json_each(?)"
    state.sql(f"INSERT INTO snapshots (id, {columns}) {copies}", json.dumps(ids))
    for id in ids:
        os.link(state.snapshot, state.snapshot.with_name(id))

    with stop_among_snapshots(state, words, ids[-1]) as process:
        try:
            state.sql("DELETE FROM snapshots WHERE id GLOB 'ffff*'")
            for id in ids:
                state.snapshot.with_name(id).unlink()
        finally:
            process.send_signal(signal.SIGCONT)
        assert process.communicate(timeout=120) and process.returncode == 0
    if words[0] == "backup":
        # The sweep removes the draft of any that was killed on the way here.
        assert state.cordon("sandbox", "ls").returncode == 0
        restore(state)
        assert state.contents(state.new) == state.contents() and is_sound(state)


def test_rows_and_files_agree_while_both_come_and_go(state):
    is_over = threading.Event()

    def churn():
        while not is_over.is_set():
            snapshot = state.add_snapshot()
            state.sql("DELETE FROM snapshots WHERE id = ?", snapshot.name)
            snapshot.unlink()
            state.sql("DELETE FROM deletions")

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for _ in range(2):
            assert state.cordon("check").returncode == 0
            back_up(state, "backup.tar", "--force")
            restore(state)
            assert is_sound(state)
            shutil.rmtree(state.new)
        assert thread.is_alive()
    finally:
        is_over.set()
        thread.join()


def test_what_was_under_way_has_ended(state):
    started = {"created_ms": 1000, "started_ms": 2000, "timeout_ms": 1 << 50}
    state.add_sandbox("up", tenant="acme", session="ses_1", is_active=1, has_lost_writes=1)
    state.insert("sessions", id="ses_1", tenant="acme", sandbox="up", sandbox_name="up", **started)
    state.add_sandbox("half", tenant="acme", is_active=1)
    state.add_sandbox("scratch", tenant="acme", session="ses_2", is_active=1)
    state.sql("UPDATE sandboxes SET name = 'mcp:1' WHERE id = 'scratch'")
    state.insert("approvals", id="a", kind="request", state="pending", expires_ms=1 << 60)
    state.insert("deliveries", approval="a", tenant="acme")
    state.insert("deletions", folder="disks", file="../../policy.json")
    write_disk(state.path / "disks/0123456789abcdef")
    assert "orphans are not in the backup" in state.cordon("backup", "backup.tar").stderr
    with tarfile.open(state.cordon.folder / "backup.tar") as tar:
        backup_ms = json.load(tar.extractfile(HEADER))["createdAtMs"]

    said = restore(state)
    assert "are stopped: 1" in said and "withdrawn: 1" in said and is_sound(state)
    # Its row says that it was running, and it had no machine: so that had crashed.
    assert "sandbox up may lack files" in said
    state.path = state.new
    rows = state.sql("SELECT id, is_active, has_lost_writes FROM sandboxes ORDER BY id")
    assert rows == [("dev", 0, 0), ("up", 0, 1)]
    assert state.sql("SELECT stopped_ms FROM sessions") == [(backup_ms,)]
    assert state.sql("SELECT state, decided_ms FROM approvals") == [("withdrawn", backup_ms)]
    assert state.sql("SELECT * FROM deliveries") == state.sql("SELECT * FROM deletions") == []


def test_only_an_empty_state_folder_is_filled(state, serve):
    back_up(state)
    before = state.contents()
    assert "is not empty" in state.cordon.refusal("restore", "backup.tar", code=1)
    state.sql("DELETE FROM snapshots")
    serve()
    assert "a server is using" in state.cordon.refusal("restore", "backup.tar", code=1)
    assert state.disk.exists() and state.contents()["policy.key"] == before["policy.key"]
    (state.new / "lost+found").mkdir(parents=True)
    restore(state)


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes a second user")
def test_another_users_state_folder_is_refused(state):
    back_up(state)
    state.new.mkdir()
    shutil.chown(state.new, "daemon")
    assert "restore as that user" in refusal(state)


def test_nothing_starts_on_a_restore_that_was_killed_and_the_next_one_works(state):
    whole = back_up(state).read_bytes()
    with state.cordon.start("restore", "-", env=state.elsewhere, encoding=None) as process:
        process.stdin.write(whole[: whole.index(b"lost-writes")])
        process.stdin.flush()
        wait_for(lambda: list(state.new.glob("snapshots/*")))
        again = state.cordon.refusal("restore", "backup.tar", env=state.elsewhere, code=1)
        assert "another restore" in again
        process.kill()
    for words in (["serve", "--listen", "127.0.0.1:0"], ["sandbox", "ls"], ["runs"]):
        done = state.cordon(*words, env=state.elsewhere)
        assert done.returncode != 0 and "not a database" in done.stderr
    assert "was cut off" in state.cordon("check", env=state.elsewhere).stdout
    restore(state)
    assert state.contents(state.new) == state.contents() and is_sound(state)


def test_a_backup_that_is_cut_short_or_altered_is_refused(state):
    whole = back_up(state).read_bytes()
    with tarfile.open(state.cordon.folder / "backup.tar") as tar:
        members = [(it.offset, it.offset_data, it.size) for it in tar]
    cuts = [at for offset, data, _ in members for at in (offset, data)]
    for cut in [*cuts, members[-1][1] + members[-1][2] - 1]:
        refusal(state, state.cordon.write("bad.tar", whole[:cut]))
    for at in [whole.rindex(b"DATA"), *(data + 30 for _, data, size in members if size > 30)]:
        altered = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        refusal(state, state.cordon.write("bad.tar", altered))
    assert "not a backup" in refusal(state, "policy.json")


class Forger:
    """Makes backups whose checksums are right."""

    def __init__(self, state):
        self.state, self.folder = state, state.cordon.folder / "unpacked"
        self.folder.mkdir()
        subprocess.run(["tar", "-xf", back_up(state), "-C", self.folder], check=True)
        lines = (self.folder / "checksums").read_text().splitlines()
        self.names = [line.split()[1] for line in lines]

    def pack(self, names=None, last=()):
        names = names or self.names
        sums = "".join(f"{digest_of(self.folder / name)} {name}\n" for name in names)
        (self.folder / "checksums").write_text(sums)
        words = ["tar", "--format=pax", "--hard-dereference", "-cSf", "../forged.tar"]
        subprocess.run([*words, *names, "checksums", *last], cwd=self.folder, check=True)
        return "forged.tar"

    def with_member(self, name, **attributes):
        with tarfile.open(self.folder / "../forged.tar", "w") as tar:
            tar.add(self.folder / HEADER, HEADER)
            member = tarfile.TarInfo(name)
            for key, value in attributes.items():
                setattr(member, key, value)
            tar.addfile(member, io.BytesIO(bytes(member.size)))
        return "forged.tar"

    def with_store(self, script):
        path = self.folder / "cordon.db"
        original = path.read_bytes()
        with contextlib.closing(sqlite3.connect(path)) as store:
            store.executescript(script)
        name = self.pack()
        path.write_bytes(original)
        return name


def test_only_what_a_backup_holds_is_unpacked(state):
    forger, outside = Forger(state), state.cordon.folder / "outside"
    for name in ("../outside", str(outside), "logs/../../outside", "disks/x", "cordon.db-wal"):
        assert "does not belong" in refusal(state, forger.with_member(name))
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE, tarfile.DIRTYPE):
        link = forger.with_member("policy.key", type=kind, linkname=str(outside))
        assert "not a regular file" in refusal(state, link)
    assert "too large" in refusal(state, forger.with_member("policy.key", size=33))
    assert not outside.exists()

    names = forger.names
    for changed, words in [
        (names[1:], "has no header"),
        ([*names[:2], *names[1:]], "policy.key twice"),
        ([HEADER, *names], "out of its place"),
        ([name for name in names if name != "cordon.db"], "has no store"),
    ]:
        assert words in refusal(state, forger.pack(changed))
    assert "goes on after" in refusal(state, forger.pack(last=["policy.key"]))
    restore(state, forger.pack())
    assert state.contents(state.new) == state.contents()


def test_a_later_version_and_a_hostile_store_are_refused(state):
    forger = Forger(state)
    undo = "CREATE TRIGGER undo AFTER INSERT ON restores BEGIN DELETE FROM restores; END"
    for script, words in [
        ("PRAGMA user_version = 999", "needs a later Cordon"),
        ("PRAGMA application_id = 1", "not a Cordon store"),
        ("UPDATE sandboxes SET disk = '../../policy.json'", "not valid"),
        ("UPDATE sandboxes SET id = '../../x'", "not valid"),
        ("UPDATE snapshots SET image = image || '/../x'", "not valid"),
        (undo, "trigger undo is not Cordon's"),
    ]:
        assert words in refusal(state, forger.with_store(script))
    (forger.folder / HEADER).write_text('{"v": 2}')
    assert "version 2, and needs a later Cordon" in refusal(state, forger.pack())


def test_a_fault_of_the_original_is_reported_and_costs_nothing_else(state):
    (state.path / "policy.key").unlink()
    back_up(state)
    assert "has a fault: the ceiling of tenant acme does not open" in restore(state)
    assert state.contents(state.new) == state.contents()


def test_a_lost_file_costs_neither_the_rest_nor_the_last_backup_that_has_it(state):
    earlier = back_up(state).read_bytes()
    state.snapshot.unlink()
    (state.path / "images" / state.image).write_text("damaged")
    for _ in range(2):
        done = state.cordon("backup", "backup.tar", "--force")
        assert done.returncode == 3 and done.stderr.count("a file is left out") == 2, done
    first, _ = state.cordon.folder.glob("backup.tar.*.incomplete")
    assert (state.cordon.folder / "backup.tar").read_bytes() == earlier

    said = restore(state, first)
    assert f"has a fault: snapshots/{state.snapshot.name} is missing" in said
    assert f"has a fault: images/{state.image} is missing" in said
    (state.path / "images" / state.image).unlink()
    assert state.contents(state.new) == state.contents()


def test_a_tenant_is_not_charged_for_files_that_only_the_restore_has_kept(state):
    running = {"tenant": "acme", "is_active": 1, "stored_bytes": 7}
    state.add_sandbox("brief", session="ses_1", is_persistent=0, **running)
    state.add_sandbox("lasting", session="ses_2", is_persistent=1, **running)
    (state.path / "logs/lasting.jsonl").write_text("\n" * 10**6)
    restore(state, back_up(state))
    state.path = state.new
    sizes = dict(state.sql("SELECT id, stored_bytes FROM sandboxes WHERE tenant = 'acme'"))
    assert sizes["brief"] == 0 and sizes["lasting"] > 10**6 + 5000
    assert state.sql("SELECT sum(bytes) FROM storage_changes") == [(sizes["lasting"],)]


def test_a_backup_of_an_earlier_store_is_migrated(state):
    forger = Forger(state)
    fixture = ROOT / "tests/formats/store-5/home.tar.xz"
    subprocess.run(["tar", "-xf", fixture, "--no-same-owner", "-C", forger.folder], check=True)
    old = forger.folder / "home"
    names = [str(path.relative_to(old)) for path in old.rglob("*") if path.is_file()]
    for name in names:
        (old / name).rename(forger.folder / name)
    assert "unfinished runs" in restore(state, forger.pack([HEADER, *names, "lost-writes"]))
    assert is_sound(state)


def test_an_earlier_store_is_not_migrated_by_its_backup(sanitized):
    fixture = ROOT / "tests/formats/store-5/home.tar.xz"
    subprocess.run(["tar", "-xf", fixture, "--no-same-owner"], cwd=sanitized.folder, check=True)
    store = sanitized.folder / "home/cordon.db"
    before = store.read_bytes()
    done = sanitized("backup", "backup.tar")
    assert done.returncode == 1 and "cp -a" in done.stderr and store.read_bytes() == before


@pytest.mark.skipif(os.geteuid() != 0, reason="it gives a file to another user")
def test_only_its_owner_backs_up_a_store(state):
    os.chown(state.path / "cordon.db", 65534, -1)
    done = state.cordon("backup", "backup.tar")
    assert done.returncode == 1 and "belongs to user 65534" in done.stderr


def test_a_backup_that_gzip_has_compressed_restores(state):
    subprocess.run(["gzip", back_up(state)], check=True)
    restore(state, "backup.tar.gz")
    assert is_sound(state)


def test_no_other_command_loads_libarchive(release):
    def needs_it(name):
        words = ["readelf", "-d", release.program.with_name(name)]
        return "libarchive" in subprocess.run(words, capture_output=True, text=True).stdout

    assert needs_it("cordon-backup") and not needs_it("cordon")
