// What a script or a guest made, in a form and a size that a model can take.
import type { JSONValue } from "ai";
import { shownValue } from "./values.js";

export const DEFAULT_MAX_OUTPUT_CHARS = 20_000;

export function cutMiddle(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  const half = Math.floor(maxChars / 2);
  const start = text.slice(0, half).replace(/\p{Surrogate}$/u, "");
  const end = text.slice(text.length - half).replace(/^\p{Surrogate}/u, "");
  return `${start}\n[… ${text.length - start.length - end.length} characters cut …]\n${end}`;
}

export function shortValue(value: unknown, maxChars: number): JSONValue {
  if (typeof value === "string") return cutMiddle(value, maxChars);
  const shown = shownValue(value);
  const json = JSON.stringify(shown);
  return json.length > maxChars ? cutMiddle(json, maxChars) : shown;
}
