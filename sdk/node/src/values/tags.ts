// The vocabulary of docs/reference/values.md.

export const TAG_KEY = "$cordon";

/** In data, such a key gains one "$". */
export function resemblesTag(key: string): boolean {
  return key[0] === "$" && /^\$+cordon$/.test(key);
}
