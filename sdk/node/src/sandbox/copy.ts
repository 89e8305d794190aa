// Copies, of which sdk/bridge/host_copy.h does the host's half.
import type { Socket } from "node:net";
import { basename } from "node:path";
import { builtIn, native } from "../native.js";
import { checkText } from "./checks.js";
import type { Connection } from "./connection.js";
import { CutShortError, SandboxError, visible } from "./error.js";

/** As for `cordon sandbox cp`, whatever the guest cannot copy is a refusal. */
const codes = { not_found: "SANDBOX_REFUSED" } as const;

interface Copy {
  source: string;
  destination: string;
  abortSignal: AbortSignal | undefined;
  /** Only a copy out has one. */
  maxBytes?: number;
}

async function readResult(fd: number): Promise<{ code?: string; message: string }> {
  let text = "";
  for await (const chunk of new (builtIn("node:net").Socket)({ fd, writable: false })) {
    text += chunk;
    if (text.endsWith("\n")) return JSON.parse(text);
  }
  return { code: "SANDBOX_FAILED", message: "The copy has run out of memory." };
}

/** When one half fails, the other sees only that the stream has stopped. */
async function run(copy: Copy, carry: (stream: Socket) => Promise<unknown>): Promise<void> {
  const isOutward = copy.maxBytes !== undefined;
  const { streamFd, resultFd } = native.startCopy(
    checkText("source", copy.source),
    checkText("destination", copy.destination),
    isOutward,
    copy.maxBytes ?? 0,
  );
  const ends = { fd: streamFd, readable: !isOutward, writable: isOutward };
  const stream = new (builtIn("node:net").Socket)(ends).on("error", () => {});
  const [carried] = await Promise.allSettled([carry(stream)]);
  stream.destroy();
  const { code, message } = await readResult(resultFd);

  copy.abortSignal?.throwIfAborted();
  if (code && code !== "CUT_SHORT") {
    throw new SandboxError(visible(message), code as SandboxError["code"]);
  }
  if (carried.status === "rejected") throw carried.reason;
  if (code) throw new CutShortError(new Error(visible(message)));
}

export function copyIn(connection: Connection, path: string, copy: Copy): Promise<void> {
  return run(copy, (body) => {
    const query = { path: copy.destination, name: basename(copy.source) || "." };
    return connection.json("PUT", path, { query, body, codes, abortSignal: copy.abortSignal });
  });
}

export function copyOut(connection: Connection, path: string, copy: Copy): Promise<void> {
  return run(copy, async (stream) => {
    const call = { query: { path: copy.source }, codes, abortSignal: copy.abortSignal };
    for await (const chunk of (await connection.send("GET", path, call)).chunks()) {
      const failure = await new Promise((done) => stream.write(chunk, done));
      if (failure) return;
    }
  });
}
