import { createRequire } from "node:module";

declare const channel: unique symbol;
export type Channel = typeof channel;

/** A part of a command. sdk/bridge/bridge.h lists the commands. */
export type Field = string | Uint8Array | undefined;

interface Native {
  /** An empty path means no store. A channel keeps the process alive only while it is held. */
  open(storePath: string, isDefaultStore: boolean, onReadable: () => void): Channel;
  exchange(channel: Channel, commands: Field[], wantsEvents: boolean): string;
  exchangeOffThread(channel: Channel, commands: Field[]): Promise<string>;
  stayAwake(channel: Channel): void;
  hold(channel: Channel, holds: boolean): void;
  close(channel: Channel): void;
  /** The library's clock, which no fake timer replaces. */
  nowUs(): number;

  seal(secret: Uint8Array, expiresAtMs: number, bytes: string | Uint8Array): string;
  unseal(secret: Uint8Array, token: string): { expiresAtMs: number; bytes: Buffer };
  describe(ledger: Uint8Array): string;
  /** Seals a ledger between a codec and the library. No token made with it leaves the package. */
  transportSecret: Uint8Array;

  /** TypeScript for a JSON array of `{ name, description, input, arguments, output, needsApproval }`. */
  declare(functionsJson: string): string;
  /** What is wrong with the input, or "". It throws if the schema cannot be enforced. */
  check(schemaJson: string, inputJson: string): string;

  /** As sdk/bridge/host_copy.h describes it. */
  startCopy(
    source: string,
    destination: string,
    isOutward: boolean,
    maxBytes: number,
  ): { streamFd: number; resultFd: number };

  limitsJson: string;
}

const require = createRequire(import.meta.url);

/** An import would load everything that this module exports lazily: a tenth of a first run. */
export const util: typeof import("node:util") = require("node:util");

interface BuiltIns {
  "node:child_process": typeof import("node:child_process");
  "node:http": typeof import("node:http");
  "node:https": typeof import("node:https");
  "node:net": typeof import("node:net");
  "node:os": typeof import("node:os");
  "node:timers/promises": typeof import("node:timers/promises");
}

/** Only sandboxes need these, and loading even the first would add a third to a first run. */
export function builtIn<NAME extends keyof BuiltIns>(name: NAME): BuiltIns[NAME] {
  return require(name);
}

function load(): Native {
  try {
    return require("../native/cordon.node");
  } catch (cause) {
    throw new Error(
      "@cordon/sdk could not load its addon. It needs Linux with glibc, on the kind of processor " +
        `that the package was built for, and this is ${process.platform} on ${process.arch}.`,
      { cause },
    );
  }
}

export const native = load();
