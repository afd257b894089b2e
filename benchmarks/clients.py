"""API clients of the real server, on SmolLM2-360M in 8 bits: many at once, one alone, and small behind big."""

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import openai

from benchmarks.common import PASSAGE, converted
from benchmarks.peers.programs import gguf, llama_server
from benchmarks.serving import released_checkout, served
from benchmarks.table import Row, duel, interleaved, spread
from engine.generation.slots import MAX_IDLE_SLOTS
from engine.sources.catalogue import DEFAULT_MODEL

CLIENTS, NEW_TOKENS = 8, 128
_SHORT_REPLY = 48
_FOR_US = {"min_length": 10**6}
# With the values of our default preset.
_FOR_LLAMA = {"ignore_eos": True, "temperature": 0.7, "top_k": 40, "top_p": 0.9, "min_p": 0}
_TOPICS = (
    "bees",
    "the tides",
    "glass",
    "a lighthouse keeper",
    "old maps of the northern coast",
    "salt",
    "chess",
    "rain",
)


class Client:
    """`extras` make that server write every token that it may."""

    def __init__(self, url: str, extras: Mapping[str, object] = _FOR_US) -> None:
        self.create: Any = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).chat.completions.create
        self._extras = extras

    def ask(self, text: str, tokens: int, **more: object) -> Any:
        messages = [{"role": "user", "content": text}]
        return self.create(
            model="default", messages=messages, max_tokens=tokens, seed=1, extra_body=self._extras, **more
        )

    def stream(self, text: str, tokens: int = NEW_TOKENS) -> str:
        return "".join(chunk.choices[0].delta.content or "" for chunk in self.ask(text, tokens, stream=True))

    def forget(self) -> None:
        """Pushes every prompt out of the prefix cache, but for the template's own beginning."""
        for number in range(MAX_IDLE_SLOTS):
            self.ask(f"{number} times {number} is how much?", 1)

    def rate(self, prompts: Sequence[str], at_once: int, replies: list[list[str]]) -> float:
        """Tokens a second from the first call to the last token, with the prompts read cold."""
        self.forget()
        began = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            replies.append(list(pool.map(self.stream, prompts)))
        return len(prompts) * NEW_TOKENS / (time.perf_counter() - began)


def run() -> Iterator[Row]:
    folder = converted(DEFAULT_MODEL)
    with served(folder) as app:
        client = Client(app.url)
        yield from _many(client)
        yield _behind_a_big_one(client)
        yield _alternating(client)
    yield alone(folder)


def _many(client: Client) -> Iterator[Row]:
    prompts, replies = [f"Write a long essay about {topic}." for topic in _TOPICS], list[list[str]]()
    with llama_server(gguf(DEFAULT_MODEL), CLIENTS) as url:
        llama = partial(Client(url, _FOR_LLAMA).rate, prompts, CLIENTS, [])
        together, theirs = interleaved(7, partial(client.rate, prompts, CLIENTS, replies), llama)
    work = f"{CLIENTS} API clients with different prompts, tokens/s in all"
    yield duel(work, together, f"llama.cpp's server, Q8_0, {CLIENTS} slots", theirs)
    sides = (partial(client.rate, prompts, at_once, replies) for at_once in (CLIENTS, 1))
    together, apart = interleaved(2, *sides, warm_up=False)
    yield duel("The same", together, "ours, one by one", apart)
    same = sum(len(set(texts)) == 1 for texts in zip(*replies, strict=True))
    yield Row("The same: replies that equal their solo runs", f"{same} of {CLIENTS}")


def alone(folder: Path) -> Row:
    """Many short rounds on several pairs of servers, since machine and processes vary more than the sides."""
    now, then, replies = list[float](), list[float](), set[str]()

    def rate(client: Client) -> float:
        began = time.perf_counter()
        replies.add(client.stream("Write a long essay about bees.", _SHORT_REPLY))
        return _SHORT_REPLY / (time.perf_counter() - began)

    with released_checkout() as checkout:
        for _ in range(2):
            with served(folder) as ours, served(folder, checkout) as released:
                sides = interleaved(15, partial(rate, Client(ours.url)), partial(rate, Client(released.url)))
            now, then = now + sides[0], then + sides[1]
    assert len(replies) == 1, "the release gives another reply"
    return duel("One API client alone, tokens/s", now, "release 1", then)


def _behind_a_big_one(client: Client) -> Row:
    waits = []
    with client.ask("Write a long story.", 2000, n=128, stream=True) as big, ThreadPoolExecutor(1) as pool:
        for topic in _TOPICS:
            began, small = time.perf_counter(), pool.submit(client.ask, f"Name a fact about {topic}.", 4)
            while not small.done():
                next(big)
            waits.append(time.perf_counter() - began)
            assert small.result().usage.completion_tokens == 4
            for _ in range(800):
                next(big)
    return Row("A 4-token request behind n=128, max_tokens=2000, s", spread(waits))


def _alternating(client: Client) -> Row:
    def first_tokens() -> float:
        began = time.perf_counter()
        for text in (PASSAGE, PASSAGE.upper()):
            client.ask(text, 1)
        return (time.perf_counter() - began) / 2

    cold, warm = [], []
    for _ in range(3):
        client.forget()
        cold.append(first_tokens())
        warm.append(first_tokens())
    return duel("First token of two long prompts that alternate, s", warm, "our cold time", cold, less_is_better=True)
