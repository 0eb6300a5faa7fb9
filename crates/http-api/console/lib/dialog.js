// Every change goes through `ask`: a dialog that previews, shows progress and errors, and ends with a notice.

import { h, put } from "./dom.js";
import { Values } from "./fields.js";
import { sentence } from "./format.js";
import { refresh } from "./live.js";
import { say } from "./notice.js";
import { button } from "./widgets.js";

/**
 * A form that calls `submit` one call at a time, with its buttons off meanwhile, and shows what that throws.
 * @param {Child} content @param {HTMLButtonElement[]} buttons @param {(values: Values) => Promise<unknown>} submit
 */
export function form(content, buttons, submit) {
  const problem = h("p", { class: "problem", role: "alert" });
  /** @param {boolean} isBusy */
  const setBusy = (isBusy) => {
    element.ariaBusy = String(isBusy);
    element.closest("dialog")?.setAttribute("closedby", isBusy ? "none" : "closerequest");
    for (const each of buttons) {
      each.disabled = isBusy;
    }
  };
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy === "true") {
      return;
    }
    const focused = document.activeElement;
    setBusy(true);
    put(problem);
    await submit(new Values(element)).catch((error) => put(problem, sentence(error)));
    setBusy(false);
    if (focused instanceof HTMLButtonElement && element.contains(focused)) {
      focused.focus();
    }
  };
  const element = h("form", { onsubmit }, content, problem, h("div", { class: "tools" }, buttons));
  return element;
}

/** Shows `build(close)` under a title. @param {string} title @param {(close: () => void) => Child} build */
export function openDialog(title, build) {
  const opener = document.activeElement;
  const onclose = () => {
    dialog.remove();
    if (!document.querySelector("dialog") && document.activeElement === document.body) {
      const target = opener?.isConnected && opener !== document.body ? opener : document.querySelector("h1");
      /** @type {HTMLElement | null} */ (target)?.focus();
    }
  };
  /** @param {Event} event */
  const oncancel = (event) => {
    if (dialog.querySelector("[aria-busy=true]")) {
      event.preventDefault();
    }
  };
  const dialog = h("dialog", { "aria-label": title, onclose, oncancel });
  const content = build(() => dialog.close());
  put(dialog, h("h2", {}, title), content);
  document.body.append(dialog);
  dialog.showModal();
}

/** A dialog that only tells something. @param {string} title @param {Child} content */
export function tell(title, content) {
  openDialog(title, (close) => [content, h("div", { class: "tools" }, button("Done", close))]);
}

/**
 * A question that changes nothing. Its dialog stays open, and shows each answer.
 * @param {{ title: string, content: Child, action: string, answer: (values: Values) => Promise<Child> }} question
 */
export function inquire({ title, content, action, answer }) {
  const result = h("div", { class: "stack", role: "status" });
  openDialog(title, (close) =>
    form([content, result], [button("Close", close), h("button", { class: "primary" }, action)], async (values) => {
      put(result);
      put(result, await answer(values));
    }),
  );
}

/**
 * `preview` is a dry run. If it has something to show, the change takes a press after that has been shown.
 * A change of many steps calls `progress` before each, and stops when that returns false.
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} content
 * @property {string} action
 * @property {boolean} [dangerous] The dialog starts on Cancel.
 * @property {(values: Values) => Promise<Child>} [preview]
 * @property {(values: Values, progress: (text: string) => boolean) => Promise<Done>} submit
 */

/** @param {Question} question */
export function ask({ title, content, action, dangerous = false, preview, submit }) {
  say();
  openDialog(title, (close) => {
    const outlook = h("div", { class: "outlook", role: "status" });
    let isPreviewed = !preview;
    let isStopped = false;
    const cancel = button("Cancel", close, { autofocus: dangerous });
    const go = h("button", { class: dangerous ? "danger" : "primary" }, action);
    const stop = button("Stop", () => {
      isStopped = true;
      stop.disabled = true;
    });
    const headway = h("span");
    /** @param {string} text */
    const progress = (text) => {
      put(headway, text);
      // Put there anew, the button would lose the focus.
      if (!stop.isConnected) {
        put(outlook, h("div", { class: "head" }, headway, stop));
      }
      return !isStopped;
    };

    const element = form([content, outlook], [cancel, go], async (values) => {
      if (!isPreviewed) {
        const found = await preview?.(values);
        isPreviewed = true;
        if (found) {
          put(outlook, found, h("p", {}, `Nothing has changed yet. Press ${action} again to go ahead.`));
          return;
        }
      }
      try {
        await finish(await submit(values, progress), close);
      } finally {
        isStopped = false;
        stop.disabled = false;
        if (stop.isConnected) {
          put(outlook);
        }
      }
    });
    element.addEventListener("input", () => {
      isPreviewed = !preview;
      if (!stop.isConnected) {
        put(outlook);
      }
    });
    return element;
  });
}

/** @param {Done} done @param {() => void} close */
async function finish(done, close) {
  const { say: text, go, next } = typeof done === "string" ? { say: done, go: undefined, next: undefined } : done;
  if (go && go !== location.hash) {
    location.hash = go;
    await new Promise((resolve) => window.addEventListener("hashchange", resolve, { once: true }));
  } else {
    await refresh();
  }
  close();
  say(text);
  next?.();
}

/** A dangerous question that has no fields of its own. @param {Omit<Question, "content"> & { text: string, content?: Child }} question */
export function confirm({ text, content, ...question }) {
  ask({ ...question, content: [h("p", {}, text), content], dangerous: true });
}
