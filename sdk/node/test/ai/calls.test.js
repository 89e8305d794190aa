import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { getHostFunctionContext, RunError } from "@cordon/sdk";
import { codeMode, executeCode } from "@cordon/sdk/ai";
import { generateText, jsonSchema } from "ai";
import { z } from "zod";
import { deferred, never } from "../support.js";
import { anything, turn } from "./chat.js";
import { mockModel, obedient } from "./model.js";

async function outcome(tools, source, options, settings) {
  const model = mockModel(obedient({ source }));
  const script = codeMode(tools, options);
  const { content } = await generateText({ model, tools: { script }, prompt: "Go.", ...settings });
  return content.at(-1).output ?? content.at(-1).error;
}

test("a bare JSON Schema is enforced before a call or an approval", async () => {
  const schema = JSON.parse(`{ "properties": { "id": { "pattern": "^o-" } },
    "if": { "required": ["cents"] }, "then": { "required": ["id"] } }`);
  for (const given of [schema, Promise.resolve(schema)]) {
    const seen = [];
    const pay = anything(() => "paid", { inputSchema: jsonSchema(given), needsApproval: true });
    const source = `const inputs = [{ id: "x" }, { cents: 1 },
      JSON.parse('{"__proto__":{}}'), { id: "o-1" }];
      return await Promise.all(inputs.map((input) => tools.pay(input).catch((e) => e.message)))`;
    const { value } = await outcome({ pay }, source, {
      onApproval: ({ input }) => seen.push(input) > 0,
    });
    assert.deepEqual(value, [
      'tools.pay: input.id must match the pattern "^o-"',
      'tools.pay: input has no "id"',
      'tools.pay: input may not have the key "__proto__".',
      "paid",
    ]);
    assert.deepEqual(seen, [{ id: "o-1" }]);
  }
});

test("a tool that cannot be guarded or run is refused at the start", () => {
  const remote = anything(never, { inputSchema: jsonSchema({ $ref: "other.json" }) });
  assert.throws(() => codeMode({ remote }), /"remote".*\$ref names nothing/);
  assert.throws(() => codeMode({ manual: anything(undefined) }), /"manual".*no execute/);
  assert.throws(() => codeMode({ "a-b": anything(never), a_b: anything(never) }), /a_b too/);
  assert.throws(() => codeMode({}, { idempotentTools: ["serach"] }), /idempotentTools: serach/);
  assert.throws(() => executeCode({ sandbox: {}, policy: "deny-all" }), /of yours: policy/);
  assert.throws(() => executeCode({ timeout: 1 }), /Unknown option/);
});

test("a tool gets its own context, and gives the JSON of its last output", async () => {
  const tools = {
    "who-am-i": anything(
      (_, { context, toolCallId, messages }) => [
        context,
        toolCallId === getHostFunctionContext().idempotencyKey,
        messages[0].content,
      ],
      {
        contextSchema: z.object({ user: z.string() }),
        description: ({ context }) => `For ${context.user}.`,
      },
    ),
    stream: anything(async function* (_, { context }) {
      yield "working";
      yield { secret: 1, toJSON: () => context ?? "no context" };
    }),
  };
  const toolsContext = { script: { "who-am-i": { user: "ann", extra: 1 } } };
  const source = "console.log({ a: 1 }); return [await tools.who_am_i(), await tools.stream()]";
  assert.deepEqual(await outcome(tools, source, {}, { toolsContext }), {
    status: "completed",
    value: [[{ user: "ann" }, true, "Go."], "no context"],
    logs: "{ a: 1 }",
  });
  assert.match(
    codeMode(tools).description({ context: toolsContext.script }),
    /\/\*\* For ann\. \*\/\n +who_am_i/,
  );
});

