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

/** More than this at once, and an agent could freeze the page of its approver. */
const SHOWN_CHARACTERS = 10_000;

/** A button that gives its place to what it draws. */
export function more(label: string, draw: () => Child[]): HTMLElement {
  const button = make("button", { type: "button", class: "more" }, label);
  button.addEventListener("click", () =>
    button.replaceWith(...(draw().filter((child) => !!child) as Node[])),
  );
  return button;
}

/** A stranger's text, with whatever would go unseen or change its direction spelt out. */
export function visible(text: string): DocumentFragment {
  const fragment = new DocumentFragment();
  const end = SHOWN_CHARACTERS + Number((text.codePointAt(SHOWN_CHARACTERS - 1) ?? 0) > 0xffff);
  for (const [index, part] of text.slice(0, end).split(UNSEEN).entries()) {
    fragment.append(
      index % 2 ? make("span", { class: "unseen" }, [...part].map(spell).join(" ")) : part,
    );
  }
  if (text.length > end) {
    const label = `${text.length - end} characters are not shown. Show more`;
    fragment.append(more(label, () => [visible(text.slice(end))]));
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
  const lines = text.replace(/\r?\n$/, "").split(/\r?\n/);
  const start = Math.max(0, Math.min(marked ?? 0, lines.length) - 1);

  /** The lines from this one, going up or down, as far as one showing allows. */
  function draw(first: number, step: 1 | -1): Child[] {
    const drawn: Child[] = [];
    let at = first;
    for (let room = SHOWN_CHARACTERS; room > 0 && at in lines; at += step) {
      const tag = at + 1 === marked ? "mark" : "span";
      drawn.push(make(tag, { "data-line": String(at + 1) }, visible(`${lines[at]}\n`)));
      room -= (lines[at]?.length ?? 0) + 20;
    }
    if (at in lines) drawn.push(more("Show more lines", () => draw(at, step)));
    return step > 0 ? drawn : drawn.reverse();
  }

  listing.append(...([...draw(start - 1, -1), ...draw(start, 1)] as Node[]));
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
