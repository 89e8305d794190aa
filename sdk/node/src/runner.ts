import { Attempt } from "./attempt.js";
import { Bridge } from "./bridge.js";
import { type Claim, Keeper } from "./codecs/keeper.js";
import { createSignedContinuationCodec } from "./codecs/signed.js";
import type { ContinuationCodec } from "./codecs/types.js";
import { messageOf, RunAbortedError, RunConcurrencyError, RunProtocolError } from "./errors.js";
import type { Outcome } from "./events.js";
import { Offer } from "./functions.js";
import { addLimits, checkLimits, checkPositive, limitOf } from "./limits.js";
import { SYNC } from "./marks.js";
import { type Field, native } from "./native.js";
import { addResolutions } from "./resolutions.js";
import { errorOf, interruptionOf, withReport } from "./result.js";
import { defaultStore, keepByDefault, withStore } from "./store.js";
import type {
  CordonRunner,
  ResumeInput,
  RunInput,
  RunLimits,
  RunnerOptions,
  RunReport,
  RunResult,
} from "./types.js";
import { decode } from "./values/decode.js";
import { encode } from "./values/encode.js";

type Input = RunInput | ResumeInput;
type Result = RunResult & RunReport;

const DEFAULT_MAX_WORKERS = 256;
const DEFAULT_AUDIENCE = "run";

const sharedBridge = new Bridge();
let maxWorkers = DEFAULT_MAX_WORKERS;
let activeCount = 0;

/** How many runs this thread may have under way. One more is refused. Default: 256. */
export function setMaxWorkers(count: number = DEFAULT_MAX_WORKERS): void {
  checkPositive("maxWorkers", count);
  maxWorkers = count;
}

/** A run that has been checked, but for how it is kept. */
interface Job {
  input: Input;
  options: RunnerOptions<unknown>;
  limits: RunLimits;
  offer: Offer;
  commands: Field[];
}

function checkInput(input: Input): void {
  const isResume = input.continuation !== undefined;
  if (typeof input.source !== "string" && !(isResume && input.source === undefined)) {
    throw new TypeError("source must be a string.");
  }
  if (![undefined, "function-body", "module"].includes(input.sourceType)) {
    throw new TypeError('Invalid sourceType: it is "function-body" or "module".');
  }
  for (const name of ["locale", "timeZone"] as const) {
    if (typeof (input[name] ?? "") !== "string") throw new TypeError(`${name} must be a string.`);
  }
  if (isResume && input.moduleLoader && !input.moduleLoader.identity) {
    throw new TypeError("A module loader needs a non-empty identity to resume a run.");
  }
  if (!isResume && input.resolutions?.length) {
    throw new RunProtocolError("Resolutions need a continuation.");
  }
}

/** UTF-8 has none, and in a string or a pattern the escape means the same. */
function escapeLoneSurrogates(source: string): string {
  return source.replace(/\p{Surrogate}/gu, (unit) => `\\u${unit.charCodeAt(0).toString(16)}`);
}

function describe(input: Input, options: RunnerOptions<unknown>): Job {
  const offer = new Offer()
    .addGroups(options.syncHostFunctions ?? {}, SYNC)
    .addGroups(input.hostFunctions ?? {}, 0);
  if (input.moduleLoader !== undefined) offer.addLoader(input.moduleLoader);
  checkInput(input);
  const limits = { ...options.limits, ...input.limits };
  checkLimits(limits);

  const { commands } = offer;
  const option = (name: string, value: string) => commands.push("option", name, value);
  if (input.source !== undefined) option("source", escapeLoneSurrogates(input.source));
  if (input.sourceType ? input.sourceType === "module" : input.moduleLoader) {
    option("sourceType", "module");
    option("fileName", "<entry>");
  }
  if (input.input !== undefined) option("input", encode(input.input, "The input"));
  if (input.locale !== undefined) option("locale", input.locale);
  if (input.timeZone !== undefined) option("timeZone", input.timeZone);
  // The default is no audience in the other languages, and a run must be able to move to them.
  const audience = options.continuationAudience ?? DEFAULT_AUDIENCE;
  if (audience !== DEFAULT_AUDIENCE) option("audience", audience);
  if (input.continuationContext !== undefined) {
    option("context", encode(input.continuationContext, "The continuation context"));
  }
  addResolutions(commands, input.resolutions ?? []);
  return { input, options, limits, offer, commands };
}

