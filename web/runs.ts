import { get, parse, route, text } from "./api.js";
import {
  badge,
  block,
  type Child,
  code,
  faint,
  link,
  make,
  redraw,
  row,
  section,
  source,
  time,
} from "./dom.js";
import { listing } from "./listing.js";
import type { Call, Run, RunEvent, View } from "./types.js";

const SHOWN_CHARACTERS = 300;

const HAPPENINGS: Record<string, string> = {
  started: "Started",
  resumed: "Resumed",
  paused: "Paused, for a person",
  completed: "Completed",
  failed: "Failed",
};

function invocation(call: Partial<Call>): HTMLElement {
  const all =
    call.arguments === undefined
      ? `${call.argumentsStart?.slice(1) ?? ""}…`
      : JSON.stringify(call.arguments).slice(1, -1);
  const shown = all.length > SHOWN_CHARACTERS ? `${all.slice(0, SHOWN_CHARACTERS)}…` : all;
  return code(`${call.hostFunctionName}(${shown})`);
}

export function callLine(call: Call): HTMLElement {
  return row(invocation(call), badge(call.status), call.error && code(call.error.message));
}

function describe(event: RunEvent): Child[] {
  const name = code(event.hostFunctionName ?? "");
  switch (event.type) {
    case "log":
      return [`console.${event.level}`, code(event.text ?? "")];
    case "call":
      return ["Called", invocation(event)];
    case "answer":
      return [name, badge(event.status ?? ""), event.error && code(event.error.message)];
    case "decided":
      return [
        name,
        badge(event.state ?? ""),
        event.decidedBy && "by",
        event.decidedBy && code(event.decidedBy),
        event.note && code(event.note),
      ];
    default:
      return [HAPPENINGS[event.type] ?? event.type];
  }
}

export function runList(cursor: string): View {
  return listing("Runs", "v1/runs", "runs", cursor, (run: Run) => [
    row(link("runs", run.id, run.id), badge(run.status), time(run.createdAtMs)),
    code(run.summary?.split(/\r?\n/)[0] ?? ""),
  ]);
}

export function runPage(id: string): View {
  const head = make("div", {});
  const timeline = make("ol", { class: "timeline" });
  const outcome = make("div", {});
  const program = make("div", {});
  const json = (value: unknown) => value !== undefined && block(JSON.stringify(value, null, 2));
  let last = 0;
  let hasEnded = false;

  async function refresh(): Promise<void> {
    if (hasEnded) return;
    const run = await get<Run>(route`v1/runs/${id}`);
    const lines = await text(route`v1/runs/${id}/events?after=${last}`);
    for (const line of lines.split("\n").filter(Boolean)) {
      const event = parse<RunEvent>(line);
      last = event.number;
      timeline.append(make("li", {}, row(time(event.timeMs), ...describe(event))));
    }
    hasEnded = run.status === "completed" || run.status === "failed";
    redraw(head, run.status, (status) => [
      row(
        make("h2", {}, run.id),
        badge(status),
        status === "paused" && link("inbox", run.id, "Decide"),
      ),
      faint("By ", code(run.createdBy), " at ", time(run.createdAtMs)),
    ]);
    redraw(outcome, run.status, () => [
      section("Value", json(run.value)),
      section(
        "Error",
        run.error && block(`${run.error.code}: ${run.error.stack ?? run.error.message}`),
      ),
    ]);
    redraw(program, run.id, () => [
      section("Input", json(run.input)),
      section("Source", source(run.source ?? "")),
    ]);
  }

  const card = make(
    "div",
    { class: "card" },
    head,
    section("Timeline", timeline),
    outcome,
    program,
  );
  return { root: make("div", {}, make("h1", {}, "Run"), card), refresh };
}
