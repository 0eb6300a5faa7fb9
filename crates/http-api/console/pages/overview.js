// Totals and charts over all that the person may see.

import { get } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { address, h, panel, put } from "../lib/dom.js";
import { count, rate, rateOf } from "../lib/format.js";
import { table } from "../lib/table.js";
import { QUEUE_LIST } from "./queue-list.js";

const LONGEST_QUEUES = 5;

export function overviewPage(view) {
  view.title("Overview");
  const tiles = [
    ["Queues", "queues", "queues"],
    ["Exchanges", "exchanges", "exchanges"],
    ["Connections", "connections", "connections"],
    ["Consumers", "consumers", "queues"],
  ].map(([label, total, page]) => {
    const number = h("strong", {}, "…");
    return { total, number, element: h("a", { class: "panel tile", href: address(page) }, number, label) };
  });
  const traffic = trafficCharts();
  const longest = table(QUEUE_LIST);
  const row = tiles.map((tile) => tile.element);
  view.show(h("div", { class: "tiles" }, row), traffic.element, panel("Longest queues", null, longest.element));

  return view.live(async () => {
    const [overview, queues] = await Promise.all([
      get("overview"),
      get("queues", { page: 1, page_size: LONGEST_QUEUES, sort: "messages", sort_reverse: true }),
    ]);
    for (const { total, number } of tiles) {
      put(number, count(overview.object_totals[total]));
    }
    traffic.add(overview, overview.queue_totals);
    longest.update(queues.items);
  });
}

/** Rates and depth side by side. */
export function trafficCharts() {
  const rates = chart("Message rates", ["Published", "Delivered", "Acknowledged"], rate);
  const depth = chart("Queued messages", ["Ready", "Unacknowledged"], count);
  const add = (withRates, withDepth) => {
    rates.add(["publish", "deliver_get", "ack"].map((name) => rateOf(withRates, name)));
    depth.add([withDepth.messages_ready ?? 0, withDepth.messages_unacknowledged ?? 0]);
  };
  return { element: h("div", { class: "pair" }, rates.element, depth.element), add };
}
