/*
 * Whether a call may be made. The generation's toolApproval, codeMode()'s own and the tool's
 * needsApproval each have a say. The AI SDK shows a tool nothing of the first, so
 * codeModeApproval() hands it over, by the input object that the SDK later gives to execute().
 */
import { RunError } from "@cordon/sdk";
import type { Tool, ToolApprovalConfiguration, ToolApprovalStatus, ToolSet } from "ai";
import { isScriptTool } from "./follow-up.js";
import { checkKeys, ownMember } from "./options.js";
import { validate } from "./schemas.js";
import type { CodeModeOptions, Execution } from "./types.js";

/** The strictest is last. */
const STATUSES = ["not-applicable", "approved", "user-approval", "denied"] as const;

export interface Verdict {
  type: (typeof STATUSES)[number];
  reason?: string | undefined;
}

export interface Policy extends Pick<CodeModeOptions, "toolApproval" | "runtimeContext"> {
  /** For the generation's policy, which may know a script's tool by another name. */
  generationTools?: ToolSet;
}

export interface Subject extends Pick<Execution, "toolCallId" | "messages" | "context"> {
  toolName: string;
  input: unknown;
  tools: ToolSet;
  toolsContext: unknown;
}

/** The generation's policy, by the input of the script tool's call. */
export const outerPolicies = new WeakMap<object, Policy>();

/** The tools of each script tool. By its onInputAvailable, because applications copy the tool. */
export const toolsOfScripts = new WeakMap<object, ToolSet>();

/** A misspelt name would guard nothing, and the type of a wrapped policy allows any name. */
function checkToolNames(toolApproval: object, generationTools: ToolSet): void {
  const names = Object.keys(generationTools);
  for (const tool of Object.values(generationTools) as Tool[]) {
    if (!isScriptTool(tool)) continue;
    const scriptsTools = tool.onInputAvailable && toolsOfScripts.get(tool.onInputAvailable);
    // The application has replaced that member, so any name may be right.
    if (!scriptsTools) return;
    names.push(...Object.keys(scriptsTools));
  }
  checkKeys(toolApproval, names, "tool in codeModeApproval()");
}

/** Applications copy tools. Different tools may share a function, but not a schema as well. */
export function isSameTool(one: Tool, other: Tool): boolean {
  return one.execute === other.execute && one.inputSchema === other.inputSchema;
}

export function checkPolicyType(toolApproval: unknown): void {
  if (typeof toolApproval !== "function" && (typeof toolApproval !== "object" || !toolApproval)) {
    throw new TypeError("toolApproval must be a function or an object.");
  }
}

export function verdictOf(status: unknown = "not-applicable"): Verdict {
  const verdict = (typeof status === "string" ? { type: status } : status) as Verdict;
  if (!STATUSES.includes(verdict?.type)) {
    throw new RunError(`Unknown approval status. There are: ${STATUSES.join(", ")}.`);
  }
  return verdict;
}

/** A policy that reads what was never given must fail, and not decide without it. */
function withRuntimeContext<GIVEN extends object>(policy: Policy, given: GIVEN) {
  return {
    ...given,
    get runtimeContext() {
      if ("runtimeContext" in policy) return policy.runtimeContext;
      throw new RunError("toolApproval reads runtimeContext, so give that to codeMode() too.");
    },
  };
}

async function statusOf(policy: Policy, subject: Subject): Promise<unknown> {
  const { toolApproval } = policy;
  const { toolName, toolCallId, input, tools, toolsContext, messages, context } = subject;
  if (typeof toolApproval === "function") {
    const { metadata, type } = tools[toolName] as Tool;
    const toolCall = {
      ...{ type: "tool-call", toolCallId, toolName, input },
      ...(metadata && { toolMetadata: metadata }),
      ...(type === "dynamic" && { dynamic: true }),
    };
    const given = { toolCall, tools, toolsContext, messages };
    return toolApproval(withRuntimeContext(policy, given) as never);
  }
  const setting = ownMember(toolApproval, toolName) ?? undefined;
  if (typeof setting !== "function") return setting;
  return setting(input, withRuntimeContext(policy, { toolCallId, messages, toolContext: context }));
}

