import { simulateReadableStream } from "ai";
import { MockLanguageModelV4 } from "ai/test";

const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };

/** The output of the prompt's last tool call, as a model gets it. */
export function lastOutput(prompt) {
  const output = prompt.at(-1).content.findLast?.((part) => part.type === "tool-result")?.output;
  return output?.type === "json" ? output.value : output;
}

/** Calls the first tool with `input`, resumes each pause as it is told to, and says the outcome. */
export function obedient(input) {
  return (output) => (!output ? [input] : output.resume ? [{ resume: output.resume }] : []);
}

/** `plan` turns the last output into the inputs of the next calls. `idOf` names those. */
export function mockModel(plan, idOf = () => crypto.randomUUID()) {
  function answer({ prompt, tools }) {
    const output = lastOutput(prompt);
    const calls = plan(output).map((input) => ({
      type: "tool-call",
      toolCallId: idOf(),
      toolName: tools[0].name,
      input: JSON.stringify(input),
    }));
    const content = calls.length ? calls : [{ type: "text", text: JSON.stringify(output) }];
    const finishReason = { unified: calls.length ? "tool-calls" : "stop" };
    return { content, finishReason, usage, warnings: [] };
  }
  return new MockLanguageModelV4({
    doGenerate: async (request) => answer(request),
    async doStream(request) {
      const { content, finishReason } = answer(request);
      const parts = content.flatMap(({ text: delta, ...part }) =>
        delta
          ? ["text-start", "text-delta", "text-end"].map((type) => ({ type, id: "t", delta }))
          : [part],
      );
      const chunks = [...parts, { type: "finish", finishReason, usage }];
      return {
        stream: simulateReadableStream({ chunks, initialDelayInMs: null, chunkDelayInMs: null }),
      };
    },
  });
}
