// Line charts of the broker's history.

import { h, svg } from "./dom.js";
import { count, rate, rateOf } from "./format.js";
import { stateChoice } from "./table.js";
import { panel } from "./widgets.js";

const SIZE = 100;
const SHORTEST_SPAN_MS = 60_000;
/** So many stretches of a chart tell their values when the pointer rests on them. */
const READINGS = 60;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "long" });

/** @typedef {{ title: string, series: [keyof Sample, string][], format: (value: number) => string }} Look */

/** @type {Look} */
const RATES = {
  title: "Message rates",
  series: [
    ["published", "Published"],
    ["delivered", "Delivered"],
    ["acked", "Acknowledged"],
  ],
  format: rate,
};
/** @type {Look} */
const DEPTH = {
  title: "Queued messages",
  series: [
    ["ready", "Ready"],
    ["unacked", "Unacknowledged"],
  ],
  format: count,
};

/** Rates and depth side by side, up to the present figures. @param {State} state @param {Samples} history @param {Depth & { message_stats: Stats }} now */
export function trafficCharts(state, history, now) {
  const last = history.samples.at(-1)?.at ?? Date.now();
  const present = {
    // The browser's clock may differ from the broker's.
    at: Math.min(Math.max(Date.now(), last + 1), last + history.interval_seconds * 1000),
    ready: now.messages_ready,
    unacked: now.messages_unacknowledged,
    published: rateOf(now, "publish"),
    delivered: rateOf(now, "deliver_get"),
    acked: rateOf(now, "ack"),
  };
  const whole = { ...history, samples: [...history.samples, present] };
  // A live rate fades over some seconds, and would put a false step at the end of the line.
  const rates = history.samples.length > 0 ? history : whole;
  return h("div", { class: "pair" }, chart(state, RATES, rates, present), chart(state, DEPTH, whole, present));
}

/** @param {State} state @param {Samples} history */
export function publishChart(state, history) {
  return history.samples.length > 0 && chart(state, { ...RATES, series: RATES.series.slice(0, 1) }, history);
}

/** @param {State} state @param {Look} look @param {Samples} history @param {Sample} [present] */
function chart(state, { title, series, format }, history, present) {
  const newest = history.samples[history.samples.length - 1];
  const samples = history.samples.filter(({ at }) => newest.at - at <= (Number(state.minutes) || 60) * 60_000);
  const span = Math.max(SHORTEST_SPAN_MS, newest.at - samples[0].at);
  const peak = Math.max(...samples.flatMap((sample) => series.map(([key]) => sample[key])));
  const top = roundUp(peak);
  /** @param {Sample} sample */
  const x = (sample) => SIZE - ((newest.at - sample.at) / span) * SIZE;

  const lines = series.map(([key], number) => {
    const points = samples.map((sample, index) => {
      const point = `${x(sample).toFixed(2)} ${(SIZE - (sample[key] / top) * SIZE).toFixed(2)}`;
      const isJoined = index > 0 && sample.at - samples[index - 1].at <= 3000 * history.interval_seconds;
      return isJoined ? `L${point}` : `M${point}h0`;
    });
    return svg("path", { class: `series series-${number}`, d: points.join("") });
  });
  const step = Math.ceil(samples.length / READINGS);
  const readings = samples
    .filter((_, index) => index % step === 0)
    .map((sample, index, all) => {
      const text = series.map(([key, label]) => `${label} ${format(sample[key])}`).join(", ");
      const width = (all[index + 1] ? x(all[index + 1]) : SIZE) - x(sample);
      const area = { class: "reading", x: x(sample), width, y: 0, height: SIZE };
      return svg("rect", area, svg("title", {}, `${CLOCK.format(sample.at)}: ${text}`));
    });
  const grid = svg("path", { class: "grid", d: `M0 0H${SIZE}M0 ${SIZE / 2}H${SIZE}M0 ${SIZE}H${SIZE}` });
  const frame = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "data-key": "plot" };
  const plot = svg(
    "svg",
    { ...frame, "aria-label": `${title} over time, at most ${format(peak)}` },
    grid,
    lines,
    readings,
  );

  const ticks = [top, top / 2, 0].map((value) => h("span", {}, format(value)));
  const start = span < 120_000 ? `${Math.round(span / 1000)} s ago` : `${Math.round(span / 60_000)} min ago`;
  const times = h("div", { class: "times", "aria-hidden": "true" }, h("span", {}, start), h("span", {}, "now"));
  const legend = series.map(([key, label], number) =>
    h("span", { class: `key series-${number}` }, label, " ", h("strong", {}, format((present ?? newest)[key]))),
  );
  const spans = stateChoice(state, "Time shown", "minutes", [
    ["", "Last hour"],
    [10, "Last 10 minutes"],
  ]);
  const figure = h("div", { class: "chart" }, h("div", { class: "scale", "aria-hidden": "true" }, ticks), plot, times);
  return panel(title, spans, figure, h("div", { class: "legend" }, legend));
}

/** The next round number whose half is whole too. @param {number} value */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8].map((step) => step * magnitude).find((candidate) => candidate >= value) ?? 10 * magnitude;
}
