// Runs that pause into a token, by a secret or a codec.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as sdk from "@cordon/sdk";
import { answerAll, ask, deferred, never, SECRET } from "./support.js";

const {
  createRunner,
  createSignedContinuationCodec,
  createStoredContinuationCodec,
  requireApproval,
} = sdk;
const refused = (message) => ({ code: "RUN_PROTOCOL_ERROR", message });
const signed = createRunner({ continuationSecret: SECRET });

function fixture() {
  const effects = [];
  const note = (what) => effects.push(what) && what;
  const t = { ask, note, pay: requireApproval(note), leak: () => assert.fail("hunter2") };
  const source = "await t.note('before'); return await t.note(await t.ask('may I?'))";
  return { effects, job: { source, hostFunctions: { t } } };
}

function memoryStorage() {
  const entries = new Map();
  const claims = new Map();
  return {
    entries,
    set: (key, entry) => void entries.set(key, JSON.stringify(entry)),
    acquire(key, claimId) {
      if (claims.has(key) || !entries.has(key)) return undefined;
      claims.set(key, claimId);
      return JSON.parse(entries.get(key));
    },
    consume: (key, claimId) => void (claims.get(key) === claimId && entries.delete(key)),
    release: (key, claimId) => void (claims.get(key) === claimId && claims.delete(key)),
  };
}

const asJson = { encode: (state) => JSON.stringify(state), decode: (token) => JSON.parse(token) };

for (const [name, options] of Object.entries({
  secret: { continuationSecret: SECRET },
  "stored codec": {
    continuationCodec: createStoredContinuationCodec({ storage: memoryStorage() }),
  },
  "custom codec": { continuationCodec: asJson },
})) {
  test(`with a ${name}, a resume repeats no call and keeps to its scope`, async () => {
    const { effects, job } = fixture();
    const runner = createRunner(options);
    const paused = await runner.run({ ...job, continuationContext: { tenant: "a", user: 1 } });
    assert.deepEqual(paused.interruptions, [
      { id: "interrupt-2", hostFunctionName: "t.ask", arguments: ["may I?"], payload: "may I?" },
    ]);
    assert.equal(paused.interruptions[0].kind, "host");

    const resume = {
      ...job,
      ...answerAll(paused, "yes"),
      continuationContext: { user: 1, tenant: "a" },
    };
    await assert.rejects(
      runner.run({ ...resume, continuationContext: { tenant: "b", user: 1 } }),
      refused(/context/),
    );
    await assert.rejects(runner.run({ ...resume, source: "return 1" }), refused(/source/));
    await assert.rejects(runner.run({ ...resume, resolutions: [] }), refused(/at least one/));
    await assert.rejects(
      createRunner({ ...options, continuationAudience: "other" }).run(resume),
      refused(/audience/),
    );
    assert.equal((await runner.run({ ...resume, source: undefined })).value, "yes");
    assert.deepEqual(effects, ["before", "yes"]);
  });
}

test("run() takes its secret from the environment", async (context) => {
  const { job } = fixture();
  context.after(() => delete process.env.RUN_CONTINUATION_SECRET);
  process.env.RUN_CONTINUATION_SECRET = SECRET;
  assert.equal((await signed.run({ ...job, ...answerAll(await sdk.run(job), 1) })).value, 1);
});

test("a call that needs approval is made only once it has it", async () => {
  const { effects, job } = fixture();
  job.source =
    "return (await Promise.allSettled([1, 2, 3, 4].map((n) => t.pay(n)))).map((r) => r.value ?? r.reason.message)";
  const paused = await signed.run(job);
  assert.deepEqual(
    paused.interruptions.map(({ kind }) => kind),
    Array(4).fill("approval"),
  );
  await assert.rejects(
    signed.run({ ...job, ...answerAll(paused, "no") }),
    refused(/true or false/),
  );
  assert.deepEqual(effects, []);

  const resolutions = [
    { value: true },
    { value: false },
    { decision: "approve" },
    { decision: "deny", reason: "too much" },
  ].map((resolution, at) => ({ interruptionId: paused.interruptions[at].id, ...resolution }));
  const { value } = await signed.run({ ...job, continuation: paused.continuation, resolutions });
  assert.deepEqual(value, [
    1,
    "The call to t.pay was denied.",
    3,
    "The call to t.pay was denied: too much",
  ]);
  assert.deepEqual(effects, [1, 3]);
});

