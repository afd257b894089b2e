// The browser's copy of the session's fields. A control of our own templates with the class `field:NAME` is bound here,
// and Gradio's components in gradio.js. A value from the server never replaces an edit that it has not yet received.
import { send, unreceived } from "./stream.js";

const fields = new Map();
const listeners = [];

export const valueOf = (name) => fields.get(name)?.value ?? "";
export const onFieldChange = (listener) => listeners.push(listener);
export const fieldOf = (control) => [...control.classList].find((name) => name.startsWith("field:"))?.slice("field:".length);
const valueProperty = (control) => (control.type === "checkbox" ? "checked" : "value");

function fill(control) {
  const field = fields.get(fieldOf(control)), property = valueProperty(control);
  if (field && control[property] !== field.value) control[property] = field.value;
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
export const fillControls = (element) => element.querySelectorAll("[class*='field:']").forEach(fill);

document.addEventListener("input", ({ target }) => {
  if (fieldOf(target)) edit(fieldOf(target), target[valueProperty(target)]);
});
