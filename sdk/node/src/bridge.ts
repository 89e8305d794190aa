import { messageOf } from "./errors.js";
import type { BridgeEvent } from "./events.js";
import { type Channel, type Field, native } from "./native.js";

type Listener = (event: BridgeEvent) => void;

const LAST_EVENTS = new Set(["end", "done", "refused"]);

/**
 * A runtime of the library, started on first use. One with a store waits for the disk, so it does
 * all its work on the thread pool. Any other is faster on this thread.
 */
export class Bridge {
  readonly #storePath: string;
  readonly #isDefaultStore: boolean;
  readonly #listeners = new Map<number, Listener>();
  #channel: Channel | undefined;
  #commands: Field[] = [];
  #lastId = 0;
  #willFlush = false;
  #isHeld = false;
  #closesWhenIdle = false;

  constructor(storePath = "", isDefaultStore = false) {
    this.#isDefaultStore = isDefaultStore;
    this.#storePath = storePath;
  }

  get isStarted(): boolean {
    return this.#channel !== undefined;
  }

  /** Sends the commands with a new id as their last field. The listener must not throw. */
  request(commands: Field[], listener: Listener): string {
    this.#listeners.set(++this.#lastId, listener);
    const id = String(this.#lastId);
    this.send(commands);
    this.#commands.push(id);
    return id;
  }

  send(commands: Field[]): void {
    for (const field of commands) this.#commands.push(field);
    if (this.#willFlush) return;
    // Later, so that no host function is ever called from inside its caller's own code.
    this.#willFlush = true;
    void Promise.resolve().then(() => this.#flush(false));
  }

  /** As send(), but at once where it can, because a script is waiting. */
  answer(command: Field[]): void {
    if (this.#willFlush) {
      this.send(command);
    } else {
      this.#commands = command;
      this.#flush(false);
    }
    // With more runs than one, the cores have better things to do.
    if (this.#channel && !this.#storePath && this.#listeners.size === 1)
      native.stayAwake(this.#channel);
  }

  /** Stops the runtime once it has no more work. A later request starts a new one. */
  close(): void {
    this.#closesWhenIdle = true;
    if (!this.#willFlush) this.#updateHold();
  }

  #flush(wantsEvents: boolean): void {
    this.#willFlush = true;
    try {
      this.#channel ??= native.open(this.#storePath, this.#isDefaultStore, () => this.#flush(true));
      if (this.#storePath) {
        native.exchangeOffThread(this.#channel, this.#takeCommands()).then(
          (events) => this.#afterOffThread(events),
          (error) => this.#abandon(error),
        );
        return;
      }
      this.#dispatch(native.exchange(this.#channel, this.#takeCommands(), wantsEvents));
      while (this.#commands.length) {
        this.#dispatch(native.exchange(this.#channel, this.#takeCommands(), false));
      }
      this.#rest();
    } catch (error) {
      this.#abandon(error);
    }
  }

  #takeCommands(): Field[] {
    const commands = this.#commands;
    this.#commands = [];
    return commands;
  }

  #afterOffThread(events: string): void {
    this.#dispatch(events);
    if (this.#commands.length) this.#flush(true);
    else this.#rest();
  }

  #dispatch(events: string): void {
    if (events === "[]") return;
    for (const event of JSON.parse(events) as (BridgeEvent & { id: number })[]) {
      const listener = this.#listeners.get(event.id);
      if (LAST_EVENTS.has(event.type)) this.#listeners.delete(event.id);
      listener?.(event);
    }
  }

  #rest(): void {
    this.#willFlush = false;
    this.#updateHold();
  }

  #updateHold(): void {
    const hasWork = this.#listeners.size > 0;
    if (!this.#channel) return;
    if (this.#closesWhenIdle && !hasWork) {
      this.#stop();
    } else if (hasWork !== this.#isHeld) {
      this.#isHeld = hasWork;
      native.hold(this.#channel, hasWork);
    }
  }

  #stop(): void {
    if (this.#channel) native.close(this.#channel);
    this.#channel = undefined;
    this.#isHeld = false;
  }

  #abandon(error: unknown): void {
    const listeners = [...this.#listeners.values()];
    this.#stop();
    this.#listeners.clear();
    this.#commands = [];
    this.#willFlush = false;
    for (const listener of listeners) listener({ type: "refused", message: messageOf(error) });
  }
}
