import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import * as sdk from "@cordon/sdk";
import { deferred, inChild, never, value } from "./support.js";

const { createRunner, getHostFunctionContext, run, RunError, setMaxWorkers } = sdk;

test("a result equals run's, and hides its report", async () => {
  const source = "console.warn('hi', input.n); return await t.add(input.n as number, 2)";
  const hostFunctions = { t: { add: async (a, b) => a + b } };
  const seen = [];
  const result = await run({
    source,
    input: { n: 40 },
    hostFunctions,
    onLog: (log) => seen.push(log),
  });
  assert.deepEqual(result, { status: "completed", value: 42 });
  assert.equal(JSON.stringify(result), '{"status":"completed","value":42}');
  assert.deepEqual(result.logs, [{ level: "warn", text: "hi 40" }]);
  assert.deepEqual(seen, result.logs);
  const [{ idempotencyKey, ...call }] = result.calls;
  assert.match(idempotencyKey, /^[0-9a-f]{32}$/);
  assert.deepEqual(call, {
    hostFunctionName: "t.add",
    arguments: [40, 2],
    status: "fulfilled",
    started: true,
  });
});

test("console output is printed as text", async () => {
  const source = String.raw`console.log("%s \x1b[2J\u202e"); console.error("bad")`;
  const { stdout, stderr } = await inChild(`await sdk.run({ source: ${JSON.stringify(source)} })`);
  assert.equal(stdout, "%s \\u{1b}[2J\\u{202e}\n");
  assert.equal(stderr, "bad\n");
});

test("a source saved with a BOM and CRLF runs, and keeps a NUL", async () => {
  assert.equal(await value("\ufeffconst é = 'a\0b';\r\nreturn é\r\n"), "a\0b");
  assert.equal(await value("return '\ud800 \u{1f600}'"), "\ud800 \u{1f600}");
  assert.equal(await value(""), undefined);
});

test("a call has its context, its caller's, and neither once it is answered", async () => {
  const request = new AsyncLocalStorage();
  const later = deferred();
  const leftBehind = [];
  const describe = async () => {
    await new Promise(setImmediate);
    const { hostFunctionName, requestIndex, idempotencyKey } = getHostFunctionContext();
    leftBehind.push(later.promise.then(() => assert.throws(getHostFunctionContext, /only be/)));
    return [request.getStore(), hostFunctionName, requestIndex, idempotencyKey];
  };
  const start = (name) =>
    request.run(name, () =>
      run({ source: "return await t.describe()", hostFunctions: { t: { describe } } }),
    );
  const [a, b] = await Promise.all([start("a"), start("b")]);
  assert.deepEqual(a.value, ["a", "t.describe", 1, a.calls[0].idempotencyKey]);
  assert.deepEqual(b.value, ["b", "t.describe", 1, b.calls[0].idempotencyKey]);
  assert.notEqual(a.value[3], b.value[3]);
  later.resolve();
  await Promise.all(leftBehind);
  assert.throws(getHostFunctionContext, /only be called while executing/);
});

test("only a RunError tells the script why", async () => {
  class NotFound extends RunError {}
  const secret = new Error("password=hunter2");
  const t = {
    leak: () => Promise.reject(secret),
    find() {
      throw new NotFound("no such order", "NOT_FOUND");
    },
  };
  const caught = (call) =>
    value(`try { await ${call} } catch (e) { return [e.name, e.code, e.message] }`, t);
  assert.deepEqual(await caught("t.leak()"), [
    "Error",
    "RUN_HOST_FUNCTION_ERROR",
    "Host function failed.",
  ]);
  assert.deepEqual(await caught("t.find()"), ["NotFound", "NOT_FOUND", "no such order"]);
  await assert.rejects(value("await t.find()", t), { name: "NotFound", code: "NOT_FOUND" });
  await assert.rejects(value("await t.leak()", t), (error) => {
    assert.ok(error instanceof sdk.RunHostFunctionError);
    assert.equal(error.cause, secret);
    assert.doesNotMatch(JSON.stringify(error) + error.stack, /hunter2/);
    return true;
  });
});

