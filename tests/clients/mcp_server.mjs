// A server on the official SDK. Usage: mcp_server.mjs stdio|http|sse handshake|stateless
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { Readable } from "node:stream";

const require = createRequire(new URL("../../.deps/clients/", import.meta.url));
const { z } = require("zod");
const [transport, era] = process.argv.slice(2);
const sdk =
  era === "handshake" ? "@modelcontextprotocol/sdk/server/" : "@modelcontextprotocol/server";
const { McpServer } = require(era === "handshake" ? `${sdk}mcp.js` : sdk);

function make() {
  const server = new McpServer({ name: "sums", version: "1" });
  const inputSchema = z.object({
    a: z.number(),
    b: z.number(),
    region: z.string().meta({ "x-mcp-header": "Region" }).optional(),
  });
  server.registerTool("add", { inputSchema }, ({ a, b }) => ({
    content: [{ type: "text", text: JSON.stringify({ sum: a + b }) }],
  }));
  return server;
}

function listen(handle) {
  const web = createServer((request, response) =>
    request.headers.authorization === "Bearer sesame"
      ? handle(request, response)
      : response.writeHead(401).end(),
  );
  web.listen(0, "127.0.0.1", () => console.log(web.address().port));
}

if (transport === "stdio" && era === "handshake") {
  await make().connect(new (require(`${sdk}stdio.js`).StdioServerTransport)());
} else if (transport === "stdio") {
  require(`${sdk}/stdio`).serveStdio(make, { legacy: "reject" });
} else if (transport === "sse") {
  const { SSEServerTransport } = require(`${sdk}sse.js`);
  const sessions = new Map();
  listen(async (request, response) => {
    if (request.method === "GET") {
      const session = new SSEServerTransport("/messages", response);
      sessions.set(`/messages?sessionId=${session.sessionId}`, session);
      await make().connect(session);
    } else if (sessions.has(request.url)) {
      await sessions.get(request.url).handlePostMessage(request, response);
    } else {
      response.writeHead(405).end();
    }
  });
} else if (era === "handshake") {
  const { StreamableHTTPServerTransport } = require(`${sdk}streamableHttp.js`);
  const sessions = new Map();
  let forgotten = 0;
  listen(async (request, response) => {
    const id = request.headers["mcp-session-id"];
    if (id && !sessions.has(id)) return response.writeHead(forgotten++ % 2 ? 404 : 400).end();
    let session = sessions.get(id);
    if (!session) {
      session = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (name) => sessions.set(name, session),
      });
      await make().connect(session);
    }
    // It forgets each session after its third request, as a server that restarts does.
    session.count = (session.count ?? 0) + 1;
    if (session.count === 3) sessions.delete(id);
    await session.handleRequest(request, response);
  });
} else {
  const handler = require(sdk).createMcpHandler(make, { legacy: "reject" });
  listen(async (request, response) => {
    const { method, headers } = request;
    const body = Readable.toWeb(request);
    const answer = await handler.fetch(
      new Request("http://127.0.0.1/", { method, headers, body, duplex: "half" }),
    );
    response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(await answer.text());
  });
}
