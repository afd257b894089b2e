// Turns a click, a key or an uploaded file into an action for the server.
import { edit, fieldOf, valueOf } from "./fields.js";
import { isOnline, send, tabId } from "./stream.js";

const UPLOAD_PATH = "/gradio_api/upload";
// A promise of success for each upload in progress, and the functions that resolve those of Gradio's upload buttons.
const uploads = new Set(), buttonUploads = [];

// An action waits for the uploads in progress and is dropped if one fails, so that no message is sent without its files.
export async function act({ action, subject = "", workaround = "", takes = "" }) {
  if (uploads.size && (await Promise.all(uploads)).includes(false)) return;
  if (!isOnline()) return;
  if (takes) edit(takes, "", { action, subject, workaround, text: valueOf(takes) });
  else send({ action, subject, workaround });
}

// Returns the response, or shows why the request failed and returns undefined.
async function fetchOrReport(path, options) {
  const response = await fetch(location.origin + path, options).catch(() => null);
  if (response?.ok) return response;
  const reason = await (path === UPLOAD_PATH ? response?.text() : response?.json().then((body) => body.error.message))?.catch(() => null);
  send({ action: "failed", text: reason || "The file could not be transferred. Check that it is a file and not a folder, and try again." });
}

function track(upload) {
  uploads.add(upload);
  upload.finally(() => uploads.delete(upload));
}

export function attachUploaded(field, paths) {
  send({ action: `attach-${field}`, text: paths.join("\n") });
  buttonUploads.shift()?.(true);
}

async function upload(box, files) {
  const body = new FormData(), { subject = "" } = box.dataset, field = box.className.match(/files:(\S+)/)[1];
  for (const file of files) body.append("files", file);
  await Promise.all(uploads);
  const response = await fetchOrReport(UPLOAD_PATH, { method: "POST", body });
  if (response) send({ action: `attach-${field}`, subject, text: (await response.json()).join("\n") });
  return Boolean(response);
}

async function copy(button, text) {
  // Browsers offer no clipboard to a page that comes from another computer over plain HTTP.
  if (!navigator.clipboard) return prompt("Copy this text", text);
  await navigator.clipboard.writeText(text);
  button.classList.add("done");
  setTimeout(() => button.classList.remove("done"), 1200);
}

function save(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function download(path) {
  const response = await fetchOrReport(`/page/${tabId()}/${path}`);
  if (response) save(await response.blob(), decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]));
}

// The actions that the browser carries out without the server.
export const localActions = {
  copy: (button) => copy(button, button.dataset.subject),
  "copy-code": (button) => copy(button, button.closest(".pg-code").querySelector("code").textContent),
  "save-text": (button) => save(new Blob([button.dataset.subject]), button.dataset.fileName),
  download: (button) => download(button.dataset.subject),
  fold: (button) => (button.ariaExpanded = button.ariaExpanded !== "true"),
};

function closeMenus(except = null) {
  const open = [...document.querySelectorAll(".pg-menu[open]")].filter((menu) => menu !== except);
  for (const menu of open) {
    if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
    menu.open = false;
  }
}

// A menu at the edge of a list that scrolls would open out of view.
document.addEventListener("toggle", ({ target }) => {
  if (!target.matches(".pg-menu[open]")) return;
  target.lastElementChild.scrollIntoView({ block: "nearest" });
  target.querySelector(".pg-editor input")?.focus();
}, true);

// The second click of a double click would act twice, or on the button that has taken the first one's place, such as
// Stop. Only the arrows that step through versions, cases or pages may be clicked in quick succession.
document.addEventListener("click", ({ target, detail: clicks }) => {
  const button = target.closest("button[data-action]");
  if (button && clicks > 1 && !button.closest(".pg-versions")) return;
  closeMenus(button && !button.closest(".pg-task") ? null : target.closest(".pg-menu"));
  if (!button || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  (localActions[button.dataset.action] ?? (() => act({ ...button.dataset })))(button);
});

const FORMS = ".pg-editor, .pg-prompt";

// Presses the submit button of the form around an element. Returns whether there is one.
function submitForm(element) {
  const button = element.closest(FORMS)?.querySelector(".submit");
  button?.click();
  return Boolean(button);
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing || event.keyCode === 229) return;
  if (key === "Escape") {
    closeMenus();
    target.closest(FORMS)?.querySelector(".cancel")?.click();
  } else if (key === "Enter" && !event.shiftKey && fieldOf(target) && target.matches("textarea, input:not([type=checkbox])")) {
    if (event.repeat ? target.closest(FORMS) : submitForm(target)) event.preventDefault();
  } else if (key === "Enter" && event.repeat && target.matches("button[data-action]:not(.pg-versions *)")) {
    event.preventDefault(); // A key that is held down presses a button only once.
  }
});
document.addEventListener("close", ({ target }) => target.dataset.onClose && act({ action: target.dataset.onClose }), true);

// Pasted and dropped files go to the box that takes files on the tab that is shown.
const FILE_BOXES = "[class*='files:']";

function takeFiles(event, files) {
  if (!files?.length) return;
  event.preventDefault();
  const box = [...document.querySelectorAll(FILE_BOXES)].find((element) => element.offsetParent);
  if (box) track(upload(box, [...files]));
}

// Word and Excel put a picture of the copied text on the clipboard, along with the text.
const isText = (data) => data.types.includes("text/html") && data.getData("text/plain");

document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
document.addEventListener("drop", (event) => takeFiles(event, event.dataTransfer.files));
document.addEventListener("paste", (event) => isText(event.clipboardData) || takeFiles(event, event.clipboardData.files));
document.addEventListener("change", ({ target }) => {
  if (!target.files?.length) return;
  if (!target.closest(".pg-html")) return track(new Promise((resolve) => buttonUploads.push(resolve)));
  track(upload(target.closest(FILE_BOXES), [...target.files]));
  target.value = "";
});

// An upload button has no event for a failure, which Gradio reports in a toast of its own.
new PerformanceObserver((entries) => {
  const hasFailed = entries.getEntries().some(({ name, responseStatus }) => name.includes(UPLOAD_PATH) && responseStatus !== 200);
  if (hasFailed) buttonUploads.splice(0).forEach((resolve) => resolve(false));
}).observe({ type: "resource" });
