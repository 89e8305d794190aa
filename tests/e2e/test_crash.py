"""Whatever is killed, and whenever, the run goes on and nothing is paid twice."""

import itertools
import json
import shutil
import signal

import pytest
from conftest import BUILDS, is_alive, kill_workers, wait_for

PROGRAM = """
    const n = await t.read(1);
    await t.note(n);
    return await Promise.all([t.pay(n + 1), t.pay(n + 2)])"""
PRELOAD = {"LD_PRELOAD": str(BUILDS["release"] / "crash-at.so")}


def finish_as_a_careful_person(cordon, result):
    """Approves each refund, and looks in the books before answering about a lost outcome."""
    for _ in range(5):
        if result["status"] != "interrupted":
            return result
        made = {key for _, _, key in cordon.effects()}
        flags = []
        for waiting in result["interruptions"]:
            if waiting["idempotencyKey"] in made:
                assert waiting["kind"] == "unknown-outcome"
                flags += ["--resolve", f"{waiting['id']}={waiting['arguments'][0]}"]
            else:
                flags += ["--approve", waiting["id"]]
        result = cordon.resume(result, *flags)
    pytest.fail("the run keeps asking")


def assert_paid_once(cordon, result):
    assert result.get("value") == [2, 3], result
    writes = [call for call in cordon.calls_made() if call != "t.read[1]"]
    assert writes == ["t.note[1]", "t.pay[2]", "t.pay[3]"]
    assert len({key for name, _, key in cordon.effects() if name == "t.read"}) == 1


def each_moment(cordon):
    cordon.tool("t.read", idempotent=True)
    cordon.tool("t.note")
    cordon.tool("t.pay", approval=True)
    for moment in itertools.count(1):
        shutil.rmtree(cordon.folder / "home", ignore_errors=True)
        (cordon.folder / "effects.log").unlink(missing_ok=True)
        yield moment


@pytest.mark.parametrize("fault", ["CRASH_AT", "FAIL_AT"])
def test_a_fault_at_each_write_of_a_first_run(release, fault):
    kinds = set()
    for moment in each_moment(release):
        done = release("run", "-e", PROGRAM, env=PRELOAD | {fault: str(moment)})
        assert done.returncode in (75, -signal.SIGKILL if fault == "CRASH_AT" else 1), done
        runs = json.loads(release("runs", "--json").stdout)["runs"]
        if not runs:
            assert release.effects() == []
            continue
        result = release.resume(runs[0])
        kinds |= {waiting["kind"] for waiting in result["interruptions"]}
        assert_paid_once(release, finish_as_a_careful_person(release, result))
        if done.returncode == 75:
            break
    assert kinds == {"approval", "unknown-outcome"}


@pytest.mark.parametrize("fault", ["CRASH_AT", "FAIL_AT"])
def test_a_fault_at_each_write_of_a_resume(release, fault):
    statuses = set()
    for moment in each_moment(release):
        command = ["resume", release.run(PROGRAM)["continuation"], "--approve", "all"]
        done = release(*command, env=PRELOAD | {fault: str(moment)})
        assert done.returncode in (0, -signal.SIGKILL if fault == "CRASH_AT" else 1), done
        release.json(*command)
        result = release.json(*command)
        statuses.add(result["status"])
        assert_paid_once(release, finish_as_a_careful_person(release, result))
        if done.returncode == 0:
            break
    assert statuses == {"completed", "interrupted"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_killed_in_the_middle_of_a_payment(cordon, number):
    hang_once = "[ -e pid ] || { echo $$ >pid.tmp; mv pid.tmp pid; exec sleep 600; }; echo 1"
    cordon.tool("t.pay", hang_once, approval=True)
    paused = cordon.run("return await t.pay(5)")
    process = cordon.start("resume", paused["continuation"], "--approve", "all")
    wait_for((cordon.folder / "pid").exists)
    process.send_signal(number)
    process.communicate()
    assert process.returncode == -number
    wait_for(lambda: not is_alive(int((cordon.folder / "pid").read_text())))
    assert " stopped " in cordon("runs").stdout

    for _ in range(3):
        asking = cordon.resume(paused, "--approve", "all")
        (lost,) = asking["interruptions"]
        assert lost["kind"] == "unknown-outcome"
    old_id = paused["interruptions"][0]["id"]
    assert cordon.resume(asking, "--approve", old_id)["interruptions"] == [lost]
    assert len(cordon.effects()) == 1

    assert cordon.resume(asking, "--approve", "all")["value"] == 1
    assert cordon.effects() == [("t.pay", "[5]", lost["idempotencyKey"])] * 2


@pytest.mark.parametrize("lost", [False, True])
def test_a_decision_that_the_script_saw_stands(cordon, lost):
    cordon.tool("t.pay", "kill -9 $$", approval=True)
    paused = cordon.run(
        "const seen = await t.pay(5).catch(() => 0); console.log(seen);"
        "await new Promise(done => setTimeout(done, 1000)); return seen"
    )
    if lost:
        paused = cordon.resume(paused, "--approve", "all")
        assert "signal 9" in paused["interruptions"][0]["payload"]["cause"]
    decision = ["--resolve", "all=42"] if lost else ["--deny", "all"]
    process = cordon.start("resume", paused["continuation"], *decision)
    seen = int(process.stderr.readline())
    process.kill()
    process.communicate()
    assert cordon.resume(paused, "--approve", "all")["value"] == seen == (42 if lost else 0)
    assert len(cordon.effects()) == lost


def test_output_from_before_a_crash_is_not_shown_again(cordon):
    kill_cordon = "kill -9 $(cut -d ' ' -f 4 /proc/$PPID/stat)"
    cordon.tool("t.a", f"[ -e once ] || {{ touch once; {kill_cordon}; }}; echo 1", idempotent=True)
    assert cordon("run", "-e", "console.log('a'); await t.a(); console.log('b')").stderr == "a\n"
    assert cordon("resume", cordon("runs").stdout.split()[0]).stderr == "b\n"


def test_a_killed_worker_leaves_the_run_resumable(cordon):
    cordon.tool("t.a")
    source = "await t.a(1); console.log('idle'); await new Promise(r => setTimeout(r, 2000))"
    process = cordon.start("run", "-e", source + "; return 2")
    assert process.stderr.readline() == "idle\n"
    kill_workers(process.pid)
    stderr = process.communicate()[1]
    assert (process.returncode, "RUN_WORKER_CRASHED" in stderr) == (1, True)
    assert cordon.json(*stderr.split("\n  cordon ")[1].split())["value"] == 2
    assert len(cordon.effects()) == 1
