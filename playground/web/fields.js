// The browser's copy of the session's fields. A value from the server never replaces an edit that it has not yet received.
// A control is bound here if it has the class `field:NAME`, or lies inside a Gradio text box or slider that has.
// Gradio's own events and updates arrive a moment late, so with them a key pressed in that moment would be lost.
import { send, unreceived } from "./stream.js";

const BOUND = "[class*='field:']";
const fields = new Map();
const listeners = [];

export const valueOf = (name) => fields.get(name)?.value ?? "";
export const onFieldChange = (listener) => listeners.push(listener);
export const hasFields = () => fields.size > 0;
export const fieldOf = (control) => control.closest(BOUND)?.className.match(/field:(\S+)/)[1];
const valueProperty = (control) => (control.type === "checkbox" ? "checked" : "value");

function fill(element) {
  const control = element.querySelector("input, textarea") ?? element;
  const field = fields.get(fieldOf(control)), property = valueProperty(control);
  if (!field || control[property] === field.value) return;
  control[property] = field.value;
  // Tells the component, as a browser's autofill does. The event does not bubble, so it does not count as an edit.
  control.dispatchEvent(new Event("input"));
}

function setField(name, value, stamp) {
  fields.set(name, { value, stamp });
  for (const control of document.getElementsByClassName(`field:${name}`)) fill(control);
}

// Changes a field and sends the edit to the server, together with `action` if one is given.
export function edit(name, value, action = {}) {
  const stamp = fields.get(name)?.stamp ?? 0;
  setField(name, value, stamp);
  send({ field: name, value, stamp, ...action });
  listeners.forEach((listener) => listener());
}

export function updateFields(frame) {
  const edits = new Map(unreceived(frame.received).map((message) => [message.field, message]));
  for (const [name, field] of Object.entries(frame.fields ?? {})) {
    if (!edits.has(name)) field ? setField(name, ...field) : fields.delete(name);
    else if (!fields.has(name)) setField(name, edits.get(name).value, edits.get(name).stamp);
  }
  if (frame.fields) listeners.forEach((listener) => listener());
}

// Fills the controls inside an element that has just been rendered.
export const fillControls = (element) => element.querySelectorAll(BOUND).forEach(fill);

document.addEventListener("input", ({ target }) => {
  if (fieldOf(target)) edit(fieldOf(target), target[valueProperty(target)]);
});

// When a slider's number box loses focus, Gradio clamps its value to the slider's range, which options may exceed.
document.addEventListener("focusout", ({ target }) => {
  if (target.type === "number" && fieldOf(target)) setTimeout(fill, 0, target);
});

// An English browser drops a comma from a number box, so that 0,7 would become 7. In a whole number that is right.
document.addEventListener("beforeinput", (event) => {
  const { target, data } = event;
  if (target.type !== "number" || !data?.includes(",") || Number.isInteger(Number(target.step))) return;
  event.preventDefault();
  document.execCommand("insertText", false, data.replaceAll(",", "."));
});
