// Requests to the API of sandboxes, on a server or on this program's private one.
import type { ClientRequest, IncomingMessage } from "node:http";
import { resolve } from "node:path";
import type { TLSSocket } from "node:tls";
import { builtIn } from "../native.js";
import { settle } from "../server/connection.js";
import { checkNoOthers, checkText, invalid } from "./checks.js";
import { CutShortError, SandboxError, visible } from "./error.js";
import { type Launcher, PrivateServer } from "./private-server.js";
import type { SandboxErrorCode, SandboxHostOptions } from "./types.js";

const MAX_RATE_RETRIES = 30;
const RETRY_MS = 1000;
/** Six of the server's heartbeats. */
const MAX_SILENT_SECONDS = 90;

/** Any other code of the server's is SANDBOX_FAILED, which leaves the outcome unknown. */
const CODES: Partial<Record<SandboxErrorCode, string[]>> = {
  SANDBOX_INVALID: ["bad_request", "unsupported", "too_large"],
  SANDBOX_NOT_FOUND: ["not_found", "program_not_found"],
  SANDBOX_EXISTS: ["already_exists"],
  SANDBOX_FORBIDDEN: ["unauthorized", "forbidden", "tenant_suspended"],
  SANDBOX_UNAVAILABLE: ["sandboxes_unavailable"],
  SANDBOX_ENDED: ["sandbox_not_found", "sandbox_stopped", "command_lost"],
  SANDBOX_REFUSED: [
    "guest_failed",
    "file_error",
    "input_closed",
    "in_use",
    "already_decided",
    "quota_exceeded",
    "rate_limited",
  ],
};

export interface Call {
  query?: Record<string, string | number | boolean | undefined>;
  json?: object;
  body?: Uint8Array | AsyncIterable<Uint8Array>;
  abortSignal?: AbortSignal | undefined;
  /** What some of the server's codes mean for this request. */
  codes?: Record<string, SandboxErrorCode>;
}

/** docs/openapi.json says what else each kind has. */
export type Event = { event: string } & Record<string, unknown>;

export type Host = Launcher | { url: URL; key: string };

/** Only `url` chooses a server, so that no variable can send a program's sandboxes elsewhere. */
export function hostOf({ url, key, program }: SandboxHostOptions): Host {
  if (url === undefined) {
    if (key !== undefined) throw invalid("key goes with url.");
    const name = program ?? (process.env.CORDON_PROGRAM || "cordon");
    return { program: name.includes("/") ? resolve(name) : name, env: { ...process.env } };
  }
  if (program !== undefined) throw invalid("Give either url or program.");
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) throw invalid("url must be http or https.");
  const server = settle({ url, key });
  return { url: new URL(server.base), key: server.key };
}

export function segment(name: string, text: string): string {
  return encodeURIComponent(checkText(name, text));
}

function errorOf(said: Record<string, unknown>, call: Call): SandboxError {
  const given = String(said.code);
  const usual = Object.entries(CODES).find(([, codes]) => codes.includes(given))?.[0];
  const code = call.codes?.[given] ?? (usual as SandboxErrorCode | undefined) ?? "SANDBOX_FAILED";
  return new SandboxError(visible(String(said.message)), code);
}

// JSON would make these null, which stands for the default.
function keepWrongNumber(_key: string, value: unknown): unknown {
  return typeof value === "number" && !Number.isFinite(value) ? String(value) : value;
}

function parse(text: string) {
  try {
    return JSON.parse(text);
  } catch {
    throw new SandboxError("The answer is not from Cordon.", "SANDBOX_FAILED");
  }
}

export function sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
  const timer = builtIn("node:timers/promises").setTimeout(ms, undefined, { signal });
  return timer.catch(() => signal?.throwIfAborted());
}

/** It stops at an answer that comes early. A source that fails cuts the request, and says why. */
async function upload(request: ClientRequest, source: AsyncIterable<Uint8Array>): Promise<void> {
  let wake = () => {};
  request.on("drain", () => wake()).on("close", () => wake());
  request.flushHeaders();
  for await (const chunk of source) {
    if (request.destroyed) return;
    if (!request.write(chunk)) await new Promise<void>((done) => (wake = done));
  }
  request.end();
}

