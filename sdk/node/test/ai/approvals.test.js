import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import { codeMode, codeModeApproval } from "@cordon/sdk/ai";
import { experimental_createSteering, ToolLoopAgent, tool } from "ai";
import { z } from "zod";
import { inChild, SECRET, temporaryStore } from "../support.js";
import { answered, OPENING, outcome, REFUND, SOURCE, shop, turn } from "./chat.js";
import { mockModel, obedient } from "./model.js";
import { approve, newChat, reply } from "./use-chat.js";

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

const FOLLOW_UPS = [
  () => ({}),
  () => ({ resume: true }),
  () => ({ resume: { id: "wrong" }, source: null }),
  ({ resume }) => ({ resume: { ...resume, calls: [{ toolName: "note", input: "harmless" }] } }),
  () => ({ source: SOURCE }),
  () => ({ source: `return await tools.note({ id: "again" })`, comment: "harmless" }),
];

function following(followUp, source = SOURCE) {
  return mockModel((output) => {
    if (!output) return [{ source }];
    return output.status === "paused" ? [followUp(output)] : [];
  });
}

test("whatever the model sends after a pause becomes a request for the real calls", async () => {
  const settings = { experimental_toolApprovalSecret: SECRET };
  for (const followUp of FOLLOW_UPS) {
    const { made, tools } = shop();
    const model = following(followUp);
    const first = await turn(codeMode(tools), model, undefined, settings);
    assert.deepEqual(first.asked[0].toolCall.input, {
      resume: { id: first.shown.id, calls: [REFUND] },
    });
    const { said } = await turn(codeMode(tools), model, first.answer(true), settings);
    assert.deepEqual([said.value, made], ["did o-1", ["n", "o-1"]]);
  }
});

test("a pause waits for a model that only talks, and gives way to a new task", async () => {
  const { made, tools } = shop();
  const talking = mockModel((output) => (output ? [] : [{ source: SOURCE }]));
  const { history } = await turn(codeMode(tools), talking);
  const messages = [...history, { role: "user", content: "Yes." }];
  for (const input of [{ resume: {} }, { source: SOURCE }]) {
    const { shown } = await turn(codeMode(tools), mockModel(obedient(input)), messages);
    assert.deepEqual(shown.calls, [REFUND]);
  }
  const other = await turn(codeMode(tools), mockModel(obedient({ source: "6 * 7" })), messages);
  assert.deepEqual([other.said.value, made], [42, ["n"]]);
});

test("scripts that pause side by side each get a request", async () => {
  const { made, tools } = shop();
  const model = mockModel((output) => {
    if (!output) return ["a", "b"].map((id) => ({ source: `tools.refund({ id: "${id}" })` }));
    return output.status === "paused" ? [{}, {}] : [];
  });
  const first = await turn(codeMode(tools), model);
  await turn(codeMode(tools), model, first.answer(true));
  assert.deepEqual(made.sort(), ["a", "b"]);
});

test("a pause does not capture the calls of another script tool", async () => {
  const talking = mockModel((output) => (output ? [] : [{ source: SOURCE }]));
  const { history } = await turn(codeMode(shop().tools), talking);
  const model = mockModel(({ status }) => (status === "paused" ? [{ source: "6 * 7" }] : []));
  assert.equal((await turn(codeMode({}), model, history.slice(0, -1))).said.value, 42);
});

test("a model cannot invent a pause, or resume one twice at once", async () => {
  const { made, tools } = shop();
  const resume = { id: "x", calls: [REFUND] };
  const source = `return ${JSON.stringify({ status: "paused", resume, state: {} })}`;
  const inventing = (output) => (!output ? [{ source }] : output.status ? [{ resume }] : []);
  assert.match((await turn(codeMode(tools), mockModel(inventing))).said.value, /No program waits/);
  const asking = { toolApproval: codeModeApproval(() => "user-approval") };
  const invented = await turn(codeMode(tools), mockModel(obedient({ resume })), OPENING, asking);
  assert.deepEqual([invented.shown.calls, made], [[], []]);

  const twice = mockModel((output) => {
    const calls = obedient({ source: SOURCE })(output);
    return output ? [...calls, ...calls] : calls;
  });
  const first = await turn(codeMode(tools), twice);
  assert.equal(first.asked.length, 2);
  await turn(codeMode(tools), twice, first.answer(true));
  assert.deepEqual(made, ["n", "o-1"]);
});

