import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { getHostFunctionContext, run, Store } from "@cordon/sdk";

export const SECRET = "a secret for tests that is long enough";
export const SDK = import.meta.resolve("@cordon/sdk");

export async function value(source, t, options) {
  return (await run({ source, hostFunctions: t && { t }, ...options })).value;
}

/** Why the outcome of the script's one waiting call is unknown. */
export async function causeOfLoss(source, t) {
  const { interruptions } = await run({ source, hostFunctions: { t } });
  assert.deepEqual(
    interruptions?.map(({ kind }) => kind),
    ["unknown-outcome"],
  );
  return interruptions[0].payload.cause;
}

/** Interrupts once, and then gives its resolution. */
export function ask(question) {
  const context = getHostFunctionContext();
  return context.resume ? context.resume.resolution : context.interrupt(question);
}

export const answerAll = ({ continuation, interruptions }, answer) => ({
  continuation,
  resolutions: interruptions.map(({ id }) => ({ interruptionId: id, value: answer })),
});

export function deferred() {
  const made = {};
  made.promise = new Promise((resolve) => {
    made.resolve = resolve;
  });
  return made;
}

export const never = () => new Promise(() => {});

export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), "cordon-test-"));
  process.once("exit", () => rmSync(folder, { recursive: true }));
  return folder;
}

// No test may touch the real state folder.
process.env.CORDON_HOME = join(temporaryFolder(), "home");

export function temporaryStore(test, options) {
  const store = new Store(join(temporaryFolder(), "runs.db"), options);
  test.after(() => store.close());
  return store;
}

/** Runs a module in a new Node, with the package as `sdk`. */
export function inChild(code) {
  const module = `import * as sdk from ${JSON.stringify(SDK)}; ${code}`;
  return promisify(execFile)(process.execPath, ["--input-type=module", "-e", module], {
    timeout: 60_000,
  });
}
