// Routes as table rows, and making and removing bindings.

import { call, get, path } from "../lib/api.js";
import { ask, confirm } from "../lib/dialog.js";
import { choice, field, pairsField, row } from "../lib/fields.js";
import { count, pairs } from "../lib/format.js";
import { badge, resourceLink, rowButton, withNote } from "../lib/widgets.js";

/** @param {string} namespace @param {string} end `queue:NAME` or `exchange:NAME` @returns {Resource} */
export function resourceAt(namespace, end) {
  return { kind: end.startsWith("queue:") ? "queue" : "exchange", namespace, name: end.slice(end.indexOf(":") + 1) };
}

/** @param {Route} route */
export function stateOf({ state, destination_missing }) {
  return state === "live" && destination_missing ? "no destination" : state;
}

/** @param {May} may @param {string} namespace @param {string} end */
function endCell(may, namespace, end) {
  const resource = resourceAt(namespace, end);
  const isOpen = may({ do: "use", ...resource, action: "get" });
  return withNote(isOpen ? resourceLink(resource) : resource.name || "(default)", resource.kind);
}

/** @param {May} may @returns {Column<Route & { destination_namespace?: string, arguments?: Table }>[]} */
export function routeColumns(may) {
  /** @param {Route} route */
  const missed = ({ waiting, turned_away }) =>
    [waiting > 0 && `${count(waiting)} waiting`, turned_away > 0 && `${count(turned_away)} turned away`]
      .filter(Boolean)
      .join(", ");
  return [
    { label: "From", value: (route) => route.source, node: (route) => endCell(may, route.namespace, route.source) },
    {
      label: "To",
      value: (route) => route.destination,
      node: (route) => endCell(may, route.destination_namespace ?? route.namespace, route.destination),
    },
    {
      label: "Kind",
      value: (route) => route.kind,
      node: (route) => withNote(route.kind, route.policy && `by policy ${route.policy}`),
    },
    { label: "Key", value: (route) => route.key, node: (route) => withNote(route.key, pairs(route.arguments)) },
    { label: "Authors", value: (route) => route.authors.join(", ") },
    {
      label: "State",
      value: stateOf,
      node: (route) => withNote(badge(stateOf(route), stateOf(route) === "live" ? "good" : "bad"), missed(route)),
    },
  ];
}

/** @param {Route & { arguments?: Table }} route */
export function routeKey({ namespace, kind, source, destination, key, arguments: table }) {
  return JSON.stringify([namespace, kind, source, destination, key, table]);
}

/** @param {string} source @param {Resource} destination */
function bindingsPath(source, { kind, namespace, name }) {
  return path`bindings/${namespace}/e/${source}/${kind[0]}/${name}`;
}

/** @param {string} route @param {string} key @param {Table} table */
async function findBinding(route, key, table) {
  /** @param {Table} each */
  const text = (each) => JSON.stringify(Object.entries(each).sort());
  /** @type {{ routing_key: string, arguments: Table, properties_key: string, suspended: boolean }[]} */
  const all = await get(route);
  return all.find((each) => each.routing_key === key && text(each.arguments) === text(table));
}

/** From an exchange to a destination that is asked for, or into a queue from an exchange that is. @param {Resource} resource */
export function bindDialog(resource) {
  const isSource = resource.kind === "exchange";
  const other = { name: "other", required: true };
  ask({
    title: isSource ? `Bind something to ${resource.name}` : `Bind ${resource.name} to an exchange`,
    content: [
      isSource
        ? row(field("Destination", other), choice("Its kind", "kind", ["queue", "exchange"]))
        : field("Exchange", other),
      field("Binding key", { name: "key" }, "On a topic exchange, * is one word and # is any number of words."),
      pairsField("Arguments", "arguments"),
    ],
    action: "Bind",
    submit: async (values) => {
      const [key, table] = [values.exact("key"), values.pairs("arguments")];
      const source = isSource ? resource.name : values.text("other");
      const destination = isSource
        ? resourceAt(resource.namespace, `${values.text("kind")}:${values.text("other")}`)
        : resource;
      const route = bindingsPath(source, destination);
      const before = await findBinding(route, key, table);
      await call("POST", route, { routing_key: key, arguments: table });
      return before && !before.suspended
        ? "That binding was there already."
        : `Bound ${destination.name} to ${source}.`;
    },
  });
}

/** @param {May} may @param {FlowRoute} binding */
export function unbindButton(may, binding) {
  const [source, destination] = [binding.source, binding.destination].map((end) => resourceAt(binding.namespace, end));
  const question = () =>
    confirm({
      title: `Unbind ${destination.name} from ${source.name}?`,
      text: `In namespace ${binding.namespace}, the binding with the key "${binding.key}" stops passing messages on.`,
      action: "Unbind",
      submit: async () => {
        const route = bindingsPath(source.name, destination);
        const found = await findBinding(route, binding.key ?? "", binding.arguments);
        if (!found) {
          return "That binding had gone already.";
        }
        await call("DELETE", route + path`/${found.properties_key}`);
        return `Unbound ${destination.name} from ${source.name}.`;
      },
    });
  return (
    binding.kind === "binding" &&
    may({ do: "unbind", ...destination, source: source.name }) &&
    rowButton("Unbind", `${destination.name} from ${source.name}`, question)
  );
}