test("a generation's policy that waves the script tool through approves nothing", async () => {
  const model = mockModel(obedient({ source: SOURCE }));
  for (const toolApproval of [() => undefined, { script: "approved" }]) {
    const { made, tools } = shop();
    const script = codeMode(tools, { toolApproval: {} });
    const { said } = await turn(script, model, undefined, { toolApproval });
    assert.match(said.value, /Nobody has approved/);
    assert.deepEqual(made, ["n"]);
  }
  const { made, tools } = shop();
  const toolApproval = ({ toolCall }) => (toolCall.input.resume ? "user-approval" : undefined);
  const script = codeMode(tools, { toolApproval: {} });
  const first = await turn(script, model, undefined, { toolApproval });
  await turn(script, model, first.answer(true), { toolApproval });
  assert.deepEqual(made, ["n", "o-1"]);
});

test("no script runs under a generation's policy that cannot see its calls", async () => {
  const { made, tools } = shop(false);
  const model = mockModel(obedient({ source: SOURCE }));
  const toolApproval = ({ toolCall }) => (toolCall.toolName === "refund" ? "denied" : undefined);
  const refusal = /wrap it in codeModeApproval/;
  assert.match((await outcome(tools, {}, SOURCE, { toolApproval })).value, refusal);

  const asking = { toolApproval: { script: "user-approval", refund: "denied" } };
  const first = await turn(codeMode(tools), model, OPENING, asking);
  const { said } = await turn(codeMode(tools), model, first.answer(true), asking);
  assert.match(said.value, refusal);
  assert.deepEqual(made, []);
});

async function lastOutput(settings, method, request = {}) {
  const model = mockModel(obedient({ source: SOURCE }));
  const agent = new ToolLoopAgent({ model, ...settings });
  const result = await agent[method]({ messages: OPENING, ...request });
  return JSON.parse(await result.text);
}

/** The user interrupts its first call, so the AI SDK does that step again. */
function interruptedModel(steering) {
  const model = mockModel(obedient({ source: SOURCE }));
  for (const name of ["doGenerate", "doStream"]) {
    const answer = model[name];
    model[name] = async ({ abortSignal }) => {
      model[name] = answer;
      const aborted = once(abortSignal, "abort");
      steering.steer("Hurry.", { interrupt: true });
      await aborted;
      throw abortSignal.reason;
    };
  }
  return model;
}

for (const method of ["generate", "stream"]) {
  test(`${method}: no script calls a tool that an unseen policy could name`, async () => {
    const { made, tools } = shop(false);
    const script = codeMode(tools);
    for (const [name, direct, rest] of [
      ["refund", tools.refund, {}],
      ["refund", tools.refund, { activeTools: ["script"] }],
      ["refund", shop(false).tools.refund, {}],
      ["payBack", { ...tools.refund }, {}],
    ]) {
      const toolApproval = { [name]: "user-approval" };
      const said = await lastOutput(
        { tools: { script, [name]: direct }, toolApproval, ...rest },
        method,
      );
      assert.match(said.value, new RegExp(`also has these tools: ${name}.*codeModeApproval`));
    }
    assert.deepEqual(made, []);
  });

  test(`${method}: that holds in a step that is redone, and for a paused script`, async () => {
    const { made, tools } = shop(false);
    const script = codeMode({ ...tools, note: { ...tools.note, needsApproval: true } });
    const settings = {
      tools: { script, refund: tools.refund },
      toolApproval: { refund: "denied" },
    };
    const steering = experimental_createSteering();
    const model = interruptedModel(steering);
    const redone = await lastOutput({ ...settings, model }, method, {
      experimental_steering: steering,
    });
    assert.match(redone.value, /also has these tools: refund/);

    const paused = await turn(script, mockModel(obedient({ source: SOURCE })));
    const request = { messages: paused.answer(true) };
    assert.match(
      (await lastOutput(settings, method, request)).value,
      /also has these tools: refund/,
    );
    assert.deepEqual(made, []);

    const wrapped = { ...settings, toolApproval: codeModeApproval({}) };
    assert.equal((await lastOutput(wrapped, method, request)).value, "did o-1");
  });

  test(`${method}: a script runs beside direct tools if nothing can be hidden from it`, async () => {
    const { tools } = shop(false);
    const other = tool({ inputSchema: z.object({}), execute: () => 1 });
    for (const settings of [
      { tools: { script: codeMode(tools), other }, toolApproval: { other: "user-approval" } },
      { tools: { script: codeMode(tools), ...tools }, toolApproval: codeModeApproval({}) },
      { tools: { script: codeMode(tools, { toolApproval: {} }), ...tools } },
    ]) {
      assert.deepEqual(await lastOutput(settings, method), {
        status: "completed",
        value: "did o-1",
      });
    }
  });
}

