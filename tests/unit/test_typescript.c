#include "worker/typescript/strip.h"

#include <errno.h>
#include <quickjs.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#define auto_stripped auto_with(stripped_free)

struct example {
    const char *source;
    const char *expected;
};

/* Bodies of an async function, and the JSON of what they return. */
static const struct example programs[] = {
    /* Erasable syntax. */
    { "", "undefined" },
    { "let a: number = 1, b!: string; return a", "1" },
    { "function f<const T>(this: void, a?: T, ...r: T[]): a is T { return a } return f(2)", "2" },
    { "function f(a: 1): 1; function f(a: 2): 2; function f(a) { return a } return f(2)", "2" },
    { "const a = [1] as const satisfies readonly number[]; return <number>a![0]!", "1" },
    { "let a = 1; (a as any)++; a! += 1; [a as any] = [a + 1]; return a", "4" },
    { "const f = <T,>(x: T) => x, g = f<number>; return [g(1), f?.<2>(2)]", "[1,2]" },
    { "const t = s => s[0]; return t<{ a: 1; b: 2 }>`x`", "\"x\"" },
    { "return new Map<string, Array<number>>([['a', [1]]]).size", "1" },
    { "declare const a: 1; declare function f(): void; declare class C { m(): void }\n"
      "declare enum E { A } declare global { var g: 1 } return typeof a + typeof E",
      "\"undefinedundefined\"" },
    { "declare module 'a' {} declare module 'b'; return 1", "1" },
    { "namespace N { export type T = 1; export namespace M.O {} } return typeof N",
      "\"undefined\"" },
    { "type A<T> = T extends [infer U extends string] ? `a${U}` : { -readonly [K in T]?: 1 }\n"
      "let a: (A<1>[] | A<A<2>>['k'])[] = []; return a",
      "[]" },
    { "abstract class A<T> implements I<T> { abstract a: T; abstract f(): T; declare b: T;\n"
      "[k: string]: any; c?: T; private static readonly d = 1; protected g?(): void }\n"
      "class B extends A<A<1>> { override f() { return 1 } } return Object.keys(new B)",
      "[\"c\"]" },
    { "try { throw 1 } catch (e: unknown) { return e }", "1" },

    /* Names that the grammar takes for keywords. */
    { "interface P { title: string\nabstract: string\nin_stock: boolean }\n"
      "let abstract = 1, using = 2; abstract += using; return abstract",
      "3" },
    { "let f: (object: 1, any) => void; let\nx: 1 = 1; return x", "1" },
    { "class A { static\nreadonly x = 1 } return A.x", "1" },
    { "const a: [title: string, readonly?: boolean, ...new: 1[]] = ['a']; return a", "[\"a\"]" },

    /* Blanks that would join or split statements. */
    { "let a = 1\ntype T = 1\n[a] = [2]\nreturn a", "2" },
    { "let a = 1 as number\n[a] = [2]\nreturn a", "2" },
    { "let a = 1 satisfies number\n(() => a++)()\nreturn a", "2" },
    { "let a = 'a' as string\n`b`\nreturn a", "\"a\"" },
    { "if (false) type T = 1\nreturn 1", "1" },
    { "class A { a = 1\nprivate ['b'] = 2\npublic *c() {} } return new A", "{\"a\":1,\"b\":2}" },
    { "class A { get: 1\nf() { return 2 } } return new A().f()", "2" },
    { "const f = (a): {\né: 1\n} | É => a; return f(1)", "1" },
    { "return await (async <\nT\n>(a: T) => a)(1)", "1" },
    { "return (() => { return <T>\n(a: T) => a })()(1)", "1" },
    { "return <number>\n1 + 2", "3" },
    { "function* g() { yield <number>\n1 } return [...g()]", "[1]" },
    { "return (() => <T>{ a: 1 })()", "{\"a\":1}" },
    { "return [2 * 3 as number + 1, 1 + (2 as number) * 3, 1 as number < 2]", "[7,7,true]" },

    /* Type arguments or comparisons. */
    { "const [a, b, c, d] = [1, 2, 3, 4]; return [a < b || c > (d), a < b && c > (d)]",
      "[true,false]" },
    { "const [a, b] = [1, 2]; return [a < b, b > -1, a < b, b > [3]]", "[true,true,true,false]" },
    { "let i = 0; return [i++ < i, i > (2)]", "[true,false]" },
    { "const f = x => x; return [await f<1>(1), !f<1>(1), 1 + f<1>(1), -f<1>(1)]",
      "[1,false,2,-1]" },
    { "const b = 1; return [true ? (b) : c => 2, (true ? (b): 1 => 3 : 0)()]", "[1,3]" },

    /* Enums. */
    { "enum E { A, B, C = -5, D, } return E",
      "{\"0\":\"A\",\"1\":\"B\",\"A\":0,\"B\":1,\"C\":-5,\"-5\":\"C\",\"D\":-4,\"-4\":\"D\"}" },
    { "enum E { A = 'a', 'b-c' = `b`, D = A } return E",
      "{\"A\":\"a\",\"b-c\":\"b\",\"D\":\"a\"}" },
    { "const enum E { R = 1 << 0, W = 1 << 1, B = R | E.W, N } return [E.B, E.N]", "[3,4]" },
    { "const A = 9; enum E { A = 1, B = (A => A)(5) + A, C = 'ab'.length } return [A, E.B, E[2]]",
      "[9,6,\"C\"]" },
    { "enum E { A = 1 }\nenum E { B = A + 1 }\n[0]; return [E.A, E.B]", "[1,2]" },
    { "enum E { A } { enum E { B } } return E", "{\"0\":\"A\",\"A\":0}" },
    { "enum E { E = 1, default, F = E + 2 as number} return [E.default, E.F]", "[2,3]" },
    { "enum E {} return E", "{}" },
    { "switch (1) { case 1: enum E { A = 1 } case 2: enum E { B = 2 } return E.A + E.B }", "3" },

    /* Namespaces and decorators. tests/e2e/test_typescript.py compares many more with tsc. */
    { "namespace A.B { export let a = 1; export const f = () => ({ a }) } A.B.a++; return A.B.f()",
      "{\"a\":2}" },
    { "const d = () => v => v + 1; class A { @d a = 1; @d static b = 2 }\n"
      "return [new A, A.b]",
      "[{\"a\":2},3]" },
    { "const d = f => () => f; @d(async () => await 1) class A {} return await A()", "1" },

    /* Parameter properties. */
    { "class A { c = 3; constructor(public a: 1, private readonly b = 2, d?) {} } return new A(1)",
      "{\"a\":1,\"b\":2,\"c\":3}" },
    { "class A { constructor(readonly a) {} }\n"
      "class B extends A { constructor(public b) { const n = b + 1\nsuper(n) // base\n"
      "this.c = this.b } } return new B(1)",
      "{\"a\":2,\"b\":1,\"c\":1}" },
    { "class A { b = this.a; constructor(public a) {} } return new A(1)", "{\"a\":1}" },
};

