// What was refused lately, with a button for each refusal that the person can lift.

import { call, get } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { list, stateChoice } from "../lib/table.js";
import { badge, card, muted, rowButton, when, withNote } from "../lib/widgets.js";
import { report } from "../parts/consequences.js";
import { ACTIONS } from "../parts/grants.js";

/** @param {Refusal} refusal */
function wish({ action, kind, name, key }) {
  return [action, kind, name, key && `with the key ${key}`].filter(Boolean).join(" ");
}

/** Only what exists has an owner, and the command may be one that an owner cannot run. @param {Refusal} refusal */
function whomToAsk({ kind, action }) {
  const isGrantable = (kind === "queue" || kind === "exchange") && action in ACTIONS[kind];
  return isGrantable ? "Ask its owner, or have an administrator run" : "An administrator can run";
}

/** @param {Refusal} refusal */
function remedy(refusal) {
  const { user, request, allowed_now: isAllowed } = refusal;
  if (isAllowed || !request) {
    return isAllowed
      ? badge("allowed now", "good")
      : refusal.remedy
        ? withNote(whomToAsk(refusal), h("code", {}, refusal.remedy))
        : refusal.rule;
  }
  const question = () =>
    ask({
      title: `Allow ${user} this?`,
      content: [
        h(
          "p",
          {},
          `In namespace ${refusal.namespace ?? "*"}, ${user} tried to ${wish(refusal)}. Granting it does the same as:`,
        ),
        h("p", {}, h("code", {}, refusal.remedy)),
        muted("Anyone can be refused on purpose, so grant it only if they should have this right."),
      ],
      action: "Grant",
      submit: async () => report(await call("POST", `ward/${request.route}`, request.body), `Granted it to ${user}.`),
    });
  return rowButton("Grant", `${user} ${wish(refusal)}`, question);
}

/** @type {Page} */
export async function refusalsPage({ state }) {
  /** @type {{ refusals: Refusal[], complete: boolean }} */
  const { refusals, complete } = await get("ward/refusals", { since: state.since });
  /** @type {ListOptions<Refusal>} */
  const options = {
    label: "Refusals",
    empty: "Nothing that you may see was refused in this time.",
    key: (each) => JSON.stringify([each.user, each.namespace, wish(each)]),
    columns: [
      { label: "User", value: (each) => each.user },
      {
        label: "Tried to",
        value: wish,
        node: (each) => withNote(wish(each), each.let_through && "audit mode let it through"),
      },
      { label: "Namespace", value: (each) => each.namespace },
      { label: "Times", numeric: true, value: (each) => each.count },
      { label: "Last", value: (each) => each.last, node: (each) => when(each.last) },
      { label: "To allow it", node: remedy },
    ],
  };
  const spans = () =>
    stateChoice(state, "Time shown", "since", [
      ["", "Last hour"],
      ["24h", "Last 24 hours"],
      ["7d", "Last 7 days"],
    ]);
  return () => ({
    content: [
      muted("Your own refusals, your team's, and those on what you can share."),
      card(
        list(state, { ...options, controls: spans() }, refusals),
        !complete && muted("There were more than can be listed."),
      ),
    ],
  });
}
