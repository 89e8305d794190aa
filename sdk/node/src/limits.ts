import { type Field, native } from "./native.js";
import type { RunLimits } from "./types.js";

type Name = keyof RunLimits;

const table: Record<Name, { standard: number; max: number }> = JSON.parse(native.limitsJson);
const names = Object.keys(table) as Name[];

// `run` has a 32-bit engine, whose values take half the room and whose frames an eighth. Without
// these factors, a script that fits its limits there would not fit here.
const DEFAULT_MEMORY_FACTOR = 2;
const STACK_FACTOR = 8;

export function checkPositive(what: string, value: number, max = Number.MAX_SAFE_INTEGER): void {
  if (!Number.isInteger(value) || value <= 0) {
    throw new TypeError(`${what} must be a positive integer.`);
  }
  if (value > max) throw new TypeError(`${what} must be at most ${max}.`);
}

export function checkLimits(limits: RunLimits): void {
  for (const name of names) {
    const value = limits[name];
    if (value != null) checkPositive(`limits.${name}`, value, table[name].max);
  }
}

export function limitOf(limits: RunLimits, name: Name): number {
  const factor = name === "memoryLimitBytes" ? DEFAULT_MEMORY_FACTOR : 1;
  return limits[name] ?? table[name].standard * factor;
}

/** A limit that is not sent keeps, on a resume, the value that the run started with. */
export function addLimits(commands: Field[], limits: RunLimits, withDefaults: boolean): void {
  for (const name of names) {
    const isGiven = limits[name] != null;
    const factor = isGiven && name === "maxStackSizeBytes" ? STACK_FACTOR : 1;
    const value = Math.min(limitOf(limits, name) * factor, table[name].max);
    if (value && (isGiven || withDefaults)) commands.push("limit", name, String(value));
  }
}
