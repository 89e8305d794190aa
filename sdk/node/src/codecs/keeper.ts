import {
  messageOf,
  RunAbortedError,
  RunError,
  RunProtocolError,
  RunTimeoutError,
} from "../errors.js";
import { limitOf } from "../limits.js";
import { native } from "../native.js";
import type { RunLimits } from "../types.js";
import { checkTokenSize, sealerOf } from "./signed.js";
import { ledgerOf, stateOf } from "./state.js";
import type {
  ContinuationCodec,
  ContinuationDecodeTransaction,
  ContinuationOperationContext,
} from "./types.js";

export interface Claim {
  /** For the library. */
  token: string;
  /** How long the codec's next token lasts, if that is known. */
  maxAgeMs?: number;
  /** Getting it took none of the run's time. */
  isInstant?: true;
  commit?: () => Promise<void>;
  /** Does nothing once a commit has begun. */
  rollback?: () => Promise<void>;
}

/** The library remembers until the expiry that the token is spent. */
function forLibrary(ledger: Buffer, expiresAtMs = Number.MAX_SAFE_INTEGER): string {
  return native.seal(native.transportSecret, expiresAtMs, ledger);
}

/** Takes one attempt's ledger to and from the application's codec, within the attempt's time. */
export class Keeper {
  readonly #codec: ContinuationCodec;
  readonly #abortSignal: AbortSignal | undefined;
  readonly #timeoutMs: number;
  readonly #maxBytes: number;
  readonly #startedAtUs = native.nowUs();

  constructor(codec: ContinuationCodec, limits: RunLimits, abortSignal?: AbortSignal) {
    this.#codec = codec;
    this.#abortSignal = abortSignal;
    this.#timeoutMs = limitOf(limits, "timeoutMs");
    this.#maxBytes = limitOf(limits, "maxContinuationBytes");
  }

  get remainingMs(): number {
    return Math.max(1, this.#timeoutMs - Math.floor((native.nowUs() - this.#startedAtUs) / 1000));
  }

  /** From the library's token to the application's. */
  async issue(libraryToken: string): Promise<unknown> {
    const codec = this.#codec;
    const ledger = native.unseal(native.transportSecret, libraryToken).bytes;
    const token =
      sealerOf(codec)?.seal(ledger) ??
      (await this.#inTime((context) => codec.encode(stateOf(ledger), context)));
    checkTokenSize(token, this.#maxBytes);
    return token;
  }

  async redeem(token: unknown): Promise<Claim> {
    checkTokenSize(token, this.#maxBytes);
    const sealer = sealerOf(this.#codec);
    if (sealer) {
      const { bytes, expiresAtMs } = sealer.unseal(token);
      return { token: forLibrary(bytes, expiresAtMs), maxAgeMs: sealer.maxAgeMs, isInstant: true };
    }

    const transaction = await this.#decode(token);
    let isCommitting = false;
    const commit = async () => {
      isCommitting = true;
      await this.#inTime(() => transaction.commit());
    };
    const rollback = async () => {
      if (!isCommitting) await transaction.rollback();
    };
    try {
      return { token: forLibrary(ledgerOf(transaction.state)), commit, rollback };
    } catch (error) {
      await rollback();
      throw error;
    }
  }

  async #decode(token: unknown): Promise<ContinuationDecodeTransaction> {
    try {
      const codec = this.#codec;
      return await this.#inTime(
        async (context) =>
          codec.decodeTransaction
            ? codec.decodeTransaction(token, context)
            : { state: await codec.decode(token, context), commit() {}, rollback() {} },
        (unwanted) => unwanted.rollback(),
      );
    } catch (error) {
      if (RunError.isInstance(error)) throw error;
      const cause = messageOf(error);
      throw new RunProtocolError(`The codec failed to decode the token: ${cause}`, { cause });
    }
  }

  async #inTime<VALUE>(
    work: (context: ContinuationOperationContext) => VALUE | Promise<VALUE>,
    discard?: (late: VALUE) => unknown,
  ): Promise<VALUE> {
    const outer = this.#abortSignal;
    if (outer?.aborted) throw new RunAbortedError();
    const controller = new AbortController();
    const context = { abortSignal: controller.signal, deadlineMs: Date.now() + this.remainingMs };
    let giveUp!: (error: RunError, reason?: unknown) => void;
    const givenUp = new Promise<never>((_, reject) => {
      giveUp = (error, reason = error) => {
        reject(error);
        controller.abort(reason);
      };
    });
    const onAbort = () => giveUp(new RunAbortedError(), outer?.reason);
    const timer = setTimeout(() => giveUp(new RunTimeoutError(this.#timeoutMs)), this.remainingMs);
    outer?.addEventListener("abort", onAbort);

    const working = (async () => work(context))();
    try {
      return await Promise.race([givenUp, working]);
    } catch (error) {
      working.then(discard).catch(() => {});
      throw error;
    } finally {
      clearTimeout(timer);
      outer?.removeEventListener("abort", onAbort);
    }
  }
}
