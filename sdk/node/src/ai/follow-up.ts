/*
 * The AI SDK asks for approval only of a call that the model has made, and shows that call's input.
 * So the model's next call after a pause becomes the request: whatever it wrote is replaced, in
 * place, with the calls that wait. The SDK shows, signs and saves that same object. If it ever
 * showed a copy from before, the approval would match no pause, and would resume nothing.
 */
import { jsonSchema, type ModelMessage, type Tool, type ToolSet } from "ai";
import { History, type Pause } from "./messages.js";
import type { CodeModeInput, Resume } from "./types.js";

const NOTHING_WAITS: Resume = { id: "", calls: [] };

/** The pauses that calls of one model response have taken. The SDK gives them one array. */
const taken = new WeakMap<ModelMessage[], Set<string>>();

/** It gives back the same object, since the SDK checks an approved input against the model's. */
function validate(given: unknown) {
  if (typeof given !== "object" || given === null || Array.isArray(given)) {
    return { success: false, error: new TypeError("input must be an object") } as const;
  }
  const input: CodeModeInput = given;
  // Some models write null, false or "" for what they leave out.
  if (!input.source) delete input.source;
  if (!input.resume) delete input.resume;
  if (typeof (input.source ?? "") !== "string") {
    return { success: false, error: new TypeError("input.source must be a string") } as const;
  }
  return { success: true, value: input } as const;
}

export const inputSchema = jsonSchema<CodeModeInput>(
  {
    type: "object",
    properties: {
      source: { type: "string", description: "The program." },
      resume: {
        type: "object",
        description: "In place of source, to go on with a program that has paused.",
        properties: { id: { type: "string" } },
      },
    },
    additionalProperties: false,
  },
  { validate },
);

export function isScriptTool(tool: Tool | undefined): boolean {
  return tool?.inputSchema === inputSchema;
}

/** A new script would repeat the paused one's calls, unless the user has moved on. */
function stands(pause: Pause, { source }: CodeModeInput): boolean {
  return !source || source === pause.source || pause.isInThisTurn || pause.wasApproved;
}

/** The pauses that a call with this input could go on with, newest last. */
export function pausesFor(input: CodeModeInput, messages: ModelMessage[], tools: ToolSet): Pause[] {
  // A generation may have several script tools, and none of them is told its own name.
  const isOurs = ({ resume }: Pause["output"]) =>
    resume.id === input.resume?.id ||
    resume.calls.every(({ toolName }) => Object.hasOwn(tools, toolName));
  const { pauses } = new History(messages);
  return [...pauses].filter((pause) => isOurs(pause.output) && stands(pause, input));
}

/** Only for a call that the model has just made, which nobody has seen yet. */
export function replaceInput(input: CodeModeInput, messages: ModelMessage[], tools: ToolSet): void {
  const pauses = pausesFor(input, messages, tools);
  const takenIds = taken.get(messages) ?? new Set();
  const free = pauses.filter(({ output }) => !takenIds.has(output.resume.id));
  const pause =
    pauses.find(({ output }) => output.resume.id === input.resume?.id) ??
    free.find(({ source }) => source === input.source) ??
    free.at(-1) ??
    pauses.at(-1);

  if (pause) {
    taken.set(messages, takenIds.add(pause.output.resume.id));
    for (const key of Object.keys(input)) Reflect.deleteProperty(input, key);
    input.resume = structuredClone(pause.output.resume);
  } else if (input.source) {
    delete input.resume;
  } else if (input.resume) {
    input.resume = structuredClone(NOTHING_WAITS);
  }
}
