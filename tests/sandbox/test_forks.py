"""Forks and snapshots that have memory, and disks that share their blocks."""

import os
import shutil
import subprocess
import time

import pytest
from conftest import Cordon, Sandbox, only_on_qemu, wait_for
from lab import INJECT, TOKEN, policy_text
from live import LOST, change, has_keeper, start_keeper, stored_mib, sums

# It asks the kernel for random bytes all the time, so any that two copies share would be there.
DRAWER = "import os, time\nwhile True: print(time.time(), os.urandom(8).hex()); time.sleep(0.01)"


def fork(box, name, *flags):
    box.do("fork", name, *flags)
    return Sandbox(box.cordon, name)


def test_a_live_fork_goes_on_from_there_and_then_by_itself(cordon):
    parent = cordon.create("parent")
    start_keeper(parent)
    parent.sh("echo 0123456789abcdef0123456789abcdef | sudo tee /etc/machine-id")
    drawer = parent.do("exec", "--detach", "python3", "-c", DRAWER)
    wait_for(lambda: parent.do("logs", drawer))
    # A client of the parent's is not disturbed.
    attached = parent.start("read -r line; echo $line")
    before = sums(parent)

    child = fork(parent, "child", "--live")
    grandchild = fork(child, "grandchild", "--live")
    assert attached.communicate(b"still here\n")[0] == b"still here\n"
    family = [parent, child, grandchild]
    assert [sums(box) for box in family] == [before] * 3
    changed = [change(box) for box in family]
    assert len(set(changed)) == 3 and [sums(box) for box in family] == changed
    assert len({box.sh("cat /etc/machine-id") for box in family}) == 3
    assert len({box.sh("cat /run/cordon/copy-id") for box in family[1:]}) == 2

    # What two have in common, they printed before the fork, and so at the same time.
    lines = {line for box in family for line in box.do("logs", drawer).splitlines()[:-1]}
    assert len({line.split()[1] for line in lines}) == len(lines)

    # Each keeps its files without the others, and without its memory.
    parent.do("rm")
    for box, expected in zip(family[1:], changed[1:], strict=True):
        box.do("stop")
        assert box.sh("md5sum <file")[:32] == expected[-32:]


def test_a_fork_has_memory_only_if_it_is_live(cordon):
    parent = cordon.create("parent")
    start_keeper(parent)
    before = sums(parent)
    plain = fork(parent, "plain")
    assert plain.row()["state"] == "stopped"
    assert plain.sh("md5sum <file")[:32] == before[-32:] and not has_keeper(plain)
    plain.do("rm")

    parent.do("pause")
    child = fork(parent, "child", "--live")
    assert parent.row()["state"] == "paused"
    assert sums(child) == before != change(child)
    assert sums(parent) == before


@only_on_qemu
def test_copies_share_memory_and_blocks_on_any_file_system(release):
    parent = release.create("parent")
    start_keeper(parent, mib=40)
    big = parent.sh("head -c 40M /dev/urandom | tee big | md5sum")
    folders = [release.home / name for name in ("disks", "bases", "snapshots", "memory", "run")]
    fork(parent, "first", "--live")
    after_one = stored_mib(*folders)
    children = [fork(parent, f"next{n}", "--live") for n in range(3)]
    assert stored_mib(*folders) < after_one + 30
    assert children[-1].sh("md5sum <big") == big
    for child in (Sandbox(release, "first"), *children):
        child.do("rm")

    snapshot, before = parent.do("snapshot", "--live"), sums(parent)
    assert [row["live"] for row in release.listing("sandbox", "snapshots")] == [True]
    parent.do("rm", "--keep-snapshots")
    alone = stored_mib(*folders)
    copies = [release.create(f"copy{n}", "--from", snapshot) for n in range(3)]
    assert stored_mib(*folders) < alone + 10
    assert [sums(copy) for copy in copies] == [before] * 3

    # No VMM could write to what the others use.
    shared = [*release.files("bases"), *release.files("memory")[0].iterdir()]
    assert len(shared) > 3 and not any(file.stat().st_mode & 0o222 for file in shared)

    assert change(copies[0]) != before
    copies[0].do("reset", "--to", snapshot)
    assert copies[0].row()["state"] == "paused" and sums(copies[0]) == before

    done = release("sandbox", "create", "larger", "--from", snapshot, "--memory", "600M")
    assert done.stderr.endswith(f"{LOST}: it was saved with another size of memory\n")
    assert Sandbox(release, "larger").sh("md5sum <big") == big


@only_on_qemu
def test_a_disk_with_a_base_is_whole_in_a_snapshot_and_a_backup(release):
    parent = release.create("parent")
    parent.sh("head -c 30M /dev/urandom >old; echo kept >kept")
    child = fork(parent, "child")
    expected = child.sh("head -c 3M /dev/urandom >new; md5sum old new")
    parent.do("rm")
    assert len(release.files("bases")) == 1
    assert release("check").returncode == 0

    snapshot = child.do("snapshot")
    checked = subprocess.run(["/sbin/e2fsck", "-fn", release.home / "snapshots" / snapshot])
    assert checked.returncode == 0
    release.ok("backup", "all.tar")
    (release.folder / "new").mkdir()
    restored = Cordon(release.program, release.folder / "new", release.env["CORDON_CACHE"])
    try:
        restored.ok("restore", release.folder / "all.tar")
        assert Sandbox(restored, "child").sh("md5sum old new") == expected
    finally:
        restored.tidy()

    # Once it has deleted most of its base, that space returns to the host.
    child.sh("rm old")
    child.do("stop")
    assert release.files("bases") == [] and stored_mib(release.home / "disks") < 15
    assert child.sh("cat kept; md5sum new") == f"kept\n{expected.splitlines()[1]}"


