// The published @vercel/sandbox, unmodified. tests/sandbox/test_server_clients.py runs this in the lab.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { Readable } from "node:stream";
import { test } from "node:test";
import {
  Drive,
  Sandbox,
  Snapshot,
} from "../../.deps/clients/node_modules/@vercel/sandbox/dist/index.js";
import { Sandbox as CordonSandbox, vercelOptions } from "../../sdk/node/dist/index.js";

const cordon = vercelOptions();
const sh = async (sandbox, script) =>
  (await (await sandbox.runCommand("bash", ["-c", script])).output()).trim();
const status =
  (code, pattern = /./) =>
  (error) =>
    error.response.status === code && pattern.test(error.message);
const STATUS_OF =
  'exec 3<>/dev/tcp/api.lab.test/80 && printf "GET / HTTP/1.0\\r\\nHost: api.lab.test\\r\\n\\r\\n" >&3 && head -c 12 <&3';

const sandbox = await Sandbox.create({
  ...cordon,
  name: "first",
  ports: [3000],
  env: { A: "sandbox's", B: "b" },
  tags: { team: "x" },
  timeout: 600_000,
});

test("commands: waiting", async () => {
  const done = await sandbox.runCommand({
    cmd: "bash",
    args: ["-c", 'echo "$A $B $PWD $UID"; echo e >&2; cat; exit 3'],
    env: { B: "own" },
    cwd: "/tmp",
    sudo: true,
  });
  assert.deepEqual(
    [done.exitCode, await done.stdout(), await done.stderr()],
    [3, "sandbox's own /tmp 0\n", "e\n"],
  );
  assert.equal(await sh(sandbox, `[ /vercel/sandbox -ef ${sandbox.cwd} ] && pwd`), sandbox.cwd);
  assert.equal(await sh(sandbox, "printf '\\xe2\\x82'; sleep 0.1; printf '\\xac\\xff'"), "€\ufffd");
  assert.equal((await sandbox.runCommand("sleep", ["60"], { timeoutMs: 200 })).exitCode, 137);
  await assert.rejects(sandbox.runCommand("nothing"), status(400, /cannot run nothing/));
});

test("commands: sudo", async () => {
  const variables = async (sudo) => {
    const done = await sandbox.runCommand({ cmd: "env", args: ["-u", "x"], sudo });
    const lines = (await done.stdout()).trim().split("\n");
    return Object.fromEntries(lines.map((line) => line.split(/=(.*)/)));
  };
  const [usual, root] = [await variables(false), await variables(true)];
  assert.deepEqual(
    [root.HOME, root.USER, root.PATH, root.A, root.SUDO_COMMAND],
    ["/root", "root", usual.PATH, "sandbox's", "env -u x"],
  );
  assert.equal(
    [root.SUDO_USER, root.SUDO_UID, root.SUDO_GID].join("\n"),
    await sh(sandbox, "id -un; id -u; id -g"),
  );
  assert.equal(usual.SUDO_USER, undefined);
});

test("commands: detached, with logs, stdin and kill", async () => {
  const cat = await sandbox.runCommand({ cmd: "cat", detached: true, stdin: true });
  const logs = cat.logs();
  await cat.writeStdin("one");
  assert.deepEqual((await logs.next()).value, { stream: "stdout", data: "one" });
  await cat.closeStdin();
  assert.equal((await logs.next()).done, true);
  assert.equal((await cat.wait()).exitCode, 0);
  assert.equal(await (await sandbox.getCommand(cat.cmdId)).stdout(), "one");

  const counted = await sandbox.runCommand({
    cmd: "bash",
    args: ["-c", "sleep 0.5; wc -c"],
    stdin: Readable.from([randomBytes(5_000_000)]),
  });
  assert.equal(await counted.stdout(), "5000000\n");

  const sleeper = await sandbox.runCommand({ cmd: "sleep", args: ["60"], detached: true });
  await assert.rejects(sleeper.writeStdin("x"), status(400, /without an input/));
  await sleeper.kill();
  assert.equal((await sleeper.wait()).exitCode, 143);
});

test("files", async () => {
  const content = randomBytes(1_000_000);
  await sandbox.mkDir("a/b");
  await sandbox.writeFiles([
    { path: "a/b/é.bin", content },
    { path: "/tmp/new/run.sh", content: "#!/bin/sh\necho ran", mode: 0o755 },
    { path: "empty", content: "" },
  ]);
  assert.ok(content.equals(await sandbox.readFileToBuffer({ path: "b/é.bin", cwd: "a" })));
  assert.equal((await sandbox.readFileToBuffer({ path: "empty" })).length, 0);
  assert.equal(
    await sh(sandbox, "/tmp/new/run.sh; stat -c %u /tmp/new a/b empty"),
    "ran\n1000\n1000\n1000",
  );
  assert.equal(await sandbox.readFile({ path: "missing" }), null);
  await assert.rejects(sandbox.readFile({ path: "a" }), status(400));
  await assert.rejects(
    sandbox.writeFiles([{ path: "empty/x", content }]),
    status(400, /Not a directory/),
  );
  await assert.rejects(
    sandbox.writeFiles([{ path: "/tmp/new", content }]),
    status(400, /Is a directory/),
  );
  await sh(sandbox, "touch /tmp/target; ln -s target /tmp/link");
  await sandbox.writeFiles([{ path: "/tmp/link", content: "through" }]);
  assert.equal(await sh(sandbox, "cat /tmp/target"), "through");
  assert.deepEqual(await sandbox.fs.readdir("a"), ["b"]);
});

