// Namespaces and their settings.

import { call, get, path } from "../lib/api.js";
import { ask, confirm } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { checkbox, choice, field, row } from "../lib/fields.js";
import { counted, rate } from "../lib/format.js";
import { list } from "../lib/table.js";
import { card, link, primary, rowButton } from "../lib/widgets.js";
import { heldBytes, limitFields, readLimits } from "../parts/limits.js";

/** @type {import("../parts/limits.js").Counts} */
const COUNTS = ["max_connections", "max_queues"];
/** @type {import("../lib/fields.js").Options} */
const MODES = [["inherit", "as the broker"], "enforce", "audit", "off"];

/** @param {Namespace} namespace */
function modes({ read_mode: read, write_mode: write }) {
  return (read === write ? read : `read ${read}, write ${write}`).replaceAll("inherit", "as the broker");
}

/** @param {Namespace} namespace */
function limits({ max_connections: connections, max_queues: queues, max_rate: most }) {
  const all = [
    typeof connections === "number" && counted(connections, "connection"),
    typeof queues === "number" && counted(queues, "queue"),
    most && rate(most),
  ];
  return all.filter(Boolean).join(", ") || "none";
}

/** @type {Page} */
export async function namespacesPage({ state, can }) {
  /** @type {Namespace[]} */
  const namespaces = await get("ward/namespaces");
  return (may) => {
    /** @type {ListOptions<Namespace>} */
    const options = {
      label: "Namespaces",
      empty: "No namespaces that you may see.",
      key: (each) => each.name,
      columns: [
        { label: "Name", value: (each) => each.name, node: ({ name }) => link(name, "queues", { namespace: name }) },
        { label: "Mode", value: modes },
        { label: "Stamps", value: (each) => (each.stamp ? "on" : "off") },
        { label: "Queue type", value: (each) => each.default_queue_type },
        { label: "Limits", value: limits },
        { label: "Holds", numeric: true, value: (each) => each.held_bytes, node: heldBytes },
        {
          label: "",
          node: (each) => [
            may({ do: "scope", right: "namespaces:update", namespace: "*", name: each.name }) &&
              rowButton("Edit", each.name, () => editDialog(each)),
            may({ do: "delete-namespace", name: each.name }) &&
              rowButton("Delete", each.name, () => deleteDialog(each)),
          ],
        },
      ],
    };
    return {
      tools: can("namespaces:update") && primary("Add namespace", () => editDialog()),
      content: card(list(state, options, namespaces)),
    };
  };
}

/** @param {Namespace} [old] */
function editDialog(old) {
  ask({
    title: old ? `Edit namespace ${old.name}` : "Add a namespace",
    content: [
      !old && field("Name", { name: "name", required: true }),
      row(
        choice("Mode for reading", "read_mode", MODES, old?.read_mode),
        choice("Mode for writing", "write_mode", MODES, old?.write_mode),
      ),
      h(
        "small",
        {},
        "In audit mode a missing right is recorded and let through. Off lets it through without a record.",
      ),
      choice("Default queue type", "default_queue_type", ["classic", "quorum", "stream"], old?.default_queue_type),
      checkbox("Stamp messages", { name: "stamp", checked: old?.stamp }, "consumers learn who sent each"),
      limitFields(old ?? {}, COUNTS),
    ],
    action: old ? "Save" : "Add",
    submit: async (values) => {
      const chosen = ["read_mode", "write_mode", "default_queue_type"].map((key) => [key, values.text(key)]);
      const settings = { ...Object.fromEntries(chosen), stamp: values.flag("stamp"), ...readLimits(values, COUNTS) };
      const name = old?.name ?? values.text("name");
      await (old
        ? call("PATCH", path`ward/namespaces/${name}`, settings)
        : call("POST", "ward/namespaces", { name, settings }));
      return `${old ? "Saved" : "Added"} the namespace ${name}.`;
    },
  });
}

/** @param {Namespace} namespace */
function deleteDialog({ name }) {
  confirm({
    title: `Delete the namespace ${name}?`,
    text: "Its queues, messages, exchanges, scopes and reservations are lost for good, and its connections end.",
    action: "Delete",
    preview: async () => {
      /** @type {Depth[]} */
      const queues = await get(path`queues/${name}`, { columns: "messages" });
      const messages = queues.reduce((sum, queue) => sum + queue.messages, 0);
      return h(
        "strong",
        {},
        `Of what you may see, that is ${counted(queues.length, "queue")} with ${counted(messages, "message")}.`,
      );
    },
    submit: () => call("DELETE", path`ward/namespaces/${name}`).then(() => `Deleted the namespace ${name}.`),
  });
}
