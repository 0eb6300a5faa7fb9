// Building elements, and bringing those on the page up to date. Strings only ever become text, never markup.

/** @type {WeakMap<Element, Map<string, Listener>>} */
const listeners = new WeakMap();

/**
 * `h("a", { href }, "text", node, [more])`. A function becomes a listener; null and false are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  /** @type {Map<string, Listener>} */
  const given = new Map();
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      given.set(name.replace(/^on/, ""), value);
    } else if (isPresent(value)) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  listen(element, given);
  put(element, children);
  return element;
}

/** @param {Element} element @param {Map<string, Listener>} given */
function listen(element, given) {
  listeners.set(element, given);
  for (const type of given.keys()) {
    element.addEventListener(type, dispatch);
  }
}

/** @this {Element} @param {Event} event */
function dispatch(event) {
  listeners.get(this)?.get(event.type)?.(event);
}

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) {
    return child.flatMap(nodesOf);
  }
  if (!isPresent(child) || child === "") {
    return [];
  }
  return [child instanceof Node ? child : document.createTextNode(visible(String(child)))];
}

/** Replaces an element's content. @param {Element} element @param {Child[]} children */
export function put(element, ...children) {
  element.replaceChildren(...nodesOf(children));
}

/**
 * As `put`, but keeps the elements that stay, and with them the focus, the selection and how far they are scrolled.
 * Siblings are told apart by their `data-key` or `aria-label`, and otherwise by their order.
 * @param {Element} element @param {Child[]} children
 */
export function patch(element, ...children) {
  const unused = Map.groupBy([...element.childNodes], identity);
  const wanted = nodesOf(children).map((fresh) => {
    const old = unused.get(identity(fresh))?.shift();
    return old ? update(old, fresh) : fresh;
  });
  for (const node of [...unused.values()].flat()) {
    node.remove();
  }
  let place = element.firstChild;
  for (const node of wanted) {
    if (node === place) {
      place = place.nextSibling;
    } else {
      element.insertBefore(node, place);
    }
  }
}

/** @param {Node} node */
function identity(node) {
  const key = node instanceof Element && (node.getAttribute("data-key") ?? node.getAttribute("aria-label"));
  return `${node.nodeName} ${key}`;
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) {
      old.nodeValue = fresh.nodeValue;
    }
    return old;
  }
  for (const name of old.getAttributeNames().filter((name) => name !== "open" && !fresh.hasAttribute(name))) {
    old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) {
      old.setAttribute(name, value);
    }
  }
  listen(old, listeners.get(fresh) ?? new Map());
  const value = isControl(fresh) ? fresh.value : "";
  patch(old, [...fresh.childNodes]);
  // What was typed a moment ago may not have reached the address yet.
  if (isControl(old) && old !== document.activeElement && !old.form) {
    old.value = value;
  }
  return old;
}

/** @param {Element} element */
function isControl(element) {
  return element instanceof HTMLInputElement || element instanceof HTMLSelectElement;
}

/** @param {unknown} value */
export function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

/** Spells out invisible characters, with which one name could pass for another. @param {string} text */
export function visible(text) {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}
