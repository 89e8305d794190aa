// An application on codeMode(), with a mock model. It keeps nothing: each line brings the messages.
import { createInterface } from "node:readline";
import { codeMode } from "@cordon/sdk/ai";
import { generateText, isStepCount, jsonSchema, tool } from "ai";
import { mockModel, obedient } from "./node_modules/@cordon/sdk/test/ai/model.js";
import { pay } from "./tool.mjs";

const inputSchema = jsonSchema({ properties: { ending: { not: { const: "never starts" } } } });
const execute = (order, { toolCallId }) => pay(order, toolCallId);
const script = codeMode({
  pay: tool({ inputSchema, execute }),
  refund: tool({ inputSchema, execute, needsApproval: true }),
});

async function turn({ source, messages }) {
  const model = mockModel(obedient({ source }));
  const stopWhen = isStepCount(4);
  const result = await generateText({ model, tools: { script }, messages, stopWhen });
  return {
    messages: [...messages, ...result.responseMessages],
    request: result.content.find(({ type }) => type === "tool-approval-request"),
    output: result.text && JSON.parse(result.text),
  };
}

console.log("{}");
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await turn(JSON.parse(line))));
}
