// Recognises what @ai-sdk/mcp makes, without depending on it.
import type { Tool } from "ai";

/** It gives each tool these two, whether or not the server sent any `_meta`. */
export function isMcpTool(tool: Tool): boolean {
  return "_meta" in tool && typeof tool.metadata?.toolName === "string";
}

/**
 * Whether a script must get what toModelOutput() returns. That package's own hides nothing on
 * purpose, and only drops what a model cannot take. Any other may guard a secret.
 */
export function mapsOutput(tool: Tool): boolean {
  if (!tool.toModelOutput) return false;
  return !isMcpTool(tool) || !/^mcpToModelOutput\d*$/.test(tool.toModelOutput.name);
}
