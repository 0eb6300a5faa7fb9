// The audit log, newest first.

import { get } from "../lib/api.js";
import { choice, field, form } from "../lib/dialog.js";
import { badge, button, h } from "../lib/dom.js";
import { count, pairs, time } from "../lib/format.js";
import { table } from "../lib/table.js";

const BATCH = 100;
const TONES = {
  change: "plain",
  refused: "bad",
  "would-refuse": "bad",
  login: "good",
  "login-refused": "bad",
  "route-suspended": "bad",
  "route-resumed": "good",
  log: "plain",
};

export function auditPage(view) {
  view.title("Audit log");
  const withNote = (main, note) => [main, note && h("small", {}, note)];
  const event = (record) =>
    withNote(badge(record.event, TONES[record.event]), record.count && `${count(record.count)} more`);
  const actor = (record) => withNote(record.actor, [record.credential, record.address].filter(Boolean).join(" from "));
  const target = ({ kind, target: name, namespace, details }) =>
    withNote([kind, name, namespace && `in ${namespace}`].filter(Boolean).join(" "), pairs(details));
  const list = table({
    label: "Audit log",
    empty: "No records match.",
    key: (record) => record.seq,
    columns: [
      { label: "Time", node: (record) => h("time", { datetime: record.time }, time(record.time)) },
      { label: "Event", node: event },
      { label: "Actor", node: actor },
      { label: "Action", text: (record) => record.action },
      { label: "Target", node: target },
      { label: "Rule", text: (record) => record.rule },
    ],
  });

  let filter = {};
  let oldest;
  const load = async (before) => {
    const records = await get("ward/audit", { ...filter, before, limit: BATCH });
    oldest = records[0]?.seq;
    list.update(records.reverse());
    older.hidden = records.length < BATCH;
    newest.hidden = before === undefined;
  };
  const older = button("Older", () => view.attempt(() => load(oldest)), { hidden: true });
  const newest = button("Newest", () => view.attempt(() => load()), { hidden: true });
  const events = [["", "any"], ...Object.keys(TONES).map((name) => [name, name])];
  const fields = [
    choice("Event", { name: "event" }, events),
    field("Actor", { name: "actor" }),
    field("Text", { name: "text" }),
  ];
  const search = form(fields, h("button", {}, "Search"), (data) => {
    filter = Object.fromEntries([...data].filter(([, value]) => value !== ""));
    return load();
  });
  const pages = h("div", { class: "tools" }, newest, older);
  return load().then(() =>
    view.show(h("div", { class: "panel" }, h("div", { class: "inline" }, search), list.element, pages)),
  );
}
