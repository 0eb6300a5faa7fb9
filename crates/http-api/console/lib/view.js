// What a page is handed: its place in the document, and ways to stay fresh that end when it is left.

import { h, put } from "./dom.js";
import { sentence } from "./format.js";

const REFRESH_MS = 2000;

export class View {
  #isOpen = true;
  #hasFailed = false;
  #heading = h("h1", { tabindex: -1 });
  #tools = h("div", { class: "tools" });
  #problem = h("p", { class: "problem", role: "alert" });
  #notice = h("p", { class: "notice", role: "status" });
  #content = h("div", { class: "stack" });

  /** `me` is the answer of `whoami`. */
  constructor(main, me) {
    this.me = me;
    put(main, h("div", { class: "head" }, this.#heading, this.#tools), this.#problem, this.#notice, this.#content);
  }

  /** Names the page, and takes the keyboard and screen readers to its top. */
  title(...title) {
    put(this.#heading, title);
    document.title = `${this.#heading.textContent} · WardMQ`;
    this.#heading.focus();
  }

  tools(...buttons) {
    put(this.#tools, buttons);
  }

  show(...children) {
    put(this.#content, children);
  }

  /** Reports a finished change. */
  say(text) {
    put(this.#notice, text);
  }

  /** Reports a finished change, and shows its result. The change stands even if it took away the right to look. */
  async changed(text, redraw) {
    try {
      await redraw();
      this.say(text);
    } catch (error) {
      if (error.status === 403) {
        this.tools();
        this.show();
        this.say(`${text} You may no longer see this page.`);
      } else {
        this.say(`${text} The page could not be read again: ${sentence(error)}`);
      }
    }
  }

  /** Whether the person holds a scope somewhere. This only hides what would be refused: the broker decides. */
  holds(kind, action) {
    const covers = (held) => held.effect === "allow" && [`${kind}:${action}`, `${kind}:*`].includes(held.scope);
    return this.me.root || this.me.scopes.some(covers);
  }

  /** Runs `work`, and shows what it throws. */
  async attempt(work) {
    try {
      await work();
    } catch (error) {
      put(this.#problem, sentence(error));
    }
  }

  /** Runs `refresh` now, and again for as long as the page is open and in sight. */
  async live(refresh) {
    if (!this.#isOpen) {
      return;
    }
    try {
      if (!document.hidden) {
        await refresh();
        if (this.#hasFailed) {
          this.#hasFailed = false;
          put(this.#problem);
        }
      }
    } catch (error) {
      if (this.#problem.textContent !== sentence(error)) {
        put(this.#problem, sentence(error));
      }
      this.#hasFailed = true;
      // Asking again would only fill the audit log with refusals.
      if (error.status === 403) {
        return this.show();
      }
    }
    setTimeout(() => this.live(refresh), REFRESH_MS);
  }

  close() {
    this.#isOpen = false;
  }
}
