"""Firecracker's driver, against the stand-in in tests/firecracker. ctest runs this file.

Its image is a few of the host's programs, so that it need not wait for `base`.
"""

import http.client
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest
from conftest import (
    MIB,
    RELEASE,
    ROOT,
    SANITIZED,
    Cordon,
    Sandbox,
    as_ordinary_user,
    read_proc,
    shared_folder,
    stand_in,
    status,
    vmm_of,
    wait_for,
)
from lab import policy_text
from served import ServedLab
from test_reconnect import check_relay_reconnects, reconnect_while

PROGRAMS = ("bash", "cat", "head", "ls", "mount", "rm", "sleep", "sync", "true")

REQUEST = "printf 'GET / HTTP/1.1\\r\\nHost: {0}\\r\\n\\r\\n'"
FETCH = "exec 3<>/dev/tcp/{0}/80 && " + REQUEST + " >&3 && head -1 <&3"
# Its secret is only in its memory. It writes that to `answer` each time that `question` appears.
KEEPER = """
secret=$RANDOM$RANDOM; echo $secret
while sleep 0.1; do if [ -e question ]; then rm question; echo again; echo $secret >answer; fi; done
"""
ASK = """
: >answer; : >question; for _ in {1..300}; do [ -s answer ] && break; sleep 0.1; done; cat answer
"""


def use(cordon, fault=None):
    cordon.env |= {"CORDON_VMM": "firecracker", "PATH": f"{stand_in()}:/usr/bin:/bin"}
    if fault:
        program = shutil.copy(stand_in() / "firecracker", stand_in() / f"firecracker-{fault}")
        cordon.env["CORDON_FIRECRACKER"] = str(program)
    return cordon


def start_keeper(box):
    """Gives the command's id, and its secret."""
    command = box.sh(KEEPER, "--detach")
    return command, wait_for(lambda: box.do("logs", command))


def resume(box):
    return json.loads(box.do("resume", "--json"))


def only_vmm(cordon):
    (supervisor,) = wait_for(lambda: len(all := cordon.supervisors()) == 1 and all)
    return vmm_of(supervisor)


def scratch_blocks(vmm):
    files = [it for it in Path(f"/proc/{vmm}/fd").iterdir() if "scratch" in os.readlink(it)]
    assert files
    return sum(file.stat().st_blocks for file in files)


def modes(paths):
    return [path.stat().st_mode & 0o777 for path in paths]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """In place of the usual one. The stand-in's guest writes its image."""
    paths = [shutil.which(name) for name in PROGRAMS]
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", *paths], text=True))
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", dereference=True) as tar:
        for path in {*paths, *libraries}:
            tar.add(path)
        tar.add(shutil.which("bash"), "bin/sh")
    folder = tmp_path_factory.mktemp("import")
    cordon = use(Cordon(SANITIZED / "cordon", folder, folder / "cache"))
    cordon.ok("image", "import", "small", "-", stdin=data.getvalue())
    (folder / "cache/v1/names/small").rename(folder / "cache/v1/names/base")
    cordon.tidy()
    return folder / "cache"


