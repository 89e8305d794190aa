/*
 * An MCP result, as the value that a script would want of it. Only what repeats that value is
 * dropped. src/tools/link/results.c gives the same shapes for the servers of a tools file.
 */
import { isDeepStrictEqual } from "node:util";
import { exactJson } from "../values.js";
import {
  contentRepeats,
  contentRepeatsMember,
  copyInContent,
  isObject,
  parse,
  textOf,
} from "./content.js";
import { roundingError, withDigits } from "./integers.js";

const CONTENT_KEY = "$content";

export interface McpResult {
  content?: unknown[];
  structuredContent?: unknown;
  isError?: boolean;
}

export function isMcpResult(output: unknown): output is McpResult {
  if (!isObject(output)) return false;
  if (output.content !== undefined) return Array.isArray(output.content);
  return "structuredContent" in output || output.isError === true;
}

/**
 * The tool does not carry the server's output schema, so only the content shows a wrapper: it is
 * what the bare value would have. For a null or an empty list, that is no block at all.
 */
function isWrapper(structured: unknown, content: unknown[]): structured is { result: unknown } {
  if (!isObject(structured) || !isDeepStrictEqual(Object.keys(structured), ["result"]))
    return false;
  return copyInContent(content, structured.result) !== undefined;
}

function exact(value: unknown, content: unknown[]): unknown {
  const restored = withDigits(value, content);
  if (restored === undefined) throw roundingError();
  return restored;
}

function structuredValue(given: unknown, content: unknown[]): unknown {
  if (isWrapper(given, content)) return exact(given.result, content);
  const structured = exact(given, content);
  if (contentRepeats(content, given) || contentRepeatsMember(content, given)) return structured;
  const hasRoom = isObject(structured) && !Object.hasOwn(structured, CONTENT_KEY);
  return { ...(hasRoom ? structured : { result: structured }), [CONTENT_KEY]: content };
}

function textValue(text: string): unknown {
  const value = parse(text);
  return typeof value === "object" && value !== null ? value : text;
}

export function mcpValue({ content = [], structuredContent }: McpResult): unknown {
  if (structuredContent != null) return structuredValue(structuredContent, content);
  const texts = content.map(textOf);
  if (!texts.every((text) => text !== undefined)) return content;
  return texts.length > 1 ? texts.map(textValue) : textValue(texts[0] ?? "");
}

export function mcpText({ content = [] }: McpResult): string {
  const texts = content.map(textOf);
  return texts.filter((text) => text !== undefined).join("\n");
}

function detailsText(details: unknown, content: unknown[]): string {
  const restored = withDigits(details, content);
  if (restored !== undefined) return exactJson(restored);
  return `${JSON.stringify(details)} (its numbers beyond 2^53 may be rounded)`;
}

export function mcpErrorText(result: McpResult): string {
  const { content = [], structuredContent: details } = result;
  const text = mcpText(result);
  const hasDetails = isObject(details) && Object.keys(details).length > 0;
  const isNew = hasDetails && (!text || !contentRepeats(content, details));
  const lines = [text, isNew && detailsText(details, content)];
  return lines.filter(Boolean).join("\n") || "The tool failed.";
}
