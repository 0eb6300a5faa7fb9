// Everyone's scopes and reservations, those of outside users too.

import { get } from "../lib/api.js";
import { button, panel } from "../lib/widgets.js";
import { addScopeDialog, reservationList, reserveDialog, scopeList } from "../parts/scopes.js";

/** @type {Page} */
export async function scopesPage({ state, can }) {
  /** @type {[Scope[], Reservation[]]} */
  const [scopes, reservations] = await Promise.all([get("ward/scopes"), get("ward/reservations")]);
  const mayEdit = can("scopes:update");
  return (may) => ({
    content: [
      panel(
        "Scopes",
        mayEdit && button("Add scope", () => addScopeDialog()),
        scopeList(state, () => may, scopes, "No scopes that you may see."),
      ),
      panel(
        "Reserved names",
        mayEdit && button("Reserve names", () => reserveDialog()),
        reservationList(state, () => may, reservations),
      ),
    ],
  });
}
