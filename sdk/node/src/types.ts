// A type that `run` has too gains only optional members, so that code which builds one compiles.
import type { ContinuationCodec } from "./codecs/types.js";
import type { Store } from "./store.js";

export type HostFunction<ARGUMENTS extends unknown[] = unknown[], OUTPUT = unknown> = (
  ...args: ARGUMENTS
) => OUTPUT | Promise<OUTPUT>;

export type HostFunctionGroup = Record<string, HostFunction<never[], unknown>>;

/** Each group is a global in the script: `{ orders: { list } }` gives it `orders.list()`. */
export type HostFunctions = Record<string, HostFunctionGroup>;

/** A function may also be a global by itself: `{ refund }` gives the script `refund()`. */
export type HostGlobals = Record<string, HostFunctionGroup | HostFunction<never[], unknown>>;

/** The script gets their values rather than promises. They cannot interrupt or need approval. */
export type SyncHostFunctions = HostFunctions;

export interface HostFunctionResumeContext {
  interruptionId: string;
  payload: unknown;
  resolution: unknown;
}

export interface HostFunctionContext {
  /** Aborts when the run fails or pauses, or ends without waiting for a call. */
  abortSignal: AbortSignal;
  /** Names this attempt. */
  invocationId: string;
  /** The same in every attempt at the run. */
  logicalRunId: string;
  requestId: string;
  /** From 1, in the order that the script made its calls. */
  requestIndex: number;
  hostFunctionName: string;
  /** Unique to this call of this run, and the same on every retry. */
  idempotencyKey?: string;
  /** Pauses the run. Call it before any effect: the function is called again after the resume. */
  interrupt(payload: unknown): never;
  /** Set when the function is called again after it interrupted. */
  resume?: HostFunctionResumeContext;
}

export interface RunModuleLoader {
  /** Names this set of modules. A run needs it to pause, and its resume must give the same. */
  identity?: string;
  /** Gives a module's full name. Without it, the specifier is the name. */
  normalize?(specifier: string, importer: string): string | Promise<string>;
  load(specifier: string): string | Promise<string>;
}

/** Each is a whole number from 1 to 2,147,483,647. docs/reference/limits.md has the defaults. */
export interface RunLimits {
  timeoutMs?: number;
  cpuTimeMs?: number;
  memoryLimitBytes?: number;
  maxStackSizeBytes?: number;
  maxResultBytes?: number;
  maxConsoleOutputBytes?: number;
  maxSourceBytes?: number;
  maxHostFunctionArgumentsBytes?: number;
  maxHostFunctionOutputBytes?: number;
  maxBridgeRequests?: number;
  maxInFlightBridgeRequests?: number;
  maxContinuationBytes?: number;
  maxValueDepth?: number;
}

export interface RunLog {
  level: "log" | "info" | "debug" | "warn" | "error";
  /** Chosen by the script: escape it before you show it. */
  text: string;
}

export interface RunnerOptions<TOKEN = string> {
  limits?: RunLimits;
  syncHostFunctions?: HostGlobals;
  /** Encrypts tokens. At least 32 bytes. Default: the variable RUN_CONTINUATION_SECRET. */
  continuationSecret?: string | Uint8Array;
  continuationCodec?: ContinuationCodec<TOKEN>;
  /**
   * Do not record in the default store that a secret's or a codec's token has been used. A second
   * use then makes its calls again.
   */
  reusableTokens?: boolean;
  /** In place of a secret or a codec. Without any, a run that pauses goes into the default store. */
  store?: Store;
  /** A token works only for a runner with the same audience. */
  continuationAudience?: string;
  /** Takes console output, which otherwise goes to stdout and stderr. */
  onLog?(log: RunLog): void;
}

export type RunSourceType = "function-body" | "module";

export interface RunResolution<VALUE = unknown> {
  interruptionId: string;
  /** For an approval, `true` or `false`. For an unknown outcome, the call's result. */
  value: VALUE;
}

export type RunDecision =
  | { interruptionId: string; decision: "approve" }
  | { interruptionId: string; decision: "deny"; reason?: string | undefined };

export interface RunInput<TOKEN = unknown> {
  /** JavaScript or TypeScript. */
  source: string;
  /** Default: a function's body, with `await` and `return`, or a module if there is a loader. */
  sourceType?: RunSourceType;
  /** The script's global `input`. A resume keeps the one that the run started with. */
  input?: unknown;
  /** The script's default for `Intl`, which a resume keeps. Default "en-US". */
  locale?: string;
  /** The script's IANA time zone, which a resume keeps. Default "UTC". */
  timeZone?: string;
  hostFunctions?: HostGlobals;
  moduleLoader?: RunModuleLoader;
  abortSignal?: AbortSignal;
  limits?: RunLimits;
  continuation?: TOKEN;
  resolutions?: RunResolution[];
  /** Whose run this is, say. A resume must give an equal value. */
  continuationContext?: unknown;
  /** In place of the runner's. */
  onLog?(log: RunLog): void;
}

/** A resume may leave out the source, and may approve or deny. */
export interface ResumeInput<TOKEN = unknown>
  extends Omit<RunInput<TOKEN>, "source" | "continuation" | "resolutions"> {
  source?: string;
  continuation: TOKEN;
  resolutions?: (RunResolution | RunDecision)[];
}

export interface RunInterruption<PAYLOAD = unknown> {
  id: string;
  hostFunctionName: string;
  arguments: unknown[];
  payload: PAYLOAD;
  /** Why the call waits. With "host", this and the key are not enumerable. */
  kind?: "host" | "approval" | "unknown-outcome";
  idempotencyKey?: string;
}

export interface RunCompletedResult<OUTPUT = unknown> {
  status: "completed";
  value: OUTPUT;
}

export interface RunInterruptedResult<TOKEN = unknown> {
  status: "interrupted";
  interruptions: RunInterruption[];
  /** Whoever holds it can resume the run. */
  continuation: TOKEN;
}

export type RunResult<OUTPUT = unknown, TOKEN = unknown> =
  RunCompletedResult<OUTPUT> | RunInterruptedResult<TOKEN>;

export interface RunCall {
  hostFunctionName: string;
  /** Null past the first 4 MiB in the list, or if they hold a value that this Node lacks. */
  arguments: unknown[] | null;
  status: "fulfilled" | "rejected" | "denied" | "interrupted" | "cancelled" | "pending";
  idempotencyKey: string;
  /** It reached its function. A cancelled call that had started may have had its effect. */
  started: boolean;
  /** It had ended before this attempt. */
  replayed?: boolean;
  error?: { code: string; message: string; cause?: string };
}

/** On every result, and on the error of a run that got under way. None of it is enumerable. */
export interface RunReport {
  /** The output since the last pause. */
  readonly logs: RunLog[];
  readonly logsTruncated: boolean;
  /** Every call since the run began. */
  readonly calls: RunCall[];
  /** Nothing ran: the store already held this outcome. */
  readonly repeated: boolean;
  /** The calls for which your resolution came too late. */
  readonly alreadyResolved: RunCall[];
}

export interface Runner<TOKEN = unknown> {
  run<OUTPUT = unknown>(input: RunInput<TOKEN>): Promise<RunResult<OUTPUT, TOKEN>>;
}

export interface CordonRunner<TOKEN = unknown> extends Runner<TOKEN> {
  run<OUTPUT = unknown>(
    input: RunInput<TOKEN> | ResumeInput<TOKEN>,
  ): Promise<RunResult<OUTPUT, TOKEN> & RunReport>;
}
