/*
 * Pauses and approvals in a conversation. The model writes tool calls, with their ids, and nothing
 * else here. So an approval counts only if the application has just given it, to this very input.
 */
import { isDeepStrictEqual } from "node:util";
import type { JSONValue, ModelMessage, ToolApprovalResponse, ToolResultPart } from "ai";
import type { CodeModeInput, CodeModeOutput, PauseState, Resume } from "./types.js";

type Part = Exclude<ModelMessage["content"], string>[number];
export type PausedOutput = Extract<CodeModeOutput, { status: "paused" }>;

export interface Pause {
  output: PausedOutput;
  /** The script that paused. */
  source: string | undefined;
  /** No message of the user has come since. */
  isInThisTurn: boolean;
  /** So its calls may have been made, by a request that left no result. */
  wasApproved: boolean;
}

export interface Denial {
  pause: PausedOutput;
  /** Of the script tool's call that asked. */
  toolCallId: string;
}

function partsOf(messages: ModelMessage[], role: "assistant" | "tool"): Part[] {
  return messages.flatMap((message): Part[] =>
    message.role === role && typeof message.content !== "string" ? message.content : [],
  );
}

/** Providers ignore options that are not their own, and messages keep them. */
export function toModelOutput({ output }: { output: CodeModeOutput }) {
  if (output.status !== "paused") return { type: "json", value: output as JSONValue } as const;
  const { state, ...value } = output;
  const shown = value as unknown as JSONValue;
  return { type: "json", value: shown, providerOptions: { cordon: state } } as const;
}

function resumes(input: unknown, resume: Resume): boolean {
  const given = input as CodeModeInput | null | undefined;
  return !given?.source && isDeepStrictEqual(given?.resume, resume);
}

function outputOf({ output }: ToolResultPart): CodeModeOutput | undefined {
  if (output.type !== "json") return undefined;
  const value = output.value as unknown as CodeModeOutput | null;
  if (value?.status !== "paused") return value ?? undefined;
  // The state is in the value if convertToModelMessages() was not given the tools.
  const state = (output.providerOptions?.cordon as PauseState | undefined) ?? value.state;
  return state && Array.isArray(value.resume?.calls) ? { ...value, state } : undefined;
}

/** What the messages say of earlier scripts. */
export class History {
  /** Those that have been neither resumed nor denied, oldest first. */
  readonly pauses = new Set<Pause>();
  readonly denials: Denial[] = [];
  /** The latest output of each script. */
  readonly #outputs = new Set<CodeModeOutput>();
  readonly #mayHaveRun: string[] = [];
  readonly #scriptCalls = new Map<string, { source: string | undefined; pause?: Pause }>();
  readonly #askedAbout = new Map<string, { toolCallId: string; pause: Pause | undefined }>();

  constructor(messages: ModelMessage[]) {
    for (const { role, content } of messages) {
      if (role === "user") for (const pause of this.pauses) pause.isInThisTurn = false;
      for (const part of typeof content === "string" ? [] : content) this.#read(part, role);
    }
  }

  /** The pause that this input repeats exactly. */
  pauseResumedBy(input: unknown): Pause | undefined {
    return [...this.pauses].find(({ output }) => resumes(input, output.resume));
  }

  /** The tools that have a call of which nobody has said how it ended. */
  toolsInDoubt(butFor: Pause | undefined): string[] {
    const unknown = [...this.#outputs]
      .filter((output) => output !== butFor?.output)
      .flatMap(({ unknownOutcomes }) => (Array.isArray(unknownOutcomes) ? unknownOutcomes : []));
    return [...this.#mayHaveRun, ...unknown.map((call) => call?.toolName)];
  }

  #read(part: Part, role: string): void {
    if (part.type === "tool-call") {
      this.#readCall(part.toolCallId, part.input as CodeModeInput | null | undefined);
    } else if (part.type === "tool-approval-request" && !part.isAutomatic) {
      const { approvalId, toolCallId } = part;
      const pause = this.#scriptCalls.get(toolCallId)?.pause;
      this.#askedAbout.set(approvalId, { toolCallId, pause });
    } else if (part.type === "tool-approval-response") {
      this.#readResponse(part);
    } else if (part.type === "tool-result" && role === "tool") {
      this.#readResult(part);
    }
  }

  #readCall(toolCallId: string, input: CodeModeInput | null | undefined): void {
    const pause = this.pauseResumedBy(input);
    if (pause) this.#scriptCalls.set(toolCallId, { source: pause.source, pause });
    else if (input?.source) this.#scriptCalls.set(toolCallId, { source: input.source });
    else this.#scriptCalls.delete(toolCallId);
  }

