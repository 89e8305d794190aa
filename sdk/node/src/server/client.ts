import { setTimeout as sleep } from "node:timers/promises";
import { decodeParsed } from "../values/decode.js";
import { encode } from "../values/encode.js";
import { tagLargeIntegers } from "../values/integers.js";
import { ServerError, settle } from "./connection.js";
import type {
  Approval,
  RequestOptions,
  ServerOptions,
  ServerRun,
  ServerRunEvent,
  ServerRunInput,
  ServerRunStatus,
  ServerRunSummary,
} from "./types.js";

type Query = Record<string, string | number | boolean | undefined>;
type Fields = Record<string, unknown>;

const RECONNECT_MS = 1000;
const RECONNECTIONS = 300;
const VALUE_KEYS = ["value", "input", "arguments", "payload", "details"];

function parse(json: string): Fields {
  return JSON.parse(tagLargeIntegers(json));
}

/** One at a time, since each value numbers the objects that it shares from zero. */
function revive<T>(fields: Fields): T {
  for (const key of VALUE_KEYS) {
    if (key in fields) fields[key] = decodeParsed(fields[key], `The server's ${key}`);
  }
  for (const part of [fields.error, fields.calls, fields.approvals].flat()) {
    if (part) revive(part as Fields);
  }
  return fields as T;
}

function withValue(fields: Fields, key: string, value: unknown): string {
  const json = JSON.stringify(fields);
  return value === undefined
    ? json
    : `${json.slice(0, -1)},"${key}":${encode(value, `The ${key}`)}}`;
}

/** The runs and approvals of one tenant on a `cordon serve`. */
export class Client {
  readonly #server: ReturnType<typeof settle>;

  constructor(options: ServerOptions = {}) {
    this.#server = settle(options);
  }

  /** A script that fails is a result, with the status "failed". */
  async run({ input, signal, idempotencyKey, ...order }: ServerRunInput): Promise<ServerRun> {
    const headers = idempotencyKey === undefined ? {} : { "idempotency-key": idempotencyKey };
    const response = await this.#send(
      ["runs"],
      {},
      signal,
      withValue(order, "input", input),
      headers,
    );
    return revive(parse(await response.text()));
  }

  getRun(id: string, { signal }: RequestOptions = {}): Promise<ServerRun> {
    return this.#json(["runs", id], {}, signal);
  }

  /** Until it has completed or failed, however long people take. */
  async waitForRun(id: string, options: RequestOptions = {}): Promise<ServerRun> {
    for await (const _ of this.followRun(id, options));
    return this.getRun(id, options);
  }

  /** Its events, from the one after this number up to its end, across restarts of the server. */
  async *followRun(
    id: string,
    { after, signal }: RequestOptions & { after?: number } = {},
  ): AsyncGenerator<ServerRunEvent> {
    for (let triesLeft = 0; ; triesLeft--) {
      try {
        const response = await this.#send(["runs", id, "events"], { follow: true, after }, signal);
        let rest = "";
        triesLeft = RECONNECTIONS;
        for await (const text of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
          const lines = (rest + text).split("\n");
          rest = lines.pop() ?? "";
          for (const line of lines.filter(Boolean)) {
            const event = revive<ServerRunEvent>(parse(line));
            after = event.number;
            yield event;
          }
        }
        return;
      } catch (error) {
        // A TypeError is how fetch reports the network.
        const mayPass =
          error instanceof ServerError ? error.status >= 429 : error instanceof TypeError;
        if (!mayPass || triesLeft <= 0) throw error;
      }
      await sleep(RECONNECT_MS, undefined, { signal });
    }
  }

  cancelRun(id: string, { signal }: RequestOptions = {}): Promise<ServerRun> {
    return this.#json(["runs", id, "cancel"], {}, signal, "{}");
  }

  /** Newest first. */
  listRuns({
    signal,
    ...query
  }: RequestOptions & { status?: ServerRunStatus } = {}): AsyncGenerator<ServerRunSummary> {
    return this.#list("runs", query, signal);
  }

  /** Those that wait, oldest first, or else all, newest first. */
  listApprovals({
    signal,
    ...query
  }: RequestOptions & {
    state?: "pending" | "all";
    runId?: string;
  } = {}): AsyncGenerator<Approval> {
    return this.#list("approvals", query, signal);
  }

  getApproval(id: string, { signal }: RequestOptions = {}): Promise<Approval> {
    return this.#json(["approvals", id], {}, signal);
  }

  /** `value` answers a tool's question, or is the result of a call whose outcome was lost. */
  approve(
    id: string,
    { note = "", value, signal }: RequestOptions & { note?: string; value?: unknown } = {},
  ): Promise<Approval> {
    return this.#json(
      ["approvals", id, "approve"],
      {},
      signal,
      withValue({ note }, "value", value),
    );
  }

  /** The script or the program is told the note. */
  deny(id: string, { note, signal }: RequestOptions & { note?: string } = {}): Promise<Approval> {
    return this.#json(["approvals", id, "deny"], {}, signal, JSON.stringify({ note }));
  }

  async *#list<T>(name: string, query: Query, signal: AbortSignal | undefined): AsyncGenerator<T> {
    for (let cursor: string | null = ""; cursor !== null; ) {
      const response = await this.#send([name], { ...query, cursor, limit: 100 }, signal);
      const page = parse(await response.text()) as Fields & { pagination: { next: string | null } };
      for (const item of page[name] as Fields[]) yield revive(item);
      cursor = page.pagination.next;
    }
  }

  async #json<T>(
    path: string[],
    query: Query,
    signal: AbortSignal | undefined,
    body?: string,
  ): Promise<T> {
    const response = await this.#send(path, query, signal, body);
    return revive(parse(await response.text()));
  }

  async #send(
    path: string[],
    query: Query,
    signal: AbortSignal | undefined,
    body?: string,
    headers: Record<string, string> = {},
  ): Promise<Response> {
    if (path.some((part) => /^\.*$/.test(part))) throw new TypeError("That is not an id.");
    const url = new URL(`v1/${path.map(encodeURIComponent).join("/")}`, this.#server.base);
    for (const [name, value] of Object.entries(query)) {
      if (value) url.searchParams.set(name, String(value));
    }
    const response = await this.#server.fetch(url, {
      method: body ? "POST" : "GET",
      headers: {
        ...headers,
        authorization: `Bearer ${this.#server.key}`,
        "content-type": "application/json",
      },
      body: body ?? null,
      signal: signal ?? null,
      redirect: "error",
    });
    if (response.ok) return response;
    const said = (await response.json().catch(() => ({}))) as {
      error?: { code: string; message: string };
    };
    const { code = "unknown", message = `The server answered ${response.status}.` } =
      said.error ?? {};
    throw new ServerError(
      message,
      response.status,
      code,
      Number(response.headers.get("retry-after")) || undefined,
    );
  }
}
