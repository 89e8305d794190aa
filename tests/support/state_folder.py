"""A state folder with sandboxes that no guest has made, for tests that boot none."""

import contextlib
import hashlib
import os
import sqlite3

BLOCK_BYTES = 4096
DISK_BYTES = 1 << 30


def digest_of(path):
    """As docs/internals/formats.md describes it."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        hash, at = hashlib.sha256(size.to_bytes(8, "little")), 0
        with contextlib.suppress(OSError):
            while (at := file.seek(at, os.SEEK_DATA)) < size:
                if any(block := file.read(BLOCK_BYTES)):
                    hash.update(at.to_bytes(8, "little") + block)
                at += BLOCK_BYTES
    return hash.hexdigest()


def write_disk(path, size=DISK_BYTES):
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.truncate(size)
        for offset, data in [(1080, b"START"), (size // 2, b"DATA" + os.urandom(5000))]:
            file.seek(offset)
            file.write(data)


class StateFolder:
    def __init__(self, cordon):
        self.cordon, self.path = cordon, cordon.folder / "home"
        cordon.write("policy.json", '{"allow": ["example.com"]}')
        for words in [("tenant", "set", "acme", "--policy", "policy.json"), ("sandbox", "ls")]:
            done = cordon(*words)
            assert done.returncode == 0, done
        write_disk(self.path / "image", 1 << 20)
        self.image = digest_of(self.path / "image")
        (self.path / "image").rename(self.path / "images" / self.image)

    def sql(self, statement, *values):
        store = sqlite3.connect(self.path / "cordon.db", timeout=60)
        with contextlib.closing(store), store:
            return store.execute(statement, values).fetchall()

    def insert(self, table, **row):
        needed = 'SELECT name FROM pragma_table_info(?) WHERE "notnull" AND dflt_value IS NULL'
        row = {name: 0 for (name,) in self.sql(needed, table)} | row
        marks = ", ".join("?" * len(row))
        self.sql(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", *row.values())

    def add_file(self, folder, table, column, **row):
        """In the order that Cordon keeps to: a draft, its row, and its name."""
        id = os.urandom(8).hex()
        draft = self.path / folder / f"{id}.draft"
        write_disk(draft)
        row |= {column: id, "image": self.image, "image_name": "tiny", "disk_bytes": DISK_BYTES}
        self.insert(table, **row)
        return draft.rename(draft.with_suffix(""))

    def add_sandbox(self, name, **row):
        return self.add_file("disks", "sandboxes", "disk", **{"id": name, "name": name} | row)

    def add_snapshot(self, **row):
        return self.add_file("snapshots", "snapshots", "id", expires_ms=1 << 60, **row)

    def contents(self, path=None):
        """Of the files that a backup has, but for the store."""
        path = path or self.path
        patterns = ("policy.key", "disks/*", "snapshots/*", "images/*", "logs/*")
        files = (file for pattern in patterns for file in path.glob(pattern))
        return {str(file.relative_to(path)): digest_of(file) for file in files}
