import gzip
import io
import re
import shutil
import subprocess
import tarfile

import pytest
from conftest import MIB, Sandbox


def root_tarball(*extra, format=tarfile.PAX_FORMAT):
    """The host's dash with its libraries, in the shape that `docker export` gives."""
    shell = shutil.which("dash")
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", shell], text=True))
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", dereference=True, format=format) as tar:
        for path in libraries:
            tar.add(path)
        tar.add(shell, "bin/sh")
        for name, content, fields in [(".dockerenv", b"", {}), ("dev/console", b"", {}), *extra]:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            for key, value in fields.items():
                setattr(entry, key, value)
            tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()


@pytest.mark.parametrize(
    ("format", "pack"), [(tarfile.PAX_FORMAT, bytes), (tarfile.GNU_FORMAT, gzip.compress)]
)
def test_an_import_keeps_names_owners_and_links(own, format, pack):
    long = "srv/" + "é" * 100
    tarball = root_tarball(
        (long, b"accents\n", {"uid": 1000, "mode": 0o400}),
        ("srv/secret", b"root's\n", {"mode": 0o600}),
        ("srv/link", b"", {"type": tarfile.SYMTYPE, "linkname": "/" + long}),
        ("srv/twin", b"", {"type": tarfile.LNKTYPE, "linkname": long}),
        ("etc/passwd", b"root:x:0:0::/root:/bin/sh", {}),
        format=format,
    )
    digest = own.ok("image", "import", "tiny", "-", stdin=pack(tarball))
    assert own.images() == [digest]
    assert [(row["name"], row["digest"]) for row in own.listing("image", "ls")] == [
        ("tiny", digest)
    ]
    script = (
        "read a </srv/link; read b </srv/twin; [ -r /srv/secret ] || echo $a $b $USER $PWD;"
        "echo >file >/tmp/file >$HOME/file"
    )
    assert own.sh("tiny", script) == "accents accents sandbox /workspace"
    assert (own.cache / "images" / digest).stat().st_blocks * 512 < 16 * MIB


def test_a_hostile_tarball_reaches_only_its_own_image(own):
    target = own.folder / "target"
    tarball = root_tarball(
        (f"../../../../../../..{target}", b"by dots\n", {}),
        ("out", b"", {"type": tarfile.SYMTYPE, "linkname": str(own.folder)}),
        ("out/other", b"by link\n", {}),
    )
    own.ok("image", "import", "hostile", "-", stdin=tarball)
    assert own.sh("hostile", f"read a <{target}; echo $a") == "by dots"
    assert sorted(path.name for path in own.folder.iterdir()) == ["cache", "home"]


def without_end(tarball):
    return tarball[: -(-len(tarball.rstrip(b"\0")) // 512) * 512]


def layers():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("manifest.json"))
    return data.getvalue()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "not a tarball"),
        (lambda: b"just some text\n" * 100, "not a tarball"),
        (lambda: root_tarball()[:300_000], "cannot unpack"),
        (lambda: gzip.compress(root_tarball())[:300_000], "cannot unpack|damaged"),
        (layers, "docker export"),
        (lambda: without_end(root_tarball()), "lacks its end marker"),
        (lambda: root_tarball(("n" * 300, b"x", {})), "cannot unpack nnn"),
        (lambda: root_tarball(("a", b"", {"type": tarfile.LNKTYPE, "linkname": "b"})), "unpack a"),
    ],
    ids=["empty", "text", "cut", "cut gzip", "docker save", "no end", "long name", "no target"],
)
def test_what_is_not_a_root(own, make, message):
    assert re.search(message, own.refusal("image", "import", "bad", "-", stdin=make()))
    assert own.images() == [] and own.listing("image", "ls") == []


def test_a_sandbox_keeps_its_image_whatever_becomes_of_the_name(own):
    first = own.ok("image", "import", "app", "-", stdin=root_tarball(("etc/v", b"1\n", {})))
    own.create("old", "--image", "app").do("stop")
    second = own.ok("image", "import", "app", "-", stdin=root_tarball(("etc/v", b"2\n", {})))
    assert own.images() == [second] != [first]
    version = ("sandbox", "exec", "old", "sh", "-c", "read v </etc/v; echo $v")
    assert own.ok(*version) == "1"
    Sandbox(own, "old").do("reset", "--image", "app")
    own.ok("image", "rm", "app")
    assert own.images() == [] and [file.name for file in own.files("images")] == [second]
    assert own.ok(*version) == "2"
    assert 'no image "app"' in own.refusal("image", "rm", "app")


