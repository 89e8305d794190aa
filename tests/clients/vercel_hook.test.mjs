// `--import @cordon/sdk/vercel`, against a server that only notes what it is sent.
// tests/sandbox/test_server_clients.py runs this in the lab, on each Node that the tests have.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { after, test } from "node:test";

const MODULES = new URL("../../.deps/clients/node_modules/", import.meta.url);
const require = createRequire(MODULES);
const seen = [];
const server = createServer(async (request, response) => {
  const body = Buffer.concat(await request.toArray()).toString();
  seen.push({ url: request.url, key: request.headers.authorization, body });
  const location = new URL(request.url, "http://any").searchParams.get("to");
  response.writeHead(location ? 307 : 400, location ? { location } : {}).end("{}");
});
await once(server.listen(0, "127.0.0.1"), "listening");
after(() => server.close().closeAllConnections());
process.env.CORDON_URL = `http://127.0.0.1:${server.address().port}/below`;
process.env.CORDON_KEY = "the-key";

const PACKAGES = { "vercel-sandbox-1": "v1", "vercel-sandbox-2": "v2", "vercel-sandbox-3": "v2" };
if (Number.parseInt(process.versions.node, 10) >= 22) PACKAGES["@vercel/sandbox"] = "v3";

for (const [name, version] of Object.entries(PACKAGES)) {
  for (const [kind, load] of [
    ["import", () => import(new URL(`${name}/dist/index.js`, MODULES))],
    ["require", () => require(name)],
  ]) {
    test(`${name} by ${kind}`, async () => {
      const { Sandbox } = await load();
      for (const credentials of [{}, { token: "vercels", teamId: "a", projectId: "b" }]) {
        await assert.rejects(Sandbox.create({ ...credentials, runtime: "node22" }), /400/);
        const { url, key, body } = seen.pop();
        assert.ok(url.startsWith(`/below/${version}/sandboxes?`), url);
        assert.deepEqual([key, JSON.parse(body).__runtime], ["Bearer the-key", "node22"]);
      }
      const routes = [{ port: 80, url: "http://ours", subdomain: "theirs" }];
      assert.equal(Sandbox.prototype.domain.call({ routes }, 80), "http://ours");
    });
  }
}

test("the token that the clients are given has no key in it", () => {
  const parts = process.env.VERCEL_OIDC_TOKEN.split(".");
  assert.doesNotMatch(parts.map((part) => Buffer.from(part, "base64url")).join(), /the-key/);
});

test("another request goes as it is, without the key", async () => {
  await fetch(`${process.env.CORDON_URL}/v1/sandboxes`, { headers: { authorization: "own" } });
  assert.equal(seen.pop().key, "own");
});

test("a Request keeps its method and its body", async () => {
  await fetch(new Request("https://api.vercel.com/v3/sandboxes", { method: "POST", body: "text" }));
  assert.deepEqual(seen.pop(), { url: "/below/v3/sandboxes", key: "Bearer the-key", body: "text" });
});

test("only a redirect to the same route is followed", async () => {
  const ask = (to) => fetch(`https://api.vercel.com/v2/sandboxes?${new URLSearchParams({ to })}`);
  await ask("?again");
  assert.equal(seen.pop().url, "/below/v2/sandboxes?again");
  await assert.rejects(ask("/elsewhere"), /has redirected/);
  assert.notEqual(seen.pop().url, "/elsewhere");
});

test("another copy of undici is refused sandbox requests before it connects", async () => {
  const undici = createRequire(require.resolve(Object.keys(PACKAGES).at(-1)))("undici");
  const connect = (_, done) => done(new Error("it would have connected"));
  const dispatcher = new undici.Agent({ connect });
  const reason = (path) =>
    undici.fetch(`https://api.vercel.com${path}`, { dispatcher }).catch((error) => error.cause);
  assert.match((await reason("/v3/sandboxes?teamId=a")).message, /has refused a sandbox request/);
  assert.match((await reason("/v2/user")).message, /would have connected/);
});
