// The lists of queues and of consumers, which several pages show.

import { count, rate, rateOf } from "../lib/format.js";
import { badge, link, resourceLink, withNote } from "../lib/widgets.js";

/** @type {Record<string, string>} */
const WAITS = { messages: "messages", acks: "its own acks", socket: "its socket", turn: "its turn" };

/** @param {Exchange} resource */
export function listKey({ vhost, name }) {
  return JSON.stringify([vhost, name]);
}

/** @type {Column<Queue>[]} */
export const QUEUE_COLUMNS = [
  {
    label: "Name",
    field: "name",
    node: (queue) => [
      resourceLink({ kind: "queue", namespace: queue.vhost, name: queue.name }),
      queue.type !== "classic" && [" ", badge(queue.type)],
      queue.dead_letters_waiting > 0 && [" ", badge(`${count(queue.dead_letters_waiting)} dead letters wait`, "warn")],
    ],
  },
  { label: "Namespace", field: "vhost", value: (queue) => queue.vhost },
  { label: "Owner", field: "owner", value: (queue) => queue.owner },
  { label: "Ready", field: "messages_ready", numeric: true, value: (queue) => queue.messages_ready },
  {
    label: "Unacked",
    field: "messages_unacknowledged",
    numeric: true,
    value: (queue) => queue.messages_unacknowledged,
  },
  { label: "Consumers", field: "consumers", numeric: true, value: (queue) => queue.consumers },
  {
    label: "In",
    field: "message_stats.publish_details.rate",
    numeric: true,
    node: (queue) => rate(rateOf(queue, "publish")),
  },
  {
    label: "Out",
    field: "message_stats.deliver_get_details.rate",
    numeric: true,
    node: (queue) => rate(rateOf(queue, "deliver_get")),
  },
];

/** Without `head_message_timestamp`, which takes a read from the disk. */
export const QUEUE_FIELDS =
  "name,vhost,type,owner,messages_ready,messages_unacknowledged,dead_letters_waiting,consumers,message_stats";

/** @param {Context} context @returns {ListOptions<Consumer>} */
export function consumerOptions({ can }) {
  return {
    label: "Consumers",
    empty: "No consumers.",
    key: (each) => JSON.stringify([each.queue, each.channel_details.name, each.consumer_tag]),
    columns: [
      { label: "User", field: "user", value: (each) => each.user ?? "not shown to you" },
      {
        label: "Connection",
        value: (each) => each.channel_details.connection_name,
        node: ({ channel_details: { connection_name: name }, consumer_tag }) =>
          withNote(name && can("connections:get") ? link(name, "connection", { name }) : name, consumer_tag),
      },
      { label: "Prefetch", field: "prefetch_count", numeric: true, value: (each) => each.prefetch_count },
      {
        label: "Unacked",
        field: "messages_unacknowledged",
        numeric: true,
        value: (each) => each.messages_unacknowledged,
      },
      { label: "Waits for", field: "waiting_for", value: (each) => WAITS[each.waiting_for] },
    ],
  };
}
