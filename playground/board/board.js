// The board's keys, and a click on one of the strip's replies.
import { act, localActions } from "../web/actions.js";

const KEYS = { k: "keep-change", r: "revert-change" };
const TYPED_IN = "textarea, select, input:not([type=range], [type=number], [type=checkbox]), dialog *";

localActions["reveal-pin"] = (button) => document.getElementById(`pin-${button.dataset.subject}`).scrollIntoView();

document.addEventListener("keydown", (event) => {
  const action = KEYS[event.key?.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.target.matches(TYPED_IN)) return;
  if (!document.querySelector(".pg-board-head")?.offsetParent) return;
  event.preventDefault();
  act({ action });
});

// A click that ends a selection of text takes no value.
document.addEventListener("click", ({ target }) => {
  const value = target.closest(".pg-values [data-value]")?.dataset.value;
  if (value && getSelection().isCollapsed) act({ action: "take-value", subject: value });
});
