// Each takes a package and a number that makes its source new, and checks its answer.
import { equal } from "node:assert/strict";

const rows = Array.from({ length: 10_000 }, (_, id) => ({
  id,
  name: `customer ${id}`,
  region: ["north", "south", "east", "west"][id % 4],
  cents: (id * 37) % 10_000,
  paid: id % 3 === 0,
}));
const rowsTotal = rows.reduce((sum, row) => sum + row.cents, 0);

const typescript = `
interface Line { sku: string; quantity: number; unitCents: number }
interface Order { id: string; region: Region; lines: Line[]; coupon?: Coupon }
type Region = "north" | "south" | "east" | "west";
type Coupon = { kind: "percent"; percent: number } | { kind: "fixed"; cents: number };
type Summary = Record<Region, { orders: number; cents: number }>;

const regions: readonly Region[] = ["north", "south", "east", "west"] as const;

function groupBy<T, K extends string>(items: readonly T[], key: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) groups.set(key(item), [...(groups.get(key(item)) ?? []), item]);
  return groups;
}

function discount(cents: number, coupon: Coupon | undefined): number {
  if (!coupon) return 0;
  switch (coupon.kind) {
    case "percent":
      return Math.round((cents * coupon.percent) / 100);
    case "fixed":
      return Math.min(cents, coupon.cents);
  }
}

class Pricer {
  private readonly seen: Set<string> = new Set();

  price(order: Order): number {
    this.seen.add(order.id);
    const gross = order.lines.reduce((sum: number, line: Line) => sum + line.quantity * line.unitCents, 0);
    return gross - discount(gross, order.coupon);
  }

  get count(): number {
    return this.seen.size;
  }
}

const orders: Order[] = Array.from({ length: 12 }, (_, i: number): Order => ({
  id: "o-" + i,
  region: regions[i % regions.length]!,
  lines: [{ sku: "a", quantity: 2, unitCents: 250 }, { sku: "b", quantity: 1, unitCents: 500 }],
  coupon: i % 2 ? { kind: "percent", percent: 10 } : { kind: "fixed", cents: 100 },
}));

const pricer = new Pricer();
const summary = {} as Summary;
for (const [region, group] of groupBy(orders, (order: Order): Region => order.region)) {
  const cents: number = group.map((order) => pricer.price(order)).reduce((a, b) => a + b, 0);
  summary[region] = { orders: group.length, cents };
}
return Object.values(summary).reduce<number>((sum, part) => sum + part.cents, pricer.count);
`;

async function check(engine, n, source, expected, hostFunctions) {
  const { value } = await engine.run({ source: `${source} // ${n}`, hostFunctions });
  equal(value, expected);
}

export function trivial(engine, n) {
  return check(engine, n, "return 1", 1);
}

/** What `run` does: its tokens can be used again, so it records nothing. */
export function withReusableTokens(engine) {
  const continuationSecret = "a secret for the benchmark, of 32 bytes or more";
  return engine.createRunner({ continuationSecret, reusableTokens: true });
}

export async function pauseAndResume(engine, n, runner = engine) {
  const ask = () => {
    const context = engine.getHostFunctionContext();
    return context.resume ? context.resume.resolution : context.interrupt({ question: "may I?" });
  };
  const input = { source: `return await t.ask() // ${n}`, hostFunctions: { t: { ask } } };
  const { continuation, interruptions } = await runner.run(input);
  const resolutions = [{ interruptionId: interruptions[0].id, value: n }];
  equal((await runner.run({ ...input, continuation, resolutions })).value, n);
}

export function hostCalls(engine, n) {
  const source = "let sum = 0; for (let i = 0; i < 200; i++) sum = await t.add(sum, i); return sum";
  return check(engine, n, source, 19_900, { t: { add: async (a, b) => a + b } });
}

export function sumRows(engine, n) {
  const source = "let sum = 0; for (const row of await t.rows()) sum += row.cents; return sum";
  return check(engine, n, source, rowsTotal, { t: { rows: async () => rows } });
}

export function fibonacci(engine, n) {
  const source = "const fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2)); return fib(27)";
  return check(engine, n, source, 196_418);
}

export function typedProgram(engine, n) {
  return check(engine, n, typescript, 10_812);
}
