// One call of a tool by a script: its input is checked, then its approval, and then it is made.
import { isDeepStrictEqual } from "node:util";
import { getHostFunctionContext, RunError } from "@cordon/sdk";
import type { Tool } from "ai";
import { isIdempotent } from "./catalog.js";
import { publicText } from "./errors.js";
import { isHeaderError } from "./mcp/failures.js";
import { sendableInput } from "./mcp/integers.js";
import { isMcpTool } from "./mcp/tools.js";
import { ownMember } from "./options.js";
import { contextFor, judge } from "./policy.js";
import { checkIsFailure, resultOf } from "./results.js";
import { validate } from "./schemas.js";
import type { Scope } from "./scope.js";
import type { Execution, ScriptCall } from "./types.js";
import { exactValue, shownValue } from "./values.js";

/** The code of every call that never reached its tool. */
export const DENIED = "RUN_CALL_DENIED";
const FAILED = "RUN_HOST_FUNCTION_ERROR";

const UNFIT_FOR_HEADER =
  "The call was not made. The MCP client must copy an argument to a header, " +
  "and cannot do that for an integer beyond 2^53 or a value of the wrong type.";

/** The payload of a pause. The approval must repeat its `call`. */
export interface Question {
  call: ScriptCall;
  reason?: string | undefined;
  /** Why the call could repeat an effect. */
  doubt?: string | undefined;
}

/** The payload of a call that an abort came before. It has a `call` if that was approved. */
export interface Postponement {
  isPostponed: true;
  call: ScriptCall | null;
}

/** What answers a question. With a `result`, the tool is not called. */
export type Approval = ScriptCall & { result?: unknown };

interface Admission {
  input: unknown;
  /** The input as execute() gets it. */
  sent: unknown;
  execution: Execution;
  question?: Question;
}

/** As the AI SDK refuses them in a model's input. */
function checkInputKeys(value: unknown): void {
  if (typeof value !== "object" || value === null) return;
  for (const [key, member] of Object.entries(value)) {
    if (key === "__proto__" || (key === "constructor" && ownMember(member, "prototype"))) {
      throw new RunError(`input may not have the key "${key}".`);
    }
    checkInputKeys(member);
  }
}

/** People see the schema's result, with its defaults, unless JSON would hide some of it. */
function canBeShown(parsed: unknown): boolean {
  try {
    return isDeepStrictEqual(shownValue(parsed), parsed);
  } catch {
    return false;
  }
}

async function admit(
  scope: Scope,
  toolName: string,
  args: unknown[],
  approval: Approval | undefined,
): Promise<Admission> {
  if (args.length > 1) throw new RunError("It takes one argument.");
  const tool = scope.tools[toolName] as Tool;
  const { abortSignal, idempotencyKey: toolCallId } = getHostFunctionContext();
  const given = exactValue(args[0] ?? {});
  checkInputKeys(given);
  const parsed = await validate(tool.inputSchema, given, "input");
  // A default may differ the second time.
  const input = approval && canBeShown(parsed) ? approval.input : parsed;
  const sent = isMcpTool(tool) ? sendableInput(input) : input;
  const toolsContext = scope.execution.context ?? {};
  const context = await contextFor(tool, toolsContext, toolName);
  const execution = { ...scope.execution, toolCallId, abortSignal, context };
  if (!approval) await tool.onInputAvailable?.({ ...execution, input });

  const subject = { ...execution, toolName, input, tools: scope.tools, toolsContext };
  const { type, reason } = await judge(scope.policies, subject);
  if (type === "denied") throw new RunError(`The call was denied${reason ? `: ${reason}` : "."}`);
  const doubt = isIdempotent(scope.options, toolName) ? undefined : scope.doubts.get(toolName);
  const isDecided = approval !== undefined || scope.approved.has(toolCallId);
  if (isDecided || (type !== "user-approval" && !doubt)) return { input, sent, execution };
  const call = { toolName, input: shownValue(canBeShown(parsed) ? parsed : (args[0] ?? {})) };
  return { input, sent, execution, question: { call, reason, doubt } };
}

function rejection(text: string, code: string): RunError {
  return new RunError(`${getHostFunctionContext().hostFunctionName}: ${text}`, code);
}

/** After an unknown outcome the payload is the library's, and the approval has been checked. */
function approvalOfCall(): Approval | undefined {
  const { resume } = getHostFunctionContext();
  const approval = (resume?.resolution ?? undefined) as Approval | undefined;
  const asked = (resume?.payload as Partial<Question> | undefined)?.call;
  const approved = approval && { toolName: approval.toolName, input: approval.input };
  if (asked !== undefined && !isDeepStrictEqual(approved ?? null, asked)) {
    throw rejection("What was approved is not this call.", DENIED);
  }
  return approval;
}

/** Leaves the call, with its approval, to the next resume. */
export function postponeCall(): unknown {
  const { interrupt } = getHostFunctionContext();
  const approval = approvalOfCall();
  if (approval && "result" in approval) return approval.result;
  return interrupt({ isPostponed: true, call: approval ?? null } satisfies Postponement);
}

async function lastOf(result: unknown): Promise<unknown> {
  if (!(Symbol.asyncIterator in Object(result))) return result;
  let last: unknown;
  for await (last of result as AsyncIterable<unknown>);
  return last;
}

async function execute(scope: Scope, tool: Tool, { sent, execution }: Admission) {
  const wasReached = scope.reached.get(execution.toolCallId) ?? true;
  scope.reached.set(execution.toolCallId, true);
  try {
    return await lastOf(tool.execute?.(sent, execution));
  } catch (error) {
    if (isMcpTool(tool) && isHeaderError(error)) {
      scope.reached.set(execution.toolCallId, wasReached);
      throw rejection(UNFIT_FOR_HEADER, DENIED);
    }
    checkIsFailure(tool, error);
    if (RunError.isInstance(error)) throw error;
    throw rejection(publicText(scope.options, error, "The tool failed."), FAILED);
  }
}

/** For the library a call has started once it is here, though it may still wait for approval. */
function noteArrival({ reached, approved }: Scope, key: string): void {
  // A call that someone has chosen to make may be a repeat of one that did reach its tool.
  if (!reached.has(key) && !approved.has(key)) reached.set(key, false);
}

export async function callTool(scope: Scope, toolName: string, args: unknown[]): Promise<unknown> {
  const { interrupt, abortSignal, idempotencyKey = "" } = getHostFunctionContext();
  noteArrival(scope, idempotencyKey);
  const tool = scope.tools[toolName] as Tool;
  const approval = approvalOfCall();
  if (approval && "result" in approval) return approval.result;

  let admission: Admission | undefined;
  let refusal = "";
  try {
    admission = await admit(scope, toolName, args, approval);
    if (!admission.question) await scope.journal?.noteCall(toolName);
  } catch (error) {
    admission = undefined;
    refusal = publicText(scope.options, error, "The call could not be checked, and was not made.");
  }
  // An error after an abort would be an unknown outcome, and this call has surely had no effect.
  if (abortSignal.aborted) return postponeCall();
  if (!admission) throw rejection(refusal, DENIED);
  if (admission.question) return interrupt(admission.question);

  const output = await execute(scope, tool, admission);
  const finished = { toolCallId: idempotencyKey, input: admission.input, output };
  const { isFailure, value } = await resultOf(tool, finished);
  if (!isFailure) return value;
  throw rejection(typeof value === "string" ? value : JSON.stringify(shownValue(value)), FAILED);
}
