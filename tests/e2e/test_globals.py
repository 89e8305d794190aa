"""The web's globals, the console, and what a script hears about all that it lacks."""

import json
import re

import pytest


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "new URL('../x?q=é#h', 'https://münchen.de:443/a/b/').href",
            "https://xn--mnchen-3ya.de/a/x?q=%C3%A9#h",
        ),
        (
            "(u => (u.searchParams.append('b', 'c d'), JSON.stringify(u)))(new URL('x:?a=1'))",
            '"x:?a=1&b=c+d"',
        ),
        ("[URL.canParse('nope'), URL.parse('nope'), URL.name]", [False, None, "URL"]),
        ("[...new TextEncoder().encode('é\\ud800')]", [195, 169, 239, 191, 189]),
        ("new TextDecoder().decode(new Uint8Array([239, 187, 191, 195, 169, 255]))", "é\ufffd"),
        ("new TextDecoder('latin1').decode(new Uint8Array([233, 128]))", "é€"),
        ("new TextDecoder('shift_jis').decode(new Uint8Array([130, 160]))", "あ"),
        ("[btoa('hé'), atob('aO k=')]", ["aOk=", "hé"]),
        (
            "(a => (a.a = a, a = structuredClone(a),"
            " [a.a === a, a.m.get(1).getTime(), a.e instanceof RangeError]))"
            "({m: new Map([[1, new Date(5)]]), e: new RangeError()})",
            [True, 5, True],
        ),
        (
            "(b => [structuredClone(b, {transfer: [b]}).byteLength, b.detached])"
            "(new ArrayBuffer(4))",
            [4, True],
        ),
        (
            "structuredClone([new (class { x = 1; [Symbol.toStringTag] = 'Money' })(),"
            " {[Symbol.toStringTag]: 'Map'}])",
            [{"x": 1}, {}],
        ),
        (
            "[() => new URL('x'), () => new URL('a:b').href = 'y']"
            ".map(f => { try { f() } catch (e) { return e.code + ' ' + e.input } })",
            ["ERR_INVALID_URL x", "ERR_INVALID_URL y"],
        ),
        (
            "(u => [(u.searchParams.append('a', '!~*é %20'), u.search),"
            " (u.searchParams.append('b', 1), u.search = 'c=2', u.href),"
            " (u.searchParams.delete('c'), u.href)])(new URL('x:y'))",
            ["?a=%21%7E*%C3%A9+%2520", "x:y?c=2", "x:y"],
        ),
        (
            "['YQ', ' Y Q = = ', 'YR==', 'YQ=', 'Y', 'YQ==a', '-_8=']"
            ".map(s => { try { return atob(s) } catch (e) { return e.code } })",
            ["a", "a", "a", 5, 5, 5, 5],
        ),
        (
            "(a => [a.setFromBase64('-_8AAAAA', {alphabet: 'base64url'}), a.toHex(),"
            " a.toBase64(), a.toBase64({omitPadding: true})])(new Uint8Array(6).subarray(1, 5))",
            [{"read": 4, "written": 3}, "fbff0000", "+/8AAA==", "+/8AAA"],
        ),
        ("/(?<a>x)|(?<a>y)/.exec('y').groups.a", "y"),
        ("[...new Set([1, 2]).symmetricDifference(new Set([2, 3]))]", [1, 3]),
        ("(c => (c.abort(7), AbortSignal.any([c.signal]).reason))(new AbortController())", 7),
    ],
)
def test_answers(cordon, source, expected):
    assert cordon.value(f"return {source}") == expected


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("new URL('nope')", "TypeError"),
        ("new TextDecoder('utf-8', {fatal: true}).decode(new Uint8Array([255]))", "TypeError"),
        ("btoa('€')", "InvalidCharacterError"),
        ("structuredClone({f() {}})", "DataCloneError"),
        ("structuredClone(new URL('x:y'))", "DataCloneError"),
        ("Uint8Array.fromBase64('YR==', {lastChunkHandling: 'strict'})", "SyntaxError"),
        ("Uint8Array.fromHex('0g')", "SyntaxError"),
        ("AbortSignal.abort().throwIfAborted()", "AbortError"),
        ("crypto.getRandomValues(new Uint8Array(65537))", "QuotaExceededError"),
        ("crypto.getRandomValues(new Float32Array(1))", "TypeMismatchError"),
        ("/(?<a>x)(?<a>y)/", "SyntaxError"),
    ],
)
def test_refusals(cordon, source, name):
    assert cordon.error(source)["name"] == name


