"""Makes the manual's screenshots and its recording, from the real page and the default model.

Usage: python -m benchmarks.pictures
"""

import io
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import Page, expect

from benchmarks.browser import chromium, open_page, press, set_options, wait_for_samples
from benchmarks.common import converted
from benchmarks.serving import served
from engine.sources.catalogue import DEFAULT_MODEL
from run import ROOT, TOOLS

_DOCS = ROOT / "docs"
_STORY = "Begin a short story about a lighthouse keeper."
_PINNED = ("Write one sentence about the sea.", "Invent a slogan for a bakery.", "Describe rain in one sentence.")
# A screenshot has no mouse pointer, so the recording draws one.
_POINTER = """() => {
  const dot = document.body.appendChild(document.createElement('div'));
  dot.style = `position: fixed; z-index: 999; width: 26px; height: 26px; margin: -13px; border-radius: 50%;
    pointer-events: none; background: #f59e0b66; border: 2px solid #b45309`;
  addEventListener('pointermove', ({x, y}) => Object.assign(dot.style, {left: `${x}px`, top: `${y}px`}));
}"""


def main() -> None:
    os.environ["ONNX_PLAYGROUND_HOME"] = str(TOOLS / "benchmarks")
    with chromium() as browser, TemporaryDirectory() as scratch:
        # The page names a model by its folder.
        model = shutil.copytree(converted(DEFAULT_MODEL), Path(scratch, Path(DEFAULT_MODEL).name))
        for make in (_record_the_board, _show_a_reply_and_its_strip, _show_a_search):
            with served(model) as app, open_page(browser, app.url) as page:
                make(page)


def _record_the_board(page: Page) -> None:
    frames: list[Image.Image] = []
    durations: list[int] = []

    def record(milliseconds: int) -> None:
        frames.append(_screenshot(page))
        durations.append(milliseconds)

    page.get_by_role("tab", name="Config").click()
    press(page, "Board")
    for count, prompt in enumerate(_PINNED, 1):
        _type_prompt(page, prompt)
        expect(page.locator(".pg-pin")).to_have_count(count)
    wait_for_samples(page)
    page.evaluate(_POINTER)
    track = page.locator("#temperature [type=range]").bounding_box()
    assert track
    left, middle = track["x"] + 8 + 0.35 * (track["width"] - 16), track["y"] + track["height"] / 2
    page.mouse.move(left, middle)
    record(1200)
    page.mouse.down()
    for step in range(1, 13):
        page.mouse.move(left + step * step * 0.3, middle)
        page.wait_for_timeout(60)
        record(250)
    page.mouse.up()
    while page.locator("[data-view=sample-progress]").inner_text():
        record(250)
    record(3000)
    page.keyboard.press("k")
    expect(page.locator("[data-view=toast]")).to_contain_text("Kept")
    record(1500)
    frames[0].save(_DOCS / "board.gif", save_all=True, append_images=frames[1:], duration=durations, loop=0)


def _show_a_reply_and_its_strip(page: Page) -> None:
    set_options(page, {"random_seed": 3, "max_new_tokens": 140})
    page.locator("#options").evaluate("options => options.scrollTo(0, 0)")
    _type_prompt(page, _STORY)
    expect(page.locator("button.pg-candidate")).to_have_count(8)
    page.locator("button.pg-candidate:not(:has(b))").first.click()
    expect(page.locator(".pg-version")).to_have_count(2)
    page.locator("#temperature [type=range]").fill("1")
    expect(page.locator("[data-view=temperature-range]")).to_contain_text("same reply")
    page.wait_for_timeout(3000)
    _screenshot(page).save(_DOCS / "config-tab.png", optimize=True)
    press(page, "Compare values of temperature")
    wait_for_samples(page)
    _screenshot(page).save(_DOCS / "strip.png", optimize=True)


def _show_a_search(page: Page) -> None:
    page.get_by_role("tab", name="Experiments").click()
    page.locator("[data-subject='tickets.csv']").click()
    expect(page.locator("[data-view=estimate]")).to_contain_text("search")
    press(page, "Find the best settings")
    expect(page.locator("[data-view=experiment]")).to_contain_text("Done after")
    expect(page.locator("[data-view=estimate]")).to_contain_text("search")
    _screenshot(page).save(_DOCS / "experiments-tab.png", optimize=True)


def _type_prompt(page: Page, prompt: str) -> None:
    page.locator("#bench-prompt textarea").fill(prompt)
    page.keyboard.press("Enter")


def _screenshot(page: Page) -> Image.Image:
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


if __name__ == "__main__":
    main()
