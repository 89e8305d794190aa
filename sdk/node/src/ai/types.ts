import type { RunLimits, RunnerOptions, Sandbox, SandboxOptions } from "@cordon/sdk";
import type {
  JSONValue,
  ModelMessage,
  ToolApprovalConfiguration,
  ToolExecutionOptions,
  ToolSet,
} from "ai";

/** A call that waits for approval. */
export interface PendingCall {
  toolName: string;
  input: JSONValue;
}

export interface ApprovalRequest extends PendingCall {
  /** The one that the tool's `execute` will get. */
  toolCallId: string;
  /** From `toolApproval`. */
  reason: string | undefined;
  messages: ModelMessage[];
  abortSignal: AbortSignal | undefined;
}

export type ApprovalAnswer = boolean | { approved: boolean; reason?: string | undefined };

/** The script tool's context holds each tool's own, by name. */
export type CodeModeContext<TOOLS extends ToolSet> = Parameters<
  Extract<ToolApprovalConfiguration<TOOLS, unknown>, (options: never) => unknown>
>[0] extends { toolsContext: infer CONTEXT }
  ? CONTEXT
  : never;

export interface CodeModeOptions<TOOLS extends ToolSet = ToolSet, RUNTIME_CONTEXT = unknown>
  extends Pick<
    RunnerOptions<string>,
    "store" | "continuationSecret" | "continuationCodec" | "continuationAudience"
  > {
  /** As in generateText(), whose own setting sees only the script tool. Over `needsApproval`. */
  toolApproval?: ToolApprovalConfiguration<TOOLS, RUNTIME_CONTEXT>;
  /** For `toolApproval`, because the AI SDK does not give its own to a tool. */
  runtimeContext?: RUNTIME_CONTEXT;
  /** Decides each call while the generation waits. Without it, the AI SDK's messages do. */
  onApproval?(request: ApprovalRequest): ApprovalAnswer | PromiseLike<ApprovalAnswer>;
  /** Whose conversation this is, say. A paused script resumes only with an equal value. */
  continuationContext?: unknown;
  limits?: RunLimits;
  /** Of the value, and of the logs. More is cut in the middle. Default 20,000. */
  maxOutputChars?: number;
}

export interface Resume {
  id: string;
  calls: PendingCall[];
}

/** One or the other. */
export interface CodeModeInput {
  source?: string;
  resume?: Resume;
}

/** How many calls of each tool had started, and so may have had their effect. */
export type CallCounts = Record<string, number>;

export type CodeModeOutput = { logs?: string } & (
  | { status: "completed"; value: JSONValue; warning?: string }
  | { status: "failed"; error: string; callsMade: CallCounts }
  | { status: "paused"; next: string; resume: Resume; callsMade: CallCounts; state: PauseState }
);

/** It travels in the messages, and is not sent to the model. */
export type PauseState = { continuation: string; interruptionIds: string[] };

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
