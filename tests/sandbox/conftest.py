"""Real guests. Each test has a home of its own, and must leave nothing in it.

They are emulated by QEMU, unless `make test-hardware` says otherwise.
"""

import atexit
import contextlib
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import pytest_deadline
from lab import Guest, Lab
from served import ServedLab
from waiting import wait_for

ROOT = Path(__file__).resolve().parents[2]
RELEASE, SANITIZED = ROOT / "build", ROOT / "build" / "sanitize"
NOTICE = (
    "cordon: using software emulation, which is slow and no security boundary "
    "(CORDON_ACCEL is tcg)\n"
)
MIB = 1 << 20
ACCEL = os.environ.get("CORDON_TEST_ACCEL", "tcg")
VMM = os.environ.get("CORDON_TEST_VMM", "qemu")
only_emulated = pytest.mark.skipif(ACCEL != "tcg", reason="it is about emulation")
only_on_qemu = pytest.mark.skipif(VMM != "qemu", reason="only QEMU has that")
# For root in a guest: a copy of the agent's end of a channel, by its name or its vsock port.
PORT_OF = """
import ctypes, glob, os, socket, stat
def port_of(name, number):
    names = glob.glob("/sys/class/virtio-ports/*/name")
    serial = [f"/dev/{path.split('/')[-2]}" for path in names if name in open(path).read()]
    for entry in os.listdir("/proc/1/fd"):
        port = ctypes.CDLL(None).syscall(438, os.pidfd_open(1), int(entry), 0)
        it = socket.socket(fileno=os.dup(port)) if stat.S_ISSOCK(os.fstat(port).st_mode) else None
        is_vsock = it and it.family == socket.AF_VSOCK and it.getsockname()[1] == number
        if is_vsock or os.path.realpath(f"/proc/1/fd/{entry}") in serial:
            os.set_blocking(port, True)
            return port
"""
IS_ROOT = os.geteuid() == 0
# When root runs the tests, this account of Debian's stands in for an ordinary user.
USER = "daemon"


def pytest_itemcollected(item):
    """An emulated guest on a busy machine needs longer than the default deadline."""
    if not item.get_closest_marker("deadline"):
        item.add_marker(pytest.mark.deadline(600))


def read_proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def status(pid):
    lines = read_proc(pid, "status").decode().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def is_alive(pid):
    return status(pid).get("State", "X")[0] not in "ZX"


def children(pid):
    return [int(word) for word in read_proc(pid, f"task/{pid}/children").split()]


def is_supervisor(pid):
    """A supervisor's child has the same command line until it executes its own program."""
    command = read_proc(pid, "cmdline")
    if not command.startswith(b"cordon-supervisor\0"):
        return False
    parent = status(pid).get("PPid")
    return parent is not None and read_proc(parent.strip(), "cmdline") != command


def child_named(pid, name):
    (child,) = (each for each in children(pid) if read_proc(each, "cmdline").startswith(name))
    return child


def vmm_of(supervisor):
    (vmm,) = children(child_named(supervisor, b"bwrap"))
    return vmm


def gateway_of(supervisor):
    return child_named(supervisor, b"cordon-gateway")


def peak_mib(pid):
    return int(status(pid)["VmHWM"].split()[0]) / 1024


@functools.cache
def stand_in():
    """A folder for PATH, with the stand-in for Firecracker. Any user can enter it."""
    folder = Path(tempfile.mkdtemp(prefix="cordon-test-"))
    atexit.register(shutil.rmtree, folder)
    folder.chmod(0o755)
    shutil.copy(RELEASE / "stand-in-firecracker", folder / "firecracker")
    shutil.copy(RELEASE / "vsock-device.so", folder)
    shutil.copy(ROOT / "tests/firecracker/bwrap.py", folder / "bwrap")
    return folder


