// Numbers, times and names as people read them.

const WHOLE = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const FINE = new Intl.NumberFormat(undefined, { maximumFractionDigits: 1 });
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function count(number) {
  return WHOLE.format(number ?? 0);
}

export function rate(number) {
  return `${(number >= 100 ? WHOLE : FINE).format(number ?? 0)}/s`;
}

/** Takes RFC 3339 or milliseconds. */
export function time(moment, otherwise = "") {
  return moment ? TIME.format(new Date(moment)) : otherwise;
}

/** One of the rates in the `message_stats` of the overview or a queue. */
export function rateOf(object, name) {
  return object.message_stats?.[`${name}_details`]?.rate ?? 0;
}

export function features(resource) {
  const flags = { durable: "durable", exclusive: "exclusive", auto_delete: "auto-delete", internal: "internal" };
  const set = Object.keys(flags).filter((flag) => resource[flag]);
  return set.map((flag) => flags[flag]).join(", ");
}

export function pairs(table) {
  return Object.entries(table ?? {})
    .filter(([, value]) => value !== null)
    .map(([key, value]) => `${key} = ${JSON.stringify(value)}`)
    .join(", ");
}

/** An error as a sentence. */
export function sentence(error) {
  return error.message.replace(/^./, (first) => first.toUpperCase()).replace(/[^.]$/, "$&.");
}
