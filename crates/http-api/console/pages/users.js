// Stored users: the list, and one user.

import { address } from "../lib/address.js";
import { call, get, path } from "../lib/api.js";
import { ask, confirm } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { field } from "../lib/fields.js";
import { count, counted, time } from "../lib/format.js";
import { list } from "../lib/table.js";
import { badge, button, card, commaSeparated, facts, link, panel, primary } from "../lib/widgets.js";
import { report, withDryRun } from "../parts/consequences.js";
import { deleteDialog, holdingsPanels, temporaryLoss } from "../parts/holdings.js";
import { heldBytes, limitFacts, limitFields, readLimits } from "../parts/limits.js";
import { newPasswordFields, passwordButton, typedTwice } from "../parts/password.js";
import { createTokenDialog, lifetimesFor, tokenList } from "../parts/tokens.js";
import { closeDialog } from "./connections.js";

/** @type {import("../parts/limits.js").Counts} */
const COUNTS = ["max_connections", "max_channels", "max_queues"];

/** @param {User} user */
function stateOf({ enabled }) {
  return enabled ? badge("enabled", "good") : badge("disabled", "bad");
}

/** @type {Page} */
export async function usersPage({ state, can }) {
  /** @type {User[]} */
  const users = await get("ward/users");
  /** @type {ListOptions<User>} */
  const options = {
    label: "Users",
    empty: "No users that you may see.",
    key: (user) => user.name,
    columns: [
      { label: "Name", value: (user) => user.name, node: ({ name }) => link(name, "user", { name }) },
      { label: "Groups", value: (user) => user.groups.join(", ") },
      { label: "Password", value: (user) => (user.has_password ? "set" : "none") },
      { label: "Holds", numeric: true, value: (user) => user.held_bytes, node: heldBytes },
      { label: "State", value: (user) => (user.enabled ? "enabled" : "disabled"), node: stateOf },
    ],
  };
  return () => ({
    tools: can("users:update") && primary("Add user", addDialog),
    content: card(list(state, options, users)),
  });
}

function addDialog() {
  ask({
    title: "Add a user",
    content: [
      field("Name", { name: "name", required: true }),
      newPasswordFields("Password", false, "Leave it empty for a user who only has tokens."),
      field("Groups", { name: "groups" }, "Separated by commas. Members of apps can create queues and exchanges."),
    ],
    action: "Add",
    submit: async (values) => {
      const name = values.name("name", "user");
      await call("POST", "ward/users", {
        name,
        password: typedTwice(values) || null,
        groups: values.names("groups", "group"),
      });
      return { say: `Added the user ${name}.`, go: address("user", { name }) };
    },
  });
}

/** @type {Page} */
export async function userPage(context) {
  const { state, me, can } = context;
  const name = state.name ?? "";
  const [route, subject] = [path`ward/users/${name}`, `user:${name}`];
  /** @type {User} */
  const user = await get(route);
  const connectionsRoute = path`connections/username/${name}`;
  /** @type {[Holdings, Token[], Paged<Connection> | null]} */
  const [holdings, tokens, connections] = await Promise.all([
    get("ward/holdings", { subject }),
    get("ward/tokens", { user: name }),
    can("connections:get") ? get(connectionsRoute, { page: 1, page_size: 100, columns: "name" }) : null,
  ]);
  const seen = connections?.items ?? [];
  return (may) => {
    const mayUpdate = may({ do: "update", subject });
    const lifetimes = lifetimesFor(may, name);
    const groups = user.groups.map((group) =>
      may({ do: "scope", right: "users:get", namespace: "*", name: `group:${group}` })
        ? link(group, "group", { name: group })
        : group,
    );
    const stragglers = user.old_password_use && `, used by ${counted(user.old_password_use.count, "connection")}`;
    const summary = facts([
      ["State", stateOf(user)],
      ["Groups", groups.length > 0 ? commaSeparated(groups) : "none"],
      ["Password", user.has_password ? "set" : "none"],
      ["Old password until", user.old_password_expires && [time(user.old_password_expires), stragglers]],
      ["Logs in from", user.addresses.join(", ") || "anywhere"],
      ...limitFacts(user),
      [
        "Connections",
        connections &&
          (seen.length > 0
            ? link(`${count(connections.filtered_count)} open`, "connections", { filter: name })
            : "none that you may see"),
      ],
    ]);
    return {
      tools: [
        passwordButton(may, me, name),
        mayUpdate && button("Set limits", () => limitsDialog(user, route)),
        can("connections:close") &&
          mayCloseAll(context, may, user, seen) &&
          button("Close connections", () =>
            closeDialog(`${seen.length > 0 ? "the" : "any"} connections of ${name}`, connectionsRoute),
          ),
        user.enabled
          ? mayUpdate && button("Disable", () => disableDialog(name, route, holdings))
          : may({ do: "enable", user: name }) && button("Enable", () => enableDialog(name, route)),
        may({ do: "delete", subject }) && button("Delete", () => deleteDialog("user", name, route, holdings)),
      ],
      content: [
        card(summary),
        holdingsPanels(context, may, holdings, subject),
        panel(
          "Tokens",
          lifetimes.length > 0 &&
            button("Create token", () => createTokenDialog(name, lifetimes, false, name === me.name)),
          tokenList(state, may, tokens, "tokens"),
        ),
      ],
    };
  };
}

/**
 * The broker closes all of a user's connections that the person may see or close, or none.
 * @param {Context} context @param {May} may @param {User} user @param {Connection[]} seen
 */
function mayCloseAll({ me }, may, user, seen) {
  if (seen.length > 0) {
    return seen.map(({ name }) => may({ do: "close-connection", name })).every(Boolean);
  }
  const names = [user.name, ...user.groups.map((group) => `group:${group}`)];
  /** @param {string} right @param {string} namespace */
  const holds = (right, namespace) => names.map((name) => may({ do: "scope", right, namespace, name })).some(Boolean);
  // Where the person may close and not see, there may be some all the same.
  return ["*", ...me.namespaces]
    .map((each) => holds("connections:close", each) && !holds("connections:get", each))
    .some(Boolean);
}

/** @param {User} user @param {string} route */
function limitsDialog(user, route) {
  ask({
    title: `Limits of ${user.name}`,
    content: [
      limitFields(user, COUNTS),
      field(
        "Logs in from",
        { name: "addresses", value: user.addresses.join(", ") },
        "Addresses or ranges such as 10.1.0.0/16, separated by commas. Empty is anywhere.",
      ),
    ],
    action: "Save",
    submit: async (values) => {
      await call("PATCH", route, { ...readLimits(values, COUNTS), addresses: values.list("addresses") });
      return `Saved the limits of ${user.name}.`;
    },
  });
}

/** @param {string} name @param {string} route @param {Holdings} holdings */
function disableDialog(name, route, holdings) {
  confirm({
    title: `Disable ${name}?`,
    text: `${temporaryLoss(holdings)} Routes that only they author are suspended.`,
    action: "Disable",
    ...withDryRun(
      () => ({ method: "PATCH", route, body: { enabled: false } }),
      (outcome) => report(outcome, `Disabled ${name}.`),
    ),
  });
}

/** @param {string} name @param {string} route */
function enableDialog(name, route) {
  ask({
    title: `Enable ${name}?`,
    content: h("p", {}, "They can log in again with all of their rights, and their routes are live again."),
    action: "Enable",
    submit: () => call("PATCH", route, { enabled: true }).then(() => `Enabled ${name}.`),
  });
}
