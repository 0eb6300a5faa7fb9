// Groups and teams: the list, and one of them. A team is a group with reserved names.

import { address } from "../lib/address.js";
import { call, get, path, wouldAllow } from "../lib/api.js";
import { ask, confirm } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { field, namespaceField, row } from "../lib/fields.js";
import { list } from "../lib/table.js";
import { badge, button, card, facts, link, panel, primary, rowButton } from "../lib/widgets.js";
import { report, withDryRun } from "../parts/consequences.js";
import { deleteDialog, holdingsPanels } from "../parts/holdings.js";
import { heldBytes, limitFacts, limitFields, readLimits } from "../parts/limits.js";

const BUILT_IN = ["admins", "apps"];

/** @type {Page} */
export async function groupsPage(context) {
  const { state, can } = context;
  /** @type {Group[][]} */
  const [groups, teams] = await Promise.all([get("ward/groups"), get("ward/teams")]);
  const all = [...new Map([...groups, ...teams].map((group) => [group.name, group])).values()];
  /** @type {ListOptions<Group>} */
  const options = {
    label: "Groups",
    empty: "No groups that you may see.",
    key: (group) => group.name,
    columns: [
      {
        label: "Name",
        value: (group) => group.name,
        node: ({ name, names }) => [link(name, "group", { name }), " ", names && badge("team")],
      },
      { label: "Reserved names", value: (group) => group.names?.map((each) => each.pattern).join(", ") },
      { label: "Members", numeric: true, value: (group) => group.members.length },
      { label: "Holds", numeric: true, value: (group) => group.held_bytes, node: heldBytes },
    ],
  };
  return () => ({
    tools: can("users:update") && [
      button("Add group", addGroupDialog),
      can("scopes:update") && primary("Add team", () => teamDialog(context)),
    ],
    content: card(list(state, options, all)),
  });
}

function addGroupDialog() {
  ask({
    title: "Add a group",
    content: field("Name", { name: "name", required: true }),
    action: "Add",
    submit: async (values) => {
      const name = values.name("name", "group");
      await call("POST", "ward/groups", { name });
      return { say: `Added the group ${name}.`, go: address("group", { name }) };
    },
  });
}

/** @param {Context} context */
function teamDialog(context) {
  ask({
    title: "Add a team",
    content: [
      h(
        "p",
        {},
        "A team owns what its members create under its names, and shares that without an administrator. Adding it again gives it more members or names.",
      ),
      row(field("Name", { name: "name", required: true }), namespaceField(context)),
      field("Members", { name: "members" }, "Stored users, separated by commas."),
      field("Its names", { name: "names" }, "Patterns, separated by commas. Empty is NAME.*"),
    ],
    action: "Add",
    submit: async (values) => {
      const name = values.name("name", "group");
      const team = {
        name,
        namespace: values.exact("namespace"),
        members: values.names("members", "user"),
        names: values.list("names"),
      };
      return {
        say: report(await call("POST", "ward/teams", team), `Set up the team ${name}.`),
        go: address("group", { name }),
      };
    },
  });
}

/** @type {Page} */
export async function groupPage(context) {
  const { state } = context;
  const name = state.name ?? "";
  const [route, subject] = [path`ward/groups/${name}`, `group:${name}`];
  // A member sees their team without any scope.
  const [isListed] = await wouldAllow([{ do: "scope", right: "users:get", namespace: "*", name: subject }]);
  const ownTeam = async () => /** @type {Group[]} */ (await get("ward/teams")).find((team) => team.name === name);
  /** @type {[Group | undefined, Holdings]} */
  const [group, holdings] = await Promise.all([isListed ? get(route) : ownTeam(), get("ward/holdings", { subject })]);

  const quota = () =>
    ask({
      title: `Quota of ${name}`,
      content: limitFields(group ?? {}, []),
      action: "Save",
      submit: (values) => call("PATCH", route, readLimits(values, [])).then(() => `Saved the quota of ${name}.`),
    });
  return (may) => ({
    tools: [
      may({ do: "update", subject }) && button("Set quota", quota),
      !BUILT_IN.includes(name) &&
        may({ do: "delete", subject }) &&
        button("Delete", () => deleteDialog("group", name, route, holdings)),
    ],
    content: [
      group && [card(facts(limitFacts(group))), membersPanel(state, may, group)],
      holdingsPanels(context, may, holdings, subject),
    ],
  });
}

/** @param {State} state @param {May} may @param {Group} group */
function membersPanel(state, may, { name, members }) {
  /** @param {string} user */
  const membership = (user) => path`ward/groups/${name}/members/${user}`;
  const add = () =>
    ask({
      title: `Add a member to ${name}`,
      content: field("User", { name: "user", required: true }),
      action: "Add",
      ...withDryRun(
        (values) => ({ method: "PUT", route: membership(values.name("user", "user")) }),
        (outcome, values) => report(outcome, `Added ${values.name("user", "user")}.`, "They are a member already."),
      ),
    });
  /** @param {string} user */
  const remove = (user) =>
    confirm({
      title: `Remove ${user} from ${name}?`,
      text: "They lose the group's rights at once.",
      action: "Remove",
      ...withDryRun(
        () => ({ method: "DELETE", route: membership(user) }),
        (outcome) => report(outcome, `Removed ${user}.`, "They had left already."),
      ),
    });
  /** @type {ListOptions<string>} */
  const options = {
    label: "Members",
    empty: "No stored user is a member.",
    key: (user) => user,
    columns: [
      {
        label: "User",
        value: (user) => user,
        node: (user) =>
          may({ do: "scope", right: "users:get", namespace: "*", name: user })
            ? link(user, "user", { name: user })
            : user,
      },
      {
        label: "",
        node: (user) =>
          may({ do: "leave", group: name, user }) && rowButton("Remove", `${user} from ${name}`, () => remove(user)),
      },
    ],
  };
  return panel(
    "Members",
    may({ do: "join", group: name }) && button("Add member", add),
    list(state, options, members, "members"),
  );
}
