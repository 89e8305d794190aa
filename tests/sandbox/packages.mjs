// The Node package's Sandbox, here or on the server that $SERVER names. test_from_packages.py runs
// this both ways, inside the lab.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import fs from "node:fs";
import { Readable } from "node:stream";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createRunner, run, Sandbox } from "@cordon/sdk";

const where = process.env.SERVER ? { url: process.env.SERVER } : {};
const warnings = [];
process.on("warning", ({ code }) => warnings.push(code));
const sandbox = await Sandbox.create({ ...where, env: { A: "1", B: "2" }, lifetimeMs: 600_000 });
after(() => sandbox.close());

/** It leaves the output open. */
async function readUntil(output, wanted) {
  let text = "";
  while (!text.includes(wanted)) text += (await output.next()).value.text;
  return text;
}

const refused = (call, code, message = /./) =>
  assert.rejects(call, { code: `SANDBOX_${code}`, message });
const sh = (script, options) => sandbox.exec(["sh", "-c", script], options);
const script = async (source, options, more) =>
  (await run({ source, hostFunctions: { sandbox: sandbox.hostFunctions(options) }, ...more }))
    .value;

test("a command gets its words, input, folder, user and variables", async () => {
  const text = 'cat; echo "$1" $A $B $HOST_ONLY $PWD $USER; echo cordon: no >&2; exit 124';
  const result = await sandbox.exec(["sh", "-c", text, "sh", "--help $(id)"], {
    stdin: Uint8Array.of(0xff, 10),
    env: { B: "3" },
    cwd: "/etc",
    user: "root",
  });
  assert.deepEqual(result, {
    exitCode: 124,
    stdout: "\ufffd\n--help $(id) 1 3 /etc root\n",
    stderr: "cordon: no\n",
    timedOut: false,
    outOfMemory: false,
    truncated: false,
  });
  assert.equal(result.stdoutBytes[0], 0xff);
  await assert.rejects(sandbox.exec(["--help"]), { code: "SANDBOX_NOT_FOUND" });
});

test("a command that runs out of memory says so, and one that is killed does not", async () => {
  const hog = await sh("dd if=/dev/zero of=/dev/null count=1 ibs=300M obs=310M; exit $?");
  assert.deepEqual([hog.exitCode, hog.outOfMemory], [137, true]);
  const killed = await sh("kill -9 $$");
  assert.deepEqual([killed.exitCode, killed.outOfMemory], [137, false]);
});

test("a flood is cut, until the timeout ends it", async () => {
  const result = await sandbox.exec(["yes"], { maxOutputBytes: 4, timeoutMs: 300 });
  assert.deepEqual([result.timedOut, result.exitCode], [true, 124]);
  const cut = await sh("echo 12345; echo 123 >&2", { maxOutputBytes: 4 });
  assert.deepEqual(
    [cut.stdout, cut.stderr, cut.truncated, cut.stdoutTotalBytes],
    ["12\n[… 2 of 6 bytes are cut here …]\n5\n", "123\n", true, 6],
  );
  const { stderr } = await sh("printf a€€€€b >&2", { maxOutputBytes: 6 });
  assert.equal(stderr, "a\n[… 12 of 14 bytes are cut here …]\nb");
});

test("a file that is written over keeps its mode, unless one is given", async () => {
  const mode = async () => (await sh("stat -c %a tool")).stdout.trim();
  await sandbox.writeFile("tool", "");
  assert.equal(await mode(), "644");
  await sandbox.writeFile("tool", "", { mode: 0o750 });
  await sandbox.writeFile("tool", "echo one");
  await script(`await sandbox.writeFile("tool", "echo two")`);
  assert.deepEqual([await mode(), (await sh("./tool")).stdout], ["750", "two\n"]);
  await sandbox.writeFile("tool", "", { mode: 0o644 });
  assert.equal(await mode(), "644");
});

