// Renders each frame. Elements are changed in place, so that focus, selection, scrolling and open menus survive.
import { fillControls, updateFields } from "./fields.js";
import { onFrame } from "./stream.js";

// The latest content of each view by name, and the content that each element shows.
const contents = new Map();
const rendered = new WeakMap();
// What the server may ask the browser to do, by name. Features add their own.
export const effects = {
  focus: (selector) => focus(document.querySelector(selector)),
  select: (selector) => document.querySelector(selector)?.select(),
  "point-at": (selector) => document.querySelector(selector)?.animate({ outline: ["3px solid var(--pg-accent)", "3px solid transparent"], outlineOffset: ["-3px", "-3px"] }, 1500),
  reveal: (selector) => document.querySelector(selector)?.scrollIntoView({ block: "nearest" }),
};

function focus(element) {
  // On a phone, focusing the message box would bring up the keyboard over the reply.
  if (!element || (element.closest(".pg-prompt") && matchMedia("(pointer: coarse)").matches)) return;
  element.focus({ preventScroll: !element.closest(".pg-editor") });
}

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

const identity = (node) => [node.nodeName, node.id, node.dataset?.key, node.dataset?.view].join();

function morph(old, fresh) {
  if (identity(old) !== identity(fresh)) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) fresh.data.startsWith(old.data) ? old.appendData(fresh.data.slice(old.length)) : (old.data = fresh.data);
    return;
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (!old.dataset.view) morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const before = [...old.childNodes], after = [...fresh.childNodes];
  after.forEach((node, index) => (before[index] ? morph(before[index], node) : old.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

// Replaces all children except the first `start` and the last `end` with `pieces`, and returns the new children.
function splice(element, start, end, pieces) {
  const { children } = element, count = children.length - start - end;
  const before = Array.from({ length: count }, (_, index) => children[start + index]);
  const next = children[start + count] ?? null;
  const after = [...parse(pieces.join("")).children];
  after.forEach((node, index) => (before[index] ? morph(before[index], node) : element.insertBefore(node, next)));
  before.slice(after.length).forEach((node) => node.remove());
  return after.map((_, index) => children[start + index]);
}

function render(element, patch) {
  const content = contents.get(element.dataset.view), last = rendered.get(element);
  rendered.set(element, content);
  if (typeof content === "string") {
    morphChildren(element, parse(content));
    return fillViews(element);
  }
  if (!Array.isArray(last)) element.replaceChildren();
  splice(element, ...(patch && Array.isArray(last) ? patch : [0, 0, content])).forEach(fillViews);
}

// Fills the views and controls inside an element that has just been added to the page.
export function fillViews(element) {
  for (const inner of [element, ...element.querySelectorAll("[data-view]")]) {
    if (contents.has(inner.dataset.view) && !rendered.has(inner)) render(inner);
  }
  fillControls(element);
  for (const dialog of element.querySelectorAll("dialog:not([open])")) dialog.showModal();
}

function patchView(name, patch) {
  const before = contents.get(name), entries = Array.isArray(before) ? before : [];
  const isList = Array.isArray(patch), [start, end, pieces] = isList ? patch : [];
  contents.set(name, isList ? [...entries.slice(0, start), ...pieces, ...entries.slice(entries.length - end)] : patch);
  for (const element of document.querySelectorAll(`[data-view="${name}"]`)) {
    render(element, isList && patch);
    for (const text of [element, ...element.getElementsByClassName("pg-follows")]) {
      if (text.classList.contains("pg-follows")) text.scrollTop = text.scrollHeight;
    }
  }
}

onFrame((frame) => {
  updateFields(frame);
  for (const [name, patch] of Object.entries(frame.views ?? {})) patchView(name, patch);
  for (const [name, argument] of frame.effects ?? []) effects[name](argument);
});