/* Modules, and their exact output. */
static const struct example modules[] = {
    { "let a: 'é😀' = 1", "let a       = 1" },
    { "type A = {\r\n  a: 1\r\n}\r\nf()", ";         \r\n      \r\n \r\nf()" },
    { "import type A from 'a'", ";                     " },
    { "import { type A, b } from 'a'", "import {         b } from 'a'" },
    { "export type { A } from 'a'", ";                         " },
    { "export interface A {}", ";                    " },
    { "type A = 1; let b; export { A, b }", ";           let b; export {    b }" },
    { "type A = 1; let A; export { A }", ";           let A; export { A }" },
    { "type A = 1; export default A", ";           ;               " },
    { "export default abstract class A {}", "export default          class A {}" },
};

/* Sources, and how their errors start. Those that import or export are modules. */
static const struct example refusals[] = {
    { "const a = { b: 1\n  c: 2 }", "2:3 unexpected 'c'" },
    { "function f() {\n", "2:1 unexpected end of input" },
    { "'é😀'; let a: = 1", "1:14 unexpected '='" },
    { "let a = 'b\nf()", "1:11 unterminated string" },
    { "let a = `b", "1:10 unterminated template" },
    { "let a = /b\nf()", "1:9 unterminated regular expression" },
    { "/* a\nb", "1:1 unterminated comment" },
    { "a // \xff", "1:6 the source is not valid UTF-8" },
    { "a // \xe2\x82", "1:6 the source is not valid UTF-8" },
    { "a // \xed\xa0\x80", "1:6 the source is not valid UTF-8" },
    { "}); (function () {", "1:1 unexpected '}'" },

    /* What the grammar takes and TypeScript does not. */
    { "(a: number)", "1:3 unexpected ':'" },
    { "let a: ?number", "1:8 unexpected '?'" },
    { "let a: {| b: 1 |}", "1:9 unexpected '|'" },
    { "function f<T: U>() {}", "1:13 unexpected ':'" },
    { "import typeof A from 'a'", "1:8 unexpected 'typeof'" },
    { "(a as T) => 1", "1:4 unexpected 'as'" },
    { "let [a!] = b", "1:7 unexpected '!'" },
    { "<T>return", "1:4 unexpected 'return'" },
    { "a as T = 1", "1:8 unexpected '='" },
    { "a as T[].length", "1:9 unexpected '.'" },
    { "({ private f() {} })", "1:4 'private' is not allowed" },
    { "function f(public a) {}", "1:12 a parameter property is only allowed" },
    { "class A { constructor(public { a }) {} }", "1:30 a parameter property must" },
    { "class A extends B { constructor(public a) {} }", "1:21 parameter properties need" },
    { "class A { abstract f(): void }", "1:11 an abstract member needs" },
    { "function f(a: 1)\nreturn a", "1:10 this signature is not followed" },
    { "function f(a, this: T) {}", "1:15 a 'this' parameter" },
    { "declare function f() { g() }", "1:22 a 'declare' cannot contain code" },
    { "declare const a = f()", "1:19 a declared variable" },
    { "enum E { A = 'a', B }", "1:19 this enum member needs a value" },
    { "enum E { A, 'A' }", "1:13 the enum already has" },
    { "enum E { 1 }", "1:10 an enum member's name" },
    { "if (a) enum E {}", "1:8 an enum must be declared inside a block" },
    { "{ export type A = 1 }", "1:3 'export' is only allowed" },
    { "namespace N { let a; export { a } }", "1:22 a namespace can only export declarations" },
    { "class A { @d get\nx() {} }", "1:14 a decorated 'get' or 'set' must be on the line" },
    { "namespace N { export default class {} }", "1:15 a namespace can only export" },
    { "namespace N { if (a) return }", "1:22 'return' is not allowed in a namespace" },
    { "class A { @d constructor() {} }", "1:11 a constructor, or an abstract" },
    { "class A { @d declare a: 1 }", "1:11 a constructor, or an abstract" },
    { "declare class A { @d a: 1 }", "1:19 a decorator is not allowed here" },
    { "export {}; @d export const a = 1", "1:12 a decorator is not allowed here" },
    { "export {}; @a export @b class A {}", "1:22 decorators go before 'export' or after" },
    { "class A { static accessor f() {} }", "1:18 'accessor' is not allowed here" },

    /* What is not supported. */
    { "a + b as T * c", "1:7 a cast between operators" },
    { "a + b! as T * c", "1:8 a cast between operators" },
    { "class A { f(@d a) {} }", "1:13 parameter decorators" },
    { "@((c) => c) class A {}", "1:3 a decorator must be a name or a call" },
    { "@d(await a) class A {}", "1:4 'await' and 'yield' are not supported" },
    { "class A extends (await a) { accessor b }", "1:18 'await' and 'yield' are not supported" },
    { "using a = f()", "1:1 'using'" },
    { "namespace N { import a = M.b }", "1:15 'import name = ...'" },
    { "import a = require('a')", "1:1 'import name = ...'" },
    { "export = a", "1:1 'export ='" },
    { "return <div id=\"a\">b</div>", "1:8 JSX" },
    { "a <!--b", "1:3 HTML comments" },
};

