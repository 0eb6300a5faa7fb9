// The person's own account and rights.

import { get } from "../lib/api.js";
import { facts, h, link, panel } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { filled } from "../lib/table.js";
import { SCOPE_COLUMNS } from "./scopes.js";
import { passwordButton } from "./users.js";

export async function mePage(view) {
  view.title("Your rights");
  const me = await get("ward/whoami");
  if (me.credential.startsWith("password:")) {
    view.tools(passwordButton(me.name, (sentence) => view.changed(sentence, () => mePage(view))));
  }
  const summary = facts([
    ["Name", me.root ? "root, to whom no rule applies" : me.name],
    ["Groups", me.groups.join(", ") || "none"],
    ["Credential", me.credential],
    ["Expires", time(me.expires)],
    ["Narrowed to", me.only?.join(", ")],
  ]);
  const named = ({ kind, namespace, name, actions }) =>
    actions.includes("get") ? link(name, kind, { namespace, name }) : name;
  const resources = [
    { label: "Name", node: named },
    { label: "Kind", text: (held) => held.kind },
    { label: "Namespace", text: (held) => held.namespace },
    { label: "You may", text: (held) => `${held.actions.join(", ")}${held.owned ? " (as owner)" : ""}` },
  ];
  const scopes = [{ label: "Through", text: (held) => held.subject }, ...SCOPE_COLUMNS];
  const reservations = [
    { label: "Pattern", text: (reserved) => reserved.pattern },
    { label: "Namespace", text: (reserved) => reserved.namespace },
    { label: "For", text: (reserved) => reserved.owner },
  ];
  const part = (label, columns, rows) => panel(label, null, filled({ label, columns, empty: "None." }, rows));
  view.show(
    h("div", { class: "panel" }, summary),
    part("Queues and exchanges", resources, me.resources),
    part("Scopes", scopes, me.scopes),
    me.reservations.length > 0 && part("Reservations", reservations, me.reservations),
  );
}
