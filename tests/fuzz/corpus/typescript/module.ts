import type A from 'a'
import { type B, c } from 'b'
export interface I<T> extends A { a?(): asserts this is T }
type M<T> = T extends [infer U, ...V[]] ? { -readonly [K in T as `a${K}`]?: 1 } : typeof c
declare namespace N { const a = 1; function f(): void }
export { M, c }
export default I