def test_contract_a_sandbox_has_its_machine_its_jail_and_its_gateway(cordon, lab):
    use(lab.admit(cordon))
    del cordon.env["CORDON_VMM"]
    (cordon.folder / "policy.json").write_text(policy_text(["api.lab.test"]))
    flags = ("--cpus", "2", "--memory", "320M", "--policy", "policy.json")
    box = cordon.create("box", "--vmm", "firecracker", *flags)

    # The image, the disk, entropy, the balloon and vsock.
    assert sorted(box.sh("cat /sys/bus/virtio/devices/*/device").split()) == [
        "0x0002",
        "0x0002",
        "0x0004",
        "0x0005",
        "0x0013",
    ]
    facts = (
        "cat /sys/block/vd?/ro /sys/devices/system/cpu/online /sys/class/misc/hw_random/rng_current"
    )
    assert re.fullmatch(r"1\n0\n0-1\nvirtio_rng\.\d", box.sh(facts))
    assert 250_000 < int(box.sh("head -1 /proc/meminfo").split()[1]) < 320 * 1024
    assert "LNRO0005" in box.sh("ls -l /sys/bus/virtio/devices/")
    assert not any(name.startswith("e") for name in box.sh("ls /sys/class/net").split())

    data = os.urandom(3_000_000)
    done = box("cat >kept; cat kept; exit 3", stdin=data)
    assert (done.returncode, done.stdout == data) == (3, True)
    assert box.sh(FETCH.format("api.lab.test")) == "HTTP/1.1 200 OK"
    assert box(FETCH.format("other.lab.test")).returncode == 1

    (supervisor,) = cordon.supervisors()
    vmm = vmm_of(supervisor)
    facts = status(vmm)
    assert "0" not in facts["Uid"].split() and (facts["CapBnd"], facts["Seccomp"]) == (
        "0" * 16,
        "2",
    )
    for kind in ("user", "pid", "net", "mnt", "ipc", "uts", "cgroup"):
        assert os.readlink(f"/proc/{vmm}/ns/{kind}") != os.readlink(f"/proc/{supervisor}/ns/{kind}")
    assert modes(cordon.files("disks")) == [0o600]

    # The agent takes a new connection on its vsock, in the middle of a transfer too.
    done, _ = reconnect_while(cordon, lambda: box("cat; exit 3", stdin=data))
    assert (done.returncode, done.stdout == data) == (3, True)

    # A snapshot pauses it. Its next start has neither the flag nor the variable.
    snapshot = box.do("snapshot")
    box.sh("echo later >kept")
    box.do("reset", "--to", snapshot)
    assert box("cat kept").stdout == data and box.sh("ls /dev/vsock")
    on_qemu = cordon.create("other", "--from", snapshot)
    assert on_qemu("cat kept").stdout == data and on_qemu("ls /dev/vsock").returncode == 2
    assert [it.row().get("vmm") for it in (box, on_qemu)] == ["firecracker", None]

    on_qemu.do("stop")
    os.kill(only_vmm(cordon), signal.SIGKILL)
    wait_for(lambda: not cordon.supervisors())
    assert "SIGKILL" in box.row()["stopReason"]


def test_contract_a_pause_keeps_processes_and_logs_but_no_freed_memory(cordon):
    box = use(cordon).create("box", "--memory", "512M")
    command, secret = start_keeper(box)

    def resident_mib():
        return int(status(only_vmm(cordon))["RssAnon"].split()[0]) // 1024

    fill = (
        "printf -v x %1000000s; echo \"$x\" >mb; cat $(printf 'mb %.0s' {1..150}) >/dev/shm/filler"
    )
    box.sh(fill)
    full_mib = resident_mib()
    box.sh("rm /dev/shm/filler")
    wait_for(lambda: resident_mib() < full_mib - 64)

    # The guest has had no time to report these pages.
    box.sh(f"{fill}; rm /dev/shm/filler")
    for turn in (1, 2):
        box.do("pause")
        wait_for(lambda: not cordon.supervisors())
        (memory,) = cordon.home.glob("memory/*/memory")
        assert memory.stat().st_size == 512 * MIB and memory.stat().st_blocks * 512 < 150 * MIB
        assert resume(box) == {"hasMemory": True, "memoryLoss": None}
        assert box.sh(ASK) == secret
        assert box.do("logs", command).split() == [secret] + ["again"] * turn
    assert scratch_blocks(only_vmm(cordon)) == 0 and modes(cordon.files("disks")) == [0o600]


