"""The package as a guest in its process: threads, signals, cancellation and forks."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import cordon
import pytest
from conftest import (
    approving,
    ask,
    busy_descendants,
    descendants,
    output_of,
    start_python,
    wait_for,
)

LOCK = """
    import sqlite3
    db = sqlite3.connect(sys.argv[1])
    db.execute("BEGIN IMMEDIATE")
    print(flush=True)
    sys.stdin.read()
"""


def test_threads_run_at_once(store):
    barrier = threading.Barrier(12, timeout=30)

    def one(n):
        functions = {"meet": lambda: barrier.wait() * 0 + n}
        return cordon.run(
            "return await meet()", host_functions=functions, store=store if n % 2 else None
        ).value

    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(one, range(12))) == list(range(12))


def test_the_tasks_of_a_loop_share_a_zygote(store):
    async def main(**way):
        everyone = asyncio.Event()
        counts = []

        async def meet():
            counts.append(len(descendants()))
            if len(counts) == 40:
                everyone.set()
            await everyone.wait()

        before = len(descendants())
        jobs = [
            cordon.run_async(
                "await meet(); return input", input=n, host_functions={"meet": meet}, **way
            )
            for n in range(40)
        ]
        assert [result.value for result in await asyncio.gather(*jobs)] == list(range(40))
        assert max(counts) <= before + 45

    asyncio.run(main())
    asyncio.run(main(store=store))


def test_a_locked_store_holds_neither_the_gil_nor_the_loop(store):
    job = {"source": "await ask()", "host_functions": {"ask": ask}, "store": store}
    store.list()

    # Had either been held, the lock would outlast the store's wait, and the runs would fail.
    async def main(locker):
        pausing = asyncio.gather(cordon.run_async(**job), asyncio.to_thread(cordon.run, **job))
        await cordon.run_async("await new Promise((done) => setTimeout(done, 300))")
        locker.stdin.close()
        return [result.status for result in await pausing]

    with start_python(LOCK, store.path) as locker:
        locker.stdout.readline()
        assert asyncio.run(main(locker)) == ["interrupted"] * 2


def test_a_plain_function_does_not_block_the_loop():
    async def main():
        released = threading.Event()
        asyncio.get_running_loop().call_later(0.1, released.set)
        return await cordon.run_async(
            "return await wait(20)", host_functions={"wait": released.wait}
        )

    assert asyncio.run(main()).value is True


@pytest.mark.parametrize(
    "call",
    [
        "cordon.run('for (;;);')",
        "cordon.run('await nap(0); for (;;);', host_functions={'nap': asyncio.sleep})",
        "asyncio.run(cordon.run_async('for (;;);'))",
    ],
)
def test_ctrl_c_kills_the_script(call):
    code = f"""
        import asyncio, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            {call}
        except KeyboardInterrupt:
            print(cordon.run("return 'usable'").value, flush=True)
            sys.stdin.read()
    """
    with start_python(code) as process:
        (worker,) = wait_for(lambda: busy_descendants(process.pid))
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "usable\n"
        wait_for(lambda: worker not in descendants(process.pid))
        assert process.communicate() == ("", "")


def test_ctrl_c_in_a_call_leaves_a_stored_run_asking(store):
    def send():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cordon.run("await send().catch(send)", host_functions={"send": send}, store=store)
    (stopped,) = store.list()
    paused = cordon.run(
        host_functions={"send": send}, store=store, continuation=stopped.continuation
    )
    assert paused.interruptions[0].kind == "unknown-outcome"


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("is_alone", [False, True])
def test_cancelling_kills_the_script_and_spares_others(store, is_stored, is_alone):
    way = {"store": store} if is_stored else {}

    async def main():
        gate = asyncio.Event()
        if not is_alone:
            other = asyncio.ensure_future(
                cordon.run_async("return await gate()", host_functions={"gate": gate.wait}, **way)
            )
        spinning = asyncio.ensure_future(cordon.run_async("for (;;);", **way))
        (worker,) = await asyncio.to_thread(wait_for, busy_descendants)
        spinning.cancel()
        await asyncio.to_thread(wait_for, lambda: worker not in descendants())
        gate.set()
        assert spinning.cancelled() and (is_alone or (await other).value)

    asyncio.run(main())


def test_a_forked_child_and_its_parent_both_go_on(store):
    code = """
        import asyncio, multiprocessing, warnings
        warnings.simplefilter("ignore")
        store = cordon.Store(sys.argv[1])

        def job(n):
            options = {"input": n, "host_functions": {"echo": lambda x: x}, "store": store}
            source = "return await echo(input)"
            first = cordon.run(source, **options).value
            return first + asyncio.run(cordon.run_async(source, **options)).value

        def fan_out():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map(job, range(4))

        job(0)
        functions = {"fanOut": fan_out}
        print(cordon.run("return await fanOut()", host_functions=functions, store=store).value)
        print(job(1), len(store.list()))
    """
    assert output_of(code, store.path) == "[0, 2, 4, 6]\n2 13\n"


def test_a_child_cannot_go_on_with_its_parents_run():
    code = """
        def fork():
            if pid := os.fork():
                return os.waitpid(pid, 0)[1]

        try:
            print(cordon.run("return await fork()", host_functions={"fork": fork}).value)
        except cordon.RunError as error:
            print(error, cordon.run("return 1").value)
    """
    assert output_of(code) == "This run belongs to the process that forked this one. 1\n0\n"


def test_what_a_child_stores_outlives_its_parents_connection(store):
    """SQLite deletes its log when it thinks that the last connection has closed."""
    code = """
        store = cordon.Store(sys.argv[1])
        functions = {"pay": cordon.require_approval(print)}
        job = {"source": "await pay()", "host_functions": functions, "store": store}
        cordon.run(**job)
        (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
        if not os.fork():
            cordon.run(**job)
            os.write(to_parent, b".")
            os.read(from_parent, 1)
            print(cordon.run(**job).continuation, flush=True)
            os._exit(0)
        os.read(from_child, 1)
        store.close()
        os.write(to_child, b".")
        os.wait()
    """
    token = output_of(code, store.path).strip()
    job = {"host_functions": {"pay": lambda: None}, "store": store}
    assert (
        cordon.run(**job, **approving(cordon.run(**job, continuation=token))).status == "completed"
    )


def test_forking_while_other_threads_write(store):
    code = """
        import threading, warnings
        warnings.simplefilter("ignore")
        store = cordon.Store(sys.argv[1])
        done = threading.Event()

        def job():
            functions = {"one": lambda: 1}
            return cordon.run("return await one()", host_functions=functions, store=store).value

        def churn():
            while not done.is_set():
                job()

        threads = [threading.Thread(target=churn) for _ in range(2)]
        job()
        for thread in threads:
            thread.start()
        statuses = set()
        for _ in range(20):
            pid = os.fork()
            if not pid:
                os._exit(job())
            statuses.add(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        done.set()
        print(statuses)
    """
    assert output_of(code, store.path) == "{1}\n"


def test_a_script_does_not_outlast_a_loop_that_has_stopped():
    loop = asyncio.new_event_loop()
    spinning = loop.create_task(cordon.run_async("for (;;);", limits=cordon.Limits(timeout_ms=900)))
    (worker,) = loop.run_until_complete(asyncio.to_thread(wait_for, busy_descendants))
    wait_for(lambda: worker not in descendants())
    with pytest.raises(cordon.RunTimeoutError):
        loop.run_until_complete(spinning)
    loop.close()


def test_the_runs_of_a_closed_loop_are_let_go():
    code = """
        import asyncio, gc, logging
        logging.disable()
        sys.unraisablehook = lambda complaint: None  # asyncio's, about the task that is lost
        loop = asyncio.new_event_loop()
        loop.create_task(cordon.run_async("await new Promise((done) => setTimeout(done, 1e4))"))
        loop.run_until_complete(asyncio.sleep(0.05))
        loop.close()
        asyncio.run(cordon.run_async(""))
        gc.collect()
        cordon.set_max_workers(1)
        print(cordon.run("return 1").value)
    """
    assert output_of(code) == "1\n"
