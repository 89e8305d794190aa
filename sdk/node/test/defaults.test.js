// What a run with no options is promised.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, test } from "node:test";
import * as sdk from "@cordon/sdk";
import { causeOfLoss, deferred, inChild, SECRET, temporaryFolder } from "./support.js";

beforeEach(() => {
  process.env.CORDON_HOME = join(temporaryFolder(), "home");
});

function shop(pay = (cents) => cents) {
  const effects = [];
  const noted = (work) => (cents) => {
    effects.push(cents);
    return work(cents);
  };
  const t = { pay: sdk.requireApproval(noted(pay)), note: noted((cents) => cents) };
  return {
    effects,
    job: { source: "return [await t.pay(1), await t.note(2)]", hostFunctions: { t } },
  };
}

const approving = ({ continuation, interruptions }) => ({
  continuation,
  resolutions: interruptions.map(({ id }) => ({ interruptionId: id, decision: "approve" })),
});

const jsonCodec = {
  encode: (state) => JSON.stringify(state),
  decode: (token) => JSON.parse(token),
};
const ways = {
  "no options": {},
  "a secret": { continuationSecret: SECRET },
  "a codec": { continuationCodec: jsonCodec },
};

test("a run that never pauses touches no disk", async () => {
  assert.equal((await sdk.run({ ...shop().job, source: "return await t.note(2)" })).value, 2);
  assert.equal(existsSync(process.env.CORDON_HOME), false);
});

test("a pause outlasts its process", async () => {
  const { stdout } = await inChild(`console.log(JSON.stringify(await sdk.run({
    source: "return await t.pay(1)",
    hostFunctions: { t: { pay: sdk.requireApproval(() => {}) } },
  })))`);
  const paused = JSON.parse(stdout);
  const store = new sdk.Store();
  const [listed] = await store.list();
  await store.close();
  assert.deepEqual([listed.state, listed.continuation], ["paused", paused.continuation]);
  const { hostFunctions } = shop().job;
  assert.equal((await sdk.run({ hostFunctions, ...approving(paused) })).value, 1);
});

for (const [name, options] of Object.entries(ways)) {
  const runner = sdk.createRunner(options);

  test(`with ${name}, a double click pays once`, async () => {
    const { effects, job } = shop();
    const resume = { ...job, ...approving(await runner.run(job)) };
    const results = await Promise.all([runner.run(resume), runner.run(resume)]);
    assert.deepEqual(
      results.map(({ value }) => value),
      [
        [1, 2],
        [1, 2],
      ],
    );
    assert.deepEqual(results.map(({ repeated }) => repeated).sort(), [false, true]);
    assert.deepEqual(effects, [1, 2]);
  });

  test(`with ${name}, an abort leaves an approved run to go on`, async () => {
    const [controller, paying] = [new AbortController(), deferred()];
    const { effects, job } = shop(() => {
      controller.abort();
      return paying.promise;
    });
    const resume = { ...job, ...approving(await runner.run(job)) };
    const error = await runner.run({ ...resume, abortSignal: controller.signal }).catch((it) => it);
    assert.deepEqual([error.code, error.calls[0].status], ["RUN_ABORTED", "pending"]);

    // This waits for the payment under way, and asks nobody about it.
    const again = runner.run({ ...resume, continuation: error.continuation });
    paying.resolve("paid");
    assert.deepEqual((await again).value, ["paid", 2]);
    assert.deepEqual(effects, [1, 2]);
  });

  test(`with ${name}, a call that an abort cuts off is not taken for a failure`, async () => {
    const controller = new AbortController();
    const { effects, job } = shop(() => {
      controller.abort();
      sdk.getHostFunctionContext().abortSignal.throwIfAborted();
    });
    const resume = { ...job, ...approving(await runner.run(job)) };
    await assert.rejects(
      runner.run({ ...resume, abortSignal: controller.signal }),
      sdk.RunAbortedError,
    );
    assert.equal((await runner.run(resume)).interruptions[0].kind, "unknown-outcome");
    assert.deepEqual(effects, [1]);
  });

  test(`with ${name}, functions that the run has not used may come and go`, async () => {
    const { job } = shop();
    const { pay } = job.hostFunctions.t;
    const paused = await runner.run({ ...job, source: "return await t.pay(1)" });
    const hostFunctions = { t: { pay }, other: { added() {} } };
    assert.equal((await runner.run({ hostFunctions, ...approving(paused) })).value, 1);
  });
}

test("a function needs no group", async () => {
  const hostFunctions = { pay: shop().job.hostFunctions.t.pay };
  const paused = await sdk.run({ source: "return await pay(5)", hostFunctions });
  assert.equal((await sdk.run({ hostFunctions, ...approving(paused) })).value, 5);
});

test("a result that cannot be encoded is no failure for a retry loop to catch", async () => {
  let count = 0;
  const refund = () => ({ count: ++count, undo() {} });
  const source = "for (const _ of 'abc') try { return await t.refund() } catch {}";
  assert.match(await causeOfLoss(source, { refund }), /a function at \.undo/);
  assert.equal(count, 1);
});

test("without a state folder it refuses, unless tokens may be reused", async () => {
  process.env.CORDON_HOME = "/dev/null/home";
  const { effects, job } = shop();
  const refusal = { code: "RUN_ERROR", message: /Set CORDON_HOME.*a store.*reusableTokens/ };
  await assert.rejects(sdk.run(job), refusal);
  const careful = sdk.createRunner({ continuationSecret: SECRET });
  const resume = { ...job, ...approving(await careful.run(job)) };
  await assert.rejects(careful.run(resume), refusal);
  assert.deepEqual(effects, []);

  const reusing = sdk.createRunner({ continuationSecret: SECRET, reusableTokens: true });
  await reusing.run(resume);
  await reusing.run(resume);
  assert.deepEqual(effects, [1, 2, 1, 2]);
  assert.throws(() => sdk.createRunner({ reusableTokens: true }), /needs a continuationSecret/);
});

test("an answer that is sent twice does not decide the unknown outcome after it", async () => {
  let effects = 0;
  function pay() {
    const context = sdk.getHostFunctionContext();
    if (!context.resume) context.interrupt("Sure?");
    effects++;
    throw new sdk.OutcomeUnknownError("The bank timed out.");
  }
  const runner = sdk.createRunner({ continuationSecret: SECRET });
  const job = { source: "return await t.pay()", hostFunctions: { t: { pay } } };
  const paused = await runner.run(job);
  for (const _ of [1, 2]) {
    const { interruptions } = await runner.run({ ...job, ...approving(paused) });
    assert.deepEqual([interruptions[0].kind, effects], ["unknown-outcome", 1]);
  }
});
