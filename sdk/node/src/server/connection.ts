import type { ServerOptions } from "./types.js";

const VERCEL_BASES = ["https://api.vercel.com/", "https://vercel.com/api/"];
const MAX_REDIRECTS = 20;

/** The server has refused a request. */
export class ServerError extends Error {
  override name = "ServerError";

  constructor(
    message: string,
    readonly status: number,
    readonly code: string,
    /** With status 429. */
    readonly retryAfterSeconds?: number,
  ) {
    super(message);
  }
}

interface Connection {
  base: string;
  key: string;
  fetch: typeof fetch;
}

/** It ends with a slash. */
export function serverUrl(options: ServerOptions): URL {
  const url = new URL(options.url ?? (process.env.CORDON_URL || "http://127.0.0.1:7070"));
  return new URL(url.href.replace(/\/*$/, "/"));
}

export function settle(options: ServerOptions): Connection {
  const key = (options.key ?? process.env.CORDON_KEY)?.trim();
  if (!key) throw new TypeError("Give a key, or set CORDON_KEY: `cordon key create` makes one.");
  return { base: serverUrl(options).href, key, fetch: options.fetch ?? fetch };
}

/** Follows only the redirects with which the server prolongs a wait: those to the same route. */
export async function fetchWithinServer(
  server: Connection,
  target: string,
  init?: RequestInit,
): Promise<Response> {
  let url = server.base + target;
  for (let count = 0; count <= MAX_REDIRECTS; count++) {
    const response = await server.fetch(url, { ...init, redirect: "manual" });
    const location = response.headers.get("location");
    if (location === null || response.status < 300 || response.status > 399) return response;

    await response.body?.cancel();
    if (response.status !== 307 || !location.startsWith("?")) break;
    url = new URL(location, url).href;
  }
  throw new TypeError(`${server.base} has redirected a request: give the server's own address.`);
}

/**
 * The options that point `@vercel/sandbox` at a Cordon server, and at nothing else:
 * `Sandbox.create({ ...vercelOptions(), timeout: 60_000 })`.
 */
export function vercelOptions(options: ServerOptions = {}): {
  token: string;
  teamId: string;
  projectId: string;
  fetch: typeof fetch;
} {
  const server = settle(options);
  return {
    token: server.key,
    teamId: "cordon",
    projectId: "cordon",
    async fetch(input, init) {
      const url = String(input);
      const theirs = VERCEL_BASES.find((base) => url.startsWith(base));
      if (!theirs) throw new TypeError(`This fetch is only for the sandbox API, not for ${url}`);
      return fetchWithinServer(server, url.slice(theirs.length), init);
    },
  };
}
