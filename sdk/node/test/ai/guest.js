// executeCode() on real guests. tests/sandbox/test_ai_sdk.py runs it, beside the example.
import assert from "node:assert/strict";
import { Sandbox } from "@cordon/sdk";
import { executeCode } from "@cordon/sdk/ai";

const execute = (tool, language, code, abortSignal) =>
  tool.execute({ language, code }, { abortSignal });

const sandbox = await Sandbox.create();
const shared = executeCode({ sandbox, maxOutputChars: 12 });
assert.deepEqual(
  await execute(shared, "shell", "cat\necho kept >f; seq 9999; echo 'o  k' >&2; exit 3"),
  {
    exitCode: 3,
    stdout: "1\n2\n3\n\n[… 48876 characters cut …]\n\n9999\n",
    stderr: "o  k\n",
  },
);
const code = `import { log } from "node:console";
  log(await require("fs/promises").readFile("f", "utf8"))`;
assert.deepEqual(await execute(shared, "node", code), {
  exitCode: 0,
  stdout: "kept\n\n",
  stderr: "",
});
const flood = await execute(shared, "shell", "echo start; head -c 17M /dev/zero; echo error");
assert.equal(flood.stdout, `start\n\n[… ${17 << 20} bytes cut …]\nerror\n`);
const killed = `process.stdout.write("x".repeat(3e6) + "at end"); process.kill(process.pid, 9)`;
assert.equal(
  (await execute(shared, "node", killed)).stdout,
  "xxxxxx\n[… 2999994 characters cut …]\nat end",
);
const late = await execute(executeCode({ sandbox, timeoutMs: 200 }), "shell", "sleep 99");
assert.deepEqual([late.exitCode, late.timedOut], [124, true]);
await assert.rejects(execute(shared, "shell", "sleep 99", AbortSignal.timeout(200)), {
  name: "TimeoutError",
});
await sandbox.close();

// The gateway answers this lookup itself, so nothing leaves the machine.
const allowed = executeCode({ allow: ["api.lab.test"] });
assert.equal((await execute(allowed, "shell", "getent ahostsv4 api.lab.test")).exitCode, 0);
console.log("done");