test("a RunProtocolError from a host function ends the run", async () => {
  const fatal = new sdk.RunProtocolError("stop");
  let after = 0;
  const t = { halt: () => Promise.reject(fatal), next: () => after++ };
  await assert.rejects(
    value("await t.halt().catch(() => {}); await t.next()", t),
    (error) => error === fatal,
  );
  assert.equal(after, 0);
});

test("a catch for the timeout's class takes the CPU limit too", async () => {
  await assert.rejects(value("for (;;);", {}, { limits: { cpuTimeMs: 50 } }), sdk.RunTimeoutError);
});

test("each failure has its class and code", async () => {
  const t = { echo: (x) => x };
  const cases = [
    ["for (;;);", { timeoutMs: 50 }, sdk.RunTimeoutError, "RUN_TIMEOUT", { timeoutMs: 50 }],
    ["for (;;);", { cpuTimeMs: 50 }, sdk.RunCpuLimitError, "RUN_CPU_LIMIT", { cpuTimeMs: 50 }],
    [
      "return 'é'",
      { maxSourceBytes: 10 },
      sdk.RunSourceTooLargeError,
      "RUN_SOURCE_TOO_LARGE",
      { bytes: 11, maxBytes: 10 },
    ],
    [
      "for (;;) await t.echo()",
      { maxBridgeRequests: 2 },
      sdk.RunBridgeLimitError,
      "RUN_BRIDGE_LIMIT",
      { maxBridgeRequests: 2 },
    ],
    ["t.echo(); return 1", {}, sdk.RunDetachedBridgeRequestError, "RUN_DETACHED_BRIDGE_REQUEST"],
    ["await t.nope()", {}, sdk.RunHostFunctionError, "RUN_HOST_FUNCTION_ERROR"],
    ["new ArrayBuffer(2e6)", { memoryLimitBytes: 1e6 }, RunError, "RUN_MEMORY_LIMIT"],
    [
      "throw Object.assign(Error(), { code: 'RUN_TIMEOUT', details: [1] })",
      {},
      RunError,
      "RUN_USER_SOURCE_ERROR",
      [1],
    ],
  ];
  for (const [source, limits, type, code, details] of cases) {
    const error = await value(source, t, { limits }).catch((thrown) => thrown);
    assert.deepEqual([error.constructor, error.code, error.details], [type, code, details]);
    assert.ok(RunError.isInstance(error));
  }
  assert.equal(new sdk.RunAbortedError().name, "RunAbortedError");
  assert.ok(!RunError.isInstance(new Error()));
});

test("a script's error has its name, place, logs and calls", async () => {
  const source = "console.log(await t.one());\nnull.x";
  const error = await value(source, { one: () => 1 }, { onLog() {} }).catch((thrown) => thrown);
  assert.equal(error.name, "TypeError");
  assert.match(error.stack, /run\.js:2:/);
  assert.deepEqual([error.logs[0].text, error.calls[0].status], ["1", "fulfilled"]);
});

test("what fits run's default memory and its stack fits here", async () => {
  assert.equal(await value("const a = []; while (a.length < 4e6) a.push(1); return a.length"), 4e6);
  const depth = "const f = (n) => n && f(n - 1) + 1; return f(2000)";
  assert.equal(await value(depth, undefined, { limits: { maxStackSizeBytes: 2 << 20 } }), 2000);
  await assert.rejects(
    value(depth, undefined, { limits: { maxStackSizeBytes: 1 << 16 } }),
    /stack/,
  );
});

test("a run's limits override its runner's", async () => {
  const runner = createRunner({ limits: { maxResultBytes: 2 } });
  await assert.rejects(runner.run({ source: "return 100" }), { code: "RUN_SERIALIZATION_ERROR" });
  assert.equal(
    (await runner.run({ source: "return 100", limits: { maxResultBytes: 3 } })).value,
    100,
  );
});

