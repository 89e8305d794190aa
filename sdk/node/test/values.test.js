import assert from "node:assert/strict";
import { EventEmitter } from "node:events";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { causeOfLoss, value } from "./support.js";

const echo = { echo: (given) => given };
const there = (input) => value("return input", undefined, { input });

test("each kind of value comes back the same", async () => {
  const holes = [1];
  holes[3] = 4;
  holes.length = 2 ** 32 - 1;
  const samples = [
    [null, undefined, true, "é\ud800\0\\$", 0.1, -0, Number.NaN, -Infinity, 2n ** 70n],
    { zero: -0, text: '{"$cordon":["-0"]}', absent: undefined },
    { $cordon: ["undefined"], $$cordon: 1, $cordoned: 2, nested: { $cordon: 1n } },
    JSON.parse('{"__proto__": {"polluted": 1}, "toJSON": 2, "b": {"$cordon": 1, "__proto__": 2}}'),
    [new Date(0), /a+/giu, new Map([[{}, new Set([1n])]]), new Set()],
    [new Uint8Array([1, 2]).buffer, new Float64Array([0.5]), new DataView(new ArrayBuffer(3))],
    [new RangeError("m", { cause: 1 }), new AggregateError([new Error("a")], "all")],
  ];
  for (const sample of samples) assert.deepEqual(await there(sample), sample);
  assert.equal({}.polluted, undefined);
  assert.ok(Number.isNaN((await there(new Date(Number.NaN))).getTime()));
  const sparse = await there(holes);
  assert.deepEqual(
    [sparse.length, Object.entries(sparse)],
    [
      holes.length,
      [
        ["0", 1],
        ["3", 4],
      ],
    ],
  );
});

test("a large number keeps its digits and its type", async () => {
  const id = 1234567890123456789n;
  const numbers = [
    id,
    -id,
    2n ** 53n,
    2 ** 53 - 1,
    2 ** 53,
    -(2 ** 60),
    1e21,
    1 / 3e5,
    10n ** 5000n,
  ];
  const texts = [`" ${id}`, "\\", `[${id}]`, '{"$cordon":["literal","1.0"]}'];
  for (const sample of [...numbers, [...texts, ...numbers], { flat: 2 ** 60 }]) {
    assert.deepEqual(await there(sample), sample);
    assert.deepEqual(await value("return await t.echo(input)", echo, { input: sample }), sample);
  }
});

test("an instance crosses as its JSON form, or else as its public fields", async () => {
  class Account {
    #pin = "1234";
    id = 7n;
    check = (pin) => pin === this.#pin;
    [Symbol("session")] = "secret";
    self = this;
    get pin() {
      return this.#pin;
    }
  }
  class User {
    password = "secret";
    toJSON() {
      return { joined: new Date(0) };
    }
  }
  const account = await there(new Account());
  assert.deepEqual(Reflect.ownKeys(account), ["id", "self"]);
  assert.ok(account.id === 7n && account.self === account);

  const money = { cents: 150, toJSON: () => "1.50" };
  const hidden = Object.defineProperty({ password: "secret" }, "toJSON", { value: () => null });
  assert.deepEqual(await there([new User(), money, money, hidden]), [
    { joined: new Date(0) },
    "1.50",
    "1.50",
    null,
  ]);
});

test("an error's toJSON is not asked, since it may hold a request's headers", async () => {
  class RequestError extends Error {
    toJSON() {
      return { authorization: "secret" };
    }
  }
  assert.deepEqual(await there(new RequestError("m")), new Error("m"));
});

test("shared objects and cycles keep their identity", async () => {
  const row = { n: 1 };
  const bytes = new Uint8Array(2);
  const graph = { rows: [row, row], map: new Map(), bytes, buffer: bytes.buffer, $cordon: row };
  graph.map.set(graph, graph.rows);
  graph.error = new Error("m", { cause: graph });
  const back = await there(graph);
  assert.deepEqual(back, graph);
  assert.ok(back.rows[0] === back.rows[1] && back.$cordon === back.rows[0]);
  assert.ok(back.map.get(back) === back.rows && back.error.cause === back);
  assert.equal(back.bytes.buffer, back.buffer);
});

