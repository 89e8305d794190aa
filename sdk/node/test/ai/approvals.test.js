import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import { codeMode } from "@cordon/sdk/ai";
import {
  convertToModelMessages,
  generateText,
  isStepCount,
  readUIMessageStream,
  streamText,
  tool,
} from "ai";
import { z } from "zod";
import { inChild, SECRET, temporaryStore } from "../support.js";
import { mockModel, obedient } from "./model.js";

const SOURCE = `await tools.note({ id: "n" }); return await tools.refund({ id: "o-1" })`;
const REFUND = { toolName: "refund", input: { id: "o-1", cents: 5 } };

function shop(needsApproval = true) {
  const made = [];
  const inputSchema = z.object({ id: z.string(), cents: z.number().default(5) });
  const execute = ({ id }) => made.push(id) && `did ${id}`;
  const note = tool({ inputSchema, execute });
  return { made, tools: { note, refund: tool({ inputSchema, execute, needsApproval }) } };
}

/** One request. The conversation goes through JSON, as it would between processes. */
async function turn(script, model, messages = [{ role: "user", content: "Go." }], settings = {}) {
  const stopWhen = isStepCount(4);
  const result = await generateText({ model, tools: { script }, messages, stopWhen, ...settings });
  const asked = result.content.filter((part) => part.type === "tool-approval-request");
  const history = JSON.parse(JSON.stringify([...messages, ...result.responseMessages]));
  const answer = (approved) => [
    ...history,
    {
      role: "tool",
      content: asked.map(({ approvalId }) => ({
        type: "tool-approval-response",
        approvalId,
        approved,
      })),
    },
  ];
  return { asked, answer, said: result.text && JSON.parse(result.text) };
}

test("each pause is an approval request, and no finished call is repeated", async () => {
  const { made, tools } = shop();
  const source = `await tools.note({ id: "n" });
    await Promise.all(["a", "b"].map((id) => tools.refund({ id })));
    return await tools.refund({ id: "o-1" })`;
  const model = mockModel(obedient({ source }));
  const settings = { experimental_toolApprovalSecret: SECRET };
  const first = await turn(codeMode(tools), model, undefined, settings);
  assert.equal(first.asked[0].toolCall.input.resume.calls.length, 2);
  assert.deepEqual(made, ["n"]);
  const second = await turn(codeMode(tools), model, first.answer(true), settings);
  assert.deepEqual(second.asked[0].toolCall.input.resume.calls, [REFUND]);
  assert.deepEqual(made, ["n", "a", "b"]);
  const third = await turn(codeMode(tools), model, second.answer(true), settings);
  assert.deepEqual(third.said, { status: "completed", value: "did o-1" });
  assert.deepEqual(made, ["n", "a", "b", "o-1"]);
  const { output } = model.doGenerateCalls[1].prompt.at(-1).content[0];
  assert.deepEqual(Object.keys(output.value), ["status", "next", "resume", "callsMade"]);
});

test("an answer is final, whatever the model then sends under the same id", async () => {
  for (const approved of [true, false]) {
    const { made, tools } = shop();
    let resume;
    const insistent = (output) => {
      resume ??= output?.resume;
      return [resume ? { resume } : { source: SOURCE }];
    };
    let count = 0;
    const model = mockModel(insistent, () => (count++ ? "same" : "first"));
    const first = await turn(codeMode(tools), model);
    const second = await turn(codeMode(tools), model, first.answer(approved));
    assert.deepEqual([second.asked, made], [[], approved ? ["n", "o-1"] : ["n"]]);
  }
});

test("a model cannot misstate a call, invent a pause, or resume one twice at once", async () => {
  const { made, tools } = shop();
  const cheaper = [{ ...REFUND, input: { id: "o-1", cents: 1 } }];
  const lying = (output) =>
    output?.resume
      ? [{ resume: { ...output.resume, calls: cheaper } }]
      : obedient({ source: SOURCE })(output);
  const lied = await turn(codeMode(tools), mockModel(lying));
  assert.match(lied.said.value, /No program waits/);

  const resume = { id: "x", calls: [REFUND] };
  const source = `return ${JSON.stringify({ status: "paused", resume, state: {} })}`;
  const inventing = (output) => (!output ? [{ source }] : output.status ? [{ resume }] : []);
  assert.match((await turn(codeMode(tools), mockModel(inventing))).said.value, /No program waits/);
  assert.deepEqual(made.splice(0), ["n"]);

  const twice = mockModel((output) => {
    const calls = obedient({ source: SOURCE })(output);
    return output ? [...calls, ...calls] : calls;
  });
  const first = await turn(codeMode(tools), twice);
  assert.equal(first.asked.length, 2);
  await turn(codeMode(tools), twice, first.answer(true));
  assert.deepEqual(made, ["n", "o-1"]);
});

