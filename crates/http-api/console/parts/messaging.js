// Publishing a message, and moving a queue's messages.

import { call, path } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { checkbox, choice, field, filledIn, folded, pairsField, row, textArea } from "../lib/fields.js";
import { counted, described, sentence } from "../lib/format.js";
import { button } from "../lib/widgets.js";

const MOVE_STEP_SECONDS = 2;

/** @param {May} may @param {Resource} resource */
export function publishButton(may, resource) {
  return may({ do: "use", ...resource, action: "publish" }) && button("Publish", () => publishDialog(resource));
}

/** @param {Resource} resource */
function publishDialog({ kind, namespace, name }) {
  ask({
    title: `Publish to ${name}`,
    content: [
      kind === "exchange" && field("Routing key", { name: "key" }),
      textArea("Body", { name: "body", rows: 6 }),
      checkbox("Persistent", { name: "persistent", checked: true }, "it outlives a restart in a durable queue"),
      folded(
        "Headers and properties",
        row(field("Content type", { name: "type" }), choice("The body is", "encoding", [["string", "text"], "base64"])),
        pairsField("Headers", "headers"),
        pairsField("Other properties", "properties", {}, 'priority=5\nexpiration="60000"'),
      ),
    ],
    action: "Publish",
    submit: async (values) => {
      const headers = values.pairs("headers");
      const usual = {
        delivery_mode: values.flag("persistent") ? 2 : 1,
        content_type: values.text("type"),
        headers: Object.keys(headers).length > 0 ? headers : null,
      };
      const isText = values.text("encoding") === "string";
      const { routed } = await call(
        "POST",
        path`exchanges/${namespace}/${kind === "queue" ? "amq.default" : name}/publish`,
        {
          routing_key: kind === "queue" ? name : values.exact("key"),
          payload: isText ? values.exact("body") : values.exact("body").replace(/\s/g, ""),
          payload_encoding: values.text("encoding"),
          properties: { ...filledIn(usual), ...values.pairs("properties") },
        },
      );
      return routed ? `Published a message to ${name}.` : `The message was published to ${name}, but reached no queue.`;
    },
  });
}

/** @param {Resource} queue @param {number} [ready] */
export function moveButtons(queue, ready) {
  return [
    button("Move", () => moveDialog(queue, ready, false)),
    button("Send dead letters back", () => moveDialog(queue, ready, true)),
  ];
}

/** @param {Resource} queue @param {number | undefined} ready @param {boolean} back */
function moveDialog(queue, ready, back) {
  const effect = back
    ? "Each dead letter returns to the queue that it died in. Other messages stay."
    : "They keep their order.";
  ask({
    title: back ? `Send the dead letters in ${queue.name} back` : `Move messages from ${queue.name}`,
    content: [
      h(
        "p",
        {},
        ready !== undefined && sentence(`${described(queue)} has ${counted(ready, "message")} ready`),
        " ",
        effect,
      ),
      !back && field("To queue", { name: "to", required: true }),
      field("At most", { name: "count", type: "number", min: 1, step: 1 }, "Empty is all."),
    ],
    action: back ? "Send back" : "Move",
    submit: async (values, progress) => {
      const [route, most] = [path`ward/move/${queue.namespace}/${queue.name}`, values.number("count")];
      const target = back ? { back } : { to: values.text("to") };
      let moved = 0;
      /** @type {{ moved: number, stayed: number, remaining: number, reason: string | null } | undefined} */
      let step;
      progress("Moving messages.");
      do {
        /** @type {Table} */
        const request = { ...target, count: most && most - moved, among: step && step.stayed + step.remaining };
        step = await call("POST", route, { ...request, seconds: MOVE_STEP_SECONDS }).catch((error) => {
          throw moved > 0 ? new Error(`after ${counted(moved, "message")}: ${error.message}`) : error;
        });
        moved += step?.moved ?? 0;
      } while (step?.remaining && progress(`Moved ${counted(moved, "message")} so far.`));
      const stayed = step?.stayed ? ` ${counted(step.stayed, "message")} stayed. ${sentence(step.reason)}` : "";
      return `${step?.remaining ? "Stopped. " : ""}Moved ${counted(moved, "message")}.${stayed}`;
    },
  });
}
