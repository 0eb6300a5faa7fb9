// Numbers, times and names as people read them.

const WHOLE = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const FINE = new Intl.NumberFormat(undefined, { maximumFractionDigits: 1 });
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const RELATIVE = new Intl.RelativeTimeFormat("en");
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const SPANS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
];

/** @param {number} number */
export function count(number) {
  return WHOLE.format(number);
}

/** "1 message", "2 messages". @param {number} number @param {string} noun */
export function counted(number, noun, plural = `${noun}s`) {
  return `${count(number)} ${number === 1 ? noun : plural}`;
}

/** @param {number} number */
export function rate(number) {
  return `${(number >= 100 ? WHOLE : FINE).format(number)}/s`;
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${FINE.format(bytes / 1024 ** power)} ${units[power]}`;
}

/** With the zone. @param {string | number | null | undefined} moment RFC 3339 or milliseconds */
export function time(moment, otherwise = "") {
  return moment ? TIME.format(new Date(moment)) : otherwise;
}

/** @param {string | number} moment */
export function timeAgo(moment) {
  const ahead = new Date(moment).getTime() - Date.now();
  const span = SPANS.find(([, length]) => Math.abs(ahead) >= length);
  if (!span) {
    return ahead > 5000 ? "within a minute" : "just now";
  }
  return RELATIVE.format(Math.round(ahead / span[1]), span[0]);
}

/** "2 days, 5 minutes". @param {number} milliseconds */
export function duration(milliseconds) {
  const parts = SPANS.flatMap(([unit, length], index) => {
    const whole = Math.floor((milliseconds % (SPANS[index - 1]?.[1] ?? Number.POSITIVE_INFINITY)) / length);
    return whole > 0 ? [counted(whole, unit)] : [];
  });
  return parts.join(", ") || "less than a minute";
}

/** One of the rates of the overview or a queue. @param {{ message_stats: Stats }} object @param {string} name */
export function rateOf(object, name) {
  return object.message_stats[`${name}_details`]?.rate ?? 0;
}

/** @param {Exchange} resource */
export function features({ durable, exclusive, auto_delete, internal }) {
  const words = [durable ? "durable" : "transient", exclusive && "exclusive", auto_delete && "auto-delete"];
  return [...words, internal && "internal"].filter(Boolean).join(", ");
}

/** @param {Table | undefined} table */
export function pairs(table) {
  return Object.entries(table ?? {})
    .filter(([, value]) => value !== null)
    .map(([key, value]) => `${key} = ${JSON.stringify(value)}`)
    .join(", ");
}

/** As a confirmation names it. @param {{ kind: string, namespace: string, name: string }} resource */
export function described({ kind, namespace, name }) {
  return `the ${kind} ${name} in namespace ${namespace}`;
}

/** An error or a note as a sentence. @param {unknown} said */
export function sentence(said) {
  const text = said instanceof Error ? said.message : String(said);
  return text.replace(/^./, (first) => first.toUpperCase()).replace(/[^.?]$/, "$&.");
}
