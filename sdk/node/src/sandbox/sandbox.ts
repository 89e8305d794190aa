/// <reference lib="esnext.disposable" preserve="true" />
import type { Socket } from "node:net";
import { resolve } from "node:path";
import type { HostFunctionGroup } from "../types.js";
import { SandboxError } from "./error.js";
import { functionsOf } from "./functions.js";
import { type Child, type Launcher, reply, start } from "./pipe.js";
import type {
  SandboxCallOptions,
  SandboxExecOptions,
  SandboxExecResult,
  SandboxFunctionName,
  SandboxFunctionOptions,
  SandboxOptions,
  SandboxReadOptions,
  SandboxWriteOptions,
} from "./types.js";

interface Held {
  machine: string;
  home: string;
  emulation?: string;
}

interface Ending {
  exitCode: number;
  stdoutBytes: number;
  stdoutTotalBytes?: number;
  stderrTotalBytes?: number;
  timedOut?: true;
  outOfMemory?: true;
  truncated?: true;
}

// With the u flag, the halves of a pair do not match.
const LONE_SURROGATE = /\p{Surrogate}/u;

let hasWarned = false;

function warnOfEmulation(reason: string): void {
  if (hasWarned) return;
  hasWarned = true;
  process.emitWarning(
    `Sandboxes use software emulation, which is slow and no security boundary (${reason}).`,
    { code: "CORDON_EMULATION" },
  );
}

/** A microVM on this machine. It and its files end with `close()`, or else with this process. */
export class Sandbox implements AsyncDisposable {
  /** It has no hardware virtualisation, and so is no security boundary. */
  readonly emulated: boolean;
  readonly #holder: Child;
  readonly #ended: Promise<unknown>;
  readonly #launcher: Launcher;
  readonly #machine: string;
  readonly #env: Record<string, string>;
  #isClosed = false;

  private constructor(holder: Child, launcher: Launcher, held: Held, env: Record<string, string>) {
    this.emulated = held.emulation !== undefined;
    this.#holder = holder;
    const hasEnded = holder.exitCode !== null || holder.signalCode !== null;
    this.#ended = new Promise((done) => (hasEnded ? done(0) : holder.on("exit", done)));
    this.#launcher = { ...launcher, env: { ...launcher.env, CORDON_HOME: held.home } };
    this.#machine = held.machine;
    this.#env = env;
    for (const handle of [holder, holder.stdin, holder.stdout]) (handle as Socket).unref();
  }

  static async create(options: SandboxOptions = {}): Promise<Sandbox> {
    const { program = process.env.CORDON_PROGRAM || "cordon", abortSignal, ...settings } = options;
    abortSignal?.throwIfAborted();
    const launcher = {
      program: program.includes("/") ? resolve(program) : program,
      env: { ...process.env },
    };
    const env = { ...settings.env };
    const holder = start(launcher, "hold", settings);
    const [held] = await reply<Held>(holder, abortSignal).catch((error) => {
      holder.stdin?.end();
      throw error;
    });
    if (held.emulation !== undefined) warnOfEmulation(held.emulation);
    return new Sandbox(holder, launcher, held, env);
  }

  /** Runs a program with its arguments. No shell reads them, unless the program is one. */
  async exec(
    command: readonly string[],
    options: SandboxExecOptions = {},
  ): Promise<SandboxExecResult> {
    if (!Array.isArray(command)) {
      throw new SandboxError(
        'The command must be an array, such as ["sh", "-c", "ls | wc -l"].',
        "SANDBOX_INVALID",
      );
    }
    const { stdin, env, ...rest } = options;
    const request = { ...rest, command, env: { ...this.#env, ...env } };
    const [ending, bytes] = await this.#call<Ending>("exec", request, stdin);
    const stdout = bytes.subarray(0, ending.stdoutBytes);
    const stderr = bytes.subarray(ending.stdoutBytes);
    const result = {
      exitCode: ending.exitCode,
      stdout: stdout.toString(),
      stderr: stderr.toString(),
      timedOut: ending.timedOut ?? false,
      outOfMemory: ending.outOfMemory ?? false,
      truncated: ending.truncated ?? false,
    };
    return Object.defineProperties(result, {
      stdoutBytes: { value: stdout },
      stderrBytes: { value: stderr },
      stdoutTotalBytes: { value: ending.stdoutTotalBytes ?? stdout.length },
      stderrTotalBytes: { value: ending.stderrTotalBytes ?? stderr.length },
    }) as SandboxExecResult;
  }

  async readFile(path: string, options: SandboxReadOptions = {}): Promise<Uint8Array> {
    return (await this.#call("readFile", { ...options, path }))[1];
  }

  /** As UTF-8, in which a stray byte becomes U+FFFD. */
  async readText(path: string, options: SandboxReadOptions = {}): Promise<string> {
    return (await this.#call("readFile", { ...options, path }))[1].toString();
  }

  /** Creates missing folders, and replaces a file only once its successor is whole. */
  async writeFile(
    path: string,
    data: string | Uint8Array,
    options: SandboxWriteOptions = {},
  ): Promise<void> {
    await this.#call("writeFile", { ...options, path }, data ?? null);
  }

  /** Copies a file or a folder of the host, as `cordon sandbox cp` does. */
  async copyIn(
    source: string,
    destination: string,
    options: SandboxCallOptions = {},
  ): Promise<void> {
    await this.#call("copyIn", { ...options, source, destination });
  }

  async copyOut(
    source: string,
    destination: string,
    options: SandboxReadOptions = {},
  ): Promise<void> {
    await this.#call("copyOut", { ...options, source, destination });
  }

  /** A group for a run's `hostFunctions`, through which a script reaches only this sandbox. */
  hostFunctions(
    options: SandboxFunctionOptions = {},
  ): Record<SandboxFunctionName, HostFunctionGroup[string]> {
    return functionsOf(this, options);
  }

  /** Resolves once the machine and its disk are gone. What was under way fails. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#holder.ref();
    this.#holder.stdin.end();
    await this.#ended;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #call<HEAD>(
    method: string,
    { abortSignal, ...request }: SandboxCallOptions & Record<string, unknown>,
    input: unknown = "",
  ): Promise<[HEAD, Buffer]> {
    abortSignal?.throwIfAborted();
    if (this.#isClosed) throw new SandboxError("The sandbox is closed.", "SANDBOX_ENDED");
    if (typeof input !== "string" && !(input instanceof Uint8Array)) {
      throw new SandboxError("The data must be a string or a Uint8Array.", "SANDBOX_INVALID");
    }
    if (typeof input === "string" && LONE_SURROGATE.test(input)) {
      throw new SandboxError(
        "The text has a lone surrogate, which UTF-8 cannot hold. Remove it, or give bytes.",
        "SANDBOX_INVALID",
      );
    }
    const child = start(this.#launcher, "call", { machine: this.#machine, [method]: request });
    child.stdin?.end(input);
    return reply<HEAD>(child, abortSignal);
  }
}
