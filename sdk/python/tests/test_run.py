"""Each test that takes `run` is run with both run() and run_async()."""

import asyncio
import contextvars
import dataclasses
import pickle
import threading

import cordon
import pytest
from conftest import output_of
from cordon import Limits


def test_a_result_and_its_report(run):
    seen = []
    result = run(
        "console.warn('hi', input.n); return await t.add(input.n as number, await two())",
        input={"n": 40},
        host_functions={"t": {"add": lambda a, b: a + b}, "two": lambda: 2},
        on_log=seen.append,
    )
    assert result == cordon.Completed(42)
    assert result.logs == seen == [cordon.Log("warn", "hi 40")]
    assert [(call.host_function_name, call.arguments, call.status) for call in result.calls] == [
        ("two", [], "fulfilled"),
        ("t.add", [40, 2], "fulfilled"),
    ]


def test_console_output_is_printed_as_text(run, capsys):
    run(r'console.log("a \x1b[2J\u202e"); console.error("bad")')
    assert tuple(capsys.readouterr()) == ("a \\u{1b}[2J\\u{202e}\n", "bad\n")


def test_console_output_fits_any_stream():
    code = "sys.stdout.reconfigure(encoding='ascii'); cordon.run('console.log(`caf\\xe9`)')"
    assert output_of(code) == "caf\\xe9\n"


def test_a_source_as_people_save_it(run):
    assert run("\ufeffconst é = 'a\0b';\r\nreturn é\r\n").value == "a\0b"


def test_async_functions_run_together(run):
    arrived = []

    async def meet(n):
        arrived.append(n)
        while len(arrived) < 3:
            await asyncio.sleep(0.001)
        return cordon.get_context().index

    functions = {"meet": meet, "indirect": lambda n: meet(n)}
    source = "return await Promise.all([meet(1), meet(2), indirect(3)])"
    assert run(source, host_functions=functions).value == [1, 2, 3]


def test_run_calls_plain_functions_on_its_own_thread_with_no_loop():
    def plain():
        return [threading.get_ident() == caller, asyncio.run(asyncio.sleep(0, "own loop"))]

    caller = threading.get_ident()
    functions = {"plain": plain, "nap": lambda: asyncio.sleep(0)}
    source = "await nap(); return await plain()"
    assert cordon.run(source, host_functions=functions).value == [True, "own loop"]


def test_run_inside_a_loop_takes_plain_functions_only():
    async def main():
        assert cordon.run("return await one()", host_functions={"one": lambda: 1}).value == 1
        with pytest.raises(TypeError, match="run_async"):
            cordon.run("await nap(0)", host_functions={"nap": asyncio.sleep})

    asyncio.run(main())


def test_a_call_has_its_context_and_its_callers(run):
    request = contextvars.ContextVar("request")
    request.set("mine")
    left_behind = []

    def describe():
        left_behind.append(contextvars.copy_context())
        return [request.get(), cordon.get_context().idempotency_key]

    async def later():
        await asyncio.sleep(0)
        return describe()

    result = run("return [await a(), await b()]", host_functions={"a": describe, "b": later})
    assert result.value == [["mine", call.idempotency_key] for call in result.calls]
    for context in [contextvars.copy_context(), *left_behind]:
        with pytest.raises(RuntimeError, match="only be called"):
            context.run(cordon.get_context)


def test_only_a_host_function_error_tells_the_script_why(run):
    class NotFound(cordon.HostFunctionError):
        code = "NOT_FOUND"

    secret = OSError("password=hunter2")

    def fail(is_public):
        raise NotFound("no such order") if is_public else secret

    def value(source):
        return run(source, host_functions={"fail": fail}).value

    caught = "return await fail(%s).catch((e) => [e.name, e.code, e.message])"
    assert value(caught % "true") == ["NotFound", "NOT_FOUND", "no such order"]
    assert value(caught % "false") == ["Error", "RUN_HOST_FUNCTION_ERROR", "Host function failed."]
    with pytest.raises(cordon.HostFunctionError, match=r"^Host function failed\.$") as raised:
        value("await fail(false)")
    assert raised.value.__cause__ is secret
    with pytest.raises(cordon.HostFunctionError) as raised:
        value("await fail(true)")
    assert raised.value.code == "NOT_FOUND"


@pytest.mark.parametrize(
    ("source", "limits", "expected"),
    [
        ("for (;;);", Limits(timeout_ms=50), cordon.RunTimeoutError),
        ("for (;;);", Limits(cpu_time_ms=50), cordon.CpuLimitError),
        ("await t.nap(60)", Limits(timeout_ms=50), cordon.RunTimeoutError),
        ("new ArrayBuffer(2e6)", Limits(memory_limit_bytes=10**6), cordon.MemoryLimitError),
        ("return 1", Limits(max_source_bytes=7), cordon.SourceTooLargeError),
        ("return 100", Limits(max_result_bytes=2), cordon.SerializationError),
        ("for (;;) await t.nap(0)", Limits(max_bridge_requests=2), cordon.BridgeLimitError),
        ("t.nap(0); return 1", None, cordon.DetachedCallError),
        ("await t.nope()", None, cordon.HostFunctionError),
        ("await empty.nope()", None, cordon.HostFunctionError),
        ("return (", None, cordon.ScriptError),
    ],
)
def test_each_failure_has_its_class(run, source, limits, expected):
    with pytest.raises(cordon.RunError) as raised:
        run(source, limits=limits, host_functions={"t.nap": asyncio.sleep, "empty": {}})
    assert (type(raised.value), raised.value.code) == (expected, expected.code)


