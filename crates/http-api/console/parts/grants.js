// Giving and taking back grants, on one queue or exchange or on a pattern.

import { call, get } from "../lib/api.js";
import { ask, confirm } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { checkbox, field, fieldset, subjectField } from "../lib/fields.js";
import { described } from "../lib/format.js";
import { list } from "../lib/table.js";
import { rowButton } from "../lib/widgets.js";
import { report, withDryRun } from "./consequences.js";

/** @type {Record<Kind, Record<string, string>>} */
export const ACTIONS = {
  queue: {
    get: "see it in lists, with its counts and grants",
    publish: "send messages to it",
    consume: "take messages from it",
    bind: "route messages into it",
    purge: "empty it",
    delete: "delete it",
    grant: "share what they hold with others",
  },
  exchange: {
    get: "see it in lists, with its grants",
    publish: "send messages to it",
    bind: "receive its messages",
    delete: "delete it",
    grant: "share what they hold with others",
  },
};

/** `get` starts ticked, since without it they would not find what was shared. @param {Kind} kind @param {string[]} actions */
export function actionBoxes(kind, actions) {
  const boxes = actions.map((value) =>
    checkbox(value, { name: "action", value, checked: value === "get" }, ACTIONS[kind][value]),
  );
  return fieldset("They may", boxes);
}

export function keysField() {
  return field("Routing keys", { name: "key" }, "Limits publish and bind to a pattern such as order.*. Empty is any.");
}

/** Keys narrow only `publish` and `bind`, so the other actions are a grant of their own. @param {Table} grant @param {import("../lib/fields.js").Values} values */
export async function grant(grant, values) {
  const [actions, key] = [values.ticked("action"), values.optional("key")];
  const keyed = key ? actions.filter((action) => ["publish", "bind"].includes(action)) : [];
  if (key && keyed.length === 0) {
    throw new Error("routing keys limit only publish and bind");
  }
  const parts = [{ actions: keyed, key }, { actions: actions.filter((action) => !keyed.includes(action)) }];
  /** @type {Outcome[]} */
  const outcomes = [];
  for (const part of parts.filter((part) => part.actions.length > 0)) {
    outcomes.push(await call("POST", "ward/resource/grant", { ...grant, subject: values.text("subject"), ...part }));
  }
  return {
    changed: outcomes.some((each) => each.changed),
    notes: [...new Set(outcomes.flatMap((each) => each.notes ?? []))],
  };
}

/** @param {Resource} resource @param {string[]} actions those that the person can give */
export function shareDialog(resource, actions) {
  ask({
    title: `Share ${resource.name}`,
    content: [
      subjectField("With", "subject"),
      actionBoxes(resource.kind, actions),
      resource.kind === "exchange" && keysField(),
    ],
    action: "Share",
    submit: async (values) => {
      const subject = values.text("subject");
      return report(
        await grant(resource, values),
        `Shared ${resource.name} with ${subject}.`,
        `${subject} had that already.`,
      );
    },
  });
}

/** @param {Resource} resource */
export function transferDialog(resource) {
  ask({
    title: `Transfer ${resource.name}`,
    content: [
      h("p", {}, `The present owner of ${described(resource)} keeps only what a grant or a scope gives them.`),
      subjectField("New owner", "subject"),
    ],
    action: "Transfer",
    ...withDryRun(
      (values) => ({ route: "ward/resource/transfer", body: { ...resource, subject: values.text("subject") } }),
      (outcome, values) => report(outcome, `Transferred ${resource.name} to ${values.text("subject")}.`),
    ),
  });
}

/**
 * Revokes what the person saw. Whatever has been granted since then stays, and the notice says so.
 * @param {Table} target @param {string} what @param {Grant} shown @param {() => Promise<Grant[]>} readAgain
 */
function revokeDialog(target, what, { subject, actions, key }, readAgain) {
  const boxes = actions.map((value) => checkbox(value, { name: "action", value, checked: true }));
  confirm({
    title: `Revoke the grant to ${subject}?`,
    text: `They lose this on ${what} at once, unless another rule allows it.`,
    content: fieldset("Take back", boxes),
    action: "Revoke",
    ...withDryRun(
      (values) => ({
        route: "ward/resource/revoke",
        body: { ...target, subject, key, actions: values.ticked("action") },
      }),
      async (outcome, values) => {
        const left = (await readAgain().catch(() => [])).filter((each) => each.subject === subject);
        const kept = left.length > 0 ? ` They still have a grant of ${left.map(describeGrant).join("; ")}.` : "";
        const done = `Revoked ${values.ticked("action").join(", ")} from ${subject}.`;
        return report(outcome, done, "That had been revoked already.") + kept;
      },
    ),
  });
}

/** @param {May} may @param {Resource} resource @param {Grant} shown */
export function revokeButton(may, { kind, namespace, name }, shown) {
  const resource = { kind, namespace, name };
  const readAgain = async () => (await get("ward/resource", resource)).grants;
  return (
    may({ do: "grant", ...resource, actions: shown.actions }) &&
    rowButton("Revoke", `the grant to ${shown.subject}`, () =>
      revokeDialog(resource, described(resource), shown, readAgain),
    )
  );
}

/** @param {May} may @param {PatternGrant} shown */
export function revokePatternButton(may, shown) {
  const { kind, namespace, on, as, subject } = shown;
  const readAgain = async () => {
    /** @type {PatternGrant[]} */
    const all = await get("ward/pattern-grants", { namespace, kind });
    return all.filter((each) => each.on === on && each.as === as);
  };
  const what = `every ${kind} of ${as} under ${on} in namespace ${namespace}`;
  return (
    may({ do: "revoke-pattern", kind, namespace, on, owner: as, subject }) &&
    rowButton("Revoke", `the grant to ${subject}`, () =>
      revokeDialog({ kind, namespace, on, as }, what, shown, readAgain),
    )
  );
}

/** @param {Grant} grant */
export function describeGrant({ actions, key }) {
  return actions.join(", ") + (key ? ` for the keys ${key}` : "");
}

/** @param {State} state @param {May} may @param {PatternGrant[]} grants */
export function patternGrantList(state, may, grants) {
  /** @type {ListOptions<PatternGrant>} */
  const options = {
    label: "Pattern grants",
    empty: "No grants on a pattern.",
    key: (each) => JSON.stringify([each.namespace, each.as, each.subject, each.kind, each.on, each.key]),
    columns: [
      { label: "On", value: (each) => `${each.kind}s ${each.on}` },
      { label: "Namespace", value: (each) => each.namespace },
      { label: "Owned by", value: (each) => each.as },
      { label: "Shared with", value: (each) => each.subject },
      { label: "Actions", value: describeGrant },
      { label: "", node: (each) => revokePatternButton(may, each) },
    ],
  };
  return list(state, options, grants, "patterns");
}
