"""How a tool can end without saying what it did, and what becomes of its processes."""

import contextlib
import json
import os
import signal
import sys
import threading

import pytest
from conftest import ROOT, children, is_alive, kill_workers, wait_for
from mcp_web import WebServer

RETRY = "for (const _ of 'abc') try { return await t.pay() } catch {} return 'gave up'"
# A grandchild, in a session of its own, that has closed every descriptor and ignores SIGTERM.
WORKER = """import os, signal, time
os.setsid()
if os.fork():
    os._exit(0)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.closerange(0, 100)
with open("workers", "a") as file:
    print(os.getpid(), file=file)
time.sleep(120)
"""
START_WORKER = f"{sys.executable} worker.py; until [ -s workers ]; do sleep 0.01; done; "


def workers(cordon):
    path = cordon.folder / "workers"
    return [int(word) for word in path.read_text().split()] if path.exists() else []


@pytest.fixture(autouse=True)
def worker_script(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)


def stopped_run(cordon):
    (run,) = json.loads(cordon("runs", "--json").stdout)["runs"]
    return run


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("kill -SEGV $$", "signal 11"),
        ("kill -ABRT $$", "signal 6"),
        ("kill -TERM $$", "signal 15"),
        ("sh -c 'kill -9 $$'; exit $?", "status 137"),
        ("timeout 0.01 sleep 9; exit $?", "status 124"),
        ("no-such-step; exit $?", "status 127"),
        ("exit 255", "status 255"),
        ("echo connected; echo 1", "not valid JSON"),
        ("kill -9 $PPID; sleep 60", "was killed"),
    ],
)
def test_a_retry_loop_cannot_catch_it(cordon, script, cause):
    cordon.tool("t.pay", f"ulimit -c 0; {script}")
    assert cause in cordon.cause_of_loss(RETRY)
    assert len(cordon.effects()) == 1


def test_an_idempotent_command_is_tried_three_times_with_one_key(cordon):
    cordon.tool("t.pay", "kill -9 $$", idempotent=True)
    assert "signal 9" in cordon.cause_of_loss(RETRY)
    first, *others = cordon.effects()
    assert others == [first, first]


def test_a_later_failure_does_not_clear_the_doubt_about_an_earlier_try(cordon):
    cordon.tool("t.pay", "[ -e tried ] && exit 1; touch tried; kill -9 $$", idempotent=True)
    assert "status 1" in cordon.cause_of_loss(RETRY)
    assert len(set(cordon.effects())) == 1


def test_a_script_cannot_throw_past_an_unknown_outcome(cordon):
    cordon.tool("t.pay", "kill -9 $$")
    cordon.tool("t.look", "until [ $(wc -l <effects.log) = 2 ]; do :; done; sleep 0.5; exit 1")
    paused = cordon.run("await Promise.all([t.pay(), t.look()])")
    assert [asked["kind"] for asked in paused["interruptions"]] == ["unknown-outcome"]
    result = cordon.resume(paused, "--resolve", "all=1")
    assert result["error"]["code"] == "RUN_HOST_FUNCTION_ERROR"
    assert cordon.calls_made() == ["t.look[]", "t.pay[]"]


def test_a_command_that_cannot_start_has_failed(cordon):
    (cordon.folder / cordon.write("pay", "#!/no/such/shell\n")).chmod(0o755)
    cordon.write("tools.json", json.dumps({"tools": {"t.pay": {"command": ["./pay"]}}}))
    result = cordon.run(RETRY, "--tools", "tools.json")
    assert result["value"] == "gave up"
    assert "check its #! line" in result["calls"][0]["error"]["cause"]


def test_the_person_is_told_why_and_offered_no_blind_retry(cordon):
    cordon.tool("t.pay", r"printf 'a\nb\033[2J' >&2; exit 137")
    said = cordon("run", "-e", RETRY).stderr
    assert "Cause: the command exited with status 137: a" in said
    assert "\033" not in said and "\nb" not in said and "--approve all" not in said


