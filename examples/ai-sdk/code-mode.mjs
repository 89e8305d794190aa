// A model writes one program over two tools, and you approve its refunds.
// MODEL=provider/name node code-mode.mjs
import { createInterface } from "node:readline/promises";
import { codeMode, codeModeApproval } from "@cordon/sdk/ai";
import { generateText, isStepCount, tool } from "ai";
import { z } from "zod";

const listOrders = tool({
  description: "Lists the orders.",
  inputSchema: z.object({}),
  outputSchema: z.array(z.object({ id: z.string(), isLate: z.boolean() })),
  execute: () => [
    { id: "o-1", isLate: true },
    { id: "o-2", isLate: false },
  ],
});
const refund = tool({
  description: "Refunds an order in full.",
  inputSchema: z.object({ id: z.string() }),
  execute: ({ id }) => console.log(`Refunded ${id}.`),
});
const runScript = codeMode({ listOrders, refund });

const terminal = createInterface({ input: process.stdin, output: process.stdout });

async function ask({ calls, callsFinished }) {
  // A call with a kind may have had its effect already. Its warning is printed with it.
  const couldRepeat = calls.some(({ kind }) => kind);
  if (couldRepeat) console.log(`Done so far: ${JSON.stringify(callsFinished)}`);
  const approved = (await terminal.question(`${JSON.stringify(calls)} [y/N] `)) === "y";
  return approved && couldRepeat ? { approved, reason: '{"repeat":true}' } : { approved };
}

const messages = [{ role: "user", content: "Refund every late order." }];
for (;;) {
  const result = await generateText({
    model: process.env.MODEL,
    tools: { runScript },
    toolApproval: codeModeApproval({ refund: "user-approval" }),
    stopWhen: isStepCount(10),
    messages,
  });
  messages.push(...result.responseMessages);

  const answers = [];
  for (const { type, approvalId, toolCall } of result.content) {
    if (type !== "tool-approval-request") continue;
    answers.push({
      type: "tool-approval-response",
      approvalId,
      ...(await ask(toolCall.input.resume)),
    });
  }
  if (!answers.length) {
    console.log(result.text);
    break;
  }
  messages.push({ role: "tool", content: answers });
}
terminal.close();
