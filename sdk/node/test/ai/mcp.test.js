// Tools and errors in the shape that @ai-sdk/mcp 2.0 gives them.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { codeMode } from "@cordon/sdk/ai";
import { dynamicTool, jsonSchema } from "ai";
import { z } from "zod";
import "../support.js";
import { anything, outcome } from "./chat.js";

const IMAGE = { type: "image", data: "AA==", mimeType: "image/png" };
const text = (words) => ({ type: "text", text: words });

function mcpToModelOutput({ output }) {
  return { type: "content", value: output.content };
}

function mcpTool(execute, rest) {
  const members = { metadata: { toolName: "f" }, _meta: undefined, inputSchema: jsonSchema({}) };
  return dynamicTool({ ...members, toModelOutput: mcpToModelOutput, execute, ...rest });
}

function clientError(message, members) {
  const mark = Symbol.for("vercel.ai.error.AI_MCPClientError");
  return Object.assign(new Error(message), { [mark]: true }, members);
}

const fetchError = (code) => new TypeError("fetch failed", { cause: { code } });

async function received(result, rest) {
  const source = "return await tools.f().catch((error) => ({ rejected: error.message }))";
  return (await outcome({ f: mcpTool(() => result, rest) }, {}, source)).value;
}

/** How many times a retry loop reaches the tool, and how many unknown outcomes it leaves. */
async function retried(end, toolOf = mcpTool) {
  let count = 0;
  const f = toolOf(async () => {
    count++;
    return end();
  });
  const options = { onApproval: () => undefined, continuationContext: crypto.randomUUID() };
  const source = `for (const _ of "abc") try { return await tools.f() } catch {}`;
  const { unknownOutcomes = [] } = await outcome({ f }, options, source);
  return [count, unknownOutcomes.length];
}

test("a result keeps all that the server sent", async () => {
  for (const [structuredContent, content, expected] of [
    [{ a: 1, b: 2 }, [text('{"a":1}')], { a: 1, b: 2 }],
    [{ a: 1 }, [], { a: 1 }],
    [{ a: 1 }, [text("Done.")], { a: 1, $content: [text("Done.")] }],
    [{ $content: 1 }, [IMAGE], { result: { $content: 1 }, $content: [IMAGE] }],
    [{ result: "ok" }, [text("ok")], "ok"],
    [{ result: [1, null, [2]] }, [text("1"), text("2")], [1, null, [2]]],
    [{ result: 1 }, [text('{"result":1}')], { result: 1 }],
    [{ result: [] }, [], []],
    [{ result: null }, [], null],
    [{ result: [null, []] }, [], [null, []]],
    [{ result: "" }, [text("")], ""],
    [{ result: {} }, [text("{}")], {}],
    [{ result: [] }, [text('{"result":[]}')], { result: [] }],
    [{ result: null }, [text('{"result":null}')], { result: null }],
    [{ result: 1 }, [], { result: 1 }],
    [{ content: "a" }, [text("a")], { content: "a" }],
    [{ content: [IMAGE] }, [IMAGE], { content: [IMAGE] }],
    [{ result: 1 }, [IMAGE], { result: 1, $content: [IMAGE] }],
    [undefined, [text("12")], "12"],
    [null, [text('{"$cordon":["undefined"]}')], { $cordon: ["undefined"] }],
    [undefined, [text("a"), text("[1]")], ["a", [1]]],
    [undefined, [text("a"), IMAGE], [text("a"), IMAGE]],
    [undefined, [], ""],
  ]) {
    assert.deepEqual(await received({ structuredContent, content }), expected);
  }
});

test("a large integer is exact if the text has it", async () => {
  const id = "1234567890123456789";
  const content = [text(`{"id":${id}}`)];
  const rounded = { id: Number(id) };
  for (const structuredContent of [undefined, rounded, { result: rounded }]) {
    assert.deepEqual(await received({ structuredContent, content }), { id });
  }
  const larger = await received({ structuredContent: { ...rounded, more: 1 }, content });
  assert.deepEqual(larger, { id, more: 1 });
});

// The first two round to the same number.
const IDS = ["1234567890123456789", "1234567890123456790", "18446744073709551617"];
const ROUNDED = IDS.map(Number);

test("each large integer gets the digits from its own place in the text", async () => {
  const rows = IDS.map((id) => text(`{"id":${id}}`));
  const noted = [text("Done."), text(`{"ids":[${IDS}]}`)];
  for (const [structuredContent, content, expected] of [
    [{ result: ROUNDED }, IDS.map(text), IDS],
    [{ result: [null, ROUNDED] }, IDS.map(text), [null, IDS]],
    [{ result: [ROUNDED[0]] }, [text(IDS[0])], [IDS[0]]],
    [{ result: ROUNDED.map((id) => ({ id })) }, rows, IDS.map((id) => ({ id }))],
    [{ ids: ROUNDED, count: 3 }, [text(`[${IDS}]`)], { ids: IDS, count: 3 }],
    [{ ids: ROUNDED }, noted, { ids: IDS, $content: noted }],
    [{ mass: 1e18 }, [text('{"mass":1e+18}')], { mass: 1e18 }],
    [{ id: Number.MAX_SAFE_INTEGER }, [], { id: Number.MAX_SAFE_INTEGER }],
  ]) {
    assert.deepEqual(await received({ structuredContent, content }), expected);
  }
});