@only_on_qemu
def test_a_child_has_its_own_gateway_and_policy_and_no_held_request(cordon, lab):
    lab.admit(cordon)
    rules = [{"match": {"method": ["POST"]}, "approval": True} | INJECT, INJECT]
    (cordon.folder / "policy.json").write_text(policy_text({"api.lab.test": rules}))
    parent = cordon.create("parent", "--policy", "policy.json")
    status = "curl -s -o /dev/null -w '%{http_code}' https://api.lab.test/"
    payment = parent.do("exec", "--detach", "sh", "-c", f"{status} -d pay")
    (held,) = wait_for(lambda: cordon.listing("approvals", "ls"))

    lab.forget()
    child = fork(parent, "child", "--live")
    done = cordon("sandbox", "logs", "child", payment, "--follow")
    assert done.returncode != 0 and done.stdout == b"000"
    assert cordon.listing("approvals", "ls") == [held]
    cordon.ok("approvals", "approve", held["id"])
    assert parent.do("logs", payment, "--follow") == "200"
    assert [request["body"] for request in lab.seen("request")] == ["pay"]

    assert child.sh(status) == "200" and lab.headers_seen("authorization")[-1] == f"Bearer {TOKEN}"
    child.do("policy", "--deny-all")
    assert child(status).stdout == b"000" and parent.sh(status) == "200"


@pytest.fixture
def with_base(own, cache):
    (own.cache / "images").mkdir()
    (own.cache / "names").mkdir()
    digest = (cache / "v1/names/base").readlink()
    (own.cache / "images" / digest).hardlink_to(cache / "v1/images" / digest)
    (own.cache / "names/base").symlink_to(digest)
    return own


@only_on_qemu
def test_a_template_has_nothing_of_a_volume_or_a_gateway(with_base):
    """The first command in a new machine is the image's own `true`."""
    cordon, templates = with_base, with_base.cache / "templates"

    def templates_from(name, script, *flags):
        setup = (
            f"printf '#!/bin/sh\\n{script}\\n' >/usr/local/bin/true; chmod +x /usr/local/bin/true"
        )
        (cordon.folder / "setup.sh").write_text(setup)
        digest = cordon.ok("image", "build", name, "--setup", "setup.sh")
        cordon.create(name, "--image", name, *flags).do("rm")
        return sum(link.readlink().name == digest for link in templates.glob("*/image"))

    cordon.ok("volume", "create", "data")
    assert templates_from("plain", ": plain") == 1
    assert templates_from("mounting", ": mounting", "--volume", "data:/data") == 0
    assert templates_from("calling", "getent hosts api.lab.test") == 0
    assert templates_from("filling", "head -c 140M /dev/urandom >big") == 0


@only_on_qemu
def test_the_least_recent_templates_make_room(with_base):
    cordon, templates = with_base, with_base.cache / "templates"
    templates.unlink()
    for name, age_seconds in (("a", 200), ("b", 100)):
        (folder := templates / (name * 64)).mkdir(parents=True)
        with (folder / "memory").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, 2100 << 20)
        os.utime(folder, (time.time() - age_seconds,) * 2)
    cordon.ok("exec", "true")
    assert [(templates / (name * 64)).exists() for name in "ab"] == [False, True]
    shutil.rmtree(templates)


def test_an_images_service_is_up_in_each_of_its_sandboxes(with_base):
    cordon = with_base
    start = "test -e broken && { echo it is broken; exit 4; }; sleep 1; date +%N >/tmp/up; sleep 1d"
    assert "needs a start" in cordon.refusal(
        "image", "build", "x", "--ready", "true", "--setup", "/etc/shells", code=2
    )
    cordon.ok("image", "build", "served", "--start", start, "--ready", "test -s /tmp/up")

    # The second begins as a copy of the first, so it has not run the command again.
    first, second = (cordon.create(name, "--image", "served") for name in ("first", "second"))
    assert first.sh("cat /tmp/up") == second.sh("cat /tmp/up") != ""
    assert cordon.listing("sandbox", "ps", "second")[0]["state"] == "running"
    assert cordon.listing("sandbox", "snapshots") == []
    assert cordon.sh("served", "wc -l </tmp/up") == "1"

    second.sh("rm /tmp/up")
    second.do("stop")
    assert second.sh("cat /tmp/up") not in ("", first.sh("cat /tmp/up"))
    second.sh("rm /tmp/up; touch broken")
    second.do("stop")
    done = second("echo can be mended")
    assert done.stdout == b"can be mended\n" and "ended with 4: it is broken" in done.stderr

    # With a volume it runs anew, and on that volume.
    cordon.ok("volume", "create", "data")
    mounting = cordon.create("mounting", "--image", "served", "--volume", "data:/workspace")
    assert mounting.sh("stat -Lc %d /proc/$(pgrep -of 'sleep 1d')/cwd . | uniq | wc -l") == "1"
    mounting.do("rm")

    # Where that copy's memory is of no use, a sandbox starts afresh.
    (image,) = cordon.files("memory")
    (image / "state").unlink()
    third = cordon.create("third", "--image", "served")
    assert third.sh("cat /tmp/up") not in ("", first.sh("cat /tmp/up"))
    cordon.ok("image", "rm", "served")
