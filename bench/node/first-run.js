// Prints the time from before the import to the first result: first-run.js ENGINE
import { ENGINES } from "./engines.js";

const startMs = performance.now();
const { run } = await import(ENGINES[process.argv[2]]);
const { value } = await run({ source: "return 6 * 7" });
const elapsedMs = performance.now() - startMs;
if (value !== 42) throw new Error(`got ${value}`);
console.log(elapsedMs);