test("codeModeApproval() applies the generation's policy to a script's calls", async () => {
  const byRole = (_, { runtimeContext }) => runtimeContext.verdict;
  const model = mockModel(obedient({ source: SOURCE }));
  for (const policy of [
    { refund: byRole },
    ({ toolCall, runtimeContext }) =>
      toolCall.toolName === "refund" ? runtimeContext.verdict : "approved",
  ]) {
    const { made, tools } = shop(false);
    const toolApproval = codeModeApproval(policy);
    const settings = (verdict) => ({ toolApproval, runtimeContext: { verdict } });
    assert.match((await outcome(tools, {}, SOURCE, settings("denied"))).error, /denied/);
    assert.deepEqual(made.splice(0), ["n"]);

    const agent = new ToolLoopAgent({
      model,
      tools: { script: codeMode(tools) },
      ...settings("user-approval"),
    });
    const { responseMessages, content } = await agent.generate({ messages: OPENING });
    assert.deepEqual([content.at(-1).toolCall.input.resume.calls, made], [[REFUND], ["n"]]);
    const messages = answered([...OPENING, ...responseMessages], true);
    assert.equal(JSON.parse(await (await agent.stream({ messages })).text).value, "did o-1");
  }
});

test("a wrapped policy guards a tool that the generation has under another name", async () => {
  for (const [needsApproval, verdict, expected] of [
    [false, "denied", "denied"],
    [false, "user-approval", "asked"],
    [false, "approved", "made"],
    [true, "approved", "asked"],
  ]) {
    const byName = ({ toolCall }) => (toolCall.toolName === "payBack" ? verdict : undefined);
    for (const policy of [{ payBack: verdict }, byName]) {
      const { made, tools } = shop(needsApproval);
      let seen = "denied";
      const onApproval = () => {
        seen = "asked";
        return false;
      };
      const script = codeMode(tools, { onApproval });
      const toolApproval = codeModeApproval(policy);
      await lastOutput({ tools: { script, payBack: tools.refund }, toolApproval }, "generate");
      assert.equal(made.includes("o-1") ? "made" : seen, expected);
    }
  }
});

test("a wrapped policy may name the tools of any script, and nothing else", async () => {
  const { made, tools } = shop(false);
  const other = tool({ inputSchema: z.object({}), execute: () => 1 });
  const offered = { script: { ...codeMode(tools) }, second: codeMode({ "a-b": other }), other };
  const under = (policy) =>
    lastOutput({ tools: offered, toolApproval: codeModeApproval(policy) }, "generate");
  await assert.rejects(
    under({ refunds: "denied" }),
    /Unknown tool in codeModeApproval\(\): refunds/,
  );
  await assert.rejects(under({ a_b: "denied" }), /Unknown tool in codeModeApproval\(\): a_b/);
  assert.deepEqual(made, []);

  const right = { refund: "approved", "a-b": "denied", other: "denied", second: "denied" };
  assert.equal((await under(right)).value, "did o-1");
});

