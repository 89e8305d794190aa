// Restarts, crashes, aborts and requests that are sent twice.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { createSignedContinuationCodec } from "@cordon/sdk";
import { codeMode } from "@cordon/sdk/ai";
import { deferred, SECRET, temporaryFolder } from "../support.js";
import { answered, anything, OPENING, outcome, REFUND, SOURCE, shop, turn } from "./chat.js";
import { mockModel, obedient } from "./model.js";
import { approve, newChat, reply } from "./use-chat.js";

const APP = fileURLToPath(new URL("app.js", import.meta.url));
const KILLED = { signal: "SIGKILL" };
const model = mockModel(obedient({ source: SOURCE }));

const folder = temporaryFolder();

beforeEach(() => {
  process.env.CORDON_HOME = join(folder, crypto.randomUUID());
});

function application(options) {
  const effects = join(folder, crypto.randomUUID());
  return {
    made: () => readFileSync(effects, "utf8").trim().split("\n"),
    async request(given) {
      const words = [APP, JSON.stringify({ effects, options, ...given })];
      return JSON.parse((await promisify(execFile)(process.execPath, words)).stdout);
    },
  };
}

for (const [name, options] of [
  ["no options", {}],
  ["a secret", { continuationSecret: SECRET }],
]) {
  test(`with ${name}, a pause outlasts its process, and a double click pays once`, async () => {
    const { made, request } = application(options);
    const messages = answered((await request()).history, true);
    const replies = await Promise.all([request({ messages }), request({ messages })]);
    replies.push(await request({ messages }));
    for (const { said } of replies) assert.equal(said.value, "did o-1");
    assert.deepEqual(made(), ["n", "o-1"]);
  });

  test(`with ${name}, a crash in a call is shown, and the script goes on`, async () => {
    const { made, request } = application(options);
    const messages = answered((await request()).history, true);
    await assert.rejects(request({ messages, dies: "o-1" }), KILLED);

    await request({ messages });
    const { shown, history } = await request({ messages });
    const lost = { toolName: "refund", input: { id: "o-1" } };
    const [{ warning, ...call }] = shown.calls;
    assert.deepEqual(call, { ...lost, kind: "unknown-outcome" });
    assert.match(warning, /may or may not/);
    assert.deepEqual(shown.callsFinished, [{ toolName: "note", input: { id: "n" } }]);
    const told = history.at(-2).content[0].output.value;
    assert.deepEqual([told.unknownOutcomes, told.callsFinished], [[lost], shown.callsFinished]);
    assert.match(told.warning, /Do not make any of them again/);

    const plain = await request({ messages: answered(history, true) });
    assert.deepEqual([plain.said.status, plain.said.unknownOutcomes], ["failed", [lost]]);
    const knowing = await request({ messages: answered(history, true, '{"result":"found it"}') });
    assert.deepEqual(knowing.said, { status: "completed", value: "found it" });
    assert.deepEqual(made(), ["n", "o-1"]);
  });

  test(`with ${name} and onApproval, the user's next request finds the crashed run`, async () => {
    const { made, request } = application({ ...options, continuationContext: "ann" });
    await assert.rejects(request({ answers: { refund: true }, dies: "o-1" }), KILLED);

    const plain = await request({ answers: { refund: true } });
    const [{ kind, cause, callsFinished }] = plain.requests;
    assert.deepEqual([kind, callsFinished[0].toolName], ["unknown-outcome", "note"]);
    assert.match(cause, /host stopped/);
    assert.deepEqual([plain.said.status, plain.said.unknownOutcomes.length], ["failed", 1]);

    const messages = [...OPENING, { role: "user", content: "Try again." }];
    const { said } = await request({ messages, answers: { refund: { result: "found it" } } });
    assert.equal(said.value, "found it");
    assert.match(said.warning, /earlier program/);
    assert.deepEqual(made(), ["n", "o-1"]);
    assert.deepEqual(readdirSync(join(process.env.CORDON_HOME, "cordon.db-scripts")), []);
  });
}

test("a crashed run that may be another user's is not resumed, and is not repeated", async () => {
  const { made, request } = application({});
  await assert.rejects(request({ answers: { refund: true }, dies: "o-1" }), KILLED);

  const plain = await request({ answers: { note: true, refund: true } });
  assert.match(plain.said.error, /cut off. It had started: note \(1\), refund \(1\)/);
  assert.doesNotMatch(JSON.stringify([plain.requests, plain.said]), /o-1/);
  const answers = { note: { result: null }, refund: { result: "found it" } };
  const { said, requests } = await request({ answers });
  assert.deepEqual(
    requests.map(({ kind }) => kind),
    ["possible-repeat", "possible-repeat"],
  );
  assert.deepEqual([said.value, made()], ["found it", ["n", "o-1"]]);

  assert.equal((await request({ answers: { refund: true } })).said.value, "did o-1");
});

test("neither a cut-off run nor a live one concerns another user or conversation", async () => {
  const { request } = application({ continuationContext: "ann" });
  await assert.rejects(request({ answers: { refund: true }, dies: "o-1" }), KILLED);
  const onApproval = () => true;
  const bob = await outcome(shop().tools, { onApproval, continuationContext: "bob" });
  const script = codeMode(shop().tools, { onApproval, continuationContext: "ann" });
  const other = await turn(script, model, [{ role: "user", content: "Another thing." }]);
  const during = shop(true, async () => (await outcome(shop().tools, { onApproval })).value);
  for (const said of [bob, other.said, await outcome(during.tools, { onApproval })]) {
    assert.deepEqual(said, { status: "completed", value: "did o-1" });
  }
});

