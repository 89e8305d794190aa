// An application's side of a conversation. It goes through JSON, as it would between processes.
import { codeMode } from "@cordon/sdk/ai";
import { generateText, isStepCount, jsonSchema, tool } from "ai";
import { z } from "zod";
import { mockModel, obedient } from "./model.js";

export const SOURCE = `await tools.note({ id: "n" }); return await tools.refund({ id: "o-1" })`;
export const REFUND = { toolName: "refund", input: { id: "o-1", cents: 5 } };
export const OPENING = [{ role: "user", content: "Go." }];

export const anything = (execute, rest) => tool({ inputSchema: jsonSchema({}), execute, ...rest });

/** `pay` does the work of a refund, once that has been counted. */
export function shop(needsApproval = true, pay = (id) => `did ${id}`) {
  const made = [];
  const inputSchema = z.object({ id: z.string(), cents: z.number().default(5) });
  const counted =
    (work) =>
    ({ id }, execution) => {
      made.push(id);
      return work(id, execution);
    };
  const note = tool({ inputSchema, execute: counted((id) => `did ${id}`) });
  const refund = tool({ inputSchema, execute: counted(pay), needsApproval });
  return { made, tools: { note, refund } };
}

export function answered(history, approved, reason) {
  const { content } = history.findLast(({ role }) => role === "assistant");
  const answers = content
    .filter(({ type }) => type === "tool-approval-request")
    .map(({ approvalId }) => ({ type: "tool-approval-response", approvalId, approved, reason }));
  return [...history, { role: "tool", content: answers }];
}

/** One request. `shown` is what its first approval request shows, and `said` the last output. */
export async function turn(script, model, messages = OPENING, settings = {}) {
  const stopWhen = isStepCount(4);
  const result = await generateText({ model, tools: { script }, messages, stopWhen, ...settings });
  const asked = result.content.filter((part) => part.type === "tool-approval-request");
  const history = JSON.parse(JSON.stringify([...messages, ...result.responseMessages]));
  return {
    asked,
    history,
    shown: asked[0]?.toolCall.input.resume,
    answer: (approved, reason) => answered(history, approved, reason),
    said: result.text && JSON.parse(result.text),
  };
}

export async function outcome(tools, options, source = SOURCE, settings = {}) {
  const model = mockModel(obedient({ source }));
  return (await turn(codeMode(tools, options), model, OPENING, settings)).said;
}