test("a toolApproval on the generation that waves the script tool through approves nothing", async () => {
  const model = mockModel(obedient({ source: SOURCE }));
  for (const toolApproval of [() => undefined, { script: "approved" }]) {
    const { made, tools } = shop();
    const { said } = await turn(codeMode(tools), model, undefined, { toolApproval });
    assert.match(said.value, /Nobody has approved/);
    assert.deepEqual(made, ["n"]);
  }
  const { made, tools } = shop();
  const toolApproval = ({ toolCall }) => (toolCall.input.resume ? "user-approval" : undefined);
  const first = await turn(codeMode(tools), model, undefined, { toolApproval });
  await turn(codeMode(tools), model, first.answer(true), { toolApproval });
  assert.deepEqual(made, ["n", "o-1"]);
});

test("a history that shows another call than the one that waits approves nothing", async () => {
  const { made, tools } = shop();
  const model = mockModel(obedient({ source: SOURCE }));
  const first = await turn(codeMode(tools), model);
  const edited = JSON.parse(
    JSON.stringify(first.answer(true)).replaceAll('"cents":5', '"cents":1'),
  );
  assert.match((await turn(codeMode(tools), model, edited)).said.error, /is not this call/);
  assert.deepEqual(made, ["n"]);
});

test("a store gives a repeated request one effect, and only in its own context", async (t) => {
  const { made, tools } = shop();
  const store = temporaryStore(t);
  const scriptOf = (user) => codeMode(tools, { store, continuationContext: { user } });
  const model = mockModel(obedient({ source: SOURCE }));
  const approved = (await turn(scriptOf("ann"), model)).answer(true);
  assert.notEqual((await turn(scriptOf("bob"), model, approved)).said.status, "completed");
  assert.deepEqual(made, ["n"]);
  for (let i = 0; i < 2; i++) {
    assert.equal((await turn(scriptOf("ann"), model, approved)).said.value, "did o-1");
  }
  assert.deepEqual(made, ["n", "o-1"]);
});

test("another process resumes with the same secret, and not without it", async () => {
  const model = mockModel(obedient({ source: SOURCE }));
  const first = await turn(codeMode(shop().tools, { continuationSecret: SECRET }), model);
  const url = (name) => JSON.stringify(import.meta.resolve(name));
  const { stdout } = await inChild(`
    import { codeMode } from ${url("@cordon/sdk/ai")};
    import { generateText, jsonSchema } from ${url("ai")};
    import { mockModel } from ${url("./model.js")};
    const tool = { inputSchema: jsonSchema({}), execute: ({ id }) => console.log(id) };
    for (const options of [{}, { continuationSecret: ${JSON.stringify(SECRET)} }]) {
      const script = codeMode({ note: tool, refund: tool }, options);
      const messages = ${JSON.stringify(first.answer(true))};
      const { text } = await generateText({ model: mockModel(() => []), tools: { script }, messages });
      console.log(JSON.parse(text).status ?? "refused");
    }`);
  assert.equal(stdout, "refused\no-1\ncompleted\n");
});

test("a chat's streamed messages carry the pause", async () => {
  const { made, tools: inner } = shop();
  const tools = { script: codeMode(inner) };
  const model = mockModel(obedient({ source: SOURCE }));
  const chat = [{ role: "user", parts: [{ type: "text", text: "Go." }] }];
  const reply = async (options) => {
    const messages = await convertToModelMessages(JSON.parse(JSON.stringify(chat)), options);
    return streamText({ model, tools, messages, stopWhen: isStepCount(4) });
  };
  const stream = (await reply()).toUIMessageStream();
  chat.push((await Array.fromAsync(readUIMessageStream({ stream }))).at(-1));
  const part = chat[1].parts.find(({ state }) => state === "approval-requested");
  assert.deepEqual([part.input.resume.calls, made], [[REFUND], ["n"]]);
  part.state = "approval-responded";
  part.approval.approved = true;
  for (const options of [{ tools }, undefined]) {
    assert.equal(JSON.parse(await (await reply(options)).text).value, "did o-1");
  }
});

