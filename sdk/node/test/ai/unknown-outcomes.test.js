import assert from "node:assert/strict";
import { EventEmitter } from "node:events";
import { test } from "node:test";
import { OutcomeUnknownError } from "@cordon/sdk";
import { codeMode, codeModeApproval } from "@cordon/sdk/ai";
import { tool } from "ai";
import { z } from "zod";
import { deferred, never } from "../support.js";
import { anything, outcome, shop, turn } from "./chat.js";
import { mockModel, obedient } from "./model.js";

const RETRYING = `for (const _ of "abc") try { return await tools.refund({ id: "o-1" }) } catch {}`;

/** Its first refund loses its answer. */
function flakyShop(needsApproval = false) {
  let count = 0;
  return shop(needsApproval, () => {
    if (count++ === 0) throw new OutcomeUnknownError("Timed out, with the key hunter2.");
    return "paid";
  });
}

let users = 0;

/** Each is another user's, so that no run which is left waiting is taken for its own. */
function answering(...answers) {
  const requests = [];
  const onApproval = (request) => answers[requests.push(request) - 1];
  return { requests, options: { onApproval, continuationContext: users++ } };
}

test("a result that cannot be used is no failure for a retry loop to catch", async () => {
  const cycle = {};
  cycle.self = cycle;
  const failing = () => Promise.reject(new Error("No mapping."));
  for (const [output, toModelOutput, expected] of [
    [cycle, undefined, /a cycle/],
    [{ undo() {} }, undefined, /a function/],
    [new Response("paid"), undefined, /an instance of Response/],
    [{ receipt: Promise.resolve(1) }, undefined, /an instance of Promise/],
    [[new WeakMap()], undefined, /an instance of WeakMap/],
    [{ rows: [1].values() }, undefined, /not plain/],
    [{ client: new EventEmitter() }, undefined, /an instance of EventEmitter/],
    [Object.create({ inherited: 1 }), undefined, /not plain/],
    [{ toJSON: async () => 1 }, undefined, /an instance of Promise/],
    ["fine", () => ({ type: "json", value: new Headers() }), /an instance of Headers/],
    ["x".repeat(9 << 20), undefined, /too large/],
    ["x".repeat(5 << 20), undefined, /maxHostFunctionOutputBytes/],
    ["fine", failing, /No mapping/],
  ]) {
    let count = 0;
    const refund = anything(() => ++count && output, { toModelOutput });
    const { requests, options } = answering(true);
    const said = await outcome({ refund }, options, RETRYING);
    assert.deepEqual([count, said.status, requests[0].kind], [1, "failed", "unknown-outcome"]);
    assert.match(requests[0].cause, expected);
  }
});

test("only an answer that knows of the doubt goes on", async () => {
  for (const [answer, value, count] of [
    [true, undefined, 1],
    [{ approved: true }, undefined, 1],
    [{ repeat: "yes" }, undefined, 1],
    [undefined, undefined, 1],
    [{ repeat: true }, "paid", 2],
    [{ result: { id: 2n ** 64n } }, { id: "18446744073709551616" }, 1],
  ]) {
    const { made, tools } = flakyShop();
    const { requests, options } = answering(answer);
    const said = await outcome(tools, options, RETRYING);
    assert.deepEqual([said.value, made.length, requests.length], [value, count, 1]);
    assert.equal(said.unknownOutcomes?.length, value ? undefined : 1);
    assert.match(requests[0].cause, /hunter2/);
    assert.doesNotMatch(JSON.stringify(said), /hunter2/);
  }
});

test("a repeat gets the input that was approved, and is asked about once", async () => {
  const inputs = [];
  const pay = tool({
    inputSchema: z.object({ key: z.string().default(() => crypto.randomUUID()) }),
    needsApproval: true,
    execute(input, { toolCallId }) {
      if (inputs.push([input, toolCallId]) === 1) throw new OutcomeUnknownError("Lost.");
    },
  });
  const { requests, options } = answering(true, { repeat: true });
  assert.equal((await outcome({ pay }, options, "tools.pay()")).status, "completed");
  const approved = [requests[0].input, requests[0].toolCallId];
  assert.deepEqual([inputs, requests.length], [[approved, approved], 2]);
});