test("a wrapper cannot switch an approval off", async () => {
  const { effects, job } = fixture();
  const { pay } = job.hostFunctions.t;
  const hostFunctions = { t: { pay: (...args) => pay(...args) } };
  await assert.rejects(signed.run({ source: "await t.pay(1)", hostFunctions }), ({ cause }) =>
    /needs approval/.test(cause.message),
  );
  assert.throws(() => pay(2), /needs approval/);
  assert.deepEqual(effects, []);
  await assert.rejects(
    createRunner({ syncHostFunctions: { s: { pay } } }).run({ source: "" }),
    /cannot wait for approval/,
  );
  const both = { t: { pay: sdk.idempotent(pay) } };
  assert.equal(
    (await signed.run({ source: "await t.pay(1)", hostFunctions: both })).status,
    "interrupted",
  );
});

test("a resolution that could be read two ways is refused", async () => {
  const { effects, job } = fixture();
  job.source = "await t.pay(1)";
  const { continuation, interruptions } = await signed.run(job);
  const interruptionId = interruptions[0].id;
  for (const resolution of [
    { interruptionId, value: true, decision: "deny" },
    { interruptionId, decision: "approve", reason: "" },
    { interruptionId, decision: "yes" },
    { interruptionId },
    { decision: "approve" },
    null,
  ]) {
    await assert.rejects(
      signed.run({ ...job, continuation, resolutions: [resolution] }),
      refused(/malformed/),
    );
  }
  assert.deepEqual(effects, []);
});

test("a signed token is encrypted, expires, and survives a new key", async (context) => {
  const { job } = fixture();
  const paused = await signed.run(job);
  assert.ok(!Buffer.from(paused.continuation.slice(5), "base64url").includes("may I?"));
  const resume = { ...job, ...answerAll(paused, 1) };
  const withCodec = (options) =>
    createRunner({ continuationCodec: createSignedContinuationCodec(options) }).run(resume);
  const secret = "another secret that is long enough too";
  assert.equal((await withCodec({ secret, verificationSecrets: [SECRET] })).value, 1);
  await assert.rejects(withCodec({ secret }), refused(/different secret/));
  await assert.rejects(withCodec({ secret: SECRET, maxAgeMs: 1000 }), refused(/longer lifetime/));
  await assert.rejects(withCodec({ secret: SECRET, maxTokenBytes: 10 }), refused(/size limit/));
  await assert.rejects(
    signed.run({ ...resume, continuation: `${paused.continuation.slice(0, -8)}AAAAAAAA` }),
    refused(/signature/),
  );
  assert.throws(() => createRunner({ continuationSecret: "short" }), /at least 32 bytes/);

  const inAnHour = Date.now() + 3_600_000;
  context.mock.method(Date, "now", () => inAnHour);
  await assert.rejects(signed.run(resume), refused(/expired/));
});

test("a codec can wrap the signed one, read its tokens, and add to the state", async () => {
  const { job } = fixture();
  const inner = createSignedContinuationCodec({ secret: SECRET });
  const paused = await signed.run(job);
  assert.equal(inner.decode(paused.continuation).source, job.source);
  const wrapping = createRunner({ continuationCodec: { ...inner } });
  assert.equal((await wrapping.run({ ...job, ...answerAll(paused, 1) })).value, 1);
  assert.equal((await signed.run({ ...job, ...answerAll(await wrapping.run(job), 2) })).value, 2);

  const state = { ...inner.decode(paused.continuation), tenant: "a" };
  assert.deepEqual(inner.decode(inner.encode(state)), state);

  const patched = createSignedContinuationCodec({ secret: SECRET });
  patched.decode = () => assert.fail("revoked");
  await assert.rejects(
    createRunner({ continuationCodec: patched }).run({ ...job, ...answerAll(paused, 1) }),
    /revoked/,
  );
});

