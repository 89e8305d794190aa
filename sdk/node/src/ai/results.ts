// How a tool's call has ended: with a value, with a failure, or in a way that nobody can tell.
import { OutcomeUnknownError, RunError } from "@cordon/sdk";
import type { Tool } from "ai";
import { messageOf } from "../errors.js";
import { isMcpError, isRefusal, tellsOfLostResult } from "./mcp/failures.js";
import { lacksDigits, roundingError } from "./mcp/integers.js";
import { isMcpResult, mcpErrorText, mcpText, mcpValue } from "./mcp/results.js";
import { isMcpTool, mapsOutput } from "./mcp/tools.js";
import { exactValue } from "./values.js";

export interface Result {
  isFailure: boolean;
  value: unknown;
}

type Finished = { toolCallId: string; input: unknown; output: unknown };

/** A tool that throws has failed, except that an MCP client also throws if it is cut off. */
export function checkIsFailure(tool: Tool, error: unknown): void {
  if (error instanceof OutcomeUnknownError) throw error;
  const isFromClient = isMcpError(error) || (isMcpTool(tool) && !RunError.isInstance(error));
  if (!isFromClient || isRefusal(error)) return;
  const message = `The MCP server gave no result: ${messageOf(error)}`;
  throw new OutcomeUnknownError(message, { cause: error });
}

async function mappedResult(tool: Tool, finished: Finished): Promise<Result> {
  const shown = await tool.toModelOutput?.(finished);
  if (shown?.type === "execution-denied") {
    return { isFailure: true, value: shown.reason ?? "The call was denied." };
  }
  return { isFailure: shown?.type.startsWith("error-") === true, value: shown?.value };
}

async function mcpResult(tool: Tool, finished: Finished): Promise<Result | undefined> {
  const { output } = finished;
  if (!isMcpResult(output)) return undefined;
  const isFailure = output.isError === true;
  if (isFailure && tellsOfLostResult(mcpText(output))) throw new Error(mcpText(output));
  if (mapsOutput(tool)) {
    const mapped = await mappedResult(tool, finished);
    return { isFailure: isFailure || mapped.isFailure, value: mapped.value };
  }
  if (isFailure) return { isFailure, value: mcpErrorText(output) };
  // With an outputSchema, the client has already taken the value out of the result.
  return { isFailure, value: tool.outputSchema ? output : mcpValue(output) };
}

async function plainResult(tool: Tool, finished: Finished): Promise<Result> {
  if (mapsOutput(tool)) return mappedResult(tool, finished);
  return { isFailure: false, value: finished.output };
}

/** A script gets what the model would. The tool has done its work, so nothing here may fail it. */
export async function resultOf(tool: Tool, finished: Finished): Promise<Result> {
  try {
    const fromServer = isMcpTool(tool) ? await mcpResult(tool, finished) : undefined;
    const { isFailure, value } = fromServer ?? (await plainResult(tool, finished));
    const copy = exactValue(value);
    // These two make their value of what the client has rounded, and leave the text behind.
    const isDerived = isMcpTool(tool) && (tool.outputSchema !== undefined || mapsOutput(tool));
    if (isDerived && !isFailure && lacksDigits(copy)) throw roundingError();
    return { isFailure, value: copy };
  } catch (cause) {
    const message = `The tool did its work, but its result cannot be used: ${messageOf(cause)}`;
    throw new OutcomeUnknownError(message, { cause });
  }
}
