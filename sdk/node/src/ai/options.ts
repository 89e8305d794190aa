/** A misspelt option could be one that was meant to guard something. */
export function checkKeys(given: object, known: readonly string[], what: string): void {
  const stray = Object.keys(given).find((key) => !known.includes(key));
  if (stray !== undefined) throw new TypeError(`Unknown ${what}: ${stray}.`);
}

export function ownMember(object: unknown, key: string): unknown {
  return object != null && Object.hasOwn(object, key) ? Reflect.get(object, key) : undefined;
}
