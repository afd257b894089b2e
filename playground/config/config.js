// Picking a token by click or arrow key, searching the options, and keeping the chart in view.
import { act } from "../web/actions.js";
import { onFrame } from "../web/stream.js";
import "../web/views.js";

let lastPicked = null;

// Scrolls the reply to the token that the chart shows.
onFrame(({ views }) => {
  if (views?.["bench-chart"] === undefined) return;
  const picked = document.querySelector("[data-picked]")?.dataset.picked;
  if (picked === lastPicked) return;
  const strip = document.querySelector(".pg-strip"), token = strip?.querySelector(`[data-at="${(lastPicked = picked)}"]`);
  const top = token?.getBoundingClientRect().top - strip?.getBoundingClientRect().top;
  if (top < 0 || top > strip?.clientHeight - 20) strip.scrollTop += top - strip.clientHeight / 2;
});

// Scrolls the row of versions to the one that is shown.
onFrame(({ views }) => {
  const card = views?.["bench-versions"] && document.querySelector(".pg-version[aria-pressed=true]");
  const row = card?.parentElement, left = card?.offsetLeft - row?.scrollLeft;
  if (left < 0 || left + card?.offsetWidth > row?.clientWidth) row.scrollLeft = card.offsetLeft - (row.clientWidth - card.offsetWidth) / 2;
});

document.addEventListener("click", ({ target }) => {
  const token = target.closest(".pg-strip [data-at]");
  if (token) act({ action: "pick", subject: token.dataset.at });
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: "-1", ArrowRight: "1" }[event.key];
  const isFree = event.target === document.body || (event.target.closest(".pg-reply-columns") && !event.target.matches("input"));
  if (!step || event.altKey || !isFree || !document.querySelector(".pg-strip")?.offsetParent) return;
  event.preventDefault();
  act({ action: "pick-beside", subject: step });
});

function search(typed) {
  const plain = (text) => text.toLowerCase().replace(/[-_]/g, " ");
  const words = plain(typed).split(/\s+/).filter(Boolean), options = [...document.querySelectorAll("#options .pg-option")];
  for (const option of options) {
    const about = plain(`${option.closest(".pg-group").querySelector(".pg-fold").textContent} ${option.querySelector("[data-group]").dataset.group} ${option.querySelector(".pg-control").textContent}`);
    option.toggleAttribute("data-unmatched", !words.every((word) => about.includes(word)));
  }
  document.getElementById("options").toggleAttribute("data-searching", words.length > 0);
  document.getElementById("no-option").hidden = options.some((option) => !option.hasAttribute("data-unmatched"));
}

document.addEventListener("input", ({ target }) => {
  if (target.id === "option-search") search(target.value);
  else if (target.matches("#options [type=range]") && matchMedia("(max-width: 899px)").matches) {
    document.querySelector("[data-view=bench-verdict]:not(:empty)")?.scrollIntoView({ block: "start" });
  }
});