test("files and folders go in and out, whatever their names", async () => {
  const bytes = randomBytes(300_001);
  const name = `-a:b/${"é".repeat(100)}`;
  await sandbox.writeFile(name, bytes, { mode: 0o700 });
  assert.deepEqual(await sandbox.readFile(name), bytes);
  await sandbox.copyOut("-a:b", "-c:d");
  assert.equal(fs.statSync(`-c:d/${"é".repeat(100)}`).mode & 0o777, 0o700);
  fs.writeFileSync("-c:d/note", "héllo");
  await sandbox.copyIn("-c:d", "-e:f");
  assert.equal(await sandbox.readText("-e:f/note", { maxBytes: 6 }), "héllo");
  await assert.rejects(sandbox.readText("-e:f/note", { maxBytes: 5 }), {
    code: "SANDBOX_TOO_LARGE",
  });
});

test("a script works in the sandbox, within the application's limits", async () => {
  const source = `
    await sandbox.writeFile("s", "abc");
    const { stdout, truncated } = await sandbox.exec(["cat", "s", "-"], { stdin: "def" });
    const missing = await sandbox.readFile(input).catch((error) => error.code);
    const large = await sandbox.readFile("/etc/passwd").catch((error) => error.code);
    return [stdout, truncated, await sandbox.readFile("s", "bytes"), missing, large];`;
  const input = import.meta.filename;
  assert.deepEqual(await script(source, { maxOutputBytes: 5, maxFileBytes: 3 }, { input }), [
    "abc\n[… 1 of 6 bytes are cut here …]\nef",
    true,
    Uint8Array.of(97, 98, 99),
    "SANDBOX_NOT_FOUND",
    "SANDBOX_TOO_LARGE",
  ]);
});

test("a script cannot corrupt a file by taking it for text", async () => {
  const source = `
    const refusal = (error) => error.code + " " + error.message;
    await sandbox.writeFile("latin", Uint8Array.of(0x63, 0xe9));
    const read = await sandbox.readFile("latin").catch(refusal);
    const written = await sandbox.writeFile("latin", "😀"[0]).catch(refusal);
    const piped = await sandbox.exec(["tee", "latin"], { stdin: "😀"[1] }).catch(refusal);
    await sandbox.writeFile("latin", await sandbox.readFile("latin", "bytes"));
    await sandbox.writeFile("text", input);
    return [read, written, piped, await sandbox.readFile("text")];`;
  const input = "\ufeff😀\ufffd\0";
  const [read, written, piped, text] = await script(source, {}, { input });
  assert.match(read, /^SANDBOX_INVALID .*not UTF-8.*readFile\(path, "bytes"\)/);
  assert.match(written, /^SANDBOX_INVALID .*lone surrogate/);
  assert.deepEqual([piped, text], [written, input]);
  assert.deepEqual(await sandbox.readFile("latin"), Buffer.of(0x63, 0xe9));
});

test("a script's call waits for its approval", async () => {
  const runner = createRunner({ continuationSecret: "s".repeat(32) });
  const hostFunctions = { sandbox: sandbox.hostFunctions({ requireApproval: ["writeFile"] }) };
  const source = `await sandbox.writeFile("asked", "yes"); return await sandbox.readFile("asked")`;
  const { continuation, interruptions } = await runner.run({ source, hostFunctions });
  assert.deepEqual(interruptions[0].arguments, ["asked", "yes"]);
  await assert.rejects(sandbox.readFile("asked"), { code: "SANDBOX_NOT_FOUND" });
  const resolutions = [{ interruptionId: interruptions[0].id, decision: "approve" }];
  assert.equal((await runner.run({ hostFunctions, continuation, resolutions })).value, "yes");
});

test("aborting a run kills its command, even one that leaves its input unread", async () => {
  const controller = new AbortController();
  const source = `await sandbox.exec(["flock", "held", "sh", "-c", ": >began; sleep 999"],
                                     { stdin: "x".repeat(1e6) })`;
  const running = script(source, {}, { abortSignal: controller.signal });
  await sh("until [ -e began ]; do sleep 0.05; done");
  controller.abort();
  await assert.rejects(running, { code: "RUN_ABORTED" });
  assert.equal((await sandbox.exec(["flock", "-w", "60", "held", "true"])).exitCode, 0);
});

