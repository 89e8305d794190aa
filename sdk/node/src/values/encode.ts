// A value is copied, reading each property once, into what JSON.stringify() can write.
import { EventEmitter } from "node:events";
import * as types from "node:util/types";
import { serializationError } from "../errors.js";
import { hide, setMember } from "../objects.js";
import { resemblesTag, TAG_KEY } from "./tags.js";

type Tag = { [TAG_KEY]: unknown[] };

const tag = (...parts: unknown[]): Tag => ({ [TAG_KEY]: parts });

// The stand-in for a number that JSON.stringify() would spell wrongly. No string can imitate it,
// because its quotes would be escaped.
const LITERAL = /\{"\$cordon":\["literal","([-.\d]+)"\]\}/g;

/** It gathers its path on the way out. */
class Unsupported {
  path = "";
  constructor(readonly what: string) {}
}

function blame(thrown: unknown, step: string): unknown {
  if (thrown instanceof Unsupported) thrown.path = step + thrown.path;
  return thrown;
}

/** Also for an object of another realm, as under Jest. */
function isPlain(object: object): boolean {
  const prototype = Object.getPrototypeOf(object);
  return prototype === Object.prototype || !prototype || !Object.getPrototypeOf(prototype);
}

/** As bare digits, -0 would be read as 0, and a large whole Number as a BigInt. */
function needsFraction(number: number): boolean {
  const size = Math.abs(number);
  return Object.is(number, -0) || (size > Number.MAX_SAFE_INTEGER && size < 1e21);
}

function isItsOwnJson(value: unknown): boolean {
  if (typeof value === "number") return Number.isFinite(value) && !needsFraction(value);
  return typeof value === "string" || typeof value === "boolean" || value === null;
}

function isFlat(members: Record<string, unknown>): boolean {
  for (const key in members) if (!isItsOwnJson(members[key]) || resemblesTag(key)) return false;
  return true;
}

/** Whether it is a built-in that has a tag of its own. */
function hasTag(object: object): boolean {
  return (
    types.isDate(object) ||
    types.isRegExp(object) ||
    isMap(object) ||
    isSet(object) ||
    types.isAnyArrayBuffer(object) ||
    ArrayBuffer.isView(object) ||
    isError(object)
  );
}

const isMap = (it: object): it is Map<unknown, unknown> => types.isMap(it) || it instanceof Map;
const isSet = (it: object): it is Set<unknown> => types.isSet(it) || it instanceof Set;
const isError = (it: object): it is Error => types.isNativeError(it) || it instanceof Error;

/** An instance's data. Its functions and symbols are its workings, and stay behind. */
function fieldsOf(object: object): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(object).filter(([, value]) => typeof value !== "function"),
  );
}

function checkInstance(object: object): void {
  const name = object.constructor?.name;
  // A prototype that is no class's may hold data, which would be lost.
  if (!Object.hasOwn(Object.getPrototypeOf(object), "constructor")) {
    throw new Unsupported("an object that is not plain");
  }
  // A built-in with a string tag, such as a Response, keeps its state out of sight. An emitter is
  // a socket, a stream or a client, and its fields hold credentials.
  if (Symbol.toStringTag in object || object instanceof EventEmitter) {
    throw new Unsupported(`an instance of ${name || "a class"}`);
  }
}

