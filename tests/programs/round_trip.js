// Random values, fixed by the seed, that must come back from the host as the same graph.
async function main(seed) {
  const below = (count) => {
    seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
    return (seed >>> 8) % count;
  };
  const pick = (options) => options[below(options.length)];
  const bytes = (count) => Uint8Array.from({ length: count }, () => below(256));
  const units = [0, 10, 34, 36, 92, 0x41, 0x7f, 0xe9, 0xc3, 0xa9, 0x2028, 0xd83e, 0xddea, 0xffff];
  const text = () => String.fromCharCode(...Array.from({ length: below(6) }, () => pick(units)));
  const key = () => pick([text(), "__proto__", "$cordon", "$$cordon", "constructor", "7", "then"]);
  const views = [DataView, Uint8Array, Int16Array, Float16Array, Float64Array, BigInt64Array];

  function generate(depth, made) {
    const keep = (object) => made[made.push(object) - 1];
    const fill = (object, add) => {
      keep(object);
      for (let i = below(5); i > 0; i--) add(object, generate(depth + 1, made));
      return object;
    };
    const define = (object, name, value) =>
      Object.defineProperty(object, name, { value, enumerable: true, configurable: true });
    const leaves = [
      () => pick([undefined, null, true, false, NaN, Infinity, -Infinity, -0, 0.1, 2 ** 53, -7]),
      () => new Float64Array(bytes(8).buffer)[0],
      () => BigInt(below(1000) - 500) ** BigInt(below(30)),
      text,
      () => keep(new Date(pick([NaN, 8.64e15, -8.64e15, (below(2e6) - 1e6) * 8.6e9 + 1]))),
      () => keep(new RegExp(pick(["", "a/b", "\\d+(?<x>é)", "\n"]), pick(["", "gi", "dsuy"]))),
      () => keep(bytes(below(9)).buffer),
      () => {
        const buffer = made.find((o) => o.byteLength === 32) ?? keep(bytes(32).buffer);
        return keep(new (pick(views))(buffer, 8 * below(2), below(3)));
      },
      () => (made.length ? pick(made) : 0),
    ];
    const branches = [
      () => fill({}, (object, value) => define(object, key(), value)),
      () => fill([], (array, value) => array.push(value)),
      () =>
        fill(new Array(pick([0, 3, 4e9])), (array, value) => {
          array[pick([0, 1, 5, 3e9])] = value;
        }),
      () => fill(new Map(), (map, value) => map.set(generate(depth + 1, made), value)),
      () => fill(new Set(), (set, value) => set.add(value)),
      () => {
        const error = new (pick([Error, TypeError, RangeError]))(text());
        if (error.name === "Error" && below(2)) error.name = "constructor";
        return fill(below(4) ? error : new AggregateError([1], "all"), (object, value) =>
          Object.defineProperty(object, "cause", { value, configurable: true }),
        );
      },
    ];
    return pick(depth > 3 || (depth && below(2)) ? leaves : branches)();
  }

  function parts(object) {
    if (object instanceof Date) return [object.getTime()];
    if (object instanceof RegExp) return [object.source, object.flags];
    if (object instanceof Map) return [...object].flat();
    if (object instanceof Set) return [...object];
    if (object instanceof ArrayBuffer) return [...new Uint8Array(object)];
    if (ArrayBuffer.isView(object)) return [object.buffer, object.byteOffset, object.byteLength];
    if (object instanceof Error)
      return [object.name, object.message, "cause" in object, object.cause, object.errors];
    return [Array.isArray(object) && object.length, ...Object.entries(object).flat()];
  }

  function same(a, b, twins, taken) {
    if (Object(a) !== a || Object(b) !== b) return Object.is(a, b);
    if (twins.has(a) || taken.has(b)) return twins.get(a) === b;
    twins.set(a, b);
    taken.add(b);
    const [left, right] = [parts(a), parts(b)];
    return (
      a !== b &&
      Object.getPrototypeOf(a) === Object.getPrototypeOf(b) &&
      left.length === right.length &&
      left.every((part, i) => same(part, right[i], twins, taken))
    );
  }

  const sent = Array.from({ length: 400 }, () => generate(0, []));
  const back = await echo(sent);
  return sent.flatMap((value, i) => (same(value, back[i], new Map(), new Set()) ? [] : [i]));
}