test("a failure says where it was, and which calls were made", async () => {
  const tools = {
    note: anything(() => {}),
    ship: anything(() => Promise.reject(new RunError("Out of stock."))),
  };
  const source = "await tools.note(); await tools.note(1, 2).catch(() => {});\nawait tools.ship()";
  const failed = await outcome(tools, source);
  assert.match(failed.error, /Out of stock\.\n.*run\.js:2/);
  assert.deepEqual(failed.callsMade, { "tools.note": 1, "tools.ship": 1 });
  assert.match((await outcome(tools, "return (")).error, /SyntaxError/);
  assert.match(
    (await outcome(tools, "for (;;);", { limits: { timeoutMs: 50 } })).error,
    /timeoutMs/,
  );
});

test("values become JSON of a bounded size", async () => {
  const { value } = await outcome({}, "return [2n, new Map([[1, new Set([2])]]), undefined]");
  assert.deepEqual(value, ["2", [[1, [2]]], null]);
  const long = await outcome({}, `return "a" + "🧪".repeat(50) + "z"`, { maxOutputChars: 8 });
  assert.equal(long.value, "a🧪\n[… 96 characters cut …]\n🧪z");
  const vast = `let a = "x".repeat(1000); for (let i = 0; i < 60; i++) a = [a, a];`;
  assert.match((await outcome({}, `${vast} return a`)).error, /too large/);
  assert.match(
    (await outcome({ f: anything(never) }, `${vast} await tools.f(a)`)).error,
    /too large/,
  );
});

test("no built-in that run() can encode arrives empty", async () => {
  class Order {
    id = 7;
    undo = () => {};
  }
  const bytes = Uint8Array.of(1, 2, 3);
  const pairs = [
    [/a+/g, "/a+/g"],
    [new URLSearchParams("a=1"), "a=1"],
    [new DataView(bytes.buffer, 1), [2, 3]],
    [new SharedArrayBuffer(1), [0]],
    [Object(5n), "5"],
    [{ toJSON: () => new Set([1]) }, [1]],
    [{ toJSON: () => new Date(0) }, "1970-01-01T00:00:00.000Z"],
    [runInNewContext("new Map([[1, 2]])"), [[1, 2]]],
    [new Order(), { id: 7 }],
  ];
  for (const [output, expected] of pairs) {
    const { value } = await outcome({ f: anything(() => output) }, "tools.f()");
    assert.deepEqual(value, expected);
  }
});

test("an abort reaches the tool, and ends the script", async () => {
  const controller = new AbortController();
  const aborted = deferred();
  const wait = anything((_, { abortSignal }) => {
    abortSignal.onabort = aborted.resolve;
    controller.abort(new Error("Enough."));
    return never();
  });
  const execution = { messages: [], abortSignal: controller.signal };
  const script = codeMode({ wait }, { idempotentTools: ["wait"] });
  await assert.rejects(script.execute({ source: "await tools.wait()" }, execution), /Enough/);
  await aborted.promise;
});

test("a script finishes its work, in any shape", async () => {
  const paid = [];
  const pay = anything(({ id }) => paid.push(id));
  for (const [source, value] of [
    [`["a", "b"].forEach(async (id) => await tools.pay({ id })); return 0`, 0],
    [`tools.pay({ id: "c" })`, 3],
    [`async () => tools.pay({ id: "d" })`, 4],
    ['```js\nreturn await tools.pay({ id: "e" })\n```', 5],
  ]) {
    assert.deepEqual(await outcome({ pay }, source), { status: "completed", value });
  }
  assert.deepEqual(paid, ["a", "b", "c", "d", "e"]);
});

test("calls that a run gave up on are named, by whether they had started", async () => {
  const tools = { slow: anything(never), fast: anything(() => 1) };
  const raced = await outcome(tools, "await Promise.race([tools.slow(), tools.fast()])");
  assert.equal(raced.value, 1);
  assert.match(raced.warning, /Calls of tools.slow were cut off, and may have had their effect/);
  const ticking = await outcome(tools, "setInterval(() => tools.fast(), 60_000); return 1");
  assert.match(ticking.warning, /^Calls of tools.fast were not made/);
  const failed = await outcome(tools, "tools.slow().then(); await tools.fast(); throw 1");
  assert.match(failed.warning, /tools.slow were cut off/);
});

