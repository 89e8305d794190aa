"""Sandboxes from the Node and Python packages.

Each language has one suite, which runs here and against a server. The rest of this file is about
what only a sandbox on this machine has.
"""

import asyncio
import contextlib
import importlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
from conftest import ACCEL, IS_ROOT, MIB, RELEASE, ROOT, USER, read_proc, wait_for
from lab import make_certificate
from served import ServedLab
from serving import Server

NODE = ROOT / ".deps/node/bin/node"
# It holds a lock for as long as it lives.
SLEEPER = ["flock", "held", "sh", "-c", ": >began; sleep infinity"]


@pytest.fixture(scope="module")
def apps(tmp_path_factory):
    """A folder whose programs can import either package."""
    folder = tmp_path_factory.mktemp("apps")
    node = folder / "node_modules/@cordon/sdk"
    shutil.copytree(ROOT / "sdk/node/dist", node / "dist")
    shutil.copy(ROOT / "sdk/node/package.json", node)
    shutil.copytree(ROOT / "sdk/python/src/cordon", folder / "cordon")
    for component, prefix in (("node", node), ("python", folder)):
        install = ["cmake", "--install", RELEASE, "--component", component, "--prefix", prefix]
        subprocess.run(install, check=True, capture_output=True)
    shutil.copytree(ROOT / "examples/sandbox", folder, dirs_exist_ok=True)
    for suite in ("packages.mjs", "packages.py"):
        shutil.copy(Path(__file__).with_name(suite), folder)
    return folder


def start_app(cordon, path):
    return subprocess.Popen(
        [NODE if path.suffix == ".mjs" else sys.executable, path],
        cwd=cordon.folder,
        env=cordon.env | {"PATH": f"{cordon.program.parent}:{cordon.env['PATH']}"},
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )


def output_of(cordon, path):
    with start_app(cordon, path) as app:
        try:
            stdout, stderr = app.communicate(timeout=300)
        finally:
            app.kill()
    assert app.returncode == 0, stdout + stderr
    return stdout, stderr


@pytest.mark.parametrize("name", ["commands.mjs", "commands.py"])
def test_the_examples(release, apps, name):
    stdout, stderr = output_of(release, apps / name)
    assert stdout == "apple\npear\n2\n"
    assert stderr.count("no security boundary") == 1
    assert release.leftovers() == []


