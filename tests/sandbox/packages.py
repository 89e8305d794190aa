"""The Python package's Sandbox and AsyncSandbox, here or on the server that $SERVER names.

test_from_packages.py runs this both ways, inside the lab.
"""

import asyncio
import contextlib
import hashlib
import inspect
import io
import itertools
import os
import re
import signal
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cordon
import pytest

SERVER = os.environ.get("SERVER")
WHERE = {"url": SERVER} if SERVER else {}
MIB = 1 << 20
# Under a tenant's ceiling, the lab's ranges are the operator's to list.
RANGES = {} if SERVER else {"privateRanges": ["10.77.0.0/16", "fd77::/16"]}

pytestmark = pytest.mark.filterwarnings("ignore::cordon.EmulationWarning")
blocking_only = pytest.mark.parametrize("kind", ["blocking"], indirect=True)


class Awaited:
    """An asynchronous object whose calls run on a loop in another thread, and are waited for."""

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def settle(cls, value):
        async def wait():
            return await value

        if inspect.isawaitable(value):
            return cls.settle(asyncio.run_coroutine_threadsafe(wait(), cls.loop).result())
        is_async = type(value).__name__.startswith(("Async", "async_generator"))
        return cls(value) if is_async else value

    def __getattr__(self, name):
        member = getattr(self.inner, name if hasattr(self.inner, name) else f"a{name}")
        if not callable(member):
            return member
        return lambda *words, **keywords: self.settle(member(*words, **keywords))

    def __call__(self, **settings):
        return Awaited(self.inner(**settings))

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.settle(anext(self.inner))
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self):
        return self.settle(self.inner.__aenter__())

    def __exit__(self, *_):
        self.settle(self.inner.__aexit__())


@pytest.fixture(scope="module")
def shared():
    settings = {"env": {"A": "1", "B": "2"}, "lifetime_ms": 600_000}
    with cordon.Sandbox(name="shared", **settings, **WHERE) as sandbox:
        yield
        sandbox.destroy()


@pytest.fixture(params=["blocking", "asyncio"])
def kind(request):
    return cordon.Sandbox if request.param == "blocking" else Awaited(cordon.AsyncSandbox)


@pytest.fixture
def sandbox(shared, kind):
    with kind.connect("shared", **WHERE) as sandbox:
        yield sandbox


@pytest.fixture
def folder(sandbox):
    name = f"/workspace/{os.urandom(4).hex()}"
    sandbox.mkdir(name)
    return name


@contextlib.contextmanager
def refusal(code, words):
    with pytest.raises(cordon.SandboxError, match=words) as caught:
        yield caught
    assert caught.value.code == f"SANDBOX_{code}"


def sh(sandbox, script, **options):
    return sandbox.exec(["sh", "-c", script], **options).stdout


def read_until(output, pattern):
    text = ""
    for piece in output:
        text += piece.text
        if re.search(pattern, text):
            return text
    raise AssertionError(text)


# ---- Commands ----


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


def test_a_guests_failure_is_not_cordons(sandbox):
    for code in (124, 127):
        done = sandbox.exec(["sh", "-c", f"exit {code}"])
        assert (done.exit_code, done.timed_out) == (code, False)
    done = sandbox.exec(["sleep", "999"], timeout_ms=50)
    assert (done.exit_code, done.timed_out) == (124, True)
    with refusal("NOT_FOUND", "cannot run --help"):
        sandbox.exec(["--help"])
    with refusal("REFUSED", "cannot enter /nowhere"):
        sandbox.exec(["true"], cwd="/nowhere")


def test_wrong_requests_are_refused(sandbox):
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


@blocking_only
def test_only_the_oom_killer_counts_as_running_out_of_memory(sandbox):
    hog = "dd if=/dev/zero of=/dev/null count=1 ibs=300M obs=310M; exit $?"
    ends = [sandbox.exec(["sh", "-c", script]) for script in (hog, "kill -9 $$")]
    assert [(end.exit_code, end.out_of_memory) for end in ends] == [(137, True), (137, False)]


def test_input_and_output_flow_together(sandbox):
    data, pieces = os.urandom(3 * MIB), []
    done = sandbox.exec(["cat"], stdin=data, max_output_bytes=0, on_output=pieces.append)
    assert b"".join(piece.data for piece in pieces) == data
    assert (done.stdout, done.truncated, done.stdout_total_bytes) == ("", True, len(data))


