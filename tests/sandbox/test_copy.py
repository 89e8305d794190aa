"""An honest agent's copies. tests/unit/test_tree.c has what a hostile one could send."""

import os
import random
import stat

import pytest
from conftest import MIB
from waiting import wait_for


def describe(top):
    entries = {}
    for path in [top, *top.rglob("*")]:
        info = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        links = 0 if stat.S_ISDIR(info.st_mode) else info.st_nlink
        changed = info.st_mtime_ns // (10**9 if path.is_symlink() else 1)
        entries[path.relative_to(top)] = (info.st_mode, changed, links, content)
    return entries


@pytest.fixture
def cp(box):
    return lambda *words: box.cordon("sandbox", "cp", *words)


def test_a_tree_comes_back_as_it_went(box, cp, tmp_path):
    top = tmp_path / "tree"
    (top / "empty").mkdir(parents=True)
    (top / "deep/er").mkdir(parents=True)
    sizes = [0, 1, 4097, MIB // 8 - 1, MIB // 8, 4 * MIB, 13 * MIB + 5]
    for size in sizes:
        (top / f"deep/{size}").write_bytes(random.Random(size).randbytes(size))
    for name in ["é ✓", "line\nbreak", "-rf", "a:b", os.fsdecode(b"\xff"), "n" * 255]:
        (top / name).write_bytes(os.fsencode(name))
    (top / "run").write_text("#!/bin/sh\necho ran\n")
    (top / "run").chmod(0o751)
    (top / "relative").symlink_to("deep/1")
    (top / "dangling").symlink_to("/no/such/file")
    os.link(top / "deep/4097", top / "deep/er/twin")
    (top / "deep/er").chmod(0o555)

    assert cp(top, "box:/opt/new/place").returncode == 0
    script = "cd /opt/new/place; ./run; stat -c '%U %a' run; stat -c %h deep/er/twin"
    assert box.sh(script).split() == ["ran", "sandbox", "751", "2"]
    assert cp("box:/opt/new/place", tmp_path / "back").returncode == 0
    assert describe(tmp_path / "back") == describe(top)


def test_where_a_copy_lands(box, cp, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/file").write_text("first")
    box.sh("mkdir -p land/into land/merged")
    for source, destination in [
        ("src/file", "land/named"),
        ("src/file", "land/made/"),
        ("src", "land/into"),
        ("src/.", "land/merged"),
    ]:
        assert cp(f"{tmp_path}/{source}", f"box:{destination}").returncode == 0
    (tmp_path / "src/file").write_text("2nd")
    assert cp(tmp_path / "src/file", "box:land/named", "--user", "root").returncode == 0
    assert box.sh("find land -type f -printf '%P %u %s\\n' | sort").splitlines() == [
        "into/src/file sandbox 5",
        "made/file sandbox 5",
        "merged/file sandbox 5",
        "named root 3",
    ]


def test_a_copy_out_follows_no_link_that_a_guest_made(box, cp, tmp_path):
    outside, inside = tmp_path / "outside", tmp_path / "inside"
    outside.mkdir()
    (outside / "precious").write_text("kept")
    box.sh(f"mkdir trap; ln -s {outside} trap/folder; ln -s {outside}/precious trap/file")
    assert cp("box:trap", inside).returncode == 0
    assert os.readlink(inside / "folder") == str(outside)

    (tmp_path / "mine").symlink_to("inside")
    (tmp_path / "onward").symlink_to("inside/folder")
    for path in ("folder", "folder/", "folder/.", "folder/new", "../mine/folder/new", "../onward"):
        assert "a link that a guest made" in cp("box:/etc/hosts", f"{inside}/{path}").stderr
    for path in ("file", "folder/precious"):
        assert "a link that a guest made" in cp(inside / path, "box:stolen").stderr

    box.sh("rm trap/*; echo new >trap/file")
    assert cp("box:trap/.", tmp_path / "mine").returncode == 0
    assert not (inside / "file").is_symlink() and (inside / "file").read_text() == "new\n"
    assert cp(tmp_path / "mine/file", "box:").returncode == 0
    box.sh("mkdir trap/folder; echo planted >trap/folder/precious")
    assert cp("box:trap/.", inside).returncode == 1
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"precious": "kept"}


def test_a_copy_out_drops_set_id_bits_and_special_files(box, cp, tmp_path):
    box.sh("mkdir odd; cd odd; touch su; chmod 6755 su; mkfifo pipe; sudo mknod disk b 8 0")
    done = cp("box:odd", tmp_path)
    assert done.returncode == 0 and "skipped odd/pipe" in done.stderr and "odd/disk" in done.stderr
    assert [(p.name, p.stat().st_mode) for p in (tmp_path / "odd").iterdir()] == [("su", 0o100755)]


def test_the_limit_on_a_copy_out(box, cp, tmp_path):
    box.sh("truncate -s 100G huge; truncate -s 2M /dev/shm/fits; ln -s /dev/shm/fits")
    assert "exceeds its limit" in cp("box:huge", tmp_path).stderr
    assert "exceeds its limit" in cp("box:fits", tmp_path, "--max-size", "1M").stderr
    assert list(tmp_path.iterdir()) == []
    assert cp("box:fits", tmp_path, "--max-size", "3M").returncode == 0
    assert (tmp_path / "fits").read_bytes() == bytes(2 * MIB)


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["missing", "box:x"], 1, "cordon: cannot copy missing: No such file"),
        (["box:missing", "x"], 1, "in the sandbox: cannot copy missing: No such file"),
        (["box:/etc/hosts", "no/folder/x"], 1, "cannot write no/folder/x"),
        (["/etc/passwd", "box:/etc/hosts/x"], 1, "in the sandbox: cannot write"),
        (["box:/dev/zero", "x"], 1, "neither a file nor a folder"),
        (["a", "b"], 2, "exactly one side"),
        (["box:a", "box:b"], 2, "exactly one side"),
        (["nemo:a", "b"], 1, 'no sandbox "nemo"'),
    ],
)
def test_a_copy_that_cannot_be_made(box, words, code, message):
    assert message in box.cordon.refusal("sandbox", "cp", *words, code=code)


