// Calls to the broker. A session is a cookie that scripts cannot read, plus a proof that only this origin can.

const PROOF = "wardmq.proof";
const READ_TIMEOUT_MS = 30_000;
const CHANGE_TIMEOUT_MS = 120_000;
const MOST_PROPOSALS = 500;

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {unknown} error */
export function statusOf(error) {
  return error instanceof ApiError ? error.status : undefined;
}

/** Fires `ended` when the broker no longer accepts the session. */
export const session = new EventTarget();

/** A path with names in it: path`queues/${namespace}/${name}`. @param {TemplateStringsArray} fixed @param {string[]} names */
export function path(fixed, ...names) {
  // A browser resolves these even when they are encoded, and would call another route.
  const odd = names.find((name) => ["", ".", ".."].includes(name));
  if (odd !== undefined) {
    throw new ApiError(400, `"${odd}" cannot be part of a URL; use the command line or an AMQP client for it`);
  }
  return String.raw({ raw: fixed }, ...names.map(encodeURIComponent));
}

/** Parameters without a value are left out. @param {string} route @param {Query} parameters */
export function withQuery(route, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value || value === 0);
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  return given.length > 0 ? `${route}?${query}` : route;
}

/** As `JSON.parse`, but an integer that a number cannot hold keeps its digits. @param {string} text */
export function parseExactly(text) {
  /** @param {string} _key @param {unknown} value @param {{ source: string }} [context] */
  const keepDigits = (_key, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value;
  return JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);
}

/** @param {string} method @param {string} route @param {unknown} body @param {number} timeoutMs */
async function send(method, route, body, timeoutMs) {
  const proof = localStorage.getItem(PROOF);
  const headers = { "X-Ward-Session": proof ?? "none", "Content-Type": "application/json" };
  const request = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(timeoutMs) };
  let response;
  let text;
  try {
    response = await fetch(`api/${route}`, request);
    text = await response.text();
  } catch {
    const isChange = timeoutMs === CHANGE_TIMEOUT_MS;
    throw new ApiError(0, `the broker does not answer${isChange ? ", so this may or may not have been done" : ""}`);
  }
  const answer = response.headers.get("Content-Type")?.includes("json") && text ? parseExactly(text) : null;
  if (response.ok) {
    return { answer, status: response.status };
  }
  const isSigningIn = route.startsWith("ward/session");
  if (answer?.error === "not_logged_in" && !isSigningIn && proof === localStorage.getItem(PROOF)) {
    localStorage.removeItem(PROOF);
    session.dispatchEvent(new Event("ended"));
  }
  // RabbitMQ's routes refuse with 401 where ours use 403.
  const status = answer?.error === "not_authorised" ? 403 : response.status;
  // Other hints are about the command line.
  const hint = answer?.hint && !/wardmq |--|-n\b/.test(answer.hint) ? `; ${answer.hint}` : "";
  throw new ApiError(status, (answer?.reason ?? `the broker answered with status ${response.status}`) + hint);
}

/** @param {string} route @param {Query} parameters */
export async function get(route, parameters = {}, timeoutMs = READ_TIMEOUT_MS) {
  return (await send("GET", withQuery(route, parameters), undefined, timeoutMs)).answer;
}

/** Null for what is not there. @param {string} route @param {Query} parameters */
export function getIfThere(route, parameters = {}) {
  return get(route, parameters).catch((error) => (statusOf(error) === 404 ? null : Promise.reject(error)));
}

/** @param {string} method @param {string} route @param {unknown} [body] */
export async function call(method, route, body) {
  return (await send(method, route, body, CHANGE_TIMEOUT_MS)).answer;
}

/** A PUT on one of RabbitMQ's routes. Returns whether what it names is new. @param {string} route @param {unknown} body */
export async function declare(route, body) {
  return (await send("PUT", route, body, CHANGE_TIMEOUT_MS)).status === 201;
}

/** Whether the broker would allow each. @param {Proposal[]} proposals @returns {Promise<boolean[]>} */
export async function wouldAllow(proposals) {
  const answers = [];
  for (let start = 0; start < proposals.length; start += MOST_PROPOSALS) {
    const some = proposals.slice(start, start + MOST_PROPOSALS);
    answers.push(...(await send("POST", "ward/may", some, READ_TIMEOUT_MS)).answer);
  }
  return answers;
}

export function hasSession() {
  return localStorage.getItem(PROOF) !== null;
}

/** @param {Table} credentials */
export async function signIn(credentials, route = "ward/session") {
  localStorage.setItem(PROOF, (await send("POST", route, credentials, READ_TIMEOUT_MS)).answer.proof);
}

export async function signOut() {
  try {
    await send("DELETE", "ward/session", undefined, 5000);
  } finally {
    localStorage.removeItem(PROOF);
  }
}
