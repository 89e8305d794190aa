/*
 * The AI SDK shows no tool the generation's toolApproval, so a script could get round one that is
 * not wrapped in codeModeApproval(). No script runs where there may be such a policy. There are two
 * signs: the SDK has skipped the script tool's needsApproval, or the generation has a tool that the
 * script has too. An entry for a tool that the generation lacks leaves neither sign.
 */
import { RunError } from "@cordon/sdk";
import type { ModelMessage, Telemetry, Tool, ToolSet } from "ai";
import { isScriptTool } from "./follow-up.js";
import { freshApprovals } from "./messages.js";
import { isSameTool } from "./policy.js";
import type { CodeModeInput, Execution } from "./types.js";

const COVERS_SCRIPT_TOOL =
  "No program can run, because the generation has a toolApproval that cannot see a program's " +
  "calls. The application must wrap it in codeModeApproval(), or move it to codeMode().";

/** The inputs of which the AI SDK has told a script tool, and those that it has asked it about. */
export const announcedInputs = new WeakSet<CodeModeInput>();
export const askedInputs = new WeakSet<CodeModeInput>();

/** The tools of each generation that is under way and has a script tool, by its id. */
const toolsByGeneration = new Map<string, ToolSet>();

/** The same, by the array of messages that the AI SDK is about to give to execute(). */
const toolsByMessages = new WeakMap<ModelMessage[], ToolSet>();

function forgetGeneration(event: unknown): void {
  toolsByGeneration.delete((event as { callId: string }).callId);
}

/** No event of a step would do: an approved call runs before any, and a step can be redone. */
export const generationWatcher: Telemetry = {
  onStart(event) {
    const { tools = {} } = event as { tools?: ToolSet };
    const hasScriptTool = Object.values(tools).some((tool) => isScriptTool(tool as Tool));
    if (hasScriptTool) toolsByGeneration.set(event.callId, tools);
  },
  onToolExecutionStart({ callId, messages }) {
    const tools = toolsByGeneration.get(callId);
    if (tools) toolsByMessages.set(messages, tools);
  },
  onEnd: forgetGeneration,
  onAbort: forgetGeneration,
  onError: forgetGeneration,
};

function wasNeedsApprovalSkipped(input: CodeModeInput, { messages }: Execution): boolean {
  const isFromGeneration =
    announcedInputs.has(input) || freshApprovals(messages).some(({ call }) => call.input === input);
  return isFromGeneration && !askedInputs.has(input);
}

/** The generation's names for the script's tools, and for other tools of the same names. */
function findSharedTools(tools: ToolSet, { messages }: Execution): string[] {
  const scriptsTools = Object.values(tools) as Tool[];
  const generationsTools = Object.entries(toolsByMessages.get(messages) ?? {}) as [string, Tool][];
  const shared = generationsTools.filter(([name, tool]) => {
    if (isScriptTool(tool)) return false;
    return Object.hasOwn(tools, name) || scriptsTools.some((own) => isSameTool(own, tool));
  });
  return shared.map(([name]) => name);
}

/** For a call of the script tool that has no policy of which it knows. */
export function refuseHiddenPolicy(input: CodeModeInput, tools: ToolSet, execution: Execution) {
  if (wasNeedsApprovalSkipped(input, execution)) throw new RunError(COVERS_SCRIPT_TOOL);
  const shared = findSharedTools(tools, execution);
  if (!shared.length) return;
  throw new RunError(
    `No program can run, because the generation also has these tools: ${shared.join(", ")}. Its ` +
      "toolApproval would not see a program's calls of them, so the application must wrap that " +
      "in codeModeApproval(). Only if it has none, it must give codeMode() toolApproval: {}.",
  );
}
