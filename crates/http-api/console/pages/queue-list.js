// The table of queues, which the overview shares with their own page.

import { link } from "../lib/dom.js";
import { count, rate, rateOf } from "../lib/format.js";

export const QUEUE_LIST = {
  label: "Queues",
  empty: "No queues that you may see.",
  key: (queue) => JSON.stringify([queue.vhost, queue.name]),
  columns: [
    { label: "Name", node: (queue) => link(queue.name, "queue", { namespace: queue.vhost, name: queue.name }) },
    { label: "Namespace", text: (queue) => queue.vhost },
    { label: "Owner", text: (queue) => queue.owner },
    { label: "Ready", numeric: true, text: (queue) => count(queue.messages_ready) },
    { label: "Unacked", numeric: true, text: (queue) => count(queue.messages_unacknowledged) },
    { label: "Consumers", numeric: true, text: (queue) => count(queue.consumers) },
    { label: "In", numeric: true, text: (queue) => rate(rateOf(queue, "publish")) },
    { label: "Out", numeric: true, text: (queue) => rate(rateOf(queue, "deliver_get")) },
  ],
};
