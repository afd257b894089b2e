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

  function onClick(event) {
    const button = event.target.closest("button[data-action]");
    if (!button) return;
    const { action: name, subject } = button.dataset;
    if (name === "copy") return copy(button);
    if (name === "delete" && !confirm(`${button.title}?`)) return;
    const text = button.closest(".pg-editor")?.querySelector("textarea").value ?? "";
    listeners.get(name)?.({ name, subject, text });
  }

  // The Chatbot labels each message with its source, which here is HTML and no use to a screen reader.
  const unlabel = () =>
    document.querySelectorAll("#chat [aria-label*='<div']").forEach((message) => message.removeAttribute("aria-label"));
  new MutationObserver(unlabel).observe(document, { subtree: true, childList: true, attributeFilter: ["aria-label"] });

  document.addEventListener("click", onClick, true);
  return { tabId: tabId(), onAction: (names, listener) => names.forEach((name) => listeners.set(name, listener)) };
})();
