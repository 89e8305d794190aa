import { randomBytes } from "node:crypto";
import {
  type CordonRunner,
  createRunner,
  createSignedContinuationCodec,
  type ResumeInput,
  type RunCall,
  type RunDecision,
  RunError,
  type RunInterruption,
  type RunResolution,
} from "@cordon/sdk";
import type { Tool, ToolSet } from "ai";
import { checkPositive } from "../limits.js";
import { callTool, DENIED, type Question, type Scope } from "./calls.js";
import { catalogOf, describe, type Entry } from "./catalog.js";
import { findPause, isApproved, toModelOutput } from "./messages.js";
import { checkKeys } from "./options.js";
import { cutMiddle, DEFAULT_MAX_OUTPUT_CHARS, shortValue } from "./output.js";
import { enforced } from "./schemas.js";
import type {
  CallCounts,
  CodeModeContext,
  CodeModeInput,
  CodeModeOptions,
  CodeModeOutput,
  Execution,
} from "./types.js";

type Start = { source: string } | Pick<ResumeInput<string>, "continuation" | "resolutions">;

const OPTIONS: (keyof CodeModeOptions)[] = [
  "toolApproval",
  "runtimeContext",
  "onApproval",
  "store",
  "continuationSecret",
  "continuationCodec",
  "continuationAudience",
  "continuationContext",
  "limits",
  "maxOutputChars",
];

const NEXT =
  "The program waits for approval of these calls. To ask the user, call this tool now with only " +
  "`resume`, copied exactly. Do not run the program again.";

const inputSchema = enforced<CodeModeInput>({
  type: "object",
  properties: {
    source: { type: "string", description: "The program." },
    resume: {
      type: "object",
      description: "In place of source, and only when a paused result gives it.",
      properties: {
        id: { type: "string" },
        calls: {
          type: "array",
          items: {
            type: "object",
            properties: { toolName: { type: "string" }, input: {} },
            required: ["toolName", "input"],
          },
        },
      },
      required: ["id", "calls"],
    },
  },
  additionalProperties: false,
});

/** For an application that gives no other way: its pauses last as long as this process. */
const ownCodec = createSignedContinuationCodec({
  secret: randomBytes(32),
  maxAgeMs: 7 * 24 * 3_600_000,
});

function runnerOf(options: CodeModeOptions): CordonRunner<string> {
  const { store, continuationSecret, continuationCodec } = options;
  const way =
    store ?? continuationSecret ?? continuationCodec ?? process.env.RUN_CONTINUATION_SECRET;
  return createRunner(way === undefined ? { ...options, continuationCodec: ownCodec } : options);
}

function startOf({ source, resume }: CodeModeInput, { messages, toolCallId }: Execution): Start {
  if (!source === !resume) throw new TypeError("Give either source or resume.");
  if (!resume) return { source: source as string };
  const pause = findPause(messages, resume);
  if (!pause) throw new TypeError("No program waits with this resume. It must be an exact copy.");
  if (!isApproved(messages, toolCallId, resume)) {
    throw new TypeError(
      "Nobody has approved these calls. If the application has a toolApproval, that must " +
        'answer "user-approval" for a resume.',
    );
  }
  const resolutions = pause.interruptionIds.map((interruptionId, at) => ({
    interruptionId,
    value: resume.calls[at],
  }));
  return { continuation: pause.continuation, resolutions };
}

async function decide(
  { options, execution: { messages, abortSignal } }: Scope,
  { id: interruptionId, payload }: RunInterruption,
): Promise<RunResolution | RunDecision> {
  abortSignal?.throwIfAborted();
  const { call, toolCallId, reason } = payload as Question;
  const request = { ...structuredClone(call), toolCallId, reason, messages, abortSignal };
  const given = await options.onApproval?.(request);
  const answer = typeof given === "boolean" ? { approved: given } : given;
  return answer?.approved === true
    ? { interruptionId, value: call }
    : { interruptionId, decision: "deny", reason: answer?.reason };
}

function countStarted(calls: RunCall[] = []): CallCounts {
  const counts: CallCounts = {};
  for (const { hostFunctionName: name, status, started, error } of calls) {
    if (started && status !== "interrupted" && status !== "denied" && error?.code !== DENIED) {
      counts[name] = (counts[name] ?? 0) + 1;
    }
  }
  return counts;
}