def test_a_background_command_takes_input_and_is_found_again(sandbox, kind):
    script = r"printf '\342\202'; head -c 1 >&2; printf '\254'; cat; exit 3"
    command = sandbox.spawn(["sh", "-c", script], stdin=True)
    with contextlib.closing(command.output()) as output:
        assert next(output) == cordon.Output("stdout", b"\xe2\x82", "")
        command.write("!")
        assert sorted(next(output).text for _ in range(2)) == ["!", "€"]
    with kind.connect("shared", **WHERE) as again:
        (listed,) = (each for each in again.commands() if each.id == command.id)
        assert (listed.command, listed.exit_code) == (["sh", "-c", script], None)
        again.command(listed.id).write(b"more")
        again.command(listed.id).close_stdin()
    done = command.wait()
    assert (done.exit_code, done.stdout, done.stderr) == (3, "€more", "!")
    assert command.info().exit_code == 3
    with refusal("REFUSED", "has ended"):
        command.write("late")
    for wrong in (f"{command.id}0", "nonsense"):
        with refusal("NOT_FOUND", "no command"):
            sandbox.command(wrong).kill()


def test_the_writes_of_one_object_do_not_mix(sandbox):
    command = sandbox.spawn(["tr", "-s", "ab"], stdin=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(command.write, ["a" * MIB, "b" * MIB]))
    command.close_stdin()
    assert command.wait().stdout in ("ab", "ba")


def test_a_silent_server_fails_a_wait(sandbox, monkeypatch):
    command = sandbox.spawn(["sleep", "999"])
    with monkeypatch.context() as patch, refusal("FAILED", "sent nothing"):
        # Less than the time between two heartbeats.
        patch.setattr("cordon._sandbox_connection.MAX_SILENT_SECONDS", 0.2)
        command.wait()
    command.kill()


def test_signals(sandbox):
    script = "trap 'echo caught' TERM; echo set; while :; do sleep 1 & wait; done"
    command = sandbox.spawn(["sh", "-c", script])
    with contextlib.closing(command.output()) as output:
        read_until(output, "set")
        with refusal("REFUSED", "without an input"):
            command.write("text")
        command.kill(signal.SIGTERM)
        read_until(output, "caught")
    command.kill()
    assert command.wait().exit_code == 137


@blocking_only
def test_output_that_was_not_kept_is_counted(sandbox):
    command = sandbox.spawn(["sh", "-c", "head -c 6000000 /dev/zero; printf end"])
    while command.info().exit_code is None:
        time.sleep(0.05)
    pieces = list(command.output())
    assert any(piece.missing_bytes for piece in pieces)
    assert sum(len(piece.data) + piece.missing_bytes for piece in pieces) == 6000003
    done = command.wait()
    assert done.truncated and done.stdout.endswith("\0end") and "of 6000003 bytes" in done.stdout


def test_a_terminal(sandbox):
    terminal = sandbox.open_terminal(command=["sh"], rows=30, columns=100)
    with contextlib.closing(terminal.output()) as output:
        terminal.write("echo $TERM $(stty size)\n")
        read_until(output, "xterm-256color 30 100")
        terminal.resize(rows=40, columns=120)
        terminal.write("stty size; exit 7\n")
        read_until(output, "40 120")
    assert terminal.wait().exit_code == 7


# ---- Files ----


def test_files_and_folders(sandbox, tmp_path):
    sh(sandbox, "rm -rf -- -a:b back")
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


@blocking_only
def test_a_file_that_is_written_over_keeps_its_mode(sandbox):
    sandbox.write_file("tool", "", mode=0o750)
    sandbox.write_file("tool", "echo one")
    source = 'await sandbox.writeFile("tool", "stat -c %a tool")'
    cordon.run(source, host_functions={"sandbox": sandbox.host_functions()})
    assert sandbox.exec(["./tool"]).stdout == "750\n"


@blocking_only
def test_a_write_goes_through_a_link_and_replaces_no_device(sandbox):
    sandbox.exec(["sh", "-c", "mkdir linked; touch linked/file; ln -s linked/file link"])
    sandbox.write_file("link", "through")
    assert sandbox.read_text("linked/file") == "through"
    with refusal("REFUSED", "/dev/full is not a regular file"):
        sandbox.write_file("/dev/full", "text")
    assert sandbox.exec(["test", "-c", "/dev/full"]).exit_code == 0


