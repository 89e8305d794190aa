// What the application's code throws may hold secrets. As in run(), only a RunError is public.
import { RunError } from "@cordon/sdk";
import { cutMiddle } from "./output.js";
import type { CodeModeOptions } from "./types.js";

const MAX_MESSAGE_CHARS = 2000;

function allowedText({ onError }: CodeModeOptions, error: unknown): unknown {
  try {
    return onError?.(error);
  } catch {
    // Its own error is as private as the one that it was given.
    return undefined;
  }
}

/** What a script and the model may learn of an error. */
export function publicText(options: CodeModeOptions, error: unknown, standard: string): string {
  const text = RunError.isInstance(error) ? error.message : allowedText(options, error);
  return cutMiddle(typeof text === "string" ? text : standard, MAX_MESSAGE_CHARS);
}
