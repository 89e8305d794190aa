// Each version of @vercel/sandbox, and tools that are built on them, with no option for Cordon.
// tests/sandbox/test_server_clients.py runs this in the lab, with `--import @cordon/sdk/vercel`.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import * as v5 from "../../.deps/clients/node_modules/@vercel/sandbox/dist/index.js";
import { executeCode } from "../../.deps/clients/node_modules/ai-sdk-tool-code-execution/dist/index.js";
import { createBashTool } from "../../.deps/clients/node_modules/bash-tool/dist/index.js";
import * as v1 from "../../.deps/clients/node_modules/vercel-sandbox-1/dist/index.js";
import * as v2 from "../../.deps/clients/node_modules/vercel-sandbox-2/dist/index.js";
import * as v3 from "../../.deps/clients/node_modules/vercel-sandbox-3/dist/index.js";

const sh = async (sandbox, script) =>
  (await (await sandbox.runCommand("bash", ["-c", script])).output()).trim();
const source = { type: "git", url: "https://open.lab.test/git" };
const STATUS_OF =
  'exec 3<>/dev/tcp/api.lab.test/80 && printf "GET / HTTP/1.0\\r\\nHost: api.lab.test\\r\\n\\r\\n" >&3 && head -c 12 <&3';

const first = await v1.Sandbox.create({ source, ports: [3000], env: { A: "a" } });

test("1.x: commands and files", async () => {
  assert.equal(await sh(first, "echo $A; cat /vercel/sandbox/version"), "a\nnew");
  await first.mkDir("made");
  await first.writeFiles([{ path: "made/note", content: Buffer.from("é") }]);
  assert.equal(String(await first.readFileToBuffer({ path: "made/note" })), "é");
  assert.equal(await first.readFile({ path: "missing" }), null);

  const sleeper = await first.runCommand({ cmd: "sleep", args: ["60"], detached: true });
  const again = await v1.Sandbox.get({ sandboxId: first.sandboxId });
  await (await again.getCommand(sleeper.cmdId)).kill();
  assert.equal((await sleeper.wait()).exitCode, 143);
});

test("1.x: domain(), the timeout and the network policy", async () => {
  const args = ["-um", "http.server", "3000"];
  const server = await first.runCommand({ cmd: "python3", args, detached: true });
  for await (const _ of server.logs()) break;
  assert.equal(await (await fetch(`${first.domain(3000)}/version`)).text(), "new");

  await first.extendTimeout(5000);
  assert.equal(first.timeout, 305_000);

  assert.doesNotMatch(await sh(first, STATUS_OF), /200/);
  const subnets = { deny: ["10.99.0.0/16"] };
  const rules = (value) => ({ "api.lab.test": [{ transform: [{ headers: { "x-key": value } }] }] });
  assert.deepEqual(await first.updateNetworkPolicy({ allow: rules("tenants-own"), subnets }), {
    allow: rules("<redacted>"),
    subnets,
  });
  assert.match(await sh(first, "curl -s https://api.lab.test"), /\["x-key", "\*{11}"\]/);
  assert.equal(await first.updateNetworkPolicy({ allow: [] }), "deny-all");
  assert.doesNotMatch(await sh(first, STATUS_OF), /200/);
});

test("bash-tool", async () => {
  const { tools } = await createBashTool({ sandbox: first, files: { "given.txt": "given\n" } });
  await tools.writeFile.execute({ path: "written.txt", content: "written\n" });
  const ran = await tools.bash.execute({ command: "cat *.txt | tee both; exit 3" });
  assert.deepEqual([ran.stdout, ran.exitCode], ["given\nwritten\n", 3]);
  assert.equal((await tools.readFile.execute({ path: "both" })).content, ran.stdout);
});

test("1.x: snapshots, lists, and nothing left after a stop", async () => {
  const { snapshotId, sourceSandboxId } = await first.snapshot();
  assert.deepEqual([first.status, sourceSandboxId], ["stopped", first.sandboxId]);
  const second = await v1.Sandbox.create({ source: { type: "snapshot", snapshotId } });
  const cat = await second.runCommand("cat", ["made/note"]);
  assert.equal((await second.stop({ blocking: true })).status, "stopped");

  const list = async (query) => (await v1.Sandbox.list({ limit: 1, ...query })).json;
  const newest = await list({});
  const older = await list({ until: newest.pagination.next });
  assert.deepEqual(
    [newest, older].flatMap((page) => page.sandboxes.map((it) => [it.id, it.runtime])),
    [
      [second.sandboxId, "node24"],
      [first.sandboxId, "node24"],
    ],
  );
  const since = await list({ limit: 10, since: second.createdAt });
  assert.deepEqual(since.pagination, { count: 1, next: null, prev: null });

  while ((await v2.Sandbox.list()).sandboxes.length) await setTimeout(50);
  assert.equal(await cat.stdout(), "é");
  assert.equal((await v1.Sandbox.get({ sandboxId: second.sandboxId })).status, "stopped");
  assert.equal((await v1.Snapshot.list()).json.snapshots[0].id, snapshotId);
  await (await v1.Snapshot.get({ snapshotId })).delete();
  assert.deepEqual((await v1.Snapshot.list()).json.snapshots, []);
});

test("executeCode", async () => {
  const result = await executeCode().execute({ code: "print(6 * 7)" });
  assert.deepEqual(result, { output: "42\n", exitCode: 0, stderr: "" });
  const [used] = (await v1.Sandbox.list()).json.sandboxes;
  assert.deepEqual([used.runtime, used.status], ["python3.13", "stopped"]);
});

for (const [version, { Sandbox }, runtime] of [
  ["2.x", v2, "node22"],
  ["3.x", v3, "node26"],
  ["5.x", v5, "python3.13"],
]) {
  test(`${version}: a runtime, a command and domain()`, async () => {
    const sandbox = await Sandbox.getOrCreate({ name: runtime, runtime, ports: [3000] });
    assert.equal(sandbox.image, runtime);
    assert.equal(await sh(sandbox, "echo ran"), "ran");
    assert.equal(sandbox.domain(3000), sandbox.routes[0].url);
    assert.equal(sandbox.currentSession().domain(3000), sandbox.routes[0].url);
    assert.throws(() => sandbox.domain(3001), /No route/);
    await sandbox.delete();
    await assert.rejects(Sandbox.create({ runtime: "node20" }), ({ json }) =>
      json.error.message.includes('no runtime "node20"'),
    );
  });
}

test("3.x: drives", async () => {
  const drive = await v3.Drive.getOrCreate({ name: "old" });
  const sandbox = await v3.Sandbox.create({ mounts: { "/data": drive } });
  assert.equal(await sh(sandbox, "mountpoint /data"), "/data is a mountpoint");
  await sandbox.delete();
  await drive.delete();
  assert.deepEqual((await v3.Drive.list()).drives, []);
});
