"""Cordon's SQLite is a release with the WAL-reset fix, and shares nothing with an application's."""

import subprocess

import pytest
from conftest import BUILDS, ROOT

FIRST_FIXED_VERSION = 3_051_003
STORE_USERS = (
    "cordon",
    "cordon-server",
    "cordon-backup",
    "libcordon.so",
    "cordon.node",
    "_native.abi3.so",
)


def test_the_store_is_written_by_a_fixed_release(release):
    release.tool("pay", approval=True)
    assert release.run("await pay(1)")["status"] == "interrupted"
    # The file's header names the release that last changed its size.
    header = (release.folder / "home/cordon.db").read_bytes()[:100]
    assert int.from_bytes(header[96:], "big") >= FIRST_FIXED_VERSION


@pytest.mark.parametrize("name", STORE_USERS)
def test_the_dynamic_linker_sees_nothing_of_it(name):
    command = ["readelf", "--wide", "--dynamic", "--dyn-syms", BUILDS["release"] / name]
    listing = subprocess.check_output(command, text=True)
    assert "libc.so" in listing
    assert "sqlite3" not in listing


def configure(folder, version=None):
    """Runs CMake on a project of only cmake/Sqlite.cmake, with a SQLite of that version."""
    if version:
        (folder / "include").mkdir()
        (folder / "include/sqlite3.h").write_text(f'#define SQLITE_VERSION        "{version}"\n')
        (folder / "lib").mkdir()
        (folder / "lib/libsqlite3.a").write_text("!<arch>\n")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\n"
        "project(probe NONE)\n"
        f'include("{ROOT}/cmake/Sqlite.cmake")\n'
    )
    command = ["cmake", "-S", folder, "-B", folder / "build", f"-DCORDON_SQLITE_PREFIX={folder}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, " ".join(done.stderr.split())


@pytest.mark.parametrize("version", ["3.51.3", "3.100.0"])
def test_the_build_accepts_a_fixed_release(tmp_path, version):
    assert configure(tmp_path, version) == (0, "")


@pytest.mark.parametrize("version", ["3.40.1", "3.51.2"])
def test_the_build_refuses_an_older_release(tmp_path, version):
    code, message = configure(tmp_path, version)
    assert code == 1
    assert f"SQLite {version} is too old" in message


def test_the_build_says_how_to_get_it(tmp_path):
    code, message = configure(tmp_path)
    assert code == 1
    assert "run scripts/setup.sh" in message
