import { AsyncResource } from "node:async_hooks";
import type { Bridge } from "./bridge.js";
import { type ActiveCall, activeCalls, type CallContext } from "./context.js";
import {
  messageOf,
  OutcomeUnknownError,
  RunAbortedError,
  RunError,
  RunProtocolError,
} from "./errors.js";
import type { BridgeEvent, CallEvent, Outcome, Terms } from "./events.js";
import type { Offer } from "./functions.js";
import { marksOf } from "./marks.js";
import { type Field, native } from "./native.js";
import type { RunLog } from "./types.js";
import { decode } from "./values/decode.js";
import { encode } from "./values/encode.js";

export interface AttemptOptions {
  bridge: Bridge;
  commands: Field[];
  offer: Offer;
  /** Its tokens are handles, and its records reach no codec. */
  isStored: boolean;
  /** It is a resume that is being recorded, so an abort need not end the run. */
  staysResumable: boolean;
  abortSignal: AbortSignal | undefined;
  onLog: ((log: RunLog) => void) | undefined;
  /** Throws if the run has no way to pause. */
  checkCanPause(): void;
  /** For a resume that the library has accepted. Nothing else happens until it succeeds. */
  commit: (() => Promise<void>) | undefined;
}

class InterruptSignal extends Error {
  override name = "HostFunctionInterruptSignal";

  constructor(readonly payloadJson: string) {
    super("The host function has interrupted the run. Let this error pass.");
  }
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === "function";
}

/** `run` numbers a function's question by its call. A store has the library's ids, for any language. */
export function interruptionId(isStored: boolean, id: string, callIndex: number): string {
  return isStored ? id : `interrupt-${callIndex}`;
}

let attemptCount = 0;

/** One stay of a run in a worker: it makes the script's calls, until there is an outcome. */
export class Attempt {
  /** It rejects only if the script had no say: the run was refused, or stopped from this side. */
  readonly outcome: Promise<Outcome>;
  /** What each host function threw, by the index of its call. */
  readonly thrown = new Map<number, unknown>();

  readonly #options: AttemptOptions;
  readonly #id: string;
  readonly #invocationId = `run-${++attemptCount}`;
  // Host functions run in the asynchronous context of whoever started the run.
  readonly #caller = new AsyncResource("cordon:run");
  readonly #onAbort = () => this.#abort();
  readonly #interrupt = (payload: unknown): never => {
    throw new InterruptSignal(encode(payload, "The interruption's payload", this.#terms.maxBytes));
  };
  #terms!: Terms;
  #fulfil!: (outcome: Outcome) => void;
  #reject!: (error: unknown) => void;
  #controller: AbortController | undefined;
  #unanswered = 0;
  #held: BridgeEvent[] | undefined;
  #hasEnded = false;
  /** It was aborted, but still takes the answers to its calls under way. */
  #isSuspending = false;
  /** Why this side has cancelled the run. */
  stopped: { error: unknown } | undefined;

  constructor(options: AttemptOptions) {
    this.#options = options;
    this.outcome = new Promise((fulfil, reject) => {
      this.#fulfil = fulfil;
      this.#reject = reject;
    });
    options.abortSignal?.addEventListener("abort", this.#onAbort);
    options.commands.push("start");
    this.#id = options.bridge.request(options.commands, (event) => this.#receive(event));
  }

  get hasUnansweredCalls(): boolean {
    return this.#unanswered > 0;
  }

  abortCalls(reason?: unknown): void {
    this.#controller?.abort(reason);
  }

  /** A request that goes away must not take a person's approval with it. */
  #abort(): void {
    const error = new RunAbortedError();
    if (!this.#options.staysResumable) {
      this.#stop(error);
    } else if (this.#takesAnswers) {
      this.stopped = { error };
      this.#isSuspending = true;
      this.#options.bridge.send(["suspend", this.#id]);
      this.abortCalls(error);
    }
  }

  get #takesAnswers(): boolean {
    return !this.#hasEnded && (!this.stopped || this.#isSuspending);
  }

  #stop(error: unknown): void {
    if (this.stopped || this.#hasEnded) return;
    this.stopped = { error };
    this.#options.bridge.send(["cancel", this.#id]);
    this.abortCalls(error);
  }

