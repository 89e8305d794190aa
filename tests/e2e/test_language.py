import json
import re

import pytest
from conftest import ROOT, tag

CASES = sorted((ROOT / "tests" / "cases").glob("*.[jt]s"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_ordinary_programs_agree_with_node(cordon, case):
    result = cordon.json("run", case)
    assert result.get("value") == json.loads(case.with_suffix(".json").read_text()), result


@pytest.mark.parametrize("name", ["a.js", "a.ts", "a"])
@pytest.mark.parametrize(
    "source",
    [
        "\ufeffreturn `é\n`",
        "\r\n\r\nreturn `é\r\n`\r\n",
        "\ufeff#!/usr/bin/env cordon\r\nreturn `é\n`",
        "return `é\n` // no newline follows",
    ],
)
def test_sources_as_people_save_them(cordon, name, source):
    assert cordon.json("run", cordon.write(name, source))["value"] == "é\n"


def test_the_body_of_an_async_function(cordon):
    assert cordon.value("return await Promise.resolve(input.a)", "--input", '{"a":[1]}') == [1]
    assert cordon.value("return input") == tag("undefined")
    assert cordon.value("") == tag("undefined")
    assert cordon.value("'use strict'; return (function () { return !this })()") is True
    assert cordon.value("var f; return f(); function f() { return 1 }") == 1


@pytest.mark.parametrize("language", [[], ["--language", "js"], ["--language", "ts"]])
@pytest.mark.parametrize(
    "source",
    [
        "}); console.log('out'); (async function () {",
        "}, console.log('out'), async function () {",
        "} console.log('out'); {",
        "}} console.log('out'); {{",
        "}} function __cordon() { console.log('out') } {{",
        "} async function __cordon() { console.log('out')",
        "console.log('out') }} /*",
        "console.log('out'); let a; let a",
        "console.log('out'); const x: = 1",
    ],
)
def test_invalid_code_never_runs(cordon, source, language):
    result = cordon.run(source, *language)
    assert result["error"]["code"] == "RUN_USER_SOURCE_ERROR"
    assert result["error"]["name"] == "SyntaxError"
    assert result["logs"] == []


def test_the_name_or_the_option_decides_the_language(cordon):
    both = "const f = x => 'call', T = 1; return f<T>(0)"
    assert cordon.json("run", cordon.write("a.ts", both))["value"] == "call"
    assert cordon.json("run", cordon.write("a.js", both))["value"] is False
    assert cordon.value(both) == "call"
    assert cordon.value(both, "--language", "js") is False

    typed = "const n: number = 1; return n"
    assert cordon.json("run", cordon.write("b.js", typed))["error"]["name"] == "SyntaxError"
    assert cordon.json("run", "b.js", "--language", "ts")["value"] == 1

    only_javascript = "return 1 < 2 && 2 > 1 ?.5 : 0"
    assert cordon.value(only_javascript) == 0.5


def test_enums_and_parameter_properties(cordon):
    source = """
        enum Size { S = 1, M, L = M * 2 }
        class Box { constructor(private readonly size: Size, public n = 2) {} }
        return [Size.L, Size[2], { ...new Box(Size.M) }]"""
    assert cordon.value(source) == [4, "M", {"size": 2, "n": 2}]


def test_a_stack_names_only_the_users_lines(cordon):
    source = (
        "enum E { A }; const check = (n: number): never => { throw new RangeError(`é${n}`) };\r\n"
        "interface Unused {\r\n  a: string }\r\n"
        "await null; [1].map((n: number) => check(n));\r\n"
    )
    error = cordon.json("run", cordon.write("dir/my job.ts", source))["error"]
    first, last = source.index("(`é") + 1, source.split("\n")[3]
    assert error["stack"].split("\n") == [
        "RangeError: é1",
        f"    at check (dir/my job.ts:1:{first})",
        f"    at <anonymous> (dir/my job.ts:4:{last.index('(n))') + 1})",
        f"    at <anonymous> (dir/my job.ts:4:{last.index('((n') + 1})",
    ]


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("let a = ;", "1:9"),
        ("let a = 1;\nlet b = ;", "2:9"),
        ("let a: number = 1;\n\nlet b = ;", "3:9"),
        ("if (true) {\n  return 1;", "2:12"),
    ],
)
def test_a_syntax_error_has_its_place(cordon, source, place):
    assert cordon.error(source)["stack"].endswith(f"\n    at run.js:{place}")


