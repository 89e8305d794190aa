// The refunds example on @cordon/sdk. Without arguments it pauses and prints a token; given that
// token, it approves the refunds. host.py shares its store, so either can finish the other's run.
import { appendFile, readFile } from "node:fs/promises";
import {
  createRunner,
  getHostFunctionContext,
  idempotent,
  requireApproval,
  Store,
} from "@cordon/sdk";

const beside = (name) => readFile(new URL(name, import.meta.url), "utf8");

const orders = {
  list: idempotent(async () => JSON.parse(await beside("orders.json"))),
  refund: requireApproval(async (id, cents) => {
    const { idempotencyKey } = getHostFunctionContext();
    await appendFile("refunds.log", `${JSON.stringify({ id, cents, idempotencyKey })}\n`);
  }),
};

const runner = createRunner({ store: new Store("refunds.db"), onLog: () => {} });
const [continuation] = process.argv.slice(2);
const job = { source: await beside("refunds.ts"), hostFunctions: { orders }, continuation };

// A resume that decides nothing only says what is waiting.
let result = await runner.run(job);
if (continuation && result.status === "interrupted") {
  // Not a call whose outcome is unknown: approving that would make it a second time.
  const resolutions = result.interruptions
    .filter(({ kind }) => kind === "approval")
    .map(({ id }) => ({ interruptionId: id, decision: "approve" }));
  result = await runner.run({ ...job, resolutions });
}

if (result.status === "interrupted") {
  for (const call of result.interruptions) {
    console.error(`Waiting: ${call.hostFunctionName} ${JSON.stringify(call.arguments)}`);
  }
  console.log(result.continuation);
} else {
  console.log(JSON.stringify(result.value));
}
