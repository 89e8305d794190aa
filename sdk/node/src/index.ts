export { createSignedContinuationCodec } from "./codecs/signed.js";
export { createStoredContinuationCodec } from "./codecs/stored.js";
export type * from "./codecs/types.js";
export { getHostFunctionContext } from "./context.js";
export {
  OutcomeUnknownError,
  RunAbortedError,
  RunBridgeLimitError,
  RunConcurrencyError,
  RunCpuLimitError,
  RunDetachedBridgeRequestError,
  RunError,
  RunHostFunctionError,
  RunProtocolError,
  RunSourceTooLargeError,
  RunTimeoutError,
} from "./errors.js";
export { idempotent, requireApproval } from "./marks.js";
export { isRunInterruptedResult } from "./result.js";
export { createRunner, run, setMaxWorkers } from "./runner.js";
export type { SandboxCommand } from "./sandbox/command.js";
export { SandboxError } from "./sandbox/error.js";
export { Sandbox } from "./sandbox/sandbox.js";
export type * from "./sandbox/types.js";
export type { SandboxWatcher } from "./sandbox/watch.js";
export { Client } from "./server/client.js";
export { ServerError, vercelOptions } from "./server/connection.js";
export type * from "./server/types.js";
export { Store, type StoredRun, type StoreOptions } from "./store.js";
export type * from "./types.js";
