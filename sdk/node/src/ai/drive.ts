// Takes a run as far as it can go in one call of the script tool.
import { type CordonRunner, type RunCall, RunError, type RunInterruption } from "@cordon/sdk";
import { callTool, type Postponement } from "./calls.js";
import { hostFunctionsOf } from "./catalog.js";
import { decideByCallback, type Wait, waitOf, wasEndedByDenial } from "./decisions.js";
import { publicText } from "./errors.js";
import type { Resumption } from "./journal.js";
import { ownMember } from "./options.js";
import { cutMiddle, DEFAULT_MAX_OUTPUT_CHARS } from "./output.js";
import {
  completedOutput,
  errorText,
  failedOutput,
  isLost,
  pausedOutput,
  progressOf,
  toolsReached,
  undecidedText,
} from "./report.js";
import type { Scope } from "./scope.js";
import type { CodeModeOutput } from "./types.js";

const DENIED_FIRST =
  "The user had already denied a request of this program, and that decision stands. The program " +
  "ended there, and did not make the calls of that request. Do not write it again.";

export type Start = { source: string } | Resumption;

export interface Stop {
  output: CodeModeOutput;
  /** "refused" means that the run could not be resumed, so that nothing is known of its calls. */
  state: "ended" | "waiting" | "refused";
}

function isPostponed({ kind, payload }: RunInterruption): boolean {
  return kind === "host" && (payload as Partial<Postponement>).isPostponed === true;
}

export class Driver {
  readonly #runner: CordonRunner<string>;
  readonly #scope: Scope;
  readonly #maxChars: number;
  readonly #lines: string[] = [];
  #calls: RunCall[] = [];

  constructor(runner: CordonRunner<string>, scope: Scope) {
    this.#runner = runner;
    this.#scope = scope;
    this.#maxChars = scope.options.maxOutputChars ?? DEFAULT_MAX_OUTPUT_CHARS;
  }

  async drive(start: Start): Promise<Stop> {
    let next: Start | Stop = start;
    while (!("output" in next)) next = await this.#advance(next);
    if (this.#lines.length) next.output.logs = cutMiddle(this.#lines.join("\n"), this.#maxChars);
    return next;
  }

  #run(start: Start) {
    const { entries, options, execution } = this.#scope;
    const call = (toolName: string, args: unknown[]) => callTool(this.#scope, toolName, args);
    return this.#runner.run({
      ...start,
      hostFunctions: hostFunctionsOf(entries, options, call),
      continuationContext: options.continuationContext,
      onLog: ({ text }) => void this.#lines.push(text),
      ...(execution.abortSignal && { abortSignal: execution.abortSignal }),
    });
  }

  async #advance(start: Start): Promise<Start | Stop> {
    let result: Awaited<ReturnType<CordonRunner<string>["run"]>>;
    try {
      result = await this.#run(start);
    } catch (error) {
      return this.#fail(error, start);
    }
    this.#calls = result.calls;
    if (wasEndedByDenial(result.calls)) return this.#denied(result.calls);
    if (result.status === "interrupted")
      return this.#ask(result.continuation, result.interruptions);
    const output = completedOutput(this.#scope, result.value, this.#calls, this.#maxChars);
    return { output, state: "ended" };
  }

  #denied(calls: RunCall[]): Stop {
    return { output: failedOutput(this.#scope, DENIED_FIRST, calls), state: "ended" };
  }

  /** A generation outlives the abort of one tool, as by its timeout, and the model tries again. */
  #mustReport(error: unknown): boolean {
    if (!RunError.isInstance(error) || error.continuation) return false;
    return error.calls?.some((call) => isLost(this.#scope, call)) === true;
  }

  /** It throws if the run can go on, since only an error leaves its pause open in the messages. */
  #fail(error: unknown, start: Start): Stop {
    if (!this.#mustReport(error)) this.#scope.execution.abortSignal?.throwIfAborted();
    if (!RunError.isInstance(error)) throw error;
    const { code, calls, continuation } = error;
    if (calls && wasEndedByDenial(calls)) return this.#denied(calls);
    const isResume = "continuation" in start;
    const isRefused = code === "RUN_PROTOCOL_ERROR" && (continuation || !calls?.length);
    if (isResume && isRefused) return this.#refuse(error);
    if (isResume && (continuation || code === "RUN_IN_PROGRESS")) {
      const advice = "The program has not ended. Do not write it again, but ask to resume it.";
      throw new RunError(`${error.message} ${advice}`, code);
    }
    if (!calls) throw error;
    if (isResume && !calls.length) return this.#refuse(error);
    const output = failedOutput(this.#scope, errorText(error, this.#maxChars), calls);
    return { output, state: "ended" };
  }

  /** An error with a cause in its details quotes the application's codec. */
  #refuse(error: RunError): Stop {
    const cause = ownMember(error.details, "cause");
    const problem = cause === undefined ? error : new Error(error.message);
    const text = publicText(this.#scope.options, problem, "The program cannot be resumed.");
    return { output: failedOutput(this.#scope, text, this.#calls), state: "refused" };
  }

  async #ask(continuation: string, interruptions: RunInterruption[]): Promise<Start | Stop> {
    const scope = this.#scope;
    const postponed = interruptions.filter(isPostponed).map(({ id, payload }) => ({
      interruptionId: id,
      value: (payload as Postponement).call,
    }));
    if (postponed.length) return { continuation, resolutions: postponed };

    const waits = interruptions.map((interruption) => waitOf(scope, interruption));
    if (!scope.options.onApproval) {
      return { output: pausedOutput(scope, continuation, waits, this.#calls), state: "waiting" };
    }
    return this.#askCallback(continuation, waits);
  }

  async #askCallback(continuation: string, waits: Wait[]): Promise<Start | Stop> {
    const scope = this.#scope;
    const toolNames = toolsReached(scope, this.#calls, waits);
    if (waits.some(({ call }) => call.kind === "unknown-outcome")) {
      await scope.journal?.noteResume({ continuation, resolutions: [] }, toolNames);
    }
    const resolutions = await decideByCallback(scope, waits, progressOf(scope, this.#calls));
    if (!resolutions) {
      const output = failedOutput(scope, undecidedText(waits), this.#calls, waits);
      return { output, state: "waiting" };
    }
    await scope.journal?.noteResume({ continuation, resolutions }, toolNames);
    return { continuation, resolutions };
  }
}