static size_t count_lines(struct span text)
{
    size_t lines = 1;
    for (size_t i = 0; i < text.len; i++)
        lines += text.data[i] == '\n';
    return lines;
}

static void strip(const char *source, bool is_module, struct stripped *out)
{
    struct syntax_error error;
    if (typescript_strip(span_of(source), is_module, out, &error) != 0)
        fail_msg("%s\n%u:%u %s", source, error.at.line, error.at.column, error.message);
    assert_int_equal(count_lines(buf_span(&out->code)), count_lines(span_of(source)));
}

/* Runs code that leaves its answer in the global `result`, and returns that or what it threw. */
static char *evaluate(const struct buf *code, int type)
{
    JSRuntime *runtime = JS_NewRuntime();
    JSContext *context = JS_NewContext(runtime), *job_context;
    JSValue value = JS_Eval(context, code->data, code->len, "test", type);
    while (JS_ExecutePendingJob(runtime, &job_context) > 0)
        continue;

    JSValue global = JS_GetGlobalObject(context);
    JSValue result = JS_IsException(value) ? JS_GetException(context)
                                           : JS_GetPropertyStr(context, global, "result");
    const char *text = JS_ToCString(context, result);
    char *copy = span_copy(span_of(text));

    JS_FreeCString(context, text);
    JS_FreeValue(context, result);
    JS_FreeValue(context, global);
    JS_FreeValue(context, value);
    JS_FreeContext(context);
    JS_FreeRuntime(runtime);
    return copy;
}

