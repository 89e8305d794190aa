// Tools and scripts exchange JSON's values, and BigInts. Messages can hold only JSON's.
import { EventEmitter } from "node:events";
import * as types from "node:util/types";
import { RunError } from "@cordon/sdk";
import type { JSONValue } from "ai";
import { setMember } from "../objects.js";
import { decode } from "../values/decode.js";

const MAX_JSON_CHARS = 8 << 20;
const MAX_DEPTH = 1000;

/** Node 22 has it, and TypeScript's library does not. */
export const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };

function refusal(problem: string): RunError {
  return new RunError(`The value ${problem}.`, "RUN_SERIALIZATION_ERROR");
}

/** What stands for a built-in that run() can encode, and that has no JSON of its own. */
function builtInFormOf(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof Error || types.isNativeError(value)) {
    return { name: value.name, message: value.message };
  }
  if (types.isBoxedPrimitive(value)) return value.valueOf();
  if (types.isRegExp(value) || value instanceof URLSearchParams) return String(value);
  if (types.isAnyArrayBuffer(value)) return Array.from(new Uint8Array(value));
  if (types.isDataView(value)) {
    return Array.from(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
  }
  const isCollection =
    value instanceof Map || value instanceof Set || types.isMap(value) || types.isSet(value);
  const isList = isCollection || types.isTypedArray(value);
  return isList ? Array.from(value as Iterable<unknown>) : value;
}

function hasToJson(value: unknown): value is { toJSON(): unknown } {
  return typeof value === "object" && typeof (value as Date | null)?.toJSON === "function";
}

/** A toJSON() may return a built-in, which would otherwise be copied as an empty object. */
function jsonFormOf(value: unknown): unknown {
  const form = hasToJson(value) ? value.toJSON() : value;
  return types.isDate(form) ? form.toJSON() : builtInFormOf(form);
}

/** The same as run() refuses: their fields are not their data, and may hold credentials. */
function checkInstance(instance: object): void {
  const isOfClass = Object.hasOwn(Object.getPrototypeOf(instance), "constructor");
  if (!isOfClass) throw refusal("holds an object that is not plain");
  if (Symbol.toStringTag in instance || instance instanceof EventEmitter) {
    throw refusal(`holds an instance of ${instance.constructor.name || "a class"}`);
  }
}

/** It counts as it goes: a small value that shares its parts can have a vast text. */
class Copier {
  readonly #copyBigInt: (integer: bigint) => unknown;
  readonly #ancestors = new Set<object>();
  #room = MAX_JSON_CHARS;

  constructor(copyBigInt: (integer: bigint) => unknown) {
    this.#copyBigInt = copyBigInt;
  }

  copy(given: unknown): unknown {
    const value = jsonFormOf(given);
    this.#spend(2);
    switch (typeof value) {
      case "function":
      case "symbol":
        throw refusal(`holds a ${typeof value}`);
      case "string":
        this.#spend(value.length);
        return value;
      case "bigint":
        this.#spend(value.toString(16).length);
        return this.#copyBigInt(value);
      case "number":
        // JSON has no -0, and adding 0 removes its sign.
        return Number.isFinite(value) ? value + 0 : null;
      case "object":
        return value && this.#copyObject(value);
      default:
        return value ?? null;
    }
  }

  #spend(chars: number): void {
    this.#room -= chars;
    if (this.#room < 0) throw refusal("is too large as JSON");
  }

  #copyObject(object: object): unknown {
    if (this.#ancestors.has(object)) throw refusal("holds a cycle");
    if (this.#ancestors.size >= MAX_DEPTH) throw refusal("is nested too deeply");
    this.#ancestors.add(object);
    const copy = Array.isArray(object)
      ? Array.from(object, (item) => this.copy(item))
      : this.#copyMembers(object);
    this.#ancestors.delete(object);
    return copy;
  }

  /** As in run(), the functions of a class's instance are its workings, and stay behind. */
  #copyMembers(object: object): object {
    const prototype = Object.getPrototypeOf(object);
    const isInstance = prototype !== null && Object.getPrototypeOf(prototype) !== null;
    if (isInstance) checkInstance(object);
    const copy = {};
    for (const [key, member] of Object.entries(object)) {
      if (member === undefined || (isInstance && typeof member === "function")) continue;
      this.#spend(key.length);
      setMember(copy, key, this.copy(member));
    }
    return copy;
  }
}

/** For a tool or a script. */
export function exactValue(value: unknown): unknown {
  return new Copier((integer) => integer).copy(value);
}

/** For messages. They go through JSON.parse(), in a browser say, which would round bare digits. */
export function shownValue(value: unknown): JSONValue {
  return new Copier(String).copy(value) as JSONValue;
}

export function replaceBigInts(value: unknown, replace: (integer: bigint) => unknown): unknown {
  return new Copier(replace).copy(value);
}

export function exactJson(value: unknown): string {
  return JSON.stringify(new Copier((integer) => rawJSON(String(integer))).copy(value));
}

/** A JSON Schema knows one kind of integer, so only one that needs to be stays a BigInt. */
export function narrowIntegers(value: unknown): unknown {
  const narrow = (integer: bigint) =>
    Number.isSafeInteger(Number(integer)) ? Number(integer) : integer;
  return new Copier(narrow).copy(value);
}

/** Nothing if the text is not JSON. */
export function parseExact(text: string): unknown {
  try {
    return decode(text, "The text");
  } catch {
    return undefined;
  }
}
