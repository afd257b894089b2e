"""Benchmarks the time to the first token, after a long chat and after a picture."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from PIL import Image

from benchmarks.common import (
    TEXT_MODEL,
    converted,
    evict_prompts,
    long_chat,
    new_tab,
    original,
    our_worker,
    token_times,
)
from benchmarks.peers.programs import peer
from benchmarks.table import Row, comparison, interleaved
from engine import Finished, GeneratorParams
from engine.core.chat.messages import Message
from engine.core.requests.arguments import make_request
from engine.core.requests.request import Generate
from engine.sources.catalogue import DEFAULT_VISION_MODEL
from playground.chat.current_chat import CurrentChat
from playground.chat.reply_task import PAGE_RECORDING

_ONE_TOKEN = GeneratorParams("precise", max_new_tokens=1, min_length=10**6)


def run() -> Iterator[Row]:
    yield from _follow_up()
    yield from _picture()


def _follow_up() -> Iterator[Row]:
    with our_worker(converted(TEXT_MODEL)) as backend:
        chat = new_tab(backend)[CurrentChat]
        chat.switch_to(backend.chats.new(long_chat(4)))
        last = chat.conversation.path()[-1]
        question = Generate(
            params=_ONE_TOKEN, messages=last.messages_followed_by(Message.of("user", "And what happened then?"))
        )

        def cold() -> float:
            evict_prompts(backend)
            return token_times(backend, question)[0]

        def warm(is_typed: bool) -> float:
            # Leave the cache as the last reply would: only that reply's prompt can be reused.
            evict_prompts(backend)
            token_times(backend, replace(question, messages=last.messages()))
            if is_typed:
                list(chat.prefill_history() or ())
            return token_times(backend, question)[0]

        colds, typed, pasted = interleaved(5, cold, lambda: warm(True), lambda: warm(False))
    yield comparison(
        "First token of a typed follow-up after 2,000 tokens, s", typed, "our cold time", colds, less_is_better=True
    )
    yield comparison(
        "The same, sent before the 475-token reply is read again", pasted, "our cold time", colds, less_is_better=True
    )


def _picture() -> Iterator[Row]:
    question, params = "What is this?", _ONE_TOKEN.replace(max_image_tiles=4)
    with (
        our_worker(converted(DEFAULT_VISION_MODEL)) as backend,
        peer("transformers", original(DEFAULT_VISION_MODEL)) as transformers,
        tempfile.TemporaryDirectory() as scratch,
    ):
        files = [Path(scratch, f"{number}.jpg") for number in range(6)]
        for number, file in enumerate(files):
            Image.effect_mandelbrot((1600, 1200), (-2, -1.2, 1, 1.2), 40 + number).convert("RGB").save(file)
        unseen, lengths = iter(files), set()

        def ours() -> float:
            began = time.perf_counter()
            events = backend.host.current().submit(
                replace(make_request(question, params, [next(unseen)]), recording=PAGE_RECORDING)
            )
            lengths.add(next(event.prompt_tokens for event in events if isinstance(event, Finished)))
            return time.perf_counter() - began

        def theirs() -> float:
            result = transformers(picture=str(files[0]), question=question, longest_edge=1024)
            lengths.add(result["tokens"])
            return float(result["seconds"])

        mine, other = interleaved(len(files) - 1, ours, theirs)
    assert len(lengths) == 1, f"the two sides tile the picture differently, giving these prompt lengths: {lengths}"
    yield comparison(
        "A picture of 4 tiles to first token, SmolVLM-256M, s", mine, "transformers float32", other, less_is_better=True
    )
