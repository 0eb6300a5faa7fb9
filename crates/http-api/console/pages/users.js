// Stored users: the list, and one user.

import { call, get, path } from "../lib/api.js";
import { ask, choice, destroyButton, field } from "../lib/dialog.js";
import { address, badge, button, facts, h, link } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { pagedTable, slicesOf } from "../lib/table.js";
import { scopesPanel } from "./scopes.js";

const NEW_PASSWORD = { type: "password", autocomplete: "new-password" };

function state(user) {
  return user.enabled ? badge("enabled", "good") : badge("disabled", "bad");
}

export function usersPage(view) {
  view.title("Users");
  const options = {
    label: "Users",
    empty: "No users that you may see.",
    columns: [
      { label: "Name", node: ({ name }) => link(name, "user", { name }) },
      { label: "Groups", text: (user) => user.groups.join(", ") },
      { label: "Password", text: (user) => (user.has_password ? "set" : "none") },
      { label: "State", node: state },
    ],
  };
  const byName = slicesOf("ward/users", (user) => user.name);
  const list = pagedTable(view, options, byName);
  view.tools(view.holds("users", "update") && button("Add user", addDialog, { class: "primary" }));
  view.show(list.element);
  return list.refresh();
}

function addDialog() {
  ask({
    title: "Add a user",
    content: [
      field("Name", { name: "name", required: true }),
      field("Password", { name: "password", ...NEW_PASSWORD }, "Leave it empty for a user who only has tokens."),
      field("Repeat it", { name: "repeated", ...NEW_PASSWORD }),
      field("Groups", { name: "groups" }, "Separated by commas. Members of apps can create queues and exchanges."),
    ],
    action: "Add",
    submit: async (data) => {
      const name = data.get("name").trim();
      const groups = data.get("groups").split(",");
      const user = { name, password: typedTwice(data) || null, groups: groups.map((g) => g.trim()).filter(Boolean) };
      await call("POST", "ward/users", user);
      location.assign(address("user", { name }));
    },
  });
}

function typedTwice(data) {
  if (data.get("password") !== data.get("repeated")) {
    throw new Error("the two passwords differ");
  }
  return data.get("password");
}

export function passwordButton(name, changed) {
  const spans = [
    ["", "no time: end its connections now"],
    [3600, "1 hour"],
    [86_400, "24 hours"],
  ];
  const question = () => ({
    title: `New password for ${name}`,
    content: [
      field("New password", { name: "password", required: true, ...NEW_PASSWORD }),
      field("Repeat it", { name: "repeated", required: true, ...NEW_PASSWORD }),
      choice("Keep the old one for", { name: "keep" }, spans),
    ],
    action: "Change",
    submit: async (data) => {
      const body = { password: typedTwice(data), keep_old_seconds: Number(data.get("keep")) || null };
      const { replaced } = await call("PUT", path`ward/users/${name}/password`, body);
      await changed(replaced ? "Changed the password." : "That is the password already.");
    },
  });
  return button("Change password", () => ask(question()));
}

/** For a user or a group, whose resources need an heir. */
export function deleteButton(route, name, listPage) {
  const question = () => ({
    title: `Delete ${name}?`,
    content: [
      h("p", {}, "Its scopes and grants are lost for good. No queue and no message is."),
      field("Hand what it owns to", { name: "heir", value: "group:admins", required: true }),
    ],
    action: "Delete",
    dangerous: true,
    submit: async (data) => {
      await call("DELETE", `${route}?${new URLSearchParams({ transfer_to: data.get("heir").trim() })}`);
      location.assign(address(listPage));
    },
  });
  return button("Delete", () => ask(question()));
}

export async function userPage(view, { name }) {
  const route = path`ward/users/${name}`;
  const changed = (sentence) => view.changed(sentence, () => userPage(view, { name }));
  view.title(h("span", { class: "muted" }, "User "), name);
  const user = await get(route);

  if (view.holds("users", "update")) {
    const setEnabled = (enabled) =>
      call("PATCH", route, { enabled }).then(() => changed(enabled ? "Enabled." : "Disabled."));
    const disable = destroyButton("Disable", {
      title: `Disable ${name}?`,
      consequence: "Their connections end and their routes are suspended. Nothing is deleted.",
      submit: () => setEnabled(false),
    });
    const enable = button("Enable", () => view.attempt(() => setEnabled(true)));
    view.tools(passwordButton(name, changed), user.enabled ? disable : enable, deleteButton(route, name, "users"));
  }
  const groups = user.groups.map((group, index) => [index > 0 && ", ", link(group, "group", { name: group })]);
  const summary = facts([
    ["State", state(user)],
    ["Groups", groups.length > 0 ? groups : "none"],
    ["Password", user.has_password ? "set" : "none"],
    ["Old password until", time(user.old_password_expires)],
    ["Logs in from", user.addresses.join(", ") || "anywhere"],
    ["Most connections", user.max_connections],
    ["Most channels", user.max_channels],
    ["Most queues", user.max_queues],
    ["Bytes held", user.held_bytes],
    ["Most bytes", user.max_bytes],
    ["Most messages a second", user.max_rate],
  ]);
  view.show(h("div", { class: "panel" }, summary), scopesPanel(view, `user:${name}`, user.scopes, changed));
}
