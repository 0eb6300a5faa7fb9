// Lists that sort, filter and page, with their state in the address.

import { setState } from "./address.js";
import { get, statusOf } from "./api.js";
import { h } from "./dom.js";
import { select } from "./fields.js";
import { count } from "./format.js";
import { button, delimited, muted } from "./widgets.js";

const PAGE_SIZE = 50;
/** A list that shares its page with others has smaller pages, and no filter while it is short. */
const PART_SIZE = 15;
const TYPING_PAUSE_MS = 200;
const COLLATOR = new Intl.Collator(undefined, { numeric: true });

/** @typedef {{ sort: string, descending: boolean, choose: (sort: string, numeric: boolean) => void }} Order */

/** One list's part of the address. @param {State} state @param {string} prefix */
function settings(state, prefix) {
  /** @param {Query} changes */
  const set = (changes) =>
    setState(Object.fromEntries(Object.entries(changes).map(([key, value]) => [prefix + key, value])));
  const order = state[`${prefix}sort`] ?? "";
  const [sort, descending] = [order.replace(/^-/, ""), order.startsWith("-")];
  return {
    set,
    sort,
    descending,
    filter: state[`${prefix}filter`] ?? "",
    page: Math.max(1, Math.floor(Number(state[`${prefix}page`])) || 1),
    /** @param {string} by @param {boolean} numeric */
    choose: (by, numeric) => set({ sort: (by === sort ? !descending : numeric) ? `-${by}` : by, page: null }),
  };
}

/** @template Row @param {Column<Row>} column */
function sortName(column) {
  return column.field ?? column.label.toLowerCase();
}

/**
 * The rows as they are. With an `order`, the columns that pass `sorts` can be sorted by.
 * @template Row @param {ListOptions<Row>} options @param {Row[]} rows @param {Order} [order]
 * @param {(column: Column<Row>) => unknown} sorts
 */
export function table({ label, columns, key, empty }, rows, order, sorts = (column) => column.value) {
  if (rows.length === 0) {
    return muted(empty);
  }
  const shown = columns.filter((column) => column !== false);
  const headings = shown.map((column) => {
    const [name, numeric] = [sortName(column), Boolean(column.numeric)];
    const direction = order?.sort === name && (order.descending ? "descending" : "ascending");
    const title = order && sorts(column) ? button(column.label, () => order.choose(name, numeric)) : column.label;
    return h("th", { scope: "col", class: numeric && "number", "aria-sort": direction }, title);
  });
  /** @param {Row} row @param {Column<Row>} column */
  const cell = (row, column) => {
    const value = column.value?.(row) ?? "";
    const content = column.node ? column.node(row) : typeof value === "number" ? count(value) : delimited(value);
    return h(
      "td",
      { class: column.numeric ? "number" : !column.label && "actions", "data-label": column.label },
      content,
    );
  };
  const lines = rows.map((row) =>
    h(
      "tr",
      { "data-key": key(row) },
      shown.map((column) => cell(row, column)),
    ),
  );
  const grid = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, lines));
  return h("div", { class: "scroller" }, grid);
}

let typing = 0;

/** Unless it `isEager`, it waits for Enter. @param {string} label @param {string} value @param {(text: string) => void} apply */
export function searchBox(label, value, apply, isEager = true) {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && apply(target.value), TYPING_PAUSE_MS);
  };
  /** @param {{ target: HTMLInputElement }} event */
  const onchange = ({ target }) => {
    clearTimeout(typing);
    if (target.isConnected && target.value !== value) {
      apply(target.value);
    }
  };
  return h("input", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    value,
    oninput: isEager && oninput,
    onchange,
  });
}

/** A choice that is kept in the address. @param {State} state @param {string} label @param {string} key @param {import("./fields.js").Options} options */
export function stateChoice(state, label, key, options) {
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => setState({ [key]: target.value, page: null, before: null });
  return select({ "aria-label": label, onchange }, options, state[key]);
}