class Encoder {
  readonly #copies = new Map<object, object>();
  readonly #shared = new Set<unknown>();
  readonly #maxBytes: number;
  #binaryBytes = 0;
  #hasLiterals = false;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  write(value: unknown): string {
    const copy = this.#copy(value);
    const json = this.#shared.size ? this.#writeShared(copy) : JSON.stringify(copy);
    return this.#hasLiterals ? json.replace(LITERAL, "$1") : json;
  }

  #writeShared(copy: unknown): string {
    const ids = new Map<unknown, number>();
    return JSON.stringify(copy, (_, part) => {
      if (!this.#shared.has(part)) return part;
      if (ids.has(part)) return tag("ref", ids.get(part));
      ids.set(part, ids.size);
      return tag("shared", ids.size - 1, Array.isArray(part) ? [...part] : { ...part });
    });
  }

  #copy(value: unknown): unknown {
    if (isItsOwnJson(value)) return value;
    switch (typeof value) {
      case "number":
        if (!needsFraction(value)) return tag("number", `${value}`);
        this.#hasLiterals = true;
        return tag("literal", value === 0 ? "-0.0" : `${value}.0`);
      case "object":
        return this.#copyObject(value as object);
      case "undefined":
        return tag("undefined");
      case "bigint":
        return tag("bigint", `${value}`);
      default:
        throw new Unsupported(`a ${typeof value}`);
    }
  }

  /** As in JSON.stringify(), what a toJSON() returns is not asked for its own. */
  #copyObject(object: object, isJsonForm = false): unknown {
    const earlier = this.#copies.get(object);
    if (earlier) {
      this.#shared.add(earlier);
      return earlier;
    }
    if (Array.isArray(object)) return this.#copyArray(object);
    const isInstance = !isPlain(object);
    if (isInstance) {
      if (types.isBoxedPrimitive(object)) return this.#copy(object.valueOf());
      if (object instanceof URL || object instanceof URLSearchParams) return `${object}`;
      if (hasTag(object)) return this.#copyTagged(object);
    }

    const { toJSON } = object as { toJSON?: unknown };
    if (typeof toJSON === "function" && !isJsonForm) {
      const form: unknown = toJSON.call(object);
      return typeof form === "object" && form ? this.#copyObject(form, true) : this.#copy(form);
    }
    if (isInstance) checkInstance(object);
    if (isInstance || isJsonForm) return this.#copyMembers(object, fieldsOf(object));
    // A spread is the fastest copy that there is, and most members can stay as they are.
    const members: Record<string, unknown> = { ...object };
    if (Object.getOwnPropertySymbols(members).length) {
      throw new Unsupported("an object with a symbol as a key");
    }
    return this.#copyMembers(object, members);
  }

  #copyTagged(object: object): Tag {
    const copy = tag();
    this.#copies.set(object, copy);
    copy[TAG_KEY] = this.#partsOf(object);
    return copy;
  }

  /** `members` is a shallow copy of the object, and may become the result. */
  #copyMembers(object: object, members: Record<string, unknown>): object {
    if (isFlat(members)) {
      this.#copies.set(object, members);
      return members;
    }
    const keys = Object.keys(members);
    const copy = keys.some(resemblesTag) ? {} : members;
    this.#copies.set(object, copy);
    for (const key of keys) {
      const value = members[key];
      if (copy === members && isItsOwnJson(value)) continue;
      try {
        setMember(copy, resemblesTag(key) ? `$${key}` : key, this.#copy(value));
      } catch (thrown) {
        throw blame(
          thrown,
          /^[A-Za-z_$][\w$]*$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`,
        );
      }
    }
    return copy;
  }

  #copyAt(value: unknown, before: string, index: number): unknown {
    try {
      return this.#copy(value);
    } catch (thrown) {
      throw blame(thrown, `${before}[${index}]`);
    }
  }

  #copyArray(array: unknown[]): unknown[] {
    const copy: unknown[] = [];
    this.#copies.set(array, copy);
    const { length } = array;
    let next = 0;
    for (; next < length && next in array; next++) copy.push(this.#copyAt(array[next], "", next));
    if (next === length) return copy;

    // By its keys from the first hole on, since the length may be 2³².
    for (const key of Object.keys(array)) {
      const index = Number(key) >>> 0;
      if (`${index}` !== key || index < next || index >= length) continue;
      if (index > next) copy.push(tag("holes", index - next));
      copy.push(this.#copyAt(array[index], "", index));
      next = index + 1;
    }
    if (next < length) copy.push(tag("holes", length - next));
    return copy;
  }

  #partsOf(object: object): unknown[] {
    if (types.isDate(object)) {
      return ["date", Number.isNaN(object.getTime()) ? null : object.toISOString()];
    }
    if (types.isRegExp(object)) return ["regexp", object.source, object.flags];
    if (isMap(object)) {
      // Loops and no callbacks, so that the deepest value allowed fits on the stack.
      const entries: unknown[] = [];
      for (const [key, value] of object) {
        const at = entries.length;
        entries.push([this.#copyAt(key, ".keys()", at), this.#copyAt(value, ".values()", at)]);
      }
      return ["map", ...entries];
    }
    if (isSet(object)) {
      const members: unknown[] = [];
      for (const member of object) members.push(this.#copyAt(member, ".values()", members.length));
      return ["set", ...members];
    }
    if (types.isAnyArrayBuffer(object)) return ["bytes", this.#base64(new Uint8Array(object))];
    if (ArrayBuffer.isView(object)) return this.#viewParts(object);
    return this.#errorParts(object as Error);
  }

  /** Overlapping views are the one way for a small value to have a huge text. */
  #base64(bytes: Uint8Array): string {
    this.#binaryBytes += bytes.length;
    if (this.#binaryBytes > this.#maxBytes) {
      throw new Unsupported(`bytes past the ${this.#maxBytes} byte size limit`);
    }
    return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64");
  }

  /** Only its own bytes: the rest of a Buffer's pool belongs to the whole process. */
  #viewParts(view: ArrayBufferView): unknown[] {
    const { buffer, byteOffset, byteLength } = view;
    const bytes =
      byteLength === buffer.byteLength
        ? this.#copy(buffer)
        : tag("bytes", this.#base64(new Uint8Array(buffer, byteOffset, byteLength)));
    return ["view", Reflect.get(view, Symbol.toStringTag), bytes, 0, byteLength];
  }

  #errorParts(error: Error): unknown[] {
    const extras = ["cause", "errors"].filter((key) => Object.hasOwn(error, key));
    const parts: unknown[] = ["error", String(error.name), String(error.message)];
    if (extras.length) {
      parts.push(
        this.#copy(Object.fromEntries(extras.map((key) => [key, Reflect.get(error, key)]))),
      );
    }
    return parts;
  }
}

/** `what` opens the message if the value cannot cross. */
export function encode(value: unknown, what: string, maxBytes = Number.POSITIVE_INFINITY): string {
  if (isItsOwnJson(value)) return JSON.stringify(value);
  try {
    return new Encoder(maxBytes).write(value);
  } catch (thrown) {
    if (thrown instanceof Unsupported) {
      const where = thrown.path && ` at ${thrown.path.slice(0, 400)}`;
      throw serializationError(`${what} is not serializable: ${thrown.what}${where}`);
    }
    if (thrown instanceof RangeError && /call stack/.test(thrown.message)) {
      throw serializationError(`${what} is not serializable: it is nested too deeply`);
    }
    // A getter's own words are private, like those of any error in a host function.
    const error = serializationError(`${what} is not serializable: reading it threw an error.`);
    hide(error, "cause", thrown);
    throw error;
  }
}
