// The scopes of one user or group.

import { call } from "../lib/api.js";
import { ask, choice, destroyButton, field } from "../lib/dialog.js";
import { badge, button, panel } from "../lib/dom.js";
import { filled } from "../lib/table.js";

export const SCOPE_COLUMNS = [
  { label: "Effect", node: (held) => badge(held.effect, held.effect === "allow" ? "good" : "bad") },
  { label: "Scope", text: (held) => held.scope },
  { label: "Namespace", text: (held) => (held.namespace === "*" ? "all" : held.namespace) },
  { label: "On names", text: (held) => held.on ?? "any" },
  { label: "Routing keys", text: (held) => held.key ?? "any" },
];

/** `changed(sentence)` is called after each change. */
export function scopesPanel(view, subject, scopes, changed) {
  const mayEdit = view.holds("scopes", "update");
  const remove = ({ text }) =>
    destroyButton("Remove", {
      title: `Remove ${text}?`,
      consequence: `This takes effect for ${subject} at once.`,
      submit: () => call("POST", "ward/scopes/remove", { subject, scopes: [text] }).then(() => changed("Removed.")),
    });
  const columns = mayEdit ? [...SCOPE_COLUMNS, { label: "Change", node: remove }] : SCOPE_COLUMNS;
  const list = filled({ label: "Scopes", empty: "No scopes that you may see.", columns }, scopes);
  return panel("Scopes", mayEdit && button("Add scope", () => addDialog(subject, changed)), list);
}

function addDialog(subject, changed) {
  const effects = ["allow", "deny"].map((effect) => [effect, effect]);
  ask({
    title: `Add a scope to ${subject}`,
    content: [
      field("Scope", { name: "scope", required: true }, "KIND:ACTION, such as queues:consume or exchanges:*"),
      field("Namespace", { name: "namespace", value: "/", required: true }, "* is every namespace."),
      field("On names", { name: "on" }, "A glob such as orders.*, or re: and a regular expression. Empty is any."),
      field("Routing keys", { name: "key" }, "For publish and bind. Empty is any."),
      choice("Effect", { name: "effect" }, effects),
    ],
    action: "Add",
    submit: async (data) => {
      const { scope, namespace, on, key, effect } = Object.fromEntries(data);
      const edit = { subject, scopes: [scope], namespace, on: on || null, key: key || null, deny: effect === "deny" };
      await call("POST", "ward/scopes/add", edit);
      await changed("Added.");
    },
  });
}
