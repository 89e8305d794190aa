// A card never moves or goes by itself, so a click cannot land on another than the one that was read.
import { get } from "./api.js";
import { approvalCard, type Card } from "./approval.js";
import { faint, make } from "./dom.js";
import type { Approval, Paged, Tenant, View } from "./types.js";

export function inbox(tenant: Tenant): View {
  const cards = make("div", {});
  const summary = faint("Loading…");
  const waiting = new Map<string, Card>();
  summary.setAttribute("role", "status");

  async function refresh(): Promise<void> {
    const page = await get<Paged & { approvals: Approval[] }>("v1/approvals?view=brief");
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

  return { root: make("div", {}, make("h1", {}, "Inbox"), summary, cards), refresh };
}