@pytest.mark.parametrize("place", ["here", "served"])
@pytest.mark.parametrize("language", ["node", "python"])
def test_the_suite(request, lab, apps, language, place):
    # Python's suite starts a private server for each test, which is slow under the sanitizers.
    cordon = request.getfixturevalue(
        "release" if (language, place) == ("python", "here") else "cordon"
    )
    words = {
        "node": [NODE, "--test-reporter=spec", apps / "packages.mjs"],
        "python": [sys.executable, "-m", "pytest", "--tb=short", apps / "packages.py"],
    }[language]
    lab.forget()
    env = {"CORDON_PROGRAM": str(cordon.program), "HOST_ONLY": "private"}
    env["HOME"] = str(cordon.folder)
    with contextlib.ExitStack() as stack:
        if place == "here":
            env |= lab.admit(cordon).env
        else:
            server = stack.enter_context(ServedLab(lab, cordon))
            stack.callback(server.clear)
            env |= {"SERVER": server.url, "CORDON_KEY": server.key()}
            env |= {"APPROVER_KEY": server.key("approver"), "CORDON_PROGRAM": "/nowhere"}
        done = subprocess.run([*cordon.prefix, *words], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    targets = {request["target"] for request in lab.seen("request")}
    assert targets == {"/approved"}


# Each prints a line when it wants the test to act, and waits for one when it needs that done.
SURVIVORS = {
    "survivor.mjs": """
        import { once } from "node:events";
        import { Sandbox } from "@cordon/sdk";
        process.on("warning", ({ code }) => code === "CORDON_MEMORY_LOSS" && console.log("warned"));
        const sandbox = await Sandbox.create({ url: process.env.CORDON_URL });
        const command = await sandbox.spawn(["sh", "-c", "echo one; cat"], { stdin: true });
        const waiting = command.wait({ onOutput: ({ text }) => console.log(text.trim()) });
        await once(process.stdin, "data");
        await command.write("two");
        await command.closeStdin();
        await waiting;
        await sandbox.pause();
        console.log("paused");
        await once(process.stdin, "data");
        await sandbox.exec(["true"]);
        await command.wait().catch(({ code }) => console.log(code, sandbox.memoryLoss));
        await sandbox.close();
        process.exit();""",
    "survivor.py": """if True:
        import cordon, os, threading, warnings
        say = lambda *words: print(*words, flush=True)
        with cordon.Sandbox(url=os.environ["CORDON_URL"]) as sandbox:
            warnings.showwarning = lambda _, kind, *__: say("warned")
            command = sandbox.spawn(["sh", "-c", "echo one; cat"], stdin=True)
            on_output = {"on_output": lambda output: say(output.text.strip())}
            (waiting := threading.Thread(target=command.wait, kwargs=on_output)).start()
            input()
            command.write("two")
            command.close_stdin()
            waiting.join()
            sandbox.pause()
            say("paused")
            input()
            sandbox.exec(["true"])
            try:
                command.wait()
            except cordon.SandboxError as error:
                say(error.code, sandbox.memory_loss)""",
}


@pytest.mark.parametrize("name", SURVIVORS)
def test_over_tls_a_wait_outlasts_the_server_and_lost_memory_is_told(release, apps, name):
    (apps / name).write_text(SURVIVORS[name])
    make_certificate(release.folder, "own", "-addext", "subjectAltName=IP:127.0.0.1")
    tls = ("--tls-cert", "own.pem", "--tls-key", "own.key")
    with Server(release, "--allow-emulation", "--pool", "0", *tls) as server:
        release.env |= {"CORDON_URL": server.url, "CORDON_KEY": server.key()}
        with start_app(release, apps / name) as distrustful:
            assert re.search(
                "cannot be reached.*self.signed certificate", distrustful.communicate()[1]
            )

        release.env |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), "own.pem")
        with start_app(release, apps / name) as app:
            assert app.stdout.readline() == "one\n"
            server.kill()
            server.start()
            print(file=app.stdin, flush=True)
            assert [app.stdout.readline() for _ in range(2)] == ["two\n", "paused\n"]
            for image in release.files("memory"):
                shutil.rmtree(image)
            stdout, stderr = app.communicate("\n")
        assert stdout == "warned\nSANDBOX_ENDED its saved memory has gone\n", stderr


def test_an_exec_whose_wake_is_refused_fails_and_names_its_command(sdk, sandbox, refusal, release):
    with Server(release, "--allow-emulation", "--pool", "0") as server:
        where = {"url": server.url, "key": server.key()}
        with (
            sdk.Sandbox(name="short", lifetime_ms=2000, **where) as short,
            refusal("ENDED", r"paused under command 1-\d+, and was not woken"),
        ):
            short.exec(
                ["sh", "-c", "echo; sleep 999"],
                on_output=lambda _: server.cli("tenant", "set", "acme", "--memory", "256M"),
            )


def test_a_private_server_has_only_sandboxes_and_only_for_its_user(release):
    with release.start("serve", "--private") as server:
        socket = json.loads(server.stdout.readline())["socket"]

        def status(path, **whose):
            words = ["curl", "-so", os.devnull, "-w", "%{http_code}", "--unix-socket", socket]
            words += ["--noproxy", "*", f"http://localhost{path}"]
            return subprocess.run(words, capture_output=True, text=True, **whose).stdout

        paths = ("/v1/native/sandboxes", "/v1/keys", "/v2/sandboxes", "/")
        assert [status(path) for path in paths] == ["200", "404", "404", "404"]
        assert not IS_ROOT or status(paths[0], user=USER) == "000"
        assert list(release.home.glob("socket*")) == []
        assert server.communicate(timeout=60) == (b"", b"")


