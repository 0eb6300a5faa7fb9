// The process: its resources, its listeners, its log level, and trying a login.

import { call, get } from "../lib/api.js";
import { ask, inquire } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { field, row } from "../lib/fields.js";
import { count, duration, size } from "../lib/format.js";
import { table } from "../lib/table.js";
import { badge, bullets, button, card, facts, panel, tiles } from "../lib/widgets.js";

/** @typedef {{ name: string, uptime: number, mem_used?: number, mem_limit?: number, disk_free?: number, fd_used?: number, fd_total?: number }} Figures */

/** @type {Page} */
export async function brokerPage({ can }) {
  /** @type {[Overview, Figures[] | null, { level: string } | null]} */
  const [overview, nodes, log] = await Promise.all([
    get("overview"),
    can("metrics:get") ? get("nodes") : null,
    can("loggers:get") ? get("ward/log-level") : null,
  ]);
  const node = nodes?.[0];
  /** @type {ListOptions<Overview["listeners"][0]>} */
  const listeners = {
    label: "Listeners",
    empty: "None.",
    key: (each) => `${each.ip_address} ${each.port}`,
    columns: [
      { label: "Protocol", value: (each) => each.protocol },
      { label: "Address", value: (each) => each.ip_address },
      { label: "Port", value: (each) => String(each.port) },
    ],
  };
  /** @param {string} label @param {number | undefined} value @param {(value: number) => string} format */
  const figure = (label, value, format) => typeof value === "number" && { label, figure: format(value) };
  return () => ({
    tools: can("root") && button("Test a login", loginDialog),
    content: [
      node &&
        tiles([
          figure("Memory in use", node.mem_used, size),
          figure("Memory watermark", node.mem_limit, size),
          figure("Free disk", node.disk_free, size),
          figure("Open files", node.fd_used, count),
        ]),
      card(
        facts([
          ["Version", overview.product_version],
          ["Name", overview.cluster_name],
          ["Node", node?.name],
          ["Running for", node && duration(node.uptime)],
        ]),
      ),
      log &&
        panel(
          "Log level",
          can("loggers:update") && button("Change", () => levelDialog(log.level)),
          h("code", {}, log.level),
        ),
      node && panel("Listeners", null, table(listeners, overview.listeners)),
    ],
  });
}

/** @param {string} now */
function levelDialog(now) {
  ask({
    title: "Change the log level",
    content: field(
      "Level",
      { name: "level", value: now, required: true },
      "Such as debug, or info,wardmq_sasl=debug. It lasts until the next restart or SIGHUP.",
    ),
    action: "Change",
    submit: async (values) =>
      `The log level is now ${(await call("PUT", "ward/log-level", { level: values.text("level") })).level}.`,
  });
}

function loginDialog() {
  inquire({
    title: "Test a login",
    content: [
      row(
        field("User", { name: "user" }),
        field("Password or token", { name: "secret", type: "password", autocomplete: "new-password" }),
      ),
      row(
        field("Chain", { name: "chain", placeholder: "default" }),
        field("From address", { name: "from", placeholder: "127.0.0.1" }),
      ),
    ],
    action: "Test",
    answer: async (values) => {
      const trial = {
        user: values.text("user"),
        secret: values.exact("secret") || null,
        chain: values.optional("chain"),
        from: values.optional("from"),
      };
      /** @type {{ modules: { module: string, flag: string, answer: string, detail: string | null }[], identity: { name: string, asserted_groups: string[] } | null, refusal: string | null }} */
      const { modules, identity, refusal } = await call("POST", "ward/login-test", trial);
      const groups = identity?.asserted_groups.length ? `, in ${identity.asserted_groups.join(", ")}` : "";
      return [
        h(
          "p",
          {},
          identity
            ? [badge("accepted", "good"), ` as ${identity.name}${groups}`]
            : [badge("refused", "bad"), " ", refusal],
        ),
        bullets(
          modules.map(
            ({ module, flag, answer, detail }) => `${module} (${flag}): ${answer}${detail ? `, ${detail}` : ""}`,
          ),
        ),
      ];
    },
  });
}
