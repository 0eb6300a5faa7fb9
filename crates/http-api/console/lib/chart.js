// A line chart of what has been sampled since the page was opened.

import { h, panel, put, svg } from "./dom.js";

const SHORTEST_SPAN_MS = 60_000;
/** Older samples are dropped. */
const LONGEST_SPAN_MS = 600_000;
/** A longer silence, as while the tab was hidden, is drawn as a gap. */
const GAP_MS = 10_000;
const SIZE = 100;

/** `add(values)` takes one number for each of `labels`. */
export function chart(title, labels, format) {
  const lines = labels.map((_, index) => svg("path", { class: `series series-${index}` }));
  const grid = svg("path", { class: "grid", d: `M0 0H${SIZE}M0 ${SIZE / 2}H${SIZE}M0 ${SIZE}H${SIZE}` });
  const plot = svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img" }, grid, lines);
  const scale = h("div", { class: "scale", "aria-hidden": "true" });
  const start = h("span");
  const current = labels.map(() => h("strong"));
  const legend = labels.map((label, index) => h("span", { class: `key series-${index}` }, label, " ", current[index]));
  const times = h("div", { class: "times", "aria-hidden": "true" }, start, h("span", {}, "now"));
  let samples = [];

  function add(values) {
    const now = Date.now();
    samples = [...samples.filter((sample) => now - sample.at <= LONGEST_SPAN_MS), { at: now, values }];
    const span = Math.max(SHORTEST_SPAN_MS, now - samples[0].at);
    const peak = Math.max(...samples.flatMap((sample) => sample.values));
    const top = roundUp(peak);
    lines.forEach((line, series) => {
      const points = samples.map((sample, index) => {
        const point = `${SIZE - ((now - sample.at) / span) * SIZE} ${SIZE - (sample.values[series] / top) * SIZE}`;
        return index > 0 && sample.at - samples[index - 1].at <= GAP_MS ? `L${point}` : `M${point}h0`;
      });
      line.setAttribute("d", points.join(""));
      put(current[series], format(values[series]));
    });
    const ticks = [top, top / 2, 0].map((value) => h("span", {}, format(value)));
    put(scale, ticks);
    put(
      start,
      span < 2 * SHORTEST_SPAN_MS ? `${Math.round(span / 1000)} s ago` : `${Math.round(span / 60_000)} min ago`,
    );
    plot.setAttribute("aria-label", `${title} over time, at most ${format(peak)}`);
  }

  const figure = h("div", { class: "chart" }, scale, plot, times);
  return { element: panel(title, null, figure, h("div", { class: "legend" }, legend)), add };
}

/** The next round number whose half is whole too. */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * magnitude).find((candidate) => candidate >= value);
}