def test_files_as_streams(sandbox, folder):
    data = os.urandom(2 * MIB)
    sandbox.write_file(f"{folder}/file", io.BytesIO(data))
    assert sh(sandbox, f"md5sum <{folder}/file").split()[0] == hashlib.md5(data).hexdigest()
    pieces = list(sandbox.read_stream(f"{folder}/file"))
    assert len(pieces) > 1 and b"".join(pieces) == data

    def failing():
        yield "half"
        raise LookupError

    with pytest.raises(LookupError):
        sandbox.write_file(f"{folder}/file", failing())
    with refusal("REFUSED", "Is a directory"):
        sandbox.write_file(folder, itertools.repeat(bytes(65536)))
    assert sandbox.stat(f"{folder}/file").size_bytes == len(data)


def test_stat_list_rename_and_remove(sandbox, folder):
    odd = "a &b=c+%20?#\né"
    sandbox.write_file(f"{folder}/{odd}", "12345", mode=0o600)
    sandbox.mkdir(f"{folder}/sub/deep")
    sh(sandbox, f"ln -s sub {folder}/link")
    file, link, sub = sandbox.list_dir(folder)
    assert file == sandbox.stat(f"{folder}/{odd}")
    assert (file.name, file.type, file.size_bytes) == (odd, "file", 5)
    assert (file.mode, file.uid) == (0o600, 1000)
    assert abs(file.modified_at_ms / 1000 - time.time()) < 600
    assert (link.type, link.target, sub.type) == ("symlink", "sub", "directory")

    sandbox.remove(f"{folder}/link/", recursive=True)
    sandbox.rename(f"{folder}/{odd}", f"{folder}/sub/deep/moved")
    assert sandbox.read_text(f"{folder}/sub/deep/moved") == "12345"
    with refusal("REFUSED", "not empty"):
        sandbox.remove(f"{folder}/sub")
    sandbox.remove(f"{folder}/sub", recursive=True)
    assert sandbox.list_dir(folder) == []
    for call in (sandbox.stat, sandbox.list_dir, sandbox.remove, sandbox.watch):
        with refusal("NOT_FOUND", r"\\u\{1b\}: No such file"):
            call(f"{folder}/\x1b")
    with refusal("INVALID", "has a NUL"):
        sandbox.stat("a\0b")


def test_watching_a_folder(sandbox, folder):
    with sandbox.watch(folder) as shallow, sandbox.watch(folder, recursive=True) as deep:
        sandbox.write_file(f"{folder}/sub/file", "")
        assert [next(deep), next(deep)] == [
            cordon.FileChange("created", "sub"),
            cordon.FileChange("created", "sub/file"),
        ]
        sh(sandbox, f"cd {folder}; echo >>sub/file; mv sub new; rm new/file; : >end")
        seen = list(itertools.takewhile(lambda change: change.path != "end", deep))
        assert cordon.FileChange("modified", "sub/file") in seen
        assert cordon.FileChange("removed", "sub") in seen
        assert [(each.type, each.path) for each in itertools.islice(shallow, 4)] == [
            ("created", "sub"),
            ("removed", "sub"),
            ("created", "new"),
            ("created", "end"),
        ]
        sandbox.remove(folder, recursive=True)
        with refusal("NOT_FOUND", "has gone"):
            list(shallow)


def test_a_watcher_can_be_closed_under_its_reader(sandbox, folder):
    with ThreadPoolExecutor() as pool, sandbox.watch(folder) as watcher:
        reading = pool.submit(list, watcher)
        time.sleep(0.1)
    assert reading.result() == []


@blocking_only
def test_a_watcher_outlasts_a_wait_that_is_cancelled(folder):
    async def main():
        sandbox = await cordon.AsyncSandbox.connect("shared", **WHERE)
        async with sandbox, await sandbox.watch(folder) as watcher:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(watcher), 0.05)
            assert await anext(watcher) == cordon.FileChange("missed", "")
            await sandbox.mkdir(f"{folder}/new")
            assert await anext(watcher) == cordon.FileChange("created", "new")

    asyncio.run(main())


