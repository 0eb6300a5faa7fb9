// The person's own account and rights.

import { get } from "../lib/api.js";
import { time } from "../lib/format.js";
import { card, facts } from "../lib/widgets.js";
import { holdingsPanels } from "../parts/holdings.js";
import { passwordButton } from "../parts/password.js";

/** @type {Page} */
export async function mePage(context) {
  const { me, can } = context;
  /** @type {Required<Holdings>} */
  const holdings = await get("ward/holdings");
  const { groups, credential, expires, only } = holdings.login;
  return (may) => ({
    tools: passwordButton(may, me, me.name),
    content: [
      card(
        facts([
          ["Name", can("root") ? "root, to whom no rule applies" : me.name],
          ["Groups", groups.join(", ") || "none"],
          ["Credential", credential],
          ["Expires", time(expires)],
          ["Narrowed to", only && (only.join(", ") || "nothing")],
        ]),
      ),
      holdingsPanels(context, may, holdings),
    ],
  });
}