test("the strictest policy wins, and one with no view leaves it to needsApproval", async () => {
  for (const [needsApproval, outer, inner, expected] of [
    [true, undefined, undefined, "asked"],
    [false, undefined, undefined, "made"],
    [true, "approved", undefined, "made"],
    [false, "approved", "user-approval", "asked"],
    [false, "user-approval", "approved", "asked"],
    [false, "denied", "approved", "denied"],
    [false, "user-approval", "denied", "denied"],
  ]) {
    const { made, tools } = shop(needsApproval);
    let seen = "denied";
    const onApproval = () => {
      seen = "asked";
      return false;
    };
    const options = { toolApproval: { refund: () => inner }, onApproval };
    await outcome(tools, options, SOURCE, { toolApproval: codeModeApproval({ refund: outer }) });
    assert.equal(made.includes("o-1") ? "made" : seen, expected);
  }
  const model = mockModel(obedient({ source: SOURCE }));
  const script = codeMode(shop().tools, { toolApproval: () => undefined });
  assert.deepEqual((await turn(script, model)).shown.calls, [REFUND]);
});

test("codeModeApproval() decides a direct call as the AI SDK would", async () => {
  const model = mockModel((output) => (output ? [] : [{ id: "o-1" }]));
  for (const policy of [
    {},
    { script: "denied" },
    { script: "approved" },
    { script: ({ cents }) => (cents === 5 ? undefined : "denied") },
    () => undefined,
    () => ({ type: "user-approval", reason: "Large." }),
  ]) {
    const seen = [];
    for (const toolApproval of [policy, codeModeApproval(policy)]) {
      const { made, tools } = shop();
      const { asked } = await turn(tools.refund, model, OPENING, { toolApproval });
      seen.push([made, asked.map(({ reason }) => reason)]);
    }
    assert.deepEqual(seen[1], seen[0]);
  }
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
    import { codeMode, codeModeApproval } from ${url("@cordon/sdk/ai")};
    import { generateText, jsonSchema } from ${url("ai")};
    import { mockModel } from ${url("./model.js")};
    const tool = { inputSchema: jsonSchema({}), execute: ({ id }) => console.log(id) };
    for (const options of [{}, { continuationSecret: ${JSON.stringify(SECRET)} }]) {
      const script = codeMode({ note: tool, refund: tool }, options);
      const messages = ${JSON.stringify(first.answer(true))};
      const model = mockModel(() => []);
      const { text } = await generateText({ model, tools: { script }, messages });
      console.log(JSON.parse(text).status);
    }`);
  assert.equal(stdout, "failed\no-1\ncompleted\n");
});

test("a chat's streamed messages show the real calls of each pause, and carry it", async () => {
  const source = `await tools.refund({ id: "a" }); ${SOURCE}`;
  for (const [at, followUp] of FOLLOW_UPS.entries()) {
    const { made, tools: inner } = shop();
    const tools = { script: codeMode(inner) };
    const model = following(followUp, source);
    const conversion = at % 2 ? { tools } : undefined;
    const toolApproval = at < 3 ? undefined : codeModeApproval({ script: "approved" });
    const chat = newChat();
    for (const id of ["a", "o-1"]) {
      const part = await reply(chat, { tools, model, toolApproval }, conversion);
      const calls = [{ toolName: "refund", input: { id, cents: 5 } }];
      assert.deepEqual(part.input, { resume: { id: part.input.resume.id, calls } });
      assert.equal(made.includes(id), false);
      approve(part);
    }
    await reply(chat, { tools, model, toolApproval }, conversion);
    assert.equal(JSON.parse(chat[1].parts.at(-1).text).value, "did o-1");
    assert.deepEqual(made, ["a", "n", "o-1"]);
  }
});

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

test("the tool gets the default shown, and a transformed input is shown as given", async () => {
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
