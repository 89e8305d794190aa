import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { statSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import * as sdk from "@cordon/sdk";
import { answerAll, deferred, inChild, never, temporaryStore, value } from "./support.js";

const { createRunner, getHostFunctionContext, idempotent, requireApproval, Store } = sdk;

function payment(store) {
  const paid = [];
  const pay = requireApproval((n) => paid.push(getHostFunctionContext().idempotencyKey) && n);
  return {
    paid,
    runner: createRunner({ store }),
    job: { source: "return await t.pay(5)", hostFunctions: { t: { pay } } },
  };
}

test("however often a token is resumed, its call has one effect", async (context) => {
  const store = temporaryStore(context);
  const { paid, runner, job } = payment(store);
  const paused = await runner.run(job);
  assert.equal(statSync(store.path).mode & 0o777, 0o600);
  assert.deepEqual(await runner.run({ ...job, continuation: paused.continuation }), paused);

  const second = new Store(store.path);
  context.after(() => second.close());
  const runners = [runner, runner, createRunner({ store: second })];
  const results = await Promise.all(
    runners.map((each) => each.run({ ...job, ...answerAll(paused, true) })),
  );
  assert.deepEqual(
    results.map((result) => result.value),
    [5, 5, 5],
  );
  assert.deepEqual(
    results.map((result) => [result.repeated, result.alreadyResolved.length]).sort(),
    [
      [false, 0],
      [true, 1],
      [true, 1],
    ],
  );
  assert.deepEqual(paid, [paused.interruptions[0].idempotencyKey]);
});

for (const isIdempotent of [false, true]) {
  test(`after a crash, a call ${isIdempotent ? "that is idempotent is retried" : "asks first"}`, async (context) => {
    const store = temporaryStore(context);
    const crash = `
      const send = () => {
        console.log(sdk.getHostFunctionContext().idempotencyKey);
        process.kill(process.pid, "SIGKILL");
      };
      await sdk.createRunner({ store: new sdk.Store(${JSON.stringify(store.path)}) }).run({
        source: "return await t.send()",
        hostFunctions: { t: { send: ${isIdempotent ? "sdk.idempotent(send)" : "send"} } },
      });`;
    const { stdout, signal } = await inChild(crash).catch((error) => error);
    assert.equal(signal, "SIGKILL");
    const [{ state, continuation }] = await store.list();
    assert.equal(state, "stopped");

    const runner = createRunner({ store });
    const hostFunctions = {
      t: { send: idempotent(() => getHostFunctionContext().idempotencyKey) },
    };
    let result = await runner.run({ continuation, hostFunctions });
    if (!isIdempotent) {
      const [{ id, kind }] = result.interruptions;
      assert.equal(kind, "unknown-outcome");
      result = await runner.run({
        continuation,
        hostFunctions,
        resolutions: [{ interruptionId: id, decision: "approve" }],
      });
    }
    assert.equal(result.value, stdout.trim());
  });
}

test("a function that cannot know its outcome pauses the run", async (context) => {
  const runner = createRunner({ store: temporaryStore(context) });
  let tries = 0;
  const send = () => Promise.reject(new sdk.OutcomeUnknownError(`timeout ${++tries}`));
  const job = {
    source: "return await t.send().catch(() => t.send())",
    hostFunctions: { t: { send } },
  };
  const paused = await runner.run(job);
  assert.equal(paused.interruptions[0].payload.cause, "timeout 1");
  assert.deepEqual(
    [(await runner.run({ ...job, ...answerAll(paused, "sent") })).value, tries],
    ["sent", 1],
  );
});

test("an abort ends a stored run for good", async (context) => {
  const store = temporaryStore(context);
  const controller = new AbortController();
  const wait = () => never(controller.abort());
  const job = {
    source: "await t.wait()",
    hostFunctions: { t: { wait } },
    abortSignal: controller.signal,
  };
  await assert.rejects(createRunner({ store }).run(job), sdk.RunAbortedError);
  assert.equal((await store.list())[0].state, "failed");
});

test("a locked store holds up neither the event loop nor other runs", async (context) => {
  const store = temporaryStore(context);
  const { runner, job } = payment(store);
  await store.list();
  const lock =
    "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN IMMEDIATE'); print(flush=True); sys.stdin.read()";
  const locker = spawn("python3", ["-c", lock, store.path], { env: { PATH: process.env.PATH } });
  await once(locker.stdout, "data");

  // Had the write blocked this thread, the lock would outlast its wait, and the run would fail.
  const pausing = runner.run(job);
  assert.equal(await value("await new Promise((done) => setTimeout(done, 300)); return 1"), 1);
  locker.stdin.end();
  assert.equal((await pausing).status, "interrupted");
});

test("only expired runs are pruned", async (context) => {
  const store = temporaryStore(context);
  const brief = new Store(store.path, { maxAgeMs: 1 });
  const kept = await payment(store).runner.run(payment(store).job);
  await payment(brief).runner.run(payment(brief).job);
  await brief.close();
  await new Promise((resolve) => setTimeout(resolve, 5));
  assert.equal(await store.prune(), 1);
  assert.deepEqual(
    (await store.list()).map((run) => run.continuation),
    [kept.continuation],
  );
});

test("closing waits for runs, and refuses new ones", async (context) => {
  const store = temporaryStore(context);
  const runner = createRunner({ store });
  const answer = deferred();
  const running = runner.run({
    source: "return await t.get()",
    hostFunctions: { t: { get: () => answer.promise } },
  });
  const closing = store.close();
  await assert.rejects(runner.run({ source: "" }), /closed/);
  answer.resolve(1);
  await closing;
  assert.equal((await running).value, 1);
});

test("a store that cannot be used says why", async (context) => {
  const store = temporaryStore(context);
  writeFileSync(store.path, "this is not a database, and is long enough to show it");
  await assert.rejects(createRunner({ store }).run({ source: "" }), {
    code: "RUN_ERROR",
    message: /not a database/,
  });
  await assert.rejects(new Store(`${store.path}/a.db`).list(), /Not a directory/);
  await assert.rejects(createRunner({ store: store.path }).run({ source: "" }), /must be a Store/);
  assert.throws(() => createRunner({ store, continuationSecret: "s".repeat(32) }), /together/);
});

test("an abort before a resume has caught up leaves the run as it was, and says so", async (context) => {
  const { paid, runner, job } = payment(temporaryStore(context));
  job.source = "for (let i = 0; i < 5e6; i++); return await t.pay(5)";
  const resume = { ...job, ...answerAll(await runner.run(job), true) };
  const controller = new AbortController();
  const aborted = runner.run({ ...resume, abortSignal: controller.signal }).catch((error) => error);
  controller.abort();
  const { code, continuation } = await aborted;
  assert.deepEqual([code, paid], ["RUN_ABORTED", []]);
  assert.equal((await runner.run({ ...resume, continuation })).value, 5);
});

test("what a function throws is never printed in full", async (context) => {
  const source = "let a = [1]; for (let i = 0; i < 60; i++) a = [a, a]; await t.fail(a)";
  const hostFunctions = { t: { fail: (a) => Promise.reject(a) } };
  await assert.rejects(
    createRunner({ store: temporaryStore(context) }).run({ source, hostFunctions }),
    sdk.RunHostFunctionError,
  );
});
