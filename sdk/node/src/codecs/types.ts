export interface ContinuationOperationContext {
  abortSignal: AbortSignal;
  /** On the clock of Date.now(). */
  deadlineMs: number;
}

/** Turns a paused run into a token and back. It must let nobody forge or alter the state. */
export interface ContinuationCodec<TOKEN = unknown> {
  encode(
    state: RunContinuationState,
    context?: ContinuationOperationContext,
  ): TOKEN | Promise<TOKEN>;
  decode(
    token: TOKEN,
    context?: ContinuationOperationContext,
  ): RunContinuationState | Promise<RunContinuationState>;
  /** Used in place of decode(), to spend a token only on a resume that is accepted. */
  decodeTransaction?(
    token: TOKEN,
    context?: ContinuationOperationContext,
  ): ContinuationDecodeTransaction | Promise<ContinuationDecodeTransaction>;
}

export interface ContinuationDecodeTransaction {
  state: RunContinuationState;
  commit(): void | Promise<void>;
  rollback(): void | Promise<void>;
}

/** Plain JSON, to be kept whole. */
export interface RunContinuationState {
  version: 2;
  runtime: "run-replay-v2";
  serde: "run-js-v1";
  source: string;
  logicalRunId: string;
  scopeHash: string;
  determinism: { dateNowMs: number; randomSeed: string };
  ledger: RunLedgerEntry[];
  /** The run itself, in base64url. The other members only describe it. */
  cordon?: string;
}

interface Entry {
  bindingName: string;
  inputJson: string;
}

interface Settled {
  settledOrder: number;
  dateNowMs: number;
}

interface Blocking {
  bridgeKind: "sync-host" | "module-normalize" | "module-load";
}

interface Rejected {
  status: "rejected";
  error: { name: string; message: string; stack?: string; code?: string; details?: unknown };
}

/** Members that end in Json are in the format of docs/reference/values.md. */
export type RunLedgerEntry = Entry &
  (
    | ((Settled | Blocking) & ({ status: "fulfilled"; valueJson: string } | Rejected))
    | { status: "interrupted"; interruptionId: string; payloadJson: string }
  );

export interface SignedContinuationCodecOptions {
  /** At least 32 unguessable bytes. */
  secret: string | Uint8Array;
  /** Older secrets, which only open tokens. */
  verificationSecrets?: (string | Uint8Array)[];
  /** Default: 1 hour. */
  maxAgeMs?: number;
  /** Default: 32 MiB. */
  maxTokenBytes?: number;
  /** How far ahead the clock of a token's maker may be. Default: 1 minute. */
  clockSkewMs?: number;
}

export interface StoredContinuation {
  state: RunContinuationState;
  expiresAtMs: number;
}

export interface ContinuationStorage {
  set(
    key: string,
    value: StoredContinuation,
    context?: ContinuationOperationContext,
  ): void | Promise<void>;
  /** Atomically claims the entry. Undefined if there is none, or another claim holds it. */
  acquire(
    key: string,
    claimId: string,
    context?: ContinuationOperationContext,
  ): StoredContinuation | undefined | Promise<StoredContinuation | undefined>;
  /** Deletes the entry, if this claim holds it. */
  consume(key: string, claimId: string): void | Promise<void>;
  release(key: string, claimId: string): void | Promise<void>;
}
