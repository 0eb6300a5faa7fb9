// Open AMQP connections.

import { call, path } from "../lib/api.js";
import { destroyButton } from "../lib/dialog.js";
import { badge } from "../lib/dom.js";
import { count, time } from "../lib/format.js";
import { pagedTable, pagesOf } from "../lib/table.js";

export function connectionsPage(view) {
  view.title("Connections");
  const close = ({ name, user }) =>
    destroyButton("Close", {
      title: `Close the connection of ${user}?`,
      consequence: `Its unacknowledged messages go back to their queues. The client (${name}) may connect again.`,
      submit: () => call("DELETE", path`connections/${name}`).then(list.refresh),
    });
  const client = ({ client_properties: about }) => String(about?.connection_name ?? about?.product ?? "");
  const state = (connection) => badge(connection.state, connection.state === "running" ? "good" : "bad");
  const options = {
    label: "Connections",
    empty: "No connections that you may see.",
    key: (connection) => connection.name,
    columns: [
      { label: "From", text: (connection) => `${connection.peer_host}:${connection.peer_port}` },
      { label: "User", text: (connection) => connection.user },
      { label: "Namespace", text: (connection) => connection.vhost },
      { label: "Client", text: client },
      { label: "TLS", text: (connection) => (connection.ssl ? "yes" : "no") },
      { label: "Channels", numeric: true, text: (connection) => count(connection.channels) },
      { label: "Since", text: (connection) => time(connection.connected_at) },
      { label: "State", text: (connection) => connection.state, node: state },
      view.holds("connections", "close") && { label: "Change", node: close },
    ].filter(Boolean),
  };
  const list = pagedTable(view, options, pagesOf("connections"));
  view.show(list.element);
  return view.live(list.refresh);
}