/** The shared bridge has no store, so a run that pauses there is stored from here. */
async function storePause(outcome: Outcome): Promise<Outcome> {
  if (outcome.status !== "interrupted") return outcome;
  try {
    return { ...outcome, continuation: await keepByDefault(outcome.continuation) };
  } catch (problem) {
    const message = `The run has to pause, but it cannot be stored: ${messageOf(problem)}`;
    const { logs, calls } = outcome;
    return { status: "failed", error: { code: "RUN_ERROR", message }, logs, calls };
  }
}

async function execute(job: Job, bridge: Bridge, keeper?: Keeper, claim?: Claim): Promise<Result> {
  const { input } = job;
  if (input.abortSignal?.aborted) throw new RunAbortedError();
  const isStored = !keeper;
  const isRecorded = bridge !== sharedBridge;
  const checkCanPause = () => {
    if (input.moduleLoader && !input.moduleLoader.identity) {
      throw new RunProtocolError("A module loader needs a non-empty identity for a run to pause.");
    }
  };
  const attempt = new Attempt({
    ...job,
    bridge,
    isStored,
    staysResumable: isRecorded && input.continuation !== undefined,
    abortSignal: input.abortSignal,
    onLog: input.onLog ?? job.options.onLog,
    checkCanPause,
    commit: claim?.commit,
  });

  try {
    let outcome = await attempt.outcome;
    if (outcome.status === "interrupted" && isStored && !isRecorded) {
      checkCanPause();
      outcome = await storePause(outcome);
    }
    if (outcome.status === "failed") {
      // A codec takes no handle, and its own token continues the recorded run.
      if (keeper && outcome.continuation) outcome.continuation = input.continuation as string;
      const { stopped } = attempt;
      if (!stopped) throw errorOf(outcome, attempt, job.limits, input.source);
      throw stopped.error instanceof RunAbortedError
        ? withReport(stopped.error, outcome)
        : stopped.error;
    }
    // An abort can come too late to matter, but a fault of the application must not be lost.
    if (attempt.stopped && !(attempt.stopped.error instanceof RunAbortedError)) {
      throw attempt.stopped.error;
    }
    if (outcome.status === "completed") {
      if (attempt.hasUnansweredCalls) attempt.abortCalls();
      return withReport(
        { status: outcome.status, value: decode(outcome.value, "The result") },
        outcome,
      );
    }
    checkCanPause();
    const interruptions = outcome.interruptions.map((raw) => interruptionOf(raw, isStored));
    const continuation = keeper ? await keeper.issue(outcome.continuation) : outcome.continuation;
    const result = withReport({ status: outcome.status, interruptions, continuation }, outcome);
    attempt.abortCalls(result);
    return result;
  } catch (error) {
    attempt.abortCalls(error);
    throw error;
  }
}

function executeStored(job: Job, bridge: Bridge, maxAgeMs?: number): Promise<Result> {
  const { continuation } = job.input;
  if (typeof continuation === "string") job.commands.push("option", "continuation", continuation);
  else if (continuation !== undefined) throw new RunProtocolError("A token must be a string.");
  if (maxAgeMs) job.commands.push("option", "maxAgeMs", String(maxAgeMs));
  addLimits(job.commands, job.limits, continuation === undefined);
  return execute(job, bridge);
}

