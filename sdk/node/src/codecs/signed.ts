import { messageOf, RunProtocolError } from "../errors.js";
import { checkPositive, limitOf } from "../limits.js";
import { native } from "../native.js";
import { ledgerOf, stateOf } from "./state.js";
import type {
  ContinuationCodec,
  RunContinuationState,
  SignedContinuationCodecOptions,
} from "./types.js";

export const DEFAULT_MAX_AGE_MS = 3_600_000;

const MIN_SECRET_BYTES = 32;
const OPEN_BRACE = 0x7b;

export function checkTokenSize(token: unknown, maxBytes: number): void {
  const bytes =
    typeof token === "string" || token instanceof Uint8Array ? Buffer.byteLength(token) : 0;
  if (bytes > maxBytes) {
    throw new RunProtocolError(`The continuation exceeds the ${maxBytes} byte size limit.`, {
      bytes,
      maxBytes,
    });
  }
}

/** The library's self-contained tokens, under the options of `run`'s signed ones. @internal */
export class Sealer {
  readonly #secrets: Buffer[];
  readonly maxAgeMs: number;
  readonly #maxTokenBytes: number;
  readonly #clockSkewMs: number;

  constructor(options: SignedContinuationCodecOptions) {
    this.#secrets = [options.secret, ...(options.verificationSecrets ?? [])].map((secret) =>
      Buffer.from(secret),
    );
    this.maxAgeMs = options.maxAgeMs ?? DEFAULT_MAX_AGE_MS;
    this.#maxTokenBytes = options.maxTokenBytes ?? limitOf({}, "maxContinuationBytes");
    this.#clockSkewMs = options.clockSkewMs ?? 60_000;
    if (this.#secrets.some((secret) => secret.length < MIN_SECRET_BYTES)) {
      throw new TypeError(`A continuation secret must have at least ${MIN_SECRET_BYTES} bytes.`);
    }
    checkPositive("maxAgeMs", this.maxAgeMs);
    checkPositive("maxTokenBytes", this.#maxTokenBytes);
    if (!Number.isSafeInteger(this.#clockSkewMs) || this.#clockSkewMs < 0) {
      throw new TypeError("clockSkewMs must be a non-negative integer.");
    }
  }

  seal(content: Uint8Array | string): string {
    const token = native.seal(this.#secrets[0] as Buffer, Date.now() + this.maxAgeMs, content);
    checkTokenSize(token, this.#maxTokenBytes);
    return token;
  }

  unseal(token: unknown): { expiresAtMs: number; bytes: Buffer } {
    if (typeof token !== "string") throw new RunProtocolError("A token must be a string.");
    checkTokenSize(token, this.#maxTokenBytes);
    const { expiresAtMs, bytes } = this.#authenticate(token);
    const leftMs = expiresAtMs - Date.now();
    if (leftMs <= 0) throw new RunProtocolError("The continuation has expired.");
    if (leftMs > this.maxAgeMs + this.#clockSkewMs) {
      throw new RunProtocolError(
        "The continuation was issued in the future, or with a longer lifetime than maxAgeMs.",
      );
    }
    return { expiresAtMs, bytes };
  }

  #authenticate(token: string): { expiresAtMs: number; bytes: Buffer } {
    let problem: unknown;
    for (const secret of this.#secrets) {
      try {
        return native.unseal(secret, token);
      } catch (error) {
        problem = error;
      }
    }
    throw new RunProtocolError(`The continuation has no valid signature: ${messageOf(problem)}.`);
  }
}

const sealers = new WeakMap<ContinuationCodec, { sealer: Sealer } & ContinuationCodec<string>>();

/** For a signed codec that nobody has patched, whose state a runner then need not build. @internal */
export function sealerOf(codec: ContinuationCodec): Sealer | undefined {
  const made = sealers.get(codec);
  const isIntact = made?.encode === codec.encode && made.decode === codec.decode;
  return isIntact && !codec.decodeTransaction ? made.sealer : undefined;
}

/** A state that a wrapping codec has added to is kept as JSON, which no ledger starts like. */
function contentOf(state: RunContinuationState): Buffer | string {
  try {
    return ledgerOf(state);
  } catch {
    return JSON.stringify({ ...state });
  }
}

/** Its tokens hold the whole run, encrypted and authenticated. */
export function createSignedContinuationCodec(
  options: SignedContinuationCodecOptions,
): ContinuationCodec<string> {
  const sealer = new Sealer(options);
  const codec: ContinuationCodec<string> = {
    encode: (state) => sealer.seal(contentOf(state)),
    decode(token) {
      const content = sealer.unseal(token).bytes;
      return content[0] === OPEN_BRACE ? JSON.parse(content.toString()) : stateOf(content);
    },
  };
  sealers.set(codec, { ...codec, sealer });
  return codec;
}
