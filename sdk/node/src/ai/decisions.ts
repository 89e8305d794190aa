/*
 * From a pause to what people are shown, and from their answers to resolutions. A plain yes may
 * come from code, or from a page that shows no warning, so it never makes a call that could repeat
 * an effect.
 */
import type { RunCall, RunDecision, RunInterruption, RunResolution } from "@cordon/sdk";
import type { Approval, Question } from "./calls.js";
import type { PausedOutput } from "./messages.js";
import { ownMember } from "./options.js";
import { DENIED_IN_DOUBT, scriptCallOf } from "./report.js";
import type { Scope } from "./scope.js";
import type { PendingCall, Progress } from "./types.js";
import { exactValue, parseExact } from "./values.js";

export type Resolution = RunResolution | RunDecision;

/** A call that waits, and why the run paused for it. */
export interface Wait {
  interruptionId: string;
  interruptionKind: NonNullable<RunInterruption["kind"]>;
  idempotencyKey: string;
  call: PendingCall;
  reason?: string | undefined;
  cause?: string | undefined;
}

/** Starts the reason by which a run's calls show that a denial in the messages has ended it. */
const DENIED_IN_MESSAGES = "The approval request was denied";

const UNKNOWN_OUTCOME = {
  kind: "unknown-outcome",
  warning: "This call was started, and may or may not have had its effect.",
} as const;

const POSSIBLE_REPEAT = {
  kind: "possible-repeat",
  warning: "An earlier call of this tool may have had its effect, and this one could repeat it.",
} as const;

export function waitOf(scope: Scope, interruption: RunInterruption): Wait {
  const { id, kind = "host", idempotencyKey = "", payload } = interruption;
  const wait = { interruptionId: id, interruptionKind: kind, idempotencyKey };
  if (kind === "host") {
    const { call, reason, doubt } = payload as Question;
    return { ...wait, call: { ...call, ...(doubt && POSSIBLE_REPEAT) }, reason, cause: doubt };
  }
  const call = scriptCallOf(scope, interruption, Number.POSITIVE_INFINITY);
  if (kind === "approval") {
    const cause = "The script has called the tool again, after an unknown outcome was denied.";
    return { ...wait, call: { ...call, ...POSSIBLE_REPEAT }, cause };
  }
  const { cause } = payload as { cause: string };
  return { ...wait, call: { ...call, ...UNKNOWN_OUTCOME }, cause };
}

export function waitsIn({ resume, state }: PausedOutput): Wait[] {
  return resume.calls.map((call, at) => ({
    interruptionId: state.interruptionIds[at] ?? "",
    interruptionKind: state.kinds?.[at] ?? "host",
    idempotencyKey: state.idempotencyKeys?.[at] ?? "",
    call,
  }));
}

function verdictIn(answer: unknown): unknown {
  return typeof answer === "boolean" ? answer : ownMember(answer, "approved");
}

function denial({ interruptionId, interruptionKind }: Wait, reason: unknown): Resolution {
  const reasons = [interruptionKind === "unknown-outcome" && DENIED_IN_DOUBT, reason];
  const text = reasons.filter((it) => typeof it === "string").join(" ");
  return { interruptionId, decision: "deny", reason: text || undefined };
}

/** It names the interruption, because a call may pause more than once. */
function reasonInMessages({ interruptionId }: Wait): string {
  return `${DENIED_IN_MESSAGES} (${interruptionId}).`;
}

export function denialsOfPause(waits: Wait[]): Resolution[] {
  return waits.map((wait) => denial(wait, reasonInMessages(wait)));
}

function hasDenial(calls: RunCall[], reason: string): boolean {
  return calls.some(({ status, error }) => status === "denied" && error?.message.includes(reason));
}

export function wasDeniedAt(waits: Wait[], calls: RunCall[]): boolean {
  return waits.some((wait) => hasDenial(calls, reasonInMessages(wait)));
}

export function wasEndedByDenial(calls: RunCall[]): boolean {
  return hasDenial(calls, `${DENIED_IN_MESSAGES} (`);
}

function hostAnswer({ interruptionId, call }: Wait, rest?: { result: unknown }): Resolution {
  const value: Approval = { toolName: call.toolName, input: call.input, ...rest };
  return { interruptionId, value };
}

function approve(scope: Scope, wait: Wait): Resolution {
  scope.approved.add(wait.idempotencyKey);
  if (wait.interruptionKind === "host") return hostAnswer(wait);
  return { interruptionId: wait.interruptionId, decision: "approve" };
}

function withResult(wait: Wait, result: unknown): Resolution {
  if (wait.interruptionKind === "host") return hostAnswer(wait, { result });
  // The library's own approvals take no result.
  if (wait.interruptionKind === "approval") return denial(wait, "It has already been done.");
  return { interruptionId: wait.interruptionId, value: result };
}

/** Nothing if the call could repeat an effect, and the answer does not show that this was known. */
function resolutionOf(scope: Scope, wait: Wait, answer: unknown): Resolution | undefined {
  const verdict = verdictIn(answer);
  if (!wait.call.kind && verdict === true) return approve(scope, wait);
  if (!wait.call.kind || verdict === false) return denial(wait, ownMember(answer, "reason"));
  const hasResult = Object.hasOwn(Object(answer), "result");
  if (!hasResult && ownMember(answer, "repeat") !== true) return undefined;
  scope.settled.add(wait.call.toolName);
  if (hasResult) return withResult(wait, exactValue(ownMember(answer, "result")));
  return approve(scope, wait);
}

/** An approval response has room for more than a yes only in its `reason`. */
export function decideByResponse(
  scope: Scope,
  waits: Wait[],
  reason: string | undefined,
): Resolution[] | undefined {
  const given = waits.some(({ call }) => call.kind) ? parseExact(reason ?? "") : undefined;
  const resolutions = waits.map((wait, at) => {
    if (Array.isArray(given)) return resolutionOf(scope, wait, given[at]);
    return resolutionOf(scope, wait, wait.call.kind ? given : true);
  });
  return resolutions.every((resolution) => resolution !== undefined) ? resolutions : undefined;
}

export async function decideByCallback(
  scope: Scope,
  waits: Wait[],
  progress: Progress,
): Promise<Resolution[] | undefined> {
  const { messages, abortSignal } = scope.execution;
  const resolutions: Resolution[] = [];
  // Calls in doubt come first, because the run stops if one of them is left undecided.
  const inDoubt = waits.filter(({ call }) => call.kind);
  for (const wait of new Set([...inDoubt, ...waits])) {
    abortSignal?.throwIfAborted();
    const { call, idempotencyKey: toolCallId, reason, cause } = wait;
    const facts = structuredClone({ ...call, ...progress, toolCallId, reason, cause });
    const answer = await scope.options.onApproval?.({ ...facts, messages, abortSignal });
    const resolution = resolutionOf(scope, wait, answer);
    if (!resolution) return undefined;
    resolutions.push(resolution);
  }
  return resolutions;
}