def test_a_changed_image_fails_its_check(own):
    image = own.cache / "images" / own.ok("image", "import", "app", "-", stdin=root_tarball())
    own.ok("image", "ls", "--verify")
    image.chmod(0o644)
    with image.open("r+b") as file:
        file.seek(20 << 30)
        file.write(b"x")
    done = own("image", "ls", "--verify")
    assert done.returncode == 1 and "app has changed" in done.stderr


SCRIPT = (
    "\n#!/bin/sh\necho building as $(id -u)\nmkdir -p {0}\necho café >{0}/made\n(sleep 600 &)\n"
)


def test_a_set_up_script_runs_in_a_guest_and_as_people_save_it(cordon):
    place = cordon.folder / "place"
    text = SCRIPT.format(place).replace("\n", "\r\n")
    (cordon.folder / "setup.sh").write_bytes(text.encode("utf-8-sig"))
    done = cordon("image", "build", "custom", "--setup", "setup.sh")
    assert done.returncode == 0 and "building as 0\n" in done.stderr and not place.exists()
    script = f"cat {place}/made; ls /run; git --version >/dev/null"
    assert cordon.ok("exec", "--image", "custom", "sh", "-c", script) == "café\nmodprobe.d"
    cordon.ok("image", "rm", "custom")


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        (b"false\necho carried on\n", [], "failed with exit code 1"),
        (b"while :; do :; done", ["--timeout", "1s"], "timed out"),
        ("echo".encode("utf-16"), [], "UTF-8"),
    ],
)
def test_a_script_that_fails_makes_no_image(own, script, flags, message):
    own.ok("image", "import", "tiny", "-", stdin=root_tarball())
    (own.folder / "setup.sh").write_bytes(script)
    failure = own.refusal("image", "build", "x", "--from", "tiny", "--setup", "setup.sh", *flags)
    assert message in failure and "carried on" not in failure
    assert [row["name"] for row in own.listing("image", "ls")] == ["tiny"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["build", "x"], "nothing to build"),
        (["build", "x", "--package", "./evil.deb"], "not the name of a Debian package"),
        (["build", "x", "--package", "jq,"], "not the name of a Debian package"),
        (["build", "x", "--package", "jq", "--from", "other"], "only from base or full"),
        (["build", "base", "--package", "jq"], "one of Cordon's own"),
        (["import", "full", "-"], "one of Cordon's own"),
    ],
)
def test_what_cannot_be_built(own, words, message):
    assert message in own.refusal("image", *words, code=2)


def test_what_mmdebstrap_is_asked_for_and_what_it_answers(own):
    """A stand-in, because a real run takes minutes: test_first_use.py has that."""
    tool = own.folder / "mmdebstrap"
    bash = ("bin/bash", b"#!/bin/sh\n", {"mode": 0o755})
    (own.folder / "root.tar").write_bytes(root_tarball(bash))
    tool.write_text(
        f'#!/bin/sh\ncd {own.folder}; echo "$*" >asked\n'
        'case "$*" in *nemo*) echo "E: Unable to locate package nemo" >&2; exit 25;; esac\n'
        "cat root.tar\n"
    )
    tool.chmod(0o755)
    env = {"PATH": f"{own.folder}:{own.env['PATH']}", "CORDON_CONDA_MIRROR": "file:///missing"}
    own.ok("image", "build", "more", "--from", "full", "--package", "jq,g++", env=env)
    packages = re.search(r"--include=(\S+)", (own.folder / "asked").read_text())[1].split(",")
    assert {"jq", "g++", "gcc", "golang-go", "nodejs", "sudo"} <= set(packages)
    assert own.sh("more", "echo built") == "built"
    failure = own.refusal("image", "build", "x", "--package", "nemo", env=env)
    assert "Unable to locate package nemo" in failure
