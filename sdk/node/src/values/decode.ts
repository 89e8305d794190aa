// The library has checked the text, so each tag is well formed and each reference has its target.
import { messageOf, serializationError } from "../errors.js";
import { hide, setMember } from "../objects.js";
import { tagLargeIntegers } from "./integers.js";
import { resemblesTag, TAG_KEY } from "./tags.js";

type Members = Record<string, unknown>;
type Keep = <VALUE>(object: VALUE) => VALUE;

const ERROR_CLASSES = new Map<unknown, ErrorConstructor>(
  [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError].map((type) => [
    type.name,
    type,
  ]),
);

const MAX_ALIKE_KEYS = 1000;

const unshared: Keep = (object) => object;

function partsOf(raw: unknown): unknown[] | undefined {
  const isTag = typeof raw === "object" && raw !== null && Object.hasOwn(raw, TAG_KEY);
  return isTag ? ((raw as Members)[TAG_KEY] as unknown[]) : undefined;
}

/** V8 hashes a BigInt by its lowest 64 bits. A script could thus make inserting take many seconds. */
function keyChecker(): (key: unknown) => unknown {
  const lowBits = new Set<string>();
  let repeats = 0;
  return (key) => {
    if (typeof key !== "bigint") return key;
    const { size } = lowBits;
    lowBits.add(BigInt.asUintN(64, key < 0n ? -key : key).toString(16));
    if (lowBits.size === size && ++repeats > MAX_ALIKE_KEYS) {
      throw new Error("too many BigInt keys end in the same 64 bits");
    }
    return key;
  };
}

class Decoder {
  readonly #shared: unknown[] = [];

  /** An object goes through `keep` before its contents are read, so that they can refer to it. */
  revive(raw: unknown, keep = unshared): unknown {
    if (typeof raw !== "object" || raw === null) return raw;
    if (Array.isArray(raw)) return this.#reviveArray(raw, keep([]));
    const parts = partsOf(raw);
    return parts ? this.#reviveTag(parts, keep) : this.#reviveMembers(raw as Members, keep);
  }

  #reviveArray(items: unknown[], array: unknown[]): unknown[] {
    let length = 0;
    for (const item of items) {
      const parts = partsOf(item);
      if (parts?.[0] === "holes") length += parts[1] as number;
      else array[length++] = this.revive(item);
    }
    if (length > array.length) {
      // Setting the length itself would have V8 allocate every slot.
      array[length - 1] = undefined;
      delete array[length - 1];
    }
    return array;
  }

  #reviveMembers(raw: Members, keep: Keep): Members {
    const keys = Object.keys(raw);
    const object = keep(keys.some(resemblesTag) ? {} : raw);
    for (const key of keys) {
      const value = raw[key];
      if (object === raw && typeof value !== "object") continue;
      setMember(object, resemblesTag(key) ? key.slice(1) : key, this.revive(value));
    }
    return object;
  }

  #reviveTag(parts: unknown[], keep: Keep): unknown {
    const [name, first, second] = parts as [string, string, string];
    switch (name) {
      case "number":
        return Number(first);
      case "bigint":
        return BigInt(first);
      case "ref":
        return this.#shared[Number(first)];
      case "shared":
        return this.revive(second, (object) => {
          this.#shared[Number(first)] = object;
          return object;
        });
      case "date":
        return keep(new Date(first ?? Number.NaN));
      case "regexp":
        return keep(new RegExp(first, second));
      case "map": {
        const map = keep(new Map());
        const checked = keyChecker();
        for (const [key, value] of parts.slice(1) as unknown[][]) {
          map.set(checked(this.revive(key)), this.revive(value));
        }
        return map;
      }
      case "dict": {
        const object = keep<Members>({});
        for (const [key, value] of parts.slice(1) as unknown[][]) {
          setMember(object, String(this.revive(key)), this.revive(value));
        }
        return object;
      }
      case "set": {
        const set = keep(new Set());
        const checked = keyChecker();
        for (const member of parts.slice(1)) set.add(checked(this.revive(member)));
        return set;
      }
      case "bytes":
        return keep(new Uint8Array(Buffer.from(first, "base64")).buffer);
      case "view":
        return keep(this.#reviveView(first, second, parts[3] as number, parts[4] as number));
      case "error":
        return this.#reviveError(first, second, (parts[3] ?? {}) as Members, keep);
      default:
        return undefined;
    }
  }

  #reviveView(name: string, buffer: unknown, offset: number, byteLength: number): unknown {
    const View = Reflect.get(globalThis, name);
    if (!View) throw new Error(`this version of Node has no ${name}`);
    return new View(this.revive(buffer), offset, byteLength / (View.BYTES_PER_ELEMENT ?? 1));
  }

  #reviveError(name: string, message: string, extras: Members, keep: Keep): Error {
    const error = keep(
      name === "AggregateError"
        ? new AggregateError([], message)
        : new (ERROR_CLASSES.get(name) ?? Error)(message),
    );
    if (error.name !== name) hide(error, "name", name);
    for (const key of Object.keys(extras)) hide(error, key, this.revive(extras[key]));
    return error;
  }
}

/** For text without large integers, or that `tagLargeIntegers` has rewritten, once it is parsed. */
export function decodeParsed(raw: unknown, what: string): unknown {
  try {
    return new Decoder().revive(raw);
  } catch (error) {
    throw serializationError(`${what} cannot be read: ${messageOf(error)}`);
  }
}

/** `what` opens the message if this version of Node cannot make the value. */
export function decode(json: string, what: string): unknown {
  const exact = tagLargeIntegers(json);
  const raw = JSON.parse(exact);
  // A key can be a tag's, or an escaped one, only by one of these two characters.
  return /[$\\]/.test(exact) ? decodeParsed(raw, what) : raw;
}
