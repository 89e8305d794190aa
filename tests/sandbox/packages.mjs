// The Node package on one real guest. test_from_packages.py runs this.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { after, test } from "node:test";
import { createRunner, run, Sandbox } from "@cordon/sdk";

const warnings = [];
process.on("warning", ({ code }) => warnings.push(code));
process.env.HOST_ONLY = "private";
const sandbox = await Sandbox.create({ env: { A: "1", B: "2" } });
after(() => sandbox.close());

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

test("disposal ends what is under way, and leaves no disk", async () => {
  const disks = () => fs.readdirSync(`${process.env.CORDON_HOME}/disks`).length;
  const refused = assert.rejects(sh("echo out; echo err >&2; : >said; sleep 999"), {
    code: "SANDBOX_ENDED",
    stdout: "out\n",
    stderr: "err\n",
  });
  await sh("until [ -e said ]; do sleep 0.05; done");
  assert.equal(disks(), 1);
  await sandbox[Symbol.asyncDispose]();
  assert.equal(disks(), 0);
  await refused;
  await assert.rejects(sandbox.readFile("s"), { code: "SANDBOX_ENDED" });
  assert.deepEqual([sandbox.emulated, warnings], [true, ["CORDON_EMULATION"]]);
});
