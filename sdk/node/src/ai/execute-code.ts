import { Sandbox, type SandboxExecResult } from "@cordon/sdk";
import type { Tool } from "ai";
import { checkPositive } from "../limits.js";
import { checkKeys } from "./options.js";
import { cutMiddle, DEFAULT_MAX_OUTPUT_CHARS } from "./output.js";
import { enforced } from "./schemas.js";
import type { ExecuteCodeInput, ExecuteCodeOptions, ExecuteCodeOutput, Language } from "./types.js";

const DEFAULT_TIMEOUT_MS = 60_000;
const MAX_KEPT_BYTES = 16 << 20;

/**
 * Models write both `import` and `require`. And Node would queue the output that a pipe does not
 * take at once, and lose that at a timeout.
 */
const NODE_PRELOAD =
  'data:text/javascript,import { createRequire } from "node:module";' +
  'globalThis.require = createRequire(process.cwd() + "/");' +
  "for (const it of [process.stdout, process.stderr]) if (it._handle) it._handle.setBlocking(true)";

/** Each reads all the code from stdin before it starts, so the program finds that empty. */
const COMMANDS: Record<Language, string[]> = {
  python: ["python3", "-u", "-"],
  node: ["node", "--import", NODE_PRELOAD, "--input-type=module"],
  shell: ["bash", "-c", 'eval "$(cat)"'],
};

const CREATION_OPTIONS: (keyof ExecuteCodeOptions)[] = [
  "image",
  "cpus",
  "memoryBytes",
  "diskBytes",
  "lifetimeMs",
  "env",
  "allow",
  "policy",
  "program",
];

const inputSchema = enforced<ExecuteCodeInput>({
  type: "object",
  properties: {
    language: { type: "string", enum: Object.keys(COMMANDS) },
    code: { type: "string", description: "The program, or the commands for bash." },
  },
  required: ["language", "code"],
  additionalProperties: false,
});

function describe({ sandbox, allow, policy = "deny-all" }: ExecuteCodeOptions, timeoutMs: number) {
  const hasNetwork = allow?.length || policy !== "deny-all";
  return [
    "Runs Python, Node (as an ES module) or bash in a Linux virtual machine, and gives its exit",
    `code and output. Print what you need to see. It is killed after ${timeoutMs / 1000} seconds.`,
    sandbox
      ? "Files last between calls, and variables do not."
      : "Each call has a new machine, so nothing lasts between calls.",
    ...(sandbox ? [] : [hasNetwork ? "A firewall limits its network." : "It has no network."]),
  ].join(" ");
}

/** The sandbox has cut the middle of a very long stream already, so that is counted in bytes. */
function shorten(text: string, totalBytes: number, maxChars: number): string {
  if (totalBytes <= MAX_KEPT_BYTES || text.length <= maxChars) return cutMiddle(text, maxChars);
  const half = Math.floor(maxChars / 2);
  const start = Buffer.from(text.slice(0, half));
  const end = Buffer.from(text.slice(text.length - half));
  return `${start}\n[… ${totalBytes - start.length - end.length} bytes cut …]\n${end}`;
}

function outputOf(result: SandboxExecResult, maxChars: number): ExecuteCodeOutput {
  return {
    exitCode: result.exitCode,
    stdout: shorten(result.stdout, result.stdoutTotalBytes, maxChars),
    stderr: shorten(result.stderr, result.stderrTotalBytes, maxChars),
    ...(result.timedOut && { timedOut: true }),
    ...(result.outOfMemory && { outOfMemory: true }),
  };
}

/** A tool that runs Python, Node or a shell command in a microVM. */
export function executeCode(
  options: ExecuteCodeOptions = {},
): Tool<ExecuteCodeInput, ExecuteCodeOutput> {
  const {
    sandbox: given,
    timeoutMs = DEFAULT_TIMEOUT_MS,
    maxOutputChars = DEFAULT_MAX_OUTPUT_CHARS,
    ...creation
  } = options;
  checkKeys(
    creation,
    given ? [] : CREATION_OPTIONS,
    `option of executeCode()${given ? " with a sandbox of yours" : ""}`,
  );
  checkPositive("timeoutMs", timeoutMs);
  checkPositive("maxOutputChars", maxOutputChars);
  return {
    description: describe(options, timeoutMs),
    inputSchema,
    async execute({ language, code }, { abortSignal }) {
      const sandbox = given ?? (await Sandbox.create({ ...creation, abortSignal }));
      try {
        const limits = { timeoutMs, maxOutputBytes: MAX_KEPT_BYTES, abortSignal };
        const result = await sandbox.exec(COMMANDS[language], { stdin: code, ...limits });
        return outputOf(result, maxOutputChars);
      } finally {
        if (!given) await sandbox.close();
      }
    },
  };
}
