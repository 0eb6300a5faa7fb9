// The address bar holds which page is open, and all of that page's state.

/** @param {string} page @param {Query} state */
export function address(page, state = {}) {
  const given = Object.entries(state).filter(([, value]) => value || value === 0);
  const query = String(new URLSearchParams(given.map(([key, value]) => [key, String(value)])));
  return `#/${page}${query && "?"}${query}`;
}

/** @returns {{ page: string, state: State }} */
export function here() {
  const [, page = "overview", query] = location.hash.match(/^#\/([a-z]+)(?:\?(.*))?$/) ?? [];
  return { page, state: Object.fromEntries(new URLSearchParams(query)) };
}

/** Changes the open page's state. Back leaves the page, and a return to it finds this state. @param {Query} changes */
export function setState(changes) {
  const { page, state } = here();
  history.replaceState(null, "", address(page, { ...state, ...changes }));
  window.dispatchEvent(new Event("statechange"));
}
