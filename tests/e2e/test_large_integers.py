"""An integer keeps its digits from one tool to the next, whatever the script does on the way."""

import json
import sys

import pytest
from conftest import ROOT, tag

ID = 1234567890123456789
ECHO = 'printf %s "$args"'


@pytest.mark.parametrize(
    ("text", "kind", "back"),
    [
        ("9007199254740991", "number", None),
        ("-9007199254740991", "number", None),
        # A double holds these two, but not all their neighbours.
        ("9007199254740992", "bigint", None),
        ("1152921504606846976", "bigint", None),
        ("-9007199254740993", "bigint", None),
        ("1" + "0" * 400, "bigint", None),
        ("9007199254740992.0", "number", None),
        ("-1e18", "number", "-1000000000000000000.0"),
        ("1e21", "number", "1e+21"),
        ("0.1234567890123456", "number", None),
    ],
)
def test_the_spelling_decides_the_type(cordon, text, kind, back):
    source = f"return [typeof input, typeof JSON.parse('{text}'), input]"
    done = cordon("run", "-e", source, f"--input={text}")
    assert done.stdout == f'["{kind}","{kind}",{back or text}]\n'


@pytest.mark.parametrize("schema", [{}, {"argumentsSchema": {"items": {"type": "integer"}}}])
def test_an_id_reaches_a_command_and_an_http_tool(cordon, receiver, schema):
    cordon.tools["post"] = {"url": receiver.url, **schema}
    cordon.tool("order", f"echo '{{\"id\": {ID}}}'")
    cordon.tool("refund", approval=True, **schema)
    paused = cordon.run("const {id} = await order(); return await post(await refund(id))")
    assert paused["interruptions"][0]["arguments"] == [ID]
    assert cordon.resume(paused, "--approve", "all")["value"] == [ID]
    assert cordon.calls_made() == ["order[]", f"refund[{ID}]"]
    assert [seen.body.decode() for seen in receiver.seen] == [f"[{ID}]\n"]


def test_an_id_reaches_an_mcp_server_and_comes_back(sanitized):
    script = str(ROOT / "tests/support/mcp_server.py")
    server = {"command": sys.executable, "args": ["-S", script], "autoApprove": ["do_*"]}
    sanitized.write("mcp.json", json.dumps({"mcpServers": {"notes": server}}))
    source = "return await notes.do_answer({content: [], structuredContent: {id: input}})"
    assert sanitized.value(source, "--input", str(ID), "--tools", "mcp.json") == {"id": ID}


def test_a_resolution_is_exact(sanitized):
    sanitized.tool("ask", 'echo "${CORDON_RESOLUTION:-0}"; [ "$CORDON_RESOLUTION" ] || exit 75')
    paused = sanitized.run("return (await ask()) + 1n")
    answer = f"{paused['interruptions'][0]['id']}={ID}"
    assert sanitized.resume(paused, "--resolve", answer)["value"] == ID + 1


@pytest.mark.parametrize(
    ("rule", "wrong"),
    [
        ({"minimum": ID}, ID - 1),
        ({"maximum": ID}, ID + 1),
        ({"exclusiveMinimum": ID - 1}, ID - 1),
        ({"enum": [1, ID]}, ID + 1),
        ({"const": ID}, ID - 1),
        ({"multipleOf": 3}, ID + 1),
    ],
)
def test_a_schema_tells_an_id_from_its_neighbour(sanitized, rule, wrong):
    sanitized.tool("pay", inputSchema={"type": "integer", **rule})
    source = f"return [await pay({ID}n), await pay({wrong}n).catch((error) => error.name)]"
    assert sanitized.value(source) == [ID, "TypeError"]
    assert sanitized.calls_made() == [f"pay[{ID}]"]


def test_only_a_tool_with_a_schema_gets_bare_digits_for_every_integer(cordon):
    cordon.tool("typed", ECHO, argumentsSchema={"items": {"type": "integer"}})
    cordon.tool("untyped", ECHO)
    source = "await typed(5n, 1e18); return (await untyped(5n, 1e18)).map((it) => typeof it)"
    assert cordon.value(source) == ["bigint", "number"]
    assert cordon.calls_made() == [
        "typed[5,1000000000000000000]",
        'untyped[{"$cordon":["bigint","5"]},1000000000000000000.0]',
    ]


