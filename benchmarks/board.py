"""Times how long the board of four prompts by four samples takes to be marked after a slider moves."""

from collections.abc import Iterator

from benchmarks.browser import chromium, open_page, press, set_options, unfold, wait_for_samples
from benchmarks.common import TEXT_MODEL, converted
from benchmarks.serving import served
from benchmarks.table import Row, median_and_range

_NEW_TOKENS = 256
# Each slider's first value and its step. The nearest values are the slowest, as more tokens stay and must be checked.
_MOVES = {
    "temperature": (0.71, 0.03),
    "top_p": (0.89, -0.02),
    "repetition_penalty": (1.01, 0.02),
    "dry_multiplier": (0.1, 0.1),
}
_STEPS = 11
# Moves a slider, and returns the milliseconds until the frame that shows all 16 marks for the new value.
_DRAG = """([name, value]) => new Promise((resolve) => {
  const slider = document.querySelector(`#${name} input[type=range]`), began = performance.now();
  const head = document.querySelector('[data-view=board-head]');
  const observer = new MutationObserver(() => {
    const isMarked = head.querySelectorAll('i.same, i.changed').length === 16;
    if (!isMarked || !head.querySelector('.pg-one-line').textContent.endsWith(`→ ${value}`)) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - began)));
  });
  observer.observe(head, {subtree: true, childList: true, characterData: true, attributes: true});
  slider.value = value;
  slider.dispatchEvent(new Event('input', {bubbles: true}));
})"""


def run() -> Iterator[Row]:
    with chromium() as browser, served(converted(TEXT_MODEL)) as app, open_page(browser, app.url) as page:
        set_options(page, {"max_new_tokens": _NEW_TOKENS})
        press(page, "Board")
        press(page, "Pin all four")
        for name, (first, step) in _MOVES.items():
            unfold(page, name)
            wait_for_samples(page)
            times = []
            for index in range(_STEPS):
                times.append(page.evaluate(_DRAG, [name, round(first + index * step, 2)]))
                page.wait_for_timeout(1000)  # The changed samples are being written when the slider next moves.
            yield Row(f"From the slider of `{name}` to the marked board, ms", median_and_range(times))
            page.locator("[data-action=revert-change]").click()