def test_contract_a_live_fork_has_its_own_randomness_and_its_source_goes_on(cordon, lab):
    use(lab.admit(cordon))
    (cordon.folder / "policy.json").write_text(policy_text(["api.lab.test"]))
    box = cordon.create("box", "--memory", "256M", "--policy", "policy.json")
    _, secret = start_keeper(box)
    vmm = only_vmm(cordon)
    with box.start("cat") as attached:
        box.do("fork", "child", "--live")
        assert attached.communicate(b"still here")[0] == b"still here"
    assert scratch_blocks(vmm) == 0

    child = Sandbox(cordon, "child")
    random = "cat /proc/sys/kernel/random/uuid"
    assert box.sh(random) != child.sh(random)
    child.sh("echo >mine")
    assert box("ls mine").returncode == 2
    for each in (box, child):
        assert each.sh(ASK) == secret
        assert each.sh(FETCH.format("api.lab.test")) == "HTTP/1.1 200 OK"
        assert each(FETCH.format("other.lab.test")).returncode == 1

    child.do("rm")
    snapshot = box.do("snapshot", "--live")
    box.do("stop")
    assert cordon.create("later", "--from", snapshot).sh(ASK) == secret
    # Others may use this memory, so no VMM could open it to write.
    assert not any(mode & 0o222 for mode in modes(cordon.home.glob("memory/*/memory")))
    assert modes([cordon.home / "memory"]) == [0o700]

    # A guest without volumes cannot be given one with its memory.
    Sandbox(cordon, "later").do("rm")
    cordon.ok("volume", "create", "data", "--size", "64M")
    done = cordon("sandbox", "create", "mounts", "--from", snapshot, "--volume", "data:/data")
    assert "other disks or volumes, which Firecracker cannot change" in done.stderr
    assert Sandbox(cordon, "mounts").sh("echo new >/data/file; cat /data/file answer").split() == [
        "new",
        secret,
    ]
    Sandbox(cordon, "mounts").do("rm")
    cordon.ok("volume", "rm", "data")


def test_contract_a_volume_is_written_and_then_read(cordon):
    use(cordon)
    for name in ("first", "second"):
        cordon.ok("volume", "create", name, "--size", "64M")
    writer = cordon.create("writer", "--volume", "first:/one", "--volume", "second:/two")
    writer.sh("echo 1 >/one/file; echo 2 >/two/file")
    assert modes(cordon.files("volumes")) == [0o600, 0o600]
    writer.do("rm")

    box = cordon.create("box", "--volume", "first:/one", "--volume", "second:/two:ro")
    assert box.sh("cat /one/file /two/file /sys/block/vd[cd]/ro").split() == ["1", "2", "0", "1"]
    box.do("pause")
    assert resume(box) == {"hasMemory": True, "memoryLoss": None}
    assert box.sh("echo 3 >/one/file; sync; cat /one/file /two/file").split() == ["3", "2"]
    assert box("mount -o remount,rw /two && echo >/two/file", "--user", "root").returncode != 0
    assert sorted(mode & 0o222 for mode in modes(cordon.files("volumes"))) == [0, 0o200]
    box.do("rm")
    for name in ("first", "second"):
        cordon.ok("volume", "rm", name)


def test_contract_memory_that_it_cannot_load_is_dropped_and_the_caller_is_told(cordon):
    cordon.env["CORDON_COLD_BOOT"] = "1"
    box = cordon.create("box", "--memory", "256M")
    box.sh("echo kept >file")
    box.do("pause")
    use(cordon, "unloaded")
    assert resume(box) == {"hasMemory": False, "memoryLoss": "it was saved with another VMM"}
    assert box.sh("ls /dev/vsock; cat file; echo later >file").split() == ["/dev/vsock", "kept"]

    box.do("pause")
    assert "refused PUT /snapshot/load with 400: Failed to load" in resume(box)["memoryLoss"]

    box.do("pause")
    (memory,) = cordon.home.glob("memory/*/memory")
    memory.chmod(0o600)
    assert "its saved memory is writable" in resume(box)["memoryLoss"]
    assert box.sh("cat file") == "later"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("unsaved", "refused PUT /snapshot/create with 400: Cannot write memory file"),
        ("bloats", "state is empty, or exceeds 10000000 bytes"),
        ("v1.13.1", "needs Firecracker 1.16.1 or later, and this is Firecracker v1.13.1"),
    ],
)
def test_contract_a_guest_goes_on_after_a_failed_save(cordon, fault, words):
    box = use(cordon, fault).create("box", "--memory", "256M")
    _, secret = start_keeper(box)
    assert words in cordon.refusal("sandbox", "pause", "box")
    assert box.sh(ASK) == secret and cordon.files("memory") == []
    if fault == "v1.13.1":
        assert "0x0005" not in box.sh("cat /sys/bus/virtio/devices/*/device")
    else:
        assert scratch_blocks(only_vmm(cordon)) == 0


