// What one call of the script tool knows.
import type { ToolSet } from "ai";
import type { Entry } from "./catalog.js";
import type { Journal } from "./journal.js";
import type { Policy } from "./policy.js";
import type { CodeModeOptions, Execution } from "./types.js";

/** What codeMode() was given. */
export interface Setting {
  tools: ToolSet;
  entries: Entry[];
  options: CodeModeOptions;
}

export interface Scope extends Setting {
  policies: Policy[];
  execution: Execution;
  /** The tools whose calls could repeat an effect of another script, each with the cause. */
  doubts: Map<string, string>;
  /** The keys of the calls that someone has just chosen to make. */
  approved: Set<string>;
  /** The tools in doubt of which someone has made a call, or given its result. */
  settled: Set<string>;
  /** By key, whether a call has reached its tool. Nothing is known of one that is missing. */
  reached: Map<string, boolean>;
  journal: Journal | undefined;
}

export function newScope(setting: Setting, execution: Execution): Scope {
  return {
    ...setting,
    execution,
    policies: [],
    doubts: new Map(),
    approved: new Set(),
    settled: new Set(),
    reached: new Map(),
    journal: undefined,
  };
}
