/*
 * With onApproval, no token is in the messages, so a request that is sent again after a crash could
 * not find its run. From its first resume to its end, such a run has a file beside the store. The
 * name is a hash of the conversation, the process that drives the run, and a random part. The first
 * line is the resume, and each further line names a tool that was about to be called.
 */
import { createHash, randomUUID } from "node:crypto";
import { constants, readFileSync } from "node:fs";
import { appendFile, mkdir, open, readdir, readFile, rename, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { RunError, Store } from "@cordon/sdk";
import type { ModelMessage } from "ai";
import { messageOf } from "../errors.js";
import { decode } from "../values/decode.js";
import { encode } from "../values/encode.js";
import type { Resolution } from "./decisions.js";
import type { CodeModeOptions } from "./types.js";

const MAX_AGE_MS = 7 * 24 * 3_600_000;
const NO_OWNER = "none";
/** From the state, in /proc/PID/stat. */
const START_TIME_FIELD = 19;

export interface Resumption {
  continuation: string;
  resolutions: Resolution[];
}

/** A run that was cut off. */
export interface Leftover {
  path: string;
  resumption: Resumption;
  toolNames: string[];
}

/** An id and a start time, because ids are used again. Nothing if the process has ended. */
function processName(pid: string): string | undefined {
  try {
    const status = readFileSync(`/proc/${pid}/stat`, "utf8");
    const fields = status.slice(status.lastIndexOf(")") + 2).split(" ");
    return fields[0] === "Z" ? undefined : `${pid}-${fields[START_TIME_FIELD]}`;
  } catch {
    return undefined;
  }
}

function isAlive(owner: string): boolean {
  return processName(String(Number.parseInt(owner, 10))) === owner;
}

/**
 * A key for each message of the user since the last result of a tool, and for the last one in any
 * case. So a request is recognised whatever the model then did, and also after a "Try again".
 */
function keysOf(messages: ModelMessage[], options: CodeModeOptions): string[] {
  const hash = createHash("sha256");
  hash.update(encode([options.continuationAudience, options.continuationContext], "The context"));
  let keys: string[] = [];
  let hasResults = false;
  for (const { role, content } of messages) {
    hash.update(JSON.stringify([role, content]));
    hasResults ||= role === "tool";
    if (role !== "user") continue;
    if (hasResults) keys = [];
    hasResults = false;
    keys.push(hash.copy().digest("hex"));
  }
  return keys.length ? keys : [hash.digest("hex")];
}

async function readLeftover(path: string): Promise<Leftover[]> {
  const text = await readFile(path, "utf8").catch(ignoreAbsence);
  // Nothing was done on the strength of a line that has no end.
  const [first, ...rest] = text?.split("\n").slice(0, -1) ?? [];
  if (!first) return [];
  const resumption = decode(first, "The journal") as Resumption;
  return [{ path, resumption, toolNames: rest.map((line) => JSON.parse(line)) }];
}

function ignoreAbsence(error: NodeJS.ErrnoException): undefined {
  if (!["ENOENT", "ENOTDIR", "EACCES"].includes(error.code ?? "")) throw error;
}

/** Deletes the files that have expired, and names the rest. */
async function currentNames(folder: string): Promise<string[]> {
  const current = [];
  for (const name of (await readdir(folder).catch(ignoreAbsence)) ?? []) {
    const status = await stat(join(folder, name)).catch(ignoreAbsence);
    if (status && status.mtimeMs + MAX_AGE_MS > Date.now()) current.push(name);
    else await rm(join(folder, name), { force: true });
  }
  return current;
}

/** The file is gone if another request has taken the same run to its end. */
async function append(path: string, line: string): Promise<void> {
  const flag = constants.O_WRONLY | constants.O_APPEND;
  await appendFile(path, `${line}\n`, { flag, flush: true }).catch(ignoreAbsence);
}

async function syncFolder(folder: string): Promise<void> {
  const handle = await open(folder);
  await handle.sync().finally(() => handle.close());
}

/** Nothing if there is no state folder, and then no run can pause. */
function folderOf({ store }: CodeModeOptions): string | undefined {
  try {
    return `${(store ?? new Store()).path}-scripts`;
  } catch {
    return undefined;
  }
}

export class Journal {
  readonly #folder: string;
  readonly #findKeys: () => string[];
  #path: string | undefined;
  #lastWrite = Promise.resolve();
  /** The name that the file gets if this process gives the run up. */
  #abandonedPath: string | undefined;

  /** Nothing if the application has chosen to keep its runs out of any store. */
  static for(options: CodeModeOptions, messages: ModelMessage[]): Journal | undefined {
    if (options.reusableTokens || options.continuationCodec?.decodeTransaction) return undefined;
    const folder = folderOf(options);
    return folder ? new Journal(folder, () => keysOf(messages, options)) : undefined;
  }

  private constructor(folder: string, findKeys: () => string[]) {
    this.#folder = folder;
    this.#findKeys = findKeys;
  }

  /** The runs of this conversation that nobody drives any more. */
  async leftovers(): Promise<Leftover[]> {
    const names = await currentNames(this.#folder);
    const keys = names.length ? this.#findKeys() : [];
    const left = names.filter((name) => {
      const [key = "", owner = ""] = name.split(".");
      return keys.includes(key) && !isAlive(owner);
    });
    const found = await Promise.all(left.map((name) => readLeftover(join(this.#folder, name))));
    return found.flat();
  }

  /** The file keeps its name, so that a request which is sent twice joins the same run. */
  adopt(leftover: Leftover): void {
    this.#path = leftover.path;
  }

  /** Only the first is written, since any token of a run resumes it. */
  async noteResume(resumption: Resumption, toolNames: string[]): Promise<void> {
    if (this.#path) return;
    const key = this.#findKeys().at(-1);
    const id = randomUUID();
    const path = join(this.#folder, `${key}.${processName(String(process.pid))}.${id}`);
    const lines = [encode(resumption, "The resume"), ...toolNames.map((it) => JSON.stringify(it))];
    try {
      await mkdir(this.#folder, { recursive: true, mode: 0o700 });
      await appendFile(path, `${lines.join("\n")}\n`, { mode: 0o600, flush: true });
      await syncFolder(this.#folder);
    } catch (error) {
      throw new RunError(
        `The run cannot be recorded (${messageOf(error)}). Set CORDON_HOME to a folder that can ` +
          "be written, or give codeMode() a store there. Or else give it a secret, with " +
          "reusableTokens: a request that is sent twice then repeats its calls.",
      );
    }
    this.#path = path;
    this.#abandonedPath = join(this.#folder, `${key}.${NO_OWNER}.${id}`);
  }

  /** One write at a time, so that calls reach their tools in the script's order. */
  noteCall(toolName: string): Promise<void> {
    const path = this.#path;
    if (path) this.#lastWrite = this.#lastWrite.then(() => append(path, JSON.stringify(toolName)));
    return this.#lastWrite;
  }

  /** The run has not ended, and this process has stopped driving it. */
  async abandon(): Promise<void> {
    const path = this.#path;
    this.#path = undefined;
    if (path && this.#abandonedPath) await rename(path, this.#abandonedPath).catch(ignoreAbsence);
  }

  /** The run has ended, and so have the doubts about these others. */
  async finish(settled: Leftover[]): Promise<void> {
    const paths = [this.#path, ...settled.map(({ path }) => path)];
    this.#path = undefined;
    for (const path of paths) if (path) await rm(path, { force: true });
  }
}
