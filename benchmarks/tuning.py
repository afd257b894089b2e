"""Predictions, and the stores behind the page."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.common import PASSAGE, converted, new_tab, our_worker
from benchmarks.table import Row, spread
from engine import GeneratorParams
from engine.bench.logit_cache import LogitCache, ReplyLogits
from engine.bench.what_if import Prediction
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.internal_events import PromptInfo
from engine.core.requests.reply import Reply
from engine.sources.catalogue import DEFAULT_MODEL
from playground.backend.shared import Backend
from playground.chat import chat_list
from playground.config.bench import Bench
from playground.settings.settings import Settings
from playground.store.chats import Chats
from playground.store.conversation import Conversation, UserMessage
from playground.store.library import ChatStore

PROMPT = "Write a long story about a lighthouse keeper."


def run() -> Iterator[Row]:
    with our_worker(converted(DEFAULT_MODEL)) as backend:
        yield from _predictions(backend)
        yield _saved_chats(backend)
    yield _kept_logits()


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _predictions(backend: Backend) -> Iterator[Row]:
    """The worst case: nothing changes, so all 300 tokens are drawn again."""
    for title, options in (
        ("top_k 40 and top_p 0.9", {}),
        ("top_p 0.9 alone", {"top_k": 0}),
        ("no cut-off at all", {"top_k": 0, "top_p": 1.0}),
    ):
        tab = new_tab(backend)
        tab[Settings].overrides = {"max_new_tokens": 300, "min_length": 10**6, **options}
        bench = tab[Bench]
        bench.run(PROMPT)
        while bench.is_busy:
            time.sleep(0.1)
        assert bench.turn
        predict = partial(bench.prediction, bench.turn)
        assert predict() == Prediction("same", 300)
        times = [1000 * seconds(predict) for _ in range(9)]
        yield Row(f"Predicting a 300-token reply, {title}, ms", spread(times))


def _kept_logits() -> Row:
    kept, prompt = LogitCache(), PromptInfo(0, np.zeros(1, np.int64), False, (), 200_000, 4096, Path())
    trail, before = ReplyLogits(prompt, GeneratorParams()), psutil.Process().memory_info().rss
    for position in range(3000):
        kept.put(trail, tuple(range(position)), np.ones(prompt.vocab_size, np.float32))
    grown = psutil.Process().memory_info().rss - before
    return Row(
        "The server's growth over 3,000 tokens of a 200,000-token vocabulary, 2.4 GB of logits", byte_size(grown)
    )


def _saved_chats(backend: Backend) -> Row:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        library = ChatStore(Path(scratch, "chats.sqlite3"))
        for _ in range(1000):
            conversation = Conversation()
            conversation.add(None, UserMessage.typed(PROMPT), Reply(0, PASSAGE))
            library.save(conversation, conversation.nodes, title=PROMPT)
        tab = new_tab(replace(backend, chats=Chats(library)))

        def draw(words: str) -> float:
            tab.fields[chat_list.SEARCH] = words
            return median(1000 * seconds(partial(chat_list.feature.views["chat-list"].draw, tab)) for _ in range(5))

        return Row("Listing and searching 1,000 saved chats, ms", f"{draw(''):.0f} and {draw('absent'):.0f}")