test("after a denial, the script's next try needs such an answer too", async () => {
  for (const [answers, value, count] of [
    [[true, false, true], undefined, 1],
    [[true, false, false, { result: 1 }], null, 1],
    [[true, false, { repeat: true }], "paid", 2],
  ]) {
    const { made, tools } = flakyShop(true);
    const { requests, options } = answering(...answers);
    const said = await outcome(tools, options, RETRYING);
    assert.deepEqual([said.value, made.length, requests.length], [value, count, answers.length]);
    assert.deepEqual([requests[2].kind, requests[2].input], ["possible-repeat", { id: "o-1" }]);
    assert.deepEqual(said.unknownOutcomes, [{ toolName: "refund", input: { id: "o-1" } }]);
  }
});

test("in messages, the approval's reason carries the answer", async () => {
  const model = mockModel(obedient({ source: `return String(await tools.refund({ id: "o-1" }))` }));
  for (const [reason, value, count] of [
    [undefined, undefined, 1],
    ["Looks good", undefined, 1],
    ['{"repeat":true}', "paid", 2],
    ['{"result":1234567890123456789}', "1234567890123456789", 1],
  ]) {
    const { made, tools } = flakyShop();
    const first = await turn(codeMode(tools), model);
    assert.doesNotMatch(JSON.stringify(first.history), /hunter2/);
    const { said } = await turn(codeMode(tools), model, first.answer(true, reason));
    assert.deepEqual([said.value, made.length], [value, count]);
  }
});

test("a list in the reason answers call by call", async () => {
  const { made, tools } = shop(false, () => Promise.reject(new OutcomeUnknownError("Lost.")));
  const source = `return await Promise.all(["a", "b"].map(
    (id) => tools.refund({ id }).catch((error) => error.code)))`;
  const model = mockModel(obedient({ source }));
  const first = await turn(codeMode(tools), model);
  const short = await turn(codeMode(tools), model, first.answer(true, '[{"result":1}]'));
  assert.equal(short.said.status, "failed");
  const { said } = await turn(codeMode(tools), model, first.answer(true, '[{"result":1},false]'));
  assert.deepEqual(
    [said.value, made],
    [
      [1, "RUN_CALL_DENIED"],
      ["a", "b"],
    ],
  );
  assert.deepEqual(said.unknownOutcomes, [{ toolName: "refund", input: { id: "b" } }]);
});

test("a policy that approves everything repeats nothing", async () => {
  const model = mockModel(obedient({ source: RETRYING }));
  const toolApproval = () => ({ type: "approved", reason: '{"repeat":true}' });
  for (const outer of [toolApproval, codeModeApproval(toolApproval)]) {
    const { made, tools } = flakyShop();
    await turn(codeMode(tools, { toolApproval }), model, undefined, { toolApproval: outer });
    assert.deepEqual(made, ["o-1"]);
  }
});

test("a model that writes the script again does not get round the question", async () => {
  const model = mockModel(() => [{ source: RETRYING }]);
  const { made, tools } = flakyShop();
  const first = await turn(codeMode(tools), model);
  const second = await turn(codeMode(tools), model, first.answer(false));
  const third = await turn(codeMode(tools), model, second.answer(true));
  assert.deepEqual(
    [first, second, third].map(({ shown }) => shown.calls[0].kind),
    ["unknown-outcome", "possible-repeat", "possible-repeat"],
  );
  assert.deepEqual(made, ["o-1"]);
  const polite = mockModel(obedient({}));
  const { said } = await turn(codeMode(tools), polite, third.answer(true, '{"repeat":true}'));
  assert.deepEqual([said.value, made], ["paid", ["o-1", "o-1"]]);

  const other = flakyShop();
  await turn(codeMode(other.tools, { onApproval: () => true }), model);
  assert.deepEqual(other.made, ["o-1"]);
});

test("a plain yes does not repeat an approved call that a failure cut off", async () => {
  const source = `await Promise.all([tools.refund({ id: "o-1" }), tools.fail()])`;
  const paying = deferred();
  const { made, tools } = shop(true, () => {
    paying.resolve();
    return never();
  });
  const failOncePaying = () => paying.promise.then(() => Promise.reject(new Error("No.")));
  const fail = anything(failOncePaying, { needsApproval: true });
  const { requests, options } = answering(true, true, true, true);
  const model = mockModel(() => (requests.length > 2 ? [] : [{ source }]));
  const { said } = await turn(codeMode({ ...tools, fail }, options), model);
  assert.deepEqual([said.status, requests[2].kind, made], ["failed", "possible-repeat", ["o-1"]]);
});

