// Groups: the list, and one group with its members.

import { call, get, path } from "../lib/api.js";
import { ask, destroyButton, field } from "../lib/dialog.js";
import { address, button, h, link, panel } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { filled, pagedTable, slicesOf } from "../lib/table.js";
import { scopesPanel } from "./scopes.js";
import { deleteButton } from "./users.js";

const BUILT_IN = ["admins", "apps"];

export function groupsPage(view) {
  view.title("Groups");
  const options = {
    label: "Groups",
    empty: "No groups that you may see.",
    columns: [
      { label: "Name", node: ({ name }) => link(name, "group", { name }) },
      { label: "Members", numeric: true, text: (group) => count(group.members.length) },
      { label: "Scopes", numeric: true, text: (group) => count(group.scopes.length) },
    ],
  };
  const byName = slicesOf("ward/groups", (group) => group.name);
  const list = pagedTable(view, options, byName);
  const add = () =>
    askForName("Add a group", "Name", async (name) => {
      await call("POST", "ward/groups", { name });
      location.assign(address("group", { name }));
    });
  view.tools(view.holds("users", "update") && button("Add group", add, { class: "primary" }));
  view.show(list.element);
  return list.refresh();
}

function askForName(title, label, add) {
  const content = field(label, { name: "name", required: true });
  ask({ title, content, action: "Add", submit: (data) => add(data.get("name").trim()) });
}

export async function groupPage(view, { name }) {
  const route = path`ward/groups/${name}`;
  const changed = (sentence) => view.changed(sentence, () => groupPage(view, { name }));
  view.title(h("span", { class: "muted" }, "Group "), name);
  const group = await get(route);
  const mayEdit = view.holds("users", "update");

  const setMember = (method, user, sentence) =>
    call(method, route + path`/members/${user}`).then(() => changed(sentence));
  const add = () => askForName(`Add a member to ${name}`, "User", (user) => setMember("PUT", user, `Added ${user}.`));
  const remove = (user) =>
    destroyButton("Remove", {
      title: `Remove ${user} from ${name}?`,
      consequence: "They lose the group's rights at once.",
      submit: () => setMember("DELETE", user, `Removed ${user}.`),
    });
  const columns = [
    { label: "User", node: (user) => link(user, "user", { name: user }) },
    mayEdit && { label: "Change", node: remove },
  ].filter(Boolean);
  const members = filled({ label: "Members", empty: "No stored user is a member.", columns }, group.members);

  view.tools(mayEdit && !BUILT_IN.includes(name) && deleteButton(route, name, "groups"));
  view.show(
    panel("Members", mayEdit && button("Add member", add), members),
    scopesPanel(view, `group:${name}`, group.scopes, changed),
  );
}
