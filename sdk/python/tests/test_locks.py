"""The application opens the store's file itself, with its own SQLite or to copy it."""

import contextlib
import shutil
import sqlite3
import threading
from pathlib import Path

import cordon
import pytest
from conftest import output_of

# Where SQLite keeps a read lock for as long as a connection is open.
PROBE = """
    import fcntl
    for suffix, offset in ("", 0x40000002), ("-shm", 128):
        try:
            fcntl.lockf(open(sys.argv[1] + suffix, "r+"), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            print("free")
        except BlockingIOError:
            print("locked")
        except FileNotFoundError:
            print("absent")
"""
IN_USE = ["locked", "locked"]
CLOSED = ["free", "absent"]


def locks_of(store):
    return output_of(PROBE, store.path).split()


def add_run(store):
    cordon.run("await pay()", host_functions={"pay": cordon.require_approval(print)}, store=store)


def runs_seen_elsewhere(store):
    return int(output_of("print(len(cordon.Store(sys.argv[1]).list()))", store.path))


def connect(store, **options):
    return contextlib.closing(sqlite3.connect(store.path, isolation_level=None, **options))


def descriptors_of(store):
    links = [link for link in Path("/proc/self/fd").iterdir() if link.is_symlink()]
    return [link for link in links if str(link.readlink()).startswith(str(store.path))]


def query(store):
    with connect(store) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (1,)


def back_up(store):
    for path in list(store.path.parent.glob("runs.db*")):
        shutil.copy(path, path.with_name(f"copy-of-{path.name}"))


@pytest.mark.parametrize("disturb", [query, back_up])
def test_the_store_keeps_its_locks_and_its_runs(store, disturb):
    add_run(store)
    disturb(store)
    assert locks_of(store) == IN_USE
    assert runs_seen_elsewhere(store) == 1
    add_run(store)
    assert runs_seen_elsewhere(store) == 2
    store.close()
    assert locks_of(store) == CLOSED


def test_the_locks_exclude_the_applications_sqlite(store):
    def take_for_itself():
        with connect(store, timeout=0) as database:
            return database.execute("PRAGMA journal_mode = DELETE").fetchone()

    add_run(store)
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        take_for_itself()
    store.close()
    assert take_for_itself() == ("delete",)


def test_the_applications_sqlite_keeps_its_locks(store):
    add_run(store)
    with connect(store) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (1,)
        store.close()
        assert locks_of(store) == IN_USE

        counts = set()
        for _ in range(3):
            with cordon.Store(store.path) as again:
                add_run(again)
            counts.add(len(descriptors_of(store)))
        assert len(counts) == 1
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (4,)

    with cordon.Store(store.path) as again:
        assert len(again.list()) == 4
    assert descriptors_of(store) == []


def test_both_write_at_once(store):
    add_run(store)
    with connect(store) as database:
        database.execute("CREATE TABLE notes (number)")

    def add_notes():
        for number in range(40):
            with connect(store, timeout=60) as database:
                database.execute("INSERT INTO notes VALUES (?)", (number,))

    writer = threading.Thread(target=add_notes)
    writer.start()
    for _ in range(20):
        add_run(store)
    writer.join()

    assert runs_seen_elsewhere(store) == 21
    with connect(store) as database:
        assert database.execute("SELECT count(*) FROM notes").fetchone() == (40,)
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
