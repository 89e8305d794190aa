import { AsyncLocalStorage } from "node:async_hooks";
import type { HostFunctionContext } from "./types.js";

export type CallContext = HostFunctionContext & { idempotencyKey: string };

export interface ActiveCall {
  context: CallContext;
  /** The guards of requireApproval() that this call's approval opens. */
  approved: readonly object[];
  /** Work that a function leaves behind still finds the call, but may no longer act for it. */
  isAnswered: boolean;
}

/** @internal */
export const activeCalls = new AsyncLocalStorage<ActiveCall>();

export function activeCall(): ActiveCall | undefined {
  const call = activeCalls.getStore();
  return call?.isAnswered ? undefined : call;
}

export function getHostFunctionContext(): CallContext {
  const call = activeCall();
  if (!call) {
    throw new Error("getHostFunctionContext() can only be called while executing a host function.");
  }
  return call.context;
}
