// The browser's side of controls.py: Gradio's events call these functions, which connect its components to the fields.
import { attachUploaded } from "./actions.js";
import { edit, hasFields, onFieldChange, valueOf } from "./fields.js";
import { effects, fillViews } from "./views.js";

// For each bound component: its field, its kind, its element's id, and the field's value that it is known to show.
let bindings = [];
// Gradio's "no change" update, and the function that makes Gradio ask for updates.
let noChange = null, trigger = null;

// A text box or slider gets its value from here only until it is mounted. After that fields.js fills it.
const isFilledDirectly = ({ kind, id }) => ["Textbox", "Slider"].includes(kind) && document.getElementById(id);
const isStale = (binding) => valueOf(binding.field) !== binding.shown && !isFilledDirectly(binding);
const sync = () => bindings.some(isStale) && trigger();

function componentValue(kind, value) {
  if (kind === "Tabs") return { ...noChange, selected: value };
  if (kind === "Slider") return value === "" ? null : Number(value);
  return value;
}

const playground = {
  edited(index, value) {
    const binding = bindings[index];
    if (!binding || binding.shown === undefined || binding.shown === value) return;
    edit(binding.field, (binding.shown = value));
  },
  updates: () =>
    bindings.map((binding) => (isStale(binding) ? componentValue(binding.kind, (binding.shown = valueOf(binding.field))) : noChange)),
  uploaded: (field, files) => attachUploaded(field, files.map((file) => file.path)),
};

// The page and the component that holds the trigger load in either order, before or after the first frame.
function bindIfReady() {
  if (!trigger || !noChange) return;
  window.playground = playground;
  onFieldChange(sync);
  if (hasFields()) sync();
  document.documentElement.toggleAttribute("data-bound", true);
}

export function setTrigger(given) {
  const isFirst = !trigger;
  trigger = given;
  if (isFirst) bindIfReady();
}

export function start(described, skip) {
  [bindings, noChange] = [described, skip];
  bindIfReady();
}

// Gradio mounts a tab's components when the tab is first opened.
export const mounted = fillViews;

effects.tab = (id) => {
  edit("tabs", id);
  requestAnimationFrame(() => document.querySelector("#tabs [role=tab][aria-selected=true]")?.focus());
};
