// Totals and charts over all that the person may see.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { trafficCharts } from "../lib/chart.js";
import { count } from "../lib/format.js";
import { table } from "../lib/table.js";
import { link, panel, tiles } from "../lib/widgets.js";
import { listKey, QUEUE_COLUMNS, QUEUE_FIELDS } from "../parts/columns.js";

const LONGEST_QUEUES = 5;

/** @type {Page} */
export async function overviewPage({ state, can }) {
  const longest = { page: 1, page_size: LONGEST_QUEUES, sort: "messages", sort_reverse: true, columns: QUEUE_FIELDS };
  /** @type {[Overview, Paged<Queue>, Samples]} */
  const [overview, queues, history] = await Promise.all([get("overview"), get("queues", longest), get("ward/history")]);
  /** @param {string} label @param {string} page */
  const total = (label, page) => ({ label, figure: count(overview.object_totals[page]), href: address(page) });
  const options = { label: "Queues", columns: QUEUE_COLUMNS, key: listKey, empty: "No queues that you may see." };
  return () => ({
    content: [
      tiles([
        total("Queues", "queues"),
        total("Exchanges", "exchanges"),
        can("connections:get") && total("Connections", "connections"),
        total("Consumers", "consumers"),
      ]),
      trafficCharts(state, history, { ...overview.queue_totals, message_stats: overview.message_stats }),
      panel("Longest queues", link("All queues", "queues", { sort: "-messages_ready" }), table(options, queues.items)),
    ],
  });
}