function pausedOutput(continuation: string, waiting: RunInterruption[], calls: RunCall[]) {
  const questions = waiting.map(({ payload }) => payload as Question);
  return {
    status: "paused",
    next: NEXT,
    resume: { id: questions[0]?.toolCallId ?? "", calls: questions.map(({ call }) => call) },
    callsMade: countStarted(calls),
    state: { continuation, interruptionIds: waiting.map(({ id }) => id) },
  } satisfies CodeModeOutput;
}

async function drive(
  runner: CordonRunner<string>,
  entries: Entry[],
  scope: Scope,
  first: Start,
): Promise<CodeModeOutput> {
  const {
    onApproval,
    continuationContext,
    maxOutputChars = DEFAULT_MAX_OUTPUT_CHARS,
  } = scope.options;
  const { abortSignal } = scope.execution;
  const lines: string[] = [];
  const functions = entries.map(({ toolName, member }) => [
    member,
    (...args: unknown[]) => callTool(scope, toolName, args),
  ]);
  const common = {
    hostFunctions: { tools: Object.fromEntries(functions) },
    continuationContext,
    onLog: ({ text }: { text: string }) => void lines.push(text),
    ...(abortSignal && { abortSignal }),
  };
  const finish = (output: CodeModeOutput): CodeModeOutput =>
    lines.length ? { ...output, logs: cutMiddle(lines.join("\n"), maxOutputChars) } : output;
  const fail = (error: string, calls: RunCall[] | undefined) =>
    finish({
      status: "failed",
      error: cutMiddle(error, maxOutputChars),
      callsMade: countStarted(calls),
    });

  for (let start = first; ; ) {
    let result: Awaited<ReturnType<typeof runner.run>>;
    try {
      result = await runner.run({ ...common, ...start });
    } catch (error) {
      abortSignal?.throwIfAborted();
      if (!RunError.isInstance(error) || !error.calls) throw error;
      const places = error.stack?.match(/^ +at .*\brun\.js:\d+.*$/gm) ?? [];
      return fail(
        [`${error.name}: ${error.message}`, ...places.slice(0, 5)].join("\n"),
        error.calls,
      );
    }
    if (result.status === "completed") {
      try {
        const dropped = result.calls.filter(({ status }) => status === "cancelled");
        const names = [...new Set(dropped.map((call) => call.hostFunctionName))].join(", ");
        return finish({
          status: "completed",
          value: shortValue(result.value, maxOutputChars),
          ...(names && { warning: `The program ended without awaiting its calls of ${names}.` }),
        });
      } catch (error) {
        const problem = (error as Error).message;
        return fail(`The program ended, but its value cannot be shown. ${problem}`, result.calls);
      }
    }
    const { continuation, interruptions, calls } = result;
    const lost = interruptions.find(({ kind }) => kind !== "host");
    if (lost) {
      const name = lost.hostFunctionName;
      return fail(`A call of ${name} may or may not have had its effect. Check first.`, calls);
    }
    if (!onApproval) return finish(pausedOutput(continuation, interruptions, calls));
    const resolutions = [];
    for (const interruption of interruptions) resolutions.push(await decide(scope, interruption));
    start = { continuation, resolutions };
  }
}

/** One tool that runs a script, which has these tools as its functions. */
export function codeMode<TOOLS extends ToolSet, RUNTIME_CONTEXT = unknown>(
  tools: TOOLS,
  options: CodeModeOptions<TOOLS, RUNTIME_CONTEXT> = {},
): Tool<CodeModeInput, CodeModeOutput, CodeModeContext<TOOLS>> {
  const settings = { ...options } as CodeModeOptions;
  checkKeys(settings, OPTIONS, "option of codeMode()");
  checkPositive("maxOutputChars", settings.maxOutputChars ?? 1);
  const offered = { ...tools };
  const entries = catalogOf(offered, settings);
  const runner = runnerOf(settings);
  const isFixed = Object.values(offered).every((tool) => typeof tool.description !== "function");
  const tool: Tool<CodeModeInput, CodeModeOutput> = {
    description: isFixed
      ? describe(offered, entries)
      : (given) => describe(offered, entries, given),
    inputSchema,
    // Nobody is asked about a resume that would then be refused.
    needsApproval: ({ source, resume }, { messages }) =>
      !source && resume !== undefined && findPause(messages, resume) !== undefined,
    execute: async (input, execution) =>
      drive(
        runner,
        entries,
        { tools: offered, options: settings, execution },
        startOf(input, execution),
      ),
    toModelOutput,
  };
  return tool;
}
