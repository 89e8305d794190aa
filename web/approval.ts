// One approval, whole, with the means to decide it.
import { ApiError, get, route, text } from "./api.js";
import {
  badge,
  block,
  type Child,
  code,
  faint,
  indent,
  link,
  make,
  more,
  row,
  section,
  source,
  time,
} from "./dom.js";
import { callLine } from "./runs.js";
import type { Approval, Call, Run } from "./types.js";

export interface Card {
  root: HTMLElement;
  /** For one that is no longer among those that wait. */
  settle(): Promise<void>;
}

/** Bytes that are not text, with each that is not ASCII as \xNN. */
function escaped(base64: string | undefined): string | undefined {
  return (
    base64 && atob(base64).replace(/[\\\x80-\xff]/g, (c) => `\\x${c.charCodeAt(0).toString(16)}`)
  );
}

function requestParts(it: Approval): Child[] {
  const headers = [
    ...(it.headers ?? []).map(([name, value]) => `${name}: ${value}`),
    ...(it.injectedHeaders ?? []).map((name) => `(${name} is set by the policy)`),
  ];
  const body = it.body ?? escaped(it.bodyBase64);
  return [
    section("URL", block(it.url ?? escaped(it.urlBase64) ?? "")),
    section("Headers", block(escaped(it.headersBase64) ?? headers.join("\n"))),
    section("Body", body ? block(body) : faint("None.")),
  ];
}

const SHOWN_CALLS = 50;

function callLines(calls: Call[]): Child[] {
  const rest = calls.slice(SHOWN_CALLS);
  return [
    ...calls.slice(0, SHOWN_CALLS).map((call) => make("li", {}, callLine(call))),
    rest.length > 0 &&
      more(`${rest.length} later calls are not shown. Show more`, () => callLines(rest)),
  ];
}

function callParts(it: Approval, run: Run): Child[] {
  const others = (run.calls ?? []).filter(
    (call) => call.call !== it.call && call.status !== "interrupted",
  );
  return [
    it.reason === "unknown-outcome" &&
      make(
        "p",
        { class: "warning" },
        "This call may already have had its effect, for instance because it was cut off. Approve makes it again, unless you give its result. Deny tells the script that it failed, and its further calls of this function then need approval.",
      ),
    section("Arguments", block(indent(it.arguments ?? ""))),
    section("The tool asks", it.payload && block(indent(it.payload))),
    section(
      it.line ? `Source, which says that it calls from line ${it.line}` : "Source",
      source(run.source ?? "", it.line),
    ),
    section(
      "Already done",
      others.length
        ? make("ol", { class: "timeline" }, ...callLines(others))
        : faint("No other call."),
    ),
  ];
}

function field(label: string, attributes: Record<string, string>): [HTMLElement, HTMLInputElement] {
  const input = make("input", { autocomplete: "off", ...attributes });
  return [make("label", {}, label, input), input];
}

export async function approvalCard(id: string, mayDecide: boolean): Promise<Card> {
  const read = (view: string) => get<Approval>(route`v1/approvals/${id}?view=${view}`);
  const it = await read("text");
  const parts = it.runId
    ? callParts(it, await get<Run>(route`v1/runs/${it.runId}`))
    : requestParts(it);
  const state = make("span", {}, badge(it.state));
  const outcome = make("p", { class: "outcome", role: "status", tabindex: "-1" });
  const [noteLabel, note] = field("Note", { maxlength: "1000" });
  const [valueLabel, value] = field(
    it.reason === "host" ? "Answer, as JSON (optional)" : "Its result, as JSON (optional)",
    {},
  );
  const approve = make("button", { type: "button", class: "approve" }, "Approve");
  const deny = make("button", { type: "button", class: "refuse" }, "Deny");
  const controls = make(
    "fieldset",
    { "aria-label": "Decision" },
    it.runId && it.reason !== "approval" && valueLabel,
    noteLabel,
    deny,
    approve,
  );

  async function settle(): Promise<void> {
    const now = await read("brief");
    if (now.state === "pending") return;
    controls.disabled = true;
    state.replaceChildren(badge(now.state));
    outcome.replaceChildren(
      make(
        "span",
        {},
        `It has ${now.decidedBy ? "been " : ""}${now.state}`,
        now.decidedBy && " by ",
        now.decidedBy && code(now.decidedBy),
        now.note && ": ",
        now.note && code(now.note),
      ),
    );
  }

  async function decide(verb: string): Promise<void> {
    const answer = verb === "approve" ? value.value.trim() : "";
    controls.disabled = true;
    outcome.focus({ preventScroll: true });
    try {
      // Only to check it: the text itself is sent.
      if (answer) JSON.parse(answer);
      await text(
        route`v1/approvals/${id}/${verb}`,
        `{"note":${JSON.stringify(note.value)}${answer && `,"value":${answer}`}}`,
      );
    } catch (error) {
      controls.disabled = error instanceof ApiError && error.status === 409;
      outcome.replaceChildren(`Nothing was decided: ${(error as Error).message}`);
    }
    await settle();
  }

  approve.addEventListener("click", () => decide("approve"));
  deny.addEventListener("click", () => decide("deny"));
  const host = it.url?.split("/")[2] ?? "";
  const root = make(
    "article",
    { class: "card", "data-id": id },
    row(make("h2", {}, code(it.hostFunctionName ?? `${it.method} ${host}`)), state),
    faint(
      "From ",
      it.runId
        ? link("runs", it.runId, it.runId)
        : link("sandboxes", it.sandbox ?? "", code(it.sandbox ?? "")),
      " at ",
      time(it.createdAtMs),
      ", until ",
      time(it.expiresAtMs),
    ),
    ...parts,
    mayDecide ? controls : faint("An agent's key cannot decide."),
    outcome,
  );
  return { root, settle };
}
