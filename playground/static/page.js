window.playground = (() => {
  const listeners = new Map();

  // Resolves to whether this tab is the only one with that id. It holds the lock for as long as it lives.
  const claim = (id) =>
    new Promise((resolve) => {
      const hold = () => new Promise(() => resolve(true));
      navigator.locks.request(id, { signal: AbortSignal.timeout(2000) }, hold).catch(() => resolve(false));
    });

  // A reload keeps the id. "Duplicate tab" copies it too, and the lock tells the copy to take a new one.
  async function tabId() {
    let id = sessionStorage.getItem("playground-tab");
    if (!id || !(await claim(id))) {
      id = crypto.randomUUID();
      await claim(id);
    }
    sessionStorage.setItem("playground-tab", id);
    addEventListener("pagehide", () => navigator.sendBeacon(`/page/leave/${id}`));
    return id;
  }

  async function copy(button) {
    await navigator.clipboard.writeText(button.dataset.subject);
    button.classList.add("done");
    setTimeout(() => button.classList.remove("done"), 1200);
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
    if (name === "delete" && !confirm(`${button.title}?`)) return;
    if (name === "tune") tabButton("Config").click();
    const text = button.closest(".pg-editor")?.querySelector("textarea").value ?? "";
    listeners.get(name)?.({ name, subject, text });
  }

  // The Chatbot labels each message with its source, which here is HTML and no use to a screen reader.
  const unlabel = () =>
    document.querySelectorAll("#chat [aria-label*='<div']").forEach((message) => message.removeAttribute("aria-label"));
  new MutationObserver(unlabel).observe(document, { subtree: true, childList: true, attributeFilter: ["aria-label"] });

  document.addEventListener("click", onClick, true);
  document.addEventListener("keydown", onKey);
  const onAction = (names, listener) => names.forEach((name) => listeners.set(name, listener));
  return { tabId: tabId(), isShown, onAction };
})();
