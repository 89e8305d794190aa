import { type CordonRunner, createRunner, RunError } from "@cordon/sdk";
import type { Tool, ToolSet } from "ai";
import { checkPositive } from "../limits.js";
import { catalogOf, describe } from "./catalog.js";
import { decideByResponse, waitsIn } from "./decisions.js";
import { type LateDenial, recordDenials, watchDenials } from "./denials.js";
import { Driver } from "./drive.js";
import { publicText } from "./errors.js";
import { inputSchema, pausesFor, replaceInput } from "./follow-up.js";
import { announcedInputs, askedInputs, refuseHiddenPolicy } from "./hidden-policy.js";
import { Journal } from "./journal.js";
import { approvalOf, History, type PausedOutput, toModelOutput } from "./messages.js";
import { checkKeys } from "./options.js";
import { outerPolicies, type Policy, toolsOfScripts } from "./policy.js";
import { startWithJournal } from "./recovery.js";
import { undecidedText } from "./report.js";
import { newScope, type Scope, type Setting } from "./scope.js";
import type {
  CodeModeContext,
  CodeModeInput,
  CodeModeOptions,
  CodeModeOutput,
  Execution,
} from "./types.js";

const OPTIONS: (keyof CodeModeOptions)[] = [
  "toolApproval",
  "runtimeContext",
  "onApproval",
  "idempotentTools",
  "onError",
  "store",
  "continuationSecret",
  "continuationCodec",
  "continuationAudience",
  "continuationContext",
  "reusableTokens",
  "limits",
  "maxOutputChars",
];

const NOT_APPROVED =
  "Nobody has approved these calls. If the application has a toolApproval, it must wrap that in " +
  "codeModeApproval().";

const MAYBE_RESUMED = "If this approval has been sent before, its calls may have been made.";

const EARLIER_DOUBT = "An earlier script in this conversation left a call's outcome unknown.";

const DENIED_TOO_LATE = "An earlier call was denied only after it had been approved.";

function policiesOf(input: CodeModeInput, setting: Setting, execution: Execution): Policy[] {
  const { tools, options } = setting;
  const outer = outerPolicies.get(input);
  if (outer) return [outer, { runtimeContext: outer.runtimeContext, ...options }];
  if (!options.toolApproval) refuseHiddenPolicy(input, tools, execution);
  return [options];
}

/** The run is as it was at its pause, so the model is told what it had done by then. */
function stoppedAt(pause: PausedOutput, error: string): CodeModeOutput {
  const { next: _next, resume: _resume, state: _state, logs: _logs, ...progress } = pause;
  return { ...progress, status: "failed", error };
}

async function resume(runner: CordonRunner<string>, scope: Scope, pause: PausedOutput) {
  const { messages, toolCallId } = scope.execution;
  const response = approvalOf(messages, toolCallId, pause.resume);
  if (!response) throw new RunError(NOT_APPROVED);
  const waits = waitsIn(pause);
  const resolutions = decideByResponse(scope, waits, response.reason);
  if (!resolutions) return stoppedAt(pause, undecidedText(waits));
  const { continuation } = pause.state;
  const { output, state } = await new Driver(runner, scope).drive({ continuation, resolutions });
  const isRefused = state === "refused" && output.status === "failed";
  return isRefused ? stoppedAt(pause, `${output.error} ${MAYBE_RESUMED}`) : output;
}

function doubtsOf(toolsInDoubt: string[], late: LateDenial[]): Scope["doubts"] {
  const doubts = new Map(toolsInDoubt.map((toolName) => [toolName, EARLIER_DOUBT]));
  for (const { pause, output } of late) {
    const calls = [...pause.resume.calls, ...(output.unknownOutcomes ?? [])];
    for (const { toolName } of calls) doubts.set(toolName, DENIED_TOO_LATE);
  }
  return doubts;
}

async function execute(
  runner: CordonRunner<string>,
  setting: Setting,
  input: CodeModeInput,
  execution: Execution,
): Promise<CodeModeOutput> {
  const { options } = setting;
  const { source } = input;
  if (!source === !input.resume) throw new RunError("Give either source or resume.");
  const history = new History(execution.messages);
  const pause = history.pauseResumedBy(input);
  const late = await recordDenials(runner, setting, execution.messages);
  const scope: Scope = {
    ...newScope(setting, execution),
    policies: policiesOf(input, setting, execution),
    doubts: doubtsOf(history.toolsInDoubt(pause), late),
    journal: source && options.onApproval ? Journal.for(options, execution.messages) : undefined,
  };
  if (pause) return resume(runner, scope, pause.output);
  if (!source) throw new RunError("No program waits to be resumed.");
  if (scope.journal) return startWithJournal(runner, scope, scope.journal, source);
  return (await new Driver(runner, scope).drive({ source })).output;
}

/** One tool that runs a script, which has these tools as its functions. */
export function codeMode<TOOLS extends ToolSet, RUNTIME_CONTEXT = unknown>(
  tools: TOOLS,
  options: CodeModeOptions<TOOLS, RUNTIME_CONTEXT> = {},
): Tool<CodeModeInput, CodeModeOutput, CodeModeContext<TOOLS>> {
  const settings = { ...options } as CodeModeOptions;
  checkKeys(settings, OPTIONS, "option of codeMode()");
  checkPositive("maxOutputChars", settings.maxOutputChars ?? 1);
  const offered = { ...tools };
  const entries = catalogOf(offered, settings);
  const runner = createRunner(settings);
  const setting = { tools: offered, entries, options: settings };
  const isFixed = Object.values(offered).every((tool) => typeof tool.description !== "function");
  const tool: Tool<CodeModeInput, CodeModeOutput> = {
    description: isFixed
      ? describe(offered, entries)
      : (given) => describe(offered, entries, given),
    inputSchema,
    onInputAvailable({ input, messages }) {
      announcedInputs.add(input);
      replaceInput(input, messages, offered);
    },
    needsApproval(input, { messages }) {
      askedInputs.add(input);
      return pausesFor(input, messages, offered).length > 0;
    },
    async execute(input, execution) {
      try {
        return await execute(runner, setting, input, execution);
      } catch (cause) {
        execution.abortSignal?.throwIfAborted();
        if (RunError.isInstance(cause)) throw cause;
        // The AI SDK gives the model the message of whatever a tool throws.
        const standard = "The application failed while the program ran. Do not write it again.";
        throw new Error(publicText(settings, cause, standard), { cause });
      }
    },
    toModelOutput,
  };
  if (tool.onInputAvailable) toolsOfScripts.set(tool.onInputAvailable, offered);
  watchDenials(tool, (messages) => recordDenials(runner, setting, messages));
  return tool;
}