test("a script gets what toModelOutput() gives the model, and no more", async () => {
  const user = (toModelOutput) =>
    anything(() => ({ name: "Ann", password: "hunter2" }), {
      outputSchema: z.object({ password: z.string() }),
      toModelOutput,
    });
  const parts = [{ type: "text", text: "Ann" }];
  const tools = {
    json: user(({ input, output }) => ({ type: "json", value: [input.n, output.name] })),
    text: user(async ({ output }) => ({ type: "text", value: output.name })),
    content: user(() => ({ type: "content", value: parts })),
    error: user(() => ({ type: "error-text", value: "No such user." })),
  };
  const source = `return await Promise.all(["json", "text", "content", "error"].map(
    (name) => tools[name]({ n: 1 }).catch((error) => error.message)))`;
  const { value } = await outcome(tools, source);
  assert.deepEqual(value, [[1, "Ann"], "Ann", parts, "tools.error: No such user."]);
  assert.doesNotMatch(codeMode(tools).description, /password/);
  assert.match(codeMode({ plain: user(undefined) }).description, /password/);
});

test("the words of an error reach the model only if onError allows them", async () => {
  const leak = () => {
    throw new Error("postgres://app:hunter2@db");
  };
  const fine = () => 1;
  const guarded = anything(fine, { needsApproval: true });
  const undecodable = { encode: () => "token", decode: leak };
  const source = "try { await tools.f({}) } catch (e) { console.log(e, e.cause); throw e }";
  for (const [f, options] of [
    [anything(leak)],
    [anything(() => Promise.reject({ message: "hunter2" }))],
    [anything(fine, { needsApproval: leak })],
    [anything(fine, { onInputAvailable: leak })],
    [anything(fine, { inputSchema: z.object({}).transform(leak) })],
    [anything(fine, { contextSchema: z.string("hunter2") })],
    [anything(fine), { toolApproval: leak }],
    [guarded, { onApproval: leak }],
    [guarded, { continuationCodec: { encode: leak, decode: leak } }],
    [guarded, { continuationCodec: undecodable, reusableTokens: true, onApproval: () => true }],
  ]) {
    const prompt = async (onError) => {
      const model = mockModel((output) => (output ? [] : [{ source }]));
      await turn(codeMode({ f }, { ...options, ...(onError && { onError }) }), model);
      return JSON.stringify(model.doGenerateCalls[1].prompt);
    };
    for (const onError of [undefined, () => {}, leak]) {
      assert.doesNotMatch(await prompt(onError), /hunter2/);
    }
    assert.match(await prompt((error) => error.message), /hunter2/);
  }
});

test("a large integer is exact for tools, scripts, people and the model", async () => {
  const id = 1234567890123456789n;
  const seen = [];
  const noting = (inputSchema, needsApproval) =>
    anything((input) => void seen.push(input), { inputSchema, needsApproval });
  const tools = {
    get: anything(() => ({ id })),
    typed: noting(z.object({ id: z.bigint() }), true),
    bare: noting(jsonSchema({ properties: { id: { type: "integer" }, n: { type: "integer" } } })),
    rounding: noting(z.object({ id: z.number() })),
  };
  const source = `const { id } = await tools.get();
    await tools.typed({ id });
    await tools.bare({ id: id + 1n, n: 2n });
    return [id, typeof id, await tools.rounding({ id }).catch((error) => error.code)]`;
  const model = mockModel(obedient({ source }));
  const first = await turn(codeMode(tools), model);
  assert.deepEqual(first.shown.calls[0].input, { id: "1234567890123456789" });
  const { said } = await turn(codeMode(tools), model, first.answer(true));
  assert.deepEqual(seen, [{ id }, { id: id + 1n, n: 2 }]);
  assert.deepEqual(said.value, ["1234567890123456789", "bigint", "RUN_CALL_DENIED"]);
  assert.match(codeMode(tools).description, /write `n` after/);
});
