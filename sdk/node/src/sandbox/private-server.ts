// This side of src/server/private_server.h.
import type { ChildProcessByStdio } from "node:child_process";
import type { Socket } from "node:net";
import type { Readable, Writable } from "node:stream";
import { builtIn } from "../native.js";
import { SandboxError } from "./error.js";
import type { SandboxErrorCode } from "./types.js";

const HOW_TO_INSTALL =
  "Sandboxes need the cordon command. In a clone of Cordon's repository, run " +
  "`make && sudo make install`. If it is not on PATH, name it in CORDON_PROGRAM.";

type Child = ChildProcessByStdio<Writable, Readable, null>;

export interface Launcher {
  program: string;
  env: NodeJS.ProcessEnv;
}

function readSocketPath(child: Child): Promise<string> {
  return new Promise((resolve, reject) => {
    const refuse = (problem: string, code: SandboxErrorCode) =>
      reject(new SandboxError(`${child.spawnfile} ${problem}`, code));
    child.on("error", ({ code }: NodeJS.ErrnoException) => {
      if (code !== "ENOENT" && code !== "EACCES") refuse(`failed: ${code}.`, "SANDBOX_FAILED");
      else refuse(`cannot be run (${code}). ${HOW_TO_INSTALL}`, "SANDBOX_UNAVAILABLE");
    });
    child.on("close", (code, signal) => {
      // This is how it refuses an option that it does not have.
      if (code === 2) refuse(`is too old. ${HOW_TO_INSTALL}`, "SANDBOX_UNAVAILABLE");
      else refuse(`ended (${signal ?? code}) without a reply. See its stderr.`, "SANDBOX_FAILED");
    });
    let text = "";
    child.stdout?.on("data", (chunk: Buffer) => {
      text += chunk;
      if (!text.includes("\n")) return;
      try {
        resolve(JSON.parse(text).socket.toString());
      } catch {
        refuse(`is not Cordon. ${HOW_TO_INSTALL}`, "SANDBOX_UNAVAILABLE");
      }
    });
  });
}

/** It ends with `close()` or with this process, and takes its temporary sandboxes along. */
export class PrivateServer {
  readonly #child: Child;
  readonly #ended: Promise<unknown>;

  private constructor(
    child: Child,
    readonly socketPath: string,
  ) {
    this.#child = child;
    this.#ended = new Promise((done) => (this.hasEnded ? done(0) : child.on("exit", done)));
    for (const handle of [child, child.stdin, child.stdout]) (handle as Socket).unref();
  }

  static async start({ program, env }: Launcher, signal?: AbortSignal): Promise<PrivateServer> {
    // Its own session keeps it from the terminal, and from the terminal's Ctrl-C.
    const child = builtIn("node:child_process").spawn(program, ["serve", "--private"], {
      env,
      detached: true,
      stdio: ["pipe", "pipe", "inherit"],
    });
    child.stdin?.on("error", () => {});
    const kill = () => child.kill("SIGKILL");
    // A signal of its own, because Node warns of a leak when more than ten calls listen to one.
    const own = signal && AbortSignal.any([signal]);
    own?.addEventListener("abort", kill);
    try {
      return new PrivateServer(child, await readSocketPath(child));
    } catch (error) {
      kill();
      signal?.throwIfAborted();
      throw error;
    } finally {
      own?.removeEventListener("abort", kill);
    }
  }

  get hasEnded(): boolean {
    return this.#child.exitCode !== null || this.#child.signalCode !== null;
  }

  async close(): Promise<void> {
    this.#child.ref();
    this.#child.stdin.end();
    await this.#ended;
  }
}
