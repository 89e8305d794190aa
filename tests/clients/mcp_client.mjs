// Drives Cordon with an official SDK, and prints what it saw.
// Usage: mcp_client.mjs 1|legacy|auto URL|PROGRAM ARGUMENT...
import { createRequire } from "node:module";

const require = createRequire(new URL("../../.deps/clients/", import.meta.url));
const [mode, place, ...args] = process.argv.slice(2);
const old = (file) => require(`@modelcontextprotocol/sdk/${file}.js`);
const sdk =
  mode === "1"
    ? { ...old("client/index"), ...old("client/stdio"), ...old("client/streamableHttp") }
    : {
        ...require("@modelcontextprotocol/client"),
        ...require("@modelcontextprotocol/client/stdio"),
      };

const client = new sdk.Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } },
);
const asked = [];
client.setRequestHandler(
  mode === "1" ? old("types").ElicitRequestSchema : "elicitation/create",
  ({ params }) => {
    asked.push(params.message);
    return { action: "accept", content: { approve: params.message.includes("[1]") } };
  },
);
const headers = { authorization: `Bearer ${process.env.CORDON_KEY}` };
await client.connect(
  place.startsWith("http:")
    ? new sdk.StreamableHTTPClientTransport(new URL(place), { requestInit: { headers } })
    : new sdk.StdioClientTransport({ command: place, args, env: process.env }),
);
const { tools } = await client.listTools();
const source = "return [await pay(1), await pay(2).catch((error) => error.code)]";
const result = await client.callTool({ name: "run_script", arguments: { source } });
const version = client.getNegotiatedProtocolVersion?.();
await client.close();
console.log(JSON.stringify({ tools, asked, result, version }));
