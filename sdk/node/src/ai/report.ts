// The script tool's outputs: how a run stands, in words that keep a model from repeating its calls.
import type { RunCall, RunError } from "@cordon/sdk";
import { DENIED } from "./calls.js";
import { isIdempotent } from "./catalog.js";
import type { Wait } from "./decisions.js";
import { cutMiddle, shortValue } from "./output.js";
import type { Scope } from "./scope.js";
import type { CallCounts, CodeModeOutput, Progress, ScriptCall } from "./types.js";

const MAX_LISTED_CALLS = 50;
const MAX_LISTED_INPUT_CHARS = 500;
const MAX_PLACES = 5;

/** The start of the reason for denying an unknown outcome, by which a run's calls show it. */
export const DENIED_IN_DOUBT = "It may have had its effect, and must not be made again.";

const NEXT =
  "The program waits for the user's decision on these calls. To ask the user, call this tool now " +
  "with `resume`. Do not write the program again: it goes on from where it stopped.";

const IN_DOUBT =
  "The calls in `unknownOutcomes` were started, and may or may not have had their effect. Those " +
  "in `callsFinished` are done. Do not make any of them again, in this program or a new one: " +
  "that could do the same thing twice. Tell the user, who has to check what happened.";

const UNDECIDED =
  "Nobody has chosen to risk a repeat, so the program was stopped. Do not write it again, and " +
  'tell the user. (For the application: answer {"repeat":true} or {"result":…}, or deny.)';

function toolNameOf({ entries }: Scope, hostFunctionName: string): string {
  const entry = entries.find(({ member }) => `tools.${member}` === hostFunctionName);
  return entry?.toolName ?? hostFunctionName;
}

export function scriptCallOf(
  scope: Scope,
  { hostFunctionName, arguments: args }: Pick<RunCall, "hostFunctionName" | "arguments">,
  maxChars = MAX_LISTED_INPUT_CHARS,
): ScriptCall {
  const input = args && shortValue(args[0] ?? {}, maxChars);
  return { toolName: toolNameOf(scope, hostFunctionName), input };
}

/** The run ended before it had the answer of a call that reached its tool. */
function wasCutOff({ reached }: Scope, { status, started, idempotencyKey }: RunCall): boolean {
  const isUnanswered = status === "cancelled" || status === "pending";
  return isUnanswered && started && reached.get(idempotencyKey) !== false;
}

/** Nobody knows how the call ended, and making it again could repeat its effect. */
export function isLost(scope: Scope, call: RunCall): boolean {
  if (isIdempotent(scope.options, toolNameOf(scope, call.hostFunctionName))) return false;
  const isInDoubt = call.status === "interrupted" && scope.reached.get(call.idempotencyKey);
  return isInDoubt || wasCutOff(scope, call);
}

function callsMadeIn(scope: Scope, calls: RunCall[]): RunCall[] {
  return calls.filter((call) => {
    const isAnswered = call.status === "fulfilled" || call.status === "rejected";
    return isAnswered ? call.started && call.error?.code !== DENIED : wasCutOff(scope, call);
  });
}

function countStarted(scope: Scope, calls: RunCall[]): CallCounts {
  const counts: CallCounts = {};
  for (const { hostFunctionName: name } of callsMadeIn(scope, calls)) {
    counts[name] = (counts[name] ?? 0) + 1;
  }
  return counts;
}

/** A name for each call that has had its effect, or may have. */
export function toolsReached(scope: Scope, calls: RunCall[], waits: Wait[]): string[] {
  const made = callsMadeIn(scope, calls).map((call) => toolNameOf(scope, call.hostFunctionName));
  const unknown = waits.filter(({ call }) => call.kind === "unknown-outcome");
  return [...made, ...unknown.map(({ call }) => call.toolName)];
}

export function progressOf(scope: Scope, calls: RunCall[]): Progress {
  const finished = calls.filter(({ status }) => status === "fulfilled").slice(-MAX_LISTED_CALLS);
  return {
    callsMade: countStarted(scope, calls),
    callsFinished: finished.map((call) => scriptCallOf(scope, call)),
  };
}

