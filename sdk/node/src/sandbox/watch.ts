/// <reference lib="esnext.disposable" preserve="true" />
import type { Call, Connection, Event } from "./connection.js";
import { follow } from "./reconnect.js";
import type { SandboxFileChange } from "./types.js";

/** The changes in a folder since `watch()` resolved. Leaving a loop over it closes it. */
export class SandboxWatcher implements AsyncIterable<SandboxFileChange>, AsyncDisposable {
  readonly #closing = new AbortController();
  readonly #events: AsyncGenerator<Event, unknown>;

  private constructor(connection: Connection, path: string, call: Call) {
    const signals = [this.#closing.signal, ...(call.abortSignal ? [call.abortSignal] : [])];
    const abortSignal = AbortSignal.any(signals);
    this.#events = follow(connection, path, () => ({ ...call, abortSignal }));
  }

  /** @internal */
  static async start(connection: Connection, path: string, call: Call): Promise<SandboxWatcher> {
    const watcher = new SandboxWatcher(connection, path, call);
    await watcher.#events.next();
    return watcher;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<SandboxFileChange, void> {
    try {
      for await (const { event, path = "" } of this.#events) {
        // It is ready again only after a connection has broken.
        yield { type: event === "ready" ? "missed" : event, path } as SandboxFileChange;
      }
    } catch (error) {
      if (!this.#closing.signal.aborted) throw error;
    }
  }

  /** A loop over it then ends. */
  async close(): Promise<void> {
    this.#closing.abort();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
