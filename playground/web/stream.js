// The browser's end of playground/web/stream.py. Each message is kept, through a reload too, until the server has it safe.
const RECONNECT_MS = 700;
const root = document.documentElement;
const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("");
const page = newId();
const kept = { tab: "", client: newId(), number: 0, unsafe: [], ...JSON.parse(sessionStorage.getItem("playground") ?? "{}") };
const listeners = [];
let socket = null;
let isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";

export const tabId = () => kept.tab;
export const isOnline = () => root.dataset.stream === "open";
export const onFrame = (listener) => listeners.push(listener);
export const unheard = (heard) => kept.unsafe.filter((message) => message.number > heard);

function keep() {
  try {
    sessionStorage.setItem("playground", JSON.stringify(kept));
  } catch {
    // A text of megabytes does not fit, and is on its way to the server anyway.
    sessionStorage.setItem("playground", JSON.stringify({ ...kept, unsafe: [] }));
  }
}

export function send(message) {
  const numbered = { ...message, number: ++kept.number };
  // Only the last of a run of edits to one field matters.
  const last = kept.unsafe.at(-1);
  if (last && !last.action && !message.action && last.field === message.field) kept.unsafe.pop();
  kept.unsafe.push(numbered);
  keep();
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify(numbered));
}

function receive(frame, isFirst) {
  const unsafe = kept.unsafe.filter((message) => message.number > (message.action ? frame.heard : frame.saved));
  if (kept.tab !== frame.tab || unsafe.length < kept.unsafe.length) {
    Object.assign(kept, { tab: frame.tab, unsafe });
    keep();
  }
  if (!isOnline()) root.dataset.stream = "open";
  isReload = false;
  listeners.forEach((listener) => listener(frame, isFirst));
}

function reconnect() {
  socket = null;
  root.dataset.stream = "lost";
  setTimeout(connect, RECONNECT_MS);
}

async function connect() {
  const answer = await fetch(`${location.origin}/page/ticket`, { method: "POST" }).catch(() => null);
  if (!answer?.ok) return reconnect();
  socket = new WebSocket(`ws://${location.host}/page/stream?ticket=${await answer.text()}`);
  let frames = 0;
  socket.onopen = () => {
    const hello = { tab: kept.tab, client: kept.client, page, is_reload: isReload, origin: location.origin };
    [hello, ...kept.unsafe].forEach((message) => socket.send(JSON.stringify(message)));
  };
  socket.onmessage = (event) => receive(JSON.parse(event.data), frames++ === 0);
  socket.onclose = reconnect;
}

// Once every script is listening.
if (document.readyState === "complete") setTimeout(connect);
else addEventListener("DOMContentLoaded", connect, { once: true });
