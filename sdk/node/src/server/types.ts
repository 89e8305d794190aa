// docs/openapi.json describes these in full. Values have been decoded, as those of `run` are.
import type { RunLimits, RunLog, RunSourceType } from "../types.js";

export interface ServerOptions {
  /** Default: the variable CORDON_URL, or else http://127.0.0.1:7070. */
  url?: string | undefined;
  /** Default: the variable CORDON_KEY. */
  key?: string | undefined;
  fetch?: typeof fetch | undefined;
}

export interface RequestOptions {
  signal?: AbortSignal | undefined;
}

export interface ServerRunInput extends RequestOptions {
  source: string;
  input?: unknown;
  limits?: RunLimits;
  language?: "js" | "ts";
  sourceType?: RunSourceType;
  fileName?: string;
  locale?: string;
  timeZone?: string;
  /** Whether to wait until it has ended or paused. Default true. */
  wait?: boolean;
  /** The same request with the same key gives the same run, and starts no other. */
  idempotencyKey?: string;
}

export type ServerRunStatus = "queued" | "running" | "paused" | "completed" | "failed";

export interface ServerRunSummary {
  id: string;
  status: ServerRunStatus;
  summary?: string;
  createdBy: string;
  createdAtMs: number;
  updatedAtMs: number;
}

export interface ServerCall {
  call: number;
  hostFunctionName: string;
  arguments?: unknown[];
  /** In their place if they are very large: the start of their JSON. */
  argumentsStart?: string;
  status: "pending" | "fulfilled" | "rejected" | "denied" | "interrupted" | "cancelled";
  started: boolean;
  idempotencyKey: string;
  error?: { code: string; message: string };
}

export interface ServerRun extends ServerRunSummary {
  source?: string;
  input?: unknown;
  value?: unknown;
  error?: { code: string; message: string; name?: string; stack?: string; details?: unknown };
  calls: ServerCall[];
  logs: RunLog[];
  logsTruncated?: boolean;
  /** Those that it waits for. */
  approvals: CallApproval[];
}

export type ServerRunEvent = { number: number; timeMs: number } & (
  | { type: "started" | "resumed" | "paused" | "completed" | "failed" }
  | ({ type: "log" } & RunLog)
  | ({ type: "call" | "answer" } & ServerCall)
  | {
      type: "decided";
      approvalId: string;
      call: number;
      hostFunctionName: string;
      state: ApprovalState;
      decidedBy?: string;
      note?: string;
    }
);

export type ApprovalState = "pending" | "approved" | "denied" | "expired" | "withdrawn";

interface ApprovalBase {
  id: string;
  state: ApprovalState;
  createdAtMs: number;
  expiresAtMs: number;
  decidedAtMs?: number;
  decidedBy?: string;
  note?: string;
}

export interface CallApproval extends ApprovalBase {
  kind: "call";
  runId: string;
  reason: "approval" | "host" | "unknown-outcome";
  hostFunctionName: string;
  call: number;
  line?: number;
  arguments: unknown[];
  payload?: unknown;
  value?: unknown;
}

export interface RequestApproval extends ApprovalBase {
  kind: "request";
  sandbox: string;
  method: string;
  url: string;
  headers?: [string, string][];
  injectedHeaders?: string[];
  body?: string;
  /** In place of the same key without the suffix, for bytes that are not text. */
  headersBase64?: string;
  bodyBase64?: string;
}

export type Approval = CallApproval | RequestApproval;
