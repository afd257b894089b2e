"""Benchmarks the page in a real browser, which shares the cores with the model."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator

from playwright.sync_api import Browser, Page, expect

from benchmarks.browser import chromium, open_page, set_options
from benchmarks.common import PROMPT, TEXT_MODEL, converted, passage_ids
from benchmarks.serving import served
from benchmarks.table import Row, comparison, interleaved, median_and_range
from engine.core.requests.reply import Reply
from engine.text.tokenizer import Tokenizer
from playground.store.chat_store import ChatStore
from playground.store.conversation import Conversation, UserMessage
from run import ROOT

_NEW_TOKENS = 256
_OPTIONS = {"max_new_tokens": _NEW_TOKENS, "min_length": 10**6}
_EARLIER = "The keeper **climbed** the stairs, and then:\n\n1. trimmed the wick\n2. wrote the weather in the `log`"
# Moves the temperature slider, and returns the milliseconds until the frame after the chart has changed.
_DRAG = """(value) => new Promise((resolve) => {
  const slider = document.querySelector('#temperature input[type=range]'), began = performance.now();
  const done = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - began)));
  const observer = new MutationObserver(() => { observer.disconnect(); done(); });
  const changes = {subtree: true, childList: true, characterData: true};
  observer.observe(document.querySelector('[data-view=bench-chart]'), changes);
  slider.value = value;
  slider.dispatchEvent(new Event('input', {bubbles: true}));
})"""
# Sends the message, and returns the share of the reply's new text that appears per second until the reply ends.
_WATCH = """() => new Promise((resolve) => {
  const transcript = document.querySelector('[data-view=transcript]');
  let given = null, first = null;
  const observer = new MutationObserver(() => {
    const turn = transcript.lastElementChild, length = turn.querySelector('.pg-text')?.textContent.length;
    if (given === null && !turn.querySelector('[data-view=growing]')) return;
    given ??= length;
    if (!first && length > given) first = {length, at: performance.now()};
    if (!turn.querySelector('.pg-figures')) return;
    observer.disconnect();
    resolve(1000 * (length - first.length) / (length - given) / (performance.now() - first.at));
  });
  observer.observe(transcript, {subtree: true, childList: true, characterData: true});
  document.querySelector('#composer .submit').click();
})"""


def run() -> Iterator[Row]:
    with chromium() as browser:
        yield _slider(browser)
        yield _streaming(browser, "in a short chat", turns=2)
        yield _streaming(browser, "in a chat of 500 turns", turns=500)
        yield _streaming(browser, "from token 4,000 of a reply", turns=2, given_tokens=4000)


def _slider(browser: Browser) -> Row:
    with served(converted(TEXT_MODEL)) as app, open_page(browser, app.url) as page:
        set_options(page, _OPTIONS)
        page.locator("#bench-prompt textarea").fill(PROMPT)
        page.keyboard.press("Enter")
        expect(page.locator("button.pg-candidate")).to_have_count(8)
        times = []
        for step in range(21):
            page.wait_for_timeout(600)
            times.append(page.evaluate(_DRAG, 0.8 + step / 25))
    return Row("From a slider to the redrawn chart, ms", median_and_range(times))


def _streaming(browser: Browser, title: str, turns: int, given_tokens: int = 0) -> Row:
    with served(converted(TEXT_MODEL)) as app:
        _store_chat(ChatStore(app.home / "chats.sqlite3"), turns - 1)
        with open_page(browser, app.url) as page:
            set_options(page, _OPTIONS | {"max_length": 1024 + given_tokens})
            page.get_by_role("tab", name="Chat").click()
            page.locator(".pg-chat").click()
            box, last, prompt_lengths = page.locator("#draft textarea"), page.locator(".pg-turn.last"), [0]
            # Really generate the last earlier turn, so that turns beyond the context are marked before the timing.
            expect(page.locator(".pg-turn")).to_have_count(turns - 1)
            box.fill("Go on.")
            page.evaluate(_WATCH)
            page.locator("#side-reply_start textarea").fill(_prose(given_tokens))

            def in_the_browser() -> float:
                expect(page.locator(".pg-turn")).to_have_count(turns)
                box.fill(PROMPT)
                share = page.evaluate(_WATCH)
                [length] = re.findall(r"([\d,]+) prompt tokens", last.locator(".pg-figures").text_content() or "")
                prompt_lengths.append(int(length.replace(",", "")))
                last.locator("[data-action=undo]").click()
                expect(box).not_to_be_empty()
                time.sleep(1)
                return float(_NEW_TOKENS * share)

            in_the_browser()
            prompt = _prose(prompt_lengths[-1] + given_tokens)
            ours, theirs = interleaved(5, in_the_browser, lambda: _on_the_command_line(page, prompt), warm_up=False)
    return comparison(f"Tokens/s seen in the browser, {title}", ours, "our command line", theirs)


def _on_the_command_line(page: Page, prompt: str) -> float:
    """Returns the tokens per second of the generate command. The page is paused meanwhile, so it takes no CPU time."""
    flags = [f"--set={name}={value}" for name, value in _OPTIONS.items()]
    command = [sys.executable, str(ROOT / "app.py"), "generate", f"--model={converted(TEXT_MODEL)}", *flags]
    session = page.context.new_cdp_session(page)
    session.send("Debugger.enable")
    session.send("Debugger.pause")
    result = json.loads(subprocess.check_output([*command, "--json", "--raw", prompt]))
    session.detach()
    return float(result["tokens_per_second"])


def _store_chat(library: ChatStore, turns: int) -> None:
    conversation = Conversation()
    for _ in range(turns):
        conversation.last = conversation.add(conversation.last, UserMessage.from_text("Go on."), Reply(0, _EARLIER))
    library.save(conversation, conversation.nodes, title="Earlier")


def _prose(tokens: int) -> str:
    folder = converted(TEXT_MODEL)
    return Tokenizer(folder / "tokenizer.json").decode((passage_ids(folder) * 10)[:tokens])
