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

/** A message may quote a guest, and is likely to reach a terminal. */
export function visible(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (hidden) => {
    return `\\u{${hidden.codePointAt(0)?.toString(16)}}`;
  });
}

/** An answer stopped short, so what became of its request is not known. */
export class CutShortError extends SandboxError {
  constructor(cause: unknown) {
    const reason = cause instanceof Error ? `: ${cause.message}` : "";
    super(`The connection to Cordon broke${reason}.`, "SANDBOX_FAILED");
  }
}
