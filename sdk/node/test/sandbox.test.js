// What needs no guest. tests/sandbox/packages.mjs has the rest.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { run, Sandbox } from "@cordon/sdk";
import { inChild, temporaryFolder } from "./support.js";

function programOf(script) {
  const program = join(temporaryFolder(), "cordon");
  writeFileSync(program, `#!/bin/sh\n${script}`, { mode: 0o755 });
  return program;
}

/** It holds nothing, keeps the last request, and fails each call as a broken host would. */
const program = programOf(`
  if [ $2 = hold ]; then echo '{"machine":"m","home":"/","bytes":0}'; exec cat >/dev/null; fi
  cat >$0.request
  echo '{"error":{"code":"SANDBOX_FAILED","message":"/home/private is full"},"bytes":0}'`);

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
  const program = programOf(`printf '{"bytes":9}\\nshort'`);
  await assert.rejects(Sandbox.create({ program }), { code: "SANDBOX_FAILED" });
});

test("an abort ends a start", async () => {
  const options = { program: programOf("exec sleep 999"), abortSignal: AbortSignal.timeout(20) };
  await assert.rejects(Sandbox.create(options), { name: "TimeoutError" });
});

test("a sandbox that is never closed lets the process end", async () => {
  const { stdout } = await inChild(
    `await sdk.Sandbox.create(${JSON.stringify({ program })}); console.log("made")`,
  );
  assert.equal(stdout, "made\n");
});

test("a script's arguments are checked, and the host's failures kept from it", async (t) => {
  const sandbox = await Sandbox.create({ program });
  t.after(() => sandbox.close());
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
  const sent = JSON.parse(readFileSync(`${program}.request`).subarray(5)).exec;
  assert.deepEqual([sent.command, sent.timeoutMs, sent.maxOutputBytes], [["ls"], 1000, 256 << 10]);

  assert.throws(() => sandbox.hostFunctions({ requireApproval: ["exce"] }), TypeError);
  assert.throws(() => sandbox.hostFunctions({ requiresApproval: true }), TypeError);
});
