// The small pieces that pages are made of.

import { address } from "./address.js";
import { h, isPresent, visible } from "./dom.js";
import { time, timeAgo } from "./format.js";

/** Text of several lines, such as a message body. @param {string} text */
export function block(text) {
  const lines = text.split(/\r?\n/).map((line) => line.split("\t").map(visible).join("\t"));
  return h("pre", { tabindex: 0 }, document.createTextNode(lines.join("\n")));
}

/** A link within the console. @param {Child} text @param {string} page @param {Query} [state] */
export function link(text, page, state) {
  return h("a", { href: address(page, state) }, text);
}

/** Puts quotes around a text that begins or ends with a space or an invisible character. @param {string} text */
export function delimited(text) {
  return /^[\s\p{Cf}]|[\s\p{Cf}]$/u.test(text) ? `"${text}"` : text;
}

/** @param {Resource} resource */
export function resourceLink({ kind, namespace, name }) {
  return name ? link(delimited(name), kind, { namespace, name }) : "(default)";
}

/** @param {string} label @param {Listener} onclick @param {Attributes} attributes */
export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", "data-key": label, onclick, ...attributes }, label);
}

/** The main thing to do on a page. @param {string} label @param {Listener} onclick */
export function primary(label, onclick) {
  return button(label, onclick, { class: "primary" });
}

/** A button in a table, whose name says which row it is about. @param {string} label @param {string} what @param {Listener} onclick */
export function rowButton(label, what, onclick) {
  return button(label, onclick, { "aria-label": `${label} ${what}` });
}

/** A titled part of a page. `tools` sit beside the title. @param {string} title @param {Child} tools @param {Child[]} children */
export function panel(title, tools, ...children) {
  const head = h("div", { class: "head" }, h("h2", {}, title), h("div", { class: "tools" }, tools));
  return h("section", { class: "panel", "aria-label": title }, head, children);
}

/** A part without a title. @param {Child[]} children */
export function card(...children) {
  return h("div", { class: "panel" }, children);
}

/** Pairs of a label and a value. Those without a value are left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => isPresent(value) && value !== "");
  const items = known.map(([label, value]) => h("div", { "data-key": label }, h("dt", {}, label), h("dd", {}, value)));
  return h("dl", { class: "facts" }, items);
}

/** Large figures side by side. @param {({ label: string, figure: string, href?: string | false, tone?: string } | false)[]} figures */
export function tiles(figures) {
  const items = figures.map(
    (each) =>
      each &&
      h(
        each.href ? "a" : "div",
        { class: "panel tile", href: each.href, "data-key": each.label },
        h("span", {}, each.label),
        " ",
        h("strong", { class: each.tone }, each.figure),
      ),
  );
  return h("div", { class: "tiles" }, items);
}

/** @param {string} text @param {"plain" | "good" | "warn" | "bad"} tone */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/** @param {Child[]} children */
export function muted(...children) {
  return h("p", { class: "muted" }, children);
}

/** A smaller second line. @param {Child} main @param {Child} note @returns {Child} */
export function withNote(main, note) {
  return [main, note && h("small", {}, note)];
}

/** @param {Child[]} items @returns {Child} */
export function commaSeparated(items) {
  return items.map((item, index) => [index > 0 && ", ", item]);
}

/** @param {Child[]} items */
export function bullets(items) {
  const lines = items.map((item) => h("li", {}, item));
  return lines.length > 0 && h("ul", {}, lines);
}

/** How long ago, with the exact time at hand. @param {string | number | null} moment */
export function when(moment, otherwise = "") {
  return moment ? h("time", { title: time(moment) }, timeAgo(moment)) : otherwise;
}

/** Links to the pages that belong together. @param {string} current @param {([string, string] | false)[]} pages labels and addresses */
export function tabs(current, pages) {
  const links = pages.map(
    (tab) => tab && h("a", { href: tab[1], "aria-current": tab[0] === current && "page" }, tab[0]),
  );
  return h("div", { class: "tabs" }, links);
}

/** Hands the browser a file to save. @param {string} name @param {BlobPart} content */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
