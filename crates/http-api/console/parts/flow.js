// A picture of what feeds a queue or an exchange, and where its messages go. It is nested lists, joined by the style.

import { setState } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { list, searchBox } from "../lib/table.js";
import { button, muted, panel, resourceLink } from "../lib/widgets.js";
import { bindDialog, resourceAt, routeColumns, routeKey, stateOf, unbindButton } from "./routes.js";

const MOST_BRANCHES = 12;

/** @param {Resource} resource @param {State} state @returns {Promise<Flow>} */
export function getFlow(resource, state) {
  return get("ward/flow", { ...resource, filter: state.around });
}

/** @param {Flow} flow @param {Resource} start */
function picture({ incoming, outgoing, owners }, start) {
  const own = `${start.kind}:${start.name}`;
  const leaving = Map.groupBy(outgoing, (route) => route.source);
  const drawn = new Set([own]);

  /** @param {string} end @param {string} namespace */
  const box = (end, namespace, isMissing = false) => {
    const resource = resourceAt(namespace, end);
    const isHere = namespace === start.namespace;
    const owner = isHere ? owners[end] : undefined;
    const name = owner && end !== own ? resourceLink(resource) : h("strong", {}, resource.name || "(default)");
    const about = [resource.kind, owner, !isHere && `in ${namespace}`, isMissing && "missing"]
      .filter(Boolean)
      .join(" · ");
    const look = ["box", resource.kind, end === own && isHere && "own", isMissing && "missing"]
      .filter(Boolean)
      .join(" ");
    return h("div", { class: look }, name, " ", h("small", {}, about));
  };
  /** @param {FlowRoute} route */
  const arrow = (route) => {
    const state = stateOf(route);
    const label = route.kind === "binding" ? route.key : route.kind;
    return h(
      "div",
      { class: state === "live" ? "arrow" : "arrow cut" },
      h("span", { title: label }, label),
      " ",
      state !== "live" && h("strong", {}, state),
    );
  };
  /** Those that are not live come first, so that none is left out. @param {FlowRoute[]} routes @param {(route: FlowRoute) => Child} draw */
  const branches = (routes, draw, look = "") => {
    const ordered = routes.toSorted(
      (a, b) => Number(stateOf(a) === "live") - Number(stateOf(b) === "live") || routeKey(a).localeCompare(routeKey(b)),
    );
    const items = ordered.slice(0, MOST_BRANCHES).map((route) => h("li", { "data-key": routeKey(route) }, draw(route)));
    const more =
      routes.length > items.length && h("li", {}, h("small", {}, `and ${count(routes.length - items.length)} more`));
    return items.length > 0 && h("ul", { class: look }, items, more);
  };
  /** @param {string} end @returns {Child} */
  const onwardFrom = (end) =>
    branches(leaving.get(end) ?? [], (route) => {
      const isNew = route.destination_namespace === start.namespace && !drawn.has(route.destination);
      drawn.add(route.destination);
      const to = box(route.destination, route.destination_namespace, route.destination_missing);
      return [arrow(route), to, isNew && onwardFrom(route.destination)];
    });

  const sources = branches(incoming, (route) => [box(route.source, route.namespace), arrow(route)], "sources");
  const whole = h("div", { class: "flow" }, sources, box(own, start.namespace), onwardFrom(own));
  return h("div", { class: "scroller", role: "group", "aria-label": "Picture of the routes", tabindex: 0 }, whole);
}

/** @param {State} state @param {May} may @param {Resource} resource @param {Flow} flow */
export function flowPanel(state, may, resource, flow) {
  const own = `${resource.kind}:${resource.name}`;
  const direct = [
    ...flow.incoming,
    ...flow.outgoing.filter((route) => route.source === own && route.destination !== own),
  ];
  /** @type {ListOptions<FlowRoute>} */
  const options = {
    label: "Routes",
    empty: state.around ? `Nothing matches "${state.around}".` : "No bindings or other routes.",
    key: routeKey,
    columns: [...routeColumns(may), { label: "", node: (route) => unbindButton(may, route) }],
  };
  const tools = [
    (!flow.complete || state.around || direct.length > MOST_BRANCHES) &&
      searchBox("Find a route", state.around ?? "", (around) => setState({ around })),
    may({ do: "use", ...resource, action: "bind" }) && button("Add binding", () => bindDialog(resource)),
  ];
  return panel(
    "Where messages go",
    tools,
    direct.length > 0 && picture(flow, resource),
    !flow.complete && muted("There are more routes than these. Find one by its key, or by the name of its other end."),
    list(state, options, direct, "routes"),
  );
}
