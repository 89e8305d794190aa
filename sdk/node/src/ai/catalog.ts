// The tools as a script sees them.
import { type HostFunctions, idempotent } from "@cordon/sdk";
import type { Tool, ToolSet } from "ai";
import { native } from "../native.js";
import { mapsOutput } from "./mcp/tools.js";
import { checkKeys, ownMember } from "./options.js";
import { checkPolicyType, verdictOf } from "./policy.js";
import { declarable } from "./schemas.js";
import type { CodeModeOptions } from "./types.js";

const INTRODUCTION =
  "Runs a JavaScript or TypeScript program, given as `source`: the body of an async function, " +
  "one expression, or one arrow function. Await each call, and `return` only what you need to " +
  "see. console.log() is shown too. The program ends when all the work that it began is done. " +
  "There is no network, file system or import, and nothing lasts between programs. " +
  "An integer beyond 2^53 is a BigInt: write `n` after such a literal, as in " +
  "1234567890123456789n, or it is rounded. Your result shows a BigInt as a string of its digits. " +
  "Call a function that needs approval like any other: the program waits for the answer. " +
  "Its functions are:";

export interface Entry {
  toolName: string;
  member: string;
  input: unknown;
  output: unknown;
  needsApproval: boolean;
}

function memberOf(toolName: string): string {
  const member = toolName.replace(/[^\w$]/g, "_").replace(/^(?=\d|$|__run)/, "_");
  return /^(__proto__|constructor|prototype|then)$/.test(member) ? `${member}_` : member;
}

function entryOf(toolName: string, tool: Tool, { toolApproval }: CodeModeOptions): Entry {
  if (typeof tool.execute !== "function") throw new TypeError("It has no execute().");
  const setting = typeof toolApproval === "object" ? ownMember(toolApproval, toolName) : undefined;
  const { type } = verdictOf(typeof setting === "function" ? undefined : setting);
  return {
    toolName,
    member: memberOf(toolName),
    input: declarable(tool.inputSchema, true),
    // The schema describes what toModelOutput() is given, and the script gets what it returns.
    output: mapsOutput(tool) ? undefined : declarable(tool.outputSchema, false),
    needsApproval:
      type === "user-approval" || (type === "not-applicable" && tool.needsApproval === true),
  };
}

export function isIdempotent(options: CodeModeOptions, toolName: string): boolean {
  return options.idempotentTools?.includes(toolName) === true;
}

function checkIdempotentTools(tools: ToolSet, { idempotentTools = [] }: CodeModeOptions): void {
  if (!Array.isArray(idempotentTools)) throw new TypeError("idempotentTools must be an array.");
  const stray = idempotentTools.find((toolName) => !Object.hasOwn(tools, toolName));
  if (stray !== undefined) throw new TypeError(`Unknown tool in idempotentTools: ${stray}.`);
}

export function catalogOf(tools: ToolSet, options: CodeModeOptions): Entry[] {
  const { toolApproval = {} } = options;
  checkPolicyType(toolApproval);
  if (typeof toolApproval !== "function") {
    checkKeys(toolApproval, Object.keys(tools), "tool in toolApproval");
  }
  checkIdempotentTools(tools, options);
  const entries = new Map<string, Entry>();
  for (const [toolName, tool] of Object.entries(tools)) {
    try {
      const entry = entryOf(toolName, tool as Tool, options);
      if (entries.has(entry.member)) throw new TypeError(`Another is named ${entry.member} too.`);
      entries.set(entry.member, entry);
    } catch (cause) {
      const { message } = cause as Error;
      throw new TypeError(`A script cannot have the tool "${toolName}". ${message}`, { cause });
    }
  }
  return [...entries.values()];
}

export function hostFunctionsOf(
  entries: Entry[],
  options: CodeModeOptions,
  call: (toolName: string, args: unknown[]) => unknown,
): HostFunctions {
  const functions = entries.map(({ toolName, member }) => {
    const hostFunction = (...args: unknown[]) => call(toolName, args);
    return [member, isIdempotent(options, toolName) ? idempotent(hostFunction) : hostFunction];
  });
  return { tools: Object.fromEntries(functions) };
}

export function describe(tools: ToolSet, entries: Entry[], given?: { context: unknown }): string {
  const functions = entries.map(({ toolName, member, input = true, output, needsApproval }) => {
    const { description } = tools[toolName] as Tool;
    const context = ownMember(given?.context, toolName);
    return {
      name: `tools.${member}`,
      description:
        typeof description === "function" ? description({ ...given, context }) : description,
      input,
      output,
      needsApproval,
    };
  });
  return `${INTRODUCTION}\n\n${native.declare(JSON.stringify(functions))}`;
}