def test_a_file_that_is_copied_over_stays_executable(box, cp, tmp_path):
    box.sh("mkdir over; cd over; touch script private plain; chmod 755 script private")
    for name, mode in {"script": 0o644, "private": 0o600, "plain": 0o644, "new": 0o644}.items():
        (tmp_path / name).write_text("echo edited")
        (tmp_path / name).chmod(mode)
    assert cp(f"{tmp_path}/.", "box:over").returncode == 0
    assert box.sh("cd over; stat -c %a script private plain new; ./script").split() == [
        "755",
        "700",
        "644",
        "644",
        "edited",
    ]
    (tmp_path / "plain").chmod(0o755)
    assert cp("box:over/plain", tmp_path).returncode == 0
    assert stat.S_IMODE((tmp_path / "plain").stat().st_mode) == 0o755


# The source's mode, the old file's, and the result.
MODES_OVER = [
    ("644", "600", "600"),
    ("644", "640", "640"),
    ("644", "700", "700"),
    ("644", "711", "711"),
    ("755", "600", "700"),
    ("600", "644", "600"),
    ("755", "644", "755"),
    ("664", "444", "664"),
]


def test_a_private_file_that_is_copied_over_stays_private(box, cp, tmp_path):
    def make(folder, column):
        folder.mkdir()
        for number, modes in enumerate(MODES_OVER):
            (folder / str(number)).write_text(folder.name)
            (folder / str(number)).chmod(int(modes[column], 8))

    make(tmp_path / "new", 0)
    make(tmp_path / "old", 1)
    expected = [result for _, _, result in MODES_OVER]
    assert cp(tmp_path / "new", "box:sources").returncode == 0
    assert cp(tmp_path / "old", "box:targets").returncode == 0
    assert cp(f"{tmp_path}/new/.", "box:targets").returncode == 0
    assert box.sh("cat targets/0; echo; stat -c %a targets/*").split() == ["new", *expected]

    assert cp("box:sources/.", tmp_path / "old").returncode == 0
    files = sorted((tmp_path / "old").iterdir())
    assert [f"{stat.S_IMODE(path.stat().st_mode):o}" for path in files] == expected


@pytest.mark.parametrize("private", ["a", "b"])
def test_a_private_file_stays_private_under_a_hard_link(box, cp, tmp_path, private):
    (tmp_path / "a").write_text("new")
    (tmp_path / "a").chmod(0o644)
    os.link(tmp_path / "a", tmp_path / "b")
    box.sh(f"mkdir twins-{private}; install -m 600 /dev/null twins-{private}/{private}")
    assert cp(f"{tmp_path}/.", f"box:twins-{private}").returncode == 0
    assert box.sh(f"stat -c %a:%h twins-{private}/*").split() == ["600:2", "600:2"]


@pytest.mark.parametrize("tail", [0, 1, MIB - 4096, MIB, MIB + 1])
def test_a_large_file_comes_out_whatever_its_last_slot_holds(box, cp, tmp_path, tail):
    """The guest passes a file on in slots of 4 MiB, and keeps the last MiB that it has sent."""
    contents = os.urandom(12 * MIB + tail)
    (tmp_path / "in").write_bytes(contents)
    assert cp(tmp_path / "in", "box:large").returncode == 0
    assert cp("box:large", tmp_path / "out").returncode == 0
    assert (tmp_path / "out").read_bytes() == contents


def test_a_file_that_shrinks_ends_its_copy_out(box, tmp_path):
    box.sh("truncate -s 900M shrinks")
    with box.cordon.start("sandbox", "cp", "box:shrinks", tmp_path) as copy:
        wait_for(lambda: any(path.stat().st_size > 8 * MIB for path in tmp_path.iterdir()))
        box.sh("truncate -s 0 shrinks")
        assert b"shrank during the copy" in copy.communicate()[1]
    assert copy.returncode == 1 and list(tmp_path.iterdir()) == []
