// Signing in and out.

import { brand, showFrame, themeButton } from "./frame.js";
import { hasSession, session, signIn, signOut } from "./lib/api.js";
import { form } from "./lib/dialog.js";
import { h, put } from "./lib/dom.js";
import { field } from "./lib/fields.js";
import { sentence } from "./lib/format.js";
import { follow } from "./lib/live.js";
import { notice, say } from "./lib/notice.js";
import { providerChoice, takeProviderAnswer } from "./lib/provider.js";

/** @param {Child} [message] */
function showSignIn(message) {
  follow(null);
  document.title = "Sign in · WardMQ";
  const secret = { name: "password", type: "password", autocomplete: "current-password", required: true };
  const fields = [field("User", { name: "user", autocomplete: "username" }), field("Password or token", secret)];
  const go = h("button", { class: "primary" }, "Sign in");
  const entry = form(fields, [go], async (values) => {
    await signIn({ user: values.text("user"), password: values.exact("password") });
    say();
    start();
  });
  const card = h("div", { class: "panel" }, h("h1", {}, brand()), notice, message, entry);
  put(document.body, h("main", { class: "sign-in" }, card, themeButton()));
  card.querySelector("input")?.focus();
  providerChoice().then((choice) => {
    if (choice) {
      entry.before(choice);
      go.classList.remove("primary");
    }
  });
}

/** @param {string} text */
function warning(text) {
  return h("p", { class: "problem", role: "alert" }, text);
}

function leave() {
  say();
  follow(null);
  signOut().then(
    () => showSignIn(),
    () => showSignIn(warning("The broker did not confirm it, but this browser has forgotten the session.")),
  );
}

function start() {
  if (!("rawJSON" in JSON)) {
    put(document.body, h("main", {}, warning("The console needs a browser from 2025 or later.")));
  } else if (hasSession()) {
    showFrame(leave);
  } else {
    showSignIn();
  }
}

session.addEventListener("ended", () =>
  showSignIn(h("p", { role: "status" }, "Your session has ended. Sign in again.")),
);
// Another tab has signed out, or in as someone else.
window.addEventListener("storage", (event) => event.key !== "wardmq.theme" && start());

// A stray answer must not take the console away from someone who is signed in.
takeProviderAnswer().then(start, (error) => (hasSession() ? start() : showSignIn(warning(sentence(error)))));
