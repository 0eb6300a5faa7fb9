// What the pages of a queue and of an exchange have in common.

import { get, wouldAllow } from "../lib/api.js";
import { described, features, pairs } from "../lib/format.js";
import { button, card, facts, muted } from "../lib/widgets.js";
import { accessPanels, getHolders, shareButton } from "./access.js";
import { ACTIONS } from "./grants.js";
import { bindDialog } from "./routes.js";

/** @param {Kind} kind @param {State} state @returns {Resource} */
export function named(kind, { namespace = "/", name = "" }) {
  return { kind, namespace, name };
}

/**
 * Draws it with `page` if it is there and the person may inspect it. Otherwise `blindTools` has what they can still do.
 * @param {Context} context @param {Resource} resource @param {(may: May) => Child} blindTools
 * @param {() => Promise<(may: May) => Drawing>} page @returns {ReturnType<Page>}
 */
export async function resourcePage(context, resource, blindTools, page) {
  const [isVisible] = await wouldAllow([{ do: "use", ...resource, action: "get" }]);
  if (!isVisible) {
    return (may) => {
      const held = Object.keys(ACTIONS[resource.kind]).filter((action) => may({ do: "use", ...resource, action }));
      const text =
        held.length > 0
          ? `You may ${held.join(", ")} here. Its counts and settings take get, which its owner can give you.`
          : `There is no such ${resource.kind}, or you may not see it.`;
      const bind = held.includes("bind") && button("Add binding", () => bindDialog(resource));
      return { tools: [blindTools(may), bind, shareButton(may, resource)], content: card(muted(text)) };
    };
  }
  /** @type {Shared} */
  const shared = await get("ward/resource", resource);
  const [holders, render] = await Promise.all([getHolders(resource), shared.exists ? page() : null]);
  const gone = `Nobody has declared ${described(resource)} since it went by itself. Its owner and grants are remembered.`;
  return (may) => {
    const { tools, content } = render?.(may) ?? { content: card(muted(gone)) };
    return {
      tools: [tools, shareButton(may, resource)],
      content: [content, accessPanels(context, may, resource, shared, holders)],
    };
  };
}

/** @param {Exchange} resource @param {[string, Child][]} more */
export function settings(resource, more = []) {
  return card(
    facts([
      ["Type", resource.type],
      ["Features", features(resource)],
      ["Arguments", pairs(resource.arguments)],
      ["Policy", resource.policy],
      ...more,
    ]),
  );
}