/** Narrows a list to one namespace, if there are several. @param {Context} context */
export function namespaceChoice({ state, me }) {
  const names = [...new Set([...me.namespaces, state.namespace ?? me.namespaces[0]])];
  return names.length > 1 && stateChoice(state, "Namespace", "namespace", [["", "All namespaces"], ...names]);
}

/**
 * @template Row @param {ListOptions<Row>} options @param {ReturnType<typeof settings>} now @param {Paged<Row>} found
 * @param {{ size: number, isPlain?: boolean, sorts?: (column: Column<Row>) => unknown }} look
 */
function framed(options, now, { items, filtered_count: total, page }, { size, isPlain, sorts }) {
  const empty = now.filter.trim() ? `Nothing matches "${now.filter.trim()}".` : options.empty;
  const first = (page - 1) * size;
  const pages = total > size && [
    button("Previous", () => now.set({ page: page - 1 }), { disabled: page === 1 }),
    button("Next", () => now.set({ page: page + 1 }), { disabled: first + size >= total }),
  ];
  const range = pages
    ? `${count(first + 1)}–${count(first + items.length)} of ${count(total)}`
    : `${count(total)} in all`;
  const label = options.placeholder ?? `Filter ${options.label.toLowerCase()}`;
  const filter = searchBox(label, now.filter, (text) => now.set({ filter: text, page: null }));
  const bar = h(
    "div",
    { class: "head", "data-key": "bar" },
    h("div", { class: "filters" }, filter, options.controls),
    h("div", { class: "tools muted" }, h("span", {}, range), pages),
  );
  return [!isPlain && bar, table({ ...options, empty }, items, now, sorts)];
}

/**
 * A list that the browser has in full. One of several on a page needs an `id`.
 * @template Row @param {State} state @param {ListOptions<Row>} options @param {Row[]} rows
 */
export function list(state, options, rows, id = "") {
  const now = settings(state, id && `${id}.`);
  const columns = options.columns.filter((column) => column !== false);
  const words = now.filter.toLowerCase().split(/\s+/).filter(Boolean);
  const matching = rows.filter((row) => {
    const texts = words.length > 0 ? columns.map((column) => column.value?.(row)) : [];
    return words.every((word) => texts.join(" ").toLowerCase().includes(word));
  });
  const value = columns.find((column) => sortName(column) === now.sort)?.value;
  if (value) {
    matching.sort((a, b) => (now.descending ? -1 : 1) * compare(value(a) ?? "", value(b) ?? ""));
  }
  const size = id ? PART_SIZE : PAGE_SIZE;
  const page = Math.min(now.page, Math.max(1, Math.ceil(matching.length / size)));
  const found = { items: matching.slice((page - 1) * size, page * size), filtered_count: matching.length, page };
  return framed(options, now, found, { size, isPlain: id !== "" && rows.length <= size && !now.filter });
}

/** @param {string | number} a @param {string | number} b */
function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : COLLATOR.compare(String(a), String(b));
}

/** Reads one page of a list that the broker sorts, filters and pages. @param {string} route @param {State} state @param {Query} more */
export async function getPage(route, state, more = {}, filterKey = "name") {
  const { filter, sort, descending, page } = settings(state, "");
  const query = { ...more, [filterKey]: filter.trim(), sort, sort_reverse: descending, page_size: PAGE_SIZE };
  try {
    return await get(route, { ...query, page });
  } catch (error) {
    // The list has shrunk, and no longer has this page.
    if (page > 1 && statusOf(error) === 400) {
      return get(route, { ...query, page: 1 });
    }
    throw error;
  }
}

/** Shows what `getPage` has read. @template Row @param {State} state @param {ListOptions<Row>} options @param {Paged<Row>} found */
export function pagedList(state, options, found) {
  return framed(options, settings(state, ""), found, { size: PAGE_SIZE, sorts: (column) => column.field });
}