test("an abort stops the script and tells its calls", async () => {
  const controller = new AbortController();
  let signal;
  const wait = () => {
    signal = getHostFunctionContext().abortSignal;
    controller.abort();
    return never();
  };
  const options = { abortSignal: controller.signal };
  const error = await value("await t.wait()", { wait }, options).catch((thrown) => thrown);
  assert.ok(error instanceof sdk.RunAbortedError && signal.aborted);
  assert.deepEqual([error.calls[0].status, error.calls[0].started], ["cancelled", true]);
  await assert.rejects(value("return 1", undefined, options), sdk.RunAbortedError);
  await assert.rejects(
    value("for (;;);", undefined, { abortSignal: AbortSignal.timeout(20) }),
    sdk.RunAbortedError,
  );

  const { signal: unused } = new AbortController();
  assert.equal(await value("return 1", undefined, { abortSignal: unused }), 1);
  assert.deepEqual(getEventListeners(unused, "abort"), []);
});

test("no call is made after an abort, even one of the same batch", async () => {
  const controller = new AbortController();
  let made = 0;
  const t = { step: () => controller.abort(made++) };
  await assert.rejects(
    value("await Promise.all([t.step(), t.step()])", t, { abortSignal: controller.signal }),
  );
  assert.equal(made, 1);
});

test("the loser of a race is told, and a call that was answered is not", async () => {
  const signals = [];
  const note = (result) => () => signals.push(getHostFunctionContext().abortSignal) && result;
  await value("await t.fast()", { fast: note(1) });
  assert.equal(
    await value("return await Promise.race([t.slow(), t.fast()])", {
      slow: note(never()),
      fast: note(2),
    }),
    2,
  );
  assert.deepEqual(
    signals.slice(0, 2).map((signal) => signal.aborted),
    [false, true],
  );
});

test("calls past the in-flight limit queue", async () => {
  let active = 0;
  let most = 0;
  const work = async (n) => {
    most = Math.max(most, ++active);
    await new Promise(setImmediate);
    active--;
    return n;
  };
  const source =
    "return (await Promise.all(Array.from({ length: 20 }, (_, n) => t.work(n)))).length";
  assert.equal(await value(source, { work }, { limits: { maxInFlightBridgeRequests: 3 } }), 20);
  assert.equal(most, 3);
});

test("setMaxWorkers refuses one more, until a run ends", async (context) => {
  context.after(() => setMaxWorkers());
  setMaxWorkers(1);
  const first = value("return 1");
  await assert.rejects(value("return 2"), {
    code: "RUN_CONCURRENCY_LIMIT",
    details: { maxWorkers: 1 },
  });
  assert.deepEqual([await first, await value("return 3")], [1, 3]);
  assert.throws(() => setMaxWorkers(0), TypeError);
});

test("a host function can start a run of its own", async () => {
  assert.equal(await value("return await t.nested()", { nested: () => value("return 7") }), 7);
});

test("a synchronous function gives its value, and cannot interrupt", async () => {
  const s = { twice: async (n) => n * 2, pause: () => getHostFunctionContext().interrupt() };
  const runner = createRunner({ syncHostFunctions: { s } });
  assert.deepEqual(
    (await runner.run({ source: "return [1, 2].map((n) => s.twice(n))" })).value,
    [2, 4],
  );
  await assert.rejects(runner.run({ source: "try { s.pause() } catch {}" }), sdk.RunProtocolError);
  await assert.rejects(
    runner.run({ source: "", hostFunctions: { s: {} } }),
    /both asynchronous and synchronous/,
  );
});

