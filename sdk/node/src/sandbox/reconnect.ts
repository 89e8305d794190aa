// A wait outlasts a restart of its server. It only reads, so asking again repeats nothing.
import { type Call, type Connection, type Event, sleep } from "./connection.js";
import { CutShortError, SandboxError } from "./error.js";

const MAX_RECONNECTIONS = 60;
const RECONNECT_MS = 1000;

/** `callNow` is asked for each request. The events go on until their reader leaves. */
export async function* follow(
  connection: Connection,
  path: string,
  callNow: (isFirst: boolean) => Call,
): AsyncGenerator<Event, never> {
  let failures: number | undefined;
  for (;;) {
    const call = callNow(failures === undefined);
    try {
      const answer = await connection.send("GET", path, call);
      failures = 0;
      yield* answer.events();
      throw new CutShortError(undefined);
    } catch (error) {
      const code = error instanceof SandboxError && error.code;
      const mayPass = code === "SANDBOX_FAILED" || code === "SANDBOX_UNAVAILABLE";
      // The server has said that it failed, or has never answered.
      const isFinal = failures === undefined || (!failures && !(error instanceof CutShortError));
      if (!mayPass || isFinal || failures === MAX_RECONNECTIONS) throw error;
      failures = Number(failures) + 1;
    }
    await sleep(RECONNECT_MS, call.abortSignal);
  }
}
