"""What a run with no options is promised."""

import asyncio
import contextlib
import sqlite3
import threading

import cordon
import pytest
from conftest import SECRET, approving, cause_of_loss, output_of

SOURCE = "return [await pay(1), await note(2)]"


@pytest.fixture
def effects():
    return []


@pytest.fixture
def functions(effects):
    def note(cents):
        effects.append(cents)
        return cents

    return {"pay": cordon.require_approval(note), "note": note}


def test_a_run_that_never_pauses_touches_no_disk(run, functions, home):
    assert run("return await note(2)", host_functions=functions).value == 2
    assert not home.exists()


def test_a_pause_outlasts_its_process(run, functions):
    token = output_of(
        """
        pay = cordon.require_approval(lambda cents: None)
        functions = {"pay": pay, "unused": print}
        print(cordon.run("return await pay(1)", host_functions=functions).continuation, end="")
        """
    )
    with cordon.Store() as store:
        assert [(each.state, each.continuation) for each in store.list()] == [("paused", token)]
    paused = run(host_functions=functions, continuation=token)
    assert run(host_functions=functions, **approving(paused)).value == 1


@pytest.mark.parametrize("way", [{}, {"secret": SECRET}])
def test_a_second_resume_repeats_nothing(run, functions, effects, way):
    resume = approving(run(SOURCE, host_functions=functions, **way))
    results = [run(host_functions=functions, **way, **resume) for _ in range(2)]
    assert [(each.value, each.repeated) for each in results] == [([1, 2], False), ([1, 2], True)]
    assert effects == [1, 2]


def test_a_result_that_cannot_be_encoded_is_no_failure(run, effects):
    def refund():
        effects.append("refund")
        return {"lock": threading.Lock()}

    source = "for (const _ of 'abc') try { return await refund() } catch {}"
    assert "at ['lock']" in cause_of_loss(run(source, host_functions={"refund": refund}))
    assert effects == ["refund"]


def test_nobody_is_asked_about_a_thread_that_is_still_at_work(functions, effects):
    started, may_finish = threading.Event(), threading.Event()

    @cordon.require_approval
    def pay(cents):
        started.set()
        may_finish.wait(60)
        return functions["note"](cents)

    async def main():
        job = {"host_functions": functions | {"pay": pay}}
        job |= approving(await cordon.run_async(SOURCE, **job))
        first = asyncio.create_task(cordon.run_async(**job))
        await asyncio.to_thread(started.wait, 60)
        first.cancel()
        await asyncio.wait([first])
        with pytest.raises(cordon.RunError, match="still running"):
            await cordon.run_async(**job, limits=cordon.Limits(timeout_ms=50))
        may_finish.set()
        return await cordon.run_async(**job)

    assert asyncio.run(main()).value == [1, 2]
    assert effects == [1, 2]


def test_runs_that_expired_long_ago_make_room(functions, home):
    for _ in range(2):
        cordon.run(SOURCE, host_functions=functions)
    with contextlib.closing(sqlite3.connect(home / "cordon.db")) as database, database:
        database.execute("UPDATE runs SET expires_ms = updated_ms - rowid * 4 * 86400000")
    with cordon.Store() as store:
        four_days_ago, _ = (each.run_id for each in store.list())
        cordon.run(SOURCE, host_functions=functions)
        kept, _ = (each.run_id for each in store.list())
    assert kept == four_days_ago


def test_without_a_state_folder_it_refuses(run, functions, effects, monkeypatch):
    monkeypatch.setenv("CORDON_HOME", "/dev/null/home")
    ways_out = "Set CORDON_HOME.*a store.*reusable_tokens"
    with pytest.raises(cordon.RunError, match=ways_out):
        run(SOURCE, host_functions=functions)
    job = {"host_functions": functions, "secret": SECRET}
    job |= approving(run(SOURCE, **job))
    with pytest.raises(cordon.RunError, match=ways_out):
        run(**job)
    assert effects == []

    for _ in range(2):
        run(**job, reusable_tokens=True)
    assert effects == [1, 2, 1, 2]
