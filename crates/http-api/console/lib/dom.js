// Building elements. Strings only ever become text nodes or attribute values, never markup.

/** `h("a", { href }, "text", node, [more])`. A function becomes a listener; null and false are left out. */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.replace(/^on/, ""), value);
    } else if (isPresent(value)) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  put(element, children);
  return element;
}

/** Replaces an element's content. */
export function put(element, ...children) {
  const nodes = children.flat(Number.POSITIVE_INFINITY).filter(isPresent);
  element.replaceChildren(...nodes.map((child) => (child instanceof Node ? child : visible(String(child)))));
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

/** Spells out invisible characters, with which one name could pass for another. */
export function visible(text) {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

/** Text of several lines, such as a message body. */
export function block(text) {
  const lines = text.split(/\r?\n/).map((line) => line.split("\t").map(visible).join("\t"));
  return h("pre", { tabindex: 0 }, document.createTextNode(lines.join("\n")));
}

/** A link within the console: `link("orders", "queue", { namespace, name })`. */
export function link(text, page, parameters) {
  return h("a", { href: address(page, parameters) }, text);
}

export function address(page, parameters = {}) {
  const query = String(new URLSearchParams(parameters));
  return `#/${page}${query && "?"}${query}`;
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** A titled part of a page. `tools` sit beside the title. */
export function panel(title, tools, ...children) {
  const head = h("div", { class: "head" }, h("h2", {}, title), h("div", { class: "tools" }, tools));
  return h("section", { class: "panel", "aria-label": title }, head, children);
}

/** Pairs of a label and a value. Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => isPresent(value) && value !== "");
  const items = known.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value)));
  return h("dl", { class: "facts" }, items);
}

export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}
