import type { SandboxErrorCode } from "./types.js";

/** Cordon could not do what was asked. A command that ran and failed is a result instead. */
export class SandboxError extends Error {
  override name = "SandboxError";
  readonly code: SandboxErrorCode;
  /** What a command had printed when its sandbox ended under it. Neither is enumerable. */
  declare readonly stdout: string;
  declare readonly stderr: string;

  constructor(message: string, code: SandboxErrorCode, stdout = "", stderr = "") {
    super(message);
    this.code = code;
    Object.defineProperties(this, { stdout: { value: stdout }, stderr: { value: stderr } });
  }
}
