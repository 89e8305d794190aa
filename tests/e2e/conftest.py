"""Runs the built `cordon` from outside, in a folder and a home of each test's own."""

import contextlib
import http.server
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from serving import Server

ROOT = Path(__file__).resolve().parents[2]
BUILDS = {"release": ROOT / "build", "sanitized": ROOT / "build" / "sanitize"}
SECRET = "a secret for tests that is long enough"
# `make check` runs the tests that take one of these, on the release build.
QUICK_FIXTURES = {"shop", "serve", "server"}

# Each tool notes its call in effects.log before it answers.
NOTE = (
    'args=$(cat); printf "%s\\t%s\\t%s\\n" "$0" "$args" "$CORDON_IDEMPOTENCY_KEY" >>effects.log; '
)
FIRST_ARGUMENT = 'args=${args#?}; printf %s "${args%?}"'


def pytest_addoption(parser):
    parser.addoption(
        "--release-only", action="store_true", help="give the `sanitized` fixture the release build"
    )


def pytest_configure(config):
    if config.getoption("release_only", False):
        BUILDS["sanitized"] = BUILDS["release"]


def pytest_itemcollected(item):
    if QUICK_FIXTURES & set(item.fixturenames) and not item.get_closest_marker("slow"):
        item.add_marker(pytest.mark.quick)
    # To install from a git URL is to set up and build from nothing.
    if "git_url" in item.fixturenames:
        item.add_marker(pytest.mark.deadline(900))


class Cordon:
    def __init__(self, build, folder):
        self.program = build / "cordon"
        self.folder = folder
        self.env = {
            "PATH": os.environ["PATH"],
            "CORDON_HOME": str(folder / "home"),
            "CORDON_CACHE": str(folder / "cache"),
            "ASAN_OPTIONS": "exitcode=99",
            "UBSAN_OPTIONS": "exitcode=99",
        }
        self.tools = {}

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def tool(self, name, script=FIRST_ARGUMENT, **settings):
        self.tools[name] = {"command": ["sh", "-c", NOTE + script, name], **settings}
        self.write("tools.json", json.dumps({"tools": self.tools}))

    def effects(self):
        log = self.folder / "effects.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [tuple(line.split("\t")) for line in lines]

    def calls_made(self):
        return sorted(name + arguments for name, arguments, _ in self.effects())

    def start(self, *words, prefix=(), env=None, **streams):
        if self.tools and words[0] in ("run", "resume") and "--tools" not in words:
            words = (*words, "--tools", "tools.json")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [*prefix, self.program, *words],
            cwd=self.folder,
            env=self.env | (env or {}),
            **pipes | {"encoding": "utf-8"} | streams,
        )

    def __call__(self, *words, stdin="", **options):
        process = self.start(*words, **options)
        try:
            stdout, stderr = process.communicate(stdin, timeout=120)
        finally:
            process.kill()
        assert process.returncode != 99, stderr
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def json(self, *words, **options):
        done = self(*words, "--json", **options)
        assert done.stdout.count("\n") == 1, done
        result = json.loads(done.stdout)
        assert done.returncode == {"completed": 0, "failed": 1, "interrupted": 75}[result["status"]]
        return result

    def run(self, source, *flags, **options):
        return self.json("run", "-", *flags, stdin=source, **options)

    def resume(self, paused, *flags, **options):
        return self.json("resume", paused["continuation"], *flags, **options)

    def value(self, source, *flags):
        result = self.run(source, *flags)
        assert result["status"] == "completed", result
        return result["value"]

    def error(self, source, *flags):
        result = self.run(source, *flags)
        assert result["status"] == "failed", result
        return result["error"]

    def cause_of_loss(self, source, *flags):
        """Why the outcome of the script's one waiting call is unknown."""
        (lost,) = self.run(source, *flags)["interruptions"]
        assert lost["kind"] == "unknown-outcome"
        return lost["payload"]["cause"]

    def refusal(self, *words, code=2, **options):
        done = self(*words, **options)
        assert (done.returncode, done.stdout) == (code, ""), done
        assert done.stderr.startswith("cordon: ") and done.stderr.count("\n") == 1, done.stderr
        return done.stderr


@pytest.fixture(params=[pytest.param("release", marks=pytest.mark.quick), "sanitized"])
def cordon(request, tmp_path):
    """Runs a test on each build. `make check` runs it on the first."""
    return Cordon(BUILDS[request.param], tmp_path)


@pytest.fixture
def release(tmp_path):
    """For what the sanitizers would change: the filter, the kernel's limits, preloading."""
    return Cordon(BUILDS["release"], tmp_path)


@pytest.fixture
def sanitized(tmp_path):
    return Cordon(BUILDS["sanitized"], tmp_path)


@pytest.fixture
def serve(sanitized):
    """Starts a server with the tools so far. It has no sandboxes, whatever the machine has."""
    with contextlib.ExitStack() as stack:
        sanitized.env["CORDON_ACCEL"] = "tcg"
        yield lambda *flags: stack.enter_context(
            Server(sanitized, *flags, *(("--tools", "tools.json") if sanitized.tools else ()))
        )


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append(self)
        if answer := self.server.answer(self):
            self.send_response(answer[0])
            self.send_header("Content-Length", len(answer[1]))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(answer[1])

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    """A web server on loopback. Its `answer` gives a status and a body, or None to hang up."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.seen, server.answer = [], lambda request: (200, request.body)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return value


def children(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found += map(int, listing.read_text().split())
    return found


def is_zygote(pid):
    try:
        return os.readlink(f"/proc/{pid}/exe").endswith("/cordon-worker")
    except (FileNotFoundError, ProcessLookupError):
        return False


def workers_of(pid):
    """With the spare ones, which look no different from outside."""
    return [worker for zygote in filter(is_zygote, children(pid)) for worker in children(zygote)]


def kill_workers(pid):
    workers = workers_of(pid)
    assert workers
    for worker in workers:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def is_alive(pid):
    return state_of(pid) not in "ZX"


def tag(*parts):
    return {"$cordon": list(parts)}
