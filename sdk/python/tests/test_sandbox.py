"""What needs no guest. tests/sandbox/test_from_packages.py has the rest."""

import asyncio
import json

import cordon
import pytest
from conftest import SECRET, approving, descendants

# It holds nothing, keeps the last request, and fails each call as a broken host would.
BROKEN_HOST = """
    if [ $2 = hold ]; then echo '{"machine":"m","home":"/","bytes":0}'; cat >/dev/null; exit; fi
    cat >$0.request
    echo '{"error":{"code":"SANDBOX_FAILED","message":"/home/private is full"},"bytes":0}'"""


@pytest.fixture
def program_of(tmp_path):
    def program_of(script):
        (tmp_path / "cordon").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "cordon").chmod(0o755)
        return tmp_path / "cordon"

    return program_of


@pytest.fixture
def sandbox(program_of):
    with cordon.Sandbox(program=program_of(BROKEN_HOST)) as sandbox:
        yield sandbox


def test_a_command_that_is_missing_or_too_old_says_how_to_get_it(program_of):
    for program in ("/nowhere/cordon", "cordon-is-not-here", program_of("exit 2")):
        with pytest.raises(cordon.SandboxError, match=r"make install.*CORDON_PROGRAM") as caught:
            cordon.Sandbox(program=program).start()
        assert caught.value.code == "SANDBOX_UNAVAILABLE"


def test_a_reply_that_is_cut_short_is_a_failure(program_of):
    with pytest.raises(cordon.SandboxError, match="without a reply"):
        cordon.Sandbox(program=program_of("""printf '{"bytes":9}\\nshort'""")).start()


def test_cancelling_a_start_leaves_no_process(program_of):
    before = set(descendants())
    sandbox = cordon.AsyncSandbox(program=program_of("exec sleep 999"))
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(sandbox.start(), 0.05))
    assert set(descendants()) <= before


def test_misuse(sandbox):
    with pytest.raises(RuntimeError, match="has not started"):
        cordon.Sandbox().exec(["ls"])
    with pytest.raises(RuntimeError, match="only once"):
        sandbox.start()
    with pytest.raises(cordon.SandboxError, match="must be a list"):
        sandbox.exec("ls")
    with pytest.raises(ValueError, match="require_approval"):
        sandbox.host_functions(require_approval=["read_file"])


def test_a_scripts_arguments_are_checked_and_the_hosts_failures_kept_from_it(sandbox, tmp_path):
    functions = {"sandbox": sandbox.host_functions(timeout_ms=1000, max_file_bytes=3)}

    def failure(call):
        source = f'return await sandbox.{call}.catch((e) => e.code + " " + e.message)'
        return cordon.run(source, host_functions=functions).value

    for call in (
        "exec()",
        'exec("ls")',
        'exec(["ls", , 1])',
        'exec(["ls"], [])',
        'exec(["ls"], { user: "root" })',
        'exec(["ls"], { timeoutMs: 1001 })',
        'exec(["ls"], { timeoutMs: true })',
        'exec(["ls"], { env: new Map([[1, "a"]]) })',
        'exec(["ls"], { stdin: 9 })',
        "readFile([])",
        'readFile("a", { max_bytes: 1e8 })',
        'writeFile("a", 9)',
    ):
        assert failure(call).startswith("SANDBOX_INVALID "), call
    assert failure('writeFile("a", "éé")').startswith("SANDBOX_TOO_LARGE ")
    source = 'await sandbox.exec(["ls"], { timeoutMs: 1000 }).catch(() => {})'
    (lost,) = cordon.run(source, host_functions=functions).interruptions
    assert (lost.kind, lost.payload["cause"]) == ("unknown-outcome", "/home/private is full")
    sent = json.loads((tmp_path / "cordon.request").read_bytes()[5:])["exec"]
    assert (sent["command"], sent["timeoutMs"], sent["maxOutputBytes"]) == (["ls"], 1000, 256 << 10)


def test_a_call_is_made_only_once_it_is_approved(run, sandbox, tmp_path):
    options = {"host_functions": {"box": sandbox.host_functions(require_approval=True)}}
    paused = run('await box.exec(["ls"]).catch(() => {})', secret=SECRET, **options)
    assert paused.interruptions[0].arguments == [["ls"]]
    assert not (tmp_path / "cordon.request").exists()
    run(secret=SECRET, **options, **approving(paused))
    assert (tmp_path / "cordon.request").exists()
