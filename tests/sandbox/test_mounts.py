"""What the agent mounts over an image, and the modules that it loads on demand."""

import tarfile

import pytest
from test_images import root_tarball

IS_REAL = "test -d /vercel/sandbox && ! test -L /vercel/sandbox"


def test_both_names_of_the_workspace_have_the_same_files(cordon):
    box = cordon.create("box")
    listing = "find /vercel/sandbox /workspace -type f | sort | xargs"
    both = "/vercel/sandbox/a /vercel/sandbox/b /workspace/a /workspace/b"
    assert box.sh(f"{IS_REAL} && touch a /vercel/sandbox/b && {listing}") == both
    box.do("stop")
    assert box.sh(f"{IS_REAL} && ls -A /vercel && {listing}") == f"sandbox\n{both}"

    mounted = "mkdir m && sudo mount -t tmpfs none m && touch m/c && ls /vercel/sandbox/m"
    assert box.sh(f"{mounted} && sudo umount m") == "c"
    for removal in ("rm -r /workspace", "mv /workspace /old"):
        box.sh(f"cd / && {removal} && mkdir /workspace && touch /workspace/new", "--user", "root")
        assert box.sh(listing) == "/vercel/sandbox/new /workspace/new"


@pytest.mark.parametrize(
    ("entry", "found"),
    [
        (("vercel", b"", {"type": tarfile.DIRTYPE, "mode": 0o755}), "new"),
        (("vercel/sandbox", b"", {"type": tarfile.SYMTYPE, "linkname": "/workspace"}), "new"),
        (("vercel/sandbox/theirs", b"", {}), "theirs"),
    ],
    ids=["nothing", "a link", "files of its own"],
)
def test_any_image_gets_the_folder_and_loses_no_file(own, entry, found):
    stored = ("var/lib/docker/stored", b"", {})
    own.ok("image", "import", "tiny", "-", stdin=root_tarball(entry, stored))
    script = f"{IS_REAL} && : >new && echo /vercel/sandbox/* /var/lib/docker/*"
    assert own.sh("tiny", script) == f"/vercel/sandbox/{found} /var/lib/docker/stored"


def test_dockers_folder_is_on_the_disk_itself(cordon):
    box = cordon.create("box")
    script = "cd /var/lib/docker && touch kept && stat -fc %T ."
    assert box.sh(script, "--user", "root") == "ext2/ext3"
    box.do("stop")
    assert box.sh("ls /var/lib/docker", "--user", "root") == "kept"


def test_a_module_is_loaded_at_its_first_use_whatever_the_image(own):
    own.ok("image", "import", "tiny", "-", stdin=root_tarball())
    loaded = "for m in fuse tun bridge; do test -d /sys/module/$m && printf $m,; done; echo ."
    script = f"{loaded}; : </dev/fuse; {loaded}; : </dev/net/tun; {loaded}"
    assert own.sh("tiny", script).split() == [".", "fuse,.", "fuse,tun,."]
