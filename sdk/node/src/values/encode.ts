// A value is copied, reading each property once, into what JSON.stringify() can write.
import * as types from "node:util/types";
import { serializationError } from "../errors.js";
import { hide, setMember } from "../objects.js";
import { resemblesTag, TAG_KEY } from "./tags.js";

type Tag = { [TAG_KEY]: unknown[] };

const tag = (...parts: unknown[]): Tag => ({ [TAG_KEY]: parts });

// JSON.stringify() writes -0 as 0. Inside a string, the quotes of this stand-in would be escaped.
const NEGATIVE_ZERO = tag("-0");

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

function isItsOwnJson(value: unknown): boolean {
  if (typeof value === "number") return Number.isFinite(value) && !Object.is(value, -0);
  return typeof value === "string" || typeof value === "boolean" || value === null;
}

function isFlat(members: Record<string, unknown>): boolean {
  for (const key in members) if (!isItsOwnJson(members[key]) || resemblesTag(key)) return false;
  return true;
}

class Encoder {
  readonly #copies = new Map<object, object>();
  readonly #shared = new Set<unknown>();
  readonly #maxBytes: number;
  #binaryBytes = 0;
  #hasNegativeZero = false;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  write(value: unknown): string {
    const copy = this.#copy(value);
    const json = this.#shared.size ? this.#writeShared(copy) : JSON.stringify(copy);
    return this.#hasNegativeZero ? json.replaceAll(JSON.stringify(NEGATIVE_ZERO), "-0.0") : json;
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
        if (value !== 0) return tag("number", `${value}`);
        this.#hasNegativeZero = true;
        return NEGATIVE_ZERO;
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

  #copyObject(object: object): unknown {
    const earlier = this.#copies.get(object);
    if (earlier) {
      this.#shared.add(earlier);
      return earlier;
    }
    if (Array.isArray(object)) return this.#copyArray(object);
    if (isPlain(object)) return this.#copyMembers(object);
    if (types.isBoxedPrimitive(object)) return this.#copy(object.valueOf());
    if (object instanceof URL || object instanceof URLSearchParams) return `${object}`;

    const copy = tag();
    this.#copies.set(object, copy);
    copy[TAG_KEY] = this.#partsOf(object);
    return copy;
  }

  #copyMembers(object: object): object {
    // A spread is the fastest copy that there is, and most members can stay as they are.
    const members: Record<string, unknown> = { ...object };
    if (Object.getOwnPropertySymbols(members).length) {
      throw new Unsupported("an object with a symbol as a key");
    }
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
    if (types.isMap(object) || object instanceof Map) {
      const entries = Array.from(object, ([key, value], at) => [
        this.#copyAt(key, ".keys()", at),
        this.#copyAt(value, ".values()", at),
      ]);
      return ["map", ...entries];
    }
    if (types.isSet(object) || object instanceof Set) {
      return ["set", ...Array.from(object, (member, at) => this.#copyAt(member, ".values()", at))];
    }
    if (types.isAnyArrayBuffer(object)) return ["bytes", this.#base64(new Uint8Array(object))];
    if (ArrayBuffer.isView(object)) return this.#viewParts(object);
    if (types.isNativeError(object) || object instanceof Error) return this.#errorParts(object);
    const name = object.constructor?.name;
    throw new Unsupported(
      name && name !== "Object" ? `an instance of ${name}` : "an object that is not plain",
    );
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
