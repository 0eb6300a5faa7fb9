// The limits and quotas of a user, a group or a namespace.

import { h } from "../lib/dom.js";
import { field, numberField, row } from "../lib/fields.js";
import { count, rate, size } from "../lib/format.js";

const COUNTS = { max_connections: "Most connections", max_channels: "Most channels", max_queues: "Most queues" };
/** @typedef {(keyof typeof COUNTS)[]} Counts */

/** @param {Quota} quota @returns {Child} */
export function heldBytes({ held_bytes: held, max_bytes: max }) {
  if (max === null) {
    return size(held);
  }
  const meter = h("meter", { value: held, max: Math.max(max, 1), high: 0.8 * max, optimum: 0, "aria-hidden": "true" });
  return [`${size(held)} of ${size(max)} `, meter];
}

/** @param {Limits} limits @returns {[string, Child][]} */
export function limitFacts(limits) {
  /** @type {[string, Child][]} */
  const counts = /** @type {Counts} */ (Object.keys(COUNTS)).map((key) => {
    const most = limits[key];
    return [COUNTS[key], typeof most === "number" && count(most)];
  });
  return [
    ["Holds", heldBytes(limits)],
    ["Most messages", limits.max_rate !== null && rate(limits.max_rate)],
    ...counts,
  ];
}

/** In the largest unit that keeps it exact. @param {number} bytes */
function exactSize(bytes) {
  const power = [4, 3, 2, 1].find((each) => bytes > 0 && bytes % 1024 ** each === 0);
  return power ? `${bytes / 1024 ** power} ${"KMGT"[power - 1]}iB` : String(bytes);
}

/** @param {Partial<Limits>} now @param {Counts} counts */
export function limitFields(now, counts) {
  const bytes = typeof now.max_bytes === "number" ? exactSize(now.max_bytes) : "";
  return [
    row(
      field("Most bytes", { name: "max_bytes", value: bytes }, "Such as 10 GiB. Empty is no limit."),
      numberField("Most messages a second", "max_rate", now.max_rate, "Empty is no limit."),
    ),
    counts.length > 0 && row(counts.map((key) => numberField(COUNTS[key], key, now[key]))),
  ];
}

/** @param {import("../lib/fields.js").Values} values @param {Counts} counts */
export function readLimits(values, counts) {
  const bytes = values.optional("max_bytes");
  const numbers = ["max_rate", ...counts].map((key) => [key, values.number(key)]);
  return { max_bytes: bytes && /^\d+$/.test(bytes) ? Number(bytes) : bytes, ...Object.fromEntries(numbers) };
}
