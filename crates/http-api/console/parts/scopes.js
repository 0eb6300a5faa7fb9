// Lists of scopes and reservations, and the dialogs that change them.

import { call } from "../lib/api.js";
import { ask, confirm } from "../lib/dialog.js";
import { choice, field, row, subjectField } from "../lib/fields.js";
import { list } from "../lib/table.js";
import { badge, rowButton } from "../lib/widgets.js";
import { report, withDryRun } from "./consequences.js";

const PATTERN_HELP = "A glob such as orders.*, or re: and a regular expression.";

/** @param {string} namespace */
function where(namespace) {
  return namespace === "*" ? "all" : namespace;
}

function anyNamespaceField() {
  return field("Namespace", { name: "namespace", value: "/", required: true }, "* is every namespace.");
}

/** @param {State} state @param {(holder: string) => May} mayFor @param {Scope[]} scopes @param {string} empty */
export function scopeList(state, mayFor, scopes, empty) {
  /** @param {Scope} held */
  const remove = ({ subject, text }) =>
    confirm({
      title: `Remove ${text}?`,
      text: `This takes effect for ${subject} at once.`,
      action: "Remove",
      ...withDryRun(
        () => ({ route: "ward/scopes/remove", body: { subject, scopes: [text] } }),
        (outcome) => report(outcome, `Removed ${text} from ${subject}.`),
      ),
    });
  /** @type {ListOptions<Scope>} */
  const options = {
    label: "Scopes",
    empty,
    key: (held) => `${held.subject} ${held.text}`,
    columns: [
      { label: "Given to", value: (held) => held.subject },
      {
        label: "Effect",
        value: (held) => held.effect,
        node: ({ effect }) => badge(effect, effect === "allow" ? "good" : "bad"),
      },
      { label: "Scope", value: (held) => held.scope },
      { label: "Namespace", value: (held) => where(held.namespace) },
      { label: "On names", value: (held) => held.on ?? "any" },
      { label: "Routing keys", value: (held) => held.key ?? "any" },
      {
        label: "",
        node: (held) =>
          mayFor(held.subject)({ do: "remove-scope", subject: held.subject, scope: held.text }) &&
          rowButton("Remove", held.text, () => remove(held)),
      },
    ],
  };
  return list(state, options, scopes, "scopes");
}

/** @param {string} [subject] It is asked for if there is none. */
export function addScopeDialog(subject) {
  ask({
    title: subject ? `Add a scope to ${subject}` : "Add a scope",
    content: [
      !subject && subjectField("Give it to", "subject"),
      field(
        "Scope",
        { name: "scope", required: true },
        "KIND:ACTION, such as queues:consume or exchanges:*. Separate several by commas.",
      ),
      row(anyNamespaceField(), choice("Effect", "effect", ["allow", "deny"])),
      field("On names", { name: "on" }, `${PATTERN_HELP} Empty is any.`),
      field("Routing keys", { name: "key" }, "For publish and bind. Empty is any."),
    ],
    action: "Add",
    ...withDryRun(
      (values) => ({
        route: "ward/scopes/add",
        body: {
          subject: subject ?? values.text("subject"),
          scopes: values.list("scope", SCOPE_SEPARATOR),
          namespace: values.text("namespace"),
          on: values.optional("on"),
          key: values.optional("key"),
          deny: values.text("effect") === "deny",
        },
      }),
      (outcome, values) => report(outcome, `Added ${values.text("scope")}.`, "They had that scope already."),
    ),
  });
}

/** A comma before another scope. One within a pattern is none. */
export const SCOPE_SEPARATOR = /,\s*(?=(?:deny\s+)?\w+:)/;

/** @param {State} state @param {(holder: string) => May} mayFor @param {Reservation[]} reservations */
export function reservationList(state, mayFor, reservations) {
  /** @param {Reservation} reserved */
  const remove = ({ namespace, pattern, owner }) =>
    confirm({
      title: `Remove the reservation of ${pattern}?`,
      text: `What is created under it in namespace ${namespace} no longer goes to ${owner}. What exists keeps its owner.`,
      action: "Remove",
      submit: async () =>
        report(
          await call("POST", "ward/reservations/remove", { namespace, pattern }),
          `Removed the reservation of ${pattern}.`,
        ),
    });
  /** @type {ListOptions<Reservation>} */
  const options = {
    label: "Reservations",
    empty: "No reserved names.",
    key: (each) => JSON.stringify([each.namespace, each.pattern]),
    columns: [
      { label: "Pattern", value: (each) => each.pattern },
      { label: "Namespace", value: (each) => where(each.namespace) },
      { label: "For", value: (each) => each.owner },
      {
        label: "",
        node: (each) =>
          mayFor(each.owner)({ do: "unreserve", namespace: each.namespace, pattern: each.pattern }) &&
          rowButton("Remove", `the reservation of ${each.pattern}`, () => remove(each)),
      },
    ],
  };
  return list(state, options, reservations, "reservations");
}

/** @param {string} [owner] */
export function reserveDialog(owner) {
  ask({
    title: "Reserve names",
    content: [
      field(
        "Pattern",
        { name: "pattern", required: true },
        `${PATTERN_HELP} Whatever is created under it gets this owner.`,
      ),
      subjectField("Owner", "owner", owner),
      anyNamespaceField(),
    ],
    action: "Reserve",
    submit: async (values) => {
      const [pattern, owner, namespace] = ["pattern", "owner", "namespace"].map((name) => values.text(name));
      return report(
        await call("POST", "ward/reservations/add", { pattern, owner, namespace }),
        `Reserved ${pattern} for ${owner}.`,
      );
    },
  });
}