def test_an_except_for_the_timeout_takes_the_cpu_limit_too(run):
    with pytest.raises(cordon.RunTimeoutError) as raised:
        run("for (;;);", limits=Limits(cpu_time_ms=50))
    assert raised.value.code == "RUN_CPU_LIMIT"


def test_every_limit_is_one_that_the_library_has():
    every = Limits(**{limit.name: 2000 for limit in dataclasses.fields(Limits)})
    roomy = dataclasses.replace(every, memory_limit_bytes=2**24, timeout_ms=30_000)
    assert cordon.run("return 1", limits=roomy).value == 1


def test_a_scripts_error_says_where_and_survives_pickling(run):
    source = "console.log(1);\nthrow Object.assign(new RangeError('m'), {details: [1]})"
    with pytest.raises(cordon.ScriptError) as raised:
        run(source, file_name="job.ts", on_log=lambda log: None)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (str(error), error.name, error.details) == ("m", "RangeError", [1])
    assert "job.ts:2:" in error.stack and error.logs[0].text == "1"


def test_no_call_starts_once_the_time_is_up(run):
    made = []

    async def slow():
        made.append(threading.Event().wait(0.6))

    with pytest.raises(cordon.RunTimeoutError):
        run(
            "await Promise.all([slow(), slow()])",
            host_functions={"slow": slow},
            limits=Limits(timeout_ms=500),
        )
    assert len(made) <= 1


def test_the_loser_of_a_race_is_cancelled(run):
    ends = []

    async def slow():
        context = cordon.get_context()
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            ends.append(context.cancelled.is_set())
            raise

    functions = {"slow": slow, "fast": lambda: asyncio.sleep(0.01, 2)}
    assert run("return await Promise.race([slow(), fast()])", host_functions=functions).value == 2
    assert ends == [True]


def test_sync_functions_and_modules(run):
    modules = {"lib/a": "export { b as a } from './b'", "lib/b": "export const b: number = 5"}

    async def load(name):
        return modules[name]

    got = []
    run(
        "import { a } from './a'; give(twice(a))",
        source_type="module",
        module_loader=cordon.ModuleLoader(load, lambda specifier, _: specifier.replace(".", "lib")),
        sync_host_functions={"twice": lambda n: 2 * n, "give": got.append},
    )
    assert got == [10]
    plain = cordon.ModuleLoader(modules.__getitem__)
    assert run("return (await import('lib/b')).b", module_loader=plain).value == 5


def test_a_host_function_can_start_a_run(run):
    functions = {"nested": lambda: cordon.run("return 7").value}
    assert run("return await nested()", host_functions=functions).value == 7


def test_max_workers_refuses_one_more(run):
    def nested():
        with pytest.raises(cordon.ConcurrencyError):
            cordon.run("")
        return True

    cordon.set_max_workers(1)
    try:
        assert run("return await nested()", host_functions={"nested": nested}).value
        assert run("return 1").value == 1
    finally:
        cordon.set_max_workers()


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"source": None}, ValueError, "source or a continuation"),
        ({"source": 1}, TypeError, "source must be a str"),
        ({"source_type": "script"}, ValueError, "source_type"),
        ({"limits": {"timeout_ms": 1}}, TypeError, "cordon.Limits"),
        ({"limits": Limits(timeout_ms=0)}, ValueError, "timeoutMs must be from 1"),
        ({"limits": Limits(timeout_ms=1.5)}, ValueError, "timeoutMs must be from 1"),
        ({"limits": Limits(timeout_ms=-1)}, ValueError, "timeoutMs must be from 1"),
        ({"host_functions": {"t": {"a": 1}}}, TypeError, "'t.a' is not callable"),
        ({"host_functions": {"t": {"": print}}}, ValueError, "no name"),
        ({"host_functions": {"JSON": print}}, ValueError, "Reserved"),
        ({"host_functions": {"a\0b": print}}, ValueError, "NUL"),
        ({"audience": "a\0b"}, ValueError, "NUL"),
        ({"secret": "short"}, ValueError, "32 bytes"),
        ({"store": "runs.db"}, TypeError, "cordon.Store"),
        ({"resolutions": [cordon.approve(None)]}, TypeError, "from an id"),
        ({"resolutions": [cordon.approve("1")]}, ValueError, "need a continuation"),
    ],
)
def test_a_wrong_argument_is_named(run, options, kind, message):
    with pytest.raises(kind, match=message):
        run(**{"source": "", **options})


def test_what_a_function_raises_is_never_printed_in_full(run):
    def fail(value):
        raise ValueError("bad", value)

    source = "let a = [1]; for (let i = 0; i < 60; i++) a = [a, a]; await fail(a).catch(() => {})"
    assert run(source, host_functions={"fail": fail}).calls[0].error.cause == "ValueError: bad"