test("a number that may be rounded does not reach a script unannounced", async () => {
  const [id, parent] = ROUNDED;
  for (const [structuredContent, content] of [
    [{ id }, []],
    [{ id }, [text(`It follows ${IDS[1]}.`)]],
    [{ id, parent }, [text(IDS[0])]],
    [{ id, parent }, [text(`{"id":${IDS[0]}}`)]],
  ]) {
    assert.deepEqual(await retried(() => ({ structuredContent, content })), [1, 1]);
  }
  for (const rest of [
    { outputSchema: z.object({ id: z.number() }) },
    { toModelOutput: ({ output }) => ({ type: "json", value: output }) },
  ]) {
    const toolOf = (execute) => mcpTool(execute, rest);
    assert.deepEqual(await retried(() => ({ id }), toolOf), [1, 1]);
    assert.deepEqual(await retried(() => ({ id: 7 }), toolOf), [1, 0]);
  }
  const { rejected } = await received({ isError: true, structuredContent: { id }, content: [] });
  assert.match(rejected, /may be rounded/);
});

test("a BigInt is sent as its digits", async () => {
  const source = `return await tools.f({ note: "☃", ids: [${IDS[0]}n, -${IDS[2]}n, 7n] })`;
  const echo = (input) => ({ content: [text(`${input.ids[0] > 0} ${JSON.stringify(input)}`)] });
  const typed = z.object({ note: z.string(), ids: z.array(z.bigint()) });
  for (const inputSchema of [jsonSchema({}), typed]) {
    const { value } = await outcome({ f: mcpTool(echo, { inputSchema }) }, {}, source);
    assert.equal(value, `true {"note":"☃","ids":[${IDS[0]},-${IDS[2]},7]}`);
  }
});

test("a call whose BigInt does not fit a header never starts", async () => {
  const f = mcpTool(() => Promise.reject(clientError('Failed to create MCP headers for tool "f"')));
  const { status, error, callsMade } = await outcome(
    { f },
    {},
    `await tools.f({ id: ${IDS[0]}n })`,
  );
  assert.deepEqual([status, callsMade], ["failed", {}]);
  assert.match(JSON.stringify(error), /was not made.*beyond 2\^53/);
});

test("a value that the client has checked is not taken for a result", async () => {
  const outputSchema = z.object({ content: z.array(z.string()) });
  assert.deepEqual(await received({ content: ["a"] }, { outputSchema }), { content: ["a"] });
  assert.match(codeMode({ f: mcpTool(() => {}, { outputSchema }) }).description, /content/);
});

test("a stated error rejects, with its details", async () => {
  for (const [structuredContent, content, words] of [
    [undefined, [text("No order."), text("Sorry.")], "No order.\nSorry."],
    [{ code: 7 }, [text("No order.")], 'No order.\n{"code":7}'],
    [undefined, [], "The tool failed."],
  ]) {
    const result = { isError: true, structuredContent, content };
    assert.deepEqual(await received(result), { rejected: `tools.f: ${words}` });
  }
});

test("an application's toModelOutput() still hides what it hides", async () => {
  const toModelOutput = () => ({ type: "text", value: "Hidden." });
  const result = { structuredContent: { key: "hunter2" }, content: [text("hunter2")] };
  assert.equal(await received(result, { toModelOutput }), "Hidden.");
  const failure = await received({ ...result, isError: true }, { toModelOutput });
  assert.deepEqual(failure, { rejected: "tools.f: Hidden." });
});

test("a call whose answer is lost is not retried", async () => {
  for (const error of [
    clientError("Connection closed"),
    clientError("Request timed out after 50ms"),
    clientError("Request was aborted"),
    clientError("Failed to parse server response"),
    clientError("Internal error", { code: -32603 }),
    clientError("Output validation error: no id", { code: -32602 }),
    clientError("Bad gateway", { statusCode: 502 }),
    clientError("Failed after 2 attempts.", { cause: fetchError("ECONNREFUSED") }),
    clientError("Failed to process server response", { cause: fetchError("ECONNRESET") }),
    fetchError("UND_ERR_SOCKET"),
    new DOMException("Too slow.", "TimeoutError"),
  ]) {
    assert.deepEqual(await retried(() => Promise.reject(error)), [1, 1], error.message);
  }
  for (const words of ["MCP error -32602: Output validation error", "Error executing tool f"]) {
    assert.deepEqual(await retried(() => ({ isError: true, content: [text(words)] })), [1, 1]);
  }
  const closing = () => Promise.reject(clientError("Connection closed"));
  assert.deepEqual(await retried(closing, anything), [1, 1]);
});

test("a call that was refused, or never sent, fails", async () => {
  for (const error of [
    clientError("Attempted to send a request from a closed client"),
    clientError("Unknown tool", { code: -32602 }),
    clientError("Too many requests", { statusCode: 429 }),
    clientError("Failed to process server response", { cause: fetchError("ECONNREFUSED") }),
    fetchError("ECONNREFUSED"),
  ]) {
    assert.deepEqual(await retried(() => Promise.reject(error)), [3, 0], error.message);
  }
  const stated = { isError: true, content: [text("Error executing tool f: No order.")] };
  assert.deepEqual(await retried(() => stated), [3, 0]);
});

test("a call ends as it does for the servers of a tools file", async () => {
  // tests/e2e/test_mcp_results.py reads the same cases.
  const cases = JSON.parse(readFileSync(new URL("mcp-failures.json", import.meta.url)));
  for (const [{ messages, codes, statuses }, expected] of [
    [cases.unknown, [1, 1]],
    [cases.failed, [3, 0]],
  ]) {
    for (const words of messages) {
      const result = { isError: true, content: [text(words)] };
      assert.deepEqual(await retried(() => result), expected, words);
    }
    for (const members of [
      ...messages.map((message) => ({ message, code: -32602 })),
      ...codes.map((code) => ({ code })),
      ...statuses.map((statusCode) => ({ statusCode })),
    ]) {
      const refuse = () => Promise.reject(clientError("No.", members));
      assert.deepEqual(await retried(refuse), expected, JSON.stringify(members));
    }
  }
});
