import { get } from "./api.js";
import { type Child, faint, make, redraw } from "./dom.js";
import type { Paged, View } from "./types.js";

/** The newest of `key` at this route, a page at a time. */
export function listing<KEY extends string, ITEM>(
  title: string,
  path: string,
  key: KEY,
  cursor: string,
  draw: (item: ITEM) => Child[],
): View {
  const card = make("div", { class: "card" });

  async function refresh(): Promise<void> {
    const page = await get<Paged & Record<KEY, ITEM[]>>(
      `${path}?cursor=${encodeURIComponent(cursor)}`,
    );
    const older = page.pagination.next;
    redraw(card, page, () => [
      make("ul", { class: "rows" }, ...page[key].map((item) => make("li", {}, ...draw(item)))),
      !page[key].length && faint(`There are no ${key}.`),
      !!older && make("a", { href: `#${key}//${encodeURIComponent(older)}` }, "Older"),
    ]);
  }

  return { root: make("div", {}, make("h1", {}, title), card), refresh };
}
