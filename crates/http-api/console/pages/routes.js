// Bindings, dead-letter targets, alternate exchanges and shovels, over all namespaces.

import { get } from "../lib/api.js";
import { count } from "../lib/format.js";
import { list, namespaceChoice, stateChoice } from "../lib/table.js";
import { card, muted } from "../lib/widgets.js";
import { routeColumns, routeKey } from "../parts/routes.js";

const MOST_READ = 1000;

/** @type {Page} */
export async function routesPage(context) {
  const { state } = context;
  const wanted = { namespace: state.namespace ?? "*", state: state.show, search: state.filter, limit: MOST_READ };
  /** @type {Route[]} */
  const routes = await get("ward/routes", wanted);
  return (may) => {
    /** @type {ListOptions<Route>} */
    const options = {
      label: "Routes",
      empty: state.show === "suspended" ? "No route that you may see is suspended." : "No routes that you may see.",
      key: routeKey,
      columns: [...routeColumns(may), { label: "Namespace", value: (route) => route.namespace }],
      controls: [
        stateChoice(state, "State", "show", [["", "Any state"], "suspended", "live"]),
        namespaceChoice(context),
      ],
    };
    return {
      content: [
        muted(
          "A route acts with its authors' rights. It is suspended while none of them holds the rights at both ends, and live again when one does, or when someone who does repeats it.",
        ),
        card(
          list(state, options, routes),
          routes.length === MOST_READ &&
            muted(`These are the first ${count(MOST_READ)}. A filter searches all of them.`),
        ),
      ],
    };
  };
}
