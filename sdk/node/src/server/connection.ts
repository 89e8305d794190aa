import type { ServerOptions } from "./types.js";

const VERCEL_BASES = ["https://api.vercel.com/", "https://vercel.com/api/"];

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

export function settle(options: ServerOptions): { base: string; key: string; fetch: typeof fetch } {
  const key = (options.key ?? process.env.CORDON_KEY)?.trim();
  if (!key) throw new TypeError("Give a key, or set CORDON_KEY: `cordon key create` makes one.");
  const url = new URL(options.url ?? (process.env.CORDON_URL || "http://127.0.0.1:7070"));
  return { base: url.href.replace(/\/*$/, "/"), key, fetch: options.fetch ?? fetch };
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
      return server.fetch(server.base + url.slice(theirs.length), { ...init, redirect: "error" });
    },
  };
}
