"""Processes whose installed files are replaced, and what an earlier version has left running."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading

import pytest
from conftest import BUILDS, ROOT, children, is_alive, wait_for
from serving import Server
from speaking_mcp import PipeClient
from upgrading import Installation, query, store_version

SERVE = "serve --listen 127.0.0.1:0"
USE_EVERY_TOOL = "return [await echo(1), await api.call(2), await notes.list_notes({})]"


@pytest.fixture
def installation(sanitized, receiver):
    installation = Installation(BUILDS["sanitized"], sanitized.folder / "prefix")
    sanitized.program = installation.program
    sanitized.env["CORDON_ACCEL"] = "tcg"
    sanitized.tool("echo")
    notes = {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py")]}
    tools = sanitized.tools | {"api.call": {"url": receiver.url}}
    settings = {"tools": tools, "mcpServers": {"notes": notes | {"autoApprove": ["list_notes"]}}}
    sanitized.write("tools.json", json.dumps(settings))
    return installation


def name_of(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/comm") as file:
        return file.read().strip()


def kill_zygote(pid):
    (zygote,) = (each for each in children(pid) if name_of(each) == "cordon-worker")
    workers = children(zygote)
    os.kill(zygote, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, [zygote, *workers])))


@pytest.mark.parametrize("how", ["rename", "unlink"])
def test_a_server_keeps_its_own_helpers(sanitized, installation, how):
    with Server(sanitized, "--tools", "tools.json") as server:
        assert server.run("return 1")["value"] == 1
        if how == "rename":
            installation.install_decoys()
        else:
            shutil.rmtree(installation.helpers)
        kill_zygote(server.process.pid)
        run = server.run(USE_EVERY_TOOL)
        assert run.get("value") == [1, [2], []], run
        assert "cordon-link" in map(name_of, children(server.process.pid))
    assert installation.decoys_started() == []


def test_cordon_mcp_keeps_its_own_helpers(sanitized, installation):
    client = PipeClient(sanitized, "--tools", "tools.json", "--no-sandbox")
    installation.install_decoys()
    assert client.run(USE_EVERY_TOOL)["value"] == [1, [2], []]
    client.process.communicate()
    assert (client.process.returncode, installation.decoys_started()) == (0, [])


APPLICATIONS = {
    "its worker is replaced before its first run": """
import cordon, glob, os
(worker,) = glob.glob("cordon/**/cordon-worker", recursive=True)
os.symlink("/bin/false", "new")
os.rename("new", worker)
""",
    "it closes every descriptor": """
