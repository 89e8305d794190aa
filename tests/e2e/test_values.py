import json
import sys

import pytest
from conftest import ROOT, tag


@pytest.mark.parametrize("seed", range(1, 7))
def test_random_values_round_trip(cordon, seed):
    # Through another language's parser, so the meaning cannot rest on our own spelling.
    rewrite = "import json, sys; print(json.dumps(json.load(sys.stdin)[0], indent=1))"
    tools = {
        "echo": {
            "command": [sys.executable, "-c", rewrite]
            if seed % 2
            else ["sh", "-c", "sed 's/^.//; s/.$//'"]
        }
    }
    cordon.write("echo.json", json.dumps({"tools": tools}))
    source = (ROOT / "tests/programs/round_trip.js").read_text() + "return await main(input)"
    assert cordon.value(source, "--input", str(seed), "--tools", "echo.json") == []


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("[0.1, 1e21, -0, 5e-324]", "[0.1,1e+21,-0.0,5e-324]"),
        ("'\\ud800é🧪'", '"\\ud800é🧪"'),
        ("JSON.parse('{\"__proto__\":1}')", '{"__proto__":1}'),
        ("({$cordon: ['undefined'], $ref: 1})", '{"$$cordon":["undefined"],"$ref":1}'),
        ("Object.create(null)", "{}"),
        ("[undefined, , , -1n]", [tag("undefined"), tag("holes", 2), tag("bigint", "-1")]),
        ("[NaN, new Date(0)]", [tag("number", "NaN"), tag("date", "1970-01-01T00:00:00.000Z")]),
        ("new Map([[/a/g, new Set([1])]])", tag("map", [tag("regexp", "a", "g"), tag("set", 1)])),
        (
            "Uint8Array.of(1, 2, 3).subarray(1)",
            tag("view", "Uint8Array", tag("bytes", "AQID"), 1, 2),
        ),
        ("new TypeError('m', {cause: 1})", tag("error", "TypeError", "m", {"cause": 1})),
        ("(a => [a, a])([])", [tag("shared", 0, []), tag("ref", 0)]),
    ],
)
def test_the_documented_spellings(cordon, source, text):
    if not isinstance(text, str):
        text = json.dumps(text, separators=(",", ":"))
    assert cordon("run", "-e", f"return {source}").stdout == text + "\n"
    assert cordon("run", "-e", "return input", "--input", text).stdout == text + "\n"


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("{a: [0, {f() {}}]}", "a function at result.a[1].f"),
        ("{'b c': Symbol()}", 'a symbol at result["b c"]'),
        ("{[Symbol()]: 1}", "a symbol as a key at result"),
        ("[new TextEncoder]", "an instance of TextEncoder at result[0]"),
        ("[new (class Order { key = Symbol() })]", "a symbol at result[0].key"),
        ("{toJSON() { return [this] }}", "nesting deeper than maxValueDepth"),
        ("new Map([[1, 1], [2, new WeakMap]])", "an instance of WeakMap at result.values()[1]"),
        ("new Error('', {cause: Promise.resolve()})", "an instance of Promise at result.cause"),
        ("[new Proxy(new Map, {})]", "an instance of Map at result[0]"),
        ("[new Proxy(() => 1, {})]", "a function at result[0]"),
        ("Object.create({inherited: 1})", "an object that is not plain at result"),
    ],
)
def test_anything_else_fails_with_its_path(cordon, source, complaint):
    error = cordon.error(f"return {source}")
    assert error["code"] == "RUN_SERIALIZATION_ERROR"
    assert complaint in error["message"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "[Object(1.5), Object('é'), Object(false), Object(2n)]",
            [1.5, "é", False, tag("bigint", "2")],
        ),
        ("new Proxy({a: 1}, {get: (_, key) => key === 'a' ? 2 : undefined})", {"a": 2}),
        ("new Proxy([1, , 3], {})", [1, tag("holes", 1), 3]),
        ("(function () { return arguments })('x')", {"0": "x"}),
        ("Object.assign(Object.create(Object.create(null)), {a: 1})", {"a": 1}),
        ("Object.create(Object.create(Error.prototype))", tag("error", "Error", "")),
    ],
)
def test_wrappers_cross_as_what_they_show(cordon, source, expected):
    assert cordon.value(f"return {source}") == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "new (class { #pin = 1; f = () => 1; id = 2; [Symbol()] = 3; get pin() { return 4 } })",
            {"id": 2},
        ),
        ("new (class extends class { toJSON() { return 'x' } } { pin = 1 })", "x"),
        ("{pin: 1, toJSON: () => ({at: new Date(NaN)})}", {"at": tag("date", None)}),
        ("{a: 1, toJSON() { return this }}", {"a": 1}),
        ("{toJSON: 1}", {"toJSON": 1}),
        ("(url => [url, url])(new URL('a:b'))", ["a:b", "a:b"]),
        ("new (class { self = this })", tag("shared", 0, {"self": tag("ref", 0)})),
    ],
)
def test_an_instance_crosses_as_its_json_form_or_its_public_fields(cordon, source, expected):
    assert cordon.value(f"return {source}") == expected


