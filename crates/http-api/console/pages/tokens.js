// Tokens: one's own, and those of the users whom one may see.

import { get } from "../lib/api.js";
import { card, primary } from "../lib/widgets.js";
import { createTokenDialog, LIFETIMES, lifetimesFor, tokenList } from "../parts/tokens.js";

/** @type {Page} */
export async function tokensPage({ state, me, can }) {
  /** @type {Token[]} */
  const tokens = await get("ward/tokens");
  const forOthers = can("users:update");
  return (may) => {
    const lifetimes = forOthers ? LIFETIMES : lifetimesFor(may, me.name);
    return {
      tools:
        lifetimes.length > 0 && primary("Create token", () => createTokenDialog(me.name, lifetimes, forOthers, true)),
      content: card(tokenList(state, may, tokens)),
    };
  };
}
