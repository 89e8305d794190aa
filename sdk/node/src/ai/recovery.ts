/*
 * Starts a script whose approvals come from onApproval, minding the runs of the same conversation
 * that were cut off. Two users can send the same messages, so only a continuationContext shows that
 * such a run is this user's. Without one, nothing of it is shown but the names of the tools that it
 * called, and the new script's calls of those are put to a person.
 */
import type { CordonRunner } from "@cordon/sdk";
import { Driver } from "./drive.js";
import type { Journal, Leftover } from "./journal.js";
import type { Scope } from "./scope.js";
import type { CodeModeOutput } from "./types.js";

const RESUMED =
  "This is the outcome of an earlier program for the same request, which had been cut off. It " +
  "was continued in place of yours, so that none of its calls was made twice.";

function addDoubts({ doubts }: Scope, leftovers: Leftover[]): void {
  const names = leftovers.flatMap(({ toolNames }) => toolNames);
  const counts = new Map<string, number>();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  const list = [...counts].map(([name, count]) => `${name} (${count})`).join(", ");
  for (const name of counts.keys()) {
    doubts.set(name, `An earlier attempt at this request was cut off. It had started: ${list}.`);
  }
}

async function resumeLeftover(
  driver: Driver,
  journal: Journal,
  leftover: Leftover,
): Promise<CodeModeOutput | undefined> {
  journal.adopt(leftover);
  const { output, state } = await driver.drive(leftover.resumption);
  if (state === "refused") {
    await journal.abandon();
    return undefined;
  }
  if (state === "ended") await journal.finish([]);
  return { ...output, warning: `${RESUMED} ${output.warning ?? ""}`.trim() };
}

export async function startWithJournal(
  runner: CordonRunner<string>,
  scope: Scope,
  journal: Journal,
  source: string,
): Promise<CodeModeOutput> {
  const leftovers = await journal.leftovers();
  const own = scope.options.continuationContext === undefined ? undefined : leftovers[0];
  try {
    const resumed = own && (await resumeLeftover(new Driver(runner, scope), journal, own));
    if (resumed) return resumed;

    addDoubts(scope, leftovers);
    const { output, state } = await new Driver(runner, scope).drive({ source });
    const isSettled = ({ toolNames }: Leftover) => toolNames.every((it) => scope.settled.has(it));
    if (state === "ended") await journal.finish(leftovers.filter(isSettled));
    return output;
  } finally {
    await journal.abandon();
  }
}
