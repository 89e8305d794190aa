import type {
  RunInterruption,
  RunLimits,
  RunnerOptions,
  Sandbox,
  SandboxOptions,
} from "@cordon/sdk";
import type {
  JSONValue,
  ModelMessage,
  ToolApprovalConfiguration,
  ToolExecutionOptions,
  ToolSet,
} from "ai";

/** A script's call of a tool. A BigInt in its input is a string of its digits. */
export type ScriptCall = { toolName: string; input: JSONValue };

/** A call that waits for a decision. */
export interface PendingCall extends ScriptCall {
  /**
   * Set if making the call could repeat an effect: its own outcome is unknown, or that of an
   * earlier call of its tool is. A plain approval does not make such a call.
   */
  kind?: "unknown-outcome" | "possible-repeat";
  /** What `kind` means, for the person who decides. */
  warning?: string;
}

export interface ApprovalRequest extends PendingCall, Progress {
  /** The one that the tool's `execute` gets. */
  toolCallId: string;
  /** From `toolApproval`. */
  reason: string | undefined;
  /** With `kind`: what happened. It may hold a tool's own words, and the model never sees it. */
  cause: string | undefined;
  messages: ModelMessage[];
  abortSignal: AbortSignal | undefined;
}

export type ApprovalAnswer =
  | boolean
  | { approved: boolean; reason?: string | undefined }
  /** For a call with a `kind`: make it, although that may repeat its effect. */
  | { repeat: true }
  /** For a call with a `kind`: it has happened, and the script gets this as its result. */
  | { result: unknown };

/** The script tool's context holds each tool's own, by name. */
export type CodeModeContext<TOOLS extends ToolSet> = Parameters<
  Extract<ToolApprovalConfiguration<TOOLS, unknown>, (options: never) => unknown>
>[0] extends { toolsContext: infer CONTEXT }
  ? CONTEXT
  : never;

export interface CodeModeOptions<TOOLS extends ToolSet = ToolSet, RUNTIME_CONTEXT = unknown>
  extends Pick<
    RunnerOptions<string>,
    "store" | "continuationSecret" | "continuationCodec" | "continuationAudience" | "reusableTokens"
  > {
  /** As in generateText(), for these tools. Only an explicit "approved" waives `needsApproval`. */
  toolApproval?: ToolApprovalConfiguration<TOOLS, RUNTIME_CONTEXT>;
  /** For `toolApproval`, because the AI SDK does not give its own to a tool. */
  runtimeContext?: RUNTIME_CONTEXT;
  /** Decides each call while the generation waits. Without it, the AI SDK's messages do. */
  onApproval?(request: ApprovalRequest): ApprovalAnswer | PromiseLike<ApprovalAnswer>;
  /** The tools of which a second call does no harm, even under a new `toolCallId`. */
  idempotentTools?: readonly (keyof TOOLS & string)[];
  /** Gets what your code threw. The script and the model see only the text that it returns. */
  onError?(error: unknown): unknown;
  /** Whose conversation this is, say. A paused script resumes only with an equal value. */
  continuationContext?: unknown;
  limits?: RunLimits;
  /** Of the value, and of the logs. More is cut in the middle. Default 20,000. */
  maxOutputChars?: number;
}

/** What a person is asked. It has the script's progress if any call has a `kind`. */
export interface Resume extends Partial<Progress> {
  id: string;
  calls: PendingCall[];
}

/** One or the other. Whatever the model wrote as `resume` has been replaced with the facts. */
export interface CodeModeInput {
  source?: string;
  resume?: Resume;
}

/** How many calls of each tool had started, and so may have had their effect. */
export type CallCounts = Record<string, number>;

export interface Progress {
  callsMade: CallCounts;
  /** The last 50 calls that returned a result. A long input is cut. */
  callsFinished: ScriptCall[];
}

export type CodeModeOutput = {
  logs?: string;
  warning?: string;
  /** Calls that may or may not have had their effect. */
  unknownOutcomes?: ScriptCall[];
  callsFinished?: ScriptCall[];
} & (
  | { status: "completed"; value: JSONValue }
  | { status: "failed"; error: string; callsMade: CallCounts }
  | { status: "paused"; next: string; resume: Resume; callsMade: CallCounts; state: PauseState }
);

/** It travels in the messages, and is not sent to the model. Its lists follow `resume.calls`. */
export type PauseState = {
  continuation: string;
  interruptionIds: string[];
  /** Without them, every call is of the kind "host". */
  kinds?: NonNullable<RunInterruption["kind"]>[];
  idempotencyKeys?: string[];
};

/** @internal */
export type Execution = ToolExecutionOptions<unknown>;

export type Language = "python" | "node" | "shell";

export interface ExecuteCodeOptions extends Omit<SandboxOptions, "abortSignal"> {
  /** For every call, so that files last. You close it. Without it, each call has a new one. */
  sandbox?: Sandbox | undefined;
  /** Default 1 minute. */
  timeoutMs?: number | undefined;
  /** Of each stream. More is cut in the middle. Default 20,000. */
  maxOutputChars?: number | undefined;
}

export interface ExecuteCodeInput {
  language: Language;
  code: string;
}

export interface ExecuteCodeOutput {
  exitCode: number;
  stdout: string;
  stderr: string;
  timedOut?: true;
  outOfMemory?: true;
}
