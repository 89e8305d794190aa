/** Sends the requests of Vercel's sandbox API to a Cordon server, and lets none go to Vercel. */
import { subscribe } from "node:diagnostics_channel";
import { fetchWithinServer, serverUrl, settle } from "../server/connection.js";

const VERCEL_HOSTS = ["vercel.com", "api.vercel.com"];
const SANDBOX_PATH = /^(?:\/api)?\/(v\d+\/(?:sandboxes|drives)(?:\/.*)?)$/;

/** The path and the query below the API's root, if this is a request of the sandbox API. */
function sandboxTarget(url: URL): string | undefined {
  const path = SANDBOX_PATH.exec(url.pathname)?.[1];
  return path && VERCEL_HOSTS.includes(url.hostname) ? path + url.search : undefined;
}

/** Before it opens a terminal, the `sandbox` command checks its host, always on port 443. */
function isHealthCheck(url: URL): boolean {
  return url.pathname === "/health" && url.href === `https://${serverUrl({}).hostname}/health`;
}

function parse(url: string): URL | undefined {
  return URL.canParse(url) ? new URL(url) : undefined;
}

/** A request's own settings, with those that were given beside it. */
async function settingsOf(request: Request, init?: RequestInit): Promise<RequestInit> {
  const { method, headers, signal } = request;
  const body = request.body ? await request.arrayBuffer() : null;
  return { method, headers, signal, body, ...init };
}

export function redirectFetch(): void {
  const original = globalThis.fetch;
  globalThis.fetch = async (input, init) => {
    const url = parse(input instanceof Request ? input.url : String(input));
    if (url && isHealthCheck(url)) return original(new URL("health", serverUrl({})), init);

    const target = url && sandboxTarget(url);
    if (!target) return original(input, init);

    // Only now, so that the program can first load its variables from a file.
    const server = settle({ fetch: original });
    const settings = input instanceof Request ? await settingsOf(input, init) : init;
    const headers = new Headers(settings?.headers);
    headers.set("authorization", `Bearer ${server.key}`);
    return fetchWithinServer(server, target, { ...settings, headers });
  };
}

/**
 * A client that is bundled with its own `undici` uses neither the global `fetch` nor a module that
 * can be adapted. Every `undici` announces a request before it connects, but a subscriber cannot
 * refuse one. So the request gets a body that cannot be read, which fails it.
 */
export function refuseOtherTransports(): void {
  subscribe("undici:request:create", (message) => {
    const { request } = message as { request: { origin: string | URL; path: string } };
    const url = parse(String(request.origin).replace(/\/$/, "") + request.path);
    if (!url || !sandboxTarget(url)) return;

    Object.defineProperty(request, "body", {
      get() {
        throw new TypeError(
          "@cordon/sdk/vercel has refused a sandbox request to Vercel. " +
            "Keep @vercel/sandbox out of your bundle, and give it no fetch of your own.",
        );
      },
    });
  });
}