/** The body of an answer. Whoever has one reads it to its end, or closes it. */
export class Answer {
  constructor(
    private readonly message: IncomingMessage,
    private readonly call: Call,
    private readonly explain: (cause: unknown) => unknown,
  ) {}

  async *chunks(): AsyncGenerator<Buffer, void> {
    try {
      yield* this.message;
    } catch (cause) {
      throw this.explain(cause);
    }
  }

  async text(): Promise<string> {
    const chunks = [];
    for await (const chunk of this.chunks()) chunks.push(chunk);
    return Buffer.concat(chunks).toString();
  }

  /** Only the time spent waiting counts. It goes by ticks, since this process may be stopped too. */
  async *#chunksInTime(): AsyncGenerator<Buffer, void> {
    let [silentSeconds, isWaiting] = [0, true];
    const timer = setInterval(() => {
      if (isWaiting && ++silentSeconds === MAX_SILENT_SECONDS) this.close();
    }, 1000).unref();
    this.message.once("close", () => clearInterval(timer));
    try {
      for await (const chunk of this.chunks()) {
        [silentSeconds, isWaiting] = [0, false];
        yield chunk;
        isWaiting = true;
      }
    } catch (error) {
      if (silentSeconds < MAX_SILENT_SECONDS) throw error;
      const problem = `Cordon has sent nothing for ${MAX_SILENT_SECONDS} seconds.`;
      throw new SandboxError(problem, "SANDBOX_FAILED");
    } finally {
      clearInterval(timer);
    }
  }

  async *events(): AsyncGenerator<Event, void> {
    let rest = "";
    this.message.setEncoding("utf8");
    for await (const chunk of this.#chunksInTime()) {
      const lines = String(chunk).split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const event of lines.filter(Boolean).map(parse)) {
        if (event.event === "error") throw errorOf(event, this.call);
        yield event;
      }
    }
  }

  /** Those before the event that ends them. */
  async allEvents(): Promise<Event[]> {
    const events = [];
    for await (const event of this.events()) events.push(event);
    if (events.pop()?.event !== "end") throw new CutShortError(undefined);
    return events;
  }

  close(): void {
    this.message.destroy();
  }
}

export class Connection {
  /** Hears of a wake that could not restore the sandbox's memory. */
  onMemoryLoss = (_session: string, _reason: string) => {};
  readonly #requests = new Set<ClientRequest>();
  #isClosed = false;

  private constructor(
    readonly host: Host,
    private readonly server: PrivateServer | undefined,
  ) {}

  static async open(host: Host, signal: AbortSignal | undefined): Promise<Connection> {
    signal?.throwIfAborted();
    const server = "program" in host ? await PrivateServer.start(host, signal) : undefined;
    return new Connection(host, server);
  }

  /** For calls that need no sandbox. */
  static async during<T>(
    options: SandboxHostOptions,
    work: (connection: Connection, call: Call) => Promise<T>,
  ): Promise<T> {
    const { url, key, program, abortSignal, ...others } = options;
    checkNoOthers(others);
    const connection = await Connection.open(hostOf(options), abortSignal);
    try {
      return await work(connection, { abortSignal });
    } finally {
      await connection.close();
    }
  }

