"""Vercel's own clients against the server."""

import subprocess
import sys
import tarfile

import pytest
from conftest import ROOT
from lab import TOKEN


@pytest.fixture(scope="module")
def commit(lab):
    old = lab.commit("version", "old")
    lab.commit("version", "new")
    (lab.folder / "files").mkdir(exist_ok=True)
    with tarfile.open(lab.folder / "files/source.tar.gz", "w:gz") as archive:
        archive.add(lab.folder / "repository/version", "app/version")
    return old


def test_node(server, commit):
    words = [
        ROOT / ".deps/node22/bin/node",
        "--test-reporter=spec",
        ROOT / "tests/clients/vercel.test.mjs",
    ]
    done = subprocess.run(**server.inside(*words, TOKEN=TOKEN, COMMIT=commit))
    assert done.returncode == 0 and "pass 10\n" in done.stdout, done.stdout + done.stderr


def test_python(server, commit):
    words = [sys.executable, "-m", "pytest", "--tb=short", ROOT / "tests/clients/vercel_python.py"]
    done = subprocess.run(**server.inside(*words))
    assert done.returncode == 0 and "7 passed" in done.stdout, done.stdout + done.stderr