def test_a_copy_follows_no_link_that_a_guest_has_made(sandbox, folder, tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/secret").write_text("secret")
    sh(sandbox, f"cd {folder}; ln -s {tmp_path}/private link; : >setuid; chmod 4755 setuid")
    sandbox.copy_out(folder, tmp_path / "out")
    assert (tmp_path / "out/link").is_symlink()
    assert (tmp_path / "out/setuid").stat().st_mode & 0o7777 == 0o755
    with refusal("FAILED", "a link that a guest made"):
        sandbox.copy_in(tmp_path / "out/link/secret", f"{folder}/stolen")
    with refusal("FAILED", "a link that a guest made"):
        sandbox.copy_out(f"{folder}/setuid", tmp_path / "out/link/planted")
    with refusal("REFUSED", "No such file"):
        sandbox.copy_out(f"{folder}/missing", tmp_path / "missing")
    sandbox.copy_in(tmp_path / "private/secret", folder)
    assert [entry.name for entry in sandbox.list_dir(folder)] == ["link", "secret", "setuid"]
    assert os.listdir(tmp_path / "private") == ["secret"]


# ---- Scripts ----


@blocking_only
def test_a_script_works_within_the_applications_limits(sandbox):
    source = """
        await sandbox.writeFile("s", "abc");
        const done = await sandbox.exec(["cat", "s", "-"], { stdin: "def" });
        const missing = await sandbox.readFile(input).catch((error) => error.code);
        const large = await sandbox.readFile("/etc/passwd").catch((error) => error.code);
        return [done, await sandbox.readFile("s", "bytes"), missing, large];"""
    functions = {"sandbox": sandbox.host_functions(max_output_bytes=5, max_file_bytes=3)}
    cut = "abc\n[… 1 of 6 bytes are cut here …]\nef"
    done = {"exitCode": 0, "stdout": cut, "stderr": "", "truncated": True}
    assert cordon.run(source, input=__file__, host_functions=functions).value == [
        done | {"timedOut": False, "outOfMemory": False},
        b"abc",
        "SANDBOX_NOT_FOUND",
        "SANDBOX_TOO_LARGE",
    ]


@blocking_only
def test_a_script_cannot_corrupt_a_file_by_taking_it_for_text(sandbox):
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
    read, written, piped, text = cordon.run(source, input=given, host_functions=functions).value
    assert re.match(r'SANDBOX_INVALID .*not UTF-8.*readFile\(path, "bytes"\)', read)
    assert re.match("SANDBOX_INVALID .*lone surrogate", written)
    assert (piped, text) == (written, given)
    assert sandbox.read_file("latin") == b"c\xe9"


@blocking_only
def test_a_blocking_runs_timeout_stops_its_command(sandbox):
    with pytest.raises(cordon.RunTimeoutError):
        cordon.run(
            "await sandbox.exec(input)",
            input=["flock", "held", "sleep", "infinity"],
            host_functions={"sandbox": sandbox.host_functions(timeout_ms=10**9)},
            limits=cordon.Limits(timeout_ms=500),
        )
    assert sandbox.exec(["flock", "-w", "60", "held", "true"]).exit_code == 0


# ---- The network ----


def test_a_published_port(sandbox):
    with refusal("INVALID", "not among"):
        sandbox.url(3000)
    sandbox.update(ports=[3000])
    script = r"""use IO::Socket::INET; $| = 1;
        $server = IO::Socket::INET->new(LocalPort => 3000, Listen => 1, ReuseAddr => 1);
        print "ready"; $client = $server->accept; while (<$client> ne "\r\n") {}
        print $client "HTTP/1.0 200 OK\r\n\r\nhello";"""
    with contextlib.closing(sandbox.spawn(["perl", "-e", script]).output()) as output:
        read_until(output, "ready")
    with urllib.request.urlopen(sandbox.url(3000)) as answer:
        assert answer.read() == b"hello"
    assert sandbox.update(ports=[]).ports == {}


def test_a_new_policy_holds_requests_for_a_decision(sandbox, kind):
    def ask(path):
        request = rf"GET {path} HTTP/1.1\r\nHost: open.lab.test\r\n\r\n"
        script = f"exec 3<>/dev/tcp/open.lab.test/80 && printf '{request}' >&3 && head -1 <&3"
        return sandbox.spawn(["bash", "-c", script])

    assert ask("/blocked").wait().exit_code == 1
    sandbox.update(policy={"allow": {"open.lab.test": [{"approval": True}]}} | RANGES)
    approver = WHERE | ({"key": os.environ["APPROVER_KEY"]} if SERVER else {})
    with (
        kind.connect("shared", **approver) as decider,
        contextlib.closing(sandbox.watch_held_requests()) as held,
    ):
        commands = [ask("/approved")]
        first = next(held)
        commands.append(ask("/denied"))
        second = next(held)
        assert (first.method, first.url) == ("GET", "http://open.lab.test/approved")
        assert sandbox.held_requests() == [first, second]
        if SERVER:
            with refusal("FORBIDDEN", "role agent"):
                sandbox.approve(first.id)
            with refusal("FORBIDDEN", "role approver"):
                decider.exec(["true"])
        decider.approve(first.id)
        decider.deny(second.id, note="no")
    assert [each.wait().stdout.split()[1] for each in commands] == ["200", "403"]
    assert sandbox.held_requests() == []
    sandbox.update(policy="deny-all")


# ---- Its life ----


def test_names(sandbox, kind):
    assert [(each.name, each.status) for each in kind.list(**WHERE)] == [("shared", "running")]
    with refusal("EXISTS", "already"):
        kind(name="shared", **WHERE).start()
    with refusal("NOT_FOUND", "no sandbox"):
        kind.connect("other", **WHERE)
    before = sandbox.info().expires_at_ms
    assert sandbox.extend(1000).expires_at_ms == before + 1000


@pytest.mark.parametrize(
    ("kind", "pauses"), [("blocking", False), ("asyncio", True)], indirect=["kind"]
)
def test_closing_ends_what_is_under_way(sandbox, pauses):
    began = threading.Event()
    script = "flock held sh -c 'echo out; sleep 999'"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sh, sandbox, script, on_output=lambda _: began.set())
        began.wait()
        if pauses:
            sandbox.pause()
            sandbox.resume()
        sandbox.close()
        with refusal("ENDED", "closed") as caught:
            running.result()
    assert caught.value.stdout == "out\n"
    with cordon.Sandbox.connect("shared", **WHERE) as again:
        assert again.exec(["flock", "-w", "60", "held", "true"]).exit_code == 0


