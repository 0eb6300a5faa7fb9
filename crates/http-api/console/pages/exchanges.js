// Exchanges: the list, and one exchange.

import { address } from "../lib/address.js";
import { call, declare, get, path, withQuery } from "../lib/api.js";
import { publishChart } from "../lib/chart.js";
import { ask, confirm } from "../lib/dialog.js";
import { checkbox, choice, field, filledIn, folded, namespaceField, pairsField, row } from "../lib/fields.js";
import { described, features } from "../lib/format.js";
import { getPage, namespaceChoice, pagedList } from "../lib/table.js";
import { button, card, primary, resourceLink } from "../lib/widgets.js";
import { listKey } from "../parts/columns.js";
import { flowPanel, getFlow } from "../parts/flow.js";
import { newNameField } from "../parts/holdings.js";
import { publishButton } from "../parts/messaging.js";
import { named, resourcePage, settings } from "../parts/resource.js";

/** @type {Page} */
export async function exchangesPage(context) {
  const { state, can } = context;
  /** @type {Paged<Exchange>} */
  const exchanges = await getPage(state.namespace ? path`exchanges/${state.namespace}` : "exchanges", state);
  /** @type {ListOptions<Exchange>} */
  const options = {
    label: "Exchanges",
    empty: "No exchanges that you may see.",
    key: listKey,
    columns: [
      {
        label: "Name",
        field: "name",
        node: ({ vhost, name }) => resourceLink({ kind: "exchange", namespace: vhost, name }),
      },
      { label: "Namespace", field: "vhost", value: (exchange) => exchange.vhost },
      { label: "Type", field: "type", value: (exchange) => exchange.type },
      { label: "Features", field: "durable", value: features },
      { label: "Owner", field: "owner", value: (exchange) => exchange.owner },
    ],
  };
  return () => ({
    tools: can("exchanges:create") && primary("Add exchange", () => addDialog(context)),
    content: card(pagedList(state, { ...options, controls: namespaceChoice(context) }, exchanges)),
  });
}

/** @param {Context} context */
async function addDialog(context) {
  /** @type {{ exchange_types: { name: string }[] }} */
  const known = await get("overview", { columns: "exchange_types" }).catch(() => ({
    exchange_types: [{ name: "topic" }],
  }));
  const types = known.exchange_types.map((type) => type.name);
  ask({
    title: "Add an exchange",
    content: [
      row(await newNameField(context, "exchange"), namespaceField(context)),
      choice("Type", "type", types, "topic"),
      checkbox("Durable", { name: "durable", checked: true }, "it outlives a restart"),
      checkbox("Auto-delete", { name: "auto_delete" }, "it goes when its last binding does"),
      checkbox("Internal", { name: "internal" }, "only other exchanges can send to it"),
      folded(
        "Arguments",
        field("Alternate exchange", { name: "alternate" }, "It gets what matches no binding."),
        pairsField("Other arguments", "arguments"),
      ),
    ],
    action: "Add",
    submit: async (values) => {
      const [namespace, name] = [values.exact("namespace"), values.text("name")];
      const isNew = await declare(path`exchanges/${namespace}/${name}`, {
        type: values.text("type"),
        ...Object.fromEntries(["durable", "auto_delete", "internal"].map((flag) => [flag, values.flag(flag)])),
        arguments: { ...filledIn({ "alternate-exchange": values.text("alternate") }), ...values.pairs("arguments") },
      });
      return {
        say: isNew ? `Added the exchange ${name}.` : `The exchange ${name} was there already.`,
        go: address("exchange", { namespace, name }),
      };
    },
  });
}

/** @type {Page} */
export async function exchangePage(context) {
  const { state } = context;
  const resource = named("exchange", state);
  const { namespace, name } = resource;
  const route = path`exchanges/${namespace}/${name}`;
  const remove = () =>
    confirm({
      title: `Delete ${name}?`,
      text: `This deletes ${described(resource)} for good, with its bindings, its grants and any messages that it delays.`,
      content: checkbox("Only if nothing is bound to it", { name: "unused" }),
      action: "Delete",
      submit: async (values) => {
        await call("DELETE", withQuery(route, { "if-unused": values.flag("unused") }));
        return { say: `Deleted ${described(resource)}.`, go: address("exchanges") };
      },
    });
  /** @param {May} may @param {Exchange} [exchange] */
  const tools = (may, exchange) => [
    !exchange?.internal && publishButton(may, resource),
    !name.startsWith("amq.") && may({ do: "use", ...resource, action: "delete" }) && button("Delete", remove),
  ];
  return resourcePage(context, resource, tools, async () => {
    /** @type {[Exchange, Samples, Flow]} */
    const [exchange, history, flow] = await Promise.all([
      get(route),
      get("ward/history", { namespace, exchange: name }),
      getFlow(resource, state),
    ]);
    return (may) => ({
      tools: tools(may, exchange),
      content: [settings(exchange), flowPanel(state, may, resource, flow), publishChart(state, history)],
    });
  });
}
