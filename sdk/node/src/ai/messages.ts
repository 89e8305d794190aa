/*
 * Pauses and approvals in a conversation. The model writes tool calls, with their ids, and nothing
 * else here. So an approval counts only if the application has just given it, to this very input.
 */
import { isDeepStrictEqual } from "node:util";
import type { JSONValue, ModelMessage } from "ai";
import type { CodeModeInput, CodeModeOutput, PauseState, Resume } from "./types.js";

type Part = Exclude<ModelMessage["content"], string>[number];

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

/** The pause that this repeats exactly, unless it has already been resumed or denied. */
export function findPause(messages: ModelMessage[], resume: Resume): PauseState | undefined {
  const resumers = new Set<string>();
  let found: PauseState | undefined;
  for (const { role, content } of messages) {
    for (const part of typeof content === "string" ? [] : content) {
      if (part.type === "tool-call") {
        resumers[resumes(part.input, resume) ? "add" : "delete"](part.toolCallId);
      }
      if (role !== "tool" || part.type !== "tool-result") continue;
      if (resumers.has(part.toolCallId)) return undefined;
      if (part.output.type !== "json") continue;
      const output = part.output.value as unknown as CodeModeOutput | null;
      // The state is in the value if convertToModelMessages() was not given the tools.
      if (output?.status === "paused" && isDeepStrictEqual(output.resume, resume)) {
        found ??= (part.output.providerOptions?.cordon as PauseState | undefined) ?? output.state;
      }
    }
  }
  return found;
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

/**
 * The AI SDK's word is not enough: a `toolApproval` that knows nothing of this tool lets it run
 * unasked. Of two approved calls that would resume one pause, only the first counts.
 */
export function isApproved(messages: ModelMessage[], toolCallId: string, resume: Resume): boolean {
  const answers = partsOf(messages.slice(-1), "tool");
  if (answers.some((part) => part.type === "tool-result" && part.toolCallId === toolCallId)) {
    return false;
  }
  const first = answers
    .filter((part) => part.type === "tool-approval-response")
    .filter(({ approved }) => approved === true)
    .map(({ approvalId }) => callAskedAbout(messages, approvalId))
    .find((call) => resumes(call?.input, resume));
  return first?.toolCallId === toolCallId;
}