import cordon, os
os.closerange(3, 1024)
others = [open("/bin/false") for _ in range(20)]
""",
}


@pytest.mark.parametrize("start", APPLICATIONS.values(), ids=APPLICATIONS)
def test_an_application_finds_its_own_worker(release, start):
    shutil.copytree(ROOT / "sdk/python/src/cordon", release.folder / "cordon")
    install = ["cmake", "--install", BUILDS["release"], "--component", "python", "--prefix", "."]
    subprocess.run(install, cwd=release.folder, check=True, capture_output=True)
    words = [sys.executable, "-c", start + "print(cordon.run('return 6 * 7').value)"]
    done = subprocess.run(words, cwd=release.folder, env=release.env, capture_output=True)
    assert done.stdout == b"42\n", done


@pytest.fixture
def home(sanitized):
    """As release 0.1.0 left it."""
    unpack = ["tar", "-xf", ROOT / "tests/formats/store-5/home.tar.xz", "--no-same-owner"]
    subprocess.run(unpack, cwd=sanitized.folder, check=True)
    sanitized.env["CORDON_ACCEL"] = "tcg"
    return sanitized.folder / "home"


def test_the_store_is_not_migrated_under_an_earlier_server(sanitized, home):
    linked, copied = sanitized.folder / "linked", sanitized.folder / "copied"
    copied.mkdir()
    shutil.copy(home / "cordon.db", copied)
    linked.mkdir()
    (linked / "cordon.db").symlink_to(home / "cordon.db")
    with open(home / "server-lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        refused = [sanitized(*words.split()) for words in ("sandbox ls", "runs", SERVE)]
        for done in (*refused, sanitized("runs", env={"CORDON_HOME": linked})):
            assert done.returncode != 0, done
            assert f"stop or restart that server first (process {os.getpid()}," in done.stderr
        assert store_version(home) == 5
        assert sanitized("runs", env={"CORDON_HOME": copied}).returncode == 0

    assert sanitized("sandbox", "ls").returncode == 0 and store_version(home) > 5
    with Server(sanitized):
        assert sanitized("sandbox", "ls").returncode == 0


HELLO, DONE, FAILED = 1, 2, 3
USAGE, STOP = 11, 13
ADOPTER = "cordon-adopter"
NOTE = " (files that were not synced may be lost)"
ALLOW = {"allow": ["api.test"]}
APPROVE = {"allow": {"api.test": [{"approval": True}]}}


class ReleasedSupervisor:
    """As much of one as an upgrade meets. tests/sandbox/from_release.py has the real one."""

    def __init__(self, folder, version):
        folder.mkdir(parents=True)
        self.lock, self.version = os.open(folder, os.O_RDONLY), version
        self.clients, self.usage_count, self.has_ended = [], 0, False
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(f"/proc/self/fd/{self.lock}/socket")
        self.listener.listen()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.clients.append(client := self.listener.accept()[0])
                threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def send(self, client, kind, body):
        with contextlib.suppress(OSError):
            client.sendall(struct.pack("<BI", kind, len(body)) + body)

    def serve(self, client):
        self.send(client, HELLO, bytes([self.version, False]))
        try:
            asked = client.recv(5)[:1]
        except ConnectionResetError:
            return
        if asked == bytes([USAGE]):
            self.send(client, DONE, struct.pack("<4Q", 7000, 0, 0, 0))
            self.usage_count += 1
        if asked == bytes([STOP]):
            self.end("it was stopped", client)

    def end(self, reason, stopper=None):
        self.has_ended = True
        self.listener.shutdown(socket.SHUT_RDWR)
        fcntl.flock(self.lock, fcntl.LOCK_UN)
        for client in self.clients:
            if client is stopper:
                self.send(client, DONE, b"")
            elif reason:
                self.send(client, FAILED, f"}}the sandbox ended: {reason}".encode())
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


class RunningSandbox:
    def __init__(self, cordon, home, policy, version=1):
        self.cordon, self.home = cordon, home
        self.name = query(home, "SELECT name FROM sandboxes")[0][0]
        self.follow(policy)
        disk, self.earlier_cpu_ms = self.read("disk, cpu_ms")
        self.supervisor = ReleasedSupervisor(home / "run" / disk, version)

    def follow(self, policy):
        done = self.cordon("sandbox", "policy", self.name, "-", stdin=json.dumps(policy))
        assert done.returncode == 0, done

    def read(self, columns):
        return query(self.home, f"SELECT {columns} FROM sandboxes WHERE id = '{self.name}'")[0]

    def end(self):
        return self.read(f"stop_reason, has_lost_writes, cpu_ms - {self.earlier_cpu_ms}")


@pytest.mark.parametrize(
    ("policy", "why"), [(APPROVE, "ask for approvals"), ({}, "start a gateway")]
)
def test_a_released_sandbox_that_cannot_be_adopted_is_stopped(sanitized, home, policy, why):
    box = RunningSandbox(sanitized, home, policy)
    assert "was stopped, and has its files" in sanitized("sandbox", "ls").stderr
    reason = f"Cordon was upgraded, and the supervisor of the earlier version could no longer {why}"
    assert box.supervisor.has_ended and box.end() == (reason, False, 7000)


def test_a_supervisor_that_uses_the_service_is_left_alone(sanitized, home):
    box = RunningSandbox(sanitized, home, APPROVE, version=2)
    assert sanitized("sandbox", "ls").stderr == "" and not box.supervisor.has_ended
    box.supervisor.end(None)


@pytest.mark.parametrize(
    ("said", "recorded"),
    [
        ("it was idle", ("it was idle", False)),
        ("the guest crashed" + NOTE, ("the guest crashed" + NOTE, True)),
        (None, ("its supervisor was killed" + NOTE, True)),
    ],
)
def test_an_adopted_sandbox_runs_on_and_has_its_end_recorded(sanitized, home, said, recorded):
    box = RunningSandbox(sanitized, home, ALLOW)
    assert sanitized("sandbox", "snapshots").stderr.count("keeps running") == 1
    assert "keeps running" not in sanitized("sandbox", "snapshots").stderr
    wait_for(lambda: box.supervisor.usage_count)
    assert not box.supervisor.has_ended
    box.supervisor.end(said)
    wait_for(lambda: box.end() == (*recorded, 7000))


def test_an_adopter_that_is_killed_is_replaced(sanitized, home):
    box = RunningSandbox(sanitized, home, ALLOW)
    with Server(sanitized) as server:
        pid = server.process.pid
        (adopter,) = wait_for(lambda: [it for it in children(pid) if name_of(it) == ADOPTER])
    os.kill(adopter, signal.SIGKILL)
    wait_for(lambda: not is_alive(adopter))
    assert "keeps running" in sanitized("sandbox", "snapshots").stderr
    box.supervisor.end("it was idle")
    wait_for(lambda: box.end()[:2] == ("it was idle", False))
