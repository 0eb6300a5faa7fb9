// The one line that tells how the last change went. It lasts until the next dialog or page.

import { h, put } from "./dom.js";

export const notice = h("p", { class: "notice", role: "status" });

export function say(text = "") {
  put(notice, text);
}