test("input and output flow together", async () => {
  const [stdin, pieces] = [randomBytes(3 << 20), []];
  const onOutput = ({ data }) => pieces.push(data);
  const result = await sandbox.exec(["cat"], { stdin, maxOutputBytes: 0, onOutput });
  assert.ok(Buffer.concat(pieces).equals(stdin));
  assert.deepEqual([result.stdout, result.stdoutTotalBytes], ["", stdin.length]);
  assert.equal((await sandbox.exec(["true"], { stdin })).exitCode, 0);
});

test("wrong options are refused", async () => {
  await refused(sh("true", { timeout: 1 }), "INVALID", /timeout/);
  await refused(sh("true", { timeoutMs: Number.NaN }), "INVALID", /timeoutMs/);
  await refused(sh("true", { maxOutputBytes: 2 ** 30 }), "INVALID", /maxOutputBytes/);
  await refused(sandbox.readFile("a", { limit: 1 }), "INVALID", /limit/);
  await refused(sandbox.writeFile("a", "", { mode: 0o4755 }), "INVALID", /mode/);
  await refused(sandbox.writeFile("a/", ""), "INVALID", /folder/);
  await refused(sandbox.stat("a\0b"), "INVALID", /NUL/);
  await refused(Sandbox.create({ ...where, cpu: 1 }), "INVALID", /cpu/);
});

test("a background command takes input, and is found again by its id", async () => {
  const words = ["sh", "-c", "printf '\\342\\202'; head -c 1 >&2; printf '\\254'; cat; exit 3"];
  const command = await sandbox.spawn(words, { stdin: true });
  const output = command.output();
  assert.equal((await output.next()).value.text, "");
  await command.write("!");
  await readUntil(output, "€");
  await output.return();

  const listed = (await sandbox.commands()).find(({ id }) => id === command.id);
  assert.deepEqual([listed.command, listed.exitCode], [words, undefined]);
  const again = sandbox.command(listed.id);
  await Promise.all([again.write("1"), again.write("2"), again.write("3"), again.closeStdin()]);
  const { exitCode, stdout, stderr } = await command.wait();
  assert.deepEqual([exitCode, stdout, stderr], [3, "€123", "!"]);
  assert.equal((await command.info()).exitCode, 3);
  await refused(command.write("late"), "REFUSED", /has ended/);
  await refused(sandbox.command(`${command.id}0`).kill(), "NOT_FOUND");
});

test("a signal reaches a command, and aborting a wait does not", async () => {
  const script = "trap 'echo caught' TERM; echo set; while :; do sleep 1 & wait; done";
  const command = await sandbox.spawn(["sh", "-c", script]);
  const output = command.output();
  await readUntil(output, "set");
  const abortSignal = AbortSignal.timeout(50);
  await assert.rejects(command.wait({ abortSignal }), { name: "TimeoutError" });
  await command.kill("SIGTERM");
  await readUntil(output, "caught");
  await output.return();
  await command.kill();
  assert.equal((await command.wait()).exitCode, 137);
});

test("output that was not kept is counted", async () => {
  const command = await sandbox.spawn(["sh", "-c", "head -c 6000000 /dev/zero; printf end"]);
  while ((await command.info()).exitCode === undefined) await sleep(50);
  const { stdout, truncated, stdoutTotalBytes } = await command.wait();
  assert.deepEqual([truncated, stdoutTotalBytes], [true, 6000003]);
  assert.ok(stdout.endsWith("\0end") && stdout.includes("of 6000003 bytes are cut"));
});

test("a terminal has a shell and a size", async () => {
  const terminal = await sandbox.openTerminal({ rows: 30, columns: 100 });
  const output = terminal.output();
  await terminal.write("echo $TERM $(stty size)\n");
  await readUntil(output, "xterm-256color 30 100");
  await terminal.resize({ rows: 40, columns: 120 });
  await terminal.write("stty size; exit 7\n");
  await readUntil(output, "40 120");
  await output.return();
  assert.equal((await terminal.wait()).exitCode, 7);
});

