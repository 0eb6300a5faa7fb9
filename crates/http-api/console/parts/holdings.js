// What a user or a group holds, and deleting one.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { confirm } from "../lib/dialog.js";
import { field, subjectField } from "../lib/fields.js";
import { count, counted } from "../lib/format.js";
import { list } from "../lib/table.js";
import { button, muted, panel, resourceLink } from "../lib/widgets.js";
import { listing, report, withDryRun } from "./consequences.js";
import { patternGrantList } from "./grants.js";
import { addScopeDialog, reservationList, reserveDialog, scopeList } from "./scopes.js";

/** @param {State} state @param {Holdings} holdings @param {string} label */
export function heldList(state, { resources, resource_count: total }, label) {
  /** @type {ListOptions<Held>} */
  const options = {
    label,
    empty: "None that you may see.",
    key: (held) => JSON.stringify([held.kind, held.namespace, held.name]),
    columns: [
      { label: "Name", value: (held) => held.name, node: resourceLink },
      { label: "Kind", value: (held) => held.kind },
      { label: "Namespace", value: (held) => held.namespace },
      { label: "Holds", value: (held) => (held.owned ? "owner" : held.actions.join(", ")) },
    ],
  };
  return [
    list(state, options, resources, "held"),
    total > resources.length && muted(`These are the first ${count(resources.length)} of ${count(total)}.`),
  ];
}

/** @param {Context} context @param {May} may @param {Holdings} holdings @param {string} [subject] none for one's own */
export function holdingsPanels({ state, me, can }, may, holdings, subject) {
  const name = subject?.replace(/^user:/, "");
  const mayGive =
    name !== undefined &&
    can("scopes:update") &&
    ["*", ...me.namespaces].filter((namespace) => may({ do: "scope", right: "scopes:update", namespace, name }))
      .length > 0;
  // What comes from a group is changed on the group's page, where it is plain that all members lose it.
  /** @param {string} holder @returns {May} */
  const mayFor = (holder) => (holder === subject ? may : () => false);
  const { scopes, sees_all_scopes: seesAll, reservations, pattern_grants: grants } = holdings;
  return [
    panel(
      "Scopes",
      mayGive && button("Add scope", () => addScopeDialog(subject)),
      scopeList(
        state,
        mayFor,
        scopes,
        seesAll ? "No scopes." : "You may not see all of their scopes. That takes scopes:get.",
      ),
      !seesAll && scopes.length > 0 && muted("There may be others that you may not see."),
    ),
    panel("Queues and exchanges", null, heldList(state, holdings, "Queues and exchanges")),
    (reservations.length > 0 || mayGive) &&
      panel(
        "Reserved names",
        mayGive && button("Reserve names", () => reserveDialog(subject)),
        reservationList(state, mayFor, reservations),
      ),
    grants.length > 0 && panel("Grants on patterns", null, patternGrantList(state, may, grants)),
  ];
}

/** The field for the name of a new queue or exchange, which says what names the person's scopes cover. @param {Context} context @param {Kind} kind */
export async function newNameField({ can, me }, kind) {
  /** @type {Holdings | null} */
  const holdings = can("admin") ? null : await get("ward/holdings", { unlisted: true }).catch(() => null);
  const scopes = (holdings?.scopes ?? []).filter(
    ({ effect, scope, on }) =>
      effect === "allow" && [`${kind}s:create`, `${kind}s:*`].includes(scope) && !on?.startsWith("amq."),
  );
  const names = scopes.map(({ on, namespace }) => `${on ?? "*"}${me.namespaces.length > 1 ? ` in ${namespace}` : ""}`);
  const help = scopes.some(({ on }) => on) ? `Your names: ${[...new Set(names)].join(", ")}` : undefined;
  return field("Name", { name: "name", required: true }, help);
}

/** What the end of a user's connections does to queues. @param {Holdings} holdings */
export function temporaryLoss({ temporary_count: queues }) {
  const own = queues > 0 ? ` They own ${counted(queues, "such queue")}.` : "";
  return `Their connections end, and with them their exclusive queues and the auto-delete queues that only they consume, with any messages.${own}`;
}

/** @param {"user" | "group"} kind @param {string} name @param {string} route @param {Holdings} holdings */
export function deleteDialog(kind, name, route, holdings) {
  const subject = `${kind}:${name}`;
  const { preview, submit } = withDryRun(
    (values) => ({ method: "DELETE", route, query: { transfer_to: values.text("heir") } }),
    (outcome) => report(outcome, `Deleted ${name}.`),
  );
  confirm({
    title: `Delete ${name}?`,
    text: `The ${kind}'s scopes and grants are lost for good. Its live bindings and other routes go on working, and pass to the heir. ${kind === "user" ? temporaryLoss(holdings) : ""}`,
    content: [
      listing("The heir gets:", holdings.bequest, holdings.bequest_count - holdings.bequest.length),
      subjectField("Hand what it owns to", "heir", "group:admins"),
    ],
    action: "Delete",
    preview,
    submit: async (values) => {
      /** @type {Holdings} */
      const last = await get("ward/holdings", { subject });
      const said = await submit(values);
      const names =
        last.bequest.slice(0, 3).join(", ") +
        (last.bequest_count > 3 ? ` and ${count(last.bequest_count - 3)} more` : "");
      return {
        say: names ? `${said} The new owner of ${names} is ${values.text("heir")}.` : String(said),
        go: address(`${kind}s`),
      };
    },
  });
}
