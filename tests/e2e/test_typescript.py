"""Namespaces, decorators and tuple labels must give what they give after the real tsc."""

import json
import re
import subprocess

import pytest
from conftest import ROOT

# Bodies of an async function. Each can call note(), and its notes are compared with its value.
PROGRAMS = {
    "tuple labels": """
        type Column = [title: string, readonly?: boolean];
        type All = [new: 1, typeof: 1, keyof?: 1, void?: 1, this?: 1, null?: 1, ...symbol: 1[]];
        let b: [infer: 1, import: 1, unique: 1, never: 1, true: 1, undefined: 1];
        const f = (a: [
            // The label follows a comment.
            readonly ?: boolean,
            abstract?: 1,
        ]): [unknown: number, function?: 1] => [a.length];
        function F(this: any) { note(this ? new.target : 0, this ? this : 0, this ? null : 0) }
        F.call(1 > 2 ? undefined : { a: 1 });
        enum E { null = 4, A = 1 > 2 ? null : 2 }
        switch (true) { case false: break; default: note(E.A) }
        return f([true]) satisfies [readonly: number, new?: 1];
    """,
    "namespace exports": """
        namespace N {
            const hidden = 1;
            export const a = hidden + 1, { b, c: [d, ...e], f = 5 } = { b: 2, c: [3, 4] } as any
            export let count = 0, unset: number
            export var late
            [late] = [7]
            export function next() { return ++count }
            export function pick(x: 1): 1;
            export function pick(x: any) { return { a, count, x } }
            export async function* g() {}
            export class C { v = a }
            export abstract class D {}
            export enum E { A = 1, B = A + a }
            export interface I {}
            export type T = typeof a;
            export const who = function (this: any) { return this === N };
            note(who(), E.B, `${a}`);
        }
        N.count = 10;
        return [N, Object.keys(N), N.next(), N.pick(1), new N.C()];
    """,
    "namespace shadowing": """
        namespace N {
            export let x = "export", y = "y";
            note((x => x)(1), ((x = 2) => x)(), (({ x }) => x)({ x: 3 }));
            note((({ [y]: z = x }) => z)({}));
            { let x = 4; note(x) }
            (function () { { var x = 5 } note(x) })();
            (function () { for (var x of [6]); note(x) })();
            for (const x of [7]) note(x);
            for (let x = 8; x < 9; x++) note(x);
            try { throw 9 } catch (x) { note(x) }
            switch (1) { case 1: const x = 10; default: note(x) }
            note((function x() { return typeof x })(), new (class x { t = typeof x })());
            { class x {} note(typeof x) }
            (() => { note(typeof x); function x() {} })();
            { enum E { x = 11, z = x } note(E.z) }
            class K { x = x; static { var x = 12; note(x) } [x](x) { return x } }
            note(new K(), new K()["export"](13), { x: 1 }.x);
            x: for (;;) break x;
            ({ x, y = "default" } = { x: "assigned" } as any);
            for (y in { key: 1 });
            namespace Inner { const x = 14; note(x, y) }
        }
        return N;
    """,
    "namespaces nested, dotted and merged": """
        namespace A.B.C { export const c = 1; export function f() { return [a, b, c, B.C.c, z] } }
        namespace A { export const a = 2; export namespace B { export const b = a + C.c } }
        namespace A { export let z = 4; namespace Hidden { export const h = 5 } z += Hidden.h }
        namespace A.A { export const same = a }
        namespace A { export enum E { X = 1 } export function g() { return 6 } }
        namespace A { export enum E { Y = X + 1 } note(g(), E.Y) }
        namespace A { export class A2 {} export namespace A2 { export const s = 7 } note(A2.s) }
        module Old { export const o = 1 } namespace Old { export const p = o }
        [1].forEach(n => note(n))
        namespace Old.Style
        {
            export const q = 3
        }
        (() => note(Old))()
        return [A, A.B.C.f()];
    """,
    "namespaces merged with a class, a function and an enum": """
        class C { static a = 1 }
        namespace C { export const b = C.a + 1 }
        function f() { return f.c }
        namespace f { export const c = 3 }
        enum E { A }
        namespace E { export function parse(s: string) { return E[s] } }
        namespace F { export const d = 4 }
        enum F { B = 5 }
        return [C.b, f(), E.parse("A"), F];
    """,
    "declared namespaces": """
        const a = "outer", f = () => "outer", b = "outer", hidden = "outer";
        declare namespace N { const a: string; function f(): string; namespace In { var b: 1 } }
        declare namespace N { const hidden: string; export {} }
        namespace N { export const read = () => [a, f(), hidden] }
        namespace N.In { export const read = () => b }
        Object.assign(N, { a: "own", f: () => "own", hidden: "own" });
        Object.assign(N.In, { b: "own" });
        return [N.read(), N.In.read()];
    """,
    "a getter whose keyword ends a line": """
        const doubled = (read: any) => function (this: any) { return 2 * read.call(this) };
        class A { @doubled get x(): number { return 1 }
            private get
            y(): number { return 3 } }
        return [new A().x, (new A() as any).y, Object.keys(new A())];
    """,
    "namespaces of types": """
        namespace T { export type A = 1; export namespace U.V { export interface I {} } }
        namespace N { export type A = 1 }
        namespace N { export namespace Types { export type B = 1 } export const n: Types.B = 1 }
        namespace N { export declare const later: number; export const read = () => later }
        const v = 1;
        namespace v { export type A = 1 }
        (N as any).later = 2;
        return [typeof T, Object.keys(N), N.read(), v];
    """,
    "the order and contexts of decorators": """
        const d = (label: string) => {
            note("evaluate", label);
            return (value: any, c: any) => {
                note("apply", label, typeof value, Object.keys(c), c.kind, String(c.name));
                note(c.static, c.private, Object.keys(c.access ?? {}), c.metadata, value?.name);
                c.addInitializer(function () { note("initialize", label, typeof this) });
            };
        };
        const key = (k: any) => (note("key", String(k)), k);
        @d("class 1") @d("class 2")
        class A extends (note("base"), Object) {
            @d("field") f = note("f");
            plain = note("plain");
            @d("method 1") @d("method 2") m() {}
            @d("static field") static s = note("s");
            @d("getter") get [key("g")]() { return 1 }
            @d("setter") set [key(Symbol("t"))](v) {}
            static { note("block") }
            @d("accessor") accessor a = note("a");
            @d("static accessor") static accessor b = note("b");
            @d("static method") static async *"n-1"() {}
            @d("private field") #f;
            @d("private method") #m() {}
            @d("private getter") get #g() { return 1 }
            @d("private setter") set #s(v) {}
            @d("private accessor") accessor #a;
            constructor(public p = 1) { super(); note("constructor") }
        }
        note("defined");
        return [Reflect.ownKeys(new A()), Reflect.ownKeys(A.prototype).map(String).sort(),
                Reflect.ownKeys(A).map(String).sort()];
    """,
    "decorators that replace members": """
        const twice = (f: any) => function (...a: any[]) { return 2 * f.apply(this, a) };
        const doubled = (f: any) => function (v: number) { f.call(this, 2 * v) };
        const add = (s: string) => () => function (v: any) { return v + s + typeof this };
        const boxed = ({ get, set }: any) => ({
            get() { return [get.call(this)] }, set(v) { set.call(this, v + 1) }, init: v => v * 10,
        });
        class Base { m() { return 1 } }
        class A extends Base {
            @twice m() { return super.m() + 1 }
            @twice get g() { return 3 }
            @doubled set s(v: number) { this.stored = v }
            stored = 0
            @add("a") @add("b") f = "f"
            @add("c") empty
            @add("d") typed?: string
            @add("e") static readonly t: string = "t" as string
            @boxed accessor x = 1
            @boxed private static accessor y = 2
            @twice #m() { return 5 }
            @twice get #g() { return 6 }
            @doubled set #g(v) { this.stored += v }
            @boxed accessor #x = 7
            @twice static #n() { return 8 }
            over(a: 1): 1;
            @twice protected over(a: any) { return a }
            all() { this.#g = 1; this.#x = 1; return [this.#m(), this.#g, this.#x, A.#n()] }
        }
        const a: any = new A();
        note(a.x, A["y"]);
        a.s = 4; a.x = 5; A["y"] = 6;
        return [a.m(), a.g, a.all(), a, a.x, A["y"], A.t, a.over(1)];
    """,
    "decorators that replace a class": """
        const tag = (C: any, c: any) => class extends C { static tag = c.name; tagged = true };
        @tag abstract class A<T> {
            static self = this; static named = A; static arrow = () => this;
            static other = function () { return this };
            static { note(this === A, this.tag) }
            static accessor n = 1;
            static make() { return new (A as any)() }
        }
        A.n++;
        note(A.self === A, A.named === A, A.arrow() === A, A.other.call(note) === note, A.n);
        const B = @tag class {}, C = @tag class Own { static me = () => Own };
        let D; D = @tag class {};
        const o = { E: @tag class {} };
        return [A.make(), B.tag, C.tag, C.me() === C, D.tag, o.E.tag, new (@tag class {})()];
    """,
    "addInitializer, access and metadata": """
        (Symbol as any).metadata ??= Symbol("metadata");
        const access: any = {};
        let late: any;
        function bound(_: any, c: any) {
            c.addInitializer(function () { this[c.name] = this[c.name].bind(this) });
        }
        function open(_: any, c: any) {
            access[c.name] = c.access; c.metadata[c.name] = 1; late = c;
        }
        class A { @open #p = 1; @open q = 2; @bound get() { return this.#p } }
        class B extends A { @open r() {} }
        class Plain { accessor x }
        const b = new B(), { get } = b;
        access["#p"].set(b, 3);
        try { late.addInitializer(() => {}) } catch (e) { note(e.name, e.message) }
        return [get(), access.q.get(b), access["#p"].has(b), access["#p"].has({}),
                B[Symbol.metadata], B[Symbol.metadata].q, Symbol.metadata in Plain];
    """,
    "decorators and parameter properties": """
        const d = () => {};
        class A { @d f = 1; constructor(public p = 4) {} }
        class B extends A { @d m() {} constructor(readonly q = 5) { super(); } }
        @d class C { accessor a = 1; constructor(public r = 6) { @d class D {} } }
        return [new A(), new B(), new C()];
    """,
    "forms of decorators": """
        const o = { id: 1, in: { id: 2, d() { note(this.id) } }, d() { note(this.id) } };
        const make = <T,>(x?: T) => () => { note(x) };
        const keep = () => (v: any) => v;
        @o.d @o.in.d @(o.d) @make<number>(3) @(make<4>(4)) class A {@make(5)m(){}@make(6)f}
        class B {
            x = 1
            @make(7)
            *g() {}
            @make(8) ["a" + "b"] = 1
            @make(9) 10 = 2
            @keep inner = @make(11) class { @keep deep = () => <any>{ a: 1 } }}
        const value = (v: number) => () => () => v;
        const classes = [12, 13].map(n => class { @value(n) x });
        namespace N { export const d = make(14); @d export class C {} export @d class D { @d x } }
        return [A.name, new B(), new (new B().inner)().deep(), classes.map(C => new C()), N.C.name];
    """,
    "bad results of decorators": """
        const one = (): any => 1;
        for (const f of [
            () => (@one class {}), () => class { @one m() {} }, () => class { @one f },
            () => class { @one accessor a },
        ]) try { f() } catch (e) { note(e.name, e.message) }
    """,
    "accessor fields": """
        abstract class Base { abstract accessor a: number; accessor b = 0 }
        class A extends Base {
            accessor a = 1; override accessor b = 2; public accessor c!: number
            static accessor d = 3; accessor #e = 4; accessor ["f"] = 5; accessor = 6
            static accessor
            g = this.#e
        }
        class B extends A {}
        const a = new A();
        a.a++; B.d++;
        return [a, a.a, a.b, a.c, A.d, a.f, Object.getOwnPropertyNames(A.prototype).sort()];
    """,
}

