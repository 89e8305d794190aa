import { get, route } from "./api.js";
import { badge, block, code, faint, link, make, redraw, row, section, time } from "./dom.js";
import { listing } from "./listing.js";
import type { LogEntry, Sandbox, View } from "./types.js";

const seconds = (ms: number) => `${(ms / 1000).toFixed(1)} s`;

function size(bytes: number): string {
  const step = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${Number((bytes / 1024 ** step).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][step]}`;
}

function usage(it: Sandbox): HTMLElement {
  const figures = {
    Size: `${it.vcpus} vCPU, ${size(it.memory * 2 ** 20)}`,
    "Time running": seconds(it.totalDurationMs),
    "CPU time": seconds(it.totalActiveCpuDurationMs),
    "Peak memory": size(it.peakMemoryBytes),
    Received: size(it.totalIngressBytes),
    Sent: size(it.totalEgressBytes),
  };
  const cells = Object.entries(figures).map(([name, value]) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, value)),
  );
  return make("dl", {}, ...cells);
}

function logLine(entry: LogEntry): HTMLElement {
  const target = `${entry.host ?? ""}${entry.port ? `:${entry.port}` : ""}${entry.path ?? ""}`;
  const why = [entry.reason, entry.rule && `(policy: ${entry.rule})`].filter(Boolean).join(" ");
  return make(
    "li",
    {},
    row(
      time(entry.timeMs),
      badge(entry.verdict),
      entry.kind,
      code(`${entry.method ?? ""} ${target}`.trim()),
    ),
    why && faint(code(why)),
  );
}

export function sandboxList(cursor: string): View {
  return listing("Sandboxes", "v2/sandboxes", "sandboxes", cursor, (it: Sandbox) => [
    row(link("sandboxes", it.name, code(it.name)), badge(it.status), time(it.createdAt)),
    usage(it),
  ]);
}

export function sandboxPage(name: string): View {
  const head = make("div", {});
  const policy = make("div", {});
  const log = make("ol", { class: "rows" });

  async function refresh(): Promise<void> {
    const { sandbox } = await get<{ sandbox: Sandbox }>(route`v2/sandboxes/${name}`);
    const { entries } = await get<{ entries: LogEntry[] }>(route`v2/sandboxes/${name}/network-log`);
    redraw(head, sandbox, (it) => [
      row(make("h2", {}, code(it.name)), badge(it.status), `image ${it.image}`),
      usage(it),
    ]);
    redraw(policy, sandbox.networkPolicy, (it) => [
      block(JSON.stringify(it?.document ?? it?.mode, null, 2)),
    ]);
    redraw(log, entries, () =>
      entries.length
        ? entries.toReversed().map(logLine)
        : [make("li", { class: "faint" }, "It has tried no connection.")],
    );
  }

  const card = make(
    "div",
    { class: "card" },
    head,
    section("Its own policy", policy),
    section("Network log, newest first", log),
  );
  return { root: make("div", {}, make("h1", {}, "Sandbox"), card), refresh };
}
