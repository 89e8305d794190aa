import assert from "node:assert/strict";
import { test } from "node:test";
import { getHostFunctionContext, OutcomeUnknownError } from "@cordon/sdk";
import { codeMode, executeCode } from "@cordon/sdk/ai";
import { generateText, jsonSchema, tool } from "ai";
import { z } from "zod";
import { deferred, never } from "../support.js";
import { mockModel, obedient } from "./model.js";

const anything = (execute, rest) => tool({ inputSchema: jsonSchema({}), execute, ...rest });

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
    const source = `const inputs = [{ id: "x" }, { cents: 1 }, JSON.parse('{"__proto__":{}}'), { id: "o-1" }];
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
    ship: anything(() => Promise.reject(new Error("Out of stock."))),
    wire: anything(() => Promise.reject(new OutcomeUnknownError("Timed out."))),
  };
  const source = "await tools.note(); await tools.note(1, 2).catch(() => {});\nawait tools.ship()";
  const failed = await outcome(tools, source);
  assert.match(failed.error, /tools\.ship: Out of stock\.\n.*run\.js:2/);
  assert.deepEqual(failed.callsMade, { "tools.note": 1, "tools.ship": 1 });
  assert.match((await outcome(tools, "await tools.wire()")).error, /tools\.wire may or may not/);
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

test("an abort reaches the tool, and ends the script", async () => {
  const controller = new AbortController();
  const aborted = deferred();
  const wait = anything((_, { abortSignal }) => {
    abortSignal.onabort = aborted.resolve;
    controller.abort(new Error("Enough."));
    return never();
  });
  const execution = { messages: [], abortSignal: controller.signal };
  await assert.rejects(
    codeMode({ wait }).execute({ source: "await tools.wait()" }, execution),
    /Enough/,
  );
  await aborted.promise;
});

test("calls that a script leaves behind are named", async () => {
  const source = `[1].forEach(async () => await tools.pay({})); return 1`;
  const { value, warning } = await outcome({ pay: anything(never) }, source);
  assert.equal(value, 1);
  assert.match(warning, /without awaiting its calls of tools.pay/);
});
