/** What changes in the classes of `@vercel/sandbox`. */
import type { ClassName } from "./sources.js";

type ClientClass = new (options: { fetch?: typeof fetch }) => object;

interface Routed {
  routes: { port: number; url: string }[];
  domain(port: number | string): string;
}

interface SandboxClass {
  prototype: Routed;
  create(options?: { runtime?: string; __runtime?: string }): Promise<unknown>;
}

/** The clients read their team and their project from a token. The Cordon key is not in it. */
function placeholderToken(): string {
  const claims = { owner_id: "cordon", project_id: "cordon", exp: Date.UTC(2200, 0) / 1000 };
  const parts = [{ alg: "none", typ: "JWT" }, claims, "unsigned"];
  return parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
}

/** Version 5 would use the `fetch` of its own `undici`. */
function withGlobalFetch(Client: ClientClass): ClientClass {
  return class extends Client {
    constructor(options: { fetch?: typeof fetch }) {
      super({ ...options, fetch: options.fetch ?? globalThis.fetch });
    }
  };
}

function answerDomainFromRoutes(prototype: Routed): void {
  const original = prototype.domain;
  prototype.domain = function (port) {
    const route = this.routes.find((each) => each.port === Number(port));
    return route?.url ?? original.call(this, port);
  };
}

/** Version 5 drops `runtime`, but each version sends an option that starts with two underscores. */
function keepRuntime(Sandbox: SandboxClass): void {
  const original = Sandbox.create;
  Sandbox.create = function (options) {
    const sent = options?.runtime ? { ...options, __runtime: options.runtime } : options;
    return original.call(this, sent);
  };
}

/** Returns the class that is to take this one's place. */
export function adaptClass(name: ClassName, value: unknown): unknown {
  if (name === "BaseClient") {
    // As late as this, so that it does not hide a real token that the program loads from a file.
    process.env.VERCEL_OIDC_TOKEN ||= placeholderToken();
    return withGlobalFetch(value as ClientClass);
  }

  answerDomainFromRoutes((value as SandboxClass).prototype);
  if (name === "Sandbox") keepRuntime(value as SandboxClass);
  return value;
}
