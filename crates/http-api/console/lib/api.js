// Calls to the broker. A session is a cookie that scripts cannot read, plus a proof that only this origin can.

const PROOF = "wardmq.proof";

export class ApiError extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** Fires `ended` when the broker no longer accepts the session. */
export const session = new EventTarget();

/** A path with names in it: path`queues/${namespace}/${name}`. */
export function path(fixed, ...names) {
  const encode = (name) => {
    // A browser resolves these even when they are encoded, and would call another route.
    if (["", ".", ".."].includes(name)) {
      throw new ApiError(0, `"${name}" cannot be part of a URL; use the command line or an AMQP client for it`);
    }
    return encodeURIComponent(name);
  };
  return String.raw({ raw: fixed }, ...names.map(encode));
}

/** Parameters that are null or undefined are left out. */
export function get(route, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value !== null && value !== undefined);
  return call("GET", given.length > 0 ? `${route}?${new URLSearchParams(given)}` : route);
}

export async function call(method, route, body) {
  const proof = localStorage.getItem(PROOF);
  const headers = { "X-Ward-Session": proof ?? "none", "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(`api/${route}`, { method, headers, body: body && JSON.stringify(body) });
  } catch {
    throw new ApiError(0, "the broker does not answer");
  }
  const answer = await response.json().catch(() => null);
  if (response.ok) {
    return answer;
  }
  const isSigningIn = route.startsWith("ward/session");
  if (answer?.error === "not_logged_in" && !isSigningIn && proof === localStorage.getItem(PROOF)) {
    localStorage.removeItem(PROOF);
    session.dispatchEvent(new Event("ended"));
  }
  // RabbitMQ's routes refuse with 401 where ours use 403.
  const status = answer?.error === "not_authorised" ? 403 : response.status;
  throw new ApiError(status, answer?.reason ?? `the broker answered with status ${response.status}`);
}

export function hasSession() {
  return localStorage.getItem(PROOF) !== null;
}

export async function signIn(credentials, route = "ward/session") {
  const { proof } = await call("POST", route, credentials);
  localStorage.setItem(PROOF, proof);
}

export async function signOut() {
  try {
    await call("DELETE", "ward/session");
  } finally {
    localStorage.removeItem(PROOF);
  }
}