def test_a_stray_brace_is_named(cordon):
    assert "unmatched '}'" in cordon.error("if (true) {}}\nreturn 1")["message"]


def test_a_script_cannot_choose_its_code(cordon):
    forged = "throw Object.assign(new Error('x\\n    at fake.js:1:1'), {code: 'RUN_MEMORY_LIMIT'})"
    error = cordon.error(forged)
    assert error["code"] == "RUN_USER_SOURCE_ERROR"
    assert len(error["stack"].split("\n")) == 2
    assert cordon.error("throw {a: [1n]}")["message"] == "{ a: [ 1n ] }"
    assert cordon.error("throw new Proxy({}, {get() { throw 1 }})")["code"] == error["code"]


def test_nothing_reachable_turns_text_into_code(cordon):
    source = """
        const found = new Set([globalThis, async () => {}, function* () {}, async function* () {},
                               new Error, [].values(), (async function* () {})(),
                               import('x').catch(() => {})]);
        for (const object of found) {
          const parts = Reflect.ownKeys(object).flatMap(key =>
            Object.values(Object.getOwnPropertyDescriptor(object, key)));
          for (const part of [Object.getPrototypeOf(object), ...parts])
            if (Object(part) === part) found.add(part);
        }
        const compilers = [...found].filter(f => /Function$|^eval$/.test(
          Object.getOwnPropertyDescriptor(f, 'name')?.value));
        return [compilers.map(f => { try { f('1') } catch (e) { return e.message } }),
                typeof process, typeof require, typeof fetch, typeof eval, typeof Atomics,
                typeof std, typeof os, (() => {}) instanceof Function]"""
    refusals = ["Function constructor is not allowed"] * 4
    assert cordon.value(source) == [refusals, *["undefined"] * 7, True]


def test_no_host_function_can_hide_a_built_in(release):
    replaceable = re.compile(
        r"input|queueMicrotask|(set|clear)(Timeout|Interval)|URL\w*|Text\w+|Abort\w+"
        r"|DOMException|atob|btoa|structuredClone"
    )
    for name in release.value("return Object.getOwnPropertyNames(globalThis)"):
        release.write("one.json", json.dumps({"tools": {f"{name}.f": {"command": ["cat"]}}}))
        done = release("run", "-e", f"return await {name}.f(1)", "--tools", "one.json")
        is_replaceable = replaceable.fullmatch(name)
        assert done.stdout == "[1]\n" if is_replaceable else "JavaScript" in done.stderr, name


def test_timers_and_microtasks_keep_their_order(cordon):
    source = """
        const seen = [], start = Date.now();
        setTimeout(() => seen.push('late'), 30);
        clearTimeout(setTimeout(() => seen.push('cleared')));
        setTimeout((a, b) => seen.push(a + b), 0, 'fir', 'st');
        setTimeout(() => seen.push('second'));
        queueMicrotask(() => seen.push('micro'));
        await new Promise(done => setTimeout(done, 40));
        let ticks = 0;
        const interval = setInterval(() => ++ticks === 3 && clearInterval(interval), 1);
        while (ticks < 3) await new Promise(done => setTimeout(done, 1));
        await new Promise(done => setTimeout(done, 10));
        setTimeout(() => {}, 1e9);
        return [seen, ticks, Date.now() - start >= 50]"""
    assert cordon.value(source) == [["micro", "first", "second", "late"], 3, True]


def test_waiting_that_cannot_work_fails_at_once(cordon):
    assert "nothing can settle" in cordon.error("await new Promise(() => {})")["message"]
    assert "function" in cordon.error("setTimeout('1 + 1')")["message"]
    thrower = "setTimeout(() => { throw new Error('late') }); await new Promise(() => {})"
    assert cordon.error(thrower)["message"] == "late"


