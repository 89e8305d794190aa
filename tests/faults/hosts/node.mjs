// An application on the Node package. front_ends.py describes what it reads and prints.
import { createInterface } from "node:readline";
import { getHostFunctionContext, idempotent, requireApproval, run } from "@cordon/sdk";
import { pay } from "./tool.mjs";

const newTool = () => (order) => pay(order, getHostFunctionContext().idempotencyKey);
const tools = {
  pay: newTool(),
  refund: requireApproval(newTool()),
  reserve: idempotent(newTool()),
};

function resolution({ id: interruptionId, verb, value }) {
  return verb === "resolve" ? { interruptionId, value } : { interruptionId, decision: verb };
}

async function attempt({ decisions, ...order }) {
  const resolutions = decisions?.map(resolution);
  try {
    return await run({ ...order, resolutions, hostFunctions: { tools } });
  } catch ({ code, message }) {
    return { status: "failed", error: { code, message } };
  }
}

console.log("{}");
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await attempt(JSON.parse(line))));
}