  /** It repeats only a request that the server has refused for its rate, which had no effect. */
  async send(method: string, path: string, call: Call = {}): Promise<Answer> {
    const canRepeat = !call.body || call.body instanceof Uint8Array;
    for (let count = 0; ; count++) {
      const message = await this.#request(method, path, call);
      const answer = new Answer(message, call, (cause) => this.#explain(cause, call));
      const loss = message.headers["cordon-memory-loss"]?.toString().match(/^(\S+) (.*)/);
      if (loss?.[1] && loss[2]) this.onMemoryLoss(loss[1], loss[2]);
      if (Number(message.statusCode) < 300) return answer;

      const text = await answer.text();
      const isOurs = message.headers["content-type"] === "application/json";
      const said = (isOurs && parse(text).error) || {
        message: `The server answered ${message.statusCode}.`,
      };
      if (said.code !== "rate_limited" || !canRepeat || count === MAX_RATE_RETRIES) {
        throw errorOf(said, call);
      }
      await sleep(RETRY_MS, call.abortSignal);
    }
  }

  async json<T>(method: string, path: string, call?: Call): Promise<T> {
    return parse(await (await this.send(method, path, call)).text());
  }

  /** Every page. */
  async list<T>(path: string, key: string, { abortSignal }: Call): Promise<T[]> {
    type Page = Record<string, T[]> & { pagination: { next: string | null } };
    const items: T[] = [];
    let cursor: string | undefined;
    do {
      const page: Page = await this.json("GET", path, {
        query: { limit: 100, cursor },
        abortSignal,
      });
      items.push(...(page[key] ?? []));
      cursor = page.pagination.next ?? undefined;
    } while (cursor);
    return items;
  }

  checkOpen(): void {
    if (this.#isClosed || this.server?.hasEnded) throw this.#explain({ syscall: "connect" }, {});
  }

  /** What was under way fails. `last` may make one more request. */
  async close(last?: () => Promise<unknown>): Promise<void> {
    try {
      if (!this.#isClosed) await last?.();
    } finally {
      this.#isClosed = true;
      await this.server?.close();
      for (const request of this.#requests) request.destroy();
    }
  }

  #explain(cause: unknown, { abortSignal }: Call): unknown {
    if (abortSignal?.aborted) return abortSignal.reason;
    if (this.#isClosed) return new SandboxError("The sandbox is closed.", "SANDBOX_ENDED");
    const { syscall, message } = cause as NodeJS.ErrnoException;
    if (syscall !== "connect" && syscall !== "getaddrinfo") return new CutShortError(cause);
    if (this.server) return new SandboxError("The cordon process has ended.", "SANDBOX_ENDED");
    return new SandboxError(`The server cannot be reached: ${message}.`, "SANDBOX_UNAVAILABLE");
  }

  #begin(method: string, target: string, signal: AbortSignal | undefined): ClientRequest {
    // A signal of its own, because Node warns of a leak when more than ten calls listen to one.
    const options = { method, ...(signal && { signal: AbortSignal.any([signal]) }) };
    if ("program" in this.host) {
      // Without the global agent, which may have been given a proxy.
      const socketPath = this.server?.socketPath;
      return builtIn("node:http").request({ ...options, socketPath, path: target, agent: false });
    }
    const { url, key } = this.host;
    return builtIn(url.protocol === "https:" ? "node:https" : "node:http").request(url, {
      ...options,
      path: url.pathname + target.slice(1),
      headers: { authorization: `Bearer ${key}` },
    });
  }

  #request(method: string, path: string, call: Call): Promise<IncomingMessage> {
    call.abortSignal?.throwIfAborted();
    this.checkOpen();
    const query = Object.entries(call.query ?? {})
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => `${name}=${segment(name, String(value))}`);
    const target = query.length ? `${path}?${query.join("&")}` : path;
    const body = call.json ? Buffer.from(JSON.stringify(call.json, keepWrongNumber)) : call.body;

    return new Promise((answered, failed) => {
      const request = this.#begin(method, target, call.abortSignal);
      this.#requests.add(request);
      request.on("close", () => this.#requests.delete(request));
      request.on("error", (cause: NodeJS.ErrnoException) => {
        // Nothing is sent to a server whose certificate is refused.
        const distrust = (request.socket as TLSSocket | null)?.authorizationError;
        if (distrust && String(distrust) === cause.code) cause.syscall = "connect";
        failed(this.#explain(cause, call));
      });
      request.on("response", (message) => {
        // Its reader gets any error too.
        message.on("error", () => {});
        message.on("end", () => request.writableEnded || request.destroy());
        answered(message);
      });
      if (!body || body instanceof Uint8Array) return void request.end(body);
      upload(request, body).catch((error) => {
        failed(error);
        request.destroy();
      });
    });
  }
}
