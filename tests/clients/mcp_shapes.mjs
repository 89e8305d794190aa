// A server on the official TypeScript SDK, with a tool for each shape of result.
// Usage: mcp_shapes.mjs serve|reject, for what it does with a handshake.
import { createRequire } from "node:module";

const require = createRequire(new URL("../../.deps/clients/", import.meta.url));
const { z } = require("zod");
const { McpServer } = require("@modelcontextprotocol/server");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");

function make() {
  const server = new McpServer({ name: "shapes", version: "1" });
  const add = (name, outputSchema, structuredContent, text = JSON.stringify(structuredContent)) =>
    server.registerTool(name, { outputSchema }, () => ({
      content: [{ type: "text", text }],
      structuredContent,
    }));
  const row = z.object({ id: z.number(), state: z.string() });
  add("words", z.array(z.string()), ["a", "b"]);
  add("row", row, { id: 1, state: "open" });
  add("sum", z.object({ result: z.number() }), { result: 5 });
  add("untyped", undefined, [{ id: 1 }, { id: 2 }]);
  add("noted", row, { id: 1, state: "open" }, "It is overdue.");
  add("noted_words", z.array(z.string()), ["a"], "There are more.");
  add("unfit", row, { id: "done" });
  return server;
}

serveStdio(make, { legacy: process.argv[2] });