static void programs_return_what_typescript_would(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(programs); i++) {
        auto_stripped struct stripped out = { 0 };
        strip(programs[i].source, false, &out);

        auto_buf struct buf code = { 0 };
        buf_printf(&code,
                   "(async () => {%.*s\n})().then(JSON.stringify, String).then(r => result = r)",
                   SPAN_ARGS(buf_span(&out.code)));
        auto_free char *result = evaluate(&code, JS_EVAL_TYPE_GLOBAL);
        if (strcmp(result, programs[i].expected) != 0)
            fail_msg("%s\nran as %s\nand gave %s", programs[i].source, code.data, result);
    }
}

static void modules_keep_their_layout(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(modules); i++) {
        auto_stripped struct stripped out = { 0 };
        strip(modules[i].source, true, &out);
        assert_string_equal(out.code.data, modules[i].expected);
    }
}

static void exported_enums_merge(void **state)
{
    (void)state;
    auto_stripped struct stripped out = { 0 };
    strip("export enum E { A = 1 }\nexport enum E { B = A + 1 }\nglobalThis.result = E.A + E.B",
          true, &out);
    assert_non_null(strstr(out.code.data, "export var E;"));

    auto_free char *result = evaluate(&out.code, JS_EVAL_TYPE_MODULE);
    assert_string_equal(result, "3");
}

static void refusals_say_what_and_where(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(refusals); i++) {
        const char *source = refusals[i].source;
        bool is_module = strstr(source, "import") || span_starts(span_of(source), "export");
        auto_stripped struct stripped out = { 0 };
        struct syntax_error error;
        if (typescript_strip(span_of(source), is_module, &out, &error) != -EINVAL)
            fail_msg("%s\nwas accepted", source);

        auto_buf struct buf text = { 0 };
        buf_printf(&text, "%u:%u %s", error.at.line, error.at.column, error.message);
        if (!span_starts(buf_span(&text), refusals[i].expected))
            fail_msg("%s\ngave %s", source, text.data);
    }
}

