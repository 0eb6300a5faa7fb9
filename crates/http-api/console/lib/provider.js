// "Sign in with ...". The ticket stays in this tab, where no other site can read or set it, so only an answer to a
// sign-in that this tab began is taken.

import { call, get, signIn } from "./api.js";
import { form } from "./dialog.js";
import { h } from "./dom.js";

const ROUTE = "ward/session/provider";
const PENDING = "wardmq.sign-in";
const HERE = location.origin + location.pathname;

/** What the sign-in page shows for the listener's identity provider, if it has one. */
export async function providerChoice() {
  const provider = await get(ROUTE).catch(() => null);
  if (!provider) {
    return null;
  }
  const label = `Sign in with ${provider.name}`;
  const [usual] = provider.console_urls;
  const choice = provider.console_urls.includes(HERE)
    ? form([], [h("button", { class: "primary" }, label)], leave)
    : h("a", { href: usual }, `${label} at ${usual}`);
  return h("div", { class: "provider" }, choice, h("p", { class: "or" }, "or"));
}

async function leave() {
  const { url, ticket } = await call("POST", ROUTE, { console_url: HERE });
  sessionStorage.setItem(PENDING, JSON.stringify({ ticket, page: location.hash }));
  location.assign(url);
}

/** Begins the session, if the provider has just sent the browser back. */
export async function takeProviderAnswer() {
  if (!new URLSearchParams(location.search).has("state")) {
    return;
  }
  const query = location.search.slice(1);
  const pending = JSON.parse(sessionStorage.getItem(PENDING) ?? "null");
  sessionStorage.removeItem(PENDING);
  // The code leaves the address bar and the tab's history.
  history.replaceState(null, "", HERE + (pending?.page ?? ""));
  if (!pending) {
    throw new Error("that sign-in did not begin in this tab; try again");
  }
  await signIn({ console_url: HERE, ticket: pending.ticket, query }, `${ROUTE}/answer`);
}
