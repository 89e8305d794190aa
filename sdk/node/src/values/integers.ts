// JSON.parse() rounds a large integer, so each one is rewritten as a BigInt's tag beforehand.
import { TAG_KEY } from "./tags.js";

/**
 * A quick test for 16 digits that start no fraction and no string. Each digit is written out,
 * because V8 then skips ahead, and scans ten times as fast as with a count.
 */
const MAY_HAVE_ONE = new RegExp(`${"\\d".repeat(16)}(?<![\\d."]\\d{16})`);

/** An escape, a quote, or a whole number token with at least 16 digits. */
const TOKENS = /\\.|"|(?<![\d.eE+-])-?\d{16,}(?![\d.eE])/g;

/** `json` is valid. */
export function tagLargeIntegers(json: string): string {
  if (!MAY_HAVE_ONE.test(json)) return json;
  let isInString = false;
  return json.replace(TOKENS, (token) => {
    if (token === '"') isInString = !isInString;
    const isKept = isInString || token === '"' || Number.isSafeInteger(Number(token));
    return isKept ? token : `{"${TAG_KEY}":["bigint","${token}"]}`;
  });
}