PREFIX = "const notes: any[] = []; function note(...a: any[]) { notes.push(a) }\n"

WITH_TSC = """
const ts = require(process.argv[1]), vm = require("vm");
const results = {};
for (const [name, source] of Object.entries(JSON.parse(require("fs").readFileSync(0, "utf8")))) {
  const { outputText } = ts.transpileModule(source, { compilerOptions: { target: "es2022" } });
  try {
    results[name] = JSON.parse(vm.runInNewContext(`(function () {${outputText}})()`));
  } catch (error) {
    results[name] = `tsc gave ${error}`;
  }
}
console.log(JSON.stringify(results));
"""


def source_of(name):
    head, _, value = PROGRAMS[name].rpartition("\n        return ")
    if not head:
        head, value = value, "0"
    return f"{PREFIX}{head}\nconst result = {value}\nreturn JSON.stringify([result, notes])"


def without_padding(source):
    """Generated code is placed by offset, so a missing space can put two pieces at one offset."""
    source = re.sub(r"(?m)(^| )// .*", "", source)
    return re.sub(r"(?<=[{;(\[,])\s+|\s+(?=[{}])", "", source)


SOURCES = {name: source_of(name) for name in PROGRAMS}
SOURCES |= {f"{name}, without padding": without_padding(text) for name, text in SOURCES.items()}


