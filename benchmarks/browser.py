"""Drives the page in a headless Chromium."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, expect, sync_playwright

from playground.settings.sections import section_of

_TIMEOUT_MS = 900_000


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))


def open_page(browser: Browser, url: str) -> Page:
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.goto(url)
    expect(page.locator("[data-view=facts]")).to_contain_text("context")
    expect(page.locator("#draft textarea")).to_be_editable()
    return page


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def unfold(page: Page, option: str) -> None:
    if not page.locator(f"#{option}").is_visible():
        page.locator("#options .pg-fold[aria-expanded=false]", has_text=section_of(option)).click()


def set_options(page: Page, options: Mapping[str, float]) -> None:
    page.get_by_role("tab", name="Config").click()
    expect(page.locator("#temperature")).to_be_visible()
    for name, value in options.items():
        unfold(page, name)
        page.locator(f"#{name} :is(input:not([type=range]), textarea)").fill(str(value))
        expect(page.locator(f"[data-view={name}-note]").last).to_contain_text("changed from")


def wait_for_samples(page: Page) -> None:
    """Waits until the board or the strip has all its samples."""
    page.wait_for_timeout(500)
    expect(page.locator("[data-view=sample-progress]")).to_be_empty()
