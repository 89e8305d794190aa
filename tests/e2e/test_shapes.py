"""The shapes in which models send a script, besides the body of a function."""

import pytest
from conftest import tag

UNDEFINED = tag("undefined")
MAIN = "async function main() {\n  return await t.a(7)\n}\n"

# Each calls t.a(7) once, and has the value 7.
SHAPES = [
    "async () => {\n  return await t.a(7);\n}",
    "async () => t.a(7);",
    "// Refunds the order.\n(async (input) => { return await t.a(input.n) });\n",
    "x => t.a(x.n)",
    "async function () { return await t.a(7) }",
    "async function refund() { return await t.a(7) }",
    "const n = 7\nasync () => t.a(n)",
    "t.a(7)",
    "await t.a(7); // done",
    "const x = await t.a(7)\nx",
    "(async () => {\n  return await t.a(7);\n})();",
    "(async function () { return await t.a(7) }())",
    MAIN + "main()",
    MAIN + "await main();\n",
    MAIN + "main().catch(console.error);",
    MAIN + "main()\n  .then((n) => n)\n  .catch(() => 0)",
    MAIN,
    "'use strict';\nconst N = 7;\nconst main = async () => f();\nfunction f() { return t.a(N) }",
    "export default async function () { return await t.a(7) }",
    "export default async function run() { return await t.a(N) }\nconst N = 7",
    "export const n = 7\nexport default async () => t.a(n);",
    "export default await t.a(7)",
    MAIN + "export default main;",
    "export " + MAIN,
    "export async function refund() { return await t.a(7) }",
    "const n = seven(0)\nfunction seven() { return 7 }\nexport default () => t.a(seven(0) && n)",
    MAIN + "function again() { return main() }",
    "```js\rconst n = 7\rt.a(n)\r```\r",
    "export const n = 7\nexport const main = async () => t.a(n)\nawait main()",
    "```js\nreturn await t.a(7);\n```",
    "\ufeff\r\n```JavaScript title=a.js\r\n" + MAIN.replace("\n", "\r\n") + "main()\r\n```\r\n\r\n",
    "````\nconst s = '```'\nawait t.a(7)````",
    "```js\n#!/usr/bin/env node\nt.a(7)\n```",
    "~~~ js\nexport default () => t.a(7)\n~~~",
    "```ts\nconst n: number = 7;\nt.a(n)\n```",
    # Brackets and semicolons that only look like code.
    "const s = `}${`;${'}'}`}(`, r = /[/}]\\/;/; /* } */ if (r) /[{]/.test(s)\nt.a(14 / 2 / 1)",
]

TYPESCRIPT_SHAPES = [
    "async (): Promise<number> => { return (await t.a(7)) as number }",
    "async function (): Promise<number> { return t.a(7) }",
    "type L = Array<number>\nconst l: L = [7]\nt.a(l[0]!)",
    "async function main(): Promise<{ n: number }> { return t.a(7) }\ninterface I\n{ a: 1 }",
    "enum E { A = 7 }\nasync function main() { return t.a(E.A) }",
    "type L = Array<1>\nexport default async function (): Promise<{ a: 1 }> { return t.a(7) }",
    "export interface I { n: number }\nexport default (i: I) => t.a(i.n)",
]


def run_file(cordon, name, source, *flags):
    cordon.tool("t.a")
    return cordon.json("run", cordon.write(name, source), "--input", '{"n": 7}', *flags)


def assert_yields_seven(cordon, name, source):
    result = run_file(cordon, name, source)
    assert result.get("value") == 7, result
    assert cordon.calls_made() == ["t.a[7]"]


@pytest.mark.parametrize("name", ["a.js", "a.ts"])
@pytest.mark.parametrize("source", SHAPES)
def test_each_shape_yields_its_value(sanitized, name, source):
    # The comparison makes the TypeScript parser read it, and not the engine alone.
    if name == "a.ts" and "```" not in source and "~~~" not in source:
        source = "/* <T> */ " + source
    assert_yields_seven(sanitized, name, source)


