// A model writes one program over two tools, and you approve its refunds.
// MODEL=provider/name node code-mode.mjs
import { createInterface } from "node:readline/promises";
import { codeMode } from "@cordon/sdk/ai";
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
const runScript = codeMode({ listOrders, refund }, { toolApproval: { refund: "user-approval" } });

const terminal = createInterface({ input: process.stdin, output: process.stdout });
const messages = [{ role: "user", content: "Refund every late order." }];
for (;;) {
  const result = await generateText({
    model: process.env.MODEL,
    tools: { runScript },
    stopWhen: isStepCount(10),
    messages,
  });
  messages.push(...result.responseMessages);

  const answers = [];
  for (const { type, approvalId, toolCall } of result.content) {
    if (type !== "tool-approval-request") continue;
    const answer = await terminal.question(`${JSON.stringify(toolCall.input.resume.calls)} [y/N] `);
    answers.push({ type: "tool-approval-response", approvalId, approved: answer === "y" });
  }
  if (!answers.length) {
    console.log(result.text);
    break;
  }
  messages.push({ role: "tool", content: answers });
}
terminal.close();
