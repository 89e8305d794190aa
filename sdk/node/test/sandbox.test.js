// What needs no guest. tests/sandbox/packages.mjs has the rest.
import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { run, Sandbox } from "@cordon/sdk";
import { inChild, temporaryFolder } from "./support.js";

function programOf(script) {
  const program = join(temporaryFolder(), "cordon");
  writeFileSync(program, `#!/bin/sh\n${script}`, { mode: 0o755 });
  return program;
}

const refusal = (status, code, message) => (response) =>
  response
    .writeHead(status, { "content-type": "application/json" })
    .end(JSON.stringify({ error: { code, message } }));

const lines = (events) => events.map((event) => `${JSON.stringify(event)}\n`).join("");

/** The connection breaks after these events. */
const cutAfter =
  (...events) =>
  (response) =>
    response.write(lines(events), () => response.destroy());

/** It creates any sandbox. Other requests get these answers in turn, and the last from then on. */
async function standIn(t, ...answers) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    if (request.url === "/v1/native/sandboxes") return response.end('{"name":"m"}');
    requests.push({ url: request.url, body });
    (answers[requests.length - 1] ?? answers.at(-1))(response);
  });
  const socket = join(temporaryFolder(), "socket");
  await once(server.listen(socket), "listening");
  t.after(() => server.close());
  const program = programOf(`echo '${JSON.stringify({ socket })}'; exec cat >/dev/null`);
  const sandbox = await Sandbox.create({ program });
  t.after(() => sandbox.close());
  return { sandbox, program, requests };
}

test("a command that is missing or too old says how to get it", async () => {
  for (const program of ["/nowhere/cordon", "cordon-is-not-here", programOf("exit 2")]) {
    await assert.rejects(Sandbox.create({ program }), {
      name: "SandboxError",
      code: "SANDBOX_UNAVAILABLE",
      message: /make install.*CORDON_PROGRAM/,
    });
  }
});

test("a reply that is cut short is a failure", async () => {
  const program = programOf(`printf '{"socket":'`);
  await assert.rejects(Sandbox.create({ program }), { code: "SANDBOX_FAILED" });
});

test("an abort ends a start", async () => {
  const options = { program: programOf("exec sleep 999"), abortSignal: AbortSignal.timeout(20) };
  await assert.rejects(Sandbox.create(options), { name: "TimeoutError" });
});

test("a sandbox that is never closed lets the process end", async (t) => {
  const { program } = await standIn(t);
  const { stdout } = await inChild(
    `await sdk.Sandbox.create(${JSON.stringify({ program })}); console.log("made")`,
  );
  assert.equal(stdout, "made\n");
});

test("a script's arguments are checked, and the host's failures kept from it", async (t) => {
  const full = refusal(500, "internal_error", "/home/private is full");
  const { sandbox, requests } = await standIn(t, full);
  const hostFunctions = { sandbox: sandbox.hostFunctions({ timeoutMs: 1000, maxFileBytes: 3 }) };
  const failure = async (call) => {
    const source = `return await sandbox.${call}.catch((e) => e.code + " " + e.message)`;
    return (await run({ source, hostFunctions })).value;
  };
  for (const call of [
    'exec("ls")',
    "exec(new Array(2 ** 32 - 1))",
    'exec(["ls", 1])',
    'exec(["ls"], new Map())',
    'exec(["ls"], { user: "root" })',
    'exec(["ls"], { maxOutputBytes: 1e8 })',
    'exec(["ls"], { timeoutMs: 1001 })',
    'exec(["ls"], { timeoutMs: NaN })',
    'exec(["ls"], { env: { HOME: null } })',
    'exec(["ls"], { stdin: 0 })',
    "readFile({})",
    'readFile("a", { maxBytes: 1e8 })',
    'writeFile("a")',
  ]) {
    assert.match(await failure(call), /^SANDBOX_INVALID /, call);
  }
  assert.match(await failure('writeFile("a", "éé")'), /^SANDBOX_TOO_LARGE /);
  const source = 'await sandbox.exec(["ls"], { timeoutMs: 1000 }).catch(() => {})';
  const [lost] = (await run({ source, hostFunctions })).interruptions;
  assert.deepEqual([lost.kind, lost.payload.cause], ["unknown-outcome", "/home/private is full"]);
  const sent = requests.map(({ body }) => JSON.parse(body));
  assert.deepEqual(
    sent.map(({ command, timeoutMs }) => [command, timeoutMs]),
    [[["ls"], 1000]],
  );

  assert.throws(() => sandbox.hostFunctions({ requireApproval: ["exce"] }), TypeError);
  assert.throws(() => sandbox.hostFunctions({ requiresApproval: true }), TypeError);
});

test("a request is repeated only if its rate was refused", async (t) => {
  const said = { event: "stdout", data: btoa("half") };
  const answers = [refusal(429, "rate_limited", "slower"), cutAfter(said), (it) => it.destroy()];
  const { sandbox, requests } = await standIn(t, ...answers, refusal(429, "quota_exceeded", "no"));
  await assert.rejects(sandbox.exec(["pay"]), { code: "SANDBOX_FAILED", stdout: "half" });
  await assert.rejects(sandbox.spawn(["pay"]), { code: "SANDBOX_FAILED" });
  await assert.rejects(sandbox.spawn(["pay"]), { code: "SANDBOX_REFUSED" });
  assert.equal(requests.length, 4);
});

test("a wait goes on where its connection broke", async (t) => {
  const { sandbox, requests } = await standIn(
    t,
    cutAfter(
      { event: "stdout", data: btoa("on") },
      { event: "gap", stdoutBytes: 0, stderrBytes: 7 },
    ),
    refusal(503, "stopping", "the server is stopping"),
    (it) =>
      it.end(
        lines([
          { event: "stdout", data: btoa("ce") },
          { event: "exit", exitCode: 0 },
        ]),
      ),
  );
  const { stdout, stderrTotalBytes, truncated } = await sandbox.command("1-1").wait();
  assert.deepEqual([stdout, stderrTotalBytes, truncated], ["once", 7, true]);
  assert.match(requests[2].url, /\?stdoutOffset=2&stderrOffset=7&wake=false$/);
});

test("a file that is cut short never passes for whole", async (t) => {
  const status = (status) => (response) => response.end(JSON.stringify({ status }));
  const { sandbox } = await standIn(
    t,
    cutAfter(1),
    status("running"),
    cutAfter(1),
    status("paused"),
  );
  await assert.rejects(sandbox.readFile("a"), { code: "SANDBOX_REFUSED" });
  await assert.rejects(sandbox.readFile("a"), { code: "SANDBOX_ENDED" });
});

test("only a url chooses a server", async () => {
  await assert.rejects(Sandbox.create({ key: "k" }), { code: "SANDBOX_INVALID" });
  await assert.rejects(Sandbox.list({ url: "ftp://a.test", key: "k" }), {
    code: "SANDBOX_INVALID",
  });
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  await once(server.close(), "close");
  await assert.rejects(Sandbox.create({ url, key: "k" }), { code: "SANDBOX_UNAVAILABLE" });
});
