namespace A.B { export let a = 1, { b = a } = {}; export function f(b) { return { a, b } } }
namespace A { export enum E { X = B.a } export class C {} export namespace C { export var v } }
