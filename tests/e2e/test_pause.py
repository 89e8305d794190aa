import contextlib
import json
import os
import pty
import signal
import sqlite3
import subprocess

import pytest
from conftest import ROOT, SECRET, state_of, wait_for

TWO = "const r = await Promise.allSettled([t.pay(1), t.pay(2)]); return r.map(x => x.value ?? 0)"


@pytest.fixture(params=["store", "token"])
def keeping(request, cordon):
    cordon.tool("t.pay", approval=True)
    cordon.env["CORDON_SECRET"] = SECRET
    return ["--no-store"] if request.param == "token" else []


def test_the_demo(cordon):
    done = subprocess.run(
        [ROOT / "examples/refunds/demo.sh", cordon.program], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert '[{"id":"o-1","refunded":true},{"id":"o-3","refunded":true}]' in done.stdout
    assert done.stderr.count("its outcome is unknown") == 2
    refunds = [json.loads(line) for line in done.stdout.split("made:\n")[1].splitlines()]
    assert sorted(refund["order"] for refund in refunds) == ["o-1", "o-3"]


def test_one_at_a_time(cordon, keeping):
    paused = cordon.run("console.log('once');" + TWO, *keeping)
    first, second = paused["interruptions"]
    assert (second["hostFunctionName"], second["arguments"]) == ("t.pay", [2])
    assert (len(paused["logs"]), cordon.effects()) == (1, [])

    paused = cordon.resume(paused, "--approve", second["id"])
    assert (paused["interruptions"], paused["logs"]) == ([first], [])
    result = cordon.resume(paused, "--deny", first["id"])
    assert result["value"] == [0, 2]
    assert [call["status"] for call in result["calls"]] == ["denied", "fulfilled"]
    assert cordon.effects() == [("t.pay", "[2]", second["idempotencyKey"])]


def test_a_named_decision_beats_all(cordon, keeping):
    paused = cordon.run(TWO, *keeping)
    denied = paused["interruptions"][0]["id"]
    assert cordon.resume(paused, "--approve", "all", "--deny", denied)["value"] == [0, 2]


def test_a_tool_asks_and_runs_again(cordon, keeping):
    ask = '[ "$CORDON_RESOLUTION" ] || { echo \'{"url": "/login"}\'; exit 75; }'
    cordon.tool("t.login", ask + '; echo "$CORDON_RESOLUTION"', approval=True)
    paused = cordon.resume(cordon.run("return await t.login()", *keeping), "--approve", "all")
    (asked,) = paused["interruptions"]
    assert (asked["kind"], asked["payload"]) == ("host", {"url": "/login"})
    assert cordon.resume(paused, "--resolve", asked["id"] + '={"a":"b=c"}')["value"] == {"a": "b=c"}
    assert cordon.effects() == [("t.login", "[]", asked["idempotencyKey"])] * 2


def test_the_clock_and_chance_are_replayed(cordon, keeping):
    source = """
        const before = [Math.random(), Date.now()];
        await new Promise(done => setTimeout(done, 5));
        before.push(new Date().toISOString(), Math.random());
        await t.pay(before);
        return before"""
    paused = cordon.run(source, *keeping)
    result = cordon.resume(paused, "--approve", "all")
    assert [result["value"]] == paused["interruptions"][0]["arguments"]


def test_a_token_in_a_file(cordon, keeping):
    done = cordon("run", "-e", TWO, *keeping)
    assert done.returncode == 75
    token = done.stdout.strip()
    cordon.write("token.txt", f"\ufeff{token[:30]}\r\n{token[30:]}\r\n\r\n")
    assert cordon("resume", "@token.txt", "--approve", "all").stdout == "[1,2]\n"


def test_a_wrong_resume_loses_nothing(cordon, keeping):
    paused = cordon.run(TWO, *keeping, "--audience", "a", "--context", "c")
    token, scope = paused["continuation"], ["--audience", "a", "--context", "c"]
    flipped = token[:20] + ("A" if token[20] != "A" else "B") + token[21:]
    cordon.write("none.json", '{"tools": {}}')
    for words, cause in [
        (["hello", *scope], "not a continuation token"),
        (["cdh9" + token[4:], *scope], "later version"),
        ([token[:25], *scope], "cut short"),
        ([flipped, *scope], "altered"),
        ([token, "--context", "c"], "different audience"),
        ([token, "--audience", "a"], "different context"),
        ([token, *scope, "--tools", "none.json"], "t.pay, which is missing"),
        ([token, *scope, "--deny", "7"], 'no interruption "7"'),
    ]:
        assert cause in cordon.refusal("resume", *words, "--approve", "all", code=1)
    assert cordon.effects() == []

    cordon.tool("t.unrelated")
    assert cordon.resume(paused, *scope, "--approve", "all")["value"] == [1, 2]


def test_secrets_rotate(cordon):
    cordon.tool("t.pay", approval=True)
    assert "CORDON_SECRET" in cordon.refusal("run", "-e", TWO, "--no-store")
    paused = cordon.run(TWO, "--no-store", env={"CORDON_SECRET": SECRET})
    cordon.env["CORDON_SECRET"] = SECRET.upper()
    assert "different secret" in cordon.resume(paused, "--approve", "all")["error"]["message"]
    cordon.env["CORDON_PREVIOUS_SECRETS"] = "x" * 32 + "," + SECRET
    assert cordon.resume(paused, "--approve", "all")["value"] == [1, 2]


def test_a_self_contained_token_is_spent_unless_it_may_be_reused(cordon):
    cordon.tool("t.pay", approval=True)
    cordon.env["CORDON_SECRET"] = SECRET
    paused = cordon.run("return await t.pay(1)", "--no-store")
    for count in (1, 2):
        assert cordon.resume(paused, "--approve", "all", "--reusable-tokens")["value"] == 1
        assert len(cordon.effects()) == count
    assert not (cordon.folder / "home").exists()

    results = [cordon.resume(paused, "--approve", "all") for _ in range(2)]
    assert [(each["value"], each.get("repeated")) for each in results] == [(1, None), (1, True)]
    assert len(cordon.effects()) == 3


def test_without_a_state_folder_it_names_the_ways_out(cordon):
    cordon.tool("t.pay", approval=True)
    cordon.env["CORDON_HOME"] = "/dev/null/home"
    said = cordon.refusal("run", "-e", "await t.pay(1)", code=1)
    assert all(way in said for way in ("CORDON_HOME", "--no-store", "--reusable-tokens"))


def test_racing_resumes_have_one_effect(cordon):
    cordon.tool("t.pay", "sleep 0.2; echo 1", approval=True)
    token = cordon.run(TWO)["continuation"]
    racers = [cordon.start("resume", token, "--approve", "all", "--json") for _ in range(6)]
    results = [json.loads(racer.communicate()[0]) for racer in racers]
    assert [result["value"] for result in results] == [[1, 1]] * 6
    assert sum(result.get("repeated", False) for result in results) == 5
    assert cordon.calls_made() == ["t.pay[1]", "t.pay[2]"]
    assert (
        "already decided: t.pay(1): it was made" in cordon("resume", token, "--deny", "all").stderr
    )


def test_first_runs_race_to_create_the_store(cordon):
    cordon.tool("t.pay", approval=True)
    racers = [cordon.start("run", "-e", TWO) for _ in range(8)]
    tokens = {racer.communicate()[0].strip() for racer in racers}
    assert {
        run["continuation"] for run in json.loads(cordon("runs", "--json").stdout)["runs"]
    } == tokens
    home = cordon.folder / "home"
    assert home.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in home.iterdir()} == {0o600}
    assert not (cordon.folder / "cache").exists()