@pytest.mark.parametrize("source", TYPESCRIPT_SHAPES)
def test_shapes_with_types(sanitized, source):
    assert_yields_seven(sanitized, "a.ts", source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("1 + 2", 3),
        ("{ a: 1 }", {"a": 1}),
        ('{ "a": await 1, if: [2], ...{ c: 3 } };', {"a": 1, "if": [2], "c": 3}),
        ("const a = 1, b = 2\n{ a, b }", {"a": 1, "b": 2}),
        ("{ a: 1 as number, b: [2] as Array<number> }", {"a": 1, "b": [2]}),
        ("export default { a: 1 }", {"a": 1}),
        ("const a = [1]; a.push(2); export default a", [1, 2]),
        ("if (input === undefined) return 'early'\n'late'", "early"),
        ("(() => 1), 2", 2),
    ],
)
def test_a_bare_value(sanitized, source, expected):
    assert sanitized.value(source) == expected


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        ("for (const n of [1, 2])\n  console.log(n)", "1 2"),
        ("for await (const n of [1, 2])\n  console.log(n)", "1 2"),
        ("let n = 0; while (n++ < 2)\n  [n].map(m => console.log(m))", "1 2"),
        ("for (const n of [1, 2]) if (!n) {} else\n  console.log(n)", "1 2"),
        ("for (const n of [1, 2]) console\n  .log(n)", "1 2"),
        ("let n = 0; do console.log(++n)\nwhile (n < 2)", "1 2"),
        ("again: for (const n of [1, 2]) console.log(n)", "1 2"),
        ("{ again: for (const n of [1, 2]) { console.log(n) } }", "1 2"),
        ("{ if (true) { console.log(1) } }", "1"),
        ("let a; a = 5", ""),
        ("setTimeout(() => {}, 1)", ""),
        ("function half(n) { console.log(n.x) }", ""),
        ("function a() { console.log(1) }\nfunction b() { console.log(2) }", ""),
        ("function main() { console.log(1) }\nconst done = main()", "1"),
        ("function main() { console.log(1) }\ntry { main() } finally {}", "1"),
        ("export default function main() { console.log(1) }\nmain()", "1"),
        ("function main() { console.log(1) }\nfunction go() { main() }\nconst done = go()", "1"),
        ("export default function f() { console.log(1) }\nfunction go() { f() }\ngo()", "1"),
        ("function go() { console.log(1) }\ngo()\nexport default async () => go()", "1"),
        ("function go(n) { console.log(n) }\ngo(1);\nasync () => { await go(1) }", "1"),
        ("function go(n) { console.log(n) }\ngo(1)\nexport default () => go(2)", "1 2"),
    ],
)
def test_other_endings_run_as_they_are_written(sanitized, source, printed):
    result = sanitized.run(source)
    assert result.get("value") == UNDEFINED, result
    assert " ".join(log["text"] for log in result["logs"]) == printed


@pytest.mark.parametrize(
    "source",
    [
        "const run = async () => { await t.a(7) }",
        "const ids = [7];\nasync function run() { await t.a(ids[0]) }",
        MAIN + "if (typeof require !== 'undefined' && require.main === module) main()",
    ],
)
def test_a_function_that_nothing_calls_gets_a_warning(sanitized, source):
    (log,) = run_file(sanitized, "a.js", source)["logs"]
    assert "only declares a function" in log["text"]
    assert run_file(sanitized, "a.js", source + "\nawait t.a(7);;")["logs"] == []


@pytest.mark.parametrize(
    ("value", "reason"), [("[() => {}]", "not serializable"), ("'x'.repeat(2e6)", "size limit")]
)
def test_only_a_value_that_was_asked_for_can_fail_the_run(sanitized, value, reason):
    result = sanitized.run(f"const f = async () => {value}; f()")
    assert result["value"] == UNDEFINED
    assert [(log["level"], reason in log["text"]) for log in result["logs"]] == [("warn", True)]
    for asked in (f"if (true) return {value}; 1", f"() => {value}", f"export default {value}"):
        assert sanitized.error(asked)["code"] == "RUN_SERIALIZATION_ERROR"


def test_a_closing_promise_that_never_settles_fails_only_if_it_is_awaited(sanitized):
    result = sanitized.run("new Promise(() => {})")
    assert result["value"] == UNDEFINED
    assert "never settled" in result["logs"][0]["text"]
    assert sanitized.error("await new Promise(() => {})")["code"] == "RUN_TIMEOUT"


@pytest.mark.parametrize(
    "source",
    [
        "const é = 1; null.boom",
        "async () => { await 1; null.boom }",
        "{ a: 1, b: null.boom }",
        "export default async () => null.boom",
        "export default function () { null.boom }",
        "```js\r\n\r\nconst a = 1; null.boom\r\n```",
        "enum E { A }; const a: E = E.A; ((n: number) => null.boom)(a)",
        "export default (n: number) => { enum E { A }; null.boom }",
    ],
)
def test_lines_and_columns_hold(sanitized, source):
    before = source[: source.index(".boom")].split("\n")
    place = f"run.js:{len(before)}:{len(before[-1]) + 1})"
    assert sanitized.error(source)["stack"].split("\n")[1].endswith(place)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("console.log(1)) + (2", ""),
        ("...[console.log(1)]", ""),
        ("```js\n}} console.log(1); {{\n```", "unmatched '}'"),
        ("export default 1 }} console.log(1); {{", ""),
        ("Here it is:\n```js\nconsole.log(1)\n```", "text comes before"),
        ("```js\nconsole.log(1)", "fence is not closed"),
        ("```js\nconsole.log(1)\n```\nThen:\n```js\nconsole.log(2)\n```", "one block of code"),
    ],
)
def test_a_shape_does_not_make_invalid_code_run(sanitized, source, message):
    result = sanitized.run(source, "--language", "js")
    assert result["error"]["name"] == "SyntaxError"
    assert message in result["error"]["message"]
    assert result["logs"] == []
