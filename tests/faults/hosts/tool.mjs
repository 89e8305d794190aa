// The tool of journal.py, as a function in Node.
import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import * as cordon from "@cordon/sdk";

const SLOW_MS = 150;
let tryCount = 0;

export async function pay({ id, ending: firstEnding }, key) {
  const receipt = `${process.pid}.${++tryCount}`;
  const note = (event) => appendFileSync("journal", `${event} ${id} ${receipt} ${key}\n`);
  const ending = existsSync(`tried/${id}`) ? "succeeds" : firstEnding;
  writeFileSync(`tried/${id}`, "");

  note("begin");
  if (ending === "slow before") await setTimeout(SLOW_MS);
  if (ending !== "refuses") note("effect");
  if (ending === "slow after") await setTimeout(SLOW_MS);
  note("end");

  if (ending === "refuses") throw new Error("the till is closed");
  if (ending === "says it does not know") {
    throw new cordon.OutcomeUnknownError("the till did not answer");
  }
  return ending === "unencodable result" ? { receipt, print() {} } : { receipt };
}
