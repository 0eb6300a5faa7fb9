// Forms and modal dialogs. The browser's own <dialog> keeps focus inside, closes on Escape and gives focus back.

import { button, h, put } from "./dom.js";
import { sentence } from "./format.js";

export function field(label, attributes, help) {
  const input = h("input", { autocomplete: "off", autocapitalize: "none", spellcheck: "false", ...attributes });
  return h("label", { class: "field" }, h("span", {}, label), input, help && h("small", {}, help));
}

/** `options` are pairs of a value and its text. */
export function choice(label, attributes, options) {
  const items = options.map(([value, text]) => h("option", { value }, text));
  return h("label", { class: "field" }, h("span", {}, label), h("select", attributes, items));
}

/** `options` are pairs of a value and what it means. */
export function checkboxes(legend, name, options) {
  const box = ([value, meaning]) =>
    h("label", { class: "check" }, h("input", { type: "checkbox", name, value }), value, h("small", {}, meaning));
  return h("fieldset", {}, h("legend", {}, legend), options.map(box));
}

/** A form that calls `submit(formData)`, one call at a time, and shows what that throws. */
export function form(content, buttons, submit) {
  const problem = h("p", { class: "problem", role: "alert" });
  let busy = false;
  const onsubmit = async (event) => {
    event.preventDefault();
    if (busy) {
      return;
    }
    busy = true;
    put(problem);
    try {
      await submit(new FormData(event.target));
    } catch (error) {
      put(problem, sentence(error));
    } finally {
      busy = false;
    }
  };
  return h("form", { onsubmit }, content, problem, h("div", { class: "tools" }, buttons));
}

/** Shows `build(close)` under a title. */
export function openDialog(title, build) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  const content = build(() => dialog.close());
  put(dialog, h("h2", {}, title), content);
  document.body.append(dialog);
  dialog.showModal();
}

/** A form in a dialog, which closes once `submit` has succeeded. A dangerous one starts on Cancel. */
export function ask({ title, content, action, dangerous = false, submit }) {
  openDialog(title, (close) => {
    const cancel = button("Cancel", close, { autofocus: dangerous });
    const go = h("button", { class: dangerous ? "danger" : "primary" }, action);
    return form(content, [cancel, go], async (data) => {
      await submit(data);
      close();
    });
  });
}

/** A button that asks before it destroys something. */
export function destroyButton(label, { title, consequence, submit }) {
  const question = () => ask({ title, content: h("p", {}, consequence), action: label, dangerous: true, submit });
  return button(label, question, { "aria-label": title.replace(/\?$/, "") });
}
