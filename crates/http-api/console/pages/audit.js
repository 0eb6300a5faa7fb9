// The audit log, newest first.

import { setState } from "../lib/address.js";
import { get } from "../lib/api.js";
import { inquire } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { field, row } from "../lib/fields.js";
import { count, counted, pairs, sentence, time } from "../lib/format.js";
import { refresh } from "../lib/live.js";
import { searchBox, stateChoice, table } from "../lib/table.js";
import { badge, block, bullets, button, card, muted, withNote } from "../lib/widgets.js";

const BATCH = 100;
/** @type {Record<string, "plain" | "good" | "warn" | "bad">} */
const TONES = {
  change: "plain",
  refused: "bad",
  "would-refuse": "warn",
  login: "good",
  "login-refused": "bad",
  "route-suspended": "bad",
  "route-resumed": "good",
  log: "plain",
};

/** @type {Column<AuditRecord>[]} */
const COLUMNS = [
  { label: "Time", node: (record) => h("time", { datetime: record.time }, time(record.time)) },
  {
    label: "Event",
    node: (record) => withNote(badge(record.event, TONES[record.event]), record.count && `${count(record.count)} more`),
  },
  {
    label: "Actor",
    node: (record) => withNote(record.actor, [record.credential, record.address].filter(Boolean).join(" from ")),
  },
  { label: "Action", node: (record) => withNote(record.action, record.rule) },
  {
    label: "Target",
    node: ({ kind, target, namespace, details }) =>
      withNote([kind, target, namespace && `in ${namespace}`].filter(Boolean).join(" "), pairs(details)),
  },
];

/** Midnight in the browser's zone. @param {string | undefined} date @param {number} daysLater */
function midnight(date, daysLater) {
  const start = new Date(`${date}T00:00`);
  start.setDate(start.getDate() + daysLater);
  return start.getTime() >= 0 && start.getFullYear() < 10_000 && start.toISOString();
}

/** @type {Page} */
export async function auditPage({ state }) {
  const actor = state.actor?.trim().replace(/^user:/, "");
  const text = [state.text?.trim(), actor && `actor:${actor}`].filter(Boolean).join(" ");
  const [since, until] = [midnight(state.since, 0), midnight(state.until, 1)];
  /** @type {AuditRecord[]} */
  const records = await get("ward/audit", {
    event: state.event,
    text,
    since,
    until,
    before: state.before,
    limit: BATCH,
  });
  /** @param {string} label @param {string} key */
  const search = (label, key) =>
    searchBox(label, state[key] ?? "", (value) => setState({ [key]: value, before: null }));
  /** @param {string} label @param {string} key */
  const date = (label, key) => {
    /** @param {{ target: HTMLInputElement }} event */
    const onchange = ({ target }) => setState({ [key]: target.value, before: null });
    return h("label", {}, `${label} `, h("input", { type: "date", value: state[key], onchange }));
  };
  const options = {
    label: "Audit log",
    columns: COLUMNS,
    empty: "No records match.",
    key: (/** @type {AuditRecord} */ record) => String(record.seq),
  };
  return () => ({
    tools: [button("Verify", verifyDialog), button("Suggest rights", suggestDialog), button("Refresh", refresh)],
    content: card(
      h(
        "div",
        { class: "filters" },
        search("Search for words", "text"),
        search("Actor", "actor"),
        stateChoice(state, "Event", "event", [["", "Any event"], ...Object.keys(TONES)]),
        date("From", "since"),
        date("To", "until"),
      ),
      table(options, records.toReversed()),
      h(
        "div",
        { class: "tools" },
        state.before && button("Newest", () => setState({ before: null })),
        records.length === BATCH && button("Older", () => setState({ before: records[0].seq })),
      ),
    ),
  });
}

function verifyDialog() {
  inquire({
    title: "Verify the audit log",
    content: muted("Each record holds the hash of the one before it. This reads all of them."),
    action: "Verify",
    answer: async () => {
      /** @type {{ records: number, hash: string | null, damaged_rotations: number, problems: { file: string, line: number, problem: string }[] }} */
      const { records, hash, problems, damaged_rotations: damaged } = await get("ward/audit/verify");
      return [
        h(
          "p",
          {},
          problems.length > 0 ? badge("broken", "bad") : badge("whole", "good"),
          ` ${counted(records, "record")}`,
        ),
        bullets(problems.map(({ file, line, problem }) => `${file}, line ${line}: ${problem}`)),
        damaged > 0 && h("p", {}, `${counted(damaged, "rotation")} found older records altered or incomplete.`),
        hash && h("p", {}, "The last hash is ", h("code", {}, hash)),
      ];
    },
  });
}

function suggestDialog() {
  inquire({
    title: "Suggest rights",
    content: [
      muted("The commands that would allow what audit mode has let through. Nothing is changed."),
      row(
        field("User", { name: "actor" }),
        field("Namespace", { name: "namespace" }),
        field("Since", { name: "since", placeholder: "7d" }),
      ),
    ],
    action: "Suggest",
    answer: async (values) => {
      const seen = {
        actor: values.name("actor", "user"),
        namespace: values.text("namespace"),
        since: values.text("since"),
      };
      /** @type {{ commands: string[], notes: string[] }} */
      const { commands, notes } = await get("ward/audit/suggest", seen);
      return [
        commands.length > 0 ? block(commands.join("\n")) : h("p", {}, "Nothing is missing."),
        bullets(notes.map(sentence)),
      ];
    },
  });
}
