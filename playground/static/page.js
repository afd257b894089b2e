window.playground = (() => {
  const listeners = new Map();

  // Resolves to whether this tab is the only one with that id. It holds the lock for as long as it lives.
  const claim = (id) =>
    new Promise((resolve) => {
      // Plain HTTP from another computer has no locks, no randomUUID and no clipboard.
      if (!navigator.locks) return resolve(true);
      const hold = () => new Promise(() => resolve(true));
      navigator.locks.request(id, { signal: AbortSignal.timeout(2000) }, hold).catch(() => resolve(false));
    });

  // A reload keeps the id. "Duplicate tab" copies it too, and the lock tells the copy to take a new one.
  async function tabId() {
    let id = sessionStorage.getItem("playground-tab");
    if (!id || !(await claim(id))) {
      id = crypto.getRandomValues(new Uint32Array(4)).join("-");
      await claim(id);
    }
    sessionStorage.setItem("playground-tab", id);
    addEventListener("pagehide", () => navigator.sendBeacon(`/page/${id}/leave`));
    return id;
  }

  async function copy(button) {
    if (!navigator.clipboard) return prompt("Copy this text", button.dataset.subject);
    await navigator.clipboard.writeText(button.dataset.subject);
    button.classList.add("done");
    setTimeout(() => button.classList.remove("done"), 1200);
  }

  function save(blob, name) {
    const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }

  async function download(path) {
    const response = await fetch(`${location.origin}/page/${await playground.tabId}/${path}`);
    if (!response.ok) return alert((await response.json()).error.message);
    save(await response.blob(), response.headers.get("Content-Disposition").split('"')[1]);
  }

  const tabButton = (id) => document.querySelector(`[role=tab][data-tab-id="${id}"]`);
  const isShown = (id) => tabButton(id)?.getAttribute("aria-selected") === "true";

  // Keys come faster than the server answers, so the last pick is remembered until it has.
  let picked = { position: 0, at: -Infinity };
  function pick(position) {
    const token = document.querySelector(`.pg-strip [data-at="${position}"]`);
    if (!token) return;
    picked = { position, at: performance.now() };
    token.scrollIntoView({ block: "nearest" });
    listeners.get("pick")?.({ name: "pick", subject: String(position), text: "" });
  }

  function onKey(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const isFree = event.target === document.body || event.target.closest("#bench-reply, #bench-chart, #bench-verdict");
    if (!step || !isFree || !isShown("Config")) return;
    event.preventDefault();
    const shown = Number(document.querySelector("[data-picked]")?.dataset.picked ?? 0);
    pick((performance.now() - picked.at < 1000 ? picked.position : shown) + step);
  }

  function onClick(event) {
    const token = event.target.closest(".pg-strip [data-at]");
    if (token) return pick(Number(token.dataset.at));
    const button = event.target.closest("button[data-action]");
    if (!button) return;
    const { action: name, subject } = button.dataset;
    if (name === "copy") return copy(button);
    if (name === "download") return download(subject);
    if (name === "save-text") return save(new Blob([subject]), button.name);
    if (name === "close-dialog") return button.closest("dialog").close();
    if (name.startsWith("delete") && !confirm(`${button.title}?`)) return;
    if (name === "tune") tabButton("Config").click();
    const edited = button.closest(".pg-editor")?.querySelector("textarea").value ?? "";
    const text = name === "rename-chat" ? prompt("A name for this chat", subject) : edited;
    if (text !== null) listeners.get(name)?.({ name, subject, text });
  }

  // The Chatbot labels each message with its source, which here is HTML and no use to a screen reader.
  const unlabel = () =>
    document.querySelectorAll("#chat [aria-label*='<div']").forEach((message) => message.removeAttribute("aria-label"));
  let openedStamp = null;
  function openNewDialog() {
    const dialog = document.getElementsByClassName("pg-export")[0];
    if (!dialog || dialog.dataset.stamp === openedStamp) return;
    openedStamp = dialog.dataset.stamp;
    dialog.close();
    dialog.showModal();
  }

  const watched = { subtree: true, childList: true, attributeFilter: ["aria-label", "data-stamp"] };
  new MutationObserver(() => [unlabel(), openNewDialog()]).observe(document, watched);

  document.addEventListener("click", onClick, true);
  document.addEventListener("keydown", onKey);
  const onAction = (names, listener) => names.forEach((name) => listeners.set(name, listener));
  return { tabId: tabId(), isShown, onAction };
})();
