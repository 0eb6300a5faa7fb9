// The messages in a queue, page by page. Looking delivers nothing.

import { address, setState } from "../lib/address.js";
import { get } from "../lib/api.js";
import { tell } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { count, pairs, sentence, size } from "../lib/format.js";
import { refresh } from "../lib/live.js";
import { searchBox } from "../lib/table.js";
import { badge, block, button, card, download, facts, muted, tabs } from "../lib/widgets.js";
import { publishButton } from "../parts/messaging.js";
import { named } from "../parts/resource.js";

const PAGE_SIZE = 20;
const SHOWN_BYTES = 2000;
/** A browser is slow to lay out more. */
const MOST_IN_DIALOG = 1 << 20;

/** `from` in the address lists where each page after the first begins. @type {Page} */
export async function messagesPage({ state }) {
  const resource = named("queue", state);
  const { namespace, name } = resource;
  const trail = state.from?.split(",") ?? [];
  const source = { namespace, queue: name, dead_letters: Boolean(state.dead) };
  /** @type {MessagePage & { stream: boolean }} */
  const { messages, next, total, stream } = await get("ward/messages", {
    ...source,
    from: trail.at(-1),
    offset: state.offset,
    count: PAGE_SIZE,
    truncate: SHOWN_BYTES,
  });
  const first = trail.length * PAGE_SIZE;
  /** @param {Message} message @param {number} index */
  const title = (message, index) =>
    stream ? `Offset ${message.position.slice(2)}` : `Message ${count(first + index + 1)}`;
  const range = stream ? count(messages.length) : `${count(first + 1)}–${count(first + messages.length)}`;

  const turning = () =>
    h(
      "div",
      { class: "tools muted" },
      h("span", {}, messages.length > 0 ? `${range} of ${count(total)}` : `${count(total)} in all`),
      button("Previous", () => setState({ from: trail.slice(0, -1).join(",") }), { disabled: trail.length === 0 }),
      button("Next", () => setState({ from: [...trail, next].join(",") }), { disabled: !next }),
    );
  return (may) => ({
    tools: [
      h("a", { class: "button", href: address("queue", { namespace, name }) }, "Back to the queue"),
      publishButton(may, resource),
      button("Refresh", refresh),
    ],
    content: [
      h(
        "div",
        { class: "head" },
        stream
          ? searchBox(
              "Start at: last, an offset, 1h or a time",
              state.offset ?? "",
              (offset) => setState({ offset, from: null }),
              false,
            )
          : tabs(state.dead ? "Dead letters that wait" : "Ready", [
              ["Ready", address("messages", { namespace, name })],
              ["Dead letters that wait", address("messages", { namespace, name, dead: true })],
            ]),
        turning(),
      ),
      messages.length === 0 && card(muted(total > 0 ? "None from here on." : "None wait.")),
      messages.map((message, index) => messageCard(message, title(message, index), source)),
      messages.length > 0 && muted("They stay where they are, and looking does not count as a delivery."),
      messages.length > 5 && turning(),
    ],
  });
}

/** @param {Message} message @param {string} title @param {Query} source */
function messageCard(message, title, source) {
  const { headers, ...properties } = message.properties;
  const isCut = message.payload_bytes > SHOWN_BYTES;
  /** @param {(whole: Message) => void} use */
  const withWhole = (use) => async () => {
    try {
      /** @type {MessagePage} */
      const { messages } = await get("ward/messages", { ...source, from: message.position, count: 1 });
      if (messages[0]?.position !== message.position) {
        throw new Error("that message has left the queue");
      }
      use(messages[0]);
    } catch (error) {
      tell(title, h("p", { class: "problem", role: "alert" }, sentence(error)));
    }
  };
  const tools = [
    isCut &&
      message.payload_bytes <= MOST_IN_DIALOG &&
      button(
        "Show all",
        withWhole(({ payload }) => tell(title, block(payload))),
      ),
    button(
      "Download",
      withWhole((whole) => download(`message-${whole.position.replace(".", "-")}.bin`, bodyOf(whole))),
    ),
  ];
  const marks = [
    message.redelivered && badge("redelivered", "warn"),
    " ",
    message.payload_encoding === "base64" && badge("base64"),
  ];
  return h(
    "article",
    { class: "panel", "aria-label": title },
    h("div", { class: "head" }, h("h2", {}, title, " ", marks), h("div", { class: "tools" }, tools)),
    facts([
      ["Exchange", message.exchange || "(default)"],
      ["Routing key", message.routing_key],
      ["Size", size(message.payload_bytes) + (isCut ? ", cut short here" : "")],
      ["Properties", pairs(properties)],
      ["Headers", pairs(/** @type {Table | undefined} */ (headers))],
    ]),
    message.payload_bytes > 0 && block(message.payload),
  );
}

/** @param {Message} message */
function bodyOf({ payload, payload_encoding }) {
  return payload_encoding === "base64" ? Uint8Array.from(atob(payload), (byte) => byte.charCodeAt(0)) : payload;
}