@pytest.mark.parametrize("ending", ["exit 1", "exit 137", "echo chatter"])
def test_nobody_hears_of_an_ending_while_its_processes_live(cordon, ending):
    cordon.tool("t.pay", START_WORKER + ending)
    cordon.tool("t.look", "[ -e /proc/$(cat workers) ] && echo true || echo false")
    result = cordon.run("await t.pay().catch(() => {}); return await t.look()")
    if ending != "exit 1":
        result = cordon.resume(result, "--resolve", "all=1")
    assert result["value"] is False


def test_what_a_command_leaves_after_its_result_lasts_as_long_as_the_run(cordon):
    cordon.tool("t.start", START_WORKER + "echo 1")
    cordon.tool("t.look", "[ -e /proc/$(cat workers) ] && echo true")
    assert cordon.value("await t.start(); return await t.look()") is True
    assert not is_alive(*workers(cordon))


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_commands_processes_end_with_cordon(cordon, kill):
    cordon.tool("t.pay", START_WORKER + "sleep 120")
    with cordon.start("run", "-e", RETRY, start_new_session=True) as process:
        (worker,) = wait_for(lambda: workers(cordon))
        kill(process.pid, signal.SIGKILL)
    assert cordon.resume(stopped_run(cordon))["interruptions"][0]["kind"] == "unknown-outcome"
    assert not is_alive(worker)


@contextlib.contextmanager
def killed_with_its_reaper(process):
    """Leaves a command's children with nobody to end them."""
    (reaper,) = (
        pid for pid in children(process.pid) if "reaper" in os.readlink(f"/proc/{pid}/exe")
    )
    (shell,) = children(reaper)
    for pid in (process.pid, reaper):
        os.kill(pid, signal.SIGSTOP)
    for pid in (reaper, process.pid):
        os.kill(pid, signal.SIGKILL)
    process.wait()
    try:
        yield
    finally:
        os.killpg(shell, signal.SIGKILL)


def test_nobody_is_asked_while_a_process_that_could_not_be_ended_lives(cordon):
    cordon.tool("t.pay", "sleep 120 & echo $! >workers; wait")
    with cordon.start("run", "-e", RETRY) as process:
        wait_for(lambda: workers(cordon))
        with killed_with_its_reaper(process):
            run = stopped_run(cordon)
            error = cordon.resume(run, "--timeout", "50ms")["error"]
            assert (run["state"], error["code"]) == ("running", "RUN_IN_PROGRESS")
    assert cordon.resume(run)["interruptions"][0]["kind"] == "unknown-outcome"


def use_mcp(cordon, **settings):
    script = str(ROOT / "tests/support/slow_mcp_server.py")
    server = {"command": sys.executable, "args": [script], "autoApprove": ["*"], **settings}
    cordon.write("tools.json", json.dumps({"mcpServers": {"t": server}}))
    return ("--tools", "tools.json")


@pytest.mark.parametrize(
    ("tool", "cause"),
    [("crash", "out of cheese"), ("work", "did not answer in time"), ("flood", "over 32 MiB")],
)
@pytest.mark.slow
def test_an_mcp_server_in_trouble_is_ended_before_anyone_is_asked(sanitized, serve, tool, cause):
    server = serve(*use_mcp(sanitized, timeoutSeconds=3 if tool == "work" else 25))
    pid = "(await t.pid()).pid"
    run = server.run(f"const was = {pid}; await t.{tool}().catch(() => {{}}); return was != {pid}")
    (approval,) = run["approvals"]
    assert approval["reason"] == "unknown-outcome"
    assert not is_alive(*workers(sanitized))
    assert cause in server.log(event="tool")[0]["message"]
    server.decide(approval, value=1)
    assert server.finish(run)["value"] is True


def test_an_mcp_servers_processes_end_with_cordon(cordon):
    tools = use_mcp(cordon)
    with cordon.start("run", "-e", "await t.work().catch(() => t.work())", *tools) as process:
        (worker,) = wait_for(lambda: workers(cordon))
        process.kill()
    (lost,) = cordon.resume(stopped_run(cordon), *tools)["interruptions"]
    assert lost["kind"] == "unknown-outcome" and not is_alive(worker)


