// A sandbox, as a script gets it. Every argument here is hostile, and none names anything on the host.
import { isUtf8 } from "node:buffer";
import { getHostFunctionContext } from "../context.js";
import { OutcomeUnknownError, RunError } from "../errors.js";
import { checkPositive } from "../limits.js";
import { requireApproval } from "../marks.js";
import type { HostFunctionGroup } from "../types.js";
import { SandboxError } from "./error.js";
import type { Sandbox } from "./sandbox.js";
import type { SandboxFunctionName, SandboxFunctionOptions } from "./types.js";

type Group = Record<SandboxFunctionName, HostFunctionGroup[string]>;

function check(isRight: boolean, problem: string): asserts isRight {
  if (!isRight) throw new RunError(problem, "SANDBOX_INVALID");
}

function isText(value: unknown): value is string {
  return typeof value === "string";
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

function isData(value: unknown): value is string | Uint8Array {
  return isText(value) || value instanceof Uint8Array;
}

function isCommand(value: unknown): value is string[] {
  // Unlike every(), this stops at the first hole, of which a script can send billions.
  return Array.isArray(value) && value.findIndex((word) => !isText(word)) < 0;
}

function isEnvironment(value: unknown): value is Record<string, string> {
  return isRecord(value) && Object.values(value).every(isText);
}

/** Cordon's own failures can name the host's paths, so the script is not told their words. */
function tellScript(error: unknown): never {
  if (!(error instanceof SandboxError)) throw error;
  if (error.code === "SANDBOX_UNAVAILABLE") throw error;
  // The host can fail after the guest has done the work.
  if (error.code === "SANDBOX_FAILED") throw new OutcomeUnknownError(error.message);
  const message = error.code === "SANDBOX_ENDED" ? "The sandbox has ended." : error.message;
  throw Object.assign(new RunError(message, error.code), { cause: error });
}

function markApprovals(group: Group, wanted: boolean | readonly SandboxFunctionName[]): Group {
  const all = Object.keys(group) as SandboxFunctionName[];
  const names = wanted === true ? all : wanted === false ? [] : wanted;
  if (!Array.isArray(names) || !names.every((name) => all.includes(name))) {
    throw new TypeError(`requireApproval must be a boolean, or a list from ${all.join(", ")}.`);
  }
  for (const name of all) if (names.includes(name)) group[name] = requireApproval(group[name]);
  return group;
}

export function functionsOf(sandbox: Sandbox, options: SandboxFunctionOptions): Group {
  const {
    requireApproval: wanted = false,
    timeoutMs: maxTimeoutMs = 300_000,
    maxOutputBytes = 256 << 10,
    maxFileBytes = 512 << 10,
    ...unknown
  } = options;
  // A misspelt requireApproval must not pass for none.
  for (const key of Object.keys(unknown)) throw new TypeError(`Unknown option: ${key}`);
  checkPositive("timeoutMs", maxTimeoutMs);
  checkPositive("maxOutputBytes", maxOutputBytes);
  checkPositive("maxFileBytes", maxFileBytes);

  async function exec(command: unknown, given: unknown = {}) {
    check(isCommand(command), 'The command must be an array of strings, like ["sh", "-c", "ls"].');
    check(isRecord(given), "The options must be an object.");
    const { stdin = "", cwd = "", env = {}, timeoutMs = maxTimeoutMs, ...rest } = given;
    check(!Object.keys(rest).length, "The only options are stdin, cwd, env and timeoutMs.");
    check(isData(stdin), "stdin must be a string or a Uint8Array.");
    check(isText(cwd), "cwd must be a string.");
    check(isEnvironment(env), "env must be an object of strings.");
    check(
      typeof timeoutMs === "number" && timeoutMs <= maxTimeoutMs,
      `timeoutMs must be a number up to ${maxTimeoutMs}.`,
    );
    const { abortSignal } = getHostFunctionContext();
    const settings = { stdin, cwd, env, timeoutMs, maxOutputBytes, abortSignal };
    return { ...(await sandbox.exec(command, settings).catch(tellScript)) };
  }

  async function readFile(path: unknown, encoding: unknown = "utf8") {
    check(isText(path), "The path must be a string.");
    check(encoding === "utf8" || encoding === "bytes", 'The encoding must be "utf8" or "bytes".');
    const { abortSignal } = getHostFunctionContext();
    const settings = { maxBytes: maxFileBytes, abortSignal };
    const bytes = await sandbox.readFile(path, settings).catch(tellScript);
    if (encoding === "bytes") return bytes;
    // A script that wrote U+FFFD back would corrupt the file.
    check(isUtf8(bytes), 'The file is not UTF-8 text. Read it with readFile(path, "bytes").');
    return Buffer.from(bytes).toString();
  }

  async function writeFile(path: unknown, data: unknown) {
    check(isText(path), "The path must be a string.");
    check(isData(data), "The data must be a string or a Uint8Array.");
    if (Buffer.byteLength(data) > maxFileBytes) {
      throw new RunError(`The file is larger than ${maxFileBytes} bytes.`, "SANDBOX_TOO_LARGE");
    }
    const { abortSignal } = getHostFunctionContext();
    await sandbox.writeFile(path, data, { abortSignal }).catch(tellScript);
  }

  return markApprovals({ exec, readFile, writeFile }, wanted);
}
