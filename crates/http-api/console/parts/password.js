// Setting a password.

import { call, path } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { choice, field } from "../lib/fields.js";
import { button } from "../lib/widgets.js";

/** @param {string} label @param {boolean} required @param {string} [help] */
export function newPasswordFields(label, required, help) {
  const secret = { type: "password", autocomplete: "new-password", required };
  return [field(label, { name: "password", ...secret }, help), field("Repeat it", { name: "repeated", ...secret })];
}

/** @param {import("../lib/fields.js").Values} values */
export function typedTwice(values) {
  if (values.exact("password") !== values.exact("repeated")) {
    throw new Error("the two passwords differ");
  }
  return values.exact("password");
}

/** @param {May} may @param {Situation} me @param {string} user */
export function passwordButton(may, me, user) {
  return may({ do: "set-password", user }) && button("Change password", () => passwordDialog(user, user === me.name));
}

/** @param {string} user @param {boolean} isOwn */
function passwordDialog(user, isOwn) {
  const current = { name: "current", type: "password", autocomplete: "current-password", required: true };
  ask({
    title: `New password for ${user}`,
    content: [
      isOwn && field("Current password", current, "Or the token that you signed in with."),
      newPasswordFields("New password", true),
      choice("Keep the old one for", "keep", [
        ["", "no time: end its connections now"],
        [3600, "1 hour"],
        [86_400, "24 hours"],
      ]),
    ],
    action: "Change",
    submit: async (values) => {
      const { replaced } = await call("PUT", path`ward/users/${user}/password`, {
        password: typedTwice(values),
        current_password: isOwn ? values.exact("current") : null,
        keep_old_seconds: values.number("keep"),
      });
      return replaced ? `Changed the password of ${user}.` : "That is the password already.";
    },
  });
}
