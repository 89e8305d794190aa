/*
 * The client reads and writes with plain JSON.parse() and JSON.stringify(). The first rounds an
 * integer beyond 2^53, and the second throws for a BigInt.
 */
import { ownMember } from "../options.js";
import { rawJSON, replaceBigInts } from "../values.js";
import { copyInBlock, copyInContent, isObject } from "./content.js";

/** It compares and prints as its BigInt does, for an execute() that wraps the client's. */
function sendableInteger(integer: bigint): unknown {
  if (Number.isSafeInteger(Number(integer))) return Number(integer);
  const digits = rawJSON(String(integer));
  return Object.defineProperty(Object(integer), "toJSON", { value: () => digits });
}

/** The input, such that JSON.stringify() writes the digits of each BigInt. */
export function sendableInput(input: unknown): unknown {
  let hasBigInt = false;
  const copy = replaceBigInts(input, (integer) => {
    hasBigInt = true;
    return sendableInteger(integer);
  });
  return hasBigInt ? copy : input;
}

/** Every number beyond 2^53 is whole, so only a text can show that it was sent as a float. */
function mayBeRounded(value: unknown): boolean {
  return typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
}

/** Whether the value has a number that may be rounded, and that its copy lacks. */
export function lacksDigits(value: unknown, copy?: unknown): boolean {
  if (mayBeRounded(value)) return copy === undefined;
  if (typeof value !== "object" || value === null) return false;
  return Object.entries(value).some(([key, member]) => lacksDigits(member, ownMember(copy, key)));
}

function merge(value: unknown, copy: unknown): unknown {
  if (mayBeRounded(value)) return copy;
  if (Array.isArray(value)) return value.map((item, at) => merge(item, ownMember(copy, `${at}`)));
  if (!isObject(value)) return value;
  const members = Object.entries(value);
  return Object.fromEntries(members.map(([key, it]) => [key, merge(it, ownMember(copy, key))]));
}

/** Digits are matched by their place, never by their value: neighbouring ids round alike. */
function* copiesOf(value: unknown, content: unknown[]): Generator<unknown> {
  yield copyInContent(content, value);
  for (const block of content) yield copyInBlock(block, value);
  if (!isObject(value)) return;
  for (const [key, member] of Object.entries(value)) {
    if (!lacksDigits(member)) continue;
    yield { [key]: copyInContent(content, member) };
    for (const block of content) yield { [key]: copyInBlock(block, member) };
    // One block cannot vouch for two members.
    return;
  }
}

export function roundingError(): Error {
  return new Error(
    "It has a number beyond 2^53 that the MCP client may have rounded, " +
      "and no JSON text with the exact digits.",
  );
}

/** Takes the digits that the client has rounded from the text. Nothing if that lacks some. */
export function withDigits(value: unknown, content: unknown[]): unknown {
  if (!lacksDigits(value)) return value;
  for (const copy of copiesOf(value, content)) {
    if (!lacksDigits(value, copy)) return merge(value, copy);
  }
  return undefined;
}