def test_hidden_errors_are_shown(cordon):
    assert "null" in cordon.error("await new Promise(async () => { await 1; null.x })")["message"]
    handled = "await Promise.reject(1).catch(() => {}); await new Promise(() => {})"
    assert cordon.error(handled)["code"] == "RUN_TIMEOUT"
    wrapped = cordon.error("throw new Error('outer', {cause: new TypeError('inner')})")
    assert wrapped["stack"].endswith("\nCaused by: TypeError: inner")


def test_the_clock_moves_and_is_in_utc(cordon):
    cordon.env["TZ"] = "Asia/Tokyo"
    source = "const t = Date.now(); while (Date.now() < t + 20); return new Date(0).getHours()"
    assert cordon.value(source) == 0


def test_readings_of_the_clock_differ_but_stay_near_the_truth(cordon):
    source = """
        const first = Date.now(), second = Date.now();
        for (let i = 0; i < 20000; i++) Date.now();
        return [second - first, Date.now() - first]"""
    assert cordon.value(source) == [1, 119]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[1, 2, 3, 4].values().filter(n => n > 1).map(n => n * 2).take(2).toArray()", [4, 6]),
        ("new Set([1, 2]).values().flatMap(n => [n, n]).drop(1).find(n => n > 1)", 2),
        (
            "(function* () { for (let n = 0; ; n++) yield n })().chunks(2).take(1).toArray()",
            [[0, 1]],
        ),
        ("[...Iterator.zip([[1, 2], Iterator.from('ab')])]", [[1, "a"], [2, "b"]]),
        ("Array.fromAsync([1, 2], n => process.echo(n))", [1, 2]),
        (
            "[Uint8Array.fromHex('6869').toBase64(), Uint8Array.fromBase64('aGk=').toHex()]",
            ["aGk=", "6869"],
        ),
        ("(o => (Error.captureStackTrace(o), o.stack.includes('run.js')))({})", True),
        (
            "(Iterator.from = 1, Iterator.prototype.map = 2, [Iterator.from, [].values().map])",
            [1, 2],
        ),
        (
            "(it => (it.take = 1, [Object.keys(it), typeof [].values().take]))([].values())",
            [["take"], "function"],
        ),
        (
            "(Iterator.zip, Reflect.ownKeys(globalThis).filter(k => k[0] === '_'))",
            [],
        ),
    ],
)
def test_built_ins_that_the_engine_lacks(cordon, source, expected):
    for probed in ("process", "document", "navigator", "Deno", "Bun"):
        cordon.tool(f"{probed}.echo")
    assert cordon.value(f"return {source}") == expected


def test_a_built_in_cannot_load_once_it_is_frozen(cordon):
    assert cordon.error("Object.freeze(Array); Array.fromAsync([])")["name"] == "TypeError"


def test_console_output_is_captured(cordon):
    result = cordon.run(
        "const o = {s: 'x', m: new Map([[1, [2n]]]), get g() { throw 1 }}; o.o = o;"
        "console.log('a', 1, null, o); console.error(new TypeError('t')); console.warn(); null.x"
    )
    assert result["logs"] == [
        {
            "level": "log",
            "text": "a 1 null <ref *1> { s: 'x', m: Map(1) { 1 => [ 2n ] }, g: [Getter],"
            " o: [Circular *1] }",
        },
        {"level": "error", "text": "TypeError: t\n    at <anonymous> (run.js:1:132)"},
        {"level": "warn", "text": ""},
    ]


def test_imports_stay_inside_their_folder(cordon):
    cordon.write("secret.js", "export default 'secret'")
    cordon.write("app/key.txt", "hunter2")
    cordon.write("app/lib/two.ts", "\ufeffexport const two: number = 2")
    (cordon.folder / "app/link.js").symlink_to("../secret.js")
    main = cordon.write("app/lib/main.ts", "import { two } from './two.ts'; console.log(two)")
    result = cordon.json("run", main, "--modules", "app", "--source-type", "module")
    assert result["logs"] == [{"level": "log", "text": "2"}]

    for path in ("../secret.js", "./link.js", cordon.folder / "secret.js"):
        assert "outside" in cordon.error(f"await import('{path}')", "--modules", "app")["message"]
    assert "ends in" in cordon.error("await import('./key.txt')", "--modules", "app")["message"]
