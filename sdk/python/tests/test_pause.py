import asyncio
import functools
import signal
import sys
import time
from datetime import timedelta

import cordon
import pytest
from conftest import SECRET, approving, ask, start_python


@pytest.fixture(params=["store", "secret"])
def kept(request, run, store):
    way = {"store": store} if request.param == "store" else {"secret": SECRET}
    return functools.partial(run, **way)


def test_a_resume_repeats_no_call_and_keeps_to_its_scope(kept):
    notes = []

    def careless(question):
        try:
            return ask(question)
        except Exception:
            return "swallowed"

    job = functools.partial(kept, host_functions={"note": notes.append, "ask": careless})
    paused = job("await note(1); return await ask(2n ** 64n)", context={"a": 1, "b": 2})
    (call,) = paused.interruptions
    assert (call.kind, call.arguments, call.payload) == ("host", [2**64], 2**64)
    assert paused.continuation not in repr(paused)

    resume = functools.partial(
        job, continuation=paused.continuation, resolutions=[cordon.resolve(call.id, b"yes")]
    )
    with pytest.raises(cordon.ProtocolError, match="context"):
        resume(context={"a": 2, "b": 2})
    with pytest.raises(cordon.ProtocolError, match="audience"):
        resume(context={"a": 1, "b": 2}, audience="other")
    assert (resume(context={"b": 2, "a": 1}).value, notes) == (b"yes", [1])


def test_a_call_that_needs_approval_is_made_only_once_it_has_it(kept):
    paid = []

    class Bank:
        @cordon.require_approval
        async def pay(self, account, n):
            paid.append((account, n))
            return n

    job = functools.partial(kept, host_functions={"pay": functools.partial(Bank().pay, "mine")})
    paused = job("return await Promise.all([1, 2].map((n) => pay(n).catch((e) => e.message)))")
    first, second = paused.interruptions
    assert (first.kind, paid) == ("approval", [])
    resolutions = [cordon.approve(first.id), cordon.deny(second.id, "too much")]
    result = job(continuation=paused.continuation, resolutions=resolutions)
    assert (result.value, paid) == ([1, "The call to pay was denied: too much"], [("mine", 1)])


def test_an_uncaught_denial_has_its_class(kept):
    functions = {"pay": cordon.require_approval(print)}
    paused = kept("await pay()", host_functions=functions)
    with pytest.raises(cordon.CallDeniedError):
        kept(
            host_functions=functions,
            continuation=paused.continuation,
            resolutions=[cordon.deny(paused.interruptions[0].id)],
        )


def test_a_wrapper_cannot_switch_an_approval_off(kept):
    paid = []
    pay = cordon.require_approval(paid.append)
    with pytest.raises(cordon.HostFunctionError) as raised:
        kept("await pay(1)", host_functions={"pay": lambda n: pay(n)})
    assert "needs approval" in str(raised.value.__cause__)
    with pytest.raises(RuntimeError, match="needs approval"):
        pay(2)
    assert paid == []
    assert (
        kept("await pay(1)", host_functions={"pay": cordon.idempotent(pay)}).status == "interrupted"
    )


def test_a_function_that_cannot_know_its_outcome_pauses_the_run(kept):
    async def send(how):
        raise cordon.OutcomeUnknownError("timeout") if how else asyncio.CancelledError()

    paused = kept("return await Promise.all([send(1), send(0)])", host_functions={"send": send})
    assert [call.kind for call in paused.interruptions] == ["unknown-outcome"] * 2
    resolutions = [cordon.resolve(call.id, "sent") for call in paused.interruptions]
    result = kept(
        host_functions={"send": send}, continuation=paused.continuation, resolutions=resolutions
    )
    assert result.value == ["sent", "sent"]


def test_secrets(run, monkeypatch):
    job = functools.partial(run, "return await ask()", host_functions={"ask": ask})
    monkeypatch.setenv("CORDON_SECRET", SECRET)
    resume = approving(job())
    with pytest.raises(cordon.ProtocolError, match="different secret"):
        job(secret=b"n" * 32, **resume)
    assert job(secret=[b"n" * 32, SECRET], **resume).value is True


def test_a_stored_call_has_one_effect(run, store):
    paid = []
    job = functools.partial(
        run, store=store, host_functions={"pay": cordon.require_approval(paid.append)}
    )
    resume = approving(job("await pay(1)"))
    first, second = job(**resume), job(**resume)
    assert (first.repeated, second.repeated, len(second.already_resolved)) == (False, True, 1)
    assert paid == [1]


@pytest.mark.parametrize("is_idempotent", [False, True])
def test_after_a_crash(run, store, is_idempotent):
    crash = f"""
        def send():
            print(cordon.get_context().idempotency_key, flush=True)
            os.kill(os.getpid(), 9)

        send = {"cordon.idempotent(send)" if is_idempotent else "send"}
        store = cordon.Store(sys.argv[1])
        cordon.run("return await send()", host_functions={{"send": send}}, store=store)
    """
    with start_python(crash, store.path) as process:
        key = process.communicate()[0].strip()
    assert process.returncode == -signal.SIGKILL
    (stopped,) = store.list()
    assert stopped.state == "stopped"

    send = cordon.idempotent(lambda: cordon.get_context().idempotency_key)
    job = functools.partial(run, store=store, host_functions={"send": send})
    result = job(continuation=stopped.continuation)
    if not is_idempotent:
        assert result.interruptions[0].kind == "unknown-outcome"
        result = job(**approving(result))
    assert result.value == key


def test_only_expired_runs_are_pruned(store):
    job = functools.partial(cordon.run, "await ask()", host_functions={"ask": ask}, store=store)
    job(max_age=timedelta(milliseconds=1))
    kept = job(max_age=timedelta.max)
    time.sleep(0.005)
    assert store.prune() == 1
    assert [run.continuation for run in store.list()] == [kept.continuation]
    with pytest.raises(ValueError, match="maxAgeMs"):
        job(max_age=timedelta(0))


def test_a_store_that_cannot_be_used_says_why(run, store):
    store.path.write_text("this is not a database, and is long enough to show it")
    with pytest.raises(cordon.RunError, match="not a database"):
        run("", store=store)
    store.close()
    with pytest.raises(ValueError, match="closed"):
        run("", store=store)


def test_one_calls_approval_opens_no_other_function(kept):
    paid = []
    pay = cordon.require_approval(paid.append)
    job = functools.partial(kept, host_functions={"close": cordon.require_approval(lambda: pay(1))})
    with pytest.raises(cordon.HostFunctionError):
        job(**approving(job("await close()")))
    assert paid == []


@pytest.mark.skipif(sys.version_info < (3, 11), reason="TaskGroup is new in 3.11")
def test_a_task_group_does_not_hide_an_interruption(kept):
    async def inner():
        return ask("from a task")

    async def outer():
        async with asyncio.TaskGroup() as group:
            group.create_task(inner())

    paused = kept("await outer()", host_functions={"outer": outer})
    assert paused.interruptions[0].payload == "from a task"


def test_a_resume_keeps_the_locale_and_time_zone(kept):
    job = functools.partial(kept, host_functions={"ask": ask})
    source = "await ask(1); return new Date(0).toLocaleString()"
    paused = job(source, locale="de-DE", time_zone="Asia/Tokyo")
    resolutions = [cordon.resolve(paused.interruptions[0].id, 1)]
    result = job(continuation=paused.continuation, resolutions=resolutions)
    assert result.value == "1.1.1970, 09:00:00"
