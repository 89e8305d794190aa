// 100,000 runs of every outcome. It fails if memory, descriptors or processes grow.
import { rejects } from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ENGINES } from "./engines.js";
import { pauseAndResume, trivial } from "./workloads.js";

const RUNS = 100_000;
const CHECKS = 5;
const CALLERS = 4;
const MAX_GROWTH = 1.1;

const sdk = await import(ENGINES.cordon);
const folder = mkdtempSync(join(tmpdir(), "cordon-soak-"));
process.env.CORDON_HOME = folder;
const store = new sdk.Store(join(folder, "runs.db"));
const stored = sdk.createRunner({ store });
const call = {
  source: "console.log(await t.echo(1))",
  hostFunctions: { t: { echo: (n) => n } },
  onLog() {},
};

function abort() {
  const controller = new AbortController();
  const hostFunctions = { t: { stop: () => controller.abort() } };
  return rejects(
    sdk.run({ source: "await t.stop()", hostFunctions, abortSignal: controller.signal }),
  );
}

function oneRun(n) {
  if (n % 100 === 0) return stored.run(call);
  if (n % 100 === 1) return rejects(sdk.run({ source: "for (;;);", limits: { timeoutMs: 2 } }));
  const kinds = [
    () => trivial(sdk, n),
    () => sdk.run(call),
    () => pauseAndResume(sdk, n),
    abort,
    () => rejects(sdk.run({ source: "null.x" })),
  ];
  return kinds[n % kinds.length]();
}

function descendants(pid) {
  const children = readdirSync(`/proc/${pid}/task`).flatMap((task) =>
    readFileSync(`/proc/${pid}/task/${task}/children`, "utf8").split(" ").filter(Boolean),
  );
  return [...children, ...children.flatMap(descendants)];
}

const residentMib = (pid) =>
  /VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1] / 1024;

const readings = [];
console.log(
  "| Runs | Host RSS, MiB | Its processes' RSS | Descriptors | Processes |\n|---:|---:|---:|---:|---:|",
);
for (let next = 0; next < RUNS; ) {
  const end = next + RUNS / CHECKS;
  const caller = async () => {
    while (next < end) await oneRun(next++);
  };
  await Promise.all(Array.from({ length: CALLERS }, caller));
  await sleep(200);
  globalThis.gc();
  const processes = descendants(process.pid);
  const reading = [
    residentMib(process.pid),
    processes.reduce((sum, pid) => sum + residentMib(pid), 0),
    readdirSync("/proc/self/fd").length,
    processes.length,
  ];
  readings.push(reading);
  console.log(`| ${[next, ...reading.map(Math.round)].join(" | ")} |`);
}
await store.close();
rmSync(folder, { recursive: true });

if (
  readings.at(-1).some((last, at) => last > Math.max(readings[0][at], readings[1][at]) * MAX_GROWTH)
) {
  console.log("MISSED: something grew by more than a tenth");
  process.exitCode = 1;
}
