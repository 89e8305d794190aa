// From the library's outcome to what the application gets.
import { type Attempt, interruptionId } from "./attempt.js";
import {
  RunAbortedError,
  RunBridgeLimitError,
  RunCpuLimitError,
  RunDetachedBridgeRequestError,
  RunError,
  RunHostFunctionError,
  RunProtocolError,
  RunSourceTooLargeError,
  RunTimeoutError,
} from "./errors.js";
import type { Outcome, RawCall, RawError, RawInterruption } from "./events.js";
import { limitOf } from "./limits.js";
import { hide } from "./objects.js";
import type {
  RunCall,
  RunInterruptedResult,
  RunInterruption,
  RunLimits,
  RunReport,
} from "./types.js";
import { decode } from "./values/decode.js";

export function isRunInterruptedResult(value: unknown): value is RunInterruptedResult<unknown> {
  const result = value as Partial<RunInterruptedResult> | null | undefined;
  return (
    result?.status === "interrupted" &&
    Array.isArray(result.interruptions) &&
    "continuation" in result
  );
}

/** For what only describes a run, which a value that this Node lacks should not spoil. */
function decodeOr(fallback: null | undefined, json: string | undefined): unknown {
  try {
    return json === undefined ? fallback : decode(json, "The value");
  } catch {
    return fallback;
  }
}

function callsOf(calls: RawCall[] = []): RunCall[] {
  return calls.map((call) => ({ ...call, arguments: decodeOr(null, call.arguments) as unknown[] }));
}

/** @internal */
export function withReport<TARGET extends object>(
  target: TARGET,
  outcome: Outcome,
): TARGET & RunReport {
  let calls: RunCall[] | undefined;
  if (outcome.status === "failed" && outcome.continuation) {
    hide(target, "continuation", outcome.continuation);
  }
  hide(target, "logs", outcome.logs);
  hide(target, "logsTruncated", outcome.logsTruncated === true);
  hide(target, "repeated", outcome.repeated === true);
  hide(target, "alreadyResolved", callsOf(outcome.alreadyResolved));
  return Object.defineProperty(target, "calls", {
    get: () => (calls ??= callsOf(outcome.calls)),
    set: (value) => hide(target, "calls", value),
    configurable: true,
  }) as TARGET & RunReport;
}

/** @internal */
export function interruptionOf(raw: RawInterruption, isStored: boolean): RunInterruption {
  const interruption = {
    id: raw.kind === "host" ? interruptionId(isStored, raw.id, raw.call) : raw.id,
    hostFunctionName: raw.hostFunctionName,
    arguments: decode(raw.arguments, `The arguments of ${raw.hostFunctionName}`) as unknown[],
    payload: decode(raw.payload, "The interruption's payload"),
  };
  const { kind, idempotencyKey } = raw;
  if (kind !== "host") return { ...interruption, kind, idempotencyKey };
  hide(interruption, "kind", kind);
  hide(interruption, "idempotencyKey", idempotencyKey);
  return interruption;
}

function classOf(raw: RawError, limits: RunLimits, source: string | undefined): RunError {
  switch (raw.code) {
    case "RUN_ABORTED":
      return new RunAbortedError();
    case "RUN_TIMEOUT":
      return new RunTimeoutError(limitOf(limits, "timeoutMs"));
    case "RUN_CPU_LIMIT":
      return new RunCpuLimitError(limits.cpuTimeMs ?? undefined);
    case "RUN_SOURCE_TOO_LARGE":
      return new RunSourceTooLargeError(
        raw.call ? 0 : Buffer.byteLength(source ?? ""),
        limitOf(limits, "maxSourceBytes"),
      );
    case "RUN_BRIDGE_LIMIT":
      return new RunBridgeLimitError(raw.message, {
        maxBridgeRequests: limitOf(limits, "maxBridgeRequests"),
      });
    case "RUN_DETACHED_BRIDGE_REQUEST":
      return new RunDetachedBridgeRequestError(raw.message);
    case "RUN_HOST_FUNCTION_ERROR":
      return new RunHostFunctionError(raw.message);
    case "RUN_PROTOCOL_ERROR":
      return new RunProtocolError(raw.message);
    default:
      return new RunError(raw.message, raw.code, decodeOr(undefined, raw.details));
  }
}

/** @internal */
export function errorOf(
  outcome: Outcome & { status: "failed" },
  attempt: Attempt,
  limits: RunLimits,
  source: string | undefined,
): RunError {
  const raw = outcome.error;
  const error = classOf(raw, limits, source);
  error.message = raw.message;
  if (raw.name && raw.code !== "RUN_DETACHED_BRIDGE_REQUEST") error.name = raw.name;
  if (raw.stack) error.stack = raw.stack;
  const cause = attempt.thrown.get(raw.call ?? 0) ?? raw.cause;
  if (cause !== undefined) hide(error, "cause", cause);
  return withReport(error, outcome);
}
