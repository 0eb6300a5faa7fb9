// Who can do what to one queue or exchange, and why.

import { get, path } from "../lib/api.js";
import { inquire } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { choice, field, row, subjectField } from "../lib/fields.js";
import { sentence } from "../lib/format.js";
import { list } from "../lib/table.js";
import { badge, button, muted, panel, primary } from "../lib/widgets.js";
import { ACTIONS, describeGrant, revokeButton, revokePatternButton, shareDialog, transferDialog } from "./grants.js";

/** @typedef {{ subject: string, reason: string, actions: string[] }} Reason */

/** One row for each subject and rule, with all the actions that the rule gives. @param {Resource} resource */
export async function getHolders(resource) {
  const actions = Object.keys(ACTIONS[resource.kind]);
  /** @type {Holder[][]} */
  const answers = await Promise.all(actions.map((action) => get("ward/who-can", { ...resource, action })));
  /** @type {Map<string, Reason>} */
  const rows = new Map();
  answers.forEach((holders, index) => {
    for (const { subject, rule, keys } of holders) {
      const reason = keys ? `${rule} (${keys})` : rule;
      const id = JSON.stringify([subject, reason]);
      rows.set(id, { subject, reason, actions: [...(rows.get(id)?.actions ?? []), actions[index]] });
    }
  });
  return [...rows.values()].sort((a, b) => a.subject.localeCompare(b.subject));
}

/** @param {May} may @param {Resource} resource */
export function shareButton(may, resource) {
  const held = Object.keys(ACTIONS[resource.kind]).filter((action) =>
    may({ do: "grant", ...resource, actions: [action] }),
  );
  return held.length > 0 && primary(`Share this ${resource.kind}`, () => shareDialog(resource, held));
}

/** @param {Context} context @param {May} may @param {Resource} resource @param {Shared} shared @param {Reason[]} holders */
export function accessPanels({ state, me, can }, may, resource, shared, holders) {
  /** @type {ListOptions<Grant | PatternGrant>} */
  const grants = {
    label: "Grants",
    empty: "It is not shared with anyone.",
    key: (each) => JSON.stringify([each.subject, each.key, "on" in each && each.on]),
    columns: [
      { label: "Shared with", value: (each) => each.subject },
      {
        label: "Actions",
        value: (each) => describeGrant(each) + ("on" in each ? ` on all that matches ${each.on}` : ""),
      },
      {
        label: "",
        node: (each) => ("on" in each ? revokePatternButton(may, each) : revokeButton(may, resource, each)),
      },
    ],
  };
  const all = Object.keys(ACTIONS[resource.kind]).length;
  /** @type {ListOptions<Reason>} */
  const reasons = {
    label: "Who can do what",
    empty: "Nobody that you may see.",
    key: (each) => JSON.stringify([each.subject, each.reason]),
    columns: [
      { label: "Who", value: (each) => each.subject },
      { label: "May", value: ({ actions }) => (actions.length === all ? "everything" : actions.join(", ")) },
      { label: "Because of", value: (each) => each.reason },
    ],
  };
  const asksAboutOthers = may({ do: "use", ...resource, action: "grant" }) || can("scopes:get");
  return [
    panel(
      "Owner and grants",
      may({ do: "transfer", ...resource }) && button("Transfer", () => transferDialog(resource)),
      h("p", {}, "Owned by ", h("strong", {}, shared.owner)),
      list(state, grants, [...shared.grants, ...(shared.pattern_grants ?? [])], "grants"),
    ),
    panel(
      "Who can do what, and why",
      button("Check", () => checkDialog(resource, me.name, asksAboutOthers)),
      list(state, reasons, holders, "holders"),
    ),
  ];
}

/** @param {Resource} resource @param {string} own @param {boolean} asksAboutOthers */
function checkDialog(resource, own, asksAboutOthers) {
  inquire({
    title: `Check ${asksAboutOthers ? "a right" : "your right"} on ${resource.name}`,
    content: [
      asksAboutOthers && subjectField("Can this user", "subject"),
      row(
        choice("Action", "action", Object.keys(ACTIONS[resource.kind])),
        field("Routing key", { name: "key" }),
        asksAboutOthers && field("Through the proxy", { name: "via" }),
      ),
    ],
    action: "Check",
    answer: async (values) => {
      const subject = values.text("subject") || own;
      const question = {
        ...resource,
        action: values.text("action"),
        key: values.exact("key"),
        via: values.text("via"),
      };
      /** @type {{ allowed: boolean, rule: string, keys: string | null, notes: string[], remedy: string | null, logins_checked: boolean }} */
      const { allowed, rule, keys, notes, remedy, logins_checked } = await get(path`ward/can/${subject}`, question);
      const limits = [...(keys ? [keys] : []), ...notes];
      const yes = limits.length > 0 ? badge("yes, but", "warn") : badge("yes", "good");
      return [
        h("p", {}, allowed ? yes : badge("no", "bad"), " ", rule),
        limits.map((note) => h("p", {}, sentence(note))),
        allowed &&
          !logins_checked &&
          muted("A narrowed token or an address rule, which this does not cover, can still refuse a client."),
        remedy && h("p", {}, "To allow it: ", h("code", {}, remedy)),
      ];
    },
  });
}