  #readResponse({ approvalId, approved }: ToolApprovalResponse): void {
    const request = this.#askedAbout.get(approvalId);
    if (!request?.pause) return;
    if (approved === true) request.pause.wasApproved = true;
    else this.#deny(request.pause, request.toolCallId);
  }

  #deny(pause: Pause, toolCallId: string): void {
    if (!this.pauses.delete(pause)) return;
    this.denials.push({ pause: pause.output, toolCallId });
    if (!pause.wasApproved) return;
    this.#mayHaveRun.push(...pause.output.resume.calls.map(({ toolName }) => toolName));
  }

  /** An error, as from an abort, leaves a pause waiting. */
  #readResult(part: ToolResultPart): void {
    const { source, pause } = this.#scriptCalls.get(part.toolCallId) ?? {};
    if (pause && part.output.type === "execution-denied") this.#deny(pause, part.toolCallId);
    const output = outputOf(part);
    if (!output || (!source && !pause && !this.#hasState(part))) return;
    if (pause) {
      this.pauses.delete(pause);
      this.#outputs.delete(pause.output);
    }
    this.#outputs.add(output);
    if (output.status !== "paused") return;
    this.pauses.add({ output, source, isInThisTurn: true, wasApproved: false });
  }

  /** No other tool's JSON can imitate this, so it counts even if its call has been pruned. */
  #hasState({ output }: ToolResultPart): boolean {
    return output.type === "json" && output.providerOptions?.cordon !== undefined;
  }
}

/** The call that a request was for. Calls that share an id leave that in doubt. */
function callAskedAbout(messages: ModelMessage[], approvalId: string) {
  for (const message of messages.toReversed()) {
    const parts = partsOf([message], "assistant");
    const request = parts.find(
      (part) => part.type === "tool-approval-request" && part.approvalId === approvalId,
    );
    if (request?.type !== "tool-approval-request") continue;
    const [call, twin] = parts.filter(
      (part) => part.type === "tool-call" && part.toolCallId === request.toolCallId,
    );
    const isPlain = call?.type === "tool-call" && !call.providerExecuted && !twin;
    return isPlain && !request.isAutomatic ? call : undefined;
  }
  return undefined;
}

/** The approvals that this generation starts with, each with its call. */
export function freshApprovals(messages: ModelMessage[]) {
  const answers = partsOf(messages.slice(-1), "tool");
  const hasResult = (toolCallId: string) =>
    answers.some((part) => part.type === "tool-result" && part.toolCallId === toolCallId);
  return answers.flatMap((response) => {
    if (response.type !== "tool-approval-response" || response.approved !== true) return [];
    const call = callAskedAbout(messages, response.approvalId);
    return call && !hasResult(call.toolCallId) ? [{ call, response }] : [];
  });
}

/**
 * The AI SDK's word is not enough: a `toolApproval` that knows nothing of this tool lets it run
 * unasked. Of two approved calls that would resume one pause, only the first counts.
 */
export function approvalOf(
  messages: ModelMessage[],
  toolCallId: string,
  resume: Resume,
): ToolApprovalResponse | undefined {
  const first = freshApprovals(messages).find(({ call }) => resumes(call.input, resume));
  return first?.call.toolCallId === toolCallId ? first.response : undefined;
}
