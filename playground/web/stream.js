// The browser's end of stream.py. Each message is kept in sessionStorage until the server has saved it, so that it
// survives a reload or a lost connection.
const RECONNECT_MS = 700;
const root = document.documentElement;
const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("");
const page = newId();
const state = { tab: "", client: newId(), number: 0, unsafe: [], ...JSON.parse(sessionStorage.getItem("playground") ?? "{}") };
const listeners = [];
let socket = null;
let isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";

export const tabId = () => state.tab;
export const isOnline = () => root.dataset.stream === "open";
export const onFrame = (listener) => listeners.push(listener);
export const unreceived = (lastReceived) => state.unsafe.filter((message) => message.number > lastReceived);

function storeState() {
  try {
    sessionStorage.setItem("playground", JSON.stringify(state));
  } catch {
    // A text of megabytes exceeds the storage quota, and is on its way to the server anyway.
    sessionStorage.setItem("playground", JSON.stringify({ ...state, unsafe: [] }));
  }
}

export function send(message) {
  const numbered = { ...message, number: ++state.number };
  // Of consecutive edits to one field, only the last needs keeping.
  const last = state.unsafe.at(-1);
  if (last && !last.action && !message.action && last.field === message.field) state.unsafe.pop();
  state.unsafe.push(numbered);
  storeState();
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify(numbered));
}

function receive(frame) {
  const unsafe = state.unsafe.filter((message) => message.number > (message.action ? frame.received : frame.saved));
  if (state.tab !== frame.tab || unsafe.length < state.unsafe.length) {
    Object.assign(state, { tab: frame.tab, unsafe });
    storeState();
  }
  if (!isOnline()) root.dataset.stream = "open";
  isReload = false;
  listeners.forEach((listener) => listener(frame));
}

function reconnect() {
  socket = null;
  root.dataset.stream = "lost";
  setTimeout(connect, RECONNECT_MS);
}

async function connect() {
  const response = await fetch(`${location.origin}/page/ticket`, { method: "POST" }).catch(() => null);
  if (!response?.ok) return reconnect();
  socket = new WebSocket(`ws://${location.host}/page/stream?ticket=${await response.text()}`);
  socket.onopen = () => {
    const hello = { tab: state.tab, client: state.client, page, is_reload: isReload, origin: location.origin };
    [hello, ...state.unsafe].forEach((message) => socket.send(JSON.stringify(message)));
  };
  socket.onmessage = (event) => receive(JSON.parse(event.data));
  socket.onclose = reconnect;
}

// Connects once every script is listening, without waiting for Gradio: after a slow reload the tab would count as closed.
if (document.readyState === "complete") setTimeout(connect);
else addEventListener("DOMContentLoaded", connect, { once: true });
