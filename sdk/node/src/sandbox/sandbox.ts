/// <reference lib="esnext.disposable" preserve="true" />
import type { RequestApproval } from "../server/types.js";
import type { HostFunctionGroup } from "../types.js";
import {
  bytesOf,
  checkCommand,
  checkCount,
  checkNoOthers,
  checkText,
  invalid,
  MAX_HELD_BYTES,
} from "./checks.js";
import { runCommand, SandboxCommand } from "./command.js";
import { type Call, Connection, type Host, hostOf, segment } from "./connection.js";
import { copyIn, copyOut } from "./copy.js";
import { CutShortError, SandboxError, visible } from "./error.js";
import { functionsOf } from "./functions.js";
import { OutputKeeper } from "./output.js";
import { follow } from "./reconnect.js";
import type {
  SandboxCallOptions,
  SandboxCommandInfo,
  SandboxDecisionOptions,
  SandboxExecOptions,
  SandboxExecResult,
  SandboxFileInfo,
  SandboxForkOptions,
  SandboxFunctionName,
  SandboxFunctionOptions,
  SandboxHostOptions,
  SandboxInfo,
  SandboxOptions,
  SandboxReadOptions,
  SandboxSettings,
  SandboxSnapshotOptions,
  SandboxSpawnOptions,
  SandboxTerminalOptions,
  SandboxTreeOptions,
  SandboxWriteOptions,
  SnapshotInfo,
  VolumeInfo,
  VolumeOptions,
} from "./types.js";
import { SandboxWatcher } from "./watch.js";

const SANDBOXES = "/v1/native/sandboxes";
const SNAPSHOTS = "/v1/snapshots";
const VOLUMES = "/v1/volumes";

let hasWarned = false;

function warnOfEmulation(reason: string): void {
  if (hasWarned) return;
  hasWarned = true;
  process.emitWarning(
    `Sandboxes use software emulation, which is slow and no security boundary (${reason}).`,
    { code: "CORDON_EMULATION" },
  );
}

function ignoreEnded(error: unknown): void {
  if (!(error instanceof SandboxError) || error.code !== "SANDBOX_ENDED") throw error;
}

async function* piecesOf(source: AsyncIterable<string | Uint8Array>): AsyncGenerator<Uint8Array> {
  for await (const piece of source) yield bytesOf(piece);
}

/** A microVM, on this machine or on a server. One without a name of its own ends with `close()`. */
export class Sandbox implements AsyncDisposable {
  readonly name: string;
  /** It has no hardware virtualisation, and so is no security boundary. */
  readonly emulated: boolean;
  /** Why it last had to start again from its files, without its processes, if it ever had to. */
  memoryLoss: string | undefined;
  readonly #connection: Connection;
  readonly #path: string;
  readonly #isTemporary: boolean;
  #lossSession: string | undefined;

  private constructor(connection: Connection, info: SandboxInfo, isTemporary: boolean) {
    this.name = info.name;
    this.emulated = info.emulation !== undefined;
    this.#connection = connection;
    this.#path = `${SANDBOXES}/${segment("name", info.name)}`;
    this.#isTemporary = isTemporary;
    if (info.emulation !== undefined) warnOfEmulation(visible(info.emulation));
  }

