/*
 * Which of an MCP client's errors prove that a tool had no effect. Whatever these tables leave out
 * is an unknown outcome. src/tools/link/failures.c has the same ones for a tools file.
 */
import { messageOf } from "../../errors.js";

const CLIENT_ERROR = Symbol.for("vercel.ai.error.AI_MCPClientError");

/** Left out are all 5xx, and those that a proxy gives when it stops waiting, such as 408. */
const REFUSING_STATUSES: unknown[] = [
  307, 308, 400, 401, 402, 403, 404, 405, 406, 407, 410, 411, 413, 414, 415, 421, 422, 426, 429,
  431,
];

const REFUSING_CODES: unknown[] = [
  -32700, // Parse error
  -32600, // Invalid request
  -32601, // Method not found
  -32602, // Invalid params, or an unknown tool
  -32020, // The headers do not match the body
  -32021, // The client lacks a capability
  -32022, // Unsupported protocol version
  -32042, // The user must first visit a URL
];

const UNREACHABLE_CODES: unknown[] = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN"];

const NO_HEADERS = /^Failed to create MCP headers /;

/** The client's own words for a request that it did not send, or that the server put off. */
const NOT_STARTED = [
  /^Attempted to send a request from a closed client$/,
  /^StdioClientTransport not connected$/,
  /^MCP SSE Transport Error: Not connected$/,
  NO_HEADERS,
  /^Server requested input, but no handler is registered/,
  /^Unsupported input request: /,
];

/** The client puts these words around an error of its transport. */
const WRAPPER = "Failed to process server response";

/**
 * Servers' SDKs report these as if the tool had refused. The first that matches decides. They are
 * patterns of fnmatch(), so that a test can compare them with those in C.
 */
const MESSAGES: [pattern: string, isLost: boolean][] = [
  // The result did not fit its schema, or could not be encoded.
  ["*Output validation error*", true],
  ["*Invalid tools/call result*", true],
  ["*Invalid structured content*", true],
  ["*does not match the tool's output schema*", true],
  ["*has an output schema but*", true],
  ["*Unexpected return type from tool*", true],
  ["*Unable to serialize*", true],
  ["*Could not serialize*", true],
  ["*is not JSON serializable*", true],
  ["*Do not know how to serialize*", true],
  ["*Converting circular structure to JSON*", true],
  ["*Error serializing to JSON: *", true],
  ["*structured_content must be a dict or None*", true],
  ["*Tool result contains a non-finite float*", true],
  ["* validation error* for CallToolResult\n*", true],
  ["* validation error* for ToolResult\n*", true],
  // TypeScript's SDKs look into a handler's result, and trip over one that is no object.
  ["Cannot use 'in' operator to search for 'content' in *", true],
  ["Cannot read properties of * (reading 'content')", true],
  ["Cannot read properties of * (reading 'isError')", true],
  ["Cannot read properties of * (reading 'resultType')", true],
  // FastMCP has stopped waiting for the tool, or for a request that the tool made.
  ["*Tool '*' execution timed out after *", true],
  ["*Upstream request timed out, please retry*", true],
  ["*HTTP request timed out (*", true],
  // A proxy passes on the failure of its own request.
  ["*MCP error -3200[01]:*", true],
  ["*MCP error -32603:*", true],
  ["*Timed out while waiting for response*", true],
  ["*Request 'tools/call' timed out*", true],
  ["Request timed out", true],
  ["Connection closed", true],
  // Python's SDK checks the arguments before the call, and the result after it.
  ["Error executing tool *: * validation error* for *Arguments\n*", false],
  ["Error executing tool *: * validation error* for *", true],
  ["Invalid request parameters", true],
  // With no reason, it is that SDK's word for a crash and for a result that it cannot send.
  ["Error executing tool *: *", false],
  ["Error executing tool *", true],
  // So it is FastMCP's, for a timeout too, if that is told to hide the details of errors.
  ["Error calling tool '*': *", false],
  ["Error calling tool '*'", true],
];

function expressionOf(pattern: string): RegExp {
  const literal = pattern.replace(/[.+?^${}()|\\]/g, "\\$&");
  return new RegExp(`^${literal.replaceAll("*", ".*")}$`, "s");
}

const RULES = MESSAGES.map(([pattern, isLost]) => ({ expression: expressionOf(pattern), isLost }));

/** Those words come early, and matching a long text would be slow. */
const MAX_MATCHED_BYTES = 512;

interface ClientError {
  code?: unknown;
  statusCode?: unknown;
  cause?: ClientError;
}

export function isMcpError(error: unknown): boolean {
  return CLIENT_ERROR in Object(error);
}

/** The client copies some arguments to headers, and sends nothing if one does not fit there. */
export function isHeaderError(error: unknown): boolean {
  return isMcpError(error) && NO_HEADERS.test(messageOf(error));
}

export function tellsOfLostResult(message: string): boolean {
  const { read } = new TextEncoder().encodeInto(message, new Uint8Array(MAX_MATCHED_BYTES));
  const start = message.slice(0, read);
  return RULES.find(({ expression }) => expression.test(start))?.isLost ?? false;
}

export function isRefusal(error: unknown): boolean {
  const message = messageOf(error);
  const { code, statusCode, cause }: ClientError = Object(error);
  // fetch() gives the system's error as its cause.
  if (!isMcpError(error)) return UNREACHABLE_CODES.includes(cause?.code);
  if (message === WRAPPER) return isRefusal(cause);
  if (tellsOfLostResult(message)) return false;
  if (code !== undefined) return REFUSING_CODES.includes(code);
  if (statusCode !== undefined) return REFUSING_STATUSES.includes(statusCode);
  return NOT_STARTED.some((pattern) => pattern.test(message));
}