def on_a_terminal(cordon, answers, *words, typed_ahead=b""):
    """Gives one answer to each question: bytes to type, or a signal."""
    ours, theirs = pty.openpty()
    os.write(ours, typed_ahead)
    process = cordon.start(*words, stdin=theirs, stderr=theirs)
    os.close(theirs)
    shown, asked = b"", 0
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
            if shown.count(b"[l]ater: ") > asked:
                answer = answers[asked]
                asked += 1
                if isinstance(answer, bytes):
                    os.write(ours, answer)
                else:
                    wait_for(lambda: state_of(process.pid) == "S")
                    process.send_signal(answer)
    os.close(ours)
    assert asked == len(answers), shown
    return process.communicate()[0], process.returncode, shown.decode()


def test_a_terminal_asks(cordon, keeping):
    source = TWO.replace("pay(2)", "pay('\\x1b[2J\\x9b\\u202e2', ' '.repeat(999))")
    source = "console.log('\\x1b[8m');" + source
    answers = [b"\n", b"maybe\n", b"y\n", b"n\n"]
    stdout, code, shown = on_a_terminal(cordon, answers, "run", "-e", source, *keeping)
    assert (stdout, code) == ("[1,0]\n", 0)
    assert r't.pay("\u001b[2J\u009b\u202e2",' in shown
    assert "Approve t.pay, with all 1021 bytes of arguments above?" in shown
    assert not set(shown) & {"\x1b", "\x9b", "\u202e"}


def test_typing_ahead_approves_nothing(cordon, keeping):
    words = ["run", "-e", TWO, *keeping]
    assert on_a_terminal(cordon, [b"n\n"] * 2, *words, typed_ahead=b"y\ny\n")[0] == "[0,0]\n"


@pytest.mark.parametrize("rest", [[b"l\n", b"l\n"], [b"\x04"]])
def test_a_terminal_can_put_it_off(cordon, keeping, rest):
    token, code, _ = on_a_terminal(cordon, [b"y\n", *rest], "run", "-e", TWO, *keeping)
    assert (code, cordon.calls_made()) == (75, ["t.pay[1]"])
    assert on_a_terminal(cordon, [b"yes\n"], "resume", token)[:2] == ("[1,2]\n", 0)


def test_ctrl_c_at_a_question_keeps_the_token(cordon, keeping):
    token, code, _ = on_a_terminal(cordon, [b"y\n", signal.SIGINT], "run", "-e", TWO, *keeping)
    assert (code, cordon.effects()) == (75, [])
    assert cordon("resume", token, "--approve", "all").stdout == "[1,2]\n"


def test_a_resume_cannot_shed_an_approval(cordon, keeping):
    paused = cordon.run("await t.pay(1).catch(() => {}); await t.pay(999)", *keeping)
    cordon.tool("t.pay")
    assert cordon.resume(paused, "--deny", "all")["interruptions"][0]["arguments"] == [999]
    assert cordon.effects() == []


@pytest.mark.parametrize("name", ["v1/store", "v1/token", "v5/token"])
def test_earlier_runs_still_resume(cordon, name):
    fixtures = ROOT / "tests/formats"
    (cordon.folder / "home").mkdir()
    database = sqlite3.connect(cordon.folder / "home/cordon.db")
    database.executescript((fixtures / "v1/store.sql").read_text())
    database.close()
    cordon.env["CORDON_SECRET"] = SECRET
    cordon.tool("t.echo")
    cordon.tool("t.pay", approval=True)

    paused = json.loads((fixtures / f"{name}.json").read_text())
    (waiting,) = paused["interruptions"]
    result = cordon.resume(paused, "--approve", waiting["id"])
    assert [result["value"]] == waiting["arguments"]
    assert [key for _, _, key in cordon.effects()] == [waiting["idempotencyKey"]]
