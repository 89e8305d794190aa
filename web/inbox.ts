// A card never moves or goes by itself, so a click cannot land on another than the one that was read.
import { get, route } from "./api.js";
import { approvalCard, type Card } from "./approval.js";
import { faint, make, redraw } from "./dom.js";
import type { Approval, Paged, Tenant, View } from "./types.js";

/** With a run's id, only its own. */
export function inbox(tenant: Tenant, runId: string, cursor: string): View {
  const later = make("p", {});
  const cards = make("div", {});
  const summary = faint("Loading…");
  const waiting = new Map<string, Card>();
  summary.setAttribute("role", "status");

  async function refresh(): Promise<void> {
    const page = await get<Paged & { approvals: Approval[] }>(
      route`v1/approvals?view=brief&runId=${runId}&cursor=${cursor}`,
    );
    redraw(later, page.pagination.next, (next) => [
      !!next && make("a", { href: route`#inbox/${runId}/${next}` }, "Later ones"),
    ]);
    const ids = page.approvals.map((approval) => approval.id);
    const count = `${ids.length}${page.pagination.next ? "+" : ""}`;
    const words = ids.length ? `${count} waiting, oldest first.` : "Nothing is waiting.";
    if (summary.textContent !== words) summary.textContent = words;
    document.title = ids.length ? `(${count}) Cordon` : "Cordon";
    for (const [id, card] of waiting) {
      if (ids.includes(id)) continue;
      await card.settle();
      waiting.delete(id);
    }
    for (const id of ids.filter((each) => !waiting.has(each))) {
      const card = await approvalCard(id, tenant.key.role !== "agent");
      waiting.set(id, card);
      cards.append(card.root);
    }
  }

  return { root: make("div", {}, make("h1", {}, "Inbox"), summary, cards, later), refresh };
}