function namesOf(calls: RunCall[]): string {
  return [...new Set(calls.map((call) => call.hostFunctionName))].join(", ");
}

/** A run cancels the calls that lost a race or were left in a timer, and all others if it fails. */
function cancellationWarnings(scope: Scope, calls: RunCall[]): string[] {
  const cancelled = calls.filter(({ status }) => status === "cancelled");
  const cutOff = namesOf(cancelled.filter((call) => wasCutOff(scope, call)));
  const dropped = namesOf(cancelled.filter((call) => !wasCutOff(scope, call)));
  return [
    cutOff && `Calls of ${cutOff} were cut off, and may have had their effect: check first.`,
    dropped && `Calls of ${dropped} were not made, because the program no longer waited for them.`,
  ].filter(Boolean);
}

/** The members that any output has if something was amiss. */
function caveatsOf(scope: Scope, calls: RunCall[], waits: Wait[] = []) {
  const waiting = waits.filter(({ call }) => call.kind === "unknown-outcome");
  const isUnknown = (call: RunCall) =>
    waiting.some((wait) => wait.idempotencyKey === call.idempotencyKey) ||
    isLost(scope, call) ||
    (call.status === "denied" && call.error?.message.includes(DENIED_IN_DOUBT));
  const unknownOutcomes = calls.filter(isUnknown).map((call) => scriptCallOf(scope, call));
  const warnings = cancellationWarnings(scope, calls);
  if (!unknownOutcomes.length) return warnings.length ? { warning: warnings.join(" ") } : {};
  const { callsFinished } = progressOf(scope, calls);
  return { unknownOutcomes, callsFinished, warning: [IN_DOUBT, ...warnings].join(" ") };
}

export function failedOutput(scope: Scope, error: string, calls: RunCall[], waits?: Wait[]) {
  return {
    status: "failed",
    error,
    callsMade: countStarted(scope, calls),
    ...caveatsOf(scope, calls, waits),
  } satisfies CodeModeOutput;
}

export function errorText(error: RunError, maxChars: number): string {
  const places = error.stack?.match(/^ +at .*\brun\.js:\d+.*$/gm) ?? [];
  const lines = [`${error.name}: ${error.message}`, ...places.slice(0, MAX_PLACES)];
  return cutMiddle(lines.join("\n"), maxChars);
}

export function undecidedText(waits: Wait[]): string {
  const inDoubt = waits.filter(({ call }) => call.kind);
  // The cause of an unknown outcome may be a tool's own words.
  const lines = inDoubt.map(({ call, cause = "" }) =>
    `${call.toolName}: ${call.warning} ${call.kind === "possible-repeat" ? cause : ""}`.trim(),
  );
  return [...new Set(lines), UNDECIDED].join("\n");
}

export function completedOutput(
  scope: Scope,
  value: unknown,
  calls: RunCall[],
  maxChars: number,
): CodeModeOutput {
  try {
    return { status: "completed", value: shortValue(value, maxChars), ...caveatsOf(scope, calls) };
  } catch (error) {
    const problem = (error as Error).message;
    return failedOutput(
      scope,
      `The program ended, but its value cannot be shown. ${problem}`,
      calls,
    );
  }
}

export function pausedOutput(
  scope: Scope,
  continuation: string,
  waits: Wait[],
  calls: RunCall[],
): CodeModeOutput {
  const isInDoubt = waits.some(({ call }) => call.kind);
  return {
    status: "paused",
    next: NEXT,
    resume: {
      id: waits[0]?.idempotencyKey ?? "",
      calls: waits.map(({ call }) => call),
      ...(isInDoubt && progressOf(scope, calls)),
    },
    callsMade: countStarted(scope, calls),
    ...caveatsOf(scope, calls, waits),
    state: {
      continuation,
      interruptionIds: waits.map((wait) => wait.interruptionId),
      kinds: waits.map((wait) => wait.interruptionKind),
      idempotencyKeys: waits.map((wait) => wait.idempotencyKey),
    },
  };
}
