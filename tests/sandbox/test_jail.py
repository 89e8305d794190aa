"""What a VMM that had been taken over could do."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import ACCEL, RELEASE, VMM, only_on_qemu, read_proc, shared_folder, status, vmm_of

OWN_VARIABLES = {b"PWD=/", b"LD_PRELOAD=/preload.so", b""}


@pytest.fixture(
    params=["release", "first_use"], ids=["as whoever runs this", "as an ordinary user"]
)
def anyone(request):
    return request.getfixturevalue(request.param)


def test_the_real_vmm_has_nothing(anyone):
    box = anyone.create("jailed", env={"SECRET": "kept"})
    (supervisor,) = anyone.supervisors()
    vmm = vmm_of(supervisor)
    facts = status(vmm)
    assert "0" not in (facts["Uid"] + " " + facts["Gid"]).split()
    assert {facts[f"Cap{kind}"] for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {"0" * 16}
    assert facts["NoNewPrivs"] == "1"
    # The stand-in for Firecracker has no filter of its own, and brings QEMU along.
    is_real = VMM == "qemu" or ACCEL == "kvm"
    filters = int(facts["Seccomp_filters"]) - int(status(supervisor)["Seccomp_filters"])
    assert filters == 1 + is_real
    assert b"SECRET" not in read_proc(supervisor, "environ")
    assert not is_real or set(read_proc(vmm, "environ").split(b"\0")) <= OWN_VARIABLES
    for kind in ("user", "pid", "net", "mnt", "ipc", "uts", "cgroup"):
        assert os.readlink(f"/proc/{vmm}/ns/{kind}") != os.readlink(f"/proc/{supervisor}/ns/{kind}")
    assert [line.split()[0] for line in read_proc(vmm, "net/dev").splitlines()[2:]] == [b"lo:"]
    shown = {"usr", "lib", "lib64", "proc"} | ({"dev"} if ACCEL == "kvm" else set())
    # One that is installed elsewhere brings the folders on its own path, and no others beside them.
    _, top, below, *_ = Path(os.readlink(f"/proc/{vmm}/exe")).parts
    if VMM == "qemu" and top not in shown:
        assert os.listdir(f"/proc/{vmm}/root/{top}") == [below]
    shown.add(top)
    shown.add("preload.so")
    if VMM == "firecracker":
        shown |= {"kernel", "initrd", "cordon-vmm-sockets"}
    assert not is_real or set(os.listdir(f"/proc/{vmm}/root")) <= shown
    assert ACCEL != "kvm" or os.listdir(f"/proc/{vmm}/root/dev") == ["kvm"]

    if VMM == "qemu":
        # Other machines map these too, so it has them privately, and could not open them to write.
        maps = [line.split() for line in read_proc(vmm, "maps").decode().splitlines()]
        shared = [each for each in maps if re.search(r"/(templates|images)/", each[-1])]
        assert shared and {each[1][3] for each in shared} == {"p"}
        assert not any(os.stat(each[-1]).st_mode & 0o222 for each in shared)
    box.do("rm")


@only_on_qemu
def test_a_stand_in_can_write_to_its_own_disk_and_do_nothing_else(anyone):
    with shared_folder() as folder:
        probe = shutil.copy(RELEASE / "probe-vmm", folder)
        env = {"CORDON_QEMU": probe, "CORDON_COLD_BOOT": "1"}
        report = anyone.refusal("exec", "--disk", "256M", "true", env=env, code=125)
    assert report.endswith("allowed: read-image write-disk (of 19)\n")


def test_an_image_that_could_be_written_to_is_refused(release, cache):
    image = (cache / "v1/images") / os.readlink(cache / "v1/names/base")
    image.chmod(0o644)
    try:
        assert "is writable" in release.refusal("exec", "true", code=125)
    finally:
        image.chmod(0o444)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo bubblewrap 0.8.0", "0.9 or later, and this is bubblewrap 0.8.0"),
        (
            '[ "$1" = --version ] && exec echo bubblewrap 0.9.0; echo no namespaces >&2; exit 1',
            "no namespaces",
        ),
    ],
)
def test_without_a_jail_nothing_runs_and_the_doctor_says_why(release, script, message):
    with shared_folder() as folder:
        (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bwrap").chmod(0o755)
        env = {"PATH": f"{folder}:{release.env['PATH']}"}
        assert message in release.refusal("exec", "true", env=env, code=125)
        done = release("doctor", "--json", env=env)
    checks = {row["name"]: row for row in json.loads(done.stdout)["checks"]}
    assert done.returncode == 1 and checks["jail"]["result"] == checks["boot"]["result"] == "broken"
    assert message in checks["jail"]["finding"] and "bubblewrap" in checks["jail"]["remedy"]


@pytest.mark.parametrize(("code", "result"), [(0, "ok"), (1, "broken")])
def test_a_vmm_may_tell_its_version_and_end_before_it_is_watched(release, code, result):
    """Cordon reads bubblewrap's report to its end, and this shell keeps that open to the last."""
    real = shutil.which("bwrap", path=release.env["PATH"])
    script = f'''case "$*" in *cordon-vmm-probe*) {real} "$@"; exit {code};; esac
        exec {real} "$@"'''
    with shared_folder() as folder:
        (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bwrap").chmod(0o755)
        done = release("doctor", "--json", env={"PATH": f"{folder}:{release.env['PATH']}"})
    checks = {row["name"]: row["result"] for row in json.loads(done.stdout)["checks"]}
    assert checks["jail"] == result


def test_a_cgroup_that_is_named_and_no_use_stops_the_start(release):
    env = {"CORDON_CGROUP": str(release.folder)}
    assert "CORDON_CGROUP must be" in release.refusal("exec", "true", env=env, code=125)


def test_cgroup_limits_where_they_are_delegated(release):
    """The host here is a guest, whose cgroups are the test's to change."""
    host = release.create("host")
    release.ok("sandbox", "cp", RELEASE / "probe-cgroup", "host:")
    assert "no cgroup with the memory controller" in host.sh("./probe-cgroup 1")

    delegate = """
        cd /sys/fs/cgroup; echo +memory >cgroup.subtree_control; mkdir -p user/session
        echo +cpu +memory +pids >user/cgroup.subtree_control; chown -R 1000 user
        echo $$ >user/session/cgroup.procs; cd /workspace
        ./probe-cgroup 1
        for mib in 8 64; do setpriv --reuid 1000 ./probe-cgroup $mib; done
        ls -d /sys/fs/cgroup/user/*/
    """
    assert host.sh(delegate, "--user", "root").splitlines() == [
        "no cgroup with the memory controller is delegated to this user",
        "/user/probe 200000 100000 7 exit 0",
        "/user/probe 200000 100000 7 exit 137",
        "/sys/fs/cgroup/user/session/",
    ]