test("the terminal", async () => {
  const { url, token } = await sandbox.openInteractive();
  const socket = new WebSocket(`${url}?token=${token}`);
  const frames = [];
  socket.binaryType = "arraybuffer";
  socket.onmessage = ({ data }) =>
    frames.push(typeof data === "string" ? JSON.parse(data) : Buffer.from(data));
  await once(socket, "open");
  socket.send(
    JSON.stringify({
      type: "start",
      command: "sh",
      args: ["-c", "read a; stty size; exit $a"],
      cols: 80,
      rows: 24,
    }),
  );
  socket.send(JSON.stringify({ type: "resize", cols: 100, rows: 30 }));
  socket.send(Buffer.from("7\n"));
  await once(socket, "close");
  assert.deepEqual(frames.pop(), { type: "exit", code: 7 });
  assert.match(Buffer.concat(frames).toString(), /30 100/);
});

test("published ports", async () => {
  const server = await sandbox.runCommand({
    cmd: "python3",
    args: ["-um", "http.server", "3000", "-d", "/tmp/new"],
    detached: true,
  });
  for await (const _ of server.logs()) break;
  const [{ url, port }] = sandbox.routes;
  assert.ok(port === 3000 && new URL(url).origin !== process.env.CORDON_URL);
  assert.match(await (await fetch(`${url}/run.sh`)).text(), /echo ran/);
  await sandbox.update({ ports: [3001] });
  assert.deepEqual(
    sandbox.routes.map((route) => route.port),
    [3001],
  );
  await assert.rejects(fetch(url));
});

test("network policy", async () => {
  assert.equal(sandbox.networkPolicy, "deny-all");
  assert.doesNotMatch(await sh(sandbox, STATUS_OF), /200/);
  const allow = {
    "api.lab.test": [{ transform: [{ headers: { authorization: "Bearer tenants-own" } }] }],
  };
  await sandbox.update({ networkPolicy: { allow } });
  assert.match(
    await sh(sandbox, "curl -s https://api.lab.test"),
    /\["authorization", "Bearer \*{11}"\]/,
  );
  assert.deepEqual(sandbox.networkPolicy.allow["api.lab.test"][0].transform, [
    { headers: { authorization: "<redacted>" } },
  ]);
  await assert.rejects(
    sandbox.updateNetworkPolicy(sandbox.networkPolicy),
    status(400, /read back/),
  );
  assert.match(await sh(sandbox, STATUS_OF), /200/);
});

test("extending the timeout, stopping, usage and automatic resume", async () => {
  const before = sandbox.expiresAt;
  await sandbox.extendTimeout(5000);
  assert.equal(sandbox.expiresAt - before, 5000);
  const { snapshot } = await sandbox.stop();
  assert.equal(sandbox.currentSnapshotId, snapshot.id);
  assert.equal(sandbox.status, "stopped");
  const { ingress, egress } = sandbox.networkTransfer;
  assert.ok(sandbox.activeCpuUsageMs > 0 && ingress > 500 && egress > 500);
  assert.deepEqual(
    [sandbox.totalActiveCpuDurationMs, sandbox.totalIngressBytes],
    [sandbox.activeCpuUsageMs, ingress],
  );
  assert.equal((await Sandbox.get({ ...cordon, name: "first", resume: false })).status, "stopped");
  assert.equal(await sh(sandbox, 'echo "$A" a/b/*'), "sandbox's a/b/é.bin");
  assert.deepEqual(
    (await sandbox.listSessions()).sessions.map((it) => it.status),
    ["running", "stopped"],
  );
});

