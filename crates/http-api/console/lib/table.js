// Tables that refresh in place, so that focus and selection survive live updates.

import { get } from "./api.js";
import { button, h, put } from "./dom.js";
import { count } from "./format.js";

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 200;

/** Puts quotes around a text that begins or ends with a space or an invisible character. */
function delimited(text) {
  return typeof text === "string" && /^[\s\p{Cf}]|[\s\p{Cf}]$/u.test(text) ? `"${text}"` : text;
}

/**
 * A column is `{ label, text(row), node(row), numeric }`. A cell shows `node` if there is one, and is made anew only
 * when its `text` changes. `key(row)` tells rows apart.
 */
export function table({ label, columns, key, empty }) {
  const body = h("tbody");
  const headings = columns.map((column) => h("th", { scope: "col", class: column.numeric && "number" }, column.label));
  const grid = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, headings)), body);
  const scroller = h("div", { class: "scroller", hidden: true }, grid);
  const nothing = h("p", { class: "empty" }, "Loading…");
  let shown = new Map();

  function newRow() {
    const cells = columns.map((column) => h("td", { class: column.numeric && "number" }));
    return { element: h("tr", {}, cells), cells, texts: [] };
  }

  function update(rows) {
    const next = new Map();
    for (const row of rows) {
      let id = key ? key(row) : JSON.stringify(row);
      while (next.has(id)) {
        id += "+";
      }
      const line = shown.get(id) ?? newRow();
      columns.forEach((column, index) => {
        const text = column.text?.(row) ?? "";
        if (line.texts[index] !== text) {
          line.texts[index] = text;
          put(line.cells[index], column.node ? column.node(row) : delimited(text));
        }
      });
      next.set(id, line);
    }
    for (const [id, line] of shown) {
      if (!next.has(id)) {
        line.element.remove();
      }
    }
    let place = body.firstChild;
    for (const { element } of next.values()) {
      if (element === place) {
        place = place.nextSibling;
      } else {
        body.insertBefore(element, place);
      }
    }
    shown = next;
    scroller.hidden = rows.length === 0;
    nothing.hidden = rows.length > 0;
    put(nothing, empty);
  }

  return { element: h("div", {}, scroller, nothing), update };
}

/** A table that is filled once. */
export function filled(options, rows) {
  const made = table(options);
  made.update(rows);
  return made.element;
}

/** A table with a filter and pages. `load(page, filter)` gives `{ items, filtered_count }`. */
export function pagedTable(view, options, load) {
  const list = table(options);
  const position = h("span");
  let page = 1;
  let latest = 0;
  let pause;

  const turnTo = (wanted) => {
    page = wanted;
    view.attempt(refresh);
  };
  const oninput = () => {
    clearTimeout(pause);
    pause = setTimeout(() => turnTo(1), TYPING_PAUSE_MS);
  };
  const filter = h("input", { type: "search", "aria-label": "Filter by name", placeholder: "Filter by name", oninput });
  const previous = button("Previous", () => turnTo(page - 1), { hidden: true });
  const next = button("Next", () => turnTo(page + 1), { hidden: true });

  async function refresh() {
    const request = ++latest;
    const { items, filtered_count: total } = await load(page, filter.value);
    if (request !== latest) {
      return;
    }
    const pages = Math.max(1, Math.ceil(total / PAGE_SIZE));
    if (page > pages) {
      page = 1;
      return refresh();
    }
    list.update(items);
    put(position, pages > 1 ? `${count(total)} in all, page ${page} of ${pages}` : `${count(total)} in all`);
    previous.hidden = next.hidden = pages === 1;
    previous.disabled = page === 1;
    next.disabled = page === pages;
  }

  const bar = h("div", { class: "head" }, filter, h("div", { class: "tools muted" }, position, previous, next));
  return { element: h("div", { class: "panel" }, bar, list.element), refresh };
}

/** For `pagedTable`, on a route that pages. */
export function pagesOf(route) {
  return async (page, name) => {
    try {
      return await get(route, { page, page_size: PAGE_SIZE, name });
    } catch (error) {
      // The list has shrunk, and no longer has this page.
      if (page > 1 && error.status === 400) {
        return { items: [], filtered_count: 0 };
      }
      throw error;
    }
  };
}

/** For `pagedTable`, on a route that gives the whole list. */
export function slicesOf(route, nameOf) {
  return async (page, filter) => {
    const matching = (await get(route)).filter((item) => nameOf(item).toLowerCase().includes(filter.toLowerCase()));
    return { items: matching.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE), filtered_count: matching.length };
  };
}
