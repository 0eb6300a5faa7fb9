// One queue or stream.

import { address } from "../lib/address.js";
import { call, get, path, withQuery } from "../lib/api.js";
import { trafficCharts } from "../lib/chart.js";
import { confirm } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { checkbox } from "../lib/fields.js";
import { count, counted, described, pairs, size } from "../lib/format.js";
import { list } from "../lib/table.js";
import { badge, button, panel, rowButton, tiles } from "../lib/widgets.js";
import { consumerOptions } from "../parts/columns.js";
import { flowPanel, getFlow } from "../parts/flow.js";
import { moveButtons, publishButton } from "../parts/messaging.js";
import { named, resourcePage, settings } from "../parts/resource.js";

/** @type {Page} */
export async function queuePage(context) {
  const { state } = context;
  const resource = named("queue", state);
  const { namespace, name } = resource;
  const route = path`queues/${namespace}/${name}`;

  /** @param {May} may @param {Queue} [queue] */
  const tools = (may, queue) => {
    const [consume, purge, remove] = ["consume", "purge", "delete"].map((action) =>
      may({ do: "use", ...resource, action }),
    );
    const isStream = queue?.type === "stream";
    return [
      consume && h("a", { class: "button", href: address("messages", { namespace, name }) }, "Messages"),
      publishButton(may, resource),
      consume && !isStream && moveButtons(resource, queue?.messages_ready),
      purge && !isStream && button("Purge", () => purgeDialog(resource, route, queue)),
      remove && button("Delete", () => deleteDialog(resource, route, queue)),
    ];
  };

  return resourcePage(context, resource, tools, async () => {
    /** @type {[QueueDetails, Samples, Flow]} */
    const [queue, history, flow] = await Promise.all([
      get(route),
      get("ward/history", { namespace, queue: name }),
      getFlow(resource, state),
    ]);
    const isStream = queue.type === "stream";
    return (may) => ({
      tools: tools(may, queue),
      content: [
        tiles([
          { label: isStream ? "Messages" : "Ready", figure: count(queue.messages_ready) },
          !isStream && { label: "Unacked", figure: count(queue.messages_unacknowledged) },
          queue.messages_delayed > 0 && { label: "Waiting for a retry", figure: count(queue.messages_delayed) },
          queue.dead_letters_waiting > 0 && {
            label: "Dead letters that wait",
            figure: count(queue.dead_letters_waiting),
            tone: "bad",
            href:
              may({ do: "use", ...resource, action: "consume" }) &&
              address("messages", { namespace, name, dead: true }),
          },
          { label: "Consumers", figure: count(queue.consumers) },
          { label: "Size", figure: size(queue.message_bytes) },
        ]),
        trafficCharts(state, history, queue),
        settings(queue, [
          ["Operator policy", queue.operator_policy],
          ["Set by policies", pairs(queue.effective_policy_definition)],
          ["First offset", queue.first_offset],
          ["Next offset", queue.next_offset],
        ]),
        panel("Consumers", null, list(state, consumerOptions(context), queue.consumer_details, "consumers")),
        isStream && panel("Named readers", null, readerList(context, may, resource, queue.named_readers)),
        flowPanel(state, may, resource, flow),
      ],
    });
  });
}

/** @param {Queue} queue @param {number} messages */
function holding({ dead_letters_waiting: dead }, messages) {
  return counted(messages, "message") + (dead > 0 ? ` and ${counted(dead, "waiting dead letter")}` : "");
}

/** @param {Resource} resource @param {string} route @param {Queue} [queue] */
function purgeDialog(resource, route, queue) {
  const what = queue ? holding(queue, queue.messages - queue.messages_unacknowledged) : "all that waits";
  confirm({
    title: `Purge ${resource.name}?`,
    text: `This removes ${what} from ${described(resource)} for good. Messages that consumers hold stay.`,
    action: "Purge",
    submit: () => call("DELETE", `${route}/contents`).then(() => `Purged ${resource.name}.`),
  });
}

/** @param {Resource} resource @param {string} route @param {Queue} [queue] */
function deleteDialog(resource, route, queue) {
  confirm({
    title: `Delete ${resource.name}?`,
    text: `This deletes ${described(resource)} for good, with ${queue ? holding(queue, queue.messages) : "its messages"}, its bindings and its grants.`,
    content: queue?.type !== "stream" && [
      checkbox("Only if it is empty", { name: "empty" }),
      checkbox("Only if it has no consumers", { name: "unused" }),
    ],
    action: "Delete",
    submit: async (values) => {
      await call("DELETE", withQuery(route, { "if-empty": values.flag("empty"), "if-unused": values.flag("unused") }));
      return { say: `Deleted ${described(resource)}.`, go: address("queues") };
    },
  });
}

/** @param {Context} context @param {May} may @param {Resource} stream @param {Reader[]} readers */
function readerList({ state, me }, may, stream, readers) {
  /** @param {Reader} reader */
  const isOwn = ({ user }) => user.replace(/^user:/, "") === me.name;
  /** @param {Reader} reader */
  const forget = (reader) =>
    confirm({
      title: `Forget the reader ${reader.name}?`,
      text: `The place of ${reader.user} in ${described(stream)} is lost, with ${counted(reader.lag, "message")} still ahead of it.`,
      action: "Forget",
      submit: async () => {
        const route = path`ward/readers/${stream.namespace}/${stream.name}/${reader.name}`;
        await call("DELETE", withQuery(route, { user: !isOwn(reader) && reader.user }));
        return `Forgot the reader ${reader.name}.`;
      },
    });
  /** @type {ListOptions<Reader>} */
  const options = {
    label: "Named readers",
    empty: "No named readers that you may see.",
    key: (reader) => JSON.stringify([reader.user, reader.name]),
    columns: [
      {
        label: "Name",
        value: (reader) => reader.name,
        node: (reader) => [reader.name, " ", reader.connected && badge("connected", "good")],
      },
      { label: "User", value: (reader) => reader.user },
      { label: "Offset", numeric: true, value: (reader) => reader.offset },
      { label: "Lag", numeric: true, value: (reader) => reader.lag },
      {
        label: "",
        node: (reader) =>
          may({ do: "use", ...stream, action: isOwn(reader) ? "consume" : "purge" }) &&
          rowButton("Forget", reader.name, () => forget(reader)),
      },
    ],
  };
  return list(state, options, readers, "readers");
}
