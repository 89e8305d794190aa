"""Each limit, just inside and just outside."""

import json

import pytest


@pytest.mark.parametrize(
    "source",
    [
        "for (;;) try { for (;;); } catch {}",
        "/^(a+)+$/.test('a'.repeat(60) + '!')",
        "Array.prototype.indexOf.call({length: 2 ** 53 - 1}, 1)",
        "for (;;) await null",
        "await new Promise(done => setTimeout(done, 1e8))",
        "return {get a() { for (;;); }}",
        "throw {get message() { for (;;); }}",
    ],
)
def test_wall_time(cordon, source):
    result = cordon.run("console.log('started');" + source, "--timeout", "700ms")
    assert result["error"]["code"] == "RUN_TIMEOUT"
    assert "700ms" in result["error"]["message"]
    assert result["logs"] == [{"level": "log", "text": "started"}]


def test_cpu_time_leaves_waiting_out(cordon):
    error = cordon.error("for (;;);", "--cpu-time", "200ms")
    assert error["code"] == "RUN_CPU_LIMIT" and "CPU time" in error["message"]
    busy = cordon.error("for (;;);", "--cpu-time", "60s", "--timeout", "200ms")
    assert busy["code"] == "RUN_TIMEOUT"
    sleeper = "return await new Promise(done => setTimeout(done, 500, 1))"
    assert cordon.value(sleeper, "--cpu-time", "200ms") == 1


def test_the_server_tells_the_two_limits_on_time_apart(serve):
    server = serve()
    for limit, code in [("cpuTimeMs", "RUN_CPU_LIMIT"), ("timeoutMs", "RUN_TIMEOUT")]:
        assert server.run("for (;;);", limits={limit: 50})["error"]["code"] == code


@pytest.mark.parametrize(
    "source",
    [
        "const a = []; for (;;) a.push({n: a.length})",
        "for (;;) try { new ArrayBuffer(2e9) } catch {}",
        "try { 'x'.repeat(2 ** 29) } catch { return 'caught' }",
        "const m = new Map; for (let i = 0; ; i++) m.set(i, `${i}`)",
        "for (;;) setTimeout(() => {}, 1e6)",
        "for (;;) t.never('x'.repeat(1e4))",
    ],
)
def test_memory(cordon, source):
    cordon.tool("t.never")
    assert cordon.error(source, "--memory", "16M")["code"] == "RUN_MEMORY_LIMIT"


def test_memory_that_fits_is_given(cordon):
    source = "return new Uint8Array(input * 2 ** 20).fill(1).length / 2 ** 20"
    assert cordon.value(source, "--input", "63") == 63
    assert cordon.error(source, "--input", "64")["code"] == "RUN_MEMORY_LIMIT"
    assert cordon.value(source, "--input", "200", "--memory", "201M") == 200


def test_garbage_does_not_count(cordon):
    source = """
        const live = new Uint8Array(13 * 2 ** 20);
        for (let i = 0; i < 2e5; i++) { const cycle = {}; cycle.self = cycle }
        return live[0]"""
    assert cordon.value(source, "--memory", "16M") == 0


def test_cleared_timers_do_not_count(release):
    source = """
        const kept = new Promise(done => setTimeout(done, 1, 'kept')), f = () => {};
        for (let i = 0; i < 1e6; i++) clearTimeout(setTimeout(f, 1));
        return await kept"""
    assert release.value(source, "--memory", "1M", "--limit", "maxStackSizeBytes=1M") == "kept"


def test_stack(cordon):
    plain = "const f = n => n ? 1 + f(n - 1) : 0; return f(input)"
    assert cordon.value(plain, "--input", "5000") == 5000
    through_native = "const f = n => n ? [n - 1].map(f)[0] + 1 : 0; return f(5000)"
    assert cordon.value(through_native) == 5000
    assert cordon.value(plain, "--input", "30000", "--limit", "maxStackSizeBytes=1G") == 30000
    small = cordon.error(plain, "--input", "5000", "--limit", "maxStackSizeBytes=1M")
    assert small["message"] == "stack overflow"


@pytest.mark.parametrize(
    "source",
    [
        "(function f() { f() })()",
        "JSON.parse('['.repeat(1e6))",
        "const o = {get a() { return t.echo(o) }}; t.echo(o)",
        "let p = {}; for (let i = 0; i < 2e5; i++) p = new Proxy(p, {}); p.x",
    ],
)
def test_an_overflow_can_be_caught(cordon, source):
    cordon.tool("t.echo")
    assert "stack overflow" in cordon.value(f"try {{ {source} }} catch (e) {{ return e.message }}")


