// The fields of forms, and reading what was typed into them.

import { parseExactly } from "./api.js";
import { h } from "./dom.js";

const PLAIN = { autocomplete: "off", autocapitalize: "none", spellcheck: "false" };
const SUBJECT_HELP = "A user's name, group:NAME, or REALM/NAME for an outside user.";
const PAIRS_HELP = "One KEY=VALUE on each line. A value is JSON if it reads as JSON, and text otherwise.";
let fieldCount = 0;

/** @param {string} label @param {HTMLElement} control @param {string} [help] */
function labelled(label, control, help) {
  control.id = `field-${++fieldCount}`;
  if (help) {
    control.setAttribute("aria-describedby", `${control.id}-help`);
  }
  const note = help && h("small", { id: `${control.id}-help` }, help);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, note);
}

/** @param {string} label @param {Attributes} attributes @param {string} [help] */
export function field(label, attributes, help) {
  return labelled(label, h("input", { ...PLAIN, ...attributes }), help);
}

/** @param {string} label @param {string} name @param {string} [value] */
export function subjectField(label, name, value) {
  return field(label, { name, value, required: true }, SUBJECT_HELP);
}

/** @param {string} label @param {string} name @param {number | null} [value] @param {string} [help] */
export function numberField(label, name, value, help) {
  return field(label, { name, value, type: "number", min: 0, step: 1 }, help);
}

/** @param {string} label @param {Attributes} attributes @param {string} [help] */
export function textArea(label, attributes, help, text = "") {
  return labelled(label, h("textarea", { ...PLAIN, rows: 3, ...attributes }, document.createTextNode(text)), help);
}

/** For arguments, headers and the like. @param {string} label @param {string} name @param {Table} table */
export function pairsField(label, name, table = {}, placeholder = "") {
  const lines = Object.entries(table).map(([key, value]) => `${key}=${JSON.stringify(value)}`);
  return textArea(label, { name, placeholder, rows: Math.max(2, lines.length + 1) }, PAIRS_HELP, lines.join("\n"));
}

/** @typedef {(string | [string | number, string])[]} Options values, or pairs of a value and its text */

/** @param {Attributes} attributes @param {Options} options @param {string} [chosen] */
export function select(attributes, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const items = pairs.map(([value, text]) => h("option", { value, selected: String(value) === chosen }, text));
  return h("select", attributes, items);
}

/** @param {string} label @param {string} name @param {Options} options @param {string} [chosen] @param {string} [help] */
export function choice(label, name, options, chosen, help) {
  return labelled(label, select({ name }, options, chosen), help);
}

/** One of those that the person can open. @param {Context} context @param {string[]} more */
export function namespaceField({ me, state }, more = []) {
  return choice("Namespace", "namespace", [...me.namespaces, ...more], state.namespace ?? "/");
}

/** @param {string} label @param {Attributes} attributes @param {string} [meaning] */
export function checkbox(label, attributes, meaning) {
  const box = h("input", { type: "checkbox", ...attributes });
  return h("label", { class: "check" }, box, h("span", {}, label), meaning && h("small", {}, meaning));
}

/** @param {string} legend @param {Child[]} children */
export function fieldset(legend, ...children) {
  return h("fieldset", {}, h("legend", {}, legend), children);
}

/** Fields side by side. @param {Child[]} children */
export function row(...children) {
  return h("div", { class: "row" }, children);
}

/** Fields that most people leave alone. @param {string} summary @param {Child[]} children */
export function folded(summary, ...children) {
  return h("details", {}, h("summary", {}, summary), h("div", { class: "stack" }, children));
}

/** What a form holds. */
export class Values {
  /** @param {HTMLFormElement} form */
  constructor(form) {
    this.data = new FormData(form);
  }

  /** As typed, for passwords, keys and bodies. @param {string} name */
  exact(name) {
    return String(this.data.get(name) ?? "");
  }

  /** @param {string} name */
  text(name) {
    return this.exact(name).trim();
  }

  /** @param {string} name */
  optional(name) {
    return this.text(name) || null;
  }

  /** @param {string} name */
  number(name) {
    return this.text(name) ? Number(this.text(name)) : null;
  }

  /** In bytes, from a whole number with or without a unit. @param {string} name */
  size(name) {
    const text = this.text(name);
    const [, digits, prefix, binary] = text.match(/^(\d+)\s*(?:([KMGT])(i?)B|B)?$/i) ?? [];
    if (text && !digits) {
      throw new Error(`"${text}" is not a size such as 500 MB or 10 GiB`);
    }
    const power = prefix ? "KMGT".indexOf(prefix.toUpperCase()) + 1 : 0;
    return text ? Number(digits) * (binary ? 1024 : 1000) ** power : null;
  }

  /** @param {string} name */
  flag(name) {
    return this.data.has(name);
  }

  /** The boxes of that name that are ticked, of which there must be one. @param {string} name */
  ticked(name) {
    if (!this.data.has(name)) {
      throw new Error(`choose at least one ${name}`);
    }
    return this.data.getAll(name).map(String);
  }

  /** @param {string} name */
  list(name, separator = /[,\n]/) {
    const items = this.text(name).split(separator);
    return items.map((item) => item.trim()).filter(Boolean);
  }

  /** Names of one kind, with or without `user:` or `group:` in front. @param {string} name @param {"user" | "group"} kind */
  names(name, kind) {
    return this.list(name).map((text) => bareName(text, kind));
  }

  /** @param {string} name @param {"user" | "group"} kind */
  name(name, kind) {
    return bareName(this.text(name), kind);
  }

  /** @param {string} name @returns {Table} */
  pairs(name) {
    const entries = this.list(name, /\n/).map((line) => {
      const [, key, value] = line.match(/^([^=]+?)\s*=\s*(.*)$/) ?? [];
      if (!key) {
        throw new Error(`"${line}" is not KEY=VALUE`);
      }
      try {
        return [key, parseExactly(value)];
      } catch {
        return [key, value];
      }
    });
    return Object.fromEntries(entries);
  }

  /** @param {string} name */
  files(name) {
    return this.data.getAll(name).flatMap((file) => (file instanceof File && file.name ? [file] : []));
  }
}

/** @param {string} text @param {"user" | "group"} kind */
function bareName(text, kind) {
  const [, given = kind, name] = text.match(/^(?:(user|group):)?(.*)$/s) ?? [];
  if (given !== kind) {
    throw new Error(`${text} is a ${given}, and this takes a ${kind}`);
  }
  return name;
}

/** Without the entries that were left empty. @param {Table} table */
export function filledIn(table) {
  return Object.fromEntries(Object.entries(table).filter(([, value]) => value !== null && value !== ""));
}
