import { RunError } from "@cordon/sdk";
import { asSchema, type FlexibleSchema, jsonSchema, type Schema } from "ai";
import { native } from "../native.js";
import { exactJson, narrowIntegers } from "./values.js";

interface Issue {
  message: string;
  path?: (PropertyKey | { key: PropertyKey })[];
}

function describe(error: Error, name: string): string {
  const issues: unknown = Reflect.get(error, "issues") ?? error.cause;
  if (!Array.isArray(issues)) return error.message;
  const lines = issues.slice(0, 5).map(({ path = [], message }: Issue) => {
    const keys = path.map((step) => String(typeof step === "object" ? step.key : step));
    return `${[name, ...keys].join(".")}: ${message}`;
  });
  return lines.join("; ");
}

/**
 * The AI SDK lets anything pass a bare JSON Schema, as MCP tools have. Here that is enforced too.
 * A mismatch is a RunError, whose words a script may see.
 */
export async function validate<VALUE>(
  given: FlexibleSchema<VALUE>,
  value: unknown,
  name: string,
): Promise<VALUE> {
  const schema = asSchema(given);
  if (schema.validate) {
    const result = await schema.validate(value);
    if (result.success) return result.value;
    throw new RunError(describe(result.error, name));
  }
  const problem = native.check(JSON.stringify(await schema.jsonSchema), exactJson(value));
  if (problem) throw new RunError(problem.replace("input", name));
  return narrowIntegers(value) as VALUE;
}

/** For a tool of our own. Some models write null for what they leave out. */
export function enforced<VALUE>(json: Record<string, unknown>): Schema<VALUE> {
  return jsonSchema<VALUE>(json, {
    validate(given) {
      const members = Object.entries(given ?? {}).filter(([, member]) => member !== null);
      const value = Object.fromEntries(members) as VALUE;
      const problem = native.check(JSON.stringify(json), JSON.stringify(value));
      return problem ? { success: false, error: new TypeError(problem) } : { success: true, value };
    },
  });
}

/** JSON Schema has a `then` of its own. */
function isPromise(json: unknown): json is PromiseLike<unknown> {
  return typeof (json as PromiseLike<unknown> | undefined)?.then === "function";
}

/** Nothing if it has no JSON form yet, or ever. It throws if `validate` could not enforce it. */
export function declarable(given: FlexibleSchema | undefined, isInput: boolean): unknown {
  if (!given && !isInput) return undefined;
  const schema = asSchema(given);
  try {
    const json = schema.jsonSchema;
    if (isPromise(json)) {
      json.then(undefined, () => {});
      return undefined;
    }
    if (isInput && !schema.validate) native.check(JSON.stringify(json), "null");
    return json;
  } catch (error) {
    if (isInput && !schema.validate) throw error;
    return undefined;
  }
}