test("a custom codec sees run's state, with no private error, and cannot edit it", async () => {
  const { job } = fixture();
  job.source = "await t.note(1); await t.leak().catch(() => {}); return await t.ask()";
  const runner = createRunner({ continuationCodec: asJson });
  const paused = await runner.run(job);
  const state = JSON.parse(paused.continuation);
  assert.deepEqual(
    state.ledger.map((entry) => [
      entry.bindingName,
      entry.status,
      entry.settledOrder ?? entry.interruptionId,
    ]),
    [
      ["t.note", "fulfilled", 1],
      ["t.leak", "rejected", 2],
      ["t.ask", "interrupted", "interrupt-3"],
    ],
  );
  assert.ok(!`${paused.continuation}${Buffer.from(state.cordon, "base64url")}`.includes("hunter2"));

  const resume = (changed) =>
    runner.run({ ...job, ...answerAll(paused, 1), continuation: JSON.stringify(changed) });
  await assert.rejects(resume({ ...state, ledger: state.ledger.slice(1) }), refused(/changed/));
  await assert.rejects(resume({ ...state, cordon: undefined }), refused(/lacks its member/));
  await assert.rejects(resume({ ...state, cordon: state.cordon.slice(0, -9) }), refused(/damaged/));
  assert.equal((await resume(Object.fromEntries(Object.entries(state).reverse()))).value, 1);
});

test("a stored codec's token is spent by one resume", async () => {
  const { effects, job } = fixture();
  const storage = memoryStorage();
  const runner = createRunner({ continuationCodec: createStoredContinuationCodec({ storage }) });
  const resume = { ...job, ...answerAll(await runner.run(job), "yes") };
  const outcomes = await Promise.allSettled([1, 2, 3].map(() => runner.run(resume)));
  assert.deepEqual(
    outcomes.map(({ status }) => status),
    ["fulfilled", "rejected", "rejected"],
  );
  assert.deepEqual([effects, storage.entries.size], [["before", "yes"], 0]);
  await assert.rejects(runner.run({ ...resume, continuation: "../key" }), refused(/not the key/));
});

test("a stored codec's token expires", async (context) => {
  const { job } = fixture();
  const storage = memoryStorage();
  const runner = createRunner({
    continuationCodec: createStoredContinuationCodec({ storage, maxAgeMs: 5000 }),
  });
  const resume = { ...job, ...answerAll(await runner.run(job), 1) };
  const later = Date.now() + 5000;
  context.mock.method(Date, "now", () => later);
  await assert.rejects(runner.run(resume), refused(/expired/));
  assert.equal(storage.entries.size, 0);
});

test("no call is made until the commit has succeeded", async () => {
  const { effects, job } = fixture();
  let commit;
  const decodeTransaction = (token) => ({
    state: JSON.parse(token),
    commit,
    rollback: assert.fail,
  });
  const runner = createRunner({ continuationCodec: { ...asJson, decodeTransaction } });
  const resume = { ...job, ...answerAll(await runner.run(job), "yes") };
  const pause = () => new Promise((resolve) => setTimeout(resolve, 100));

  commit = () => pause().then(() => assert.fail("the database is down"));
  await assert.rejects(runner.run(resume), /database is down/);
  commit = never;
  await assert.rejects(runner.run({ ...resume, limits: { timeoutMs: 100 } }), sdk.RunTimeoutError);
  commit = () => pause().then(() => effects.push("committed"));
  await runner.run(resume);
  assert.deepEqual(effects, ["before", "committed", "yes"]);
});

test("a codec is held to the run's timeout and signal", async () => {
  const { job } = fixture();
  const hanging = createRunner({
    continuationCodec: { ...asJson, encode: never },
    limits: { timeoutMs: 500 },
  });
  await assert.rejects(hanging.run(job), sdk.RunTimeoutError);

  const [acquired, rolledBack, controller] = [deferred(), deferred(), new AbortController()];
  const decodeTransaction = (_, { abortSignal }) => {
    controller.abort();
    assert.ok(abortSignal.aborted);
    return acquired.promise;
  };
  const runner = createRunner({ continuationCodec: { ...asJson, decodeTransaction } });
  await assert.rejects(
    runner.run({ ...job, continuation: "x", abortSignal: controller.signal }),
    sdk.RunAbortedError,
  );
  acquired.resolve({ rollback: rolledBack.resolve });
  await rolledBack.promise;
});

