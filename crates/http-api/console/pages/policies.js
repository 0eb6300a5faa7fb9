// Policies and operator policies.

import { call, declare, get, getIfThere, path } from "../lib/api.js";
import { ask, confirm } from "../lib/dialog.js";
import { choice, field, namespaceField, pairsField, row } from "../lib/fields.js";
import { count, pairs } from "../lib/format.js";
import { list } from "../lib/table.js";
import { badge, button, muted, panel, primary, rowButton, withNote } from "../lib/widgets.js";

const TARGETS = ["queues", "exchanges", "all", "classic_queues", "quorum_queues", "streams"];
const DISCARDING = ["max-length", "max-length-bytes", "message-ttl", "expires", "max-age"];

/** @typedef {{ route: string, noun: string, label: string }} Family */
const ORDINARY = { route: "policies", noun: "policy", label: "Policies" };
const OPERATOR = { route: "operator-policies", noun: "operator policy", label: "Operator policies" };

/** @type {Page} */
export async function policiesPage(context) {
  const { can } = context;
  /** @type {Policy[][]} */
  const [ordinary, operator] = await Promise.all([get(ORDINARY.route), get(OPERATOR.route)]);
  return (may) => ({
    tools: can("policies:update") && primary("Add policy", () => editDialog(context, ORDINARY)),
    content: [
      panel(
        "Policies in force",
        null,
        policyList(context, ORDINARY, ordinary, ({ vhost, name }) =>
          may({ do: "scope", right: "policies:update", namespace: vhost, name }),
        ),
      ),
      (operator.length > 0 || can("admin")) &&
        panel(
          OPERATOR.label,
          can("admin") && button("Add operator policy", () => editDialog(context, OPERATOR)),
          muted("These set limits that no owner can raise."),
          policyList(context, OPERATOR, operator, () => can("admin")),
        ),
    ],
  });
}

/** @param {Context} context @param {Family} family @param {Policy[]} policies @param {(policy: Policy) => boolean} mayChange */
function policyList(context, family, policies, mayChange) {
  /** @param {Policy} policy */
  const remove = ({ vhost, name }) =>
    confirm({
      title: `Delete the ${family.noun} ${name}?`,
      text: `What it governs in namespace ${vhost} loses its limits and routes at once.`,
      action: "Delete",
      submit: () =>
        call("DELETE", family.route + path`/${vhost}/${name}`).then(() => `Deleted the ${family.noun} ${name}.`),
    });
  /** @type {ListOptions<Policy>} */
  const options = {
    label: family.label,
    empty: "None that you may see.",
    key: (policy) => JSON.stringify([policy.vhost, policy.name]),
    columns: [
      {
        label: "Name",
        value: (policy) => policy.name,
        node: ({ name, suspended_on: idle, authors }) =>
          withNote(
            [name, " ", Boolean(idle) && badge(`suspended on ${count(idle ?? 0)}`, "bad")],
            authors && `by ${authors.join(", ")}`,
          ),
      },
      { label: "Namespace", value: (policy) => policy.vhost },
      {
        label: "Pattern",
        value: (policy) => policy.pattern,
        node: (policy) => withNote(policy.pattern, policy["apply-to"]),
      },
      { label: "Priority", numeric: true, value: (policy) => policy.priority },
      { label: "Sets", value: (policy) => pairs(policy.definition) },
      {
        label: "",
        node: (policy) =>
          mayChange(policy) && [
            rowButton("Edit", policy.name, () => editDialog(context, family, policy)),
            rowButton("Delete", policy.name, () => remove(policy)),
          ],
      },
    ],
  };
  return list(context.state, options, policies, family.route);
}

/** @param {Context} context @param {Family} family @param {Policy} [old] */
function editDialog(context, family, old) {
  ask({
    title: old ? `Edit ${old.name} in namespace ${old.vhost}` : `New ${family.noun}`,
    content: [
      !old && row(field("Name", { name: "name", required: true }), namespaceField(context)),
      field(
        "Pattern",
        { name: "pattern", value: old?.pattern, required: true },
        "A regular expression for names, such as ^orders\\.",
      ),
      row(
        choice("Applies to", "apply", TARGETS, old?.["apply-to"]),
        field("Priority", { name: "priority", type: "number", step: 1, value: old?.priority ?? 0 }),
      ),
      pairsField("Sets", "definition", old?.definition, "max-length=100000\noverflow=reject-publish"),
    ],
    action: old ? "Save" : "Add",
    preview: async (values) =>
      DISCARDING.some((key) => key in values.pairs("definition")) &&
      "This can discard messages that are in matching queues now.",
    submit: async (values) => {
      const name = old?.name ?? values.text("name");
      const route = family.route + path`/${old?.vhost ?? values.exact("namespace")}/${name}`;
      if (!old && context.can("policies:get") && (await getIfThere(route))) {
        throw new Error(`there is a ${family.noun} of that name already; edit that one, or choose another name`);
      }
      const content = {
        pattern: values.text("pattern"),
        "apply-to": values.text("apply"),
        priority: values.number("priority") ?? 0,
      };
      const isNew = await declare(route, { ...content, definition: values.pairs("definition") });
      return `${isNew ? "Added" : "Saved"} the ${family.noun} ${name}.`;
    },
  });
}