def test_an_id_can_be_logged(cordon):
    source = 'console.log(input, [input], `${input}`); console.log("%j %d", {id: input}, input)'
    logs = cordon.run(source, "--input", str(ID))["logs"]
    assert [log["text"] for log in logs] == [f"{ID}n [ {ID}n ] {ID}", f'{{"id":{ID}}} {ID}n']


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("JSON.stringify(input)", f"{ID}"),
        ("JSON.stringify({é: [-input, Object(1n), 1e18]})", f'{{"é":[-{ID},1,{10**18}.0]}}'),
        ("JSON.stringify({a: input, b: 1}, ['a'], 1)", f'{{\n "a": {ID}\n}}'),
        ("JSON.stringify([input], (_, v) => v)", f"[{ID}]"),
        ("JSON.stringify([input], (_, v) => typeof v === 'bigint' ? `${v}` : v)", f'["{ID}"]'),
        ("JSON.stringify([1n, {toJSON: () => JSON.stringify(2n, (_, v) => v)}, 3n])", '[1,"2",3]'),
        ("JSON.stringify({a: {toJSON: () => input}})", f'{{"a":{ID}}}'),
        ("(BigInt.prototype.toJSON ??= () => 'own', JSON.stringify([input]))", '["own"]'),
        ("JSON.parse(JSON.stringify({a: [input]}))", {"a": [ID]}),
        (r"""JSON.parse(`["\\\\", ${input}, "\\" ${input}"]`)""", ["\\", ID, f'" {ID}']),
        (
            "JSON.parse(`[0, ${input}]`, function (k, v) { return k === '0' ? this[1] + 1n : v })",
            [ID + 1, ID],
        ),
        ('JSON.parse(`{"a": ${input}, "b": 1}`, (k, v) => k === "b" ? undefined : v)', {"a": ID}),
    ],
)
def test_the_scripts_own_json_is_exact(cordon, source, expected):
    assert cordon.value(f"return {source}", "--input", str(ID)) == expected


@pytest.mark.parametrize("more", ["", ", null, 2", ", null, '\\t'", ", (_, v) => v", ", ['v']"])
def test_a_number_comes_back_from_json_as_the_same_number(cordon, more):
    source = f"""const numbers = [Number.MAX_SAFE_INTEGER, 1e20, 1e21, 1e21 - 2 ** 17];
        for (let power = 50; power < 75; power++) numbers.push(2 ** power, -1.1 * 2 ** power);
        const back = (value) => JSON.parse(JSON.stringify(value{more}));
        const isKept = (v) => back(v) === v && back({{v}}).v === v && back([Object(v)])[0] === v
            && back(["é€", input, v, input])[2] === v && back([v, input])[1] === input;
        return [numbers.length, numbers.filter((v) => !isKept(v))]"""
    assert cordon.value(source, "--input", str(ID)) == [54, []]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("2 ** 62", "4611686018427388000.0"),
        ("[2 ** 53 - 1, -(2 ** 53), 1e21]", "[9007199254740991,-9007199254740992.0,1e+21]"),
        ("0.12345678901234568", "0.12345678901234568"),
        ('{[2 ** 62]: `" ${2 ** 62}`}', r'{"4611686018427388000":"\" 4611686018427388000"}'),
        ("[`a ${2 ** 62}`], null, '\"'", '[\n""a 4611686018427388000"\n]'),
    ],
)
def test_only_a_large_whole_number_gains_a_fraction(cordon, arguments, text):
    assert cordon.value(f"return JSON.stringify({arguments})") == text


def test_digits_that_a_number_also_prints_are_still_an_exact_id(cordon):
    source = "return JSON.parse(String(2 ** 62)) === 4611686018427388000n"
    assert cordon.value(source) is True


def test_json_parse_finds_an_id_wherever_it_starts(cordon):
    source = """return Array.from({length: 40}, (_, gap) =>
        JSON.parse(`[${" ".repeat(gap)}0.123456789012345678,${" ".repeat(gap)}${input}]`)[1])"""
    assert cordon.value(source, "--input", str(2**53 + 1)) == [2**53 + 1] * 40


@pytest.mark.parametrize("text", [f"{{{ID}: 1}}", f"[0{ID}]", f"[{ID}, x]", f'["{ID}'])
def test_bad_json_with_an_id_is_still_a_syntax_error(cordon, text):
    assert cordon.error("JSON.parse(input)", "--input", json.dumps(text))["name"] == "SyntaxError"


def test_a_reviver_that_makes_a_cycle_runs_out_of_stack(cordon):
    source = f"""try {{ JSON.parse("[{ID}, 0]", function () {{ this[1] = this }}) }}
        catch (error) {{ return error.message }}"""
    assert "stack" in cordon.value(source)


def test_a_huge_integer_is_a_tag_or_an_error_and_never_rounded(cordon):
    assert cordon.value("return [10n ** 4299n, 10n ** 4300n]") == [
        10**4299,
        tag("bigint", "1" + "0" * 4300),
    ]
    assert "too large" in cordon.error("JSON.parse('9'.repeat(3e6))")["message"]


def test_an_imported_json_file_is_exact(cordon):
    cordon.write("app/order.json", f'{{"id": {ID}}}')
    source = "return (await import('./order.json', {with: {type: 'json'}})).default.id"
    assert cordon.value(source, "--modules", "app") == ID


def test_a_result_that_the_script_cannot_hold_is_not_asked_for_again(cordon):
    cordon.tool("refund", "head -c 3000000 /dev/zero | tr '\\0' 9")
    source = "for (let i = 0; i < 3; i++) try { return await refund() } catch {}"
    assert cordon.error(source)["code"] == "RUN_SERIALIZATION_ERROR"
    assert cordon.calls_made() == ["refund[]"]


def test_a_schema_may_hold_an_integer_of_any_size(sanitized):
    sanitized.tool("pay", inputSchema={"type": "integer", "maximum": 2**64 - 1})
    source = "return [await pay(input), await pay(input + 1n).catch((error) => error.name)]"
    assert sanitized.value(source, "--input", str(2**64 - 1)) == [2**64 - 1, "TypeError"]