static struct position position_of(const char *text, const char *found)
{
    struct position at = { 1, 1 };
    for (; text < found; text++) {
        if (*text == '\n')
            at = (struct position){ at.line + 1, 1 };
        else
            at.column += (*text & 0xc0) != 0x80;
    }
    return at;
}

static void columns_map_back_to_the_source(void **state)
{
    (void)state;
    static const char *const sources[] = {
        "let a: 'é😀' = HERE",
        "HERE; enum E { A }",
        "enum E { A, É = 'é', C = HERE }",
        "enum E {\n  A = HERE,\n} HERE\nHERE",
        "class A { f() { HERE } constructor(public é: 1) { HERE } } HERE",
        "f(() => <T>{ a: HERE }, HERE)",
        "namespace A.B { export let a = HERE; f({ a }, HERE) } HERE",
        "@a.b(HERE) class A { @c(HERE) x = HERE; accessor [HERE]; @d #f() { HERE } } HERE",
    };
    for (size_t i = 0; i < ARRAY_LEN(sources); i++) {
        auto_stripped struct stripped out = { 0 };
        strip(sources[i], false, &out);

        const char *before = sources[i], *after = out.code.data;
        for (; (before = strstr(before, "HERE")); before++, after++) {
            after = strstr(after, "HERE");
            struct position expected = position_of(sources[i], before);
            struct position actual = position_of(out.code.data, after);
            assert_int_equal(actual.line, expected.line);
            assert_int_equal(stripped_source_column(&out, actual), expected.column);
        }
    }
}

static void hostile_sources_end_in_an_answer(void **state)
{
    (void)state;
    static const struct {
        const char *head, *open, *middle, *close;
        size_t count;
        int result;
    } shapes[] = {
        { "", "(", "a", ")", 100000, 0 },
        { "let a: ", "A<", "B", ">", 50000, 0 },
        { "a", "", "", "+a as T", 30000, 0 },
        { "", "enum E{}", "", "", 20000, 0 },
        { "a = [", "1,", "]", "", 100000, 0 },
        { "", "namespace N{export let a=a;", "", "}", 20000, 0 },
        { "namespace N{export let a=", "a+", "a}", "", 50000, -EINVAL },
        { "", "@d class A{}", "", "", 500, 0 },
        { "", "@d class A{}", "", "", 20000, -EINVAL },
        { "", "@#) ]", "", "", 50000, -EINVAL },
        { "", "a<", "a", "", 100000, -EINVAL },
        { "a\n", "//\n", ".b", "", 50000, -EINVAL },
        /* Each of these gives one node more children than the library can count. */
        { "[a,", "//\n", "a]", "", 66000, -EINVAL },
        { "", "a?(b):", "c", "", 20000, -EINVAL },
    };
    for (size_t i = 0; i < ARRAY_LEN(shapes); i++) {
        auto_buf struct buf source = { 0 };
        buf_add_str(&source, shapes[i].head);
        for (size_t n = 0; n < shapes[i].count; n++)
            buf_add_str(&source, shapes[i].open);
        buf_add_str(&source, shapes[i].middle);
        for (size_t n = 0; n < shapes[i].count; n++)
            buf_add_str(&source, shapes[i].close);

        auto_stripped struct stripped out = { 0 };
        struct syntax_error error;
        int result = typescript_strip(buf_span(&source), false, &out, &error);
        if (result != shapes[i].result)
            fail_msg("%.20s... gave %d", source.data, result);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(programs_return_what_typescript_would),
        cmocka_unit_test(modules_keep_their_layout),
        cmocka_unit_test(exported_enums_merge),
        cmocka_unit_test(refusals_say_what_and_where),
        cmocka_unit_test(columns_map_back_to_the_source),
        cmocka_unit_test(hostile_sources_end_in_an_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