def test_a_global_loads_whatever_a_script_has_replaced(cordon):
    source = """globalThis.TextDecoder = globalThis.TextEncoder = null;
                return new URL('x:?a=%C3%A9').searchParams.get('a')"""
    assert cordon.value(source) == "é"


FIRST_USES = """[new URL('x:?a=1').searchParams.get('a'), structuredClone([2])[0],
                 new TextEncoder().encode('abc').length, [4].values().take(1).toArray()[0]]"""


@pytest.mark.parametrize(
    "source",
    [
        f"Object.prototype.foo = 1; const all = {FIRST_USES}; return all.foo === 1 && all",
        f"return (function f() {{ try {{ return f() }} catch {{ return {FIRST_USES} }} }})()",
        f"""const {{defineProperty}} = Object;
            Object.defineProperty = null;
            try {{ URL; return }} catch {{}}
            Object.defineProperty = defineProperty;
            return {FIRST_USES}""",
    ],
    ids=["an addition to Object.prototype", "a full stack", "a failed load"],
)
def test_a_global_loads_after(cordon, source):
    assert cordon.value(source) == ["1", 2, 3, 4]


def test_an_array_follows_its_buffers_size(cordon):
    source = """
        const buffer = new ArrayBuffer(4096, {maxByteLength: 8192}), array = new Uint8Array(buffer);
        buffer.resize(2);
        crypto.getRandomValues(array).fill(0);
        const shrunk = [array.setFromHex('010203').written, array.toHex(), array.toLocaleString()];
        buffer.resize(3);
        return [...shrunk, (await echo(array)).length, structuredClone(buffer).maxByteLength,
                buffer.transfer().resizable, array.length]"""
    cordon.tool("echo")
    assert cordon.value(source) == [2, "0102", "1,2", 3, 8192, True, 0]


def test_large_texts_fit_the_default_limits(release):
    source = """
        const url = new URL('x:y');
        for (let i = 0; i < 10000; i++) url.searchParams.append('id', 1);
        return [btoa('a'.repeat(3e6)).length, atob('YWFh'.repeat(1e6)).length,
                new Uint8Array(3e6).toBase64().length, new Uint8Array(3e6).toHex().length,
                new TextDecoder().decode(new Uint8Array(2e6).fill(97)).length,
                `${new URLSearchParams('a=' + 'b'.repeat(1e6))}`.length, url.search.length]"""
    assert release.value(source) == [4e6, 3e6, 4e6, 6e6, 2e6, 1e6 + 2, 5e4]


def test_a_signal_calls_its_listeners_once_and_in_order(cordon):
    source = """
        const seen = [], start = performance.now(), signal = AbortSignal.timeout(20);
        const removed = () => seen.push('removed');
        signal.addEventListener('abort', (event) => seen.push(event.target.reason.name));
        signal.addEventListener('abort', removed);
        signal.addEventListener('abort', () => signal.addEventListener('abort', removed));
        signal.onabort = (event) => seen.push(event.type);
        signal.removeEventListener('abort', removed);
        await new Promise((done) => signal.addEventListener('abort', done));
        return [seen, performance.now() - start >= 19]"""
    assert cordon.value(source) == [["TimeoutError", "abort"], True]


def test_the_clock_cannot_time_a_computation(cordon):
    source = """const start = performance.now();
                for (let i = 0; i < 3e6; i++);
                return performance.now() - start"""
    assert cordon.value(source) == 1


