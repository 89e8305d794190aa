import { ApiError, forgetKey, get, hasKey, keepKey } from "./api.js";
import { code, faint, make, visible } from "./dom.js";
import { inbox } from "./inbox.js";
import { runList, runPage } from "./runs.js";
import { sandboxList, sandboxPage } from "./sandboxes.js";
import type { Tenant, View } from "./types.js";

const REFRESH_MS = 1000;

const [main, nav, account, trouble] = ["main", "nav", "#account", "#trouble"].map((selector) =>
  document.querySelector(selector),
) as [HTMLElement, HTMLElement, HTMLElement, HTMLElement];

/** Counts the times that the page has been drawn, so that an old view stops refreshing. */
let turn = 0;

function askForKey(): void {
  const input = make("input", { type: "password", autocomplete: "off", required: "" });
  const form = make("form", {}, make("label", {}, "Key", input), make("button", {}, "Sign in"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    keepKey(input.value.trim());
    show();
  });
  const hint = faint(
    "The operator makes one with ",
    code("cordon key create --tenant NAME --role approver"),
    ". It is kept until this tab is closed.",
  );
  nav.hidden = true;
  account.replaceChildren();
  main.replaceChildren(make("h1", {}, "Sign in"), make("div", { class: "card" }, hint, form));
  input.focus();
}

function signOut(): void {
  forgetKey();
  show();
}

/** "#SECTION", "#SECTION/ID" or "#SECTION//CURSOR". */
function open(tenant: Tenant): View {
  const [section = "", id = "", cursor = ""] = location.hash
    .slice(1)
    .split("/")
    .map(decodeURIComponent);
  const view =
    section === "runs"
      ? id
        ? runPage(id)
        : runList(cursor)
      : section === "sandboxes"
        ? id
          ? sandboxPage(id)
          : sandboxList(cursor)
        : inbox(tenant, id, cursor);
  for (const each of nav.querySelectorAll("a")) {
    each.ariaCurrent = each.hash === `#${section || "inbox"}` ? "page" : null;
  }
  const leave = make("button", { type: "button" }, "Sign out");
  leave.addEventListener("click", signOut);
  nav.hidden = false;
  document.title = "Cordon";
  account.replaceChildren(make("span", {}, `${tenant.name}, ${tenant.key.role}`), leave);
  main.replaceChildren(view.root);
  main.focus();
  return view;
}

async function show(): Promise<void> {
  const own = ++turn;
  let view: View | undefined;
  trouble.replaceChildren();
  while (own === turn && hasKey()) {
    try {
      const tenant = view ? undefined : await get<Tenant>("v1/tenant");
      if (tenant && own === turn) view = open(tenant);
      await view?.refresh();
      if (own === turn) trouble.replaceChildren();
    } catch (error) {
      if (own !== turn) return;
      trouble.replaceChildren(visible((error as Error).message));
      if (error instanceof ApiError && error.status === 401) forgetKey();
    }
    if (hasKey()) await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
  if (own === turn) askForKey();
}

addEventListener("hashchange", show);
show();
