// What the bridge sends. Values are still JSON text here.
import type { RunCall, RunInterruption, RunLog } from "./types.js";

/** What holds for every call of an attempt. It comes before the first. */
export interface Terms {
  runId: string;
  deadlineUs: number;
  maxBytes: number;
}

export interface CallEvent {
  type: "call";
  index: number;
  name: string;
  arguments: string;
  idempotencyKey: string;
  isLoader?: true;
  isSync?: true;
  isApproved?: true;
  resume?: { interruptionId: string; payload: string; resolution: string };
}

export interface RawCall extends Omit<RunCall, "arguments"> {
  arguments: string;
}

export interface RawInterruption extends Required<Omit<RunInterruption<string>, "arguments">> {
  arguments: string;
  call: number;
}

export interface RawError {
  code: string;
  message: string;
  name?: string;
  stack?: string;
  cause?: string;
  details?: string;
  call?: number;
}

export type Outcome = {
  logs: RunLog[];
  logsTruncated?: true;
  calls: RawCall[];
  repeated?: true;
  alreadyResolved?: RawCall[];
} & (
  | { status: "completed"; value: string }
  | { status: "interrupted"; continuation: string; interruptions: RawInterruption[] }
  | { status: "failed"; error: RawError; continuation?: string }
);

export type BridgeEvent =
  | CallEvent
  | ({ type: "terms" } & Terms)
  | { type: "accepted" }
  | ({ type: "log"; printable: string } & RunLog)
  | { type: "end"; outcome: Outcome }
  /** The outcome that it is going to have, once its calls under way have been answered. */
  | { type: "suspending"; outcome: Outcome }
  | { type: "done"; value: unknown }
  | { type: "refused"; message: string; isMisuse?: true };