test("files go as streams, and one that breaks off replaces nothing", async () => {
  const pieces = [randomBytes(1 << 20), "é", randomBytes(1 << 20)];
  const whole = Buffer.concat(pieces.map((piece) => Buffer.from(piece)));
  await sandbox.writeFile("stream", Readable.from(pieces));
  const digest = createHash("md5").update(whole).digest("hex");
  assert.equal((await sh("md5sum <stream")).stdout, `${digest}  -\n`);

  async function* failing() {
    yield "half";
    throw new RangeError("the source has failed");
  }
  async function* endless() {
    for (;;) yield new Uint8Array(65536);
  }
  await assert.rejects(sandbox.writeFile("stream", failing()), RangeError);
  await refused(sandbox.writeFile("/etc", endless()), "REFUSED", /Is a directory/);
  const read = await Readable.from(sandbox.readStream("stream")).toArray();
  assert.ok(read.length > 1 && Buffer.concat(read).equals(whole));
});

test("stat, listDir, rename and remove", async () => {
  const odd = "a &b=c+%20?#\né";
  await sandbox.mkdir("tree/sub/deep");
  await sandbox.writeFile(`tree/${odd}`, "12345", { mode: 0o600 });
  await sh("ln -s sub tree/link");
  const [file, link, sub] = await sandbox.listDir("tree");
  assert.deepEqual(file, await sandbox.stat(`tree/${odd}`));
  assert.deepEqual([file.name, file.type, file.sizeBytes, file.mode], [odd, "file", 5, 0o600]);
  assert.deepEqual([link.type, link.target, sub.type], ["symlink", "sub", "directory"]);
  await sandbox.rename(`tree/${odd}`, "tree/sub/moved");
  assert.equal(await sandbox.readText("tree/sub/moved"), "12345");
  await refused(sandbox.remove("tree"), "REFUSED", /not empty/);
  await sandbox.remove("tree", { recursive: true });
  await refused(sandbox.listDir("tree/\x1b"), "NOT_FOUND", /\\u\{1b\}: No such file/);
});

test("a watcher hears of changes until it is closed", async () => {
  await refused(sandbox.watch("watched"), "NOT_FOUND");
  await sandbox.mkdir("watched/sub");
  const watcher = await sandbox.watch("watched", { recursive: true });
  await sandbox.writeFile("watched/sub/file", "");
  await sh("echo >>watched/sub/file; rm watched/sub/file");
  const seen = [];
  for await (const { type, path } of watcher) {
    seen.push(`${type} ${path}`);
    if (type === "removed") await watcher.close();
  }
  assert.deepEqual(seen, ["created sub/file", "modified sub/file", "removed sub/file"]);
});

test("a copy follows no link that a guest has made", async () => {
  fs.mkdirSync("private");
  fs.writeFileSync("private/secret", "secret");
  await sh(`mkdir bait; ln -s ${process.cwd()}/private bait/link; : >bait/file`);
  await sandbox.copyOut("bait", "bait");
  await refused(sandbox.copyIn("bait/link/secret", "stolen"), "FAILED", /guest made/);
  await refused(sandbox.copyOut("bait/file", "bait/link/planted"), "FAILED", /guest made/);
  await refused(sandbox.copyOut("stream", "small", { maxBytes: 9999 }), "TOO_LARGE");
  await refused(sandbox.copyOut("stolen", "stolen"), "REFUSED", /No such file/);
  assert.deepEqual(fs.readdirSync("private"), ["secret"]);
});

test("a published port has an address", async () => {
  await refused(sandbox.url(3000), "INVALID");
  await sandbox.update({ ports: [3000] });
  const script = String.raw`use IO::Socket::INET; $| = 1;
    $server = IO::Socket::INET->new(LocalPort => 3000, Listen => 1);
    print "ready"; $client = $server->accept; while (<$client> ne "\r\n") {}
    print $client "HTTP/1.0 200 OK\r\n\r\nhello";`;
  for await (const _ of (await sandbox.spawn(["perl", "-e", script])).output()) break;
  assert.equal(await (await fetch(await sandbox.url(3000))).text(), "hello");
  await sandbox.update({ ports: [] });
});