test("a script that never pauses touches no disk", async () => {
  for (const options of [{}, { onApproval: () => true }]) {
    assert.equal((await outcome(shop(false).tools, options)).value, "did o-1");
  }
  assert.equal(existsSync(process.env.CORDON_HOME), false);
});

test("without a state folder it refuses, unless tokens may be reused", async () => {
  process.env.CORDON_HOME = "/dev/null/home";
  const waysOut = /Set CORDON_HOME.*a store.*reusableTokens/;
  const { made, tools } = shop();
  assert.match((await outcome(tools, {})).error, waysOut);
  const sealed = { continuationSecret: SECRET };
  assert.match((await outcome(tools, { ...sealed, onApproval: () => true })).value, waysOut);
  const approved = (await turn(codeMode(tools, sealed), model)).answer(true);
  const { said } = await turn(codeMode(tools, sealed), model, approved);
  assert.match(said.error ?? said.value, waysOut);
  assert.deepEqual(made.splice(0), ["n", "n", "n"]);

  const reusing = { ...sealed, reusableTokens: true };
  await turn(codeMode(tools, reusing), model, approved);
  await turn(codeMode(tools, reusing), model, approved);
  await outcome(tools, { ...reusing, onApproval: () => true });
  assert.deepEqual(made, ["o-1", "o-1", "n", "o-1"]);
});

/** Its refund aborts the request, and ends only when it is told to. */
function abortingShop() {
  const [controller, paying] = [new AbortController(), deferred()];
  const { made, tools } = shop(true, () => {
    controller.abort(new Error("Gone."));
    return paying.promise;
  });
  return { made, tools, abortSignal: controller.signal, finish: () => paying.resolve("paid") };
}

test("an aborted request leaves an approved run to go on", async () => {
  const { made, tools, abortSignal, finish } = abortingShop();
  const approved = (await turn(codeMode(tools), model)).answer(true);
  const aborted = await turn(codeMode(tools), model, approved, { abortSignal });
  assert.match(aborted.said.value, /Gone/);
  finish();
  assert.equal((await turn(codeMode(tools), model, approved)).said.value, "paid");

  // The application may instead have saved the error, and the model then writes a new script.
  const messages = [...aborted.history, { role: "user", content: "Well?" }];
  const rewriting = mockModel(obedient({ source: `${SOURCE};` }));
  const again = await turn(codeMode(tools), rewriting, messages);
  assert.deepEqual(again.shown.calls, [REFUND]);
  assert.equal((await turn(codeMode(tools), model, again.answer(true))).said.value, "paid");
  assert.deepEqual(made, ["n", "o-1"]);
});

test("a chat whose stop button cuts off a call asks how that ended", async () => {
  const controller = new AbortController();
  const { made, tools: inner } = shop(true, (_, { abortSignal }) => {
    controller.abort();
    abortSignal.throwIfAborted();
  });
  const settings = { tools: { script: codeMode(inner) }, model };
  const chat = newChat();
  approve(await reply(chat, settings));
  await reply(chat, { ...settings, abortSignal: controller.signal });
  const part = await reply(chat, settings);
  assert.equal(part.input.resume.calls[0].kind, "unknown-outcome");
  approve(part, '{"result":"found it"}');
  await reply(chat, settings);
  assert.equal(JSON.parse(chat[1].parts.at(-1).text).value, "found it");
  assert.deepEqual(made, ["n", "o-1"]);
});

test("with onApproval too, an aborted request goes on", async () => {
  const { made, tools, abortSignal, finish } = abortingShop();
  const options = { onApproval: () => true, continuationContext: "ann" };
  await assert.rejects(outcome(tools, options, SOURCE, { abortSignal }), /Gone/);
  const again = [outcome(tools, options), outcome(tools, options)];
  finish();
  for (const said of await Promise.all(again)) assert.equal(said.value, "paid");
  assert.deepEqual(made, ["n", "o-1"]);
});

test("an abort just before the tool is no unknown outcome, and loses no approval", async () => {
  const controller = new AbortController();
  let checks = 0;
  const { made, tools } = shop(() => {
    if (++checks === 2) controller.abort();
    return true;
  });
  const approved = (await turn(codeMode(tools), model)).answer(true);
  await turn(codeMode(tools), model, approved, { abortSignal: controller.signal });
  assert.deepEqual(made, ["n"]);
  assert.equal((await turn(codeMode(tools), model, approved)).said.value, "did o-1");
  assert.deepEqual(made, ["n", "o-1"]);
});

test("tools that the run has not used may come and go", async () => {
  for (const options of [{}, { continuationSecret: SECRET }]) {
    const { tools } = shop();
    const first = await turn(codeMode({ ...tools, old: anything(() => {}) }, options), model);
    const { refund } = tools;
    const refused = await turn(codeMode({ refund }, options), model, first.answer(true));
    assert.match(refused.said.error, /has used the host function tools.note/);
    assert.deepEqual(refused.said.callsMade, { "tools.note": 1 });
    const script = codeMode({ added: anything(() => {}), ...tools }, options);
    assert.equal((await turn(script, model, first.answer(true))).said.value, "did o-1");
  }
});

test("a conversation that version 0.1.0 saved while it was paused resumes", async () => {
  const saved = JSON.parse(readFileSync(new URL("paused-0.1.0.json", import.meta.url), "utf8"));
  const { made, tools } = shop();
  const continuationCodec = createSignedContinuationCodec({ secret: SECRET, maxAgeMs: 2 ** 42 });
  const { said } = await turn(codeMode(tools, { continuationCodec }), model, answered(saved, true));
  assert.deepEqual([said.value, made], ["did o-1", ["o-1"]]);
});