test("a resume gets the defaults, not the first attempt's limits", async () => {
  const job = { source: "return await t.ask()", hostFunctions: { t: { ask } } };
  const paused = await signed.run({ ...job, limits: { maxResultBytes: 1 } });
  assert.equal((await signed.run({ ...job, ...answerAll(paused, "long") })).value, "long");
});

test("a run with a loader pauses only if that has an identity", async () => {
  let loads = 0;
  const load = () => `export default ${++loads}`;
  const job = { source: "import 'a'; await t.ask()", hostFunctions: { t: { ask } } };
  await assert.rejects(signed.run({ ...job, moduleLoader: { load } }), refused(/identity/));
  const resume = {
    ...job,
    ...answerAll(await signed.run({ ...job, moduleLoader: { load, identity: "v1" } }), 1),
  };
  await assert.rejects(
    signed.run({ ...resume, moduleLoader: { load, identity: "v2" } }),
    refused(/loader/),
  );
  assert.equal(
    (await signed.run({ ...resume, moduleLoader: { load, identity: "v1" } })).status,
    "completed",
  );
  assert.equal(loads, 2);
});

test("one call's approval opens no other function, and answers no later question", async () => {
  const { effects, job } = fixture();
  const close = requireApproval(() => job.hostFunctions.t.pay("smuggled"));
  const hostFunctions = { t: { close, ask: requireApproval(ask) } };
  const closing = { source: "await t.close()", hostFunctions };
  await assert.rejects(
    signed.run({ ...closing, ...answerAll(await signed.run(closing), true) }),
    ({ cause }) => /needs approval/.test(cause.message),
  );
  assert.deepEqual(effects, []);

  const asking = { source: "await t.ask()", hostFunctions };
  const approval = answerAll(await signed.run(asking), true);
  const { continuation } = await signed.run({ ...asking, ...approval });
  const again = await signed.run({ ...asking, ...approval, continuation }).catch((error) => error);
  assert.deepEqual([again.status, again.alreadyResolved.length], ["interrupted", 1]);
});

test("contexts are the same if their values are", async () => {
  const job = { source: "return await t.ask()", hostFunctions: { t: { ask } } };
  const resumes = async (first, second) => {
    const paused = await signed.run({ ...job, continuationContext: first });
    return signed.run({ ...job, ...answerAll(paused, true), continuationContext: second }).then(
      ({ value }) => value,
      () => false,
    );
  };
  const role = { name: "admin" };
  const cycle = (n) => Object.assign(((self) => Object.assign(self, { self }))({}), { n });
  for (const [first, second, expected] of [
    [{ a: role, b: role }, { b: { ...role }, a: { ...role } }, true],
    [new Set([1, "a", [2]]), new Set([[2], "a", 1]), true],
    [
      new Map([
        [1, 2],
        [3, 4],
      ]),
      new Map([
        [3, 4],
        [1, 2],
      ]),
      true,
    ],
    [cycle(1), cycle(1), true],
    [cycle(1), cycle(2), false],
    [new Map([[1, 2]]), new Map([[2, 1]]), false],
    [[1, 2], [2, 1], false],
    [0.1 + 0.2, 0.3, false],
    [{ a: undefined }, {}, false],
    ["1", 1, false],
    [null, undefined, false],
  ]) {
    assert.equal(await resumes(first, second), expected);
  }
  let huge = [role];
  for (let i = 0; i < 60; i++) huge = [huge, huge];
  await assert.rejects(signed.run({ ...job, continuationContext: huge }), /too large/);
});

test("a resume keeps the locale and time zone", async () => {
  const source = "await t.ask(1); return new Date(0).toLocaleString()";
  const job = { ...fixture().job, source };
  for (const runner of [signed, createRunner({ continuationCodec: asJson })]) {
    const paused = await runner.run({ ...job, locale: "de-DE", timeZone: "Asia/Tokyo" });
    const { value } = await runner.run({ ...job, ...answerAll(paused, 1) });
    assert.equal(value, "1.1.1970, 09:00:00");
  }
});
