/*
 * A denial in the messages has to reach the store, where the first decision on a pause wins. The
 * AI SDK calls nothing of a tool for one. It does wait for its telemetry integrations before each
 * model call, so that is where denials are recorded, and where the prompt is corrected if one came
 * too late. An application can switch that off, so the script tool's next call records them too.
 */
import { type CordonRunner, RunError, type RunReport } from "@cordon/sdk";
import { type ModelMessage, registerTelemetry, type Telemetry, type Tool } from "ai";
import { postponeCall } from "./calls.js";
import { hostFunctionsOf } from "./catalog.js";
import { denialsOfPause, waitOf, waitsIn, wasDeniedAt } from "./decisions.js";
import { publicText } from "./errors.js";
import { generationWatcher } from "./hidden-policy.js";
import { type Denial, History, toModelOutput } from "./messages.js";
import { DEFAULT_MAX_OUTPUT_CHARS } from "./output.js";
import { completedOutput, errorText, failedOutput, progressOf } from "./report.js";
import { newScope, type Scope, type Setting } from "./scope.js";
import type { CodeModeOutput } from "./types.js";

const TOO_LATE =
  "The user's denial came too late: these calls had already been approved. This is what the " +
  "program then did. Tell the user, and do not make its calls again.";

const UNFINISHED = "The program has not ended, and waits at a call.";

/** A denial that an approval came before, and what that approval led to. */
export interface LateDenial extends Denial {
  output: CodeModeOutput;
}

type Recorder = (messages: ModelMessage[]) => Promise<LateDenial[]>;
type Prompt = { role: string; content: unknown }[];

/** By a member of the script tool, since the AI SDK and applications copy the tool itself. */
const recorders = new WeakMap<object, Recorder>();
let isRegistered = false;

/** The script may catch the denial, or may have been approved. Either way no call is made here. */
function deny(runner: CordonRunner<string>, scope: Scope, { pause }: Denial) {
  const { entries, options } = scope;
  return runner
    .run({
      continuation: pause.state.continuation,
      resolutions: denialsOfPause(waitsIn(pause)),
      hostFunctions: hostFunctionsOf(entries, options, postponeCall),
      continuationContext: options.continuationContext,
      onLog: () => {},
    })
    .catch((error: unknown): RunError & Partial<RunReport> => {
      if (RunError.isInstance(error)) return error;
      // An old pause that cannot be read must not stop the rest of the conversation.
      return new RunError(publicText(options, error, "The denial cannot be recorded."));
    });
}

/** Nothing if the denial came first, or if the store no longer knows the run. */
async function record(runner: CordonRunner<string>, scope: Scope, denial: Denial) {
  const result = await deny(runner, scope, denial);
  const isError = RunError.isInstance(result);
  const calls = result.calls ?? [];
  const isRunning = isError && result.code === "RUN_IN_PROGRESS";
  if (!isRunning && !result.alreadyResolved?.length) return undefined;
  if (wasDeniedAt(waitsIn(denial.pause), calls)) return undefined;

  const maxChars = scope.options.maxOutputChars ?? DEFAULT_MAX_OUTPUT_CHARS;
  let output: CodeModeOutput;
  if (isError) {
    output = failedOutput(scope, errorText(result, maxChars), calls);
  } else if (result.status === "completed") {
    output = completedOutput(scope, result.value, calls, maxChars);
  } else {
    const lost = result.interruptions.filter(({ kind }) => kind === "unknown-outcome");
    const waits = lost.map((interruption) => waitOf(scope, interruption));
    output = failedOutput(scope, UNFINISHED, calls, waits);
  }
  const { callsFinished } = progressOf(scope, calls);
  return { ...output, callsFinished, warning: `${TOO_LATE} ${output.warning ?? ""}`.trim() };
}

/** Records this tool's denials, and gives those that came too late. A repeat changes nothing. */
export async function recordDenials(
  runner: CordonRunner<string>,
  setting: Setting,
  messages: ModelMessage[],
): Promise<LateDenial[]> {
  if (setting.options.reusableTokens) return [];
  const late: LateDenial[] = [];
  for (const denial of new History(messages).denials) {
    const { calls } = denial.pause.resume;
    if (!calls.every(({ toolName }) => Object.hasOwn(setting.tools, toolName))) continue;
    const execution = { toolCallId: denial.toolCallId, messages, context: undefined };
    const output = await record(runner, newScope(setting, execution), denial);
    if (output) late.push({ ...denial, output });
  }
  return late;
}

/** The prompt is the AI SDK's own copy, so the application's messages stay as they are. */
function correct(prompt: Prompt, { toolCallId, output }: LateDenial): void {
  const parts = prompt.flatMap(({ role, content }) => (role === "tool" ? content : []));
  for (const part of parts as { toolCallId?: string; output?: { type: string } }[]) {
    // A chat's earlier denials come back as errors.
    const isDenial = ["execution-denied", "error-text"].includes(part.output?.type ?? "");
    if (isDenial && part.toolCallId === toolCallId) part.output = toModelOutput({ output });
  }
}

/**
 * Records the denials of scripts, and shows the script tool which tools the generation has. Add it
 * to a generation that has its own `integrations`.
 */
export const codeModeDenials: Telemetry = {
  ...generationWatcher,
  async onStepStart(event) {
    const { promptMessages = [] } = event as { promptMessages?: Prompt };
    for (const { onInputAvailable } of Object.values(event.tools ?? {})) {
      const recorder = onInputAvailable && recorders.get(onInputAvailable);
      const late = (await recorder?.(event.messages)) ?? [];
      for (const denial of late) correct(promptMessages, denial);
    }
  },
};

export function watchDenials({ onInputAvailable }: Tool, recorder: Recorder): void {
  if (onInputAvailable) recorders.set(onInputAvailable, recorder);
  if (!isRegistered) registerTelemetry(codeModeDenials);
  isRegistered = true;
}
