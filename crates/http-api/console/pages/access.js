// Who can do what to one queue or exchange and why, its standing routes, and sharing it.

import { call, get, path } from "../lib/api.js";
import { ask, checkboxes, choice, destroyButton, field, form } from "../lib/dialog.js";
import { badge, button, h, panel, put } from "../lib/dom.js";
import { table } from "../lib/table.js";

const ACTIONS = {
  queue: [
    ["publish", "send messages to it"],
    ["consume", "take messages from it"],
    ["get", "see it, with its counts and grants"],
    ["bind", "route messages into it"],
    ["purge", "empty it"],
    ["delete", "delete it"],
    ["grant", "share what they hold with others"],
  ],
  exchange: [
    ["publish", "send messages to it"],
    ["bind", "receive its messages"],
    ["get", "see it, with its grants"],
    ["delete", "delete it"],
    ["grant", "share what they hold with others"],
  ],
};
const SUBJECT_HELP = "A user's name, group:NAME, or REALM/NAME for an outside user.";

/** `resource` is `{ kind, namespace, name }`. `moreTools(may)` gives the page's own buttons. */
export async function accessPanels(view, resource, moreTools) {
  const { kind, namespace, name } = resource;
  const actions = ACTIONS[kind].map(([action]) => action);
  let found = await get("ward/resource", resource);
  const may = (action) => found.your_actions.includes(action);

  const change = async (operation, details, done) => {
    const { notes } = await call("POST", `ward/resource/${operation}`, { ...resource, ...details });
    view.say([done, ...notes.map((note) => `But ${note}.`)].join(" "));
    try {
      found = await get("ward/resource", resource);
      await refresh();
    } catch (error) {
      if (error.status !== 403) {
        throw error;
      }
      // The change is made, and has left the person without the right to look.
      view.close();
      view.tools();
      view.show();
    }
  };
  const revoke = ({ subject, actions: granted, key, on, as }) =>
    destroyButton("Revoke", {
      title: `Revoke the grant to ${subject}?`,
      consequence: `They lose ${granted.join(", ")} on ${on ? `all that matches ${on}` : name} at once, unless another rule allows it.`,
      submit: () =>
        change(
          "revoke",
          { subject, actions: granted, key, ...(on && { name: null, on, as }) },
          `Revoked the grant to ${subject}.`,
        ),
    });
  const grants = table({
    label: "Grants",
    empty: "It is not shared with anyone.",
    columns: [
      { label: "Shared with", text: (grant) => grant.subject },
      { label: "Actions", text: describeGrant },
      { label: "Change", text: () => String(may("grant")), node: (grant) => may("grant") && revoke(grant) },
    ],
  });
  const holders = table({
    label: "Who can do what",
    empty: "Nobody that you may see.",
    columns: [
      { label: "Who", text: (holder) => holder.subject },
      { label: "May", text: ({ actions: held }) => (held.length === actions.length ? "everything" : held.join(", ")) },
      { label: "Because of", text: (holder) => holder.reason },
    ],
  });
  const routes = table({
    label: "Routes",
    empty: "No bindings or other routes.",
    columns: [
      { label: "From", text: (route) => route.source },
      { label: "To", text: (route) => route.destination },
      { label: "Kind", text: (route) => route.kind },
      { label: "Key", text: (route) => route.key },
      { label: "Authors", text: (route) => route.authors.join(", ") },
      { label: "State", node: (route) => badge(route.state, route.state === "live" ? "good" : "bad") },
    ],
  });

  const share = button(`Share this ${kind}`, () => shareDialog(resource, may, change), { class: "primary" });
  const transfer = button("Transfer", () => transferDialog(resource, change));
  const checker = checkForm(resource, actions);
  const element = h("div", { class: "stack" });

  async function refresh() {
    const [allRoutes, ...answers] = await Promise.all([
      get("ward/routes", { namespace }),
      ...actions.map((action) => get("ward/who-can", { ...resource, action })),
    ]);
    grants.update([...found.grants, ...(found.pattern_grants ?? [])]);
    holders.update(byReason(actions, answers));
    routes.update(allRoutes.filter((route) => [route.source, route.destination].includes(`${kind}:${name}`)));
    view.tools(may("grant") && share, moreTools(may));
    const owner = h("p", {}, "Owned by ", h("strong", {}, found.owner));
    put(
      element,
      panel("Owner and grants", may("grant") && transfer, owner, grants.element),
      panel("Who can do what, and why", null, holders.element, checker),
      panel("Routes", null, routes.element),
    );
  }

  await refresh();
  return element;
}

/** One row for each subject and rule, with all the actions that the rule gives. */
function byReason(actions, answers) {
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

function checkForm(resource, actions) {
  const result = h("div", { role: "status" });
  const options = actions.map((action) => [action, action]);
  const fields = [
    field("Can this user", { name: "user", required: true }),
    choice("do this", { name: "action" }, options),
  ];
  const submit = async (data) => {
    put(result);
    const answer = await get(path`ward/can/${data.get("user").trim()}`, { ...resource, action: data.get("action") });
    put(
      result,
      h("p", {}, answer.allowed ? badge("yes", "good") : badge("no", "bad"), " ", answer.rule),
      [answer.keys, ...answer.notes].map((note) => note && h("p", { class: "muted" }, note)),
      answer.remedy && h("p", {}, "To allow it: ", h("code", {}, answer.remedy)),
    );
  };
  return h("div", { class: "inline" }, form(fields, h("button", {}, "Check"), submit), result);
}

function shareDialog({ kind, name }, may, change) {
  const held = ACTIONS[kind].filter(([action]) => may(action));
  ask({
    title: `Share ${name}`,
    content: [field("With", { name: "subject", required: true }, SUBJECT_HELP), checkboxes("They may", "action", held)],
    action: "Share",
    submit: (data) => {
      const [subject, actions] = [data.get("subject").trim(), data.getAll("action")];
      if (actions.length === 0) {
        throw new Error("choose at least one action");
      }
      return change("grant", { subject, actions }, `Shared ${name} with ${subject}.`);
    },
  });
}

function transferDialog({ name }, change) {
  ask({
    title: `Transfer ${name}`,
    content: [
      field("New owner", { name: "subject", required: true }, SUBJECT_HELP),
      h("p", {}, "The present owner keeps only what a grant or a scope gives them."),
    ],
    action: "Transfer",
    submit: (data) => {
      const subject = data.get("subject").trim();
      return change("transfer", { subject }, `${subject} now owns ${name}.`);
    },
  });
}

function describeGrant({ actions, key, on }) {
  return [actions.join(", "), key && `for the keys ${key}`, on && `on all that matches ${on}`]
    .filter(Boolean)
    .join(" ");
}
