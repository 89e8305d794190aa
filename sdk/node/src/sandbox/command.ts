import { builtIn } from "../native.js";
import { bytesOf, checkNoOthers, invalid } from "./checks.js";
import { type Call, type Connection, type Event, segment } from "./connection.js";
import { CutShortError, SandboxError } from "./error.js";
import { OutputKeeper, outputOf, STREAMS } from "./output.js";
import { follow } from "./reconnect.js";
import type {
  SandboxCallOptions,
  SandboxCommandInfo,
  SandboxExecResult,
  SandboxOutput,
  SandboxResultOptions,
  SandboxTerminalSize,
} from "./types.js";

const MAX_FED_BYTES = 128 << 10;
const MAX_WAKE_TRIES = 3;

/** For a sandbox that has paused by itself. Unlike `resume()`, this starts none that has stopped. */
async function wake(connection: Connection, path: string, event: Event, { abortSignal }: Call) {
  for (let count = 1; ; count++) {
    try {
      return void (await connection.json("GET", path, { abortSignal }));
    } catch (error) {
      if (!(error instanceof SandboxError)) throw error;
      // It may have paused again before it could answer.
      if (error.code === "SANDBOX_ENDED" && count < MAX_WAKE_TRIES) continue;
      const isUnknown = error.code === "SANDBOX_FAILED" || error.code === "SANDBOX_UNAVAILABLE";
      throw new SandboxError(
        `The sandbox paused under command ${event.id}, and was not woken: ${error.message}`,
        isUnknown ? "SANDBOX_FAILED" : "SANDBOX_ENDED",
      );
    }
  }
}

async function feed(connection: Connection, path: string, bytes: Uint8Array, call: Call) {
  let start = 0;
  do {
    const body = bytes.subarray(start, start + MAX_FED_BYTES);
    start += MAX_FED_BYTES;
    const query = { ...call.query, close: start >= bytes.length && call.query?.close };
    const answer = await connection.send("POST", `${path}/input`, { ...call, query, body });
    let isTaken = false;
    for await (const event of answer.events()) {
      if (event.event === "paused") await wake(connection, path, event, call);
      isTaken = event.event === "end";
    }
    if (!isTaken) throw new CutShortError(undefined);
  } while (start < bytes.length);
}

/** @internal The events of a command that lasts only as long as they are read. */
export async function* runCommand(
  connection: Connection,
  sandboxPath: string,
  input: Uint8Array,
  call: Call,
): AsyncGenerator<Event, void> {
  const json = { ...call.json, stdin: input.length > 0 };
  const answer = await connection.send("POST", `${sandboxPath}/exec`, { ...call, json });
  const feeding = new AbortController();
  let failure: unknown;

  function onFeedError(error: unknown) {
    // A command need not read all of its input, and its output tells of the sandbox's end.
    if (error instanceof SandboxError && error.code === "SANDBOX_ENDED") return;
    // It must not take part of its input for all of it, so it is killed.
    failure = new SandboxError(`The command's input was cut off: ${error}`, "SANDBOX_FAILED");
    answer.close();
  }

  try {
    for await (const event of answer.events()) {
      const path = `${sandboxPath}/commands/${event.id}`;
      if (event.event === "paused") await wake(connection, path, event, call);
      if (event.event === "started" && input.length) {
        feed(connection, path, input, {
          query: { close: true, wake: false },
          codes: { input_closed: "SANDBOX_ENDED" },
          abortSignal: feeding.signal,
        }).catch(onFeedError);
      }
      yield event;
    }
  } catch (error) {
    throw failure ?? error;
  } finally {
    feeding.abort();
  }
}

/** A command or a terminal that runs in the background. It outlives this object. */
export class SandboxCommand {
  readonly #connection: Connection;
  readonly #path: string;
  #lastWrite: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(
    connection: Connection,
    sandboxPath: string,
    /** For `sandbox.command(id)`, also in another program. */
    readonly id: string,
  ) {
    this.#connection = connection;
    this.#path = `${sandboxPath}/commands/${segment("id", id)}`;
  }

  async info({ abortSignal }: SandboxCallOptions = {}): Promise<SandboxCommandInfo> {
    return this.#connection.json("GET", this.#path, { abortSignal });
  }

  /** From its first byte to its end. Leaving the loop leaves the command running. */
  async *output({ abortSignal }: SandboxCallOptions = {}): AsyncGenerator<SandboxOutput, void> {
    yield* outputOf(this.#events(abortSignal));
  }

  /** An abort ends only the wait. */
  async wait(options: SandboxResultOptions = {}): Promise<SandboxExecResult> {
    const { maxOutputBytes, onOutput, abortSignal, ...others } = options;
    checkNoOthers(others);
    return new OutputKeeper({ maxOutputBytes, onOutput }).resultOf(this.#events(abortSignal));
  }

  /** Resolves once the sandbox has room for it. Writes arrive in the order of the calls. */
  async write(data: string | Uint8Array, { abortSignal }: SandboxCallOptions = {}): Promise<void> {
    await this.#feed(bytesOf(data), { abortSignal });
  }

  async closeStdin({ abortSignal }: SandboxCallOptions = {}): Promise<void> {
    await this.#feed(new Uint8Array(), { query: { close: true }, abortSignal });
  }

  /** SIGKILL ends all that it has started. Any other signal goes to its process group. */
  async kill(
    signal: `SIG${string}` | number = "SIGKILL",
    { abortSignal }: SandboxCallOptions = {},
  ): Promise<void> {
    const number =
      typeof signal === "number"
        ? signal
        : builtIn("node:os").constants.signals[signal as NodeJS.Signals];
    if (typeof number !== "number") throw invalid(`${signal} is not a signal.`);
    const json = { signal: number };
    await this.#connection.json("POST", `${this.#path}/signal`, { json, abortSignal });
  }

  async resize({ abortSignal, ...json }: SandboxTerminalSize & SandboxCallOptions): Promise<void> {
    await this.#connection.json("POST", `${this.#path}/resize`, { json, abortSignal });
  }

  #feed(bytes: Uint8Array, call: Call): Promise<void> {
    const written = this.#lastWrite.then(() => feed(this.#connection, this.#path, bytes, call));
    this.#lastWrite = written.catch(() => {});
    return written;
  }

  async *#events(abortSignal: AbortSignal | undefined): AsyncGenerator<Event, void> {
    const query = { stdoutOffset: 0, stderrOffset: 0 };
    const path = `${this.#path}/output`;
    const callNow = (isFirst: boolean) => ({ query: { ...query, wake: isFirst }, abortSignal });
    for await (const event of follow(this.#connection, path, callNow)) {
      if (event.event === "paused")
        await wake(this.#connection, this.#path, event, { abortSignal });
      for (const stream of STREAMS) {
        const data = event.event === stream ? String(event.data) : "";
        const missingBytes = Number(event[`${stream}Bytes`] ?? 0);
        query[`${stream}Offset`] += Buffer.byteLength(data, "base64") + missingBytes;
      }
      yield event;
    }
  }
}