@pytest.fixture(scope="module")
def results_of_tsc():
    done = subprocess.run(
        [ROOT / ".deps/node/bin/node", "-e", WITH_TSC, ROOT / ".deps/npm/node_modules/typescript"],
        input=json.dumps(SOURCES),
        stdout=subprocess.PIPE,
        text=True,
        timeout=120,
        check=True,
    )
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", SOURCES)
def test_programs_agree_with_tsc(cordon, results_of_tsc, name):
    result = cordon.json("run", cordon.write("a.ts", SOURCES[name]))
    assert "value" in result, result
    assert json.loads(result["value"]) == results_of_tsc[name]


def test_modules_export_namespaces_and_decorated_classes(cordon):
    tag = "const tag = (C: any, c: any) => class extends C { static tag = c.name };\n"
    cordon.write(
        "lib.ts",
        tag
        + """
        export namespace N.M { export const a = 1 }
        export namespace N { export const b = M.a + 1 }
        @tag export class A {}
        export namespace A { export const c = 3 }
        export @tag class B {}
        namespace Values.Inner { export const d = 4 }
        namespace Types { export type T = 1 }
        export { Values, Types };
        @tag export default class C {}
        """,
    )
    cordon.write("unnamed.ts", tag + "export default @tag class {}\n[0]")
    main = """
        import C, { N, A, B, Values } from "./lib.ts";
        import D from "./unnamed.ts";
        console.log(JSON.stringify([N, A.tag, A.c, B.tag, Values, C.tag, D.tag]));
    """
    flags = ("--modules", ".", "--source-type", "module")
    result = cordon.json("run", cordon.write("main.ts", main), *flags)
    assert result["status"] == "completed", result
    expected = [{"M": {"a": 1}, "b": 2}, "A", 3, "B", {"Inner": {"d": 4}}, "C", "default"]
    assert json.loads(result["logs"][0]["text"]) == expected


