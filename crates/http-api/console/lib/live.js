// The one loop that keeps the console true. Each round reads the situation and all of the open page's data, asks the
// broker which of the page's controls it would allow, and then draws everything from those answers.

import { here } from "./address.js";
import { get, statusOf, wouldAllow } from "./api.js";

const REFRESH_MS = 2000;
/** The situation is quick to tell, so a longer silence means that the broker hangs. */
const SITUATION_TIMEOUT_MS = 6000;
/** After a slow round the pause is this many times as long, so that open pages cannot keep a large broker busy. */
const PAUSE_FACTOR = 4;

/**
 * Without a `drawing`, what is on the page stays. `isStale` says that it may no longer be true.
 * @typedef {{ me?: Situation, drawing?: Drawing, error?: unknown, isStale?: boolean }} Round
 */

/** @typedef {{ pageOf: (name: string) => PageEntry, show: (round: Round) => void }} Frame */

/** @type {Frame | null} */
let frame = null;
let latest = 0;
let timer = 0;
/** When the page is to be read again. */
let dueAt = 0;
/** The situation's part on rights, when the page was last read. */
let rights = "";
let pending = Promise.resolve();

/** @param {Frame | null} shown null ends the loop */
export function follow(shown) {
  frame = shown;
  refresh();
}

/** Reads the page now. It resolves once the newest round is drawn. */
export async function refresh() {
  dueAt = 0;
  let awaited;
  for (pending = round(); awaited !== pending; await awaited) {
    awaited = pending;
  }
}

async function round() {
  const [mine, started, shown] = [++latest, performance.now(), frame];
  clearTimeout(timer);
  if (!shown) {
    return;
  }
  const { page, state } = here();
  const entry = shown.pageOf(page);
  /** @type {Round} */
  const result = {};
  let nextRead = dueAt;
  try {
    /** @type {Situation} */
    const me = await get("ward/situation", {}, SITUATION_TIMEOUT_MS);
    result.me = me;
    if (started >= dueAt || rights !== rightsIn(me)) {
      result.drawing = await draw(entry, { state, me, can: (ability) => me.abilities.includes(ability) });
      nextRead = started + (entry.refreshMs ?? 0);
    }
  } catch (error) {
    const status = statusOf(error) ?? 400;
    result.error = error;
    result.isStale = status === 0 || status >= 500;
    result.drawing = result.isStale ? undefined : { content: null };
    // Asking again would only fill the audit log with refusals.
    nextRead = status === 403 ? Number.POSITIVE_INFINITY : 0;
  }
  if (mine === latest) {
    [dueAt, rights] = [nextRead, result.me ? rightsIn(result.me) : rights];
    shown.show(result);
    const pause = result.isStale ? 0 : PAUSE_FACTOR * (performance.now() - started);
    timer = setTimeout(again, Math.max(REFRESH_MS, pause));
  }
}

/** @param {Situation} me */
function rightsIn({ abilities, groups, namespaces }) {
  return JSON.stringify([abilities, groups, namespaces]);
}

function again() {
  if (!document.hidden) {
    pending = round();
  }
}

/** Draws the page once to learn its questions, and again with the answers. @param {PageEntry} entry @param {Context} context */
async function draw(entry, context) {
  if (entry.needs && !entry.needs.some(context.can)) {
    return { content: `You may not see this page. It takes ${entry.needs[0]}.` };
  }
  const render = await entry.load(context);
  /** @type {Map<string, Proposal>} */
  const asked = new Map();
  // Some questions are put only after a yes to another, and some only after a no.
  for (const supposed of [true, false]) {
    render((proposal) => asked.set(JSON.stringify(proposal), proposal) && supposed);
  }
  const answers = await wouldAllow([...asked.values()]);
  const allowed = new Set([...asked.keys()].filter((_, index) => answers[index]));
  return render((proposal) => allowed.has(JSON.stringify(proposal)));
}

window.addEventListener("statechange", refresh);
document.addEventListener("visibilitychange", again);
