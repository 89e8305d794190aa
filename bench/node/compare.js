// @cordon/sdk beside npm's `run`, in turns in one process. It fails if a target is missed.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { ENGINES } from "./engines.js";
import * as workloads from "./workloads.js";

const ROUNDS = 10;
const CALLERS = 64;
const THROUGHPUT_MS = 10_000;

const engines = { cordon: await import(ENGINES.cordon), run: await import(ENGINES.run) };
let serial = 0;

const timed = (workload) => async (name) => {
  const startMs = performance.now();
  await workload(engines[name], ++serial);
  return performance.now() - startMs;
};

const reusing = new Map(Object.values(engines).map((it) => [it, workloads.withReusableTokens(it)]));
const pauseReusably = (engine, n) => workloads.pauseAndResume(engine, n, reusing.get(engine));
// `run` cannot pause without a secret.
const pauseByDefault = (engine, n) =>
  engine === engines.run ? pauseReusably(engine, n) : workloads.pauseAndResume(engine, n);

function firstRun(name) {
  const script = fileURLToPath(new URL("first-run.js", import.meta.url));
  return Number(execFileSync(process.execPath, [script, name]));
}

// Samples for each round: ours, and then theirs.
const table = [
  ["`return 1`, back to back", timed(workloads.trivial), [300, 20], 20],
  ["200 sequential host calls", timed(workloads.hostCalls), [20, 4], 8],
  ["Host returns 10,000 rows, script sums them", timed(workloads.sumRows), [8, 2], 7],
  ["Pause + resume, reusable token", timed(pauseReusably), [100, 6], 20],
  ["Pause + resume, with no options", timed(pauseByDefault), [50, 6]],
  ["First run in a new process", firstRun, [3, 2], 10],
  ["`fib(27)`", timed(workloads.fibonacci), [4, 4], 1.2],
  ["A 2 KB TypeScript program", timed(workloads.typedProgram), [50, 6]],
].filter(([title]) => title.includes(process.argv[2] ?? ""));

function quantile(samples, fraction) {
  return samples.toSorted((a, b) => a - b)[Math.ceil(samples.length * fraction) - 1];
}

async function runsPerSecond(engine) {
  engine.setMaxWorkers(CALLERS);
  const crowd = (caller) => Promise.all(Array.from({ length: CALLERS }, caller));
  const keepCalling = (untilMs) =>
    crowd(async () => {
      while (performance.now() < untilMs) await workloads.trivial(engine, ++serial);
    });
  // As long again first, for `run` to start its 64 threads and compile its engine in each.
  await keepCalling(performance.now() + THROUGHPUT_MS);
  const startMs = performance.now();
  const first = serial;
  await keepCalling(startMs + THROUGHPUT_MS);
  return ((serial - first) * 1000) / (performance.now() - startMs);
}

const samples = table.map(() => ({ cordon: [], run: [] }));
// Round 0 only warms both up.
for (let round = 0; round <= ROUNDS; round++) {
  for (const [row, [, measure, counts]] of table.entries()) {
    for (const [side, name] of ["cordon", "run"].entries()) {
      for (let i = 0; i < counts[side]; i++) {
        const elapsedMs = await measure(name);
        if (round) samples[row][name].push(elapsedMs);
      }
    }
  }
}

const ms = (value) => (value < 100 ? value.toPrecision(value < 1 ? 2 : 3) : value.toFixed());
console.log("| Workload | Cordon, median | p99 | `run`, median | p99 | Faster | Target |");
console.log("|---|---:|---:|---:|---:|---:|---:|");
for (const [row, [title, , , target]] of table.entries()) {
  const { cordon, run } = samples[row];
  const ratio = quantile(run, 0.5) / quantile(cordon, 0.5);
  const times = [cordon, run].flatMap((all) => [quantile(all, 0.5), quantile(all, 0.99)]).map(ms);
  const verdict = target ? `${target}×${ratio < target ? " MISSED" : ""}` : "";
  console.log(`| ${[title, ...times, `${ratio.toFixed(1)}×`, verdict].join(" | ")} |`);
  if (ratio < target) process.exitCode = 1;
}

if (!process.argv[2]) {
  const [cordon, run] = [await runsPerSecond(engines.cordon), await runsPerSecond(engines.run)];
  console.log(
    `\nRuns a second at ${CALLERS} callers: Cordon ${cordon.toFixed()}, \`run\` ${run.toFixed()}`,
  );
}
