// The list of queues, and making one.

import { address } from "../lib/address.js";
import { declare, get, path } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import {
  checkbox,
  choice,
  field,
  filledIn,
  folded,
  namespaceField,
  numberField,
  pairsField,
  row,
} from "../lib/fields.js";
import { getPage, namespaceChoice, pagedList } from "../lib/table.js";
import { button, card, muted, panel, primary } from "../lib/widgets.js";
import { listKey, QUEUE_COLUMNS, QUEUE_FIELDS } from "../parts/columns.js";
import { heldList, newNameField } from "../parts/holdings.js";

/** @type {Page} */
export async function queuesPage(context) {
  const { state, can } = context;
  /** @type {[Paged<Queue>, Holdings | null]} */
  const [queues, unlisted] = await Promise.all([
    getPage(state.namespace ? path`queues/${state.namespace}` : "queues", state, { columns: QUEUE_FIELDS }),
    can("admin") ? null : get("ward/holdings", { unlisted: true }),
  ]);
  const options = { label: "Queues", columns: QUEUE_COLUMNS, key: listKey, empty: "No queues that you may see." };
  return () => ({
    tools: can("queues:create") && [
      button("Add stream", () => addDialog(context, true)),
      primary("Add queue", () => addDialog(context, false)),
    ],
    content: [
      card(pagedList(state, { ...options, controls: namespaceChoice(context) }, queues)),
      unlisted &&
        unlisted.resource_count > 0 &&
        panel(
          "Also shared with you",
          null,
          muted("You can use these. Their counts and settings take get, which you were not given."),
          heldList(state, unlisted, "Also shared with you"),
        ),
    ],
  });
}

function queueFields() {
  return [
    choice("Type", "type", [["", "the namespace's default"], "classic", "quorum"]),
    checkbox("Durable", { name: "durable", checked: true }, "it outlives a restart"),
    checkbox("Auto-delete", { name: "auto_delete" }, "it goes when its last consumer does"),
    folded(
      "Limits and dead letters",
      row(numberField("Most messages", "length"), numberField("Message lifetime in ms", "ttl")),
      row(field("Dead-letter exchange", { name: "exchange" }), field("Dead-letter routing key", { name: "key" })),
      pairsField("Other arguments", "arguments", {}, "x-overflow=reject-publish"),
    ),
  ];
}

function streamFields() {
  return [
    row(
      field("Keep messages for", { name: "age" }, "Such as 7D or 12h. Empty is for ever."),
      field("Most bytes", { name: "bytes" }, "Such as 10 GiB. Empty is no limit."),
    ),
    folded("Other arguments", pairsField("Arguments", "arguments")),
  ];
}

/** @param {Context} context @param {boolean} isStream */
async function addDialog(context, isStream) {
  const noun = isStream ? "stream" : "queue";
  ask({
    title: `Add a ${noun}`,
    content: [
      row(await newNameField(context, "queue"), namespaceField(context)),
      isStream ? streamFields() : queueFields(),
    ],
    action: "Add",
    submit: async (values) => {
      const [namespace, name] = [values.exact("namespace"), values.text("name")];
      const usual = filledIn({
        "x-queue-type": isStream ? "stream" : values.text("type"),
        "x-max-length": values.number("length"),
        "x-message-ttl": values.number("ttl"),
        "x-max-age": values.text("age"),
        "x-max-length-bytes": values.size("bytes"),
        "x-dead-letter-routing-key": values.text("key"),
      });
      // With a key alone, dead letters go through the default exchange to the queue of that name.
      const target = (values.text("exchange") || values.text("key")) && {
        "x-dead-letter-exchange": values.text("exchange"),
      };
      const isNew = await declare(path`queues/${namespace}/${name}`, {
        durable: isStream || values.flag("durable"),
        auto_delete: values.flag("auto_delete"),
        arguments: { ...usual, ...target, ...values.pairs("arguments") },
      });
      return {
        say: isNew ? `Added the ${noun} ${name}.` : `The ${noun} ${name} was there already.`,
        go: address("queue", { namespace, name }),
      };
    },
  });
}
