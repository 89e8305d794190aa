// The key is sent by this code and never by the browser, so no other site can borrow it.
const STORED_KEY = "cordon-key";

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export const hasKey = (): boolean => sessionStorage.getItem(STORED_KEY) !== null;
export const keepKey = (key: string): void => sessionStorage.setItem(STORED_KEY, key);
export const forgetKey = (): void => sessionStorage.removeItem(STORED_KEY);

export async function text(path: string, body?: string): Promise<string> {
  const response = await fetch(path, {
    method: body === undefined ? "GET" : "POST",
    headers: { authorization: `Bearer ${sessionStorage.getItem(STORED_KEY)}` },
    body,
  });
  if (response.ok) return response.text();
  const said = await response.json().catch(() => undefined);
  throw new ApiError(response.status, said?.error?.message ?? response.statusText);
}

declare global {
  interface JSON {
    rawJSON(text: string): unknown;
  }
}

/** A large number keeps its own text, which JSON.stringify() then shows digit for digit. */
export function parse<T>(json: string): T {
  return JSON.parse(json, (_, value: unknown, context?: { source: string }) => {
    const isLarge = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
    if (!isLarge) return value;
    if (!context) throw new Error("This browser is too old to show a large number exactly.");
    return JSON.rawJSON(context.source);
  });
}

export async function get<T>(path: string): Promise<T> {
  return parse(await text(path));
}

/** Each value that goes in stays one part of the path or the query. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}
