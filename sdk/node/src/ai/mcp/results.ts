/*
 * An MCP result, as the value that a script would want of it. Only what repeats that value is
 * dropped. src/tools/link/results.c gives the same shapes for the servers of a tools file.
 */
import { isDeepStrictEqual } from "node:util";
import { ownMember } from "../options.js";

const CONTENT_KEY = "$content";

export interface McpResult {
  content?: unknown[];
  structuredContent?: unknown;
  isError?: boolean;
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isMcpResult(output: unknown): output is McpResult {
  if (!isObject(output)) return false;
  if (output.content !== undefined) return Array.isArray(output.content);
  return "structuredContent" in output || output.isError === true;
}

function textOf(block: unknown): string | undefined {
  const text = ownMember(block, "text");
  return ownMember(block, "type") === "text" && typeof text === "string" ? text : undefined;
}

function keepDigits(_key: string, value: unknown, context?: { source?: string }): unknown {
  const digits = context?.source ?? "";
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
  return isRounded && /^-?\d+$/.test(digits) ? BigInt(digits) : value;
}

/** Nothing if the text is not JSON. Nothing in a server's JSON is a tag. */
function parse(text: string | undefined, reviver?: typeof keepDigits): unknown {
  try {
    return JSON.parse(text ?? "", reviver);
  } catch {
    return undefined;
  }
}

/** Whether `part` says nothing that `whole` does not. An SDK may add defaults to the whole. */
function isPartOf(part: unknown, whole: unknown): boolean {
  if (Array.isArray(part)) {
    if (!Array.isArray(whole) || part.length !== whole.length) return false;
    return part.every((item, at) => isPartOf(item, whole[at]));
  }
  if (!isObject(part) || !isObject(whole)) return part === whole;
  return Object.entries(part).every(([key, member]) => isPartOf(member, ownMember(whole, key)));
}

/** A text with the exact digits of an integer that the client has rounded is no mere repeat. */
function blockRepeats(block: unknown, value: unknown): boolean {
  const text = textOf(block);
  return text !== undefined && (text === value || isPartOf(parse(text, keepDigits), value));
}

function contentRepeats(content: unknown[], value: unknown): boolean {
  if (!content.length) return true;
  const [first] = content;
  if (content.length === 1 && (textOf(first) === "" || blockRepeats(first, value))) return true;
  // Python's SDK sends a block for each item of a list, at any depth, and none for a null.
  const leaves: unknown[] = [value].flat(Number.POSITIVE_INFINITY);
  const items = leaves.filter((item) => item !== null);
  if (items.length !== content.length) return false;
  return items.every((item, at) => blockRepeats(content[at], item));
}

/** Takes the digits that the client has rounded from a text that is the same value. */
function withDigits(value: unknown, content: unknown[]): unknown {
  const texts = content.map(textOf);
  const same = texts.find((text) => isDeepStrictEqual(parse(text), value));
  return same === undefined ? value : parse(same, keepDigits);
}

function structuredValue(given: unknown, content: unknown[]): unknown {
  const structured = withDigits(given, content);
  if (contentRepeats(content, structured)) return structured;
  // The tool does not carry the server's output schema, so only the text shows a wrapper.
  if (isObject(structured) && isDeepStrictEqual(Object.keys(structured), ["result"])) {
    const inner = withDigits(structured.result, content);
    if (contentRepeats(content, inner)) return inner;
  }
  const hasRoom = isObject(structured) && !Object.hasOwn(structured, CONTENT_KEY);
  return { ...(hasRoom ? structured : { result: structured }), [CONTENT_KEY]: content };
}

function textValue(text: string): unknown {
  const value = parse(text, keepDigits);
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

export function mcpErrorText(result: McpResult): string {
  const { content = [], structuredContent: details } = result;
  const text = mcpText(result);
  const hasDetails = isObject(details) && Object.keys(details).length > 0;
  const isNew = hasDetails && (!text || !contentRepeats(content, details));
  const lines = [text, isNew && JSON.stringify(details)];
  return lines.filter(Boolean).join("\n") || "The tool failed.";
}
