/*
 * The AI SDK shows no tool the generation's toolApproval, so a script could get round one that is
 * not wrapped in codeModeApproval(). No script runs where there may be such a policy. There are two
 * signs: the SDK has skipped the script tool's needsApproval, or the generation has a tool that the
 * script has too. By its type, a policy can name only the generation's own tools.
 */
import { RunError } from "@cordon/sdk";
import type { ModelMessage, Tool, ToolSet } from "ai";
import { isScriptTool } from "./follow-up.js";
import { freshApprovals } from "./messages.js";
import type { CodeModeInput, Execution } from "./types.js";

const COVERS_SCRIPT_TOOL =
  "No program can run, because the generation has a toolApproval that cannot see a program's " +
  "calls. The application must wrap it in codeModeApproval(), or give codeMode() a toolApproval.";

/** The inputs of which the AI SDK has told a script tool, and those that it has asked it about. */
export const announcedInputs = new WeakSet<CodeModeInput>();
export const askedInputs = new WeakSet<CodeModeInput>();

/** The generation's tools, by the array of messages that the AI SDK gives to a step's calls. */
export const generationTools = new WeakMap<ModelMessage[], ToolSet>();

function wasNeedsApprovalSkipped(input: CodeModeInput, { messages }: Execution): boolean {
  const isFromGeneration =
    announcedInputs.has(input) || freshApprovals(messages).some(({ call }) => call.input === input);
  return isFromGeneration && !askedInputs.has(input);
}

/** The generation's name for a tool that has the name or the function of one of the script's. */
function findSharedTool(tools: ToolSet, { messages }: Execution): string | undefined {
  const functions = new Set(Object.values(tools).map(({ execute }) => execute));
  for (const [name, tool] of Object.entries(generationTools.get(messages) ?? {})) {
    if (isScriptTool(tool as Tool)) continue;
    if (Object.hasOwn(tools, name) || functions.has(tool.execute)) return name;
  }
  return undefined;
}

/** For a call of the script tool that has no policy of which it knows. */
export function refuseHiddenPolicy(input: CodeModeInput, tools: ToolSet, execution: Execution) {
  if (wasNeedsApprovalSkipped(input, execution)) throw new RunError(COVERS_SCRIPT_TOOL);
  const shared = findSharedTool(tools, execution);
  if (shared === undefined) return;
  throw new RunError(
    `No program can run, because the generation also has the tool ${shared}, and its ` +
      "toolApproval would not see a program's calls of that. The application must wrap that " +
      "policy in codeModeApproval(), or give codeMode() a toolApproval, which may be {}.",
  );
}
