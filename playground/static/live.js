// Keeps the slots of playground/page/live.py up to date.
(() => {
  const BUSY_MS = 160, IDLE_MS = 700, STATUS_MS = 1000;
  const ALWAYS = ["status", "banner", "tasks", "task-count"];
  const written = new WeakMap();
  let epoch = null, statusAt = 0, wake = () => {};

  const isAlways = (slot) => ALWAYS.includes(slot.dataset.live);
  const slots = () => [...document.querySelectorAll("[data-live]")].filter((slot) => isAlways(slot) || slot.offsetParent);

  function write(slot, html) {
    // A click is lost if its button is replaced between the press and the release.
    if (written.get(slot) === html || slot.querySelector("button:active")) return;
    written.set(slot, html);
    const around = slot.closest(".bubble-wrap");
    const follows = around && around.scrollHeight - around.scrollTop - around.clientHeight < 80;
    slot.innerHTML = html;
    if (follows) around.scrollTop = around.scrollHeight;
    slot.querySelectorAll(".pg-strip, .pg-typed").forEach((text) => (text.scrollTop = text.scrollHeight));
  }

  async function update() {
    // While text streams, the status line is asked for less often, since drawing it takes time from the model.
    const isDue = performance.now() - statusAt > STATUS_MS || slots().every(isAlways);
    const asked = slots().filter((slot) => isDue || !isAlways(slot)).map((slot) => [slot, slot.dataset.drawn]);
    const answer = await (await playground.ask(`live?slots=${asked.map(([slot]) => slot.dataset.live)}`)).json();
    if (isDue) statusAt = performance.now();
    for (const [slot, drawn] of asked) {
      const name = slot.dataset.live, html = answer.slots[name];
      if (slot.dataset.drawn !== drawn || html === undefined) continue;
      if (html !== null) write(slot, html);
      else {
        delete slot.dataset.live;
        playground.fire(`settled:${name}`);
      }
    }
    if (answer.epoch !== epoch && playground.shownTab() && playground.fire("epoch")) {
      epoch = answer.epoch;
      playground.fire(`shown:${playground.shownTab()}`);
    }
  }

  function showLostServer() {
    const banner = document.querySelector("[data-live=banner]");
    const words = "The server does not answer. Start it again: this page will find it, and your chats are saved.";
    if (banner) write(banner, `<div class="pg-notice error" role="alert">${words}</div>`);
  }

  async function keepUp() {
    for (;;) {
      const began = performance.now();
      await update().catch(showLostServer);
      const isIdle = epoch !== null && slots().every(isAlways);
      // A view that is slow to draw is drawn less often.
      const pause = Math.min(Math.max(isIdle ? IDLE_MS : BUSY_MS, 4 * (performance.now() - began)), 2000);
      await new Promise((resolve) => {
        wake = isIdle ? resolve : () => {};
        setTimeout(resolve, pause);
      });
    }
  }

  const onChange = () => document.querySelectorAll("[data-live]").length > ALWAYS.length && !slots().every(isAlways) && wake();
  new MutationObserver(onChange).observe(document, { subtree: true, childList: true, attributeFilter: ["data-drawn"] });
  keepUp();
})();