async function toolsOwnVerdict(subject: Subject): Promise<Verdict> {
  const { toolName, toolCallId, input, tools, messages, context } = subject;
  const { needsApproval } = tools[toolName] as Tool;
  const isNeeded =
    typeof needsApproval === "function"
      ? await needsApproval(input, { toolCallId, messages, context })
      : needsApproval;
  return { type: isNeeded ? "user-approval" : "not-applicable" };
}

/** What the policy says of the same tool under the generation's names. These waive nothing. */
async function verdictsByOtherNames(policy: Policy, subject: Subject): Promise<Verdict[]> {
  const { generationTools: tools = {} } = policy;
  const own = subject.tools[subject.toolName] as Tool;
  const verdicts: Verdict[] = [];
  for (const [toolName, tool] of Object.entries(tools)) {
    if (toolName === subject.toolName || !isSameTool(tool as Tool, own)) continue;
    verdicts.push(verdictOf(await statusOf(policy, { ...subject, toolName, tools })));
  }
  return verdicts.filter(({ type }) => type !== "approved");
}

/** The strictest policy wins. Where none has a view, the tool's own needsApproval decides. */
export async function judge(policies: Policy[], subject: Subject): Promise<Verdict> {
  const verdicts: Verdict[] = [];
  for (const policy of policies) {
    verdicts.push(verdictOf(await statusOf(policy, subject)));
    verdicts.push(...(await verdictsByOtherNames(policy, subject)));
  }
  let strictest: Verdict = { type: "not-applicable" };
  for (const verdict of verdicts) {
    if (STATUSES.indexOf(verdict.type) > STATUSES.indexOf(strictest.type)) strictest = verdict;
  }
  return strictest.type === "not-applicable" ? toolsOwnVerdict(subject) : strictest;
}

/** A mismatch may quote the context, which is private, so it is no RunError. */
export async function contextFor(tool: Tool, toolsContext: unknown, toolName: string) {
  const context = ownMember(toolsContext, toolName);
  if (!tool.contextSchema) return context;
  return validate(tool.contextSchema, context, "context").catch((error) => {
    throw new TypeError(`The context of ${toolName} is not valid: ${error.message}`);
  });
}

/**
 * For the `toolApproval` of generateText(), streamText() or an agent. The policy then also decides
 * the calls that scripts make, and may name their tools.
 */
export function codeModeApproval<TOOLS extends ToolSet = ToolSet, RUNTIME_CONTEXT = unknown>(
  configuration: ToolApprovalConfiguration<TOOLS, RUNTIME_CONTEXT>,
): (options: { runtimeContext: RUNTIME_CONTEXT }) => Promise<ToolApprovalStatus> {
  const toolApproval = configuration as NonNullable<Policy["toolApproval"]>;
  checkPolicyType(toolApproval);
  return async (options) => {
    const given = options as Parameters<Extract<typeof toolApproval, (it: never) => unknown>>[0];
    const { toolCall, tools = {}, toolsContext, messages, runtimeContext } = given;
    const { toolName, toolCallId, input } = toolCall;
    const tool = ownMember(tools, toolName) as Tool | undefined;
    if (typeof toolApproval === "function" && !isScriptTool(tool)) return toolApproval(given);
    if (!tool) return undefined;

    const policy = { toolApproval, runtimeContext };
    const context = await contextFor(tool, toolsContext, toolName);
    const subject = { toolName, toolCallId, input, tools, toolsContext, messages, context };
    if (!isScriptTool(tool)) {
      const hasSetting = ownMember(toolApproval, toolName) != null;
      const status = hasSetting ? statusOf(policy, subject) : toolsOwnVerdict(subject);
      return (await status) as ToolApprovalStatus;
    }

    if (typeof toolApproval === "object") checkToolNames(toolApproval, tools);

    // A policy that lets scripts run has not approved the calls that they pause for.
    outerPolicies.set(input as object, { ...policy, generationTools: tools });
    const verdict = verdictOf(await statusOf(policy, subject));
    if (verdict.type === "denied") return verdict as ToolApprovalStatus;
    const own = await toolsOwnVerdict(subject);
    const isPause = own.type === "user-approval" && verdict.type !== "user-approval";
    return (isPause ? own : verdict) as ToolApprovalStatus;
  };
}