async function executeWithCodec(job: Job, codec: ContinuationCodec): Promise<Result> {
  const { input, limits, commands } = job;
  const keeper = new Keeper(codec, limits, input.abortSignal);
  commands.push("secret", native.transportSecret);
  if (input.continuation === undefined) {
    addLimits(commands, limits, true);
    return execute(job, sharedBridge, keeper);
  }

  const claim = await keeper.redeem(input.continuation);
  try {
    if (!input.resolutions?.length) {
      throw new RunProtocolError("A continuation needs at least one resolution.");
    }
    commands.push("option", "continuation", claim.token);
    const timeoutMs = claim.isInstant ? limitOf(limits, "timeoutMs") : keeper.remainingMs;
    addLimits(commands, { ...limits, timeoutMs }, true);
    // A codec with transactions spends its tokens in a storage of its own.
    if (job.options.reusableTokens || codec.decodeTransaction) {
      commands.push("option", "tokens", "reusable");
      return await execute(job, sharedBridge, keeper, claim);
    }
    if (claim.maxAgeMs) commands.push("option", "maxAgeMs", String(claim.maxAgeMs));
    return await withStore(defaultStore(), (bridge) => execute(job, bridge, keeper, claim));
  } finally {
    await claim.rollback?.();
  }
}

function executeJob(job: Job, codec: ContinuationCodec | undefined): Promise<Result> {
  if (codec) return executeWithCodec(job, codec);
  const { store } = job.options;
  if (store === undefined && job.input.continuation === undefined) {
    return executeStored(job, sharedBridge);
  }
  return withStore(store === undefined ? defaultStore() : store, (bridge, maxAgeMs) =>
    executeStored(job, bridge, maxAgeMs),
  );
}

function codecOf(options: RunnerOptions<unknown>): ContinuationCodec | undefined {
  const { store, continuationCodec, continuationSecret } = options;
  if (
    [store, continuationCodec, continuationSecret].filter((way) => way !== undefined).length > 1
  ) {
    throw new TypeError("store, continuationCodec and continuationSecret cannot be used together.");
  }
  const secret = continuationSecret ?? process.env.RUN_CONTINUATION_SECRET;
  if (store || continuationCodec || secret === undefined) return continuationCodec;
  return createSignedContinuationCodec({ secret });
}

export function createRunner<TOKEN = string>(
  given: RunnerOptions<TOKEN> = {},
): CordonRunner<TOKEN> {
  const options = { ...given } as RunnerOptions<unknown>;
  const codec = codecOf(options);
  if (typeof (options.reusableTokens ?? false) !== "boolean") {
    throw new TypeError("reusableTokens must be a boolean.");
  }
  if (options.reusableTokens && !codec) {
    throw new TypeError("reusableTokens needs a continuationSecret or a continuationCodec.");
  }
  const audience = options.continuationAudience ?? DEFAULT_AUDIENCE;
  if (typeof audience !== "string" || !audience) {
    throw new TypeError("continuationAudience must be a string that is not empty.");
  }
  new Offer().addGroups(options.syncHostFunctions ?? {}, SYNC);

  async function runOnce(input: Input): Promise<Result> {
    const job = describe(input, options);
    if (input.abortSignal?.aborted) throw new RunAbortedError();
    if (activeCount >= maxWorkers) throw new RunConcurrencyError(maxWorkers);
    activeCount++;
    try {
      return await executeJob(job, codec);
    } finally {
      activeCount--;
    }
  }
  return { run: runOnce } as CordonRunner<TOKEN>;
}

let standard: { secret: string | undefined; runner: CordonRunner<string> } | undefined;

/** Runs a script in a new jailed process. If it pauses, it is kept in the default store. */
export async function run<OUTPUT = unknown>(
  input: RunInput<string> | ResumeInput<string>,
): Promise<RunResult<OUTPUT, string> & RunReport> {
  const secret = process.env.RUN_CONTINUATION_SECRET;
  if (!standard || standard.secret !== secret) standard = { secret, runner: createRunner() };
  return await standard.runner.run<OUTPUT>(input);
}
