import { RunProtocolError } from "../errors.js";
import { checkPositive } from "../limits.js";
import { DEFAULT_MAX_AGE_MS } from "./signed.js";
import type {
  ContinuationCodec,
  ContinuationDecodeTransaction,
  ContinuationOperationContext,
  ContinuationStorage,
} from "./types.js";

const KEY_BYTES = 32;

function randomKey(): string {
  return Buffer.from(crypto.getRandomValues(new Uint8Array(KEY_BYTES))).toString("base64url");
}

function isKey(key: unknown): key is string {
  const bytes =
    typeof key === "string" && key.length <= 2 * KEY_BYTES && Buffer.from(key, "base64url");
  return bytes && bytes.length === KEY_BYTES && bytes.toString("base64url") === key;
}

async function spend(storage: ContinuationStorage, key: string, claimId: string): Promise<void> {
  try {
    await storage.consume(key, claimId);
  } catch (error) {
    await storage.release(key, claimId);
    throw error;
  }
}

async function claim(
  storage: ContinuationStorage,
  key: unknown,
  context: ContinuationOperationContext | undefined,
): Promise<ContinuationDecodeTransaction> {
  context?.abortSignal.throwIfAborted();
  if (!isKey(key)) throw new RunProtocolError("That is not the key of a stored continuation.");
  const claimId = randomKey();
  const stored = await storage.acquire(key, claimId, context);
  if (context?.abortSignal.aborted) {
    if (stored) await storage.release(key, claimId);
    throw context.abortSignal.reason;
  }
  if (!stored) throw new RunProtocolError("The stored continuation was not found, or is in use.");
  const hasExpiry = Number.isSafeInteger(stored.expiresAtMs);
  if (!hasExpiry || stored.expiresAtMs <= Date.now()) {
    await storage.consume(key, claimId);
    throw new RunProtocolError(
      `The stored continuation ${hasExpiry ? "has expired" : "is damaged"}.`,
    );
  }

  let committed: Promise<void> | undefined;
  let released: Promise<void> | undefined;
  return {
    state: structuredClone(stored.state),
    commit() {
      if (released) throw new RunProtocolError("This continuation has been released.");
      committed ??= spend(storage, key, claimId);
      return committed;
    },
    rollback() {
      if (!committed) released ??= (async () => storage.release(key, claimId))();
      return committed ?? released;
    },
  };
}

/** Its tokens are keys into your own storage. The first resume that is accepted spends one. */
export function createStoredContinuationCodec({
  storage,
  maxAgeMs = DEFAULT_MAX_AGE_MS,
}: {
  storage: ContinuationStorage;
  maxAgeMs?: number;
}): ContinuationCodec<string> {
  checkPositive("maxAgeMs", maxAgeMs);

  async function decode(key: string, context?: ContinuationOperationContext) {
    const transaction = await claim(storage, key, context);
    await transaction.commit();
    return transaction.state;
  }

  return {
    async encode(state, context) {
      context?.abortSignal.throwIfAborted();
      const key = randomKey();
      const stored = { state: structuredClone(state), expiresAtMs: Date.now() + maxAgeMs };
      await storage.set(key, stored, context);
      if (context?.abortSignal.aborted) {
        // Nobody will get this key. If it cannot be removed, it still expires.
        await decode(key).catch(() => {});
        throw context.abortSignal.reason;
      }
      return key;
    },
    decode,
    decodeTransaction: (key, context) => claim(storage, key, context),
  };
}