@pytest.mark.parametrize("annotation", ["", ": any"])
def test_deeply_nested_source_is_refused(cordon, annotation):
    error = cordon.error(f"let a{annotation} = " + "[" * 120000 + "]" * 120000)
    assert error["code"] in ("RUN_USER_SOURCE_ERROR", "RUN_MEMORY_LIMIT")


def test_source_size(cordon):
    assert cordon.value("return 1".ljust(256 * 1024)) == 1
    assert cordon.error("return 1".ljust(256 * 1024 + 1))["code"] == "RUN_SOURCE_TOO_LARGE"
    assert cordon.json("run", "/dev/zero")["error"]["code"] == "RUN_SOURCE_TOO_LARGE"


def test_the_largest_typescript_source_fits_the_default_memory(cordon):
    line = "total += ((row: { n: number }): number => row.n as number)({ n: 1 });\n"
    count = 256 * 1024 // len(line) - 1
    assert cordon.value(f"let total = 0;\n{line * count}return total") == count


def test_result_size(cordon):
    source = "return 'x'.repeat(input)"
    assert len(cordon.value(source, "--input", str(2**20 - 2))) == 2**20 - 2
    error = cordon.error(source, "--input", str(2**20 - 1))
    assert error["code"] == "RUN_SERIALIZATION_ERROR"
    assert "maxResultBytes" in error["message"]


def test_value_depth(cordon):
    source = "let v = 0; for (let i = 0; i < input; i++) v = [v]; return v"
    assert cordon("run", "-e", source, "--input", "1000").stdout.count("[") == 1000
    assert "maxValueDepth" in cordon.error(source, "--input", "1001")["message"]
    deepest = "[" * 2000 + "]" * 2000
    flags = ["--limit", "maxValueDepth=2000", "--limit", "maxStackSizeBytes=1"]
    assert cordon("run", "-e", "return input", "--input", deepest, *flags).stdout == deepest + "\n"
    assert "maxValueDepth" in cordon.refusal("run", "-e", "", "--input", deepest)


def test_console_size(cordon):
    flags = ["--limit", "maxConsoleOutputBytes=10"]
    exact = cordon.run("console.log('1234'); console.log('1234')", *flags)
    assert "logsTruncated" not in exact
    result = cordon.run("for (let i = 0; i < 1e5; i++) console.log('ééé'); return 1", *flags)
    assert (result["value"], result["logsTruncated"]) == (1, True)
    assert [log["text"] for log in result["logs"]] == ["ééé", "é"]


def test_argument_size(cordon):
    cordon.tool("t.save", "echo 1")
    source = "return await t.save('x'.repeat(input)).catch(e => e.message)"
    assert "maxHostFunctionArgumentsBytes" in cordon.value(source, "--input", str(2**20 - 3))
    assert cordon.effects() == []
    assert cordon.value(source, "--input", str(2**20 - 4)) == 1


def test_output_size(cordon):
    cordon.write("big.json", json.dumps("x" * (4 * 2**20 - 2)))
    cordon.tool("t.big", "cat big.json")
    cordon.tool("t.endless", "yes")
    assert cordon.value("return (await t.big()).length") == 4 * 2**20 - 2
    assert "maxHostFunctionOutputBytes" in cordon.cause_of_loss("await t.endless()")


def test_call_count(cordon):
    cordon.tool("t.a", "true")
    source = "for (let i = 0; i < input; i++) await t.a().catch(() => {})"
    flags = ["--limit", "maxBridgeRequests=3"]
    assert cordon.run(source, "--input", "3", *flags)["status"] == "completed"
    result = cordon.run(source, "--input", "4", *flags)
    assert result["error"]["code"] == "RUN_BRIDGE_LIMIT"
    assert [call["status"] for call in result["calls"]] == ["fulfilled"] * 3
    assert len(cordon.effects()) == 6


def test_timer_firings(cordon):
    source = "for (let i = 0; i < input; i++) await new Promise(done => setTimeout(done))"
    flags = ["--limit", "maxContinuationBytes=1280"]
    assert cordon.run(source, "--input", "10", *flags)["status"] == "completed"
    assert cordon.error(source, "--input", "11", *flags)["code"] == "RUN_BRIDGE_LIMIT"


def test_limits_last_across_a_pause(cordon):
    cordon.tool("t.ask", approval=True)
    paused = cordon.run("await t.ask(new Uint8Array(1e8).length)", "--memory", "128M")
    assert cordon.resume(paused, "--approve", "all")["status"] == "completed"
