"""Sandboxes from the Node and Python packages, and the two commands that they drive."""

import asyncio
import contextlib
import importlib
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
from conftest import ACCEL, MIB, RELEASE, ROOT, read_proc, wait_for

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
    shutil.copy(Path(__file__).with_name("packages.mjs"), folder)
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


def test_the_node_package(release, apps):
    assert "# fail 0" in output_of(release, apps / "packages.mjs")[0]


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
        assert len(release.files("disks")) == 1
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


def test_a_command_gets_its_words_input_folder_user_and_variables(sandbox):
    text = 'cat; echo "$1" $A $B $HOST_ONLY $PWD $USER; echo cordon: no >&2; exit 125'
    done = sandbox.exec(
        ["sh", "-c", text, "sh", "--help $(id)"],
        stdin=b"\xff\n",
        env={"B": "3"},
        cwd=Path("/etc"),
        user="root",
    )
    assert done.stdout_bytes == b"\xff\n--help $(id) 1 3 /etc root\n"
    assert (done.exit_code, done.stderr, done.timed_out) == (125, "cordon: no\n", False)


def test_a_guests_failure_is_not_cordons(sandbox, refusal):
    for code in (124, 127):
        done = sandbox.exec(["sh", "-c", f"exit {code}"])
        assert (done.exit_code, done.timed_out) == (code, False)
    done = sandbox.exec(["sleep", "999"], timeout_ms=50)
    assert (done.exit_code, done.timed_out) == (124, True)
    with refusal("NOT_FOUND", "cannot run --help"):
        sandbox.exec(["--help"])
    with refusal("REFUSED", "cannot enter /nowhere"):
        sandbox.exec(["true"], cwd="/nowhere")


def test_only_the_oom_killer_counts_as_running_out_of_memory(sandbox):
    hog = "dd if=/dev/zero of=/dev/null count=1 ibs=300M obs=310M; exit $?"
    ends = [sandbox.exec(["sh", "-c", script]) for script in (hog, "kill -9 $$")]
    assert [(end.exit_code, end.out_of_memory) for end in ends] == [(137, True), (137, False)]


def test_wrong_requests_are_refused(sandbox, refusal):
    with refusal("INVALID", "names no program"):
        sandbox.exec([])
    with refusal("INVALID", "has a NUL"):
        sandbox.exec(["echo", "a\0b"])
    with refusal("INVALID", "not the name of a variable"):
        sandbox.exec(["true"], env={"A=B": "c"})
    with refusal("INVALID", "exceed"):
        sandbox.exec(["true", *["x" * 100_000] * 11])


def test_output_is_bounded_while_input_goes_unread(sandbox):
    flood = ["sh", "-c", "head -c 2000000 /dev/zero; printf end; echo whole >&2"]
    done = sandbox.exec(flood, stdin=bytes(8 << 20), max_output_bytes=1 << 20)
    half = 1 << 19
    note = f"\n[… {2000003 - 2 * half} of 2000003 bytes are cut here …]\n".encode()
    assert done.stdout_bytes == bytes(half) + note + bytes(half - 3) + b"end"
    assert (done.stderr, done.truncated, done.stdout_total_bytes) == ("whole\n", True, 2000003)


def test_a_file_that_is_written_over_keeps_its_mode(sdk, sandbox):
    sandbox.write_file("tool", "", mode=0o750)
    sandbox.write_file("tool", "echo one")
    source = 'await sandbox.writeFile("tool", "stat -c %a tool")'
    sdk.run(source, host_functions={"sandbox": sandbox.host_functions()})
    assert sandbox.exec(["./tool"]).stdout == "750\n"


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


