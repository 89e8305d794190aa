import { RunProtocolError } from "./errors.js";
import type { Field } from "./native.js";
import type { RunDecision, RunResolution } from "./types.js";
import { encode } from "./values/encode.js";

/** A stray member is refused: `{ value: true, decision: "deny" }` must not pass for either. */
function fieldsOf(resolution: RunResolution | RunDecision): Field[] | undefined {
  if (typeof resolution?.interruptionId !== "string") return undefined;
  const shape = Object.keys(resolution).sort().join();
  if ("value" in resolution) {
    if (shape !== "interruptionId,value") return undefined;
    return ["resolve", encode(resolution.value, `The resolution of ${resolution.interruptionId}`)];
  }
  if (resolution.decision === "approve") {
    return shape === "decision,interruptionId" ? ["approve", undefined] : undefined;
  }
  const isDenial =
    resolution.decision === "deny" &&
    /^decision,interruptionId(,reason)?$/.test(shape) &&
    ["string", "undefined"].includes(typeof resolution.reason);
  return isDenial ? ["deny", resolution.reason] : undefined;
}

export function addResolutions(commands: Field[], all: (RunResolution | RunDecision)[]): void {
  for (const resolution of all) {
    const fields = fieldsOf(resolution);
    if (!fields) {
      throw new RunProtocolError(
        "A resolution is malformed. It has an interruptionId, and either a value or a decision: " +
          '"approve", or "deny" with an optional reason.',
      );
    }
    commands.push("resolution", resolution.interruptionId, ...fields);
  }
}