def test_calls_that_hang_pause_their_run_before_it_times_out(sanitized, receiver):
    released = threading.Event()

    def hang(request):
        released.wait()

    sanitized.tool(
        "job.pay", START_WORKER + "trap 'echo 1; exit 0' TERM; echo waiting >&2; sleep 120"
    )
    sanitized.tool("job.look", "sleep 120", idempotent=True)
    flags = use_mcp(sanitized)
    with WebServer() as web:
        receiver.answer = hang
        web.answer = lambda request: hang(request) if request.method == "tools/call" else None
        settings = json.loads((sanitized.folder / "tools.json").read_text())
        settings["tools"] = sanitized.tools | {"job.post": {"url": receiver.url}}
        settings["mcpServers"]["far"] = {"url": web.url, "autoApprove": ["*"]}
        sanitized.write("tools.json", json.dumps(settings))
        source = """return Promise.all([job.pay, job.post, t.work, far.pay, job.look].map(
            (call) => call().catch(() => call())))"""
        try:
            paused = sanitized.run(source, *flags, "--timeout", "9s")
        finally:
            released.set()
        assert paused["status"] == "interrupted", paused
        assert len(web.requests("tools/call")) == len(receiver.seen) == 1
        assert [is_alive(it) for it in workers(sanitized)] == [False, False]
        answers = [f"--resolve={it['id']}=1" for it in paused["interruptions"]]
        done = sanitized.resume(paused, *answers, *flags)
    assert [it["kind"] for it in paused["interruptions"]] == ["unknown-outcome"] * 5, paused
    causes = {it["hostFunctionName"]: it["payload"]["cause"] for it in paused["interruptions"]}
    assert "another call that had hung" in causes.pop("job.look")
    assert all("had no answer after" in cause for cause in causes.values()), causes
    assert "timeout: waiting" in causes["job.pay"]
    assert sanitized.calls_made() == ["job.look[]", "job.pay[]"]
    assert done.get("value") == [1] * 5, done


@pytest.mark.slow
def test_a_server_that_hangs_and_reads_no_more_is_ended_before_anyone_is_asked(sanitized, serve):
    script = str(ROOT / "tests/support/mcp_server.py")
    server = serve(*use_mcp(sanitized, args=[script]))
    source = """console.log((await t.do_tell()).pid);
        await Promise.all([t.do_hang(), t.do_work({text: "x".repeat(200000)})])"""
    run = server.run(source, limits={"timeoutMs": 10000})
    assert [it["reason"] for it in run["approvals"]] == ["unknown-outcome"] * 2, run
    assert not is_alive(int(run["logs"][0]["text"]))


def test_a_young_call_is_only_caught_by_its_runs_limit(cordon):
    cordon.tool("t.pay", "sleep 120")
    assert cordon.error(RETRY, "--timeout", "2500ms")["code"] == "RUN_TIMEOUT"


def test_a_command_has_a_timeout_of_its_own(cordon):
    cordon.tool("t.pay", START_WORKER + "trap 'exit 1' TERM; sleep 120", timeoutSeconds=2)
    assert "after 2 s (timeoutSeconds)" in cordon.cause_of_loss(RETRY)
    assert len(cordon.effects()) == 1 and not is_alive(*workers(cordon))
    cordon.tool("t.pay", "echo 1", timeoutSeconds=60)
    assert cordon.value(RETRY) == 1
    cordon.tool("t.pay", timeoutSeconds=0)
    assert "from 1 to 86400" in cordon.refusal("run", "-e", RETRY)


def test_an_accepted_run_survives_its_worker(sanitized, serve):
    sanitized.tool("t.pay")
    server = serve()
    run = server.run(
        "console.log('begun'); await new Promise((go) => setTimeout(go, 1500)); return t.pay(1)",
        wait=False,
    )
    wait_for(lambda: server.get(f"/v1/runs/{run['id']}")["logs"])
    kill_workers(server.process.pid)
    assert server.finish(run)["value"] == 1
    assert server.log(event="retry") and len(sanitized.effects()) == 1
