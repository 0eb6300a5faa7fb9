// What users, groups and namespaces hold, beside their quotas.

import { call, get, path } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { rate } from "../lib/format.js";
import { list } from "../lib/table.js";
import { badge, card, muted, rowButton } from "../lib/widgets.js";
import { heldBytes, limitFields, readLimits } from "../parts/limits.js";

/** @param {May} may @param {Usage} usage */
function editButton(may, usage) {
  const { tenant } = usage;
  const [kind, name] = [tenant.slice(0, tenant.indexOf(":")), tenant.slice(tenant.indexOf(":") + 1)];
  const proposal =
    kind === "namespace"
      ? { do: "scope", right: "namespaces:update", namespace: "*", name }
      : { do: "update", subject: tenant };
  const question = () =>
    ask({
      title: `Quota of ${tenant}`,
      content: limitFields(usage, []),
      action: "Save",
      submit: (values) =>
        call("PATCH", path`ward/${`${kind}s`}/${name}`, readLimits(values, [])).then(
          () => `Saved the quota of ${tenant}.`,
        ),
    });
  // An outside user has no record that could hold a quota.
  return !(kind === "user" && name.includes("/")) && may(proposal) && rowButton("Set quota", `of ${tenant}`, question);
}

/** @type {Page} */
export async function quotasPage({ state }) {
  /** @type {Usage[]} */
  const usage = await get("ward/usage");
  return (may) => {
    /** @type {ListOptions<Usage>} */
    const options = {
      label: "Quotas",
      empty: "Nobody that you may see holds messages or has a quota.",
      key: (each) => each.tenant,
      columns: [
        { label: "Tenant", value: (each) => each.tenant },
        { label: "Holds", numeric: true, value: (each) => each.held_bytes, node: heldBytes },
        {
          label: "Most messages",
          numeric: true,
          value: (each) => each.max_rate,
          node: ({ max_rate: most }) => (most ? rate(most) : "no limit"),
        },
        {
          label: "Publishers",
          value: (each) => each.held_back_for.join(", "),
          node: ({ held_back_for: why }) =>
            why.length > 0 ? badge(`held back for ${why.join(", ")}`, "bad") : badge("free", "good"),
        },
        { label: "", node: (each) => editButton(may, each) },
      ],
    };
    return {
      content: [
        muted("The users, groups and namespaces that hold messages or have a quota."),
        card(list(state, options, usage)),
      ],
    };
  };
}