DOOMED = {
    "doomed.mjs": """
        import { Sandbox } from "@cordon/sdk";
        await Sandbox.create();
        console.log();
        process.stdin.resume();""",
    # The fork has the pipe too, and lives on until its input ends.
    "doomed.py": """if True:
        import cordon, os
        sandbox = cordon.Sandbox().start()
        if not os.fork():
            sandbox.close()
            print(sandbox.exec(["echo"]).stdout, end="", flush=True)
        os.read(0, 1)""",
}


@pytest.mark.parametrize("name", DOOMED)
def test_a_sandbox_ends_with_a_program_that_is_killed(release, apps, name):
    (apps / name).write_text(DOOMED[name])
    with start_app(release, apps / name) as app:
        assert app.stdout.readline() == "\n"
        assert len(release.files("disks")) == 1 and release.listing("sandbox", "ls") == []
        app.send_signal(signal.SIGKILL)
        wait_for(lambda: not release.leftovers())


@pytest.fixture(scope="module")
def sdk(apps, module_cordon):
    """The Python package, in this process."""
    env = module_cordon.env | {"CORDON_PROGRAM": str(module_cordon.program), "HOST_ONLY": "private"}
    with mock.patch.dict(os.environ, env), mock.patch.object(sys, "path", [str(apps), *sys.path]):
        yield importlib.import_module("cordon")


@pytest.fixture(scope="module")
def secret():
    return os.urandom(16).hex()


@pytest.fixture(scope="module")
def sandbox(sdk, secret):
    rule = {"transform": [{"headers": {"authorization": secret}}]}
    # The gateway answers this itself, so nothing is looked up or dialled.
    policy = {"allow": {"secret.test": [rule], "fixed.test": [{"response": {"statusCode": 204}}]}}
    made = sdk.Sandbox(env={"A": "1", "B": "2", "TOKEN": secret}, policy=policy)
    warning = pytest.warns(sdk.EmulationWarning, match="no security boundary")
    with warning if ACCEL == "tcg" else contextlib.nullcontext():
        made.start()
    yield made
    made.close()


@pytest.fixture
def refusal(sdk):
    @contextlib.contextmanager
    def refusal(code, words):
        with pytest.raises(sdk.SandboxError, match=words) as caught:
            yield
        assert caught.value.code == f"SANDBOX_{code}"

    return refusal


def test_a_command_whose_sandbox_ends_keeps_its_output(sdk, sandbox):
    async def main():
        async with sdk.AsyncSandbox() as other:
            script = "echo out; echo err >&2; : >said; sleep 999"
            running = asyncio.create_task(other.exec(["sh", "-c", script]))
            await other.exec(["sh", "-c", "until [ -e said ]; do sleep 0.05; done"])
        await running

    with pytest.raises(sdk.SandboxError) as caught:
        asyncio.run(main())
    error = caught.value
    assert (error.code, error.stdout, error.stderr) == ("SANDBOX_ENDED", "out\n", "err\n")


def test_a_named_fork_of_one_without_a_name_has_the_usual_idle_time(sandbox, module_cordon):
    with sandbox.fork(name="lasting") as child:
        listed = module_cordon.listing("sandbox", "ls")
        child.destroy()
    assert [each["idleTimeoutMs"] for each in listed] == [15 * 60_000]


def test_the_policy_is_in_force(sandbox):
    done = sandbox.exec(["getent", "ahostsv4", "fixed.test", "other.test"])
    assert ("fixed.test" in done.stdout, "other.test" in done.stdout) == (True, False)


