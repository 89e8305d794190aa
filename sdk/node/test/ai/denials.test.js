// Two answers to one approval request, as from two tabs.
import assert from "node:assert/strict";
import { test } from "node:test";
import { createStoredContinuationCodec, OutcomeUnknownError } from "@cordon/sdk";
import { codeMode, codeModeDenials } from "@cordon/sdk/ai";
import { deferred, SECRET } from "../support.js";
import { SOURCE, shop, turn } from "./chat.js";
import { lastOutput, mockModel, obedient } from "./model.js";
import { approve, newChat, reply } from "./use-chat.js";

const model = mockModel(obedient({ source: SOURCE }));
const REFUNDED = { toolName: "refund", input: { id: "o-1" } };

/** `answer` sends the same conversation each time, to a new script tool. */
async function asking({ made, tools }, options, source = SOURCE) {
  const first = await turn(codeMode(tools, options), mockModel(obedient({ source })));
  const answer = (approved, settings, writer = model) =>
    turn(codeMode(tools, options), writer, first.answer(approved), settings);
  return { made, answer };
}

for (const [name, options] of [
  ["no options", {}],
  ["a secret", { continuationSecret: SECRET }],
]) {
  test(`with ${name}, an earlier denial stands, even if the script catches it`, async () => {
    const caught = `await tools.note({ id: "n" });
      await tools.refund({ id: "o-1" }).catch(() => {})`;
    for (const source of [SOURCE, caught, `${caught}; await tools.note({ id: "later" })`]) {
      const { made, answer } = await asking(shop(), options, source);
      assert.equal((await answer(false)).said.type, "execution-denied");
      const { said } = await answer(true);
      assert.match(said.error, /had already denied/);
      assert.deepEqual(said.callsMade, { "tools.note": 1 });
      assert.equal((await answer(false)).said.type, "execution-denied");
      assert.deepEqual(made, ["n"]);
    }
  });

  test(`with ${name}, the model learns what an approval that came first did`, async () => {
    const { made, answer } = await asking(shop(), options);
    await answer(true);
    const { said, history } = await answer(false);
    assert.deepEqual([said.value, said.callsFinished.at(-1)], ["did o-1", REFUNDED]);
    assert.match(said.warning, /denial came too late/);
    assert.equal(history.at(-2).content[0].output.type, "execution-denied");
    assert.deepEqual(made, ["n", "o-1"]);
  });
}

test("a denial waits for the approved call that is under way", async () => {
  const [paying, paid] = [deferred(), deferred()];
  const pay = () => {
    paying.resolve();
    return paid.promise;
  };
  const { answer } = await asking(shop(true, pay));
  const approval = answer(true);
  await paying.promise;
  const denial = answer(false, { onStepStart: () => paid.resolve("paid") });
  for (const { said } of await Promise.all([approval, denial])) assert.equal(said.value, "paid");
});

test("a late denial shows an unknown outcome, and leaves the next request open", async () => {
  const losing = shop(true, () => Promise.reject(new OutcomeUnknownError("Lost.")));
  const { made, answer } = await asking(losing);
  const approved = await answer(true);
  assert.deepEqual((await answer(false)).said.unknownOutcomes, [REFUNDED]);
  const stated = approved.answer(true, '{"result":"found it"}');
  const { said } = await turn(codeMode(losing.tools), model, stated);
  assert.deepEqual([said.value, made], ["found it", ["n", "o-1"]]);
});

test("a late denial makes no call, and takes no approval back", async () => {
  const controller = new AbortController();
  let checks = 0;
  const abortOnResume = () => {
    if (++checks === 2) controller.abort();
    return true;
  };
  const { made, answer } = await asking(shop(abortOnResume));
  await answer(true, { abortSignal: controller.signal });
  const { said } = await answer(false);
  assert.match(said.warning, /denial came too late/);
  assert.deepEqual([said.callsMade, made], [{ "tools.note": 1 }, ["n"]]);
  assert.equal((await answer(true)).said.value, "did o-1");
});

test("a denial spends the token of a codec that has its own storage", async () => {
  const entries = new Map();
  const storage = {
    set: (key, entry) => void entries.set(key, entry),
    acquire: (key) => entries.get(key),
    consume: (key) => void entries.delete(key),
    release() {},
  };
  const continuationCodec = createStoredContinuationCodec({ storage });
  const { made, answer } = await asking(shop(), { continuationCodec });
  for (const _ of "ab") assert.equal((await answer(false)).said.type, "execution-denied");
  assert.deepEqual([(await answer(true)).said.status, made], ["failed", ["n"]]);
});

test("a chat's denial is recorded, and a late one is corrected in later turns too", async () => {
  for (const isLate of [false, true]) {
    const { made, tools } = shop();
    const streaming = mockModel(obedient({ source: SOURCE }));
    const settings = { tools: { script: codeMode(tools) }, model: streaming };
    const denying = newChat();
    const part = await reply(denying, settings);
    approve(part);
    const approving = structuredClone(denying);
    part.approval.approved = false;
    for (const tab of isLate ? [approving, denying] : [denying, approving]) {
      await reply(tab, settings);
    }
    assert.deepEqual(made, isLate ? ["n", "o-1"] : ["n"]);

    // The part is now "output-denied", and the model's last words are dropped.
    denying[1].parts.splice(denying[1].parts.findLastIndex(({ type }) => type === "step-start"));
    await reply(denying, settings);
    const told = lastOutput(streaming.doStreamCalls.at(-1).prompt);
    assert.equal(told.value === "did o-1", isLate);
  }
});

test("a generation with its own integrations records denials if it lists ours", async () => {
  const { made, answer } = await asking(shop());
  await answer(false, { telemetry: { integrations: [{}, codeModeDenials] } });
  assert.match((await answer(true)).said.error, /had already denied/);
  assert.deepEqual(made, ["n"]);
});

test("with telemetry off, the model's next script finds the first decision", async () => {
  const settings = { telemetry: { isEnabled: false } };
  const source = `tools.refund({ id: "o-1" })`;
  const rewriting = mockModel(() => [{ source }]);
  const denied = await asking(shop());
  assert.equal((await denied.answer(false, settings, rewriting)).shown.calls[0].kind, undefined);
  assert.match((await denied.answer(true, settings)).said.error, /had already denied/);

  const approved = await asking(shop());
  await approved.answer(true, settings);
  const { shown } = await approved.answer(false, settings, rewriting);
  assert.equal(shown.calls[0].kind, "possible-repeat");
});

test("another user's denial decides nothing", async () => {
  const { tools } = shop();
  const scriptOf = (user) => codeMode(tools, { continuationContext: user });
  const first = await turn(scriptOf("ann"), model);
  const { said } = await turn(scriptOf("bob"), model, first.answer(false));
  assert.equal(said.type, "execution-denied");
  assert.equal((await turn(scriptOf("ann"), model, first.answer(true))).said.value, "did o-1");
});