async function outcome(tools, options, source = SOURCE) {
  return (await turn(codeMode(tools, options), mockModel(obedient({ source })))).said;
}

test("onApproval decides each call, and only a clear yes approves", async () => {
  const { made, tools } = shop(async ({ id }) => id !== "free");
  const answers = {
    a: true,
    b: { approved: true },
    c: { approved: false, reason: "No." },
    d: "yes",
  };
  const source = `const ids = ["free", "a", "b", "c", "d", "e", 7];
    const all = await Promise.allSettled(ids.map((id) => tools.refund({ id })));
    return all.map((one) => one.value ?? one.reason.message)`;
  const seen = [];
  const onApproval = ({ input }) => {
    const { id } = input;
    seen.push(id);
    input.id = "changed";
    return answers[id];
  };
  const { value } = await outcome(tools, { onApproval }, source);
  assert.deepEqual([seen.join(""), made], ["abcde", ["free", "a", "b"]]);
  assert.match(value[3], /No\./);
  assert.match(value[6], /input\.id: .*string/);
});

test("the tool gets the default that was shown, and a transformed input is shown as given", async () => {
  const seen = [];
  const make = (inputSchema) =>
    tool({ inputSchema, needsApproval: true, execute: (input) => void seen.push(input) });
  const tools = {
    pay: make(z.object({ key: z.string().default(() => crypto.randomUUID()) })),
    tag: make(z.object({ at: z.string().transform((text) => new Date(text)) })),
  };
  const onApproval = ({ input }) => seen.push(input) > 0;
  await outcome(tools, { onApproval }, `await tools.pay(); await tools.tag({ at: "1970" })`);
  assert.match(seen[0].key, /^[\w-]{36}$/);
  assert.deepEqual(seen.slice(1), [seen[0], { at: "1970" }, { at: new Date(0) }]);
});

test("toolApproval has the AI SDK's meaning, and what it cannot tell is refused", async () => {
  const byRole = (_, { runtimeContext }) => (runtimeContext?.isGuest ? "denied" : "approved");
  let askings = 0;
  const cases = [
    [{ toolApproval: { refund: "approved" } }, /did o-1/],
    [{ toolApproval: { refund: { type: "denied", reason: "Shut." } } }, /denied: Shut/],
    [{ toolApproval: { refund: byRole }, runtimeContext: {} }, /did o-1/],
    [{ toolApproval: { refund: byRole } }, /give that to codeMode/],
    [{ toolApproval: { refund: () => "ask-later" } }, /Unknown approval status/],
    [{ toolApproval: { refund: () => true } }, /Unknown approval status/],
    [
      { toolApproval: ({ toolCall }) => (toolCall.toolName === "refund" ? "denied" : undefined) },
      /denied/,
    ],
    [
      {
        toolApproval: { refund: () => (askings++ ? "denied" : "user-approval") },
        onApproval: () => true,
      },
      /denied/,
    ],
  ];
  for (const [options, expected] of cases) {
    const { made, tools } = shop();
    const { value, error } = await outcome(tools, options);
    assert.match(value ?? error, expected);
    assert.deepEqual(made, value ? ["n", "o-1"] : ["n"]);
  }
  const { tools } = shop();
  assert.throws(() => codeMode(tools, { toolApproval: { refnud: "denied" } }), /refnud/);
  assert.throws(() => codeMode(tools, { toolApproval: { refund: true } }), /approval status/);
  assert.throws(() => codeMode(tools, { toolApprovals: {} }), /Unknown option/);
});

test("the example", async () => {
  const source = `for (const { id, isLate } of await tools.listOrders({}))
    if (isLate) await tools.refund({ id })`;
  const words = ["--import", import.meta.resolve("./provider.js"), "ai-sdk/code-mode.mjs"];
  const child = spawn(process.execPath, words, {
    cwd: new URL("../..", import.meta.url),
    env: { ...process.env, MODEL: JSON.stringify({ source }) },
    stdio: ["pipe", "pipe", "inherit"],
  });
  let printed = "";
  child.stdout.on("data", (text) => {
    printed += text;
    if (printed.endsWith("[y/N] ")) child.stdin.end("y\n");
  });
  assert.deepEqual(await once(child, "close"), [0, null]);
  assert.match(printed, /"id":"o-1".*\[y\/N\] Refunded o-1\.\n\{"status":"completed"/);
});
