// Lists of tokens, and making and revoking them.

import { call, path } from "../lib/api.js";
import { ask, confirm, tell } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { choice, field, folded } from "../lib/fields.js";
import { sentence } from "../lib/format.js";
import { list } from "../lib/table.js";
import { badge, rowButton, when, withNote } from "../lib/widgets.js";
import { SCOPE_SEPARATOR } from "./scopes.js";

const DAY = 86_400;
/** @type {[number | "", string][]} */
export const LIFETIMES = [
  [30 * DAY, "30 days"],
  [3600, "1 hour"],
  [DAY, "1 day"],
  [365 * DAY, "1 year"],
  ["", "until it is revoked"],
];

/** @param {State} state @param {May} may @param {Token[]} tokens @param {string} [id] */
export function tokenList(state, may, tokens, id) {
  /** @param {Token} token */
  const revoke = ({ id, name, user, from_file }) =>
    confirm({
      title: `Revoke ${name ?? id}?`,
      text: `The connections of ${user} that use it end at once.${from_file ? " It came from a token_file, so the next apply brings it back." : ""}`,
      action: "Revoke",
      submit: () => call("DELETE", path`ward/tokens/${id}`).then(() => `Revoked ${name ?? id}.`),
    });
  /** @param {Token} token */
  const limits = ({ only, via, made_by }) =>
    [
      only && (only.join(", ") || "nothing"),
      via && `through ${via}`,
      made_by.length > 0 && `what ${made_by.join(" and ")} may do`,
    ]
      .filter(Boolean)
      .join("; ");
  /** @type {ListOptions<Token>} */
  const options = {
    label: "Tokens",
    empty: "No tokens.",
    key: (token) => token.id,
    columns: [
      {
        label: "Name",
        value: (token) => `${token.name ?? ""} ${token.id}`,
        node: ({ name, id }) => (name ? withNote(name, id) : id),
      },
      !id && { label: "User", value: (token) => token.user },
      { label: "Limited to", value: limits },
      { label: "Created", value: (token) => token.created, node: (token) => when(token.created) },
      {
        label: "Expires",
        value: (token) => token.expires ?? "never",
        node: (token) =>
          token.expired ? withNote(badge("expired", "bad"), when(token.expires)) : when(token.expires, "never"),
      },
      { label: "Last used", value: (token) => token.last_used, node: (token) => when(token.last_used, "never") },
      {
        label: "",
        node: (token) =>
          may({ do: "revoke-token", user: token.user }) && rowButton("Revoke", token.id, () => revoke(token)),
      },
    ],
  };
  return list(state, options, tokens, id);
}

/** How long a token for this user could last, if the person made one. @param {May} may @param {string} user */
export function lifetimesFor(may, user) {
  return LIFETIMES.filter(([seconds]) => may({ do: "create-token", user, ttl_seconds: seconds || null }));
}

/** @param {string} user @param {typeof LIFETIMES} lifetimes @param {boolean} asksForUser @param {boolean} isOwn */
export function createTokenDialog(user, lifetimes, asksForUser, isOwn) {
  const current = { name: "current", type: "password", autocomplete: "current-password", required: !asksForUser };
  ask({
    title: asksForUser ? "Create a token" : `Create a token for ${user}`,
    content: [
      field("Name", { name: "name" }, "What it is for, such as the application that will use it."),
      asksForUser && field("For user", { name: "user", value: user, required: true }),
      choice("Works for", "lifetime", lifetimes),
      field(
        "Narrowed to",
        { name: "only" },
        "Scopes separated by commas, such as queues:publish on orders. Empty is all.",
      ),
      isOwn && field("Current password", current, "For a token of your own. Or the token that you signed in with."),
      folded("For an edge proxy", field("Works only through", { name: "via" }, "The proxy's user.")),
    ],
    action: "Create",
    submit: async (values) => {
      const only = values.list("only", SCOPE_SEPARATOR);
      /** @type {Token & { token: string, notes: string[] }} */
      const { id, token, notes } = await call("POST", "ward/tokens", {
        user: asksForUser ? values.name("user", "user") : user,
        name: values.optional("name"),
        ttl_seconds: values.number("lifetime"),
        only: only.length > 0 ? only : null,
        via: values.name("via", "user") || null,
        current_password: (isOwn && values.exact("current")) || null,
      });
      /** @param {{ target: HTMLInputElement }} event */
      const onfocus = ({ target }) => target.select();
      const secret = [
        notes.map((note) => h("p", { class: "banner warn" }, sentence(note))),
        field(
          "Token",
          { value: token, readonly: true, autofocus: true, onfocus },
          "Copy it now. It cannot be shown again. A client sends it as its password.",
        ),
      ];
      return { say: `Created ${id}.`, next: () => tell(`Created ${id}`, secret) };
    },
  });
}
