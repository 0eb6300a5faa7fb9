// The frame: signing in, the navigation, and which page an address shows.

import { get, hasSession, session, signIn, signOut } from "./lib/api.js";
import { field, form } from "./lib/dialog.js";
import { address, button, h, link, put } from "./lib/dom.js";
import { sentence } from "./lib/format.js";
import { providerChoice, takeProviderAnswer } from "./lib/provider.js";
import { View } from "./lib/view.js";
import { auditPage } from "./pages/audit.js";
import { connectionsPage } from "./pages/connections.js";
import { exchangePage, exchangesPage } from "./pages/exchanges.js";
import { groupPage, groupsPage } from "./pages/groups.js";
import { mePage } from "./pages/me.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage, queuesPage } from "./pages/queues.js";
import { tokensPage } from "./pages/tokens.js";
import { userPage, usersPage } from "./pages/users.js";

/** Those with a label are in the navigation, for people who hold the scope in `needs`. */
const PAGES = new Map([
  ["overview", { show: overviewPage, label: "Overview" }],
  ["queues", { show: queuesPage, label: "Queues" }],
  ["queue", { show: queuePage, under: "queues" }],
  ["exchanges", { show: exchangesPage, label: "Exchanges" }],
  ["exchange", { show: exchangePage, under: "exchanges" }],
  ["connections", { show: connectionsPage, label: "Connections" }],
  ["users", { show: usersPage, label: "Users", needs: "users" }],
  ["user", { show: userPage, under: "users" }],
  ["groups", { show: groupsPage, label: "Groups", needs: "users" }],
  ["group", { show: groupPage, under: "groups" }],
  ["tokens", { show: tokensPage, label: "Tokens" }],
  ["audit", { show: auditPage, label: "Audit log", needs: "audit" }],
  ["me", { show: mePage }],
]);

const THEME = "wardmq.theme";
const THEMES = ["auto", "light", "dark"];

/** The frame and the open page of someone who is signed in. */
let current = null;

function brand() {
  return h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "WardMQ");
}

function themeButton() {
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    put(element, `Theme: ${theme}`);
  };
  const element = button("", () => {
    const next = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length];
    localStorage.setItem(THEME, next);
    apply(next);
  });
  apply(localStorage.getItem(THEME) ?? THEMES[0]);
  return element;
}

function showSignIn(message, look = { class: "notice", role: "status" }) {
  current?.view?.close();
  current = null;
  document.title = "Sign in · WardMQ";
  const fields = [
    field("User", { name: "user", autocomplete: "username" }),
    field("Password or token", {
      name: "password",
      type: "password",
      autocomplete: "current-password",
      required: true,
    }),
  ];
  const submit = async (data) => {
    await signIn({ user: data.get("user"), password: data.get("password") });
    await showConsole();
  };
  const go = h("button", { class: "primary" }, "Sign in");
  const notice = h("p", look, message);
  const card = h("div", { class: "panel" }, h("h1", {}, brand()), notice, form(fields, go, submit));
  put(document.body, h("main", { class: "sign-in" }, card, themeButton()));
  card.querySelector("input").focus();
  providerChoice().then((choice) => {
    if (choice) {
      notice.after(choice);
      go.classList.remove("primary");
    }
  });
}

async function showConsole() {
  const me = await get("ward/whoami");
  const main = h("main");
  const navigation = h("nav", { "aria-label": "Pages" });
  const leave = () =>
    signOut().then(
      () => showSignIn(),
      () => showSignIn("The broker did not confirm it, but this browser has forgotten the session."),
    );
  const account = h("div", { class: "tools" }, link(me.name, "me"), themeButton(), button("Sign out", leave));
  put(document.body, h("header", {}, brand(), navigation, account), main);
  current = { me, main, navigation, view: null };
  showPage();
}

function showPage() {
  if (!current) {
    return;
  }
  const [, asked, query] = location.hash.match(/^#\/([a-z]+)(?:\?(.*))?$/) ?? [];
  const name = PAGES.has(asked) ? asked : "overview";
  const page = PAGES.get(name);
  document.querySelector("dialog")?.close();
  current.view?.close();
  const view = new View(current.main, current.me);
  current.view = view;

  const listed = [...PAGES].filter(([, { label, needs }]) => label && (!needs || view.holds(needs, "get")));
  const entry = ([target, { label }]) =>
    h("a", { href: address(target), "aria-current": target === (page.under ?? name) && "page" }, label);
  put(current.navigation, listed.map(entry));
  view.attempt(() => page.show(view, Object.fromEntries(new URLSearchParams(query))));
}

const ENDED = "Your session has ended. Sign in again.";
session.addEventListener("ended", () => current && showSignIn(ENDED));
window.addEventListener("hashchange", showPage);
// Another tab has signed out, or in as someone else.
window.addEventListener("storage", (event) => event.key !== THEME && start());

function start() {
  current?.view?.close();
  if (hasSession()) {
    showConsole().catch((error) => showSignIn(error.status === 401 ? ENDED : sentence(error)));
  } else {
    showSignIn();
  }
}

// A stray answer must not take the console away from someone who is signed in.
takeProviderAnswer().then(start, (error) =>
  hasSession() ? start() : showSignIn(sentence(error), { class: "problem", role: "alert" }),
);
