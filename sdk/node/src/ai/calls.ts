// One call of a tool by a script: its input is checked, then its approval, and only then is it made.
import { isDeepStrictEqual } from "node:util";
import { getHostFunctionContext, OutcomeUnknownError, RunError } from "@cordon/sdk";
import type { JSONValue, Tool, ToolApprovalStatus, ToolSet } from "ai";
import { cutMiddle, jsonOf } from "./output.js";
import { validate } from "./schemas.js";
import type { CodeModeOptions, Execution, PendingCall } from "./types.js";

/** The code of every call that never reached its tool. */
export const DENIED = "RUN_CALL_DENIED";

const MAX_MESSAGE_CHARS = 2000;
const STATUSES = ["not-applicable", "approved", "denied", "user-approval"];

/** The payload of a pause. The approval must repeat its `call`. */
export interface Question {
  call: PendingCall;
  /** The input is the schema's result, and not what the script gave. */
  isParsed: boolean;
  toolCallId: string;
  reason: string | undefined;
}

export interface Scope {
  tools: ToolSet;
  options: CodeModeOptions;
  execution: Execution;
}

export function ownMember(object: unknown, key: string): unknown {
  return object != null && Object.hasOwn(object, key) ? Reflect.get(object, key) : undefined;
}

/** As the AI SDK reads a model's input. */
function parseInput(json: string): JSONValue {
  return JSON.parse(json, (key, value) => {
    if (key === "__proto__" || (key === "constructor" && ownMember(value, "prototype"))) {
      throw new TypeError(`input may not have the key "${key}".`);
    }
    return value;
  });
}

/** A policy that reads what was never given must fail, and not decide without it. */
function withRuntimeContext<GIVEN extends object>(options: CodeModeOptions, given: GIVEN) {
  return {
    ...given,
    get runtimeContext() {
      if ("runtimeContext" in options) return options.runtimeContext;
      throw new TypeError("toolApproval reads runtimeContext, so give that to codeMode() too.");
    },
  };
}

async function statusOf(
  { tools, options, execution }: Scope,
  toolName: string,
  input: unknown,
  { toolCallId, messages, context }: Execution,
): Promise<ToolApprovalStatus> {
  const { toolApproval } = options;
  const { needsApproval, metadata, type } = tools[toolName] as Tool;
  if (typeof toolApproval === "function") {
    const toolCall = {
      ...{ type: "tool-call", toolCallId, toolName, input },
      ...(metadata && { toolMetadata: metadata }),
      ...(type === "dynamic" && { dynamic: true }),
    };
    const given = { toolCall, tools, toolsContext: execution.context ?? {}, messages };
    return toolApproval(withRuntimeContext(options, given) as never);
  }
  const setting = ownMember(toolApproval, toolName);
  if (typeof setting === "function") {
    const given = { toolCallId, messages, toolContext: context };
    return setting(input, withRuntimeContext(options, given));
  }
  if (setting != null) return setting as ToolApprovalStatus;
  const isNeeded =
    typeof needsApproval === "function"
      ? await needsApproval(input, { toolCallId, messages, context })
      : needsApproval;
  return isNeeded ? "user-approval" : undefined;
}

export function verdictOf(status: unknown = "not-applicable"): { type: string; reason?: string } {
  const verdict = typeof status === "string" ? { type: status } : (status as { type: string });
  if (!STATUSES.includes(verdict?.type)) throw new TypeError("Unknown approval status.");
  return verdict;
}

/** People see the schema's result, with its defaults, unless JSON would hide some of it. */
function shownInput(given: JSONValue, parsed: unknown): { input: JSONValue; isParsed: boolean } {
  const input = JSON.parse(jsonOf(parsed));
  const isParsed = isDeepStrictEqual(input, parsed);
  return { input: isParsed ? input : given, isParsed };
}

async function lastOf(result: unknown): Promise<unknown> {
  if (!(Symbol.asyncIterator in Object(result))) return result;
  let last: unknown;
  for await (last of result as AsyncIterable<unknown>);
  return last;
}

async function admit(
  scope: Scope,
  toolName: string,
  args: unknown[],
): Promise<{ question: Question } | { input: unknown; execution: Execution }> {
  if (args.length > 1) throw new TypeError("It takes one argument.");
  const tool = scope.tools[toolName] as Tool;
  const { abortSignal, idempotencyKey: toolCallId, resume } = getHostFunctionContext();
  const asked = resume?.payload as Question | undefined;
  if (asked && !isDeepStrictEqual(resume?.resolution, asked.call)) {
    throw new Error("What was approved is not this call.");
  }

  const json = jsonOf(args[0] ?? {});
  const parsed = await validate(tool.inputSchema, parseInput(json), "input");
  // A default may differ the second time.
  const input = asked?.isParsed ? asked.call.input : parsed;
  let context = ownMember(scope.execution.context, toolName);
  if (tool.contextSchema) context = await validate(tool.contextSchema, context, "context");
  const execution = { ...scope.execution, toolCallId, abortSignal, context };
  if (!asked) await tool.onInputAvailable?.({ ...execution, input });

  const { type, reason } = verdictOf(await statusOf(scope, toolName, input, execution));
  if (type === "denied") {
    throw new Error(`The call was denied${reason ? `: ${reason}` : "."}`);
  }
  if (type === "user-approval" && !asked) {
    const { input, isParsed } = shownInput(JSON.parse(json), parsed);
    return { question: { call: { toolName, input }, isParsed, toolCallId, reason } };
  }
  return { input, execution };
}

/** The script learns why a tool failed, as the model would if it had made the call. */
function forScript(error: unknown, code: string): RunError {
  if (RunError.isInstance(error)) return error;
  const text = error instanceof Error ? error.message : jsonOf(error);
  const message = `${getHostFunctionContext().hostFunctionName}: ${text}`;
  return new RunError(cutMiddle(message, MAX_MESSAGE_CHARS), code);
}

export async function callTool(scope: Scope, toolName: string, args: unknown[]): Promise<unknown> {
  const step = await admit(scope, toolName, args).catch((error) => {
    throw forScript(error, DENIED);
  });
  if ("question" in step) return getHostFunctionContext().interrupt(step.question);
  step.execution.abortSignal?.throwIfAborted();
  try {
    const output = await lastOf(
      (scope.tools[toolName] as Tool).execute?.(step.input, step.execution),
    );
    return JSON.parse(jsonOf(output));
  } catch (error) {
    throw error instanceof OutcomeUnknownError
      ? error
      : forScript(error, "RUN_HOST_FUNCTION_ERROR");
  }
}