test("a new policy holds requests for a decision", async () => {
  const ask = (path) => {
    const request = `GET ${path} HTTP/1.1\\r\\nHost: open.lab.test\\r\\n\\r\\n`;
    const script = `exec 3<>/dev/tcp/open.lab.test/80 && printf '${request}' >&3 && head -1 <&3`;
    return sandbox.exec(["bash", "-c", script]).then(({ stdout }) => stdout.split(" ")[1]);
  };
  assert.equal(await ask("/blocked"), undefined);
  // Under a tenant's ceiling, the lab's ranges are the operator's to list.
  const ranges = where.url ? {} : { privateRanges: ["10.77.0.0/16", "fd77::/16"] };
  await sandbox.update({ policy: { allow: { "open.lab.test": [{ approval: true }] }, ...ranges } });
  const answers = Promise.all([ask("/approved"), ask("/denied")]);

  const key = process.env.APPROVER_KEY;
  const decider = await Sandbox.connect(sandbox.name, { ...where, key });
  let count = 0;
  for await (const { id, url } of sandbox.watchHeldRequests()) {
    assert.ok((await sandbox.heldRequests()).some((each) => each.id === id));
    if (where.url) await refused(sandbox.approve(id), "FORBIDDEN");
    await (url.endsWith("/approved") ? decider.approve(id) : decider.deny(id, { note: "no" }));
    if (++count === 2) break;
  }
  await decider.close();
  assert.deepEqual([await answers, await sandbox.heldRequests()], [["200", "403"], []]);
});

test("waits outlast a pause, and do not end it", async () => {
  const count = "i=0; until [ -e stop ]; do i=$((i+1)); echo $i; echo -$i >&2; sleep 0.01; done";
  const stdin = randomBytes(3 << 20);
  const background = await sandbox.spawn(["sh", "-c", count]);
  const waits = [background.wait()];
  await new Promise((onOutput) => waits.push(sh(`${count}; md5sum >sum`, { stdin, onOutput })));
  for (const wake of [() => sandbox.resume(), () => sandbox.stat(".")]) {
    assert.equal((await sandbox.pause()).status, "paused");
    assert.equal(await Promise.race([...waits, sleep(500)]), undefined);
    assert.equal((await sandbox.info()).status, "paused");
    await wake();
  }
  await sandbox.writeFile("stop", "");
  for (const { stdout, stderr } of await Promise.all(waits)) {
    const lines = stdout.trimEnd().split("\n");
    assert.equal(stdout, lines.map((_, index) => `${index + 1}\n`).join(""));
    assert.equal(stderr, lines.map((line) => `-${line}\n`).join(""));
  }
  const digest = createHash("md5").update(stdin).digest("hex");
  assert.deepEqual(
    [await sandbox.readText("sum"), sandbox.memoryLoss],
    [`${digest}  -\n`, undefined],
  );
});

test("a fork and a snapshot have the processes, unless only files are wanted", async () => {
  const { id } = await sandbox.spawn(["sh", "-c", "read word; echo $word $A"], { stdin: true });
  const snapshot = await sandbox.snapshot();
  assert.deepEqual(await Sandbox.listSnapshots(where), [{ ...snapshot, hasMemory: true }]);
  const restore = () => Sandbox.create({ ...where, snapshot: snapshot.id });
  for (const make of [() => sandbox.fork(), restore]) {
    const child = await make();
    await child.command(id).write(`${child.name}\n`);
    assert.equal((await child.command(id).wait()).stdout, `${child.name} 1\n`);
    await child.close();
  }
  assert.equal((await sandbox.command(id).info()).exitCode, undefined);
  await sandbox.command(id).kill();
  await Sandbox.removeSnapshot(snapshot.id, where);

  await (await sandbox.fork({ name: "lasting", filesOnly: true })).close();
  const names = (await Sandbox.list(where)).map(({ name }) => name);
  assert.deepEqual(names, where.url ? [sandbox.name, "lasting"] : ["lasting"]);
  await refused(sandbox.fork({ name: "lasting" }), "EXISTS");
  const again = await Sandbox.connect("lasting", where);
  assert.deepEqual(await again.commands(), []);
  assert.equal((await again.stop()).status, "stopped");
  await again.resume();
  assert.equal(await again.readText("sum"), await sandbox.readText("sum"));
  await again.destroy();
});

