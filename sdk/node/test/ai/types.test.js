import assert from "node:assert/strict";
import { mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { z } from "zod";

const require = createRequire(import.meta.url);
const staged = fileURLToPath(new URL("../..", import.meta.url));
const native = require("../../native/cordon.node");
const ts = require(
  join(realpathSync(join(staged, "node_modules")), "../../npm/node_modules/typescript"),
);

/** The files lie inside the package, so that they can import it by name. */
function assertCompiles(t, files, options) {
  const folder = mkdtempSync(join(staged, "typed-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const paths = Object.entries(files).map(([name, text]) => {
    writeFileSync(join(folder, name), text);
    return join(folder, name);
  });
  const program = ts.createProgram(paths, { strict: true, types: [], target: 9, ...options });
  const problems = paths
    .map((path) => program.getSourceFile(path))
    .flatMap((file) => [
      ...program.getSyntacticDiagnostics(file),
      ...program.getSemanticDiagnostics(file),
    ])
    .map(({ file, start, messageText }) => [
      ts.flattenDiagnosticMessageText(messageText, " "),
      file?.text.slice(Math.max(0, start - 200), start + 100),
    ]);
  assert.deepEqual(problems.slice(0, 3), []);
}

const ODD = [
  "*/ x /*",
  "**/",
  "a-b",
  "new",
  "class",
  "rest",
  "arg1",
  "",
  '"\\',
  "\n\u2028",
  "\ud800",
  "id",
];

function randomFunctions(count) {
  let seed = 1;
  const pick = (choices) => {
    seed = (seed * 48271) % 2147483647;
    return choices[seed % choices.length];
  };
  const some = (make) => Array.from({ length: pick([0, 1, 2, 3]) }, make);
  const schema = (depth) => {
    if (depth === 0) return pick([true, false, {}, 5, { type: "string" }, { $ref: "#" }]);
    const inner = () => schema(depth - 1);
    const keywords = {
      type: () => pick(["object", "array", "integer", ["array", "null", "object"], "odd"]),
      const: () => pick([...ODD, -1.5e30, null, { "a b": [1, {}] }]),
      enum: () => some(() => pick([...ODD, 1, true, []])),
      properties: () => Object.fromEntries(some(() => [pick(ODD), inner()])),
      required: () => some(() => pick(ODD)),
      items: () => pick([inner, () => some(inner)])(),
      minItems: () => pick([0, 1, 9]),
      $ref: () => pick(["#", "#/$defs/a", "#/$defs/class", "#/$defs/a-b", "#/items", "#/gone"]),
      additionalProperties: inner,
    };
    for (const key of ["allOf", "anyOf", "oneOf", "prefixItems"]) keywords[key] = () => some(inner);
    for (const key of ["description", "title", "default"]) keywords[key] = () => pick(ODD);
    const entries = Object.entries(keywords);
    return Object.fromEntries(some(() => pick(entries)).map(([key, make]) => [key, make()]));
  };
  const root = () => ({
    ...schema(3),
    $defs: { a: schema(2), class: schema(2), "a-b": schema(1) },
  });
  return Array.from({ length: count }, (_, i) => ({
    name: pick([`f${i}`, `g.f${i}`, `delete.f-${i}`, `f-${i}`]),
    description: pick(ODD),
    ...pick([{ input: root() }, { arguments: { prefixItems: some(() => schema(2)), ...root() } }]),
    output: root(),
  }));
}

test("declarations are valid TypeScript, and mean what their schemas do", (t) => {
  const Tree = z.object({
    name: z.string(),
    get children() {
      return z.array(Tree).optional();
    },
  });
  const input = z.object({
    kind: z.enum(["a", "b"]),
    at: z.tuple([z.number(), z.string().nullable()]),
    tags: z.record(z.string(), z.int()).optional(),
    pay: z.discriminatedUnion("by", [
      z.object({ by: z.literal("card"), last4: z.string() }),
      z.object({ by: z.literal("cash") }),
    ]),
  });
  const functions = ["draft-7", "draft-2020-12"].map((target, i) => ({
    name: `shop.buy${i}`,
    input: z.toJSONSchema(input, { target }),
    output: z.toJSONSchema(Tree, { target }),
  }));
  const uses = `async function use(buy: typeof shop.buy0 | typeof shop.buy1) {
    const good = { kind: "a" as const, at: [1, null] as [1, null], pay: { by: "cash" as const } };
    const name: string | undefined = (await buy(good)).children?.[0].children?.[0].name;
    for (const one of [shop.buy0, shop.buy1]) await one({ ...good, tags: { x: 1 } });
  ${[0, 1]
    .flatMap((i) =>
      ['kind: "c"', "at: [1, 2]", "at: [1]", 'tags: { x: "1" }', 'pay: { by: "card" }'].map(
        (bad) => `// @ts-expect-error\nshop.buy${i}({ ...good, ${bad} });`,
      ),
    )
    .join("\n")} }`;
  const declared = native.declare(JSON.stringify([...functions, ...randomFunctions(500)]));
  assertCompiles(t, { "declared.ts": declared, "uses.ts": uses }, { lib: ["lib.es2022.d.ts"] });
});

test("the tools fit the AI SDK's types", (t) => {
  const program = `
    import { codeMode, codeModeApproval, executeCode } from "@cordon/sdk/ai";
    import { generateText, jsonSchema, ToolLoopAgent, tool } from "ai";
    const inputSchema = jsonSchema<{ cents: number }>({});
    const pay = tool({ inputSchema, execute: async ({ cents }) => cents });
    const contextSchema = jsonSchema<{ user: string }>({});
    const mine = tool({ inputSchema, contextSchema, execute: () => 1 });
    const plain = codeMode({ pay }, {
      toolApproval: { pay: ({ cents }) => (cents > 5 ? "denied" : undefined) },
      idempotentTools: ["pay"],
    });
    const asked = { model: "m", prompt: "" };
    const { staticToolResults } =
      await generateText({ ...asked, tools: { plain, run: executeCode() } });
    for (const one of staticToolResults)
      one.toolName === "run" ? one.output.exitCode : one.output.status;
    const tools = { script: codeMode({ pay, mine }) };
    await generateText({ ...asked, tools, toolsContext: { script: { mine: { user: "ann" } } } });
    // @ts-expect-error
    await generateText({ ...asked, tools });
    await generateText({ ...asked, tools: { plain },
      toolApproval: codeModeApproval({ pay: "denied" }) });
    new ToolLoopAgent({ model: "m", tools: { plain }, runtimeContext: { isGuest: true },
      toolApproval: codeModeApproval(({ toolCall, runtimeContext }) =>
        runtimeContext.isGuest && toolCall.toolName === "pay" ? "denied" : undefined) });
    codeMode({ pay }, { onApproval: ({ kind }) => (kind ? { result: 1 } : true), onError: String });
    // @ts-expect-error
    codeModeApproval({ pay: "perhaps" });
    // @ts-expect-error
    codeMode({ pay }, { toolApproval: { other: "denied" } });`;
  assertCompiles(
    t,
    { "program.mts": program },
    { module: ts.ModuleKind.NodeNext, skipLibCheck: true },
  );
});
