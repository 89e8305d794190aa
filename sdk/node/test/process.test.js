// The package as a guest in its process: the event loop, exiting, and threads.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { inChild, SDK, temporaryFolder, value } from "./support.js";

const openStore = () => `new sdk.Store(${JSON.stringify(join(temporaryFolder(), "runs.db"))})`;

function childrenOfThisProcess() {
  return readdirSync("/proc/self/task").flatMap((task) =>
    readFileSync(`/proc/self/task/${task}/children`, "utf8").split(" ").filter(Boolean),
  );
}

function inThread(code) {
  const prelude = `import * as sdk from ${JSON.stringify(SDK)}; import { parentPort } from "node:worker_threads";`;
  return new Worker(new URL(`data:text/javascript,${encodeURIComponent(prelude + code)}`));
}

test("a run keeps the process alive, and an idle one exits", async () => {
  const { stdout } = await inChild(`
    const source = "await new Promise((done) => setTimeout(done, 50)); return await t.one()";
    for (const runner of [sdk.createRunner(), sdk.createRunner({ store: ${openStore()} })]) {
      runner.run({ source, hostFunctions: { t: { one: () => 1 } } }).then((r) => console.log(r.value));
    }`);
  assert.equal(stdout, "1\n1\n");
});

test("the loop turns while a script spins, or calls without end", async () => {
  for (const source of ["await t.begin(); for (;;);", "await t.begin(); for (;;) await t.step()"]) {
    const controller = new AbortController();
    const t = { begin: () => void setTimeout(() => controller.abort(), 20), step() {} };
    const limits = { maxBridgeRequests: 2 ** 31 - 1 };
    await assert.rejects(value(source, t, { abortSignal: controller.signal, limits }), {
      code: "RUN_ABORTED",
    });
  }
});

test("many runs at once each get their own answers", async () => {
  const numbers = Array.from({ length: 100 }, (_, n) => n);
  const one = (n) =>
    value("globalThis.n = input; return (await t.get()) + n", { get: async () => n }, { input: n });
  assert.deepEqual(
    await Promise.all(numbers.map(one)),
    numbers.map((n) => 2 * n),
  );
});

test("it works in threads, which leave no process behind", async () => {
  const before = childrenOfThisProcess();
  const threads = [1, 2, 3].map((n) =>
    inThread(`
      const job = { source: "return await t.get()", hostFunctions: { t: { get: () => ${n} } } };
      const results = [await sdk.run(job), await sdk.createRunner({ store: ${openStore()} }).run(job)];
      parentPort.postMessage(results.map((result) => result.value));`),
  );
  const outcomes = await Promise.all(
    threads.map((thread) => Promise.all([once(thread, "message"), once(thread, "exit")])),
  );
  assert.deepEqual(outcomes.flat(2), [[1, 1], 0, [2, 2], 0, [3, 3], 0]);
  assert.deepEqual(childrenOfThisProcess(), before);
});

test("a thread can be terminated in the middle of its runs", async () => {
  const before = childrenOfThisProcess();
  for (let round = 0; round < 5; round++) {
    const thread = inThread(`
      const limits = { maxBridgeRequests: 1e9 };
      const hostFunctions = { t: { step: (n) => n === ${round} && parentPort.postMessage(n) } };
      sdk.run({ source: "for (;;);" });
      await sdk.createRunner({ store: ${openStore()} })
        .run({ source: "for (let n = 0; ; n++) await t.step(n)", hostFunctions, limits });`);
    await once(thread, "message");
    await thread.terminate();
  }
  assert.deepEqual(childrenOfThisProcess(), before);
});

test("a killed zygote fails its runs, and the next run starts another", async () => {
  const kill = () => {
    for (const pid of childrenOfThisProcess()) process.kill(Number(pid), "SIGKILL");
    return new Promise(() => {});
  };
  await assert.rejects(value("await t.kill()", { kill }), { code: "RUN_WORKER_CRASHED" });
  await value("return 1").catch((error) => assert.equal(error.code, "RUN_WORKER_CRASHED"));
  assert.equal(await value("return 1"), 1);
});
