import { activeCall } from "./context.js";

type AnyFunction = (...args: never[]) => unknown;

/** As enum cordon_function_flag. */
export const SYNC = 1;
const IDEMPOTENT = 2;
const APPROVAL = 4;

export interface Marks {
  flags: number;
  /** Each layer of requireApproval() in the function. */
  guards: readonly object[];
}

const NO_MARKS: Marks = { flags: 0, guards: [] };
const marks = new WeakMap<AnyFunction, Marks>();

export function marksOf(hostFunction: AnyFunction): Marks {
  return marks.get(hostFunction) ?? NO_MARKS;
}

function wrap<FUNCTION extends AnyFunction>(inner: FUNCTION, flag: number): FUNCTION {
  if (typeof inner !== "function") throw new TypeError("A host function must be a function.");
  function marked(this: unknown, ...args: never[]): unknown {
    // Another wrapper around this one hides the mark, and must not switch the guard off with it.
    if (flag === APPROVAL && !activeCall()?.approved.includes(marked)) {
      throw new Error(
        "This function needs approval, and was called without it. " +
          "Put requireApproval() outside any other wrapper.",
      );
    }
    return inner.apply(this, args);
  }
  const { flags, guards } = marksOf(inner);
  marks.set(marked, {
    flags: flags | flag,
    guards: flag === APPROVAL ? [...guards, marked] : guards,
  });
  return marked as FUNCTION;
}

/** Each call pauses the run, and reaches the function only once it is approved. */
export function requireApproval<FUNCTION extends AnyFunction>(hostFunction: FUNCTION): FUNCTION {
  return wrap(hostFunction, APPROVAL);
}

/** After a crash hid a stored call's outcome, it is made again, with the same key and no question. */
export function idempotent<FUNCTION extends AnyFunction>(hostFunction: FUNCTION): FUNCTION {
  return wrap(hostFunction, IDEMPOTENT);
}
