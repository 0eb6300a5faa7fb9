// The broker's set-up as a file: export and apply, and RabbitMQ's definitions.

import { call, get } from "../lib/api.js";
import { ask, inquire } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { checkbox, choice, field, folded } from "../lib/fields.js";
import { count, counted, sentence } from "../lib/format.js";
import { block, bullets, button, download, muted, panel } from "../lib/widgets.js";
import { consequences, listing, report } from "../parts/consequences.js";

/** @typedef {import("../lib/fields.js").Values} Values */

const MOST_BYTES = 64 << 20;
/** @type {Record<string, string>} */
const SIGNS = { add: "+", set: "~", remove: "-", delete: "- delete" };

/** @type {Page} */
export async function filesPage({ can }) {
  return () => ({
    content: [
      can("export") &&
        panel(
          "Users, rights and topology",
          [button("Export", exportDialog), button("Apply a file", applyDialog)],
          muted(
            "One TOML file without secrets, to keep in git. Applying it makes the broker match, all or nothing, after you have seen the changes.",
          ),
        ),
      can("import") &&
        panel(
          "RabbitMQ's definitions",
          button("Import a file", importDialog),
          muted("The JSON file that RabbitMQ exports. You see what can be carried over before anything changes."),
        ),
    ],
  });
}

/** UTF-8, or UTF-16 as Windows saves it. @param {File} file */
async function readText(file) {
  if (file.size > MOST_BYTES) {
    throw new Error(`${file.name} is larger than ${MOST_BYTES >> 20} MiB`);
  }
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`the file ${file.name} is not text in UTF-8; save it as that`);
  }
}

function exportDialog() {
  inquire({
    title: "Export",
    content: muted("The file holds the part that you may see, and no password or token."),
    action: "Download",
    answer: async () => {
      /** @type {{ toml: string, left_out: string[] }} */
      const { toml, left_out } = await get("ward/export");
      download("wardmq.toml", toml);
      return [h("p", {}, "Saved as wardmq.toml."), listing("It leaves out:", left_out)];
    },
  });
}

/** A browser knows a chosen file only by its name, so each path in the manifest goes by its last part. @param {string} toml @param {File[]} files */
async function secretsFor(toml, files) {
  const named = toml.matchAll(/(?:password|token)_file\s*=\s*(?:"([^"]*)"|'([^']*)')/g);
  const paths = [...new Set([...named].map(([, quoted, literal]) => quoted?.replaceAll("\\\\", "\\") ?? literal))];
  const entries = files.map(async (file) => {
    const [path, other] = paths.filter((each) => each.split(/[\\/]/).at(-1) === file.name);
    if (!path || other) {
      throw new Error(`the file names ${other ? "several secrets" : "no secret"} called ${file.name}`);
    }
    return [path, await readText(file)];
  });
  return Object.fromEntries(await Promise.all(entries));
}

function applyDialog() {
  /**
   * @param {Values} values @param {boolean} dry_run
   * @returns {Promise<Outcome & { changes: { op: string, target: string, detail: string | null }[], kept: string[] }>}
   */
  const run = async (values, dry_run) => {
    const toml = await readText(values.files("file")[0]);
    const options = {
      prune: values.flag("prune"),
      delete_messages: values.flag("messages"),
      keep_old_seconds: values.number("keep"),
    };
    return call("POST", "ward/apply", {
      toml,
      secrets: await secretsFor(toml, values.files("secrets")),
      ...options,
      dry_run,
    });
  };
  ask({
    title: "Apply a file",
    content: [
      field("File", { name: "file", type: "file", required: true }),
      checkbox("Prune", { name: "prune" }, "also delete what the file leaves out"),
      checkbox("Delete messages", { name: "messages" }, "let pruning delete queues that are not empty"),
      folded(
        "Passwords and tokens",
        field(
          "Secrets",
          { name: "secrets", type: "file", multiple: true },
          "The files that its password_file and token_file name.",
        ),
        choice("Keep replaced ones for", "keep", [
          ["", "no time"],
          [3600, "1 hour"],
          [86_400, "24 hours"],
        ]),
      ),
    ],
    action: "Apply",
    preview: async (values) => {
      const outcome = await run(values, true);
      const lines = outcome.changes.map(
        ({ op, target, detail }) => `${SIGNS[op]} ${target}${detail ? `: ${detail}` : ""}`,
      );
      const notes = bullets((outcome.notes ?? []).map(sentence));
      return (
        lines.length > 0 && [
          block(lines.join("\n")),
          listing("Not in the file, and kept:", outcome.kept),
          consequences(outcome),
          notes,
        ]
      );
    },
    submit: async (values) => {
      const outcome = await run(values, false);
      const made = outcome.changes.length;
      return report(
        { ...outcome, changed: made > 0 },
        `Applied ${counted(made, "change")}.`,
        "The broker matches the file already.",
      );
    },
  });
}

function importDialog() {
  /**
   * @param {Values} values @param {boolean} dry_run
   * @returns {Promise<{ imported: Record<string, { new: number, existing: number }>, not_carried: { what: string, reason: string }[], notes: string[] }>}
   */
  const run = async (values, dry_run) =>
    call("POST", "ward/import", {
      definitions: await readText(values.files("file")[0]),
      namespace: values.optional("namespace"),
      dry_run,
    });
  ask({
    title: "Import RabbitMQ's definitions",
    content: [
      field("File", { name: "file", type: "file", required: true }),
      field(
        "Into namespace",
        { name: "namespace" },
        "Only for the export of one virtual host. Empty is the name that it had.",
      ),
    ],
    action: "Import",
    preview: async (values) => {
      const { imported, not_carried, notes } = await run(values, true);
      const counts = Object.entries(imported).map(
        ([kind, each]) => `${kind.replace("_", " ")}: ${count(each.new)} new, ${count(each.existing)} existing`,
      );
      const omissions = not_carried.map(({ what, reason }) => `${what}: ${reason}`);
      return [
        listing("It imports:", counts),
        omissions.length > 0 && [h("strong", {}, "Not carried over:"), bullets(omissions)],
        bullets(notes.map(sentence)),
      ];
    },
    submit: async (values) => {
      const left = (await run(values, false)).not_carried.length;
      return `Imported ${values.files("file")[0].name}.${left > 0 ? ` ${counted(left, "entry was", "entries were")} not carried over.` : ""}`;
    },
  });
}
