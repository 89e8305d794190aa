import type { RunCall, RunLog } from "./types.js";

// `run` has the same mark, so that libraries built on it recognise these errors, and the reverse.
const mark = Symbol.for("vercel.run.error.RunError");

/** A run has failed. When a host function throws one, the script gets its name, message and code. */
export class RunError extends Error {
  code: string;
  readonly details?: unknown;
  declare readonly logs?: RunLog[];
  declare readonly calls?: RunCall[];
  /** Set if the failure has left a stored run resumable. */
  declare readonly continuation?: string;

  constructor(message: string, code = "RUN_ERROR", details?: unknown) {
    super(message);
    Object.defineProperty(this, mark, { value: true });
    this.name = new.target.name;
    this.code = code;
    this.details = details;
  }

  /** Like `instanceof`, but also for another copy of this package. */
  static isInstance(error: unknown): error is RunError {
    return typeof error === "object" && error !== null && Reflect.get(error, mark) === true;
  }
}

export class RunAbortedError extends RunError {
  constructor() {
    super("The run was aborted.", "RUN_ABORTED");
  }
}

export class RunBridgeLimitError extends RunError {
  constructor(message: string, details?: unknown) {
    super(message, "RUN_BRIDGE_LIMIT", details);
  }
}

export class RunConcurrencyError extends RunError {
  constructor(maxWorkers: number) {
    super(`The maxWorkers limit was reached (${maxWorkers}).`, "RUN_CONCURRENCY_LIMIT", {
      maxWorkers,
    });
  }
}

export class RunDetachedBridgeRequestError extends RunError {
  constructor(message: string, details?: unknown) {
    super(message, "RUN_DETACHED_BRIDGE_REQUEST", details);
  }
}

export class RunHostFunctionError extends RunError {
  constructor(message: string, details?: unknown) {
    super(message, "RUN_HOST_FUNCTION_ERROR", details);
  }
}

/** Thrown by a host function, it ends the run, and the script cannot catch it. */
export class RunProtocolError extends RunError {
  constructor(message: string, details?: unknown) {
    super(message, "RUN_PROTOCOL_ERROR", details);
  }
}

export class RunSourceTooLargeError extends RunError {
  constructor(bytes: number, maxBytes: number) {
    super(
      `The source exceeds the ${maxBytes} byte size limit (maxSourceBytes).`,
      "RUN_SOURCE_TOO_LARGE",
      { bytes, maxBytes },
    );
  }
}

export class RunTimeoutError extends RunError {
  constructor(timeoutMs: number) {
    super(`The run timed out after ${timeoutMs}ms (timeoutMs).`, "RUN_TIMEOUT", { timeoutMs });
  }
}

/** The script has used up `cpuTimeMs`. A `catch` for `RunTimeoutError` takes this one too. */
export class RunCpuLimitError extends RunTimeoutError {
  override readonly details: { cpuTimeMs: number } | undefined;

  /** A resume that keeps the run's own limit does not know it. */
  constructor(cpuTimeMs?: number) {
    super(0);
    this.message = "The script used up its CPU time (cpuTimeMs).";
    this.code = "RUN_CPU_LIMIT";
    this.details = cpuTimeMs === undefined ? undefined : { cpuTimeMs };
  }
}

/**
 * For a host function that cannot tell whether it had its effect: its request timed out, say. The
 * run pauses and asks, where a failure would let the script try again under a new key.
 */
export class OutcomeUnknownError extends Error {
  override name = "OutcomeUnknownError";
}

export function messageOf(thrown: unknown): string {
  // Never String(): a function may throw what a script gave it, which can take for ever to print.
  const message = typeof thrown === "object" ? (thrown as Error | null)?.message : thrown;
  return typeof message === "string" ? message : "something that is not an Error";
}

export function serializationError(problem: string): RunError {
  return new RunError(problem, "RUN_SERIALIZATION_ERROR");
}
