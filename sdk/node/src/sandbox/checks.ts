// The arguments that only the package sees. The server checks the rest.
import { SandboxError } from "./error.js";

/** What is held in memory whole. Node has no string of twice this. */
export const MAX_HELD_BYTES = 256 << 20;

// With the u flag, the halves of a pair do not match.
const LONE_SURROGATE = /\p{Surrogate}/u;

export function invalid(problem: string): SandboxError {
  return new SandboxError(problem, "SANDBOX_INVALID");
}

export function checkNoOthers(others: object): void {
  for (const [key, value] of Object.entries(others)) {
    if (value !== undefined) throw invalid(`${key} is not a known option.`);
  }
}

export function checkCount(name: string, value: number, min: number, max: number): void {
  if (!Number.isInteger(value) || value < min || value > max) {
    throw invalid(`${name} must be a whole number from ${min} to ${max}.`);
  }
}

export function checkText(name: string, text: string): string {
  if (typeof text !== "string" || !text) throw invalid(`${name} must be a string, and not empty.`);
  if (text.includes("\0")) throw invalid(`${name} has a NUL.`);
  if (LONE_SURROGATE.test(text)) throw invalid(`${name} has a lone surrogate.`);
  return text;
}

export function checkCommand(command: readonly string[]): void {
  if (!Array.isArray(command)) {
    throw invalid('The command must be an array, such as ["sh", "-c", "ls | wc -l"].');
  }
}

export function bytesOf(data: unknown): Uint8Array {
  if (data instanceof Uint8Array) return data;
  if (typeof data !== "string") throw invalid("The data must be a string or a Uint8Array.");
  if (LONE_SURROGATE.test(data)) {
    throw invalid(
      "The text has a lone surrogate, which UTF-8 cannot hold. Remove it, or give bytes.",
    );
  }
  return Buffer.from(data);
}