  #receive(event: BridgeEvent): void {
    if (this.#held) {
      this.#held.push(event);
      return;
    }
    try {
      this.#caller.runInAsyncScope(this.#handle, this, event);
    } catch (error) {
      this.#stop(error);
    }
  }

  #handle(event: BridgeEvent): void {
    if (event.type === "end" || event.type === "refused") {
      this.#hasEnded = true;
      this.#options.abortSignal?.removeEventListener("abort", this.#onAbort);
      if (event.type === "end") this.#fulfil(event.outcome);
      else
        this.#reject(event.isMisuse ? new TypeError(event.message) : new RunError(event.message));
    } else if (event.type === "suspending") {
      this.#fulfil(event.outcome);
    } else if (event.type === "log") {
      this.#log(event);
    } else if (!this.#takesAnswers) {
      return;
    } else if (event.type === "terms") {
      this.#terms = event;
    } else if (event.type === "call") {
      this.#call(event);
    } else if (event.type === "accepted" && this.#options.commit) {
      this.#held = [];
      void this.#holdUntil(this.#options.commit);
    }
  }

  async #holdUntil(commit: () => Promise<void>): Promise<void> {
    try {
      await commit();
    } catch (error) {
      this.#stop(error);
      // The script may have ended meanwhile, but its token was not spent.
      this.#reject(error);
    }
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const event of held) this.#receive(event);
  }

  #log({ level, text, printable }: RunLog & { printable: string }): void {
    if (this.#options.onLog) this.#options.onLog({ level, text });
    else if (level === "warn" || level === "error") console.error("%s", printable);
    else console.log("%s", printable);
  }

  #contextFor(event: CallEvent): CallContext {
    this.#controller ??= new AbortController();
    if (this.stopped) this.#controller.abort(this.stopped.error);
    const context: CallContext = {
      abortSignal: this.#controller.signal,
      invocationId: this.#invocationId,
      logicalRunId: this.#terms.runId,
      requestId: `${this.#invocationId}:bridge-${event.index}`,
      requestIndex: event.index,
      hostFunctionName: event.name,
      idempotencyKey: event.idempotencyKey,
      interrupt: this.#interrupt,
    };
    if (event.resume) {
      const { interruptionId: id, payload, resolution } = event.resume;
      context.resume = {
        interruptionId: interruptionId(this.#options.isStored, id, event.index),
        payload: decode(payload, "The interruption's payload"),
        resolution: decode(resolution, "The resolution"),
      };
    }
    return context;
  }

  #call(event: CallEvent): void {
    // An earlier call of the same batch may have used up the time. The library is about to say so.
    if (native.nowUs() >= this.#terms.deadlineUs) return;
    const call: ActiveCall = {
      context: this.#contextFor(event),
      approved: [],
      isAnswered: false,
    };
    const settle = (answer: () => void) => {
      call.isAnswered = true;
      this.#unanswered--;
      if (!this.#takesAnswers) return;
      try {
        answer();
      } catch (error) {
        this.#stop(error);
      }
    };
    const onOutput = (output: unknown) => settle(() => this.#answer(event, output));
    const onThrown = (thrown: unknown) => settle(() => this.#fail(event, thrown));

    this.#unanswered++;
    try {
      const args = decode(event.arguments, `The arguments of ${event.name}`) as unknown[];
      const { owner, hostFunction } = this.#options.offer.find(event);
      if (event.isApproved) call.approved = marksOf(hostFunction).guards;
      const output: unknown = activeCalls.run(call, Reflect.apply, hostFunction, owner, args);
      if (isThenable(output)) Promise.resolve(output).then(onOutput, onThrown);
      else onOutput(output);
    } catch (thrown) {
      onThrown(thrown);
    }
  }

  #send(verb: string, event: CallEvent, ...rest: Field[]): void {
    this.#options.bridge.answer([verb, this.#id, String(event.index), ...rest]);
  }

  #answer(event: CallEvent, output: unknown): void {
    let json: string;
    try {
      json = encode(output, `The output of ${event.name}`, this.#terms.maxBytes);
    } catch (error) {
      // The function has done its work, so this is no failure that a script may catch.
      if (event.isLoader) this.#fail(event, error);
      else this.#lose(event, error);
      return;
    }
    this.#send("return", event, json);
  }

  #lose(event: CallEvent, cause: unknown): void {
    const isPublic = RunError.isInstance(cause) || cause instanceof OutcomeUnknownError;
    const words = isPublic || this.#options.isStored ? messageOf(cause) : "It threw an error.";
    this.#send("lost", event, words);
  }

  /** What this throws ends the run. */
  #fail(event: CallEvent, thrown: unknown): void {
    if (thrown instanceof RunProtocolError && !this.#isSuspending) throw thrown;
    if (thrown instanceof InterruptSignal) {
      if (event.isSync)
        throw new RunProtocolError("Synchronous host functions cannot interrupt a run.");
      this.#options.checkCanPause();
      this.#send("interrupt", event, thrown.payloadJson);
      return;
    }
    // After an abort, an error may only mean that the function stopped waiting for its answer.
    if (thrown instanceof OutcomeUnknownError || this.#isSuspending) {
      this.#lose(event, thrown);
      return;
    }
    this.thrown.set(event.index, thrown);
    if (RunError.isInstance(thrown)) {
      const { message, code, name } = thrown;
      this.#send("fail", event, undefined, String(message), String(code), String(name));
    } else {
      // A custom codec may show its state to a client, so only a store learns a private message.
      const cause = this.#options.isStored ? messageOf(thrown) : undefined;
      this.#send("fail", event, cause, undefined, undefined, undefined);
    }
  }
}
