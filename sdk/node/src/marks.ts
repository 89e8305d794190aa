import { activeCall } from "./context.js";

type AnyFunction = (...args: never[]) => unknown;

/** As enum cordon_function_flag. */
export const SYNC = 1;
const IDEMPOTENT = 2;
const APPROVAL = 4;

const marks = new WeakMap<AnyFunction, number>();

export function flagsOf(hostFunction: AnyFunction): number {
  return marks.get(hostFunction) ?? 0;
}

function wrap<FUNCTION extends AnyFunction>(inner: FUNCTION, flag: number): FUNCTION {
  if (typeof inner !== "function") throw new TypeError("A host function must be a function.");
  function marked(this: unknown, ...args: never[]): unknown {
    // Another wrapper around this one hides the mark, and must not switch the guard off with it.
    if (flag === APPROVAL && !activeCall()?.isApproved) {
      throw new Error(
        "This function needs approval, and was called without it. " +
          "Put requireApproval() outside any other wrapper.",
      );
    }
    return inner.apply(this, args);
  }
  marks.set(marked, flagsOf(inner) | flag);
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
