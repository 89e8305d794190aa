// This side of src/cli/sandbox/piped.h, where the command checks every member of a request.
import type { ChildProcessByStdio } from "node:child_process";
import type { Readable, Writable } from "node:stream";
import { childProcess } from "../native.js";
import { SandboxError } from "./error.js";
import type { SandboxErrorCode } from "./types.js";

const VERSION = 1;
const HOW_TO_INSTALL =
  "Sandboxes need the cordon command. In a clone of Cordon's repository, run " +
  "`make && sudo make install`. If it is not on PATH, name it in CORDON_PROGRAM.";

export type Child = ChildProcessByStdio<Writable, Readable, null>;

export interface Launcher {
  program: string;
  env: NodeJS.ProcessEnv;
}

interface Head {
  bytes: number;
  stdoutBytes?: number;
  error?: { code: SandboxErrorCode; message: string };
}

// JSON would make these null, which stands for the default.
function keepWrongNumber(_key: string, value: unknown): unknown {
  return typeof value === "number" && !Number.isFinite(value) ? String(value) : value;
}

/** Its own session keeps it from the terminal, and from the terminal's Ctrl-C. */
export function start({ program, env }: Launcher, action: string, request: object): Child {
  const body = Buffer.from(JSON.stringify(request, keepWrongNumber));
  const header = Buffer.of(VERSION, 0, 0, 0, 0);
  header.writeUInt32LE(body.length, 1);
  const child = childProcess().spawn(program, ["sandbox", action], {
    env,
    detached: true,
    stdio: ["pipe", "pipe", "inherit"],
  });
  // A command need not read all of its input. Any real failure shows in the reply.
  child.stdin?.on("error", () => {}).write(Buffer.concat([header, body]));
  return child;
}

function readReply(child: Child): Promise<[Head, Buffer]> {
  return new Promise((resolve, reject) => {
    let chunks: Buffer[] = [];
    let length = 0;
    let head: Head | undefined;
    const refuse = (problem: string, code: SandboxErrorCode) =>
      reject(new SandboxError(`${child.spawnfile} ${problem}`, code));
    child.on("error", ({ code }: NodeJS.ErrnoException) => {
      if (code !== "ENOENT" && code !== "EACCES") refuse(`failed: ${code}.`, "SANDBOX_FAILED");
      else refuse(`cannot be run (${code}). ${HOW_TO_INSTALL}`, "SANDBOX_UNAVAILABLE");
    });
    child.on("close", (code, signal) => {
      // This is how it refuses a command that it does not have.
      if (code === 2) refuse(`is too old. ${HOW_TO_INSTALL}`, "SANDBOX_UNAVAILABLE");
      else refuse(`ended (${signal ?? code}) without a reply. See its stderr.`, "SANDBOX_FAILED");
    });
    child.stdout?.on("data", (chunk: Buffer) => {
      const end = head ? -1 : chunk.indexOf("\n");
      if (end >= 0) {
        try {
          head = JSON.parse(Buffer.concat([...chunks, chunk.subarray(0, end)]).toString());
        } catch {
          refuse(`is not Cordon. ${HOW_TO_INSTALL}`, "SANDBOX_UNAVAILABLE");
        }
        [chunks, length] = [[], 0];
      }
      chunks.push(chunk.subarray(end + 1));
      length += chunk.length - end - 1;
      if (length === head?.bytes) resolve([head, Buffer.concat(chunks.splice(0))]);
    });
  });
}

/** An abort kills the child, and whatever that was doing ends with it. */
export async function reply<HEAD>(child: Child, signal?: AbortSignal): Promise<[HEAD, Buffer]> {
  const kill = () => child.kill("SIGKILL");
  // A signal of its own, because Node warns of a leak when more than ten calls listen to one.
  const own = signal && AbortSignal.any([signal]);
  own?.addEventListener("abort", kill);
  try {
    const [head, bytes] = await readReply(child);
    if (head.error) {
      const stdout = bytes.toString("utf8", 0, head.stdoutBytes);
      const stderr = bytes.toString("utf8", head.stdoutBytes);
      throw new SandboxError(head.error.message, head.error.code, stdout, stderr);
    }
    return [head as HEAD, bytes];
  } finally {
    own?.removeEventListener("abort", kill);
    signal?.throwIfAborted();
  }
}
