// Exchanges: the list, and one exchange.

import { call, get, path } from "../lib/api.js";
import { destroyButton } from "../lib/dialog.js";
import { address, facts, h, link } from "../lib/dom.js";
import { features, pairs } from "../lib/format.js";
import { pagedTable, pagesOf } from "../lib/table.js";
import { accessPanels } from "./access.js";

export function exchangesPage(view) {
  view.title("Exchanges");
  const named = ({ vhost: namespace, name }) => (name ? link(name, "exchange", { namespace, name }) : "(default)");
  const options = {
    label: "Exchanges",
    empty: "No exchanges that you may see.",
    key: (exchange) => JSON.stringify([exchange.vhost, exchange.name]),
    columns: [
      { label: "Name", node: named },
      { label: "Namespace", text: (exchange) => exchange.vhost },
      { label: "Type", text: (exchange) => exchange.type },
      { label: "Features", text: features },
      { label: "Owner", text: (exchange) => exchange.owner },
    ],
  };
  const list = pagedTable(view, options, pagesOf("exchanges"));
  view.show(list.element);
  return view.live(list.refresh);
}

export async function exchangePage(view, { namespace, name }) {
  view.title(h("span", { class: "muted" }, "Exchange "), name);
  const route = path`exchanges/${namespace}/${name}`;
  const remove = destroyButton("Delete", {
    title: `Delete ${name}?`,
    consequence: "Its bindings and grants are lost for good.",
    submit: () => call("DELETE", route).then(() => location.assign(address("exchanges"))),
  });
  const tools = (may) => may("delete") && !name.startsWith("amq.") && remove;
  const access = await accessPanels(view, { kind: "exchange", namespace, name }, tools);
  const exchange = await get(route);
  const summary = facts([
    ["Namespace", exchange.vhost],
    ["Type", exchange.type],
    ["Features", features(exchange)],
    ["Policy", exchange.policy],
    ["Arguments", pairs(exchange.arguments)],
  ]);
  view.show(h("div", { class: "panel" }, summary), access);
}