const REFUNDING = `tools.refund({ id: "o-1" })`;
const LOST = [{ toolName: "refund", input: { id: "o-1" } }];

/** No refund answers. `paying` resolves once the first has had its effect. */
function hangingShop(onPay = () => {}) {
  const paying = deferred();
  const { made, tools } = shop(false, () => {
    onPay();
    paying.resolve();
    return never();
  });
  return { made, tools: { ...tools, paying: anything(() => paying.promise) } };
}

/** It writes its script, and then the same refund again, whatever it is told. */
function insistent(source) {
  const outputs = [];
  const model = mockModel((output) => {
    if (!output) return [{ source }];
    return outputs.push(output) < 3 ? [{ source: REFUNDING }] : [];
  });
  return { outputs, model };
}

for (const [ending, source, status, limits] of [
  ["an error", `${REFUNDING}.then(); await tools.paying(); throw 1`, "failed"],
  ["a timeout", REFUNDING, "failed", { timeoutMs: 2000 }],
  ["a lost race", `await Promise.race([${REFUNDING}, tools.paying()])`, "completed"],
]) {
  test(`a call that ${ending} cuts off is not repeated by the model's next script`, async () => {
    const { made, tools } = hangingShop();
    const { outputs, model } = insistent(source);
    const { shown } = await turn(codeMode(tools, { limits }), model);
    assert.deepEqual([outputs[0].status, outputs[0].unknownOutcomes], [status, LOST]);
    assert.match(outputs[0].warning, /Do not make any of them again/);
    assert.deepEqual([shown.calls[0].kind, made], ["possible-repeat", ["o-1"]]);
  });
}

test("a call that an abort cuts off is reported, since the conversation may go on", async () => {
  const controller = new AbortController();
  const { made, tools } = hangingShop(() => controller.abort());
  const script = codeMode(tools);
  // As the AI SDK's timeout for a tool does, this aborts the tool and not the generation.
  const signals = [controller.signal];
  const execute = (input, execution) =>
    script.execute(input, { ...execution, abortSignal: signals.pop() });
  const { outputs, model } = insistent(REFUNDING);
  const { shown } = await turn({ ...script, execute }, model);
  assert.deepEqual(outputs[0].unknownOutcomes, LOST);
  assert.deepEqual([shown.calls[0].kind, made], ["possible-repeat", ["o-1"]]);
});

test("an unknown outcome that cannot be stored is still reported", async (t) => {
  const { CORDON_HOME } = process.env;
  t.after(() => Object.assign(process.env, { CORDON_HOME }));
  process.env.CORDON_HOME = "/dev/null/home";
  const { made, tools } = flakyShop();
  const { outputs, model } = insistent(REFUNDING);
  await turn(codeMode(tools), model);
  assert.deepEqual([outputs[0].unknownOutcomes, made], [LOST, ["o-1"]]);
});

test("a call that never reached its tool leaves no doubt when its script fails", async () => {
  const checking = deferred();
  const { made, tools } = shop(() => {
    checking.resolve();
    return true;
  });
  const checked = anything(() => checking.promise);
  const source = `${REFUNDING}.then(); await tools.checked(); throw 1`;
  const said = await outcome({ ...tools, checked }, {}, source);
  assert.deepEqual([said.status, said.unknownOutcomes, made], ["failed", undefined, []]);
  assert.deepEqual(said.callsMade, { "tools.checked": 1 });
});

test("an idempotent tool is called again with no question", async () => {
  const options = { idempotentTools: ["refund"] };
  const source = `${REFUNDING}.then(); await tools.paying(); throw 1`;
  const said = await outcome(hangingShop().tools, options, source);
  assert.deepEqual([said.status, said.unknownOutcomes], ["failed", undefined]);

  const { made, tools } = flakyShop(true);
  const { requests, options: asking } = answering(true);
  const { value } = await outcome(tools, { ...options, ...asking }, REFUNDING);
  assert.deepEqual([value, made, requests.length], ["paid", ["o-1", "o-1"], 1]);
});

test("an outcome that someone has stated leaves no doubt for later scripts", async () => {
  const model = mockModel(obedient({ source: RETRYING }));
  const { tools } = flakyShop();
  const first = await turn(codeMode(tools), model);
  const { history } = await turn(codeMode(tools), model, first.answer(true, '{"result":1}'));
  const next = await turn(codeMode(tools), model, [...history, { role: "user", content: "More." }]);
  assert.equal(next.said.value, "paid");
});
