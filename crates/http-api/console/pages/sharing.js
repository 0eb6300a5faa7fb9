// All that is shared in one namespace, and what works on patterns: grants and transfers.

import { call, get } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { choice, field, subjectField } from "../lib/fields.js";
import { counted } from "../lib/format.js";
import { list, stateChoice } from "../lib/table.js";
import { button, muted, panel, resourceLink, withNote } from "../lib/widgets.js";
import { consequences, listing, report } from "../parts/consequences.js";
import {
  ACTIONS,
  actionBoxes,
  describeGrant,
  grant,
  keysField,
  patternGrantList,
  revokeButton,
} from "../parts/grants.js";

/** @type {Page} */
export async function sharingPage(context) {
  const { state, me, can } = context;
  const namespace = state.namespace ?? me.namespaces[0] ?? "/";
  /** @type {[Shared[], PatternGrant[]]} */
  const [shared, patterns] = await Promise.all([
    get("ward/resources", { namespace, shared: true }),
    get("ward/pattern-grants", { namespace }),
  ]);
  const grants = shared.flatMap((resource) => resource.grants.map((each) => ({ ...each, resource })));
  return (may) => {
    /** @type {ListOptions<Grant & { resource: Shared }>} */
    const options = {
      label: "Grants",
      empty: "Nothing that you may see is shared. A queue or an exchange is shared on its own page.",
      key: ({ resource, subject, key }) => JSON.stringify([resource.kind, resource.name, subject, key]),
      columns: [
        {
          label: "On",
          value: ({ resource }) => resource.name,
          node: ({ resource }) => withNote(resourceLink(resource), resource.kind),
        },
        { label: "Owned by", value: ({ resource }) => resource.owner },
        { label: "Shared with", value: (each) => each.subject },
        { label: "Actions", value: describeGrant },
        { label: "", node: (each) => revokeButton(may, each.resource, each) },
      ],
    };
    const giving = [
      button("Share queues", () => patternDialog(context, namespace, "queue")),
      button("Share exchanges", () => patternDialog(context, namespace, "exchange")),
    ];
    return {
      tools: [
        me.namespaces.length > 1 && stateChoice(state, "Namespace", "namespace", me.namespaces),
        can("share") && button("Transfer by pattern", () => transferDialog(namespace)),
      ],
      content: [
        panel(
          "Grants on patterns",
          can("share") && giving,
          muted("Each covers what one owner owns under a pattern, now or later."),
          patternGrantList(state, may, patterns),
        ),
        panel("Grants on single queues and exchanges", null, list(state, options, grants, "grants")),
      ],
    };
  };
}

function patternField() {
  return field(
    "Pattern",
    { name: "on", required: true },
    "A glob such as payments.in.*, or re: and a regular expression.",
  );
}

/** @param {Context} context @param {string} namespace @param {Kind} kind */
function patternDialog({ me, can }, namespace, kind) {
  const owners = [...me.groups.filter((group) => group !== "apps").map((group) => `group:${group}`), `user:${me.name}`];
  ask({
    title: `Share ${kind}s in namespace ${namespace}`,
    content: [
      patternField(),
      can(`${kind}s:grant`) ? subjectField("Owned by", "as") : choice("Owned by", "as", owners),
      subjectField("With", "subject"),
      actionBoxes(kind, Object.keys(ACTIONS[kind])),
      kind === "exchange" && keysField(),
    ],
    action: "Share",
    submit: async (values) => {
      const [on, subject] = [values.text("on"), values.text("subject")];
      return report(
        await grant({ namespace, kind, on, as: values.text("as") }, values),
        `Shared ${on} with ${subject}.`,
        `${subject} had that already.`,
      );
    },
  });
}

/** @param {string} namespace */
function transferDialog(namespace) {
  /**
   * @param {import("../lib/fields.js").Values} values @param {boolean} isDry
   * @returns {Promise<Outcome & { count: number, resources: { kind: string, name: string, was: string }[] }>}
   */
  const run = (values, isDry) =>
    call("POST", `ward/resources/transfer?dry_run=${isDry}`, {
      namespace,
      kind: values.optional("kind"),
      on: values.text("on"),
      subject: values.text("subject"),
    });
  ask({
    title: `Transfer by pattern in namespace ${namespace}`,
    content: [
      h("p", {}, "Everything that matches and that you may see changes hands, or nothing does."),
      patternField(),
      choice("Of", "kind", [
        ["", "queues and exchanges"],
        ["queue", "queues"],
        ["exchange", "exchanges"],
      ]),
      subjectField("New owner", "subject"),
    ],
    action: "Transfer",
    preview: async (values) => {
      const outcome = await run(values, true);
      const lines = outcome.resources.map(({ kind, name, was }) => `${kind} ${name}, from ${was}`);
      return (
        outcome.count > 0 && [
          listing("These change hands:", lines, outcome.count - lines.length),
          consequences(outcome),
        ]
      );
    },
    submit: async (values) => {
      const outcome = await run(values, false);
      const done = `Transferred ${counted(outcome.count, "queue or exchange", "queues and exchanges")} to ${values.text("subject")}.`;
      return report(outcome, done, "Nothing that you may see matches and has another owner.");
    },
  });
}
