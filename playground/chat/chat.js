// The transcript scrolls with a streaming reply until the user scrolls away, and the two drawers open and close.
import { localActions } from "../web/actions.js";
import { onFrame } from "../web/stream.js";
import { effects } from "../web/views.js";

const NEAR_THE_END = 40, FOCUS_MS = 30_000;
const WIDE = { chats: "(min-width: 900px)", "side-panel": "(min-width: 1200px)" };
const root = document.documentElement;
let isFollowing = true, lastTop = 0, transcript = null;

function follow(isOn = true) {
  isFollowing = isOn;
  if (!transcript) return;
  // The first screen is read from its top.
  if (isOn && !transcript.querySelector(".pg-welcome")) lastTop = transcript.scrollTop = transcript.scrollHeight;
  const isAway = !isOn && transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight > NEAR_THE_END;
  document.getElementById("to-end").classList.toggle("shown", isAway);
}

function onScroll() {
  const top = transcript.scrollTop, isNear = transcript.scrollHeight - top - transcript.clientHeight < NEAR_THE_END;
  // The reply may have grown since the last scroll to its end, so only scrolling upwards stops the following.
  const wasFollowing = isFollowing, isUp = top < Math.min(lastTop, transcript.scrollHeight - transcript.clientHeight) - 1;
  if (!wasFollowing || isUp) follow(!isUp && isNear && top > lastTop);
  lastTop = transcript.scrollTop;
}

function watchTranscript() {
  if (!(transcript = document.getElementById("chat"))) return setTimeout(watchTranscript, 20);
  const sizes = new ResizeObserver(() => follow(isFollowing));
  [transcript, transcript.firstElementChild].forEach((element) => sizes.observe(element));
  transcript.addEventListener("scroll", onScroll);
  // Looking at another version, or opening an editor or a fold, keeps the scroll position.
  transcript.addEventListener("click", ({ target }) => target.closest(".pg-versions, summary, [data-action^=edit]") && follow(false));
}

// The message box can take the focus only once the page is visible.
function focusBox() {
  if (document.activeElement !== document.body) return;
  if (root.dataset.stream && document.querySelector("#draft textarea")?.checkVisibility({ visibilityProperty: true })) {
    effects.focus("#draft textarea");
  } else if (performance.now() < FOCUS_MS) setTimeout(focusBox, 50);
}

// A drawer stands beside the transcript where there is room, and over it elsewhere. Its state is remembered only when beside.
const isWide = (name) => matchMedia(WIDE[name]).matches;
const setDrawer = (name, isOpen) => root.toggleAttribute(`data-${name}`, isOpen);
const resetDrawer = (name) => setDrawer(name, isWide(name) && localStorage.getItem(`playground-${name}`) !== "closed");
const closeDrawers = () => Object.keys(WIDE).forEach((name) => isWide(name) || setDrawer(name, false));

localActions.drawer = ({ dataset: { subject: name } }) => {
  const isOpen = !root.hasAttribute(`data-${name}`);
  closeDrawers();
  setDrawer(name, isOpen);
  if (isWide(name)) localStorage.setItem(`playground-${name}`, isOpen ? "open" : "closed");
  document.querySelector(isOpen ? `#${name} [data-action=drawer]` : `#show-${name}`).focus();
};
for (const name in WIDE) {
  resetDrawer(name);
  matchMedia(WIDE[name]).addEventListener("change", () => resetDrawer(name));
}
document.addEventListener("pointerdown", ({ target }) => target.closest("#chat-column") && closeDrawers());

// A finished reply is rendered anew. Its thought stays unfolded if the user unfolded it while it streamed.
let unfoldedThought = null;
document.addEventListener("toggle", ({ target }) => {
  if (target.matches("[data-view=growing] > .pg-thought")) unfoldedThought = target.open ? target : null;
}, true);
onFrame(() => {
  if (!unfoldedThought || unfoldedThought.isConnected) return;
  document.querySelector(".pg-turn.last :not([data-view=growing]) > .pg-thought")?.toggleAttribute("open", true);
  unfoldedThought = null;
});

localActions.follow = effects.follow = () => follow();
effects["close-drawers"] = closeDrawers;
watchTranscript();
focusBox();
