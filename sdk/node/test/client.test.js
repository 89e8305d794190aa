// What needs no real server. tests/e2e/test_server_clients.py has the rest.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { Client } from "@cordon/sdk";

const ENDINGS = [
  ["is lost", (response) => response.destroy(), "TypeError"],
  ["is 503", (response) => response.writeHead(503).end(), "ServerError"],
];

for (const [ending, answer, name] of ENDINGS) {
  test(`a run whose answer ${ending} is sent once, with its key`, async (t) => {
    const keys = [];
    const server = createServer((request, response) => {
      keys.push(request.headers["idempotency-key"]);
      request.resume().on("end", () => answer(response));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    t.after(() => server.close());
    const client = new Client({ url: `http://127.0.0.1:${server.address().port}`, key: "key" });
    for (const idempotencyKey of [undefined, "once"]) {
      await assert.rejects(client.run({ source: "return 1", idempotencyKey }), { name });
    }
    assert.deepEqual(keys, [undefined, "once"]);
  });
}
