// Shovels, and federation's upstreams and links.

import { call, declare, get, getIfThere, path } from "../lib/api.js";
import { ask, confirm } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { choice, field, filledIn, folded, namespaceField, pairsField, row } from "../lib/fields.js";
import { pairs } from "../lib/format.js";
import { list } from "../lib/table.js";
import { badge, button, link, muted, panel, primary, rowButton, withNote } from "../lib/widgets.js";

const UPSTREAM = "federation-upstream";
const HERE = "amqp://";

/** @type {Page} */
export async function linksPage(context) {
  const { can } = context;
  /** @type {[Parameter[], Shovel[], FederationLink[]]} */
  const [parameters, shovels, links] = await Promise.all([get("parameters"), get("shovels"), get("federation-links")]);
  const upstreams = parameters.filter((each) => each.component === UPSTREAM);
  const defined = parameters.filter((each) => each.component === "shovel");
  return (may) => ({
    tools: can("share") && primary("Add shovel", () => shovelDialog(context)),
    content: [
      panel("Shovels", null, shovelList(context, may, defined, shovels)),
      (upstreams.length > 0 || can("admin")) &&
        panel(
          "Federation upstreams",
          can("admin") && button("Add upstream", () => upstreamDialog(context)),
          muted(
            "A ",
            link("policy", "policies"),
            " that sets federation-upstream chooses what fetches from an upstream.",
          ),
          upstreamList(context, may, upstreams),
        ),
      links.length > 0 && panel("Federation links", null, linkList(context, may, links)),
    ],
  });
}

/** @param {{ component: string, vhost: string, name: string }} parameter */
function changing({ component, vhost, name }) {
  return { do: "change-link", namespace: vhost, component, name };
}

/** @param {string} label @param {string} name */
function passwordField(label, name) {
  return field(label, { name, type: "password", autocomplete: "new-password" }, "Of the user in the URI.");
}

/** @param {string} uri @param {string} password */
function withPassword(uri, password) {
  const whole = uri.replace(/^(\w+:\/\/[^:@/]+)@/, (_, start) => `${start}:${encodeURIComponent(password)}@`);
  if (password && whole === uri) {
    throw new Error("with a password, the URI needs a user and no password of its own");
  }
  return password ? whole : uri;
}

/** @param {string} state @param {string} [reason] */
function stateCell(state, reason) {
  return withNote(badge(state, state === "running" ? "good" : state === "starting" ? "plain" : "bad"), reason);
}

/** @param {string} name @param {() => string} route */
function restartButton(name, route) {
  const content = h("p", {}, "It connects afresh, and sends again what its destination has not confirmed.");
  const submit = () => call("DELETE", route()).then(() => `Restarted ${name}.`);
  return rowButton("Restart", name, () => ask({ title: `Restart ${name}?`, content, action: "Restart", submit }));
}

/** @param {Parameter} parameter */
function changeButtons(parameter) {
  const { component, vhost, name, value } = parameter;
  const edit = () =>
    ask({
      title: `Edit ${name} in namespace ${vhost}`,
      content: [pairsField("Definition", "value", value), muted("A URI that is left as it is keeps its password.")],
      action: "Save",
      submit: (values) => save(component, values, values.pairs("value"), parameter),
    });
  const remove = () =>
    confirm({
      title: `Delete ${name}?`,
      text: `The ${component} in namespace ${vhost} stops. A queue that it made for itself goes too, with what waits there.`,
      action: "Delete",
      submit: () => call("DELETE", path`parameters/${component}/${vhost}/${name}`).then(() => `Deleted ${name}.`),
    });
  return [rowButton("Edit", name, edit), rowButton("Delete", name, remove)];
}

/** @param {string} component @param {import("../lib/fields.js").Values} values @param {Table} value @param {Parameter} [old] */
async function save(component, values, value, old) {
  const name = old?.name ?? values.text("name");
  const route = path`parameters/${component}/${old?.vhost ?? values.exact("namespace")}/${name}`;
  if (!old && (await getIfThere(route))) {
    throw new Error("that name is taken; edit that one, or choose another name");
  }
  return `${(await declare(route, { value })) ? "Added" : "Saved"} ${name}.`;
}