def wait_until_paused(sandbox):
    while sandbox.info().status != "paused":
        time.sleep(0.05)


def test_waits_outlast_a_pause_and_do_not_end_it(sandbox, folder):
    count = "i=0; until [ -e stop ]; do i=$((i+1)); echo $i; echo -$i >&2; sleep 0.01; done"
    terminal = sandbox.open_terminal(command=["sh"])
    terminal.write("kept=yes\n")
    background = sandbox.spawn(["sh", "-c", count], cwd=folder)
    began, data = threading.Event(), os.urandom(3 * MIB)
    with ThreadPoolExecutor() as pool, sandbox.watch(folder) as watcher:
        waits = [
            pool.submit(background.wait),
            pool.submit(
                sandbox.exec,
                ["sh", "-c", f"{count}; md5sum >sum"],
                cwd=folder,
                stdin=data,
                on_output=lambda _: began.set(),
            ),
        ]
        began.wait()
        for wake in (sandbox.resume, lambda: sandbox.stat(".")):
            assert sandbox.pause().status == "paused"
            time.sleep(0.5)
            assert sandbox.info().status == "paused" and not any(each.done() for each in waits)
            wake()
            assert next(watcher) == cordon.FileChange("missed", "")
        sandbox.write_file(f"{folder}/stop", "")
        assert next(watcher) == cordon.FileChange("created", "stop")
    for done in (each.result() for each in waits):
        numbers = range(1, len(done.stdout.split()) + 1)
        assert done.stdout.split() == [str(number) for number in numbers] != []
        assert done.stderr.split() == [str(-number) for number in numbers]
    assert sandbox.read_text(f"{folder}/sum").split()[0] == hashlib.md5(data).hexdigest()
    terminal.write("echo is $kept; exit\n")
    assert "is yes" in terminal.wait().stdout
    assert sandbox.memory_loss is None


@blocking_only
def test_a_slow_reader_loses_nothing_of_a_flood_to_a_pause(sandbox):
    pieces, is_far = [], threading.Event()

    def read(output):
        pieces.append(output.data)
        if sum(map(len, pieces)) > 5 * MIB:
            is_far.set()
        time.sleep(len(output.data) / (20 * MIB))

    with ThreadPoolExecutor() as pool:
        done = pool.submit(sh, sandbox, "head -c 30000000 /dev/zero", on_output=read)
        is_far.wait()
        sandbox.pause()
        sandbox.resume()
        done.result()
    assert sum(map(len, pieces)) == 30000000


