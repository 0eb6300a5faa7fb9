// What surrounds every page: the navigation, the alarms, the title and the notices.

import { address, here } from "./lib/address.js";
import { h, patch, put } from "./lib/dom.js";
import { counted, sentence } from "./lib/format.js";
import { follow, refresh } from "./lib/live.js";
import { notice, say } from "./lib/notice.js";
import { button, delimited, link } from "./lib/widgets.js";
import { PAGES } from "./pages.js";

const THEME = "wardmq.theme";
const THEMES = ["auto", "light", "dark"];
const MOST_TENANTS_NAMED = 3;

export function brand() {
  return h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "WardMQ");
}

export function themeButton() {
  const root = document.documentElement;
  /** @param {string} theme */
  const apply = (theme) => {
    root.dataset.theme = theme;
    put(element, `Theme: ${theme}`);
  };
  const element = button("", () => {
    const next = THEMES[(THEMES.indexOf(root.dataset.theme ?? "") + 1) % THEMES.length];
    localStorage.setItem(THEME, next);
    apply(next);
  });
  apply(localStorage.getItem(THEME) ?? THEMES[0]);
  return element;
}

/** @param {string} name */
function pageOf(name) {
  return Object.hasOwn(PAGES, name) ? PAGES[name] : PAGES.overview;
}

/** @param {Situation} me */
function navigationLinks(me) {
  const { page } = here();
  const listed = Object.entries(PAGES).filter(
    ([name, { section, needs }]) =>
      section !== undefined &&
      (needs?.some((ability) => me.abilities.includes(ability)) ?? true) &&
      (name !== "cluster" || me.clustered),
  );
  return [...Map.groupBy(listed, ([, entry]) => entry.section)].map(([section, entries]) => {
    const links = entries.map(([name, { title }]) => {
      const isOpen = name === (pageOf(page).under ?? page);
      return h("a", { href: address(name), "data-key": name, "aria-current": isOpen && "page" }, title);
    });
    return h("div", { "data-key": section }, section && h("small", {}, section), links);
  });
}

/** @param {Situation} me */
function banners({ alarms, held_back: held, suspended_routes: suspended, links_down: down, start_fault: fault }) {
  /** @param {string} key @param {string} tone @param {Child[]} content */
  const banner = (key, tone, ...content) => h("p", { class: `banner ${tone}`, "data-key": key }, content);
  const tenants = held.slice(0, MOST_TENANTS_NAMED).map((each) => `${each.tenant} (${each.held_back_for.join(", ")})`);
  const more = held.length > tenants.length ? ` and ${held.length - tenants.length} more` : "";
  return [
    alarms.map((alarm) =>
      banner(alarm, "bad", h("strong", {}, sentence(`${alarm} alarm`)), " All publishers are blocked."),
    ),
    fault !== null &&
      banner("start", "bad", h("strong", {}, "The cluster serves without its start file."), ` ${fault}`),
    held.length > 0 &&
      banner(
        "held",
        "warn",
        `Publishers are held back for ${tenants.join(", ")}${more}. `,
        link("See the quotas", "quotas"),
      ),
    suspended > 0 &&
      banner(
        "routes",
        "warn",
        `${counted(suspended, "route is", "routes are")} suspended. `,
        link("See which", "routes", { show: "suspended" }),
      ),
    down > 0 && banner("links", "warn", `${counted(down, "link is", "links are")} down. `, link("See why", "links")),
  ];
}

/** Set while someone is signed in. @type {(() => void) | undefined} */
let openPage;

/** @param {() => void} signOut */
export function showFrame(signOut) {
  const navigation = h("nav", { "aria-label": "Pages", id: "pages" });
  const account = h("a", { href: address("me") });
  const troubles = h("section", { class: "banners", "aria-label": "Alarms", "aria-live": "polite" });
  const above = h("small");
  const heading = h("h1", { tabindex: -1 });
  const tools = h("div", { class: "tools" });
  const problem = h("p", { class: "problem", role: "alert" });
  const content = h("div", { class: "stack" });
  const head = h("div", { class: "head" }, h("div", {}, above, heading), tools);
  const main = h("main", {}, troubles, head, problem, notice, content);
  /** @param {boolean} isOpen */
  const showMenu = (isOpen) => menu.setAttribute("aria-expanded", String(isOpen));
  const menu = button("Menu", () => showMenu(menu.ariaExpanded !== "true"), {
    class: "menu",
    "aria-controls": "pages",
  });
  const foot = h("div", { class: "account" }, account, themeButton(), button("Sign out", signOut));
  const header = h("header", {}, brand(), menu, navigation, foot);
  navigation.addEventListener("click", () => showMenu(false));
  put(document.body, h("div", { class: "frame" }, header, main));

  /** @param {import("./lib/live.js").Round} round */
  function show({ me, drawing, error, isStale }) {
    if (me) {
      patch(navigation, navigationLinks(me));
      patch(troubles, banners(me));
      patch(account, me.name);
    }
    if (drawing) {
      patch(tools, drawing.tools);
      patch(content, drawing.content);
    }
    if (drawing || error) {
      const outlook = isStale ? " What you see may be out of date. Trying again…" : "";
      patch(problem, Boolean(error) && sentence(error) + outlook);
      main.classList.toggle("stale", Boolean(isStale));
      main.ariaBusy = "false";
    }
  }

  function begin() {
    const { page, state } = here();
    const { title, under } = pageOf(page);
    const name = under && state.name;
    put(
      above,
      name && under && [link(pageOf(under).title, under), state.namespace && ` in namespace ${state.namespace}`],
    );
    put(heading, name ? [h("span", { class: "muted" }, `${title} `), delimited(name)] : title);
    document.title = `${heading.textContent} · WardMQ`;
    put(tools);
    put(problem);
    put(content, h("p", { class: "muted loading" }, "Loading…"));
    main.ariaBusy = "true";
    showMenu(false);
    heading.focus();
  }

  openPage = () => {
    if (main.isConnected) {
      document.querySelector("dialog")?.close();
      say();
      begin();
      refresh();
    }
  };
  begin();
  follow({ pageOf, show });
}

window.addEventListener("hashchange", () => openPage?.());
