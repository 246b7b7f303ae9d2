// Forms, in a page or in a dialog, and the message that follows one.

import { h, patch } from "./dom.js";
import { notice } from "./parts.js";

const TOAST_MS = 6000;

export function toast(text) {
  const message = h("p", text);
  document.getElementById("toasts").append(message);
  setTimeout(() => message.remove(), TOAST_MS);
}

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));
export const options = (pairs) => pairs.map(([value, label]) => h("option", { value }, label));
export const numberOrNull = (control) => (control.value === "" ? null : Number(control.value));

export function partitionChoice(partitions, forNone) {
  const each = Array.from({ length: partitions }, (_, index) => [String(index), `Partition ${index}`]);
  return h("select", { "aria-label": "Partition" }, options([["", forNone], ...each]));
}

/** The inputs that go with a choice of where to start: one for "time" and one for "offset". */
export function placeInputs(choice) {
  const inputs = {
    time: h("input", { type: "datetime-local", step: 1, "aria-label": "Time", required: true }),
    offset: h("input", { type: "number", min: 0, placeholder: "Offset", "aria-label": "Offset", required: true }),
  };
  const follow = () => {
    for (const [name, input] of Object.entries(inputs)) input.hidden = input.disabled = choice.value !== name;
  };
  choice.addEventListener("change", follow);
  follow();
  return {
    elements: Object.values(inputs),
    at() {
      if (choice.value === "time") return Math.max(0, new Date(inputs.time.value).getTime());
      return choice.value === "offset" ? Number(inputs.offset.value) : 0;
    },
  };
}

/** Lines of `name=value`, as pairs. */
export function pairsIn(text) {
  return text.split("\n").filter((line) => line.trim()).map((line) => {
    const equals = line.indexOf("=");
    if (equals < 1) throw new Error(`“${line}” is not name=value.`);
    return [line.slice(0, equals).trim(), line.slice(equals + 1).trim()];
  });
}

/** What `submit` throws is shown in the form, which keeps what was typed. */
export function form(title, body, verb, submit, ...otherButtons) {
  const problem = h("div.stack", { role: "alert" });
  const button = h("button.primary", verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    patch(problem);
    try {
      await submit(button);
    } catch (error) {
      patch(problem, notice("bad", error.message));
    }
    button.disabled = false;
  };
  return h("form.form", { onsubmit }, h("h2", title), body, problem, h("footer", otherButtons, button));
}

/** It closes when `submit` returns a message to show. */
export function dialog(title, body, verb, submit) {
  const cancel = h("button", { type: "button", onclick: () => element.close() }, "Cancel");
  const finish = async (button) => {
    const message = await submit(button);
    if (!message) return;
    element.close();
    toast(message);
  };
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, form(title, body, verb, finish, cancel));
  document.body.append(element);
  element.showModal();
  return element;
}