@pytest.mark.parametrize(
    "source",
    [
        "namespace N { export const a = 1 }\nfunction main() { return N.a }",
        "function main() { return N.a }\nnamespace N { export const a = 1 }",
        "const d = () => {}\n@d\nclass A { @d a = 1 }\nfunction main() { return new A().a }",
        "const d = () => {}\n@d class A { @d a = 1 }\nnew A().a",
    ],
)
def test_a_script_without_return_still_has_a_value(cordon, source):
    assert cordon.json("run", cordon.write("a", source))["value"] == 1


def test_stacks_point_into_the_source(cordon):
    lines = [
        "const d = (_: any, c: any) => {}",
        "namespace N { export const a = 1",
        "  @d export class A { @d x = a; @d m() { return a + missing() } } }",
        "return new N.A().m()",
    ]
    plain = [line.replace("@d", "  ") for line in lines]
    plain[1] = "const a = 1, N = {"
    plain[2] = plain[2].replace("export class A", "    A: class A")
    stacks = [
        cordon.json("run", cordon.write("a.ts", "\n".join(source)))["error"]["stack"]
        for source in (lines, plain)
    ]
    assert "at m (a.ts:3:" in stacks[0]
    assert stacks[0] == stacks[1]


def test_a_replaced_class_cannot_have_static_private_members(cordon):
    source = "const d = (C: any) => %s; @d class A { static #a = 1; static a = A.#a } return A.a"
    assert cordon.json("run", cordon.write("a.ts", source % "C"))["value"] == 1
    error = cordon.json("run", cordon.write("a.ts", source % "class extends C {}"))["error"]
    assert "cannot replace a class that has static #members" in error["message"]