def test_chance_differs_between_runs_and_not_on_a_replay(cordon):
    cordon.tool("ask", approval=True)
    source = """
        const draw = () => [crypto.randomUUID(), ...crypto.getRandomValues(new Uint32Array(40))];
        const first = [draw(), performance.now()];
        await ask(first);
        return [first, draw()]"""
    one, other = cordon.run(source), cordon.run(source)
    (shown,) = one["interruptions"][0]["arguments"]
    replayed, later = cordon.resume(one, "--approve", "all")["value"]
    assert replayed == shown
    assert re.fullmatch(r"\w{8}-\w{4}-4\w{3}-[89ab]\w{3}-\w{12}", later[0])
    assert len({*shown[0], *later, *other["interruptions"][0]["arguments"][0][0]}) > 120


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        (
            "log('%s: %d, %i, %f %o %j %%%c', 'a', '2', 3.9, '.5', [1], {a: 1}, '', 7n)",
            ['a: 2, 3, 0.5 [ 1 ] {"a":1} % 7n'],
        ),
        ("log('100%', '%s')", ["100% %s"]),
        (
            "log(new Set([new Map([['a', -0]])]), new URL('x:y'))",
            ["Set(1) { Map(1) { 'a' => -0 } } URL { href: 'x:y' }"],
        ),
        (
            "group('a'); console.info('b\\nc'); console.groupEnd(); console.debug('d')",
            ["a", "  b\n  c", "d"],
        ),
        (
            "clear(); const m = new Map([['z', 0], ['a', 1]]), it = m.entries();"
            "it.next(); m.delete('z'); console.log(it, new Set([1]).values(), [].keys());"
            "console.log(...it, it)",
            [
                "[Map Entries] { [ 'a', 1 ] } [Set Iterator] { 1 } Object [Array Iterator] {}",
                "[ 'a', 1 ] [Map Entries] {}",
            ],
        ),
        (
            "log([new (class MyError extends Error {})('x'), new (class Foo extends URIError {})])",
            ["[ [MyError: x], [Foo [URIError]] ]"],
        ),
        (
            "dir([[[[[[[1]]]]]]], {depth: null}); console.dir({a: {b: 1}}, {depth: 0})",
            ["[ [ [ [ [ [ [ 1 ] ] ] ] ] ] ]", "{ a: [Object] }"],
        ),
        ("assert(1, 'fine'); console.assert(0, 'no %d', 1)", ["Assertion failed: no 1"]),
        (
            "time('t'); console.timeEnd('t'); console.count(); console.count()",
            ["t: 1ms", "default: 1", "default: 2"],
        ),
        (
            "table([{a: 1}, {a: 22, b: 'x'}])",
            [
                "┌─────────┬────┬─────┐\n"
                "│ (index) │ a  │ b   │\n"
                "├─────────┼────┼─────┤\n"
                "│ 0       │ 1  │     │\n"
                "│ 1       │ 22 │ 'x' │\n"
                "└─────────┴────┴─────┘"
            ],
        ),
    ],
)
def test_the_console(cordon, source, lines):
    assert [log["text"] for log in cordon.run(f"console.{source}")["logs"]] == lines


def test_a_table_says_when_it_leaves_columns_out(cordon):
    logs = cordon.run("for (const n of [256, 257]) console.table([Array(n).fill(0)])")["logs"]
    whole, cut = (log["text"] for log in logs)
    assert "│ 255 │" in whole and cut == whole + "\n... more columns"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("await fetch('https://example.com')", "unavailable"),
        ("require('fs')", "unavailable"),
        ("process.env.HOME", "unavailable"),
        ("import fs from 'node:fs'", "unavailable"),
        ("import { type A, b } from 'c'; const d: A = b", "unavailable"),
        ("await import('lodash')", "unavailable"),
        ("await globalThis.fetch('x')", "globalThis.fetch is unavailable"),
        ("const a: string = 'é'; new Intl.Locale(a)", "Intl.Locale is unavailable"),
        ("await crypto.subtle.digest('SHA-256')", "has only randomUUID"),
        ("performance.mark('a')", "has only now"),
        ("new Blob([])", "unavailable"),
        ("await tools.search('a')", "'tools' is not defined."),
        ("await order.list()", "Did you mean orders?"),
        ("await orders.lst()", "Did you mean orders.list?"),
        ("await orders.Refund()", "Did you mean orders.refund?"),
    ],
)
def test_an_error_says_what_there_is(cordon, source, words):
    cordon.tool("orders.list")
    cordon.tool("orders.refund")
    message = cordon.error(source)["message"]
    assert words in message and message.endswith(": orders.list, orders.refund")


def test_no_guess_is_made_from_afar(cordon):
    cordon.tool("orders.list")
    assert "mean" not in cordon.error("await orders.cancelEverything()")["message"]
    assert cordon.error("total + 1")["message"] == "'total' is not defined"


def test_a_failed_call_is_named_and_probes_stay_true(cordon):
    source = """const row = {};
        return [() => row.total(), () => [1].map(row.f), () => row.a.b]
          .map(f => { try { f() } catch (e) { return e.message } })
          .concat(typeof Intl.Locale, typeof crypto.subtle, typeof Blob, 'fetch' in globalThis)"""
    assert cordon.value(source) == [
        "row.total is not a function",
        "not a function",
        "cannot read property 'b' of undefined",
        *["undefined"] * 3,
        False,
    ]


def test_a_host_function_can_take_a_missing_or_a_web_name(cordon):
    cordon.tool("fetch")
    cordon.tool("URL.shorten")
    assert cordon.value("return [await fetch(1), await URL.shorten(2)]") == [1, 2]


def test_json_can_be_imported(cordon):
    cordon.write("app/rates.json", "\ufeff" + json.dumps({"é": 2}) + "\r\n")
    source = "return (await import('./rates.json', {with: {type: 'json'}})).default"
    assert cordon.value(source, "--modules", "app") == {"é": 2}
