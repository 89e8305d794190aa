"""As an ordinary user, from an installed copy, with an empty cache."""

import json

from conftest import ACCEL, VMM, only_emulated, status, vmm_of


def test_the_first_command_builds_the_image_and_leaves_nothing(first_use):
    done = first_use.first
    assert (done.returncode, done.stdout) == (0, b"42\n"), done
    for step in ("building image base", "downloading packages", "storing the image"):
        assert step in done.stderr
    assert first_use.first_leftovers == []
    assert first_use.home.stat().st_uid != 0
    assert first_use.home.stat().st_mode & 0o777 == 0o700


@only_emulated
def test_the_second_says_only_that_it_is_emulated(first_use):
    with first_use.start("exec", "echo", "hello") as process:
        stdout, stderr = process.communicate()
    assert stdout == b"hello\n"
    assert stderr.count(b"\n") == 1 and b"software emulation" in stderr


def test_base_has_its_tools_and_nothing_of_the_host(first_use):
    script = (
        "set -e; python3 -m pip --version; node -p 6*7; test -x /usr/bin/npm; git --version;"
        "curl --version; sudo id -u; test ! -e /etc/hostname; cat /etc/resolv.conf"
    )
    lines = first_use.ok("exec", "bash", "-c", script).splitlines()
    assert (lines[0][:4], lines[1], *lines[-2:]) == ("pip ", "42", "0", "nameserver 198.18.0.2")


def test_a_named_sandbox_with_a_snapshot(first_use):
    box = first_use.create("mine")
    box.sh("echo one >note")
    (supervisor,) = first_use.supervisors()
    assert status(vmm_of(supervisor))["Uid"].split() == [str(first_use.home.stat().st_uid)] * 4
    snapshot = box.do("snapshot")
    box.sh("echo two >note")
    box.do("reset", "--to", snapshot)
    assert box.sh("cat note") == "one"
    box.do("rm")


def test_the_doctor_finds_nothing_broken(first_use):
    done = first_use("doctor", "--json")
    checks = {row["name"]: row for row in json.loads(done.stdout)["checks"]}
    # The stand-in needs no KVM, and the doctor knows that the real one does.
    is_real = VMM == "qemu" or ACCEL == "kvm"
    for name in ("scripts", "guest", "jail", "boot", "images", *[VMM] * is_real):
        assert checks[name]["result"] == "ok" and "remedy" not in checks[name]
    assert done.returncode == (not is_real)
    kvm = checks["kvm"]
    assert (kvm["result"], "remedy" in kvm) == (
        ("ok", False) if ACCEL == "kvm" else ("limited", True)
    )
