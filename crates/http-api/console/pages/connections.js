// Open AMQP connections, with their channels and consumers.

import { address } from "../lib/address.js";
import { call, get, getIfThere, path, withQuery } from "../lib/api.js";
import { confirm } from "../lib/dialog.js";
import { field } from "../lib/fields.js";
import { pairs, size, time } from "../lib/format.js";
import { getPage, list, pagedList } from "../lib/table.js";
import {
  badge,
  button,
  card,
  facts,
  link,
  panel,
  resourceLink,
  rowButton,
  tabs,
  when,
  withNote,
} from "../lib/widgets.js";
import { consumerOptions } from "../parts/columns.js";

/** @param {Context} context @param {string} current */
function kinds({ can }, current) {
  return tabs(current, [
    can("connections:get") && ["Connections", address("connections")],
    can("channels:get") && ["Channels", address("channels")],
    ["Consumers", address("consumers")],
  ]);
}

/** @param {string} what @param {string} route @param {string} [go] where to go afterwards */
export function closeDialog(what, route, go) {
  confirm({
    title: `Close ${what}?`,
    text: "Unacknowledged messages go back to their queues. A closed connection loses its exclusive queues, and auto-delete queues can go too. The client may connect again.",
    content: field("Reason", { name: "reason" }, "The client is told this."),
    action: "Close",
    submit: async (values) => {
      await call("DELETE", withQuery(route, { reason: values.text("reason") }));
      return { say: `Closed ${what}.`, go };
    },
  });
}

/** @param {Connection} connection */
function clientOf({ client_properties: about }) {
  return String(about.connection_name ?? about.product ?? "");
}

/** @param {Connection} connection */
function stateOf({ state, old_password }) {
  return [badge(state, state === "running" ? "good" : "bad"), " ", old_password && badge("old password", "warn")];
}

/** @param {Connection} connection @param {string} [go] */
function closeConnection({ name, user, vhost }, go) {
  closeDialog(`the connection of ${user} to namespace ${vhost}`, path`connections/${name}`, go);
}

/** @type {Page} */
export async function connectionsPage(context) {
  /** @type {Paged<Connection>} */
  const connections = await getPage("connections", context.state, {}, "search");
  return (may) => {
    /** @type {ListOptions<Connection>} */
    const options = {
      label: "Connections",
      placeholder: "User, client or address",
      empty: "No connections that you may see.",
      key: (each) => each.name,
      columns: [
        {
          label: "From",
          field: "name",
          node: ({ name, ssl }) => withNote(link(name, "connection", { name }), ssl && "TLS"),
        },
        { label: "User", field: "user", value: (each) => each.user },
        { label: "Namespace", field: "vhost", value: (each) => each.vhost },
        { label: "Client", field: "user_provided_name", value: clientOf },
        { label: "Channels", field: "channels", numeric: true, value: (each) => each.channels },
        { label: "Since", field: "connected_at", node: (each) => when(each.connected_at) },
        { label: "State", field: "state", node: stateOf },
        {
          label: "",
          node: (each) =>
            may({ do: "close-connection", name: each.name }) &&
            rowButton("Close", each.name, () => closeConnection(each)),
        },
      ],
    };
    return { content: [kinds(context, "Connections"), card(pagedList(context.state, options, connections))] };
  };
}

/** @param {Context} context @param {May} may @returns {ListOptions<Channel>} */
function channelOptions({ can }, may) {
  return {
    label: "Channels",
    placeholder: "Filter by address",
    empty: "No channels that you may see.",
    key: (each) => each.name,
    columns: [
      {
        label: "Channel",
        field: "name",
        value: (each) => each.name,
        node: (each) =>
          can("connections:get") ? link(each.name, "connection", { name: each.connection_details.name }) : each.name,
      },
      { label: "User", field: "user", value: (each) => each.user },
      { label: "Mode", value: (each) => (each.transactional ? "transactions" : each.confirm ? "confirms" : "") },
      { label: "Consumers", field: "consumer_count", numeric: true, value: (each) => each.consumer_count },
      { label: "Prefetch", field: "prefetch_count", numeric: true, value: (each) => each.prefetch_count },
      {
        label: "Unacked",
        field: "messages_unacknowledged",
        numeric: true,
        value: (each) => each.messages_unacknowledged,
      },
      {
        label: "",
        node: ({ name, number, user, connection_details }) =>
          may({ do: "close-channel", connection: connection_details.name }) &&
          rowButton("Close", `channel ${number}`, () =>
            closeDialog(`channel ${number} of ${user}`, path`channels/${name}`),
          ),
      },
    ],
  };
}

/** @type {Page} */
export async function channelsPage(context) {
  const channels = await getPage("channels", context.state);
  return (may) => ({
    content: [kinds(context, "Channels"), card(pagedList(context.state, channelOptions(context, may), channels))],
  });
}

/** @type {Page} */
export async function consumersPage(context) {
  const consumers = await getPage("consumers", context.state);
  const shared = consumerOptions(context);
  /** @type {Column<Consumer>} */
  const queue = {
    label: "Queue",
    field: "name",
    node: ({ queue }) =>
      withNote(resourceLink({ kind: "queue", namespace: queue.vhost, name: queue.name }), `in ${queue.vhost}`),
  };
  const options = { ...shared, placeholder: "Filter by queue", columns: [queue, ...shared.columns] };
  return () => ({ content: [kinds(context, "Consumers"), card(pagedList(context.state, options, consumers))] });
}

/** @type {Page} */
export async function connectionPage(context) {
  const route = path`connections/${context.state.name ?? ""}`;
  /** @type {[Connection, Channel[] | null]} */
  const [connection, channels] = await Promise.all([
    get(route),
    context.can("channels:get") ? getIfThere(`${route}/channels`) : null,
  ]);
  const summary = () =>
    facts([
      ["User", connection.user],
      ["Namespace", connection.vhost],
      ["State", stateOf(connection)],
      ["Since", time(connection.connected_at)],
      ["Logged in with", `${connection.credential} (${connection.auth_mechanism})`],
      ["Through", connection.via],
      ["TLS", connection.ssl ? "yes" : "no"],
      ["Heartbeat", connection.timeout ? `${connection.timeout} s` : "off"],
      ["Received", connection.recv_oct !== undefined && size(connection.recv_oct)],
      ["Sent", connection.send_oct !== undefined && size(connection.send_oct)],
      ["The client says", pairs({ ...connection.client_properties, capabilities: null })],
    ]);
  return (may) => ({
    tools:
      may({ do: "close-connection", name: connection.name }) &&
      button("Close", () => closeConnection(connection, address("connections"))),
    content: [
      card(summary()),
      channels && panel("Channels", null, list(context.state, channelOptions(context, may), channels, "channels")),
    ],
  });
}