def test_contract_the_relay_takes_a_new_connection(cordon, lab):
    check_relay_reconnects(use(lab.admit(cordon)))


def test_contract_the_warm_pool_holds_its_machines_still(cordon, lab):
    with ServedLab(lab, use(cordon), "--pool", "1") as server:
        wait_for(lambda: server.metric("warm_machines") == 1)
        (supervisor,) = cordon.supervisors()
        vmm = vmm_of(supervisor)
        assert status(vmm)["State"][0] == "T" and read_proc(vmm, "cmdline").startswith(
            b"firecracker"
        )
        assert server.create().sh("ls /dev/vsock") == "/dev/vsock"
        assert server.metric("warm_starts_total") == 1 and status(vmm)["State"][0] != "T"
        server.clear()


def test_contract_an_ordinary_user_can_use_it(installed, cache):
    with shared_folder() as folder:
        user = Cordon(installed / "bin/cordon", folder, folder / "cache", as_ordinary_user(folder))
        done = use(user)("doctor", "--json")
        subprocess.run(["cp", "-R", "--sparse=always", cache, folder], check=True)
        owner = "{0.st_uid}:{0.st_gid}".format(folder.stat())
        subprocess.run(["chown", "-R", owner, folder / "cache"], check=True)
        box = user.create("box", "--memory", "256M")
        box.do("pause")
        assert resume(box)["hasMemory"]
        user.tidy()
    checks = {row["name"]: row for row in json.loads(done.stdout)["checks"]}
    results = [checks[name]["result"] for name in ("qemu", "firecracker", "jail", "boot")]
    assert results == ["unused", "broken", "ok", "ok"], checks
    assert "Firecracker v1.16.1 needs KVM" in checks["firecracker"]["finding"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("v1.9.1", 'needs 1.12 or a later 1.x, and it says "Firecracker v1.9.1"'),
        ("v2.0.0", "is not supported"),
        ("needs-kvm", "needs KVM, and gets none while CORDON_ACCEL is tcg"),
        ("refuses", "PUT /drives/disk with 400: Unable to create the block device \\u{1b}"),
        ("hangs", "PUT /machine-config: it did not answer in time"),
        ("floods", "PUT /machine-config: its answer is"),
        ("stalls", "--version did not end in time"),
        ("exits", "exited with 1: Unexpected exit reason on vcpu run: Shutdown\n"),
        ("aborts", "panicked at src/lib.rs:1:2: out of vectors\n"),
        ("trips", "its seccomp filter caught a system call"),
        ("lies", "broke the handshake"),
        ("panics", "the guest's kernel crashed"),
    ],
)
def test_contract_a_failure_is_named_and_leaves_nothing(cordon, fault, words):
    env = {"CORDON_GUEST_TIMEOUT": "1" if fault in ("hangs", "stalls") else None}
    assert words in use(cordon, fault).refusal("sandbox", "create", "box", env=env)
    assert cordon.listing("sandbox", "ls") == cordon.leftovers() == []
    ours = f"{stand_in()}/firecracker".encode()
    assert not any(ours in read_proc(pid, "cmdline") for pid in os.listdir("/proc"))


