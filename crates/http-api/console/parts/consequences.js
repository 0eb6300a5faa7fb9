// Changes of rights: what a dry run finds, and what to say afterwards.

import { call, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, sentence } from "../lib/format.js";
import { bullets } from "../lib/widgets.js";

const MOST_SHOWN = 20;

/** @param {string} title @param {string[]} lines @param {number} [more] how many others there are */
export function listing(title, lines, more = 0) {
  const others = more + Math.max(0, lines.length - MOST_SHOWN);
  const items = [...lines.slice(0, MOST_SHOWN), ...(others > 0 ? [`and ${count(others)} more`] : [])];
  return items.length > 0 && [h("strong", {}, title), bullets(items)];
}

/** What else a change would do, or null. @param {Outcome} outcome @returns {Child} */
export function consequences(outcome) {
  const routes = (outcome.suspended_routes ?? []).map(
    ({ kind, source, destination, namespace }) => `${kind} from ${source} to ${destination} in ${namespace}`,
  );
  const grants = (outcome.remaining_grants ?? []).map(
    ({ subject, actions, kind, name }) => `${subject} may ${actions.join(", ")} on ${kind} ${name}`,
  );
  const parts = [
    listing("It suspends these routes:", routes, outcome.more_suspended_routes),
    listing("These grants stay:", grants, outcome.more_remaining_grants),
  ];
  return parts.some(Boolean) ? parts : null;
}

/** @param {Outcome} outcome @param {string} done @param {string} unchanged */
export function report(outcome, done, unchanged = "That was so already, and nothing has changed.") {
  const suspended = (outcome.suspended_routes?.length ?? 0) + (outcome.more_suspended_routes ?? 0);
  return [
    outcome.changed === false ? unchanged : done,
    ...(suspended > 0 ? [`${counted(suspended, "route is", "routes are")} now suspended.`] : []),
    ...(outcome.notes ?? []).map((note) => `Note: ${note}.`),
  ]
    .map(sentence)
    .join(" ");
}

/**
 * The `preview` and `submit` of a request that takes `dry_run`.
 * @typedef {import("../lib/fields.js").Values} Values
 * @param {(values: Values) => { method?: string, route: string, query?: Query, body?: unknown }} request
 * @param {(outcome: Outcome, values: Values) => Done | Promise<Done>} done
 */
export function withDryRun(request, done) {
  /** @param {Values} values @param {boolean} dry_run */
  const run = (values, dry_run) => {
    const { method = "POST", route, query, body } = request(values);
    return call(method, withQuery(route, { ...query, dry_run }), body);
  };
  return {
    preview: async (/** @type {Values} */ values) => consequences(await run(values, true)),
    submit: async (/** @type {Values} */ values) => done(await run(values, false), values),
  };
}