def test_a_to_json_that_throws_fails_the_run(cordon):
    assert cordon.error("return {toJSON() { throw new Error('mine') }}")["message"] == "mine"


BY_ID = json.dumps(tag("dict", [7, "a"], [3, "b"], [2**64, "c"]))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[input[7], input['3'], input[2n ** 64n], 7 in input]", ["a", "b", "c", True]),
        ("Object.entries(input)", [["3", "b"], ["7", "a"], [str(2**64), "c"]]),
        ("JSON.stringify(input)", f'{{"3":"b","7":"a","{2**64}":"c"}}'),
        ("[input.get(7), input.has(3), input.has('get'), input.size]", ["a", True, False, 3]),
        ("[...input]", [[7, "a"], [3, "b"], [2**64, "c"]]),
        ("[...input.keys(), ...input.values()]", [7, 3, 2**64, "a", "b", "c"]),
        ("(all => (input.forEach((v) => all.push(v)), all))([])", ["a", "b", "c"]),
        (
            "(input.delete(7), input.set(1, 'd').total = 2, input[3] = 'e', input)",
            tag("dict", [3, "e"], [2**64, "c"], [1, "d"], ["total", 2]),
        ),
        ("(input.clear(), input)", tag("dict")),
        (
            "(input.clear(), input.set(null, 1).set(false, 2).set(0.5, 3).set(null, 4))",
            tag("dict", [None, 4], [False, 2], [0.5, 3]),
        ),
        (
            "(input.clear(), input.set(NaN, 1).set(1e-7, 2).set(2 ** 53, 3).set(-0, 4))",
            tag("dict", [0, 4], ["NaN", 1], ["1e-7", 2], [2**53, 3]),
        ),
    ],
)
def test_a_dict_is_an_object_with_a_maps_methods(cordon, source, expected):
    assert cordon.value(f"return {source}", "--input", BY_ID) == expected


def test_a_tool_with_a_schema_gets_a_dict_as_an_object(cordon):
    cordon.tool("save", inputSchema={"required": ["7"]})
    assert cordon.value("return await save(input)", "--input", BY_ID) == {
        "7": "a",
        "3": "b",
        str(2**64): "c",
    }


def test_a_dicts_other_keys_keep_their_types_except_for_a_schema(cordon):
    given = tag("dict", [None, 1], [True, 2], [0.5, 3], ["7", 4])
    cordon.tool("save", inputSchema={"required": ["null"]})
    assert cordon.value("return [input, await save(input)]", "--input", json.dumps(given)) == [
        given,
        {"null": 1, "true": 2, "0.5": 3, "7": 4},
    ]


@pytest.mark.parametrize("trap", ["get", "ownKeys", "getPrototypeOf"])
def test_a_proxy_that_throws_fails_the_run(cordon, trap):
    source = f"return [new Proxy({{a: 1}}, {{{trap}() {{ throw new Error('trap') }}}})]"
    assert cordon.error(source)["message"] == "trap"


def test_an_error_brings_its_details_if_they_can_cross(cordon):
    def details(value):
        error = cordon.error(f"throw Object.assign(new Error('m'), {{details: {value}}})")
        assert error["message"] == "m"
        return error.get("details")

    assert details("{n: 1n}") == {"n": tag("bigint", "1")}
    assert details("'x'.repeat(16000)") == "x" * 16000
    assert details("'x'.repeat(17000)") is None
    assert details("{f() {}}") is None
    assert details("{get g() { throw 1 }}") is None


def test_bad_arguments_throw_before_anything_is_sent(cordon):
    cordon.tool("t.save")
    source = "try { t.save(1, {cb() {}}) } catch (e) { return [e.code, e.message] }"
    code, message = cordon.value(source)
    assert code == "RUN_SERIALIZATION_ERROR"
    assert "arguments[1].cb" in message
    assert cordon.effects() == []


def test_replaced_built_ins_do_not_reach_the_bridge(cordon):
    cordon.tool("t.echo")
    source = """
        const value = {a: new Map([[1, new Date(0)]]), b: [1]};
        JSON.stringify = Map.prototype.set = Map.prototype.forEach = Object.prototype.toJSON =
          Date.prototype.toISOString = () => { throw new Error('reached') };
        for (const key of ['a', '0'])
          Object.defineProperty(Object.prototype, key, {set() { throw new Error('reached') }});
        return await t.echo(value)"""
    expected = {"a": tag("map", [1, tag("date", "1970-01-01T00:00:00.000Z")]), "b": [1]}
    assert cordon.value(source) == expected


def test_a_getter_is_read_once(cordon):
    source = "let n = 0; const o = {get a() { return ++n }}; return [o, o]"
    assert cordon.value(source) == [tag("shared", 0, {"a": 1}), tag("ref", 0)]
