// Nothing here makes markup from a string, and the page's policy would refuse that.
export type Child = Node | string | false | undefined;

export function make<TAG extends keyof HTMLElementTagNameMap>(
  tag: TAG,
  attributes: Record<string, string>,
  ...children: Child[]
): HTMLElementTagNameMap[TAG] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) if (child) element.append(child);
  return element;
}

const UNSEEN = /((?:(?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc]){1,256})/u;

function spell(character: string): string {
  return `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}

/** A stranger's text, with whatever would go unseen or change its direction spelt out. */
export function visible(text: string): DocumentFragment {
  const fragment = new DocumentFragment();
  for (const [index, part] of text.split(UNSEEN).entries()) {
    fragment.append(
      index % 2 ? make("span", { class: "unseen" }, [...part].map(spell).join(" ")) : part,
    );
  }
  return fragment;
}

export const code = (text: string): HTMLElement => make("code", {}, visible(text));
export const block = (text: string): HTMLElement => make("pre", {}, visible(text));
export const badge = (state: string): HTMLElement =>
  make("span", { class: `badge ${state}` }, state);
export const faint = (...children: Child[]): HTMLElement =>
  make("p", { class: "faint" }, ...children);
export const row = (...children: Child[]): HTMLElement =>
  make("div", { class: "row" }, ...children);

export function section(title: string, content: Child): Child {
  return content && make("section", {}, make("h3", {}, title), content);
}

export function time(ms: number): HTMLElement {
  const date = new Date(ms);
  const isToday = date.toDateString() === new Date().toDateString();
  const shown = isToday ? date.toLocaleTimeString() : date.toLocaleString();
  return make("time", { datetime: date.toISOString() }, shown);
}

export function link(hash: string, id: string, ...children: Child[]): HTMLElement {
  return make("a", { href: `#${hash}/${encodeURIComponent(id)}` }, ...children);
}

/** Indents JSON without reading its values, so each keeps its very text. */
export function indent(json: string): string {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return json.replace(/"(?:[^"\\]+|\\.)*"|\{\}|\[\]|[{}[\],:]/gs, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") return depth-- ? newLine() + token : token;
    return token === ":" ? ": " : token.length === 1 ? token + newLine() : token;
  });
}

export function source(text: string, marked?: number): HTMLElement {
  const listing = make("pre", { class: "source", tabindex: "0", "aria-label": "Source" });
  for (const [index, line] of text
    .replace(/\r?\n$/, "")
    .split(/\r?\n/)
    .entries()) {
    listing.append(make(index + 1 === marked ? "mark" : "span", {}, visible(`${line}\n`)));
  }
  requestAnimationFrame(() => {
    listing.scrollTop = (listing.querySelector("mark")?.offsetTop ?? 0) - listing.clientHeight / 2;
  });
  return listing;
}

const drawn = new WeakMap<Element, string>();

/** Draws again only for new data, and keeps the keyboard on the link that it was on. */
export function redraw<T>(parent: Element, data: T, draw: (data: T) => Child[]): void {
  const json = JSON.stringify(data);
  if (drawn.get(parent) === json) return;
  drawn.set(parent, json);
  const focused = parent.querySelector(":focus")?.getAttribute("href");
  parent.replaceChildren(...(draw(data).filter((child) => !!child) as (Node | string)[]));
  [...parent.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus();
}
