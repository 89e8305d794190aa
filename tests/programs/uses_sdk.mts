// Uses every type that npm's `run` exports, as a program written for it may, and then Cordon's own.
import type * as types from "@cordon/sdk";
import {
  createRunner,
  getHostFunctionContext,
  isRunInterruptedResult,
  RunError,
  requireApproval,
} from "@cordon/sdk";

export type All = [
  types.ContinuationDecodeTransaction,
  types.ContinuationOperationContext,
  types.ContinuationStorage,
  types.HostFunction<[number], string>,
  types.HostFunctionGroup,
  types.HostFunctionResumeContext,
  types.RunCompletedResult<number>,
  types.RunInterruptedResult<string>,
  types.RunInterruption<{ kind: string }>,
  types.RunLedgerEntry,
  types.RunLimits,
  types.RunModuleLoader,
  types.RunResolution<boolean>,
  types.RunSourceType,
  types.SignedContinuationCodecOptions,
  types.StoredContinuation,
  types.SyncHostFunctions,
];

export const mock: types.Runner<string> = {
  run: async <OUTPUT,>(
    input: types.RunInput<string>,
  ): Promise<types.RunResult<OUTPUT, string>> => ({
    status: "completed",
    value: input.source.length as OUTPUT,
  }),
};

const continuationCodec: types.ContinuationCodec<{ held: types.RunContinuationState }> = {
  encode: (held) => ({ held }),
  decode: ({ held }) => held,
};
const options: types.RunnerOptions<{ held: types.RunContinuationState }> = { continuationCodec };
const runner = createRunner(options);

const pay = requireApproval((cents: number): string => {
  const context: types.HostFunctionContext = getHostFunctionContext();
  const key: string = getHostFunctionContext().idempotencyKey;
  if (cents < 0) throw new RunError(key, "NEGATIVE");
  return context.resume ? context.interrupt({}) : "approved";
});
const hostFunctions: types.HostFunctions = { bank: { pay } };

const paused = await runner.run<string>({ source: "return await bank.pay(1)", hostFunctions });
if (isRunInterruptedResult(paused)) {
  const result = await runner.run<string>({
    hostFunctions,
    continuation: paused.continuation,
    resolutions: paused.interruptions.map(({ id }) => ({
      interruptionId: id,
      decision: "approve",
    })),
  });
  // @ts-expect-error: only a completed run has a value.
  result.value;
  if (result.status === "completed" && result.calls[0]?.started) console.log(result.value.trim());
}
