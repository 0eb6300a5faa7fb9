// Tokens: one's own, and those of the users whom one may see.

import { call, path } from "../lib/api.js";
import { ask, choice, destroyButton, field, openDialog } from "../lib/dialog.js";
import { button, h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { pagedTable, slicesOf } from "../lib/table.js";

const DAY = 86_400;
const LIFETIMES = [
  [30 * DAY, "30 days"],
  [3600, "1 hour"],
  [DAY, "1 day"],
  [365 * DAY, "1 year"],
  ["", "until it is revoked"],
];

export function tokensPage(view) {
  view.title("Tokens");
  const revoke = ({ id }) =>
    destroyButton("Revoke", {
      title: `Revoke ${id}?`,
      consequence: "The connections that use it end at once.",
      submit: async () => {
        await call("DELETE", path`ward/tokens/${id}`);
        await view.changed(`Revoked ${id}.`, list.refresh);
      },
    });
  const options = {
    label: "Tokens",
    empty: "No tokens that you may see.",
    columns: [
      { label: "Id", node: (token) => h("code", {}, token.id) },
      { label: "User", text: (token) => token.user },
      { label: "Narrowed to", text: ({ only }) => (only ? only.join(", ") || "nothing" : "") },
      { label: "Expires", text: (token) => time(token.expires, "never") },
      { label: "Last used", text: (token) => time(token.last_used, "never") },
      { label: "Change", node: revoke },
    ],
  };
  const byUserOrId = slicesOf("ward/tokens", (token) => `${token.user} ${token.id}`);
  const list = pagedTable(view, options, byUserOrId);
  view.tools(button("Create token", () => createDialog(view, list.refresh), { class: "primary" }));
  view.show(list.element);
  return list.refresh();
}

function createDialog(view, refresh) {
  ask({
    title: "Create a token",
    content: [
      field("For user", { name: "user", value: view.me.name, required: true }),
      choice("Works for", { name: "lifetime" }, LIFETIMES),
      field(
        "Narrowed to",
        { name: "only" },
        "Scopes separated by commas, such as queues:publish on orders. Empty is all.",
      ),
    ],
    action: "Create",
    submit: async (data) => {
      const only = data.get("only").trim();
      const created = await call("POST", "ward/tokens", {
        user: data.get("user").trim(),
        ttl_seconds: Number(data.get("lifetime")) || null,
        only: only ? only.split(/,\s*(?=(?:deny\s+)?\w+:)/) : null,
      });
      await view.attempt(refresh);
      // Once this dialog has closed, so that focus returns to the page after both.
      setTimeout(() => showOnce(created));
    },
  });
}

function showOnce({ id, token }) {
  const secret = { value: token, readonly: true, autofocus: true, onfocus: (event) => event.target.select() };
  openDialog(`Created ${id}`, (close) => [
    field("Token", secret, "Copy it now. It cannot be shown again. A client sends it as its password."),
    h("div", { class: "tools" }, button("Done", close)),
  ]);
}