def test_secrets_are_in_no_listing_or_file(sdk, sandbox, secret, module_cordon):
    async def look():
        source = "await sandbox.exec(input)"
        functions = {"sandbox": sandbox.host_functions(timeout_ms=10**9)}
        limits = sdk.Limits(timeout_ms=10**9)
        running = asyncio.create_task(
            sdk.run_async(source, input=SLEEPER, host_functions=functions, limits=limits)
        )
        await asyncio.to_thread(sandbox.exec, ["sh", "-c", "until rm began; do sleep 0.05; done"])
        pids = [entry.name for entry in Path("/proc").glob("[0-9]*")]
        listing = b"".join(read_proc(pid, name) for pid in pids for name in ("cmdline", "environ"))
        running.cancel()
        return listing

    listing = asyncio.run(look())
    assert b"cordon-server\0--private\0" in listing
    assert secret.encode() not in listing
    found = subprocess.run(
        ["grep", "-rlD", "skip", "--exclude-dir=disks", secret, module_cordon.home]
    )
    assert found.returncode == 1
    # The cancelled run took its command along.
    assert sandbox.exec(["flock", "-w", "60", "held", "true"]).exit_code == 0


def test_a_write_to_a_full_disk_keeps_the_old_file_and_leaves_no_other(
    sdk, sandbox, refusal, tmp_path
):
    large = os.urandom(40 * MIB)
    (tmp_path / "large").write_bytes(large)
    with sdk.Sandbox(disk_bytes=32 * MIB) as small:
        small.write_file("old", "whole")
        for name in ("old", "new"):
            with refusal("REFUSED", f"cannot write .*{name}: No space left on device"):
                small.write_file(name, large)
            with refusal("REFUSED", f"cannot write {name}: No space left on device"):
                small.copy_in(tmp_path / "large", name)
        assert small.exec(["sh", "-c", "ls -A; cat old"]).stdout == "old\nwhole"
        small.write_file("old", large[: 8 * MIB])
        assert small.read_file("old") == large[: 8 * MIB]


def test_on_asyncio(sdk, sandbox, refusal, module_cordon):
    async def main():
        async with sdk.AsyncSandbox(allow=["fixed.test"]) as other:
            await other.write_file("note", "kept")
            functions = {"sandbox": other.host_functions()}
            source = 'return await sandbox.readFile("note")'
            assert (await sdk.run_async(source, host_functions=functions)).value == "kept"
            sleeping = asyncio.create_task(other.exec(SLEEPER))
            await other.exec(["sh", "-c", "until [ -e began ]; do sleep 0.05; done"])
            sleeping.cancel()
            after = await other.exec(
                ["flock", "-w", "60", "held", "getent", "ahostsv4", "fixed.test"]
            )
            assert after.exit_code == 0
            assert len(module_cordon.files("disks")) == 2
        assert len(module_cordon.files("disks")) == 1
        with refusal("ENDED", "closed"):
            await other.read_file("note")

    # The first sandbox has had the warning.
    with warnings.catch_warnings():
        warnings.simplefilter("error", sdk.EmulationWarning)
        asyncio.run(main())


def test_the_end_of_its_lifetime_is_no_commands_timeout(sdk, sandbox, refusal):
    with sdk.Sandbox(lifetime_ms=300) as brief, refusal("ENDED", "lifetime|not running"):
        brief.exec(["sleep", "999"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cpus": 33}, "from 1 to 32"),
        ({"memory_bytes": 1}, "memory is whole MiB"),
        ({"allow": "example.test"}, "allow must be an array"),
        ({"policy": {"alow": []}}, "alow"),
        ({"env": {"A": 1}}, "env.A must be a string"),
        ({"image": "../up"}, "cannot open the image"),
        ({"image": "a/../up"}, "not an image reference"),
    ],
)
def test_wrong_settings_are_refused(sdk, refusal, settings, words):
    with refusal("INVALID", words):
        sdk.Sandbox(**settings).start()