def test_files_and_folders(sandbox, refusal, tmp_path):
    sandbox.write_file("-a:b/é", "héllo", mode=0o700)
    sandbox.write_file("-a:b/empty", b"")
    assert sandbox.read_text("-a:b/é", max_bytes=6) == "héllo"
    with refusal("TOO_LARGE", "larger than 5 bytes"):
        sandbox.read_file("-a:b/é", max_bytes=5)
    with refusal("REFUSED", "not a regular file"):
        sandbox.read_file("/dev/zero")
    with refusal("REFUSED", "Is a directory"):
        sandbox.write_file("-a:b", "")
    sandbox.copy_out("-a:b", tmp_path / "c:d")
    assert (tmp_path / "c:d/é").stat().st_mode & 0o777 == 0o700
    with refusal("TOO_LARGE", "limit"):
        sandbox.copy_out("-a:b", tmp_path / "small", max_bytes=1)
    sandbox.copy_in(tmp_path / "c:d", "back")
    assert sandbox.read_file("back/empty") == b""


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
    assert b"sandbox\0call\0" in listing
    assert secret.encode() not in listing
    found = subprocess.run(
        ["grep", "-rlD", "skip", "--exclude-dir=disks", secret, module_cordon.home]
    )
    assert found.returncode == 1
    # The cancelled run took its command along.
    assert sandbox.exec(["flock", "-w", "60", "held", "true"]).exit_code == 0


def test_a_script_works_within_the_applications_limits(sdk, sandbox):
    source = """
        await sandbox.writeFile("s", "abc");
        const done = await sandbox.exec(["cat", "s", "-"], { stdin: "def" });
        const missing = await sandbox.readFile(input).catch((error) => error.code);
        const large = await sandbox.readFile("/etc/passwd").catch((error) => error.code);
        return [done, await sandbox.readFile("s", "bytes"), missing, large];"""
    functions = {"sandbox": sandbox.host_functions(max_output_bytes=5, max_file_bytes=3)}
    cut = "abc\n[… 1 of 6 bytes are cut here …]\nef"
    done = {"exitCode": 0, "stdout": cut, "stderr": "", "truncated": True}
    assert sdk.run(source, input=__file__, host_functions=functions).value == [
        done | {"timedOut": False, "outOfMemory": False},
        b"abc",
        "SANDBOX_NOT_FOUND",
        "SANDBOX_TOO_LARGE",
    ]


def test_a_script_cannot_corrupt_a_file_by_taking_it_for_text(sdk, sandbox):
    source = """
        const refusal = (error) => error.code + " " + error.message;
        await sandbox.writeFile("latin", Uint8Array.of(0x63, 0xe9));
        const read = await sandbox.readFile("latin").catch(refusal);
        const written = await sandbox.writeFile("latin", "😀"[0]).catch(refusal);
        const piped = await sandbox.exec(["tee", "latin"], { stdin: "😀"[1] }).catch(refusal);
        await sandbox.writeFile("latin", await sandbox.readFile("latin", "bytes"));
        await sandbox.writeFile("text", input);
        return [read, written, piped, await sandbox.readFile("text")];"""
    given = "\ufeff😀\ufffd\0"
    functions = {"sandbox": sandbox.host_functions()}
    read, written, piped, text = sdk.run(source, input=given, host_functions=functions).value
    assert re.match(r'SANDBOX_INVALID .*not UTF-8.*readFile\(path, "bytes"\)', read)
    assert re.match("SANDBOX_INVALID .*lone surrogate", written)
    assert (piped, text) == (written, given)
    assert sandbox.read_file("latin") == b"c\xe9"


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


def test_a_write_goes_through_a_link_and_replaces_no_device(sandbox, refusal):
    sandbox.exec(["sh", "-c", "mkdir linked; touch linked/file; ln -s linked/file link"])
    sandbox.write_file("link", "through")
    assert sandbox.read_text("linked/file") == "through"
    with refusal("REFUSED", "/dev/full is not a regular file"):
        sandbox.write_file("/dev/full", "text")
    assert sandbox.exec(["test", "-c", "/dev/full"]).exit_code == 0


def test_a_blocking_runs_timeout_stops_its_command(sdk, sandbox):
    with pytest.raises(sdk.RunTimeoutError):
        sdk.run(
            "await sandbox.exec(input)",
            input=["flock", "held", "sleep", "infinity"],
            host_functions={"sandbox": sandbox.host_functions(timeout_ms=10**9)},
            limits=sdk.Limits(timeout_ms=500),
        )
    assert sandbox.exec(["flock", "-w", "60", "held", "true"]).exit_code == 0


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
