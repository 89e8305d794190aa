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
  assert.deepEqual(larger.$content, content);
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
