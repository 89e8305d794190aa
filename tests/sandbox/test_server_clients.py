"""Vercel's own clients against the server."""

import contextlib
import os
import pty
import subprocess
import sys
import tarfile
import termios
import threading

import pytest
from conftest import ROOT, base_standing_in
from lab import TOKEN

NODE, OLDEST_NODE = ROOT / ".deps/node22/bin/node", ROOT / ".deps/node/bin/node"
HOOK = ("--import", ROOT / "sdk/node/dist/vercel.js")
RUNTIMES = ("node22", "node24", "node26", "python3.13", "python3.14")


@pytest.fixture(scope="module", autouse=True)
def runtimes(cache):
    with base_standing_in(cache, *RUNTIMES, "universal"):
        yield


@pytest.fixture(scope="module")
def commit(lab):
    old = lab.commit("version", "old")
    lab.commit("version", "new")
    (lab.folder / "files").mkdir(exist_ok=True)
    with tarfile.open(lab.folder / "files/source.tar.gz", "w:gz") as archive:
        archive.add(lab.folder / "repository/version", "app/version")
    return old


def check_suite(server, name, count, *words, **env):
    words = [*words, "--test-reporter=spec", ROOT / "tests/clients" / name]
    done = subprocess.run(**server.inside(*words, **env))
    assert done.returncode == 0 and f"pass {count}\n" in done.stdout, done.stdout + done.stderr


def test_node(server, commit):
    check_suite(server, "vercel.test.mjs", 13, NODE, TOKEN=TOKEN, COMMIT=commit)


def test_each_version_and_the_tools_on_them(server, commit):
    check_suite(server, "vercel_versions.test.mjs", 9, NODE, *HOOK)


@pytest.mark.parametrize(("node", "count"), [(NODE, 13), (OLDEST_NODE, 11)], ids=["22", "20"])
def test_the_hook(server, node, count):
    check_suite(server, "vercel_hook.test.mjs", count, node, *HOOK)


def test_python(server, commit):
    words = [sys.executable, "-m", "pytest", "--tb=short", ROOT / "tests/clients/vercel_python.py"]
    done = subprocess.run(**server.inside(*words))
    assert done.returncode == 0 and "8 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("settings", "image"),
    [
        ({"runtime": "python"}, "python3.13"),
        ({"image": "vercel/sandbox/node:22"}, "node22"),
        ({"image": "vcr.vercel.com/vercel/sandbox/python:3.14"}, "python3.14"),
        ({"image": "vercel/sandbox/universal:latest"}, "universal"),
    ],
)
def test_the_image_for_a_name(server, settings, image):
    answer = server.create(**settings).answer
    assert answer["sandbox"]["image"] == answer["session"]["runtime"] == image
    assert answer["sandbox"].get("runtime") == (image if image in RUNTIMES else None)


def test_the_image_of_a_client_that_names_none(server):
    answers = [server.ok("POST", f"/{version}/sandboxes", {}) for version in ("v2", "v3")]
    assert [answer["sandbox"]["image"] for answer in answers] == ["node24", "base"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"runtime": "node18"}, "there are node22, node24"),
        ({"runtime": "base"}, "there are node22, node24"),
        ({"runtime": "node22", "image": "base"}, "either runtime or image"),
        ({"image": "vercel/sandbox/node:22.1.0"}, "there are universal, node:22"),
        ({"image": "vercel/sandbox/ubuntu:latest"}, "there are universal, node:22"),
        ({"image": "x" * 256}, "255"),
        ({"networkPolicy": {"mode": "default-allow", "allowedDomains": ["a.test"]}}, "either"),
        ({"networkPolicy": {"mode": "custom", "allow": ["*"]}}, "not a known key"),
        ({"networkPolicy": {"mode": "custom", "allowedDomains": [1]}}, "allowedDomains"),
        ({"networkPolicy": {"mode": "custom", "injectionRules": [{"domain": "a"}]}}, "headers"),
    ],
)
def test_what_version_1_refuses(server, settings, words):
    said = server.refusal("POST", "/v1/sandboxes", settings)
    assert said.startswith("400") and words in said


def test_the_policies_of_version_1_4(server):
    path = "/v1/sandboxes/" + server.ok("POST", "/v1/sandboxes", {})["sandbox"]["id"]

    def stored(**policy):
        return server.ok("POST", f"{path}/network-policy", policy)["sandbox"]["networkPolicy"]

    assert stored(mode="default-allow") == {"mode": "allow-all"}
    assert stored(mode="default-deny") == {"mode": "deny-all"}
    listed = stored(mode="default-deny", allowedDomains=["a.test"], deniedCIDRs=["192.0.2.0/24"])
    assert (listed["allowedDomains"], listed["deniedCIDRs"]) == (["a.test"], ["192.0.2.0/24"])


def test_the_folder_of_a_repository(server, commit):
    box = server.create(source={"type": "git", "url": "https://open.lab.test/git/my.app.git/"})
    assert box.sh("ls; cat my.app/version").split() == ["my.app", "new"]
    source = {"type": "git", "url": "https://open.lab.test/git"}
    box = server.create(source=source, runtime="node22")
    # Other tests commit to the same repository.
    committed = sorted(path.name for path in (server.lab.folder / "repository").glob("[!.]*"))
    assert box.sh("ls; cat version").split() == [*committed, "new"]


def type_into_command(server, version, *words, **env):
    """Runs the `sandbox` command on a terminal. Gives its exit code, and all that it showed."""
    program = ROOT / f".deps/clients/node_modules/sandbox-cli-{version}/bin/sandbox.mjs"
    how = server.inside(NODE, *HOOK, program, *words, HOME=str(server.cordon.folder), **env)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (30, 100))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shown, has_typed = b"", False
    with subprocess.Popen(how["args"], env=how["env"], **streams) as command:
        os.close(theirs)
        limit = threading.Timer(60, command.kill)
        limit.start()
        with open(ours, "r+b", buffering=0) as terminal, contextlib.suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
                if not has_typed and "▲ ".encode() in shown:
                    has_typed = terminal.write(b"stty size; exit 7\n")
        limit.cancel()
    return command.returncode, shown.decode(errors="replace")


def test_the_sandbox_command_opens_a_terminal(server):
    code, shown = type_into_command(server, 4, "create", "--connect")
    assert code == 7 and "30 100" in shown, shown