test("a loader makes the source a module, and names modules as run does", async () => {
  const asked = [];
  const modules = { "./a": "export { b as a } from 'b'", b: "export const b: number = 5" };
  const load = async (name) => modules[name] ?? assert.fail("a private path");
  let got;
  const t = { give: (n) => (got = n) };
  await value("import { a } from './a'; await t.give(a)", t, { moduleLoader: { load } });
  assert.equal(got, 5);

  const normalize = (...pair) => asked.push(pair) && pair[0];
  const body = { moduleLoader: { load, normalize }, sourceType: "function-body" };
  assert.equal(await value("return (await import('./a')).a", t, body), 5);
  await value("import 'b'", t, { moduleLoader: { load, normalize } });
  assert.deepEqual(asked, [
    ["./a", "run.js"],
    ["b", "./a"],
    ["b", "<entry>"],
  ]);
  await assert.rejects(value("import 'c'", t, { moduleLoader: { load } }), {
    message: "Host bridge request failed.",
  });
  await assert.rejects(value("await import('b')"), /no module loader/);
});

test("a wrong option is a TypeError that names it", async () => {
  const f = () => {};
  const cases = [
    [{ source: 1 }, /source/],
    [{ sourceType: "script" }, /sourceType/],
    [{ moduleLoader: {} }, /moduleLoader/],
    [{ limits: { timeoutMs: 0.5 } }, /timeoutMs must be a positive integer/],
    [{ limits: { maxValueDepth: 2001 } }, /maxValueDepth must be at most 2000/],
    [{ hostFunctions: { t: [f] } }, /must be an object/],
    [{ hostFunctions: { t: { a: 1 } } }, /must be a function/],
    [{ hostFunctions: { "a.b": {} } }, /Invalid host function namespace/],
    [{ hostFunctions: { t: { "": f } } }, /Invalid host function name/],
    [{ hostFunctions: { t: { constructor: f } } }, /Invalid host function name/],
    [{ hostFunctions: { JSON: {} } }, /Reserved host function namespace: JSON/],
    [{ hostFunctions: { t: Object.defineProperty({}, "a", { value: f }) } }, /enumerable/],
    [{ hostFunctions: { input: { f } }, input: 1 }, /hide the input/],
  ];
  for (const [input, message] of cases) {
    await assert.rejects(run({ source: "", ...input }), { name: "TypeError", message });
  }
  await assert.rejects(createRunner({ continuationAudience: "a\0b" }).run({ source: "" }), /NUL/);
});

test("an error in onLog ends the run", async () => {
  const onLog = () => assert.fail("the log is full");
  await assert.rejects(value("console.log(1); for (;;);", undefined, { onLog }), /log is full/);
  await assert.rejects(value("console.log(1)", undefined, { onLog }), /log is full/);
});

test("no call starts once the time is up", async () => {
  let made = 0;
  const slow = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 600 + made++);
  await assert.rejects(
    value("await Promise.all([t.slow(), t.slow()])", { slow }, { limits: { timeoutMs: 500 } }),
    sdk.RunTimeoutError,
  );
  assert.ok(made <= 1);
});

test("a function or a group can be withdrawn during a run", async () => {
  for (const withdraw of [
    (all) => delete all.bank.pay,
    (all) => delete all.bank,
    (all) => Object.assign(all, { bank: {} }),
  ]) {
    const hostFunctions = {
      bank: { pay: () => "paid" },
      t: { withdraw: () => void withdraw(hostFunctions) },
    };
    const source =
      "const first = await bank.pay(); await t.withdraw(); return [first, await bank.pay().catch((e) => e.message)]";
    assert.deepEqual((await run({ source, hostFunctions })).value, [
      "paid",
      "Unknown host function: bank.pay",
    ]);
  }
});

test("the list of calls holds only so much of their arguments", async () => {
  const source = `await Promise.all(Array.from({ length: 12 }, () => t.take('"'.repeat(5e5)))); await t.take(1)`;
  const sizes = [];
  const { calls } = await run({
    source,
    hostFunctions: { t: { take: (text) => void sizes.push(text.length) } },
  });
  assert.deepEqual(sizes, [...Array(12).fill(5e5), undefined]);
  assert.deepEqual(
    calls.map((call) => call.arguments !== null),
    [...Array(4).fill(true), ...Array(8).fill(false), true],
  );
});
