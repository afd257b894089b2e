// Picking a token on the bench, by click or arrow key.
(() => {
  // Keys come faster than the server answers, so the last pick is remembered until it has.
  let picked = { position: 0, at: -Infinity };

  function pick(position) {
    const token = document.querySelector(`.pg-strip [data-at="${position}"]`);
    if (!token) return;
    picked = { position, at: performance.now() };
    token.scrollIntoView({ block: "nearest" });
    playground.fire("pick", String(position));
  }

  document.addEventListener("click", (event) => {
    const token = event.target.closest(".pg-strip [data-at]");
    if (token) pick(Number(token.dataset.at));
  });

  document.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const isFree = event.target === document.body || event.target.closest("#bench-reply, #bench-chart, #bench-verdict");
    if (!step || event.altKey || !isFree || playground.shownTab() !== "Config") return;
    event.preventDefault();
    const shown = Number(document.querySelector("[data-picked]")?.dataset.picked ?? 0);
    pick((performance.now() - picked.at < 1000 ? picked.position : shown) + step);
  });
})();