def test_contract_a_failure_to_find_it_or_kvm_is_named(cordon):
    def said(*flags, **env):
        return cordon.refusal("exec", *flags, "true", code=125, env=env)

    missing = {"CORDON_FIRECRACKER": "no-firecracker"}
    assert "no-firecracker is not installed" in said("--vmm", "firecracker", **missing)
    assert "neither qemu nor firecracker" in said("--vmm", "xen")
    assert "must be qemu or firecracker" in said(CORDON_VMM="xen")
    if not re.search(r"\b(vmx|svm)\b", read_proc(".", "cpuinfo").decode()):
        use(cordon)
        assert "firecracker needs KVM: the CPU has neither" in said(CORDON_ACCEL=None)
        done = subprocess.run(ROOT / "scripts/test_hardware.sh", capture_output=True, text=True)
        assert done.returncode == 1 and "neither vmx nor svm" in done.stderr


def test_contract_one_that_is_taken_over_can_do_little(cordon):
    probe = shutil.copy(RELEASE / "probe-vmm", stand_in())
    env = {"CORDON_VMM": "firecracker", "CORDON_FIRECRACKER": os.path.relpath(probe, cordon.folder)}
    # No file of its can outgrow the larger of these.
    sizes = ("--disk", "256M", "--memory", "256M")
    report = cordon.refusal("exec", *sizes, "true", env=env, code=125)
    assert report.endswith("allowed: read-image write-disk socket listen (of 26)\n")


def test_contract_the_stand_in_refuses_what_the_documents_do(tmp_path):
    program = stand_in() / "firecracker"
    assert subprocess.run([program, "--no-seccomp"], capture_output=True).returncode == 153
    drive = {
        "drive_id": "a",
        "path_on_host": __file__,
        "is_root_device": False,
        "is_read_only": True,
    }
    load = {"snapshot_path": "s", "mem_backend": {"backend_type": "File", "backend_path": "m"}}
    calls = [
        ("/actions", {"action_type": "InstanceStart"}, 400),
        ("/snapshot/create", {"snapshot_path": "s", "mem_file_path": "m"}, 400),
        ("/snapshot/load", {"snapshot_path": "s"}, 400),
        ("/snapshot/load", load | {"mem_file_path": "m"}, 400),
        ("/machine-config", {"vcpu_count": 1}, 400),
        ("/machine-config", {"vcpu_count": 1, "mem_size_mib": 64, "memory": 1}, 400),
        ("/machine-config", {"vcpu_count": 33, "mem_size_mib": 64}, 400),
        ("/machine-config", {"vcpu_count": 3, "mem_size_mib": 64}, 204),
        # It is too late for that now. A load that it had tried would have ended it.
        ("/snapshot/load", load, 400),
        ("/balloon", {"amount_mib": 0}, 400),
        ("/balloon", {"amount_mib": 0, "deflate_on_oom": False, "free_page_reporting": True}, 204),
        ("/boot-source", {"kernel_image_path": __file__, "boot_args": "reboot=k"}, 400),
        ("/drives/b", drive, 400),
        ("/drives/a", drive | {"is_read_only": False}, 400),
        ("/drives/a", drive, 204),
        ("/vsock", {"guest_cid": 2, "uds_path": "v"}, 400),
        ("/network-interfaces/a", {"iface_id": "a", "host_dev_name": "tap0"}, 400),
        ("/mmds/config", {"network_interfaces": []}, 400),
    ]
    with subprocess.Popen([program, "--api-sock", "api"], cwd=tmp_path) as process:
        try:
            api = http.client.HTTPConnection("localhost")
            api.sock = socket.socket(socket.AF_UNIX)
            wait_for(lambda: api.sock.connect_ex(str(tmp_path / "api")) == 0)
            for path, body, code in calls:
                api.request("PUT", path, json.dumps(body))
                response = api.getresponse()
                assert (response.status, b"fault_message" in response.read()) == (code, code == 400)
        finally:
            process.kill()


def test_vsock_the_agents_transport_on_a_guests_own_loopback(cordon):
    copies = [f"--copy={it}:." for it in (RELEASE / "probe-vsock", ROOT / ".deps/kernel/for-tests")]
    assert cordon.ok("exec", "--user", "root", *copies, "./probe-vsock", "for-tests").split(
        "\n"
    ) == [
        "a stranger is dropped",
        "a stranger is dropped",
        "3000000 bytes came back",
        "it listens no more",
        "it saw the end",
    ]
