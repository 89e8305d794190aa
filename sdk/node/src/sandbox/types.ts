/** As docs/reference/network.md describes it. Its paths start from the working directory. */
export type SandboxPolicy = "deny-all" | "allow-all" | Record<string, unknown>;

export interface SandboxCallOptions {
  abortSignal?: AbortSignal | undefined;
}

/** Where a sandbox is. Without `url`, on this machine. */
export interface SandboxHostOptions extends SandboxCallOptions {
  /** The address of a `cordon serve`. */
  url?: string | undefined;
  /** For that server. Default $CORDON_KEY. */
  key?: string | undefined;
  /** The `cordon` command. Default $CORDON_PROGRAM, or else the one on $PATH. */
  program?: string | undefined;
}

/** What can change later too. */
export interface SandboxSettings extends SandboxCallOptions {
  /** It ends this long after each start or wake. Default 24 hours, or on a server 5 minutes. */
  lifetimeMs?: number | undefined;
  /** It ends once it has been idle for this long. */
  idleMs?: number | undefined;
  /** Whether it then pauses, or stops. By default only one with a name pauses. */
  autoPause?: boolean | undefined;
  /** For every command. No other variable crosses. */
  env?: Record<string, string> | undefined;
  /** Hosts that it may reach, beside those of `policy`. Without either it has no network. */
  allow?: readonly string[] | undefined;
  policy?: SandboxPolicy | undefined;
  /** The guest's ports that are published. `url(port)` gives each one's address. */
  ports?: readonly number[] | undefined;
  /** By the path at which each is mounted. */
  volumes?: Record<string, string | { name: string; readOnly?: boolean | undefined }> | undefined;
}

export interface SandboxOptions extends SandboxSettings, SandboxHostOptions {
  /** With one, it outlives this program, and `Sandbox.connect()` finds it again. */
  name?: string | undefined;
  /** Default "base", whose first use builds it. */
  image?: string | undefined;
  /** The id of a snapshot, in place of an image. */
  snapshot?: string | undefined;
  /** Default 1. */
  cpus?: number | undefined;
  /** In whole MiB. Default 512 MiB. */
  memoryBytes?: number | undefined;
  /** In whole MiB. Default 8 GiB, of which only what is written takes room. */
  diskBytes?: number | undefined;
}

export interface SandboxForkOptions extends SandboxSettings {
  name?: string | undefined;
  /** The fork then boots afresh, without the processes. */
  filesOnly?: boolean | undefined;
}

export interface SandboxSnapshotOptions extends SandboxCallOptions {
  filesOnly?: boolean | undefined;
  /** Default 30 days. */
  ttlMs?: number | undefined;
}

export interface SandboxInfo {
  name: string;
  status: "running" | "paused" | "stopped";
  image: string;
  cpus: number;
  memoryBytes: number;
  diskBytes: number;
  createdAtMs: number;
  /** The end of its lifetime, while it runs. */
  expiresAtMs?: number;
  stopReason?: string;
  /** Why its latest wake had only its files, and not its processes. */
  memoryLoss?: string;
  /** Why it is no security boundary. Lists leave this out. */
  emulation?: string;
  ports: { port: number; url?: string }[];
  volumes: Record<string, { name: string; readOnly: boolean }>;
}

export interface SnapshotInfo {
  id: string;
  image: string;
  hasMemory: boolean;
  storedBytes: number;
  createdAtMs: number;
  expiresAtMs: number;
}

export interface VolumeOptions extends SandboxHostOptions {
  /** In whole MiB. Only what is written takes room. */
  sizeBytes?: number | undefined;
}

export interface VolumeInfo {
  name: string;
  sizeBytes: number;
  storedBytes: number;
  createdAtMs: number;
}

export interface SandboxCommandOptions extends SandboxCallOptions {
  /** Over the sandbox's. */
  env?: Record<string, string> | undefined;
  /** Default /workspace. */
  cwd?: string | undefined;
  /** A name or a number. Default "1000", who has sudo. */
  user?: string | undefined;
  /** Kills the command and all that it started. Default 5 minutes, or in the background none. */
  timeoutMs?: number | undefined;
}

export interface SandboxOutput {
  stream: "stdout" | "stderr";
  data: Uint8Array;
  /** The same as UTF-8. A character that is split comes whole, with its last byte. */
  text: string;
  /** Unless zero, so many bytes were not kept here, and `data` is empty. */
  missingBytes: number;
}

export interface SandboxResultOptions extends SandboxCallOptions {
  /** Kept of each stream, half from each end. Default 16 MiB, and at most 256 MiB. */
  maxOutputBytes?: number | undefined;
  /** Gets all the output as it comes. No more is read until its promise has settled. */
  onOutput?: ((output: SandboxOutput) => unknown) | undefined;
}

export interface SandboxExecOptions extends SandboxCommandOptions, SandboxResultOptions {
  stdin?: string | Uint8Array | undefined;
}

export interface SandboxSpawnOptions extends SandboxCommandOptions {
  /** Keeps its input open for `write()`. By default that is empty. */
  stdin?: boolean | undefined;
}

export interface SandboxTerminalSize {
  rows: number;
  columns: number;
}

/** The size is 24 by 80 unless given. */
export interface SandboxTerminalOptions
  extends SandboxCommandOptions,
    Partial<SandboxTerminalSize> {
  command?: readonly string[] | undefined;
}

export interface SandboxCommandInfo {
  id: string;
  /** Up to 8 KiB of it. Empty for a terminal's login shell. */
  command: string[];
  startedAtMs: number;
  /** These only once it has ended. */
  endedAtMs?: number;
  exitCode?: number;
  timedOut?: true;
  outOfMemory?: true;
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

export interface SandboxTreeOptions extends SandboxCallOptions {
  /** With all that is beneath it. */
  recursive?: boolean | undefined;
}

export interface SandboxFileInfo {
  name: string;
  type: "file" | "directory" | "symlink" | "other";
  sizeBytes: number;
  /** Its permissions, such as 0o644. */
  mode: number;
  uid: number;
  gid: number;
  modifiedAtMs: number;
  /** A link's. */
  target?: string;
}

export interface SandboxFileChange {
  /** After "missed", any file may have changed. A rename is a removal and a creation. */
  type: "created" | "modified" | "removed" | "missed";
  /** From the folder that is watched. */
  path: string;
}

export interface SandboxDecisionOptions extends SandboxCallOptions {
  note?: string | undefined;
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
  | "SANDBOX_EXISTS"
  | "SANDBOX_FORBIDDEN"
  | "SANDBOX_REFUSED"
  | "SANDBOX_TOO_LARGE"
  | "SANDBOX_ENDED"
  | "SANDBOX_FAILED";