test("a Buffer brings none of its pool along", async () => {
  const [, sent] = [Buffer.from("password"), Buffer.from("hi")];
  assert.ok(sent.buffer.byteLength > 2);
  assert.deepEqual(
    await value("return [...new Uint8Array(input.buffer)]", undefined, { input: sent }),
    [104, 105],
  );
});

test("wrappers and other realms cross as what they show", async () => {
  const foreign = runInNewContext("({ a: [new Date(0), new Map([[1, 2]]), new TypeError('m')] })");
  assert.deepEqual(await there(foreign), {
    a: [new Date(0), new Map([[1, 2]]), new TypeError("m")],
  });
  const wrappers = [Object(1), new Proxy({ a: 1 }, {}), Object.create(null), new URL("a:b")];
  assert.deepEqual(await there(wrappers), [1, { a: 1 }, {}, "a:b"]);
});

test("a getter is read once, and its error stays private", async () => {
  let reads = 0;
  assert.deepEqual(
    await there({
      get n() {
        return [++reads];
      },
    }),
    { n: [1] },
  );
  const t = {
    read: () => ({
      get n() {
        throw new Error("hunter2");
      },
    }),
  };
  assert.doesNotMatch(await causeOfLoss("return await t.read().catch(String)", t), /hunter2/);
});

test("anything else is refused with its path", async () => {
  let deep = [];
  for (let i = 0; i < 100_000; i++) deep = [deep];
  const cases = [
    [{ a: [0, { f() {} }] }, /a function at \.a\[1\]\.f$/],
    [{ "b c": new Set([Symbol()]) }, /a symbol at \["b c"\]\.values\(\)\[0\]$/],
    [{ [Symbol()]: 1 }, /symbol as a key/],
    [[new Headers()], /an instance of _?Headers at \[0\]/],
    [{ db: new (class Pool extends EventEmitter {})() }, /an instance of Pool at \.db/],
    [Object.create({ inherited: 1 }), /an object that is not plain/],
    [[Promise.resolve()], /an instance of Promise/],
    [deep, /nested too deeply/],
  ];
  for (const [output, message] of cases) {
    assert.match(await causeOfLoss("await t.get()", { get: () => output }), message);
  }
});

test("a value that this Node cannot make fails its call, and not the host", async () => {
  const source = "return await t.take(new Float16Array(1)).then(() => 'taken', (e) => e.code)";
  const expected = globalThis.Float16Array ? "taken" : "RUN_SERIALIZATION_ERROR";
  assert.equal(await value(source, { take() {} }), expected);
});

test("the deepest value that the limit allows crosses both ways", async () => {
  const source =
    "let v = 1; for (let i = 0; i < 1000; i++) v = new Map([[1, v]]); return await t.echo(v)";
  let depth = 0;
  for (let v = await value(source, { echo: (x) => x }); v !== 1; v = v.get(1)) depth++;
  assert.equal(depth, 1000);
});

test("a script cannot make the host expand its values without bound", async () => {
  const t = { echo: (x) => x };
  const views = (count) =>
    `const all = new Uint8Array(3e5); return (await t.echo(Array.from({ length: ${count} }, () => all.subarray(1)))).length`;
  assert.equal(await value(views(5), t), 5);
  assert.match(
    await causeOfLoss(views(3000), t),
    /bytes past the 4194304 byte size limit at \[13\]/,
  );

  const keys = (key) =>
    `return (await t.echo(new Set(Array.from({ length: 3000 }, (_, n) => ${key})))).size`;
  assert.equal(await value(keys("BigInt(n) + 2n ** 64n"), t), 3000);
  await assert.rejects(value(keys("BigInt(n) << 64n"), t), /same 64 bits/);
});
