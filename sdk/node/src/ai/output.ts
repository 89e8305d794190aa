// What a script or a guest made, in a form and a size that a model can take.
import type { JSONValue } from "ai";

export const DEFAULT_MAX_OUTPUT_CHARS = 20_000;

const MAX_JSON_CHARS = 8 << 20;

export function cutMiddle(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  const half = Math.floor(maxChars / 2);
  const start = text.slice(0, half).replace(/\p{Surrogate}$/u, "");
  const end = text.slice(text.length - half).replace(/^\p{Surrogate}/u, "");
  return `${start}\n[… ${text.length - start.length - end.length} characters cut …]\n${end}`;
}

function plain(value: unknown): unknown {
  if (typeof value === "bigint") return String(value);
  if (value instanceof Error) return { name: value.name, message: value.message };
  const isList = value instanceof Map || value instanceof Set || ArrayBuffer.isView(value);
  return isList ? Array.from(value as Iterable<unknown>) : value;
}

/** It counts as it goes: a small value that shares its parts can have a vast text. */
export function jsonOf(value: unknown): string {
  let room = MAX_JSON_CHARS;
  const json = JSON.stringify(value, function (this: unknown, key, given) {
    const member = plain(given);
    room -= typeof member === "string" ? member.length + 2 : 2;
    room -= Array.isArray(this) ? 0 : key.length;
    if (room < 0) throw new RangeError("The value is too large as JSON.");
    return member;
  });
  return json ?? "null";
}

export function shortValue(value: unknown, maxChars: number): JSONValue {
  if (typeof value === "string") return cutMiddle(value, maxChars);
  const json = jsonOf(value);
  return json.length > maxChars ? cutMiddle(json, maxChars) : JSON.parse(json);
}