/** @param {Context} context @param {May} may @param {Parameter[]} defined @param {Shovel[]} shovels */
function shovelList(context, may, defined, shovels) {
  const running = new Map(shovels.map((each) => [JSON.stringify([each.vhost, each.name]), each]));
  /** @param {Parameter} each */
  const key = (each) => JSON.stringify([each.vhost, each.name]);
  /** @param {Parameter} each */
  const stateOf = (each) =>
    running.get(key(each))?.blocked_status === "blocked" ? "blocked" : (running.get(key(each))?.state ?? "starting");
  /** @param {string} label @param {string} side @returns {Column<Parameter>} */
  const end = (label, side) => {
    /** @param {Parameter} each */
    const text = ({ value }) =>
      value[`${side}-queue`]
        ? `queue ${value[`${side}-queue`]}`
        : `exchange ${value[`${side}-exchange`] ?? "of each message"}`;
    return {
      label,
      value: text,
      node: (each) => withNote(text(each), String(each.value[`${side}-uri`] ?? "").replace(/^amqp:\/\/(\/%2F)?$/, "")),
    };
  };
  /** @type {ListOptions<Parameter>} */
  const options = {
    label: "Shovels",
    empty: "No shovels that you may see. A shovel keeps moving messages from one place to another.",
    key,
    columns: [
      {
        label: "Name",
        value: (each) => each.name,
        node: (each) => withNote(each.name, `by ${each.authors.join(", ")}`),
      },
      { label: "Namespace", value: (each) => each.vhost },
      end("From", "src"),
      end("To", "dest"),
      { label: "Moved", numeric: true, value: (each) => running.get(key(each))?.forwarded },
      { label: "State", value: stateOf, node: (each) => stateCell(stateOf(each), running.get(key(each))?.reason) },
      {
        label: "",
        node: (each) =>
          may(changing(each)) && [
            restartButton(each.name, () => path`shovels/vhost/${each.vhost}/${each.name}/restart`),
            changeButtons(each),
          ],
      },
    ],
  };
  return list(context.state, options, defined, "shovels");
}

/** @param {Context} context */
function shovelDialog(context) {
  const sides = [
    ["src", "Source"],
    ["dest", "Destination"],
  ];
  const elsewhere = `amqp:///NAMESPACE${context.can("admin") ? ", or amqps://USER@HOST/VHOST" : ""}. Empty is the shovel's namespace.`;
  ask({
    title: "Add a shovel",
    content: [
      row(field("Name", { name: "name", required: true }), namespaceField(context)),
      sides.map(([side, label]) =>
        row(
          field(label, { name: side, required: true }),
          choice(`${label} kind`, `${side}-kind`, ["queue", "exchange"]),
        ),
      ),
      folded(
        "Keys, other places and more",
        row(sides.map(([side, label]) => field(`${label} key`, { name: `${side}-key` }, "For an exchange."))),
        sides.map(([side, label]) =>
          row(
            field(`${label} URI`, { name: `${side}-uri` }, elsewhere),
            context.can("admin") && passwordField(`${label} password`, `${side}-password`),
          ),
        ),
        pairsField("Other keys", "more", {}, "src-delete-after=queue-length"),
      ),
    ],
    action: "Add",
    submit: (values) => {
      const namespace = values.exact("namespace");
      const ends = sides.flatMap(([side]) => [
        [
          `${side}-uri`,
          withPassword(values.text(`${side}-uri`), values.exact(`${side}-password`)) ||
            (namespace === "/" ? HERE : `${HERE}/${encodeURIComponent(namespace)}`),
        ],
        [`${side}-${values.text(`${side}-kind`)}`, values.text(side)],
        [`${side}-exchange-key`, values.text(`${side}-key`)],
      ]);
      return save("shovel", values, { ...filledIn(Object.fromEntries(ends)), ...values.pairs("more") });
    },
  });
}

/** @param {Context} context @param {May} may @param {Parameter[]} upstreams */
function upstreamList(context, may, upstreams) {
  /** @type {ListOptions<Parameter>} */
  const options = {
    label: "Upstreams",
    empty: "No upstreams.",
    key: (each) => JSON.stringify([each.vhost, each.name]),
    columns: [
      { label: "Name", value: (each) => each.name },
      { label: "Namespace", value: (each) => each.vhost },
      { label: "URI", value: (each) => String(each.value.uri) },
      { label: "Settings", value: (each) => pairs({ ...each.value, uri: null }) },
      { label: "", node: (each) => may(changing(each)) && changeButtons(each) },
    ],
  };
  return list(context.state, options, upstreams, "upstreams");
}

/** @param {Context} context */
function upstreamDialog(context) {
  ask({
    title: "Add an upstream",
    content: [
      row(field("Name", { name: "name", required: true }), namespaceField(context)),
      field("URI", { name: "uri", required: true }, "Such as amqps://relay@paris.example.org/shop."),
      passwordField("Password", "password"),
      pairsField("Other keys", "more", {}, "max-hops=2"),
    ],
    action: "Add",
    submit: (values) => {
      const uri = withPassword(values.text("uri"), values.exact("password"));
      return save(UPSTREAM, values, { uri, ...values.pairs("more") });
    },
  });
}

/** @param {Context} context @param {May} may @param {FederationLink[]} links */
function linkList({ state }, may, links) {
  /** @type {ListOptions<FederationLink>} */
  const options = {
    label: "Federation links",
    empty: "",
    key: (each) => `${each.vhost} ${each.id}`,
    columns: [
      { label: "Feeds", value: (each) => `${each.type} ${each[each.type]}` },
      { label: "Namespace", value: (each) => each.vhost },
      { label: "Upstream", value: (each) => each.upstream },
      { label: "Moved", numeric: true, value: (each) => each.forwarded },
      { label: "State", value: (each) => each.status, node: (each) => stateCell(each.status, each.reason) },
      {
        label: "",
        node: (each) =>
          may(changing({ component: UPSTREAM, vhost: each.vhost, name: each.upstream })) &&
          restartButton(
            `the link of ${each[each.type]}`,
            () => path`federation-links/vhost/${each.vhost}/${each.id}/any/restart`,
          ),
      },
    ],
  };
  return list(state, options, links, "links");
}
