"""What differs from host to host: KVM, bubblewrap, AppArmor, cgroups and limits."""

import json
import os
import re
import resource
import shutil
import subprocess

import pytest
from conftest import (
    IS_ROOT,
    RELEASE,
    ROOT,
    gateway_of,
    only_emulated,
    only_on_qemu,
    read_proc,
    shared_folder,
)

as_root = pytest.mark.skipif(not IS_ROOT, reason="it mounts stand-ins, in a namespace of its own")
RESTRICTION = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"


def doctor(cordon, **env):
    rows = json.loads(cordon("doctor", "--json", env=env).stdout)["checks"]
    return {row["name"]: (row["result"], row["finding"]) for row in rows}


def after_mounting(script, *words):
    """A prefix for a command. The script's own words are $1 and so on."""
    whole = f'set -e; {script}; shift {len(words)}; exec "$@"'
    return ["unshare", "--mount", "sh", "-c", whole, "sh", *words]


@as_root
@only_on_qemu
def test_kvm_is_tried_as_the_vmms_user_and_its_guest_gets_no_nesting_or_counters(release):
    with shared_folder() as folder:
        # The whole of /dev is another, so the real device is out of reach. No VMM is started.
        (folder / "dev").mkdir()
        (folder / "dev/null").touch()
        device = folder / "dev/kvm"
        device.touch()
        device.chmod(0o660)
        (folder / "cpuinfo").write_text("processor\t: 0\nflags\t\t: fpu vmx\n")
        (folder / "words").touch()
        (folder / "words").chmod(0o666)
        (folder / "bwrap").write_text(
            '#!/bin/sh\n[ "$1" = --version ] && exec echo bubblewrap 0.9.0\n'
            f'echo "$*" >{folder}/words; exit 1\n'
        )
        (folder / "bwrap").chmod(0o755)
        script = 'mount --bind /dev/null "$1/dev/null"; mount --rbind "$1/dev" /dev; '
        release.prefix = after_mounting(script + 'mount --bind "$1/cpuinfo" /proc/cpuinfo', folder)
        env = {"CORDON_ACCEL": "kvm", "PATH": f"{folder}:{release.env['PATH']}"}

        result, finding = doctor(release, **env)["kvm"]
        assert result == "broken" and "the user nobody cannot open /dev/kvm" in finding
        os.chown(device, 0, 4242)
        result, finding = doctor(release, **env)["kvm"]
        assert result == "ok" and finding.endswith("as the user nobody")
        release.prefix = []
        words = (folder / "words").read_text()

    assert " -mon " not in words
    masks = re.search(r"-accel kvm -cpu host,(\S+)", words)[1]
    assert {"vmx=off", "svm=off", "pmu=off"} < set(masks.split(","))
    # QEMU refuses a feature that it does not know, whatever the model. No guest runs.
    qemu = release.env.get("CORDON_QEMU", "qemu-system-x86_64")
    options = [
        "-accel",
        "tcg",
        "-M",
        "microvm",
        "-S",
        "-nodefaults",
        "-display",
        "none",
        "-monitor",
        "stdio",
    ]
    for extra, code in (("", 0), (",no-such=off", 1)):
        command = [qemu, *options, "-cpu", f"qemu64,{masks}{extra}"]
        assert subprocess.run(command, input=b"quit\n", capture_output=True).returncode == code


@only_on_qemu
def test_the_jail_holds_with_an_older_bubblewrap(release):
    with shared_folder() as folder:
        old = shutil.copytree(ROOT / ".deps/old-bubblewrap", folder / "old", symlinks=True)
        assert subprocess.check_output([old / "bin/bwrap", "--version"]) == b"bubblewrap 0.11.0\n"
        env = {"PATH": f"{old}/bin:{release.env['PATH']}"}
        assert release.ok("exec", "echo", "booted", env=env) == "booted"
        env |= {"CORDON_QEMU": shutil.copy(RELEASE / "probe-vmm", folder), "CORDON_COLD_BOOT": "1"}
        report = release.refusal("exec", "--disk", "256M", "true", env=env, code=125)
    assert report.endswith("allowed: read-image write-disk (of 19)\n")


def compile_script(program, script):
    """A helper is started from a descriptor that then closes, so it cannot be a script itself."""
    path = program.with_suffix(".sh")
    path.write_text(f"#!/bin/sh\n{script}")
    path.chmod(0o755)
    source = f'#include <unistd.h>\nint main(int n, char **v) {{ return execv("{path}", v); }}'
    subprocess.run(["cc", "-x", "c", "-o", program, "-"], input=source, text=True, check=True)


