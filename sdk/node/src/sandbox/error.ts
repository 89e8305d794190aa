import type { SandboxErrorCode } from "./types.js";

/** Cordon could not do what was asked. A command that ran and failed is a result instead. */
export class SandboxError extends Error {
  override name = "SandboxError";
  readonly code: SandboxErrorCode;

  constructor(message: string, code: SandboxErrorCode) {
    super(message);
    this.code = code;
  }
}
