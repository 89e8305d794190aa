import { join, resolve } from "node:path";
import { Bridge } from "./bridge.js";
import { RunError } from "./errors.js";
import { checkPositive } from "./limits.js";

export interface StoreOptions {
  /** How long a run can be resumed after its last change. Default: 7 days. */
  maxAgeMs?: number;
}

export interface StoredRun {
  /** The `logicalRunId` of its calls. */
  runId: string;
  /** A run that was "stopped" was cut off, by a crash say, and can be resumed. */
  state: "running" | "paused" | "stopped" | "completed" | "failed";
  continuation: string;
  updatedAtMs: number;
  expiresAtMs: number;
}

interface Internals {
  bridge: Bridge;
  maxAgeMs: number | undefined;
  /** The runs under way, which close() waits for. */
  users: Set<Promise<unknown>>;
  closing?: Promise<void>;
}

const internals = new WeakMap<Store, Internals>();
const abandoned = new FinalizationRegistry<Internals>(close);

function ask<VALUE>(bridge: Bridge, ...command: string[]): Promise<VALUE> {
  return new Promise((fulfil, reject) => {
    bridge.request(command, (event) => {
      if (event.type === "done") fulfil(event.value as VALUE);
      else if (event.type === "refused") reject(new RunError(event.message));
    });
  });
}

function close(state: Internals): Promise<void> {
  state.closing ??= Promise.allSettled(state.users).then(async () => {
    // Nothing is left to lose if this fails, because every write was synced.
    if (state.bridge.isStarted) await ask(state.bridge, "close").catch(() => {});
    state.bridge.close();
  });
  return state.closing;
}

/** @internal */
export async function withStore<VALUE>(
  store: Store,
  use: (bridge: Bridge, maxAgeMs: number | undefined) => Promise<VALUE>,
): Promise<VALUE> {
  const state = internals.get(store);
  if (!state) throw new TypeError("store must be a Store.");
  if (state.closing) throw new RunError("The store is closed.");
  const work = use(state.bridge, state.maxAgeMs);
  state.users.add(work);
  try {
    return await work;
  } finally {
    state.users.delete(work);
  }
}

function defaultPath(): string {
  const { CORDON_HOME, XDG_STATE_HOME, HOME } = process.env;
  if (CORDON_HOME) return resolve(CORDON_HOME, "cordon.db");
  const states = XDG_STATE_HOME || (HOME && join(HOME, ".local/state"));
  if (states) return resolve(states, "cordon/cordon.db");
  throw new RunError("There is no state folder: set CORDON_HOME or HOME, or give the run a store.");
}

let sharedDefault: Store | undefined;

/** For runs that were given none. @internal */
export function defaultStore(): Store {
  if (sharedDefault?.path !== defaultPath()) {
    void sharedDefault?.close();
    sharedDefault = new Store();
  }
  return sharedDefault;
}

/** Stores a run that has paused outside any store, and gives its token. @internal */
export function keepByDefault(ledger: string): Promise<string> {
  return withStore(defaultStore(), (bridge) => ask(bridge, "keep", ledger));
}

/**
 * A SQLite file that records each call before and after it is made. Any number of processes may
 * share it, in any language. It is created, with mode 0600, when it is first used.
 */
export class Store {
  readonly path: string;

  /** Without a path, it is the store of the `cordon` command and of runs that were given none. */
  constructor(path?: string, { maxAgeMs }: StoreOptions = {}) {
    if (path !== undefined && (typeof path !== "string" || !path || path.includes("\0"))) {
      throw new TypeError("A store needs the path of a file.");
    }
    if (maxAgeMs !== undefined) checkPositive("maxAgeMs", maxAgeMs);
    this.path = path === undefined ? defaultPath() : resolve(path);
    const bridge = new Bridge(this.path, path === undefined);
    const state = { bridge, maxAgeMs, users: new Set<Promise<unknown>>() };
    internals.set(this, state);
    abandoned.register(this, state);
  }

  /** Every run, oldest first, with a token that resumes it. */
  list(): Promise<StoredRun[]> {
    return withStore(this, (bridge) => ask(bridge, "list"));
  }

  /** Deletes the runs that have expired, and gives their number. */
  prune(): Promise<number> {
    return withStore(this, (bridge) => ask(bridge, "prune"));
  }

  /** Waits for its runs to end, and then lets go of the file. An idle store needs no closing to exit. */
  close(): Promise<void> {
    return close(internals.get(this) as Internals);
  }
}