test("a watch reports a pause, and a lifetime can be extended", async () => {
  const watcher = await sandbox.watch("watched");
  await sandbox.pause();
  const { expiresAtMs } = await sandbox.resume();
  assert.equal((await sandbox.extend(1000)).expiresAtMs, expiresAtMs + 1000);
  const seen = [];
  for await (const { type } of watcher) {
    if (seen.push(type) === 2) break;
    await sandbox.mkdir("watched/later");
  }
  assert.deepEqual(seen, ["missed", "created"]);
});

test("calls under way wake a sandbox that pauses by itself", async (t) => {
  const short = await Sandbox.create({ ...where, name: "short", lifetimeMs: 1000 });
  t.after(() => short.destroy());
  assert.equal((await short.exec(["sh", "-c", "echo 1; sleep 1.2; echo 2"])).stdout, "1\n2\n");
  const command = await short.spawn(["sh", "-c", "sleep 1.2; wc -c; sleep 1.2"], { stdin: true });
  await command.write(new Uint8Array(3 << 20));
  await command.closeStdin();
  assert.equal(Number((await command.wait()).stdout), 3 << 20);
  await short.update({ lifetimeMs: 600_000, idleMs: 300, autoPause: false });
  await short.pause();
  assert.equal((await command.wait()).exitCode, 0);
  while ((await short.info()).status === "running") await sleep(50);
  assert.equal((await short.info()).status, "stopped");
});

test("a silent server fails a wait", async (t) => {
  const command = await sandbox.spawn(["sh", "-c", "sleep 999"]);
  // Its seconds pass so fast that no heartbeat comes in time.
  const every = setInterval;
  t.mock.method(globalThis, "setInterval", (tick) => every(tick, 1));
  await refused(command.wait(), "FAILED", /sent nothing/);
  await command.kill();
});

test("a volume outlives its sandboxes", async () => {
  await Sandbox.createVolume("data", { ...where, sizeBytes: 64 << 20 });
  const writer = await Sandbox.create({ ...where, volumes: { "/data": "data" } });
  await writer.writeFile("/data/note", "kept");
  const volumes = { "/seen": { name: "data", readOnly: true } };
  await refused(Sandbox.create({ ...where, volumes }), "REFUSED", /one writer/);
  await writer.close();
  const reader = await Sandbox.create({ ...where, volumes });
  assert.deepEqual(
    [(await reader.info()).volumes, await reader.readText("/seen/note")],
    [volumes, "kept"],
  );
  await reader.close();
  assert.equal((await Sandbox.listVolumes(where))[0].sizeBytes, 64 << 20);
  await Sandbox.removeVolume("data", where);
  await refused(Sandbox.removeVolume("data", where), "NOT_FOUND");
});

test("disposal ends what is under way, and leaves no disk", async () => {
  const ended = assert.rejects(sh("echo out; echo err >&2; : >said; sleep 999"), {
    code: "SANDBOX_ENDED",
    stdout: "out\n",
    stderr: "err\n",
  });
  await sh("until [ -e said ]; do sleep 0.05; done");
  await sandbox[Symbol.asyncDispose]();
  await refused(Sandbox.connect(sandbox.name, where), "NOT_FOUND");
  if (!where.url) assert.deepEqual(fs.readdirSync(`${process.env.CORDON_HOME}/disks`), []);
  await ended;
  await assert.rejects(sandbox.readFile("s"), { code: "SANDBOX_ENDED" });
  assert.deepEqual([sandbox.emulated, warnings], [true, ["CORDON_EMULATION"]]);
});