@as_root
@only_on_qemu
@pytest.mark.parametrize(
    ("restriction", "profile", "is_blamed"),
    [
        ("1", "unconfined", True),
        ("0", "unconfined", False),
        ("1", "cordon-gateway (unconfined)", False),
    ],
)
def test_apparmor_is_named_only_if_it_can_be_the_cause(release, restriction, profile, is_blamed):
    """The kernel refuses a user namespace inside a chroot. A folder stands in for AppArmor."""
    with shared_folder() as folder:
        for path, text in ((RESTRICTION, restriction), ("/proc/attr/apparmor/current", profile)):
            (folder / path[1:]).parent.mkdir(parents=True)
            (folder / path[1:]).write_text(f"{text}\n")
        for name in ("overflowuid", "overflowgid"):
            shutil.copy(f"/proc/sys/kernel/{name}", folder / "proc/sys/kernel")
        (folder / "root").mkdir()
        # Each process has its own /proc/self/attr, so each of the two covers that and then starts.
        (folder / "bin").mkdir()
        shutil.copy(RELEASE / "cordon", folder / "bin")
        for name in ("kernel", "initrd", "worker", "service"):
            (folder / f"bin/cordon-{name}").symlink_to(RELEASE / f"cordon-{name}")
        for name in ("cordon-supervisor", "cordon-gateway"):
            cover = f"mount --bind {folder}/proc/attr /proc/$$/attr"
            compile_script(folder / "bin" / name, f'{cover} && exec {RELEASE / name} "$@"')
        script = 'mount --bind "$1/proc/sys/kernel" /proc/sys/kernel; mount --rbind / "$1/root"'
        release.prefix = [*after_mounting(script, folder), "/usr/sbin/chroot", folder / "root"]
        release.program = folder / "bin/cordon"
        checks = doctor(release)
        release.prefix, release.program = [], RELEASE / "cordon"
    for name, cause in (("jail", "bwrap: "), ("boot", "bwrap: "), ("gateway", "user namespace")):
        result, finding = checks[name]
        assert result == "broken" and cause in finding
        assert ("AppArmor restricts" in finding) == is_blamed


def test_the_doctor_starts_a_gateway(release):
    assert doctor(release)["gateway"][0] == "ok"


def open_files_of(pid):
    return int(re.search(rb"Max open files +(\d+)", read_proc(pid, "limits"))[1])


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096, reason="no room to raise")
def test_a_low_soft_limit_on_open_files_is_raised_without_a_word(release):
    release.prefix = ["prlimit", "--nofile=64:"]
    done = release("sandbox", "create", "box", "--allow", "example.test")
    assert (done.returncode, "open files" in done.stderr) == (0, False)
    (supervisor,) = release.supervisors()
    assert open_files_of(supervisor) == open_files_of(gateway_of(supervisor)) == 4096
    assert release.listing("sandbox", "network", "box") == []


def test_a_low_hard_limit_on_open_files_is_named(release):
    release.prefix = ["prlimit", "--nofile=300"]
    done = release("exec", "--allow", "example.test", "echo", "works")
    assert (done.returncode, done.stdout) == (0, b"works\n")
    assert "a sandbox may need 1024 open files, and can have only 300" in done.stderr
    assert "the gateway may need 320 open files, and can have only 300" in done.stderr


@only_emulated
def test_a_server_makes_leaves_and_keeps_its_vmms_limits_over_a_restart(release):
    """The host here is a guest, whose cgroups are the test's to change. The test plays systemd."""
    script = r"""
        cd /sys/fs/cgroup; echo +cpu +memory +pids >cgroup.subtree_control; mkdir user
        chown -R 1000 user; mkdir outside; echo $$ >outside/cgroup.procs; cd /workspace
        unit=/sys/fs/cgroup/user
        start() {
            (echo 0 2>/dev/null >$unit/$1/cgroup.procs || exec echo "the group takes no process"
             shift; CORDON_CGROUP=self exec setpriv --reuid 1000 ./probe-delegation "$@")
        }
        start . true
        python3 -ISc "import os; os.setxattr('$unit', 'user.delegate', b'1')"

        sleep 600 >/dev/null & earlier=$!; echo $earlier >$unit/cgroup.procs
        start . sh -c 'echo $CORDON_CGROUP; cat /proc/self/cgroup; ./probe-cgroup 64'
        cat /proc/$earlier/cgroup
        start server ./probe-cgroup keep; echo $earlier >$unit/probe/cgroup.procs

        start . true
        echo -cpu -memory -pids >$unit/cgroup.subtree_control
        start . cat $unit/probe/{memory,cpu,pids}.max; kill $earlier
    """
    copies = [f"--copy={RELEASE / name}:." for name in ("probe-cgroup", "probe-delegation")]
    assert release.ok("exec", "--user", "root", *copies, "bash", "-c", script).splitlines() == [
        "CORDON_CGROUP is self, but /sys/fs/cgroup/user is not delegated: "
        "give the unit Delegate=yes",
        "/sys/fs/cgroup/user",
        "0::/user/server",
        "/user/probe 200000 100000 7 exit 137",
        "0::/user/server",
        "the group takes no process",
        str(32 << 20),
        "200000 100000",
        "7",
    ]
