// Queues: the list, and one queue with its messages.

import { call, get, path } from "../lib/api.js";
import { destroyButton, openDialog } from "../lib/dialog.js";
import { address, block, button, facts, h, panel, put } from "../lib/dom.js";
import { count, features, pairs } from "../lib/format.js";
import { pagedTable, pagesOf, table } from "../lib/table.js";
import { accessPanels } from "./access.js";
import { trafficCharts } from "./overview.js";
import { QUEUE_LIST } from "./queue-list.js";

const PEEKED_MESSAGES = 10;
const PEEKED_BYTES = 10_000;

export function queuesPage(view) {
  view.title("Queues");
  const list = pagedTable(view, QUEUE_LIST, pagesOf("queues"));
  view.show(list.element);
  return view.live(list.refresh);
}

export async function queuePage(view, { namespace, name }) {
  view.title(h("span", { class: "muted" }, "Queue "), name);
  const route = path`queues/${namespace}/${name}`;
  const access = await accessPanels(view, { kind: "queue", namespace, name }, (may) => tools(view, route, name, may));
  const summary = h("div", { class: "panel" });
  const traffic = trafficCharts();
  const consumers = table({
    label: "Consumers",
    empty: "No consumers.",
    key: (consumer) => JSON.stringify([consumer.channel_details?.name, consumer.consumer_tag]),
    columns: [
      { label: "User", text: (consumer) => consumer.channel_details?.user },
      { label: "Tag", text: (consumer) => consumer.consumer_tag },
      { label: "Prefetch", numeric: true, text: (consumer) => count(consumer.prefetch_count) },
      { label: "Waits for", text: (consumer) => consumer.waiting_for },
    ],
  });
  view.show(summary, traffic.element, access, panel("Consumers", null, consumers.element));

  let shown;
  return view.live(async () => {
    const queue = await get(route);
    traffic.add(queue, queue);
    consumers.update(queue.consumer_details ?? []);
    const settings = [
      ["Namespace", queue.vhost],
      ["Type", queue.type],
      ["Features", features(queue)],
      ["Policy", queue.policy],
      ["Arguments", pairs(queue.arguments)],
    ];
    if (shown !== JSON.stringify(settings)) {
      shown = JSON.stringify(settings);
      put(summary, facts(settings));
    }
  });
}

function tools(view, route, name, may) {
  const purge = destroyButton("Purge", {
    title: `Purge ${name}?`,
    consequence: "Every message that waits in it is lost for good.",
    submit: () => call("DELETE", `${route}/contents`).then(() => view.say(`Purged ${name}.`)),
  });
  const remove = destroyButton("Delete", {
    title: `Delete ${name}?`,
    consequence: "Its messages, bindings and grants are lost for good.",
    submit: () => call("DELETE", route).then(() => location.assign(address("queues"))),
  });
  const look = button("Peek", () => view.attempt(() => peek(route)));
  return [may("consume") && look, may("purge") && purge, may("delete") && remove];
}

async function peek(route) {
  const request = { count: PEEKED_MESSAGES, ackmode: "peek", encoding: "auto", truncate: PEEKED_BYTES };
  const messages = await call("POST", `${route}/get`, request);
  const describe = (message) => [
    facts([
      ["Exchange", message.exchange || "(default)"],
      ["Routing key", message.routing_key],
      [
        "Size",
        `${count(message.payload_bytes)} bytes${message.payload_bytes > PEEKED_BYTES ? ", cut short here" : ""}`,
      ],
      ["Shown as", message.payload_encoding === "base64" && "base64"],
      ["Properties", pairs(message.properties)],
    ]),
    block(message.payload),
  ];
  openDialog("First messages", (close) => [
    h("p", { class: "muted" }, messages.length > 0 ? "They stay in the queue." : "None wait."),
    messages.map(describe),
    h("div", { class: "tools" }, button("Close", close)),
  ]);
}
