// The cluster's members, with their roles and lag.

import { call, get, path } from "../lib/api.js";
import { ask, confirm } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { field } from "../lib/fields.js";
import { count, sentence } from "../lib/format.js";
import { list } from "../lib/table.js";
import { badge, card, muted, panel, primary, rowButton, tiles, withNote } from "../lib/widgets.js";

/** @type {Record<string, "good" | "plain" | "warn">} */
const TONES = { leader: "good", follower: "plain", learner: "warn" };

/** @type {Page} */
export async function clusterPage({ state, me, can }) {
  if (!me.clustered) {
    return () => ({
      content: card(muted("This broker stands alone. A [cluster] table in its configuration makes it a member.")),
    });
  }
  /** @type {Cluster} */
  const { leader, term, settled, members, warnings } = await get("ward/cluster");
  const mayChange = can("cluster:update");
  /** @type {ListOptions<Member>} */
  const options = {
    label: "Members",
    empty: "",
    key: (member) => member.name,
    columns: [
      { label: "Name", value: (member) => member.name },
      { label: "Address", value: (member) => member.address },
      {
        label: "Role",
        value: (member) => member.role,
        node: ({ role, problem }) => withNote(badge(role, problem ? "bad" : (TONES[role] ?? "bad")), problem),
      },
      { label: "Lag", numeric: true, value: (member) => member.lag ?? "unknown" },
      { label: "Version", value: (member) => member.version },
      {
        label: "",
        node: ({ name, role, problem }) =>
          mayChange && [
            role === "follower" && !problem && rowButton("Make leader", name, () => leadDialog(name)),
            rowButton("Remove", name, () => removeDialog(name)),
          ],
      },
    ],
  };
  return () => ({
    tools: mayChange && primary("Add member", addDialog),
    content: [
      warnings.map((warning) => h("p", { class: "banner warn" }, sentence(warning))),
      tiles([
        { label: "Leader", figure: leader ?? "none" },
        { label: "State", figure: settled ? "settled" : "not settled", tone: settled ? "good" : "bad" },
        { label: "Term", figure: count(term) },
      ]),
      panel(
        "Members",
        null,
        list(state, options, members, "members"),
        muted("Lag is the number of committed entries that a member has not applied."),
      ),
    ],
  });
}

function addDialog() {
  ask({
    title: "Add a member",
    content: [
      h("p", {}, "The node must be running, with an empty data folder and the cluster's secret."),
      field("Name", { name: "name", required: true }),
      field("Address", { name: "address", required: true }, "HOST:PORT of its cluster port."),
    ],
    action: "Add",
    submit: async (values) => {
      await call("PUT", path`ward/cluster/members/${values.text("name")}`, { address: values.text("address") });
      return `The node ${values.text("name")} is a member. It gets a vote once it has caught up.`;
    },
  });
}

/** @param {string} name */
function leadDialog(name) {
  confirm({
    title: `Make ${name} the leader?`,
    text: "All connections close, and clients have to connect again. You will have to sign in again too.",
    action: "Make leader",
    submit: () => call("PUT", "ward/cluster/leader", { name }).then(() => `The member ${name} is taking over.`),
  });
}

/** @param {string} name */
function removeDialog(name) {
  confirm({
    title: `Remove ${name} from the cluster?`,
    text: "It loses its vote, and stops if it runs. To return, it needs an empty data folder.",
    action: "Remove",
    submit: () => call("DELETE", path`ward/cluster/members/${name}`).then(() => `Removed ${name}.`),
  });
}
