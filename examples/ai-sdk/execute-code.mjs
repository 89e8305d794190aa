// A model answers by running code in a microVM that has no network.
// MODEL=provider/name node execute-code.mjs
import { executeCode } from "@cordon/sdk/ai";
import { generateText, isStepCount } from "ai";

const { text } = await generateText({
  model: process.env.MODEL,
  tools: { executeCode: executeCode({ timeoutMs: 30_000 }) },
  stopWhen: isStepCount(5),
  prompt: "What is 2 to the power of 100?",
});
console.log(text);
