// A ledger in the shape of `run`'s continuation state. The library alone reads and writes ledgers.
import { messageOf, RunProtocolError } from "../errors.js";
import { native, util } from "../native.js";
import type { RunContinuationState, RunLedgerEntry } from "./types.js";

interface Description {
  source: string;
  runId: string;
  scopeHash: string;
  seed: string;
  startedAtMs: number;
  calls: RunLedgerEntry[];
  deliveries: { call: number; atMs: number }[];
}

export function stateOf(ledger: Buffer): RunContinuationState {
  const run: Description = JSON.parse(native.describe(ledger));
  let settledOrder = 0;
  for (const { call, atMs } of run.deliveries) {
    const entry = run.calls[call - 1];
    if (entry && !("bridgeKind" in entry)) {
      Object.assign(entry, { settledOrder: ++settledOrder, dateNowMs: atMs });
    }
  }
  for (const [at, entry] of run.calls.entries()) {
    if (entry.status === "interrupted") entry.interruptionId ??= `interrupt-${at + 1}`;
  }
  return {
    version: 2,
    runtime: "run-replay-v2",
    serde: "run-js-v1",
    source: run.source,
    logicalRunId: run.runId,
    scopeHash: run.scopeHash,
    determinism: { dateNowMs: run.startedAtMs, randomSeed: run.seed },
    ledger: run.calls,
    cordon: ledger.toString("base64url"),
  };
}

/** An edit to the description would have no effect on the run, so it is refused, not ignored. */
export function ledgerOf(state: RunContinuationState): Buffer {
  let problem = "it has been changed";
  try {
    if (typeof state?.cordon !== "string") {
      throw new Error('it lacks its member "cordon": the codec lost it, or `run` made this state');
    }
    const ledger = Buffer.from(state.cordon, "base64url");
    // Through JSON, because a codec may give back objects of another prototype or realm.
    if (util.isDeepStrictEqual(JSON.parse(JSON.stringify(state)), stateOf(ledger))) return ledger;
  } catch (error) {
    problem = messageOf(error);
  }
  throw new RunProtocolError(`The continuation's state is invalid: ${problem}.`);
}