@blocking_only
def test_commands_that_race_with_pauses_each_run_once(sandbox, folder):
    def pause_often():
        for _ in range(10):
            sandbox.pause()
            sandbox.resume()
            time.sleep(0.05)

    with ThreadPoolExecutor() as pool:
        pausing, counts = pool.submit(pause_often), []
        while not pausing.done():
            counts.append(int(sh(sandbox, "echo >>runs; wc -l <runs", cwd=folder)))
        pausing.result()
    assert counts == list(range(1, len(counts) + 1)) != []


def test_forks_and_snapshots(sandbox, kind, folder):
    sandbox.write_file(f"{folder}/file", "kept")
    command = sandbox.spawn(["sh", "-c", "read word; echo $word"], stdin=True)
    snapshot = sandbox.snapshot()
    assert snapshot.has_memory and snapshot in kind.list_snapshots(**WHERE)
    for make in (sandbox.fork, lambda: kind(snapshot=snapshot.id, **WHERE)):
        with make() as child:
            child.command(command.id).write(f"{child.name}\n")
            assert child.command(command.id).wait().stdout == f"{child.name}\n"
            child.remove(f"{folder}/file")
        with refusal("NOT_FOUND", "no sandbox"):
            kind.connect(child.name, **WHERE)
    with sandbox.fork(files_only=True, env={"A": "own"}) as child:
        assert (child.commands(), sh(child, f"cat {folder}/file; echo $A")) == ([], "keptown\n")
    assert command.info().exit_code is None
    command.kill()
    kind.remove_snapshot(snapshot.id, **WHERE)
    assert snapshot not in kind.list_snapshots(**WHERE)


@blocking_only
def test_a_volume_outlives_its_sandboxes(kind):
    volume = kind.create_volume("data", size_bytes=64 * MIB, **WHERE)
    assert [each.name for each in kind.list_volumes(**WHERE)] == [volume.name]
    with kind(volumes={"/data": "data"}, **WHERE) as writer:
        writer.write_file("/data/note", "kept")
        with refusal("REFUSED", "is using"):
            kind.remove_volume("data", **WHERE)
    mounts = {"/seen": cordon.Mount("data", read_only=True)}
    with kind(volumes=mounts, **WHERE) as reader:
        assert (reader.info().volumes, reader.read_text("/seen/note")) == (mounts, "kept")
        with refusal("REFUSED", "Read-only"):
            reader.write_file("/seen/note", "")
    kind.remove_volume("data", **WHERE)
    assert kind.list_volumes(**WHERE) == []


@blocking_only
def test_calls_under_way_wake_one_that_pauses_by_itself(kind):
    with kind(name="short", lifetime_ms=1000, **WHERE) as sandbox:
        try:
            assert sh(sandbox, "echo one; sleep 1.2; echo two") == "one\ntwo\n"
            command = sandbox.spawn(["sh", "-c", "sleep 1.2; wc -c; sleep 1.2"], stdin=True)
            command.write(bytes(3 * MIB))
            command.close_stdin()
            assert int(command.wait().stdout) == 3 * MIB
            sandbox.pause()
            assert command.wait().exit_code == 0
        finally:
            sandbox.destroy()


@blocking_only
def test_one_without_a_name_loses_no_files_to_a_stop_and_its_forks_have_its_ports(kind):
    with kind(ports=[3000], **WHERE) as sandbox:
        with sandbox.fork() as child:
            assert child.url(3000) != sandbox.url(3000)
        sandbox.write_file("note", "kept")
        with refusal("INVALID", "no name") if SERVER else contextlib.nullcontext():
            sandbox.stop()
        sandbox.resume()
        assert sandbox.read_text("note") == "kept"


@blocking_only
def test_one_with_a_name_pauses_by_itself_and_can_be_stopped(kind):
    with kind(name="brief", idle_ms=300, **WHERE) as sandbox:
        command = sandbox.spawn(["echo", "said"])
        wait_until_paused(sandbox)
        sandbox.update(idle_ms=600_000)
        sandbox.write_file("note", "kept")
        assert command.wait().stdout == "said\n"
        assert sandbox.stop().status == "stopped"
        with refusal("ENDED", "stopped"):
            sandbox.exec(["true"])
        sandbox.resume()
        # It has the first command's number.
        assert sandbox.spawn(["cat", "note"]).wait().stdout == "kept"
        with refusal("ENDED", "has restarted"):
            command.wait()
        sandbox.destroy()
