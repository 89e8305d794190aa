// From the events of a command to its output and its result.
import { checkCount, MAX_HELD_BYTES } from "./checks.js";
import type { Event } from "./connection.js";
import { CutShortError, SandboxError } from "./error.js";
import type { SandboxExecResult, SandboxOutput, SandboxResultOptions } from "./types.js";

export const STREAMS = ["stdout", "stderr"] as const;
const MAX_CONTINUATION_BYTES = 3;

function isContinuation(byte: number | undefined): boolean {
  return byte !== undefined && (byte & 0xc0) === 0x80;
}

/** A last character that is not ASCII may lack some of its bytes, so it goes. */
function withoutLastCharacter(text: Buffer): Buffer {
  for (let count = 1; count <= MAX_CONTINUATION_BYTES; count++) {
    if ((text.at(-count) ?? 0) >= 0xc0) return text.subarray(0, -count);
    if (!isContinuation(text.at(-count))) break;
  }
  return text;
}

function fromWholeCharacter(text: Buffer): Buffer {
  let start = 0;
  while (start < MAX_CONTINUATION_BYTES && isContinuation(text[start])) start++;
  return text.subarray(start);
}

/** The start and the end of a stream that may be too long to keep whole. */
class Excerpt {
  totalBytes = 0;
  readonly #head: Uint8Array[] = [];
  #tail: Uint8Array[] = [];
  #headRoom: number;
  #tailBytes = 0;
  #hasGap = false;
  readonly #maxTailBytes: number;

  constructor(private readonly maxBytes: number) {
    this.#maxTailBytes = Math.floor(maxBytes / 2);
    this.#headRoom = maxBytes - this.#maxTailBytes;
  }

  get isCut(): boolean {
    return this.#hasGap || this.totalBytes > this.maxBytes;
  }

  add({ data, missingBytes }: SandboxOutput): void {
    this.totalBytes += data.length + missingBytes;
    if (missingBytes) {
      // There is one cut, so what lies between two gaps goes too.
      [this.#hasGap, this.#headRoom, this.#tail, this.#tailBytes] = [true, 0, [], 0];
    }
    const forHead = Math.min(data.length, this.#headRoom);
    this.#headRoom -= forHead;
    if (forHead) this.#head.push(data.subarray(0, forHead));
    if (forHead < data.length) this.#tail.push(data.subarray(forHead));
    this.#tailBytes += data.length - forHead;
    // It grows past its size first, so that each byte is moved only about once.
    if (this.#tailBytes > 2 * this.#maxTailBytes) {
      [this.#tail, this.#tailBytes] = [[this.#keptTail()], this.#maxTailBytes];
    }
  }

  bytes(): Buffer {
    if (!this.isCut || !this.maxBytes) return Buffer.concat([...this.#head, this.#keptTail()]);
    const head = withoutLastCharacter(Buffer.concat(this.#head));
    const tail = fromWholeCharacter(this.#keptTail());
    const cutBytes = this.totalBytes - head.length - tail.length;
    const note = `\n[… ${cutBytes} of ${this.totalBytes} bytes are cut here …]\n`;
    return Buffer.concat([head, Buffer.from(note), tail]);
  }

  #keptTail(): Buffer {
    return Buffer.concat(this.#tail).subarray(Math.max(this.#tailBytes - this.#maxTailBytes, 0));
  }
}

/** It returns the event of the command's exit. */
export async function* outputOf(
  events: AsyncIterable<Event>,
): AsyncGenerator<SandboxOutput, Event> {
  const newDecoder = () => new TextDecoder("utf-8", { ignoreBOM: true });
  const decoders = { stdout: newDecoder(), stderr: newDecoder() };
  let exit: Event | undefined;
  for await (const event of events) {
    if (event.event === "exit") exit = event;
    for (const stream of STREAMS) {
      const data = Buffer.from(event.event === stream ? String(event.data) : "", "base64");
      const missingBytes = event.event === "gap" ? Number(event[`${stream}Bytes`]) : 0;
      const text = decoders[stream].decode(data, { stream: !missingBytes && !exit });
      if (data.length || missingBytes || text) yield { stream, data, text, missingBytes };
    }
    if (exit) return exit;
  }
  throw new CutShortError(undefined);
}

/** Keeps a command's output up to its limit, and makes the result. */
export class OutputKeeper {
  readonly #excerpts: Record<SandboxOutput["stream"], Excerpt>;
  readonly #onOutput: SandboxResultOptions["onOutput"];

  constructor({ maxOutputBytes, onOutput }: SandboxResultOptions) {
    const maxBytes = maxOutputBytes ?? 16 << 20;
    checkCount("maxOutputBytes", maxBytes, 0, MAX_HELD_BYTES);
    this.#excerpts = { stdout: new Excerpt(maxBytes), stderr: new Excerpt(maxBytes) };
    this.#onOutput = onOutput;
  }

  async resultOf(events: AsyncIterable<Event>): Promise<SandboxExecResult> {
    const output = outputOf(events);
    try {
      for (let next = await output.next(); ; next = await output.next()) {
        if (next.done) return this.#finish(next.value);
        this.#excerpts[next.value.stream].add(next.value);
        await this.#onOutput?.(next.value);
      }
    } catch (error) {
      await output.return({ event: "exit" });
      if (!(error instanceof SandboxError)) throw error;
      const [stdout, stderr] = STREAMS.map((name) => this.#excerpts[name].bytes().toString());
      throw new SandboxError(error.message, error.code, stdout, stderr);
    }
  }

  #finish(exit: Event): SandboxExecResult {
    const { stdout, stderr } = this.#excerpts;
    const [stdoutBytes, stderrBytes] = [stdout.bytes(), stderr.bytes()];
    const result = {
      exitCode: exit.exitCode,
      stdout: stdoutBytes.toString(),
      stderr: stderrBytes.toString(),
      timedOut: exit.timedOut ?? false,
      outOfMemory: exit.outOfMemory ?? false,
      truncated: stdout.isCut || stderr.isCut,
    };
    return Object.defineProperties(result, {
      stdoutBytes: { value: stdoutBytes },
      stderrBytes: { value: stderrBytes },
      stdoutTotalBytes: { value: stdout.totalBytes },
      stderrTotalBytes: { value: stderr.totalBytes },
    }) as SandboxExecResult;
  }
}