class Cordon:
    def __init__(self, program, folder, cache, prefix=()):
        self.program, self.folder, self.prefix = program, folder, list(prefix)
        self.home = folder / "home"
        findings = f"exitcode=99:log_path={folder}/finding"
        self.env = {
            "PATH": "/usr/bin:/bin",
            "CORDON_HOME": str(self.home),
            "CORDON_CACHE": str(cache),
            "CORDON_ACCEL": ACCEL,
            "ASAN_OPTIONS": findings,
            "UBSAN_OPTIONS": findings,
        }
        programs = ("CORDON_FIRECRACKER", "CORDON_QEMU")
        mirrors = ("CORDON_DEBIAN_MIRROR", "CORDON_CONDA_MIRROR")
        for name in ("http_proxy", "https_proxy", *mirrors, *programs):
            if name in os.environ:
                self.env[name] = os.environ[name]
        if VMM != "qemu":
            self.env["CORDON_VMM"] = VMM
        if VMM != "qemu" and ACCEL == "tcg":
            self.env["PATH"] = f"{stand_in()}:{self.env['PATH']}"

    def start(self, *words, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [*self.prefix, self.program, *map(str, words)],
            cwd=self.folder,
            env={k: v for k, v in (self.env | (env or {})).items() if v is not None},
            **pipes | options,
        )

    def __call__(self, *words, stdin=b"", **options):
        """Gives stdout as bytes, and stderr as text without the notice about emulation."""
        with self.start(*words, **options) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=900)
            finally:
                process.kill()
        stderr = stderr.decode(errors="replace").removeprefix(NOTICE)
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def ok(self, *words, **options):
        done = self(*words, **options)
        assert done.returncode == 0, done
        return done.stdout.decode().strip()

    def refusal(self, *words, code=1, **options):
        done = self(*words, **options)
        assert (done.returncode, done.stdout) == (code, b""), done
        assert done.stderr.startswith("cordon: "), done
        return done.stderr

    def listing(self, *words):
        (rows,) = json.loads(self.ok(*words, "--json")).values()
        return rows

    def create(self, name, *flags, **options):
        self.ok("sandbox", "create", name, *flags, **options)
        return Sandbox(self, name)

    def supervisors(self):
        mark = "CORDON_HOME={CORDON_HOME}\0".format_map(self.env).encode()
        pids = (int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
        return [pid for pid in pids if is_supervisor(pid) and mark in read_proc(pid, "environ")]

    def files(self, folder):
        return sorted((self.home / folder).glob("*"))

    def leftovers(self):
        folders = ("run", "disks", "snapshots", "images", "labels", "bases", "memory", "volumes")
        return self.supervisors() + [path for folder in folders for path in self.files(folder)]

    def findings(self):
        """The sanitizers' reports, without their notice of a kill during the check for leaks."""
        notice = r"(?m)^==\d+==Unable to get registers from thread \d+\.\n"
        reports = (re.sub(notice, "", path.read_text()) for path in self.folder.glob("finding.*"))
        return [report for report in reports if report]

    def tidy(self):
        try:
            for sandbox in self.listing("sandbox", "ls"):
                self.ok("sandbox", "rm", sandbox["name"])
            for snapshot in self.listing("sandbox", "snapshots"):
                self.ok("sandbox", "rm", "--snapshot", snapshot["id"])
            for volume in self.listing("volume", "ls"):
                self.ok("volume", "rm", volume["id"])
            wait_for(lambda: not self.supervisors())
            assert self.findings() == []
            assert self.leftovers() == []
        finally:
            for pid in self.supervisors():
                os.kill(pid, signal.SIGKILL)


class Sandbox:
    def __init__(self, cordon, name):
        self.cordon, self.name = cordon, name

    def words(self, script, *flags):
        return ("sandbox", "exec", self.name, *flags, "--", "bash", "-c", script)

    def __call__(self, script, *flags, **options):
        return self.cordon(*self.words(script, *flags), **options)

    def sh(self, script, *flags, **options):
        return self.cordon.ok(*self.words(script, *flags), **options)

    def start(self, script, *flags, **options):
        """Returns once the script is under way."""
        process = self.cordon.start(*self.words(f"echo; {script}", *flags), bufsize=0, **options)
        assert process.stdout.readline() == b"\n"
        return process

    def do(self, action, *words):
        return self.cordon.ok("sandbox", action, self.name, *words)

    def row(self):
        return {row["name"]: row for row in self.cordon.listing("sandbox", "ls")}[self.name]


@contextlib.contextmanager
def shared_folder():
    """One that other users can enter, as they cannot pytest's own."""
    with tempfile.TemporaryDirectory(prefix="cordon-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def as_ordinary_user(folder):
    """The ids that adduser would give that user exist only in a mount namespace of its own."""
    if not IS_ROOT:
        return []
    shutil.chown(folder, USER, USER)
    (folder / "ids").write_text(f"{USER}:1000000:65536\n")
    script = 'mount --bind "$0" /etc/subuid && mount --bind "$0" /etc/subgid && exec "$@"'
    become = ["setpriv", f"--reuid={USER}", f"--regid={USER}"]
    become.append(f"--groups={os.stat('/dev/kvm').st_gid}" if ACCEL == "kvm" else "--clear-groups")
    return ["unshare", "--mount", "sh", "-c", script, folder / "ids", *become]


@pytest.fixture(scope="session")
def installed():
    with shared_folder() as prefix:
        subprocess.run(
            ["cmake", "--install", RELEASE, "--prefix", prefix], check=True, capture_output=True
        )
        yield prefix


@pytest.fixture(scope="session")
def first_use(installed):
    """An ordinary user's first command. It builds the image `base`."""
    pytest_deadline.allow(1200)
    with shared_folder() as folder:
        user = Cordon(installed / "bin/cordon", folder, folder / "cache", as_ordinary_user(folder))
        user.first = user("exec", "--", "python3", "-c", "print(6*7)")
        user.first_leftovers = user.leftovers()
        yield user
        user.tidy()


@pytest.fixture(scope="session")
def cache(request, tmp_path_factory):
    if "CORDON_TEST_CACHE" in os.environ:
        source = Path(os.environ["CORDON_TEST_CACHE"])
    else:
        source = Path(request.getfixturevalue("first_use").env["CORDON_CACHE"])
    folder = tmp_path_factory.mktemp("cache")
    (folder / "v1").mkdir()
    subprocess.run(
        ["cp", "-R", source / "v1/images", source / "v1/names", folder / "v1"], check=True
    )
    yield folder
    shutil.rmtree(folder)


def fixture_of(build, scope):
    @pytest.fixture(scope=scope)
    def fixture(tmp_path_factory, cache):
        cordon = Cordon(build / "cordon", tmp_path_factory.mktemp("test"), cache)
        yield cordon
        cordon.tidy()

    return fixture


cordon = fixture_of(SANITIZED, "function")
module_cordon = fixture_of(SANITIZED, "module")
# For what the sanitizers would change, such as a process's memory.
release = fixture_of(RELEASE, "function")


@pytest.fixture
def own(cordon, cache):
    """With a cache of its own, which shares only the templates."""
    cordon.cache = cordon.folder / "cache/v1"
    cordon.cache.mkdir(parents=True)
    (cache / "v1/templates").mkdir(exist_ok=True)
    (cordon.cache / "templates").symlink_to(cache / "v1/templates")
    cordon.env["CORDON_CACHE"] = str(cordon.cache.parent)
    cordon.images = lambda: sorted(path.name for path in (cordon.cache / "images").iterdir())
    cordon.sh = lambda image, script: cordon.ok("exec", "--image", image, "sh", "-c", script)
    return cordon


@contextlib.contextmanager
def base_standing_in(cache, *images):
    """Each is `base` under another name, so that none has to be built."""
    names = cache / "v1/names"
    links = [names / name for name in images if not (names / name).is_symlink()]
    for link in links:
        link.symlink_to((names / "base").readlink())
    try:
        yield
    finally:
        for link in links:
            link.unlink()


@pytest.fixture(scope="session")
def builder(cache, tmp_path_factory):
    """Builds the image that pulls and builds. That needs the mirror, which the lab lacks."""
    cordon = Cordon(SANITIZED / "cordon", tmp_path_factory.mktemp("builder"), cache)
    cordon.ok("exec", "--image", "cordon-builder", "buildah", "--version")


@pytest.fixture(scope="module")
def box(module_cordon):
    """One running sandbox, for the tests of a file to share."""
    return module_cordon.create("box")


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    yield lab
    lab.close()


session_cordon = fixture_of(SANITIZED, "session")


@pytest.fixture(scope="session")
def shared_guest(lab, session_cordon):
    guest = Guest(lab, lab.admit(session_cordon).create("net", "--allow", "api.lab.test"))
    yield guest
    guest.close()


@pytest.fixture
def guest(shared_guest):
    """One sandbox in the lab, for all tests to share. Each gives it a policy first."""
    shared_guest.forget()
    yield shared_guest
    shared_guest("close_all")
    assert b"the gateway has ended" not in shared_guest.log_path().read_bytes()


@pytest.fixture(scope="module")
def module_server(request, lab, module_cordon):
    """In the lab, with the module's SERVER_FLAGS. Its tenants may reach the lab's names."""
    with ServedLab(lab, module_cordon, *getattr(request.module, "SERVER_FLAGS", ())) as server:
        yield server


@pytest.fixture
def server(module_server, lab):
    lab.forget()
    yield module_server
    module_server.clear()