test("forks, snapshots, lists and deleting", async () => {
  const fork = await Sandbox.fork({
    ...cordon,
    sourceSandbox: "first",
    name: "second",
    tags: { team: "y" },
  });
  assert.equal(
    await sh(fork, `rm -r a; echo forked >note; echo "$B"; ${STATUS_OF}`),
    "b\nHTTP/1.1 200",
  );
  const snapshot = await fork.snapshot({ expiration: 0 });
  assert.deepEqual(
    [fork.status, snapshot.expiresAt, snapshot.sizeBytes > 0],
    ["stopped", undefined, true],
  );
  const third = await Sandbox.create({
    ...cordon,
    name: "third",
    source: { type: "snapshot", snapshotId: snapshot.snapshotId },
  });
  assert.deepEqual([await sh(third, "ls"), await sh(sandbox, "ls")], ["empty\nnote", "a\nempty"]);

  const names = async (query) =>
    (await (await Sandbox.list({ ...cordon, limit: 1, ...query })).toArray()).map((it) => it.name);
  assert.deepEqual(await names({}), ["third", "second", "first"]);
  assert.deepEqual(await names({ sortBy: "name", sortOrder: "asc" }), ["first", "second", "third"]);
  assert.deepEqual(await names({ sortBy: "statusUpdatedAt", tags: { team: "y" } }), ["second"]);
  assert.deepEqual(await names({ sortBy: "name", namePrefix: "th" }), ["third"]);

  await assert.rejects(Sandbox.create({ ...cordon, name: "third" }), status(409));
  await fork.delete();
  await assert.rejects(Sandbox.get({ ...cordon, name: "second" }), status(404));
  assert.deepEqual(
    (await Snapshot.list(cordon)).snapshots.map((it) => it.id),
    [snapshot.snapshotId, sandbox.currentSnapshotId],
  );
  await (await Snapshot.get({ ...cordon, snapshotId: snapshot.snapshotId })).delete();
  assert.equal((await Snapshot.list(cordon)).snapshots.length, 1);
});

test("git and tarball sources", async () => {
  const source = {
    type: "git",
    url: "https://private.lab.test/git",
    username: "user",
    password: process.env.TOKEN,
    depth: 1,
    revision: process.env.COMMIT,
  };
  const cloned = await Sandbox.create({ ...cordon, source });
  assert.equal(
    await sh(cloned, "cd git; cat version; git remote get-url origin"),
    "oldhttps://private.lab.test/git",
  );
  assert.doesNotMatch(await sh(cloned, STATUS_OF), /200/);
  await cloned.delete();
  const unpacked = await Sandbox.create({
    ...cordon,
    source: { type: "tarball", url: "https://open.lab.test/files/source.tar.gz" },
  });
  assert.equal(await sh(unpacked, "cat app/version"), "new");
  await unpacked.delete();
});

test("drives", async () => {
  const drive = await Drive.getOrCreate({ ...cordon, name: "cache", maxSize: 100_000_000 });
  assert.equal(drive.maxSize, 96 << 20);
  const writer = await Sandbox.create({ ...cordon, mounts: { "/data": drive } });
  await sh(writer, "echo kept >/data/note");
  const again = await Drive.getOrCreate({ ...cordon, name: "cache" });
  assert.deepEqual([again.driveId, again.currentSandboxName], [drive.driveId, writer.name]);
  const mounts = { "/seen": drive.snapshot() };
  await assert.rejects(Sandbox.create({ ...cordon, mounts }), status(409, /one writer/));
  await assert.rejects(drive.delete(), status(409, /is using/));
  await assert.rejects(drive.fork({ name: "copy" }), status(400, /cannot be forked/));

  await writer.stop();
  await writer.update({ mounts });
  assert.deepEqual(writer.mounts, mounts);
  assert.match(await sh(writer, "cat /seen/note; touch /seen/note"), /^kept\n.*Read-only/);
  await writer.delete({ deleteOrphanSnapshots: true });

  const other = await Drive.getOrCreate({ ...cordon, name: "a-later-one" });
  const names = async (query) =>
    (await (await Drive.list({ ...cordon, limit: 1, ...query })).toArray()).map(({ name }) => name);
  assert.deepEqual(await names({ sortOrder: "asc" }), ["cache", "a-later-one"]);
  assert.deepEqual(await names({ sortBy: "name", sortOrder: "asc" }), ["a-later-one", "cache"]);
  assert.deepEqual(await names({ sortBy: "name", namePrefix: "ca" }), ["cache"]);
  await Promise.all([drive.delete(), other.delete()]);
  const successor = await Drive.getOrCreate({ ...cordon, name: "cache" });
  await assert.rejects(drive.delete(), status(404));
  await successor.delete();
});

test("a paused sandbox shows as stopped, and resuming wakes it", async () => {
  const paused = await Sandbox.create(cordon);
  await sh(paused, "echo kept >/dev/shm/memory");
  await (await CordonSandbox.connect(paused.name, { url: process.env.CORDON_URL })).pause();
  const seen = await Sandbox.get({ ...cordon, name: paused.name, resume: false });
  assert.equal(seen.status, "stopped");
  assert.equal(await sh(paused, "cat /dev/shm/memory"), "kept");
  await paused.delete();
});

test("what is not supported says so", async () => {
  await assert.rejects(Sandbox.create({ ...cordon, region: "sfo1" }), status(400, /only region/));
  await assert.rejects(
    Sandbox.create({ ...cordon, image: "vercel/sandbox/arch:latest" }),
    status(400, /of Vercel's images, there are universal/),
  );
});
