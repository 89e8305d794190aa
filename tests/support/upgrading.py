"""An installed Cordon whose files a test can replace, as a package manager does."""

import contextlib
import os
import shutil
import sqlite3

HELPERS = (
    *("worker", "server", "http", "link", "reaper"),
    *("supervisor", "gateway", "service", "kernel", "initrd"),
)


def replace(path, content):
    new = path.with_name(f"{path.name}.dpkg-new")
    new.write_bytes(content)
    new.chmod(0o755)
    os.rename(new, path)


class Installation:
    def __init__(self, build, prefix):
        self.build, self.prefix = build, prefix
        self.program, self.helpers = prefix / "bin/cordon", prefix / "libexec/cordon"
        self.program.parent.mkdir(parents=True)
        self.helpers.mkdir(parents=True)
        self.install()

    def files(self):
        return [self.program, *(self.helpers / f"cordon-{name}" for name in HELPERS)]

    def install(self):
        for path in self.files():
            path.unlink(missing_ok=True)
            if (self.build / path.name).exists():
                shutil.copy(self.build / path.name, path)

    def install_decoys(self):
        """Files of a version that is of no use to this one. Each notes that it was started."""
        for path in self.files():
            replace(path, f"#!/bin/sh\necho {path.name} >>{self.prefix}/started\nexit 1\n".encode())

    def decoys_started(self):
        started = self.prefix / "started"
        return started.read_text().split() if started.exists() else []


def query(home, sql):
    with contextlib.closing(sqlite3.connect(home / "cordon.db")) as database:
        return database.execute(sql).fetchall()


def store_version(home):
    return query(home, "PRAGMA user_version")[0][0]