  /** Each has a connection of its own, so that it lasts no longer and no shorter than another. */
  static async #open(host: Host, method: string, path: string, call: Call): Promise<Sandbox> {
    const connection = await Connection.open(host, call.abortSignal);
    let early: [string, string] | undefined;
    connection.onMemoryLoss = (...loss) => (early = loss);
    try {
      const info = await connection.json<SandboxInfo>(method, path, call);
      const isTemporary = !!call.json && (call.json as SandboxOptions).name == null;
      const sandbox = new Sandbox(connection, info, isTemporary);
      connection.onMemoryLoss = (...loss) => sandbox.#noteMemoryLoss(...loss);
      if (early) sandbox.#noteMemoryLoss(...early);
      return sandbox;
    } catch (error) {
      await connection.close();
      throw error;
    }
  }

  static async create(options: SandboxOptions = {}): Promise<Sandbox> {
    const { url, key, program, abortSignal, ...json } = options;
    return Sandbox.#open(hostOf(options), "POST", SANDBOXES, { json, abortSignal });
  }

  /** One that exists. This neither wakes it nor starts it. */
  static async connect(name: string, options: SandboxHostOptions = {}): Promise<Sandbox> {
    const { url, key, program, abortSignal, ...others } = options;
    checkNoOthers(others);
    const call: Call = { abortSignal, codes: { sandbox_not_found: "SANDBOX_NOT_FOUND" } };
    return Sandbox.#open(hostOf(options), "GET", `${SANDBOXES}/${segment("name", name)}`, call);
  }

  static async list(options: SandboxHostOptions = {}): Promise<SandboxInfo[]> {
    return Connection.during(options, (host, call) => host.list(SANDBOXES, "sandboxes", call));
  }

  static async listSnapshots(options: SandboxHostOptions = {}): Promise<SnapshotInfo[]> {
    return Connection.during(options, (host, call) => host.list(SNAPSHOTS, "snapshots", call));
  }

  static async removeSnapshot(id: string, options: SandboxHostOptions = {}): Promise<void> {
    const path = `${SNAPSHOTS}/${segment("id", id)}`;
    await Connection.during(options, (host, call) => host.json("DELETE", path, call));
  }

  /** A named disk that outlives sandboxes. The option `volumes` mounts it. */
  static async createVolume(name: string, options: VolumeOptions = {}): Promise<VolumeInfo> {
    const { sizeBytes, ...rest } = options;
    const json = { name, sizeBytes };
    return Connection.during(rest, (host, call) => host.json("POST", VOLUMES, { ...call, json }));
  }

  static async listVolumes(options: SandboxHostOptions = {}): Promise<VolumeInfo[]> {
    return Connection.during(options, (host, call) => host.list(VOLUMES, "volumes", call));
  }

  static async removeVolume(name: string, options: SandboxHostOptions = {}): Promise<void> {
    const path = `${VOLUMES}/${segment("name", name)}`;
    await Connection.during(options, (host, call) => host.json("DELETE", path, call));
  }

  // ---- Commands ----

  /** Runs a program with its arguments. No shell reads them, unless the program is one. */
  async exec(
    command: readonly string[],
    options: SandboxExecOptions = {},
  ): Promise<SandboxExecResult> {
    checkCommand(command);
    const { stdin = "", maxOutputBytes, onOutput, abortSignal, ...settings } = options;
    const call = { json: { ...settings, command }, abortSignal };
    const keeper = new OutputKeeper({ maxOutputBytes, onOutput });
    return keeper.resultOf(runCommand(this.#connection, this.#path, bytesOf(stdin), call));
  }

  /** Starts a program in the background. */
  async spawn(
    command: readonly string[],
    options: SandboxSpawnOptions = {},
  ): Promise<SandboxCommand> {
    checkCommand(command);
    const { id } = await this.#ask<{ id: string }>("POST", "/commands", { ...options, command });
    return this.command(id);
  }

  /** The same on a terminal, whose output is all `stdout`. By default it runs a login shell. */
  async openTerminal(options: SandboxTerminalOptions = {}): Promise<SandboxCommand> {
    const { command = [], rows = 24, columns = 80, env, ...rest } = options;
    const terminal = { terminal: { rows, columns }, env: { TERM: "xterm-256color", ...env } };
    return this.spawn(command, { ...rest, ...terminal });
  }

  /** One that any program has started. */
  command(id: string): SandboxCommand {
    return new SandboxCommand(this.#connection, this.#path, id);
  }

  async commands({ abortSignal }: SandboxCallOptions = {}): Promise<SandboxCommandInfo[]> {
    type Listing = { commands: SandboxCommandInfo[] };
    const path = `${this.#path}/commands`;
    return (await this.#connection.json<Listing>("GET", path, { abortSignal })).commands;
  }

  // ---- Files ----

  async readFile(path: string, options: SandboxReadOptions = {}): Promise<Uint8Array> {
    const { maxBytes, ...rest } = options;
    const limit = maxBytes ?? 64 << 20;
    checkCount("maxBytes", limit, 0, MAX_HELD_BYTES);
    const chunks = [];
    let length = 0;
    for await (const chunk of this.readStream(path, rest)) {
      length += chunk.length;
      if (length > limit) {
        throw new SandboxError(`The file is larger than ${limit} bytes.`, "SANDBOX_TOO_LARGE");
      }
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  }

  /** As UTF-8, in which a stray byte becomes U+FFFD. */
  async readText(path: string, options: SandboxReadOptions = {}): Promise<string> {
    return (await this.readFile(path, options)).toString();
  }

  /** A file of any size, in pieces. */
  async *readStream(
    path: string,
    options: SandboxCallOptions = {},
  ): AsyncGenerator<Uint8Array, void> {
    const answer = await this.#onPath("GET", "/file", path, options);
    try {
      yield* answer.chunks();
    } catch (error) {
      throw await this.#explainCut(error, options);
    }
  }

  /** Creates missing folders, and replaces a file only once its successor is whole. */
  async writeFile(
    path: string,
    data: string | Uint8Array | AsyncIterable<string | Uint8Array>,
    options: SandboxWriteOptions = {},
  ): Promise<void> {
    const { mode, ...rest } = options;
    const isStream = Symbol.asyncIterator in Object(data);
    const body = isStream ? piecesOf(data as AsyncIterable<Uint8Array>) : bytesOf(data);
    const call = { query: { mode: mode ?? undefined }, body };
    await (await this.#onPath("PUT", "/file", path, rest, call)).text();
  }

  /** It describes a link, and not what that leads to. */
  async stat(path: string, options: SandboxCallOptions = {}): Promise<SandboxFileInfo> {
    return (await this.#entries("/stat", path, options))[0] as SandboxFileInfo;
  }

  /** A folder's entries, in order of name. */
  async listDir(path: string, options: SandboxCallOptions = {}): Promise<SandboxFileInfo[]> {
    return this.#entries("/folder", path, options);
  }

  /** Creates its parents too. A folder that exists is no error. */
  async mkdir(path: string, options: SandboxCallOptions = {}): Promise<void> {
    await (await this.#onPath("PUT", "/folder", path, options)).text();
  }

  async remove(path: string, { recursive, ...rest }: SandboxTreeOptions = {}): Promise<void> {
    await (await this.#onPath("DELETE", "/file", path, rest, { query: { recursive } })).text();
  }

  async rename(path: string, to: string, options: SandboxCallOptions = {}): Promise<void> {
    const query = { to: checkText("to", to) };
    await (await this.#onPath("POST", "/rename", path, options, { query })).text();
  }

  /** Resolves once the folder is being watched, so that no later change is missed. */
  async watch(path: string, options: SandboxTreeOptions = {}): Promise<SandboxWatcher> {
    const { recursive, abortSignal, ...others } = options;
    checkNoOthers(others);
    const call = { query: { path: checkText("path", path), recursive }, abortSignal };
    return SandboxWatcher.start(this.#connection, `${this.#path}/changes`, call);
  }

  /** Copies a file or a folder of this machine, as `cordon sandbox cp` does. */
  async copyIn(
    source: string,
    destination: string,
    { abortSignal, ...others }: SandboxCallOptions = {},
  ): Promise<void> {
    checkNoOthers(others);
    await copyIn(this.#connection, `${this.#path}/tree`, { source, destination, abortSignal });
  }

  async copyOut(
    source: string,
    destination: string,
    { maxBytes, abortSignal, ...others }: SandboxReadOptions = {},
  ): Promise<void> {
    checkNoOthers(others);
    const copy = { source, destination, maxBytes: maxBytes ?? 8 * 2 ** 30, abortSignal };
    checkCount("maxBytes", copy.maxBytes, 1, Number.MAX_SAFE_INTEGER);
    try {
      await copyOut(this.#connection, `${this.#path}/tree`, copy);
    } catch (error) {
      throw await this.#explainCut(error, { abortSignal });
    }
  }

  // ---- The network ----

  /** The address of one of its `ports`. Ask again after a wake. */
  async url(port: number, options: SandboxCallOptions = {}): Promise<string> {
    const found = (await this.info(options)).ports.find((each) => each.port === port);
    if (!found) throw invalid(`Port ${port} is not among the sandbox's ports.`);
    if (!found.url) throw new SandboxError("The sandbox is not running.", "SANDBOX_ENDED");
    return found.url;
  }

  /** The requests that wait for a person's decision. */
  async heldRequests({ abortSignal }: SandboxCallOptions = {}): Promise<RequestApproval[]> {
    const path = `${this.#path}/held-requests`;
    const answer = await this.#connection.send("GET", path, { abortSignal });
    return (await answer.allEvents()).map(({ request }) => request as RequestApproval);
  }

  /** Each of those once, and then each new one as it comes. */
  async *watchHeldRequests({
    abortSignal,
  }: SandboxCallOptions = {}): AsyncGenerator<RequestApproval, void> {
    const expiries = new Map<string, number>();
    const call = { query: { follow: true }, abortSignal };
    for await (const event of follow(this.#connection, `${this.#path}/held-requests`, () => call)) {
      const request = event.request as RequestApproval;
      // A new connection begins with all that still wait.
      if (expiries.has(request.id)) continue;
      for (const [id, ms] of expiries) if (ms < request.createdAtMs) expiries.delete(id);
      expiries.set(request.id, request.expiresAtMs);
      yield request;
    }
  }

  /** On a server, this needs an approver's or an admin's key. */
  async approve(id: string, options: SandboxDecisionOptions = {}): Promise<void> {
    await this.#decide(id, "approve", options);
  }

  async deny(id: string, options: SandboxDecisionOptions = {}): Promise<void> {
    await this.#decide(id, "deny", options);
  }

  // ---- Its life ----

  async info({ abortSignal }: SandboxCallOptions = {}): Promise<SandboxInfo> {
    return this.#connection.json("GET", this.#path, { abortSignal });
  }

  /** Replaces each setting that is given. `allow` and `policy` replace the whole policy. */
  async update(settings: SandboxSettings): Promise<SandboxInfo> {
    return this.#ask("PATCH", "", settings);
  }

  /** Moves the end of its lifetime. */
  async extend(durationMs: number, options: SandboxCallOptions = {}): Promise<SandboxInfo> {
    return this.#ask("POST", "/extend", { ...options, durationMs });
  }

  /** Keeps its processes and memory on disk. The next command or file request wakes it. */
  async pause(options: SandboxCallOptions = {}): Promise<SandboxInfo> {
    return this.#ask("POST", "/pause", options);
  }

  /** Wakes one that is paused, and starts one that has stopped. */
  async resume(options: SandboxCallOptions = {}): Promise<SandboxInfo> {
    return this.#ask("POST", "/resume", options);
  }

  /** Keeps only its files. A server refuses this for one without a name, which it would remove. */
  async stop(options: SandboxCallOptions = {}): Promise<SandboxInfo> {
    return this.#ask("POST", "/stop", options);
  }

  /** Its files, processes and memory, for `Sandbox.create({ snapshot })`. It keeps running. */
  async snapshot(options: SandboxSnapshotOptions = {}): Promise<SnapshotInfo> {
    return this.#ask("POST", "/snapshots", options);
  }

  /** Another sandbox, with a copy of its files, processes, memory and settings. */
  async fork({ abortSignal, ...json }: SandboxForkOptions = {}): Promise<Sandbox> {
    this.#connection.checkOpen();
    const call = { json, abortSignal };
    return Sandbox.#open(this.#connection.host, "POST", `${this.#path}/fork`, call);
  }

  /** A group for a run's `hostFunctions`, through which a script reaches only this sandbox. */
  hostFunctions(
    options: SandboxFunctionOptions = {},
  ): Record<SandboxFunctionName, HostFunctionGroup[string]> {
    return functionsOf(this, options);
  }

  /** Removes it with its files, and closes this object. Its snapshots stay. */
  async destroy({ abortSignal }: SandboxCallOptions = {}): Promise<void> {
    await this.#connection.json("DELETE", this.#path, { abortSignal });
    await this.#connection.close();
  }

  /** Ends what is under way. Without a name of its own, it and its disk are then gone. */
  async close(): Promise<void> {
    // A private server removes its own, and first says what the policy has blocked.
    const mustRemove = this.#isTemporary && "url" in this.#connection.host;
    const remove = () => this.#connection.json("DELETE", this.#path).catch(ignoreEnded);
    await this.#connection.close(mustRemove ? remove : undefined);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #ask<T>(method: string, tail: string, options: object): Promise<T> {
    const { abortSignal, ...json } = options as SandboxCallOptions;
    return this.#connection.json(method, this.#path + tail, { json, abortSignal });
  }

  #onPath(method: string, tail: string, path: string, options: SandboxCallOptions, call?: Call) {
    const { abortSignal, ...others } = options;
    checkNoOthers(others);
    return this.#connection.send(method, this.#path + tail, {
      ...call,
      query: { ...call?.query, path: checkText("path", path) },
      codes: { too_large: "SANDBOX_TOO_LARGE" },
      abortSignal,
    });
  }

  async #entries(tail: string, path: string, options: SandboxCallOptions) {
    const events = await (await this.#onPath("GET", tail, path, options)).allEvents();
    return events.map(({ event, ...entry }) => entry as unknown as SandboxFileInfo);
  }

  async #decide(id: string, verb: string, { abortSignal, ...json }: SandboxDecisionOptions) {
    const path = `/v1/approvals/${segment("id", id)}/${verb}`;
    await this.#connection.json("POST", path, { json, abortSignal });
  }

  /** Plain bytes have no room for a reason, so the sandbox is asked how it stands. */
  async #explainCut(error: unknown, options: SandboxCallOptions): Promise<unknown> {
    if (!(error instanceof CutShortError)) return error;
    const info = await this.info(options).catch(ignoreEnded);
    if (info?.status === "running") {
      return new SandboxError("The transfer was cut short.", "SANDBOX_REFUSED");
    }
    return new SandboxError("The sandbox paused or ended during the transfer.", "SANDBOX_ENDED");
  }

  #noteMemoryLoss(session: string, reason: string): void {
    if (session === this.#lossSession) return;
    this.#lossSession = session;
    this.memoryLoss = visible(reason);
    process.emitWarning(`Sandbox ${this.name} has lost its processes: ${this.memoryLoss}`, {
      code: "CORDON_MEMORY_LOSS",
    });
  }
}
