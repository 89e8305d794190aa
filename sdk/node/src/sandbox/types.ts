/** As docs/reference/network.md describes it. Its paths start from the working directory. */
export type SandboxPolicy = "deny-all" | "allow-all" | Record<string, unknown>;

export interface SandboxCallOptions {
  abortSignal?: AbortSignal | undefined;
}

export interface SandboxOptions extends SandboxCallOptions {
  /** Default "base", whose first use builds it. */
  image?: string | undefined;
  /** Default 1. */
  cpus?: number | undefined;
  /** In whole MiB. Default 512 MiB. */
  memoryBytes?: number | undefined;
  /** In whole MiB. Default 8 GiB, of which only what is written takes room. */
  diskBytes?: number | undefined;
  /** The sandbox ends this long after its start. Default 24 hours. */
  lifetimeMs?: number | undefined;
  /** For every command. No other variable crosses. */
  env?: Record<string, string> | undefined;
  /** Hosts that it may reach, beside those of `policy`. Without either it has no network. */
  allow?: readonly string[] | undefined;
  policy?: SandboxPolicy | undefined;
  /** The `cordon` command. Default $CORDON_PROGRAM, or else the one on $PATH. */
  program?: string | undefined;
}

export interface SandboxExecOptions extends SandboxCallOptions {
  stdin?: string | Uint8Array | undefined;
  /** Over the sandbox's. */
  env?: Record<string, string> | undefined;
  /** Default /workspace. */
  cwd?: string | undefined;
  /** A name or a number. Default "1000", who has sudo. */
  user?: string | undefined;
  /** Kills the command and all that it started. Default 5 minutes. */
  timeoutMs?: number | undefined;
  /** Kept of each stream, half from each end. Default 16 MiB, and at most 256 MiB. */
  maxOutputBytes?: number | undefined;
}

export interface SandboxExecResult {
  /** The program's. As in a shell, a signal gives 128 plus its number, and the timeout 124. */
  exitCode: number;
  stdout: string;
  stderr: string;
  timedOut: boolean;
  /** The guest's kernel killed it for memory. */
  outOfMemory: boolean;
  /** A stream was longer than `maxOutputBytes`. A line in its middle says how much is missing. */
  truncated: boolean;
  /** The same output, undecoded. These and the next two are not enumerable. */
  readonly stdoutBytes: Uint8Array;
  readonly stderrBytes: Uint8Array;
  /** How much the command wrote, with what was cut. */
  readonly stdoutTotalBytes: number;
  readonly stderrTotalBytes: number;
}

export interface SandboxReadOptions extends SandboxCallOptions {
  /** More is refused. Default 64 MiB for a read, and 8 GiB for a copy. */
  maxBytes?: number | undefined;
}

export interface SandboxWriteOptions extends SandboxCallOptions {
  /** By default an existing file keeps its own, and a new one gets 0o644. */
  mode?: number | undefined;
}

export type SandboxFunctionName = "exec" | "readFile" | "writeFile";

/** What a script may do. It can lower the timeout, and change nothing else. */
export interface SandboxFunctionOptions {
  /** The functions, or all of them, whose calls pause the run until they are approved. */
  requireApproval?: boolean | readonly SandboxFunctionName[] | undefined;
  /** For each command. Default 5 minutes, though the run's own timeout stops it too. */
  timeoutMs?: number | undefined;
  /** Kept of each stream of a command. Default 256 KiB. */
  maxOutputBytes?: number | undefined;
  /** Of a file that is read or written. Default 512 KiB. */
  maxFileBytes?: number | undefined;
}

export type SandboxErrorCode =
  | "SANDBOX_UNAVAILABLE"
  | "SANDBOX_INVALID"
  | "SANDBOX_NOT_FOUND"
  | "SANDBOX_REFUSED"
  | "SANDBOX_TOO_LARGE"
  | "SANDBOX_ENDED"
  | "SANDBOX_FAILED";
