"""A soak test: 8 clients send the real server 500 requests, with cancels, disconnects, bad input and worker kills."""

import json
import random
import socket
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import openai
import psutil

from benchmarks.common import converted
from benchmarks.serving import Served, served
from benchmarks.table import Row

CLIENTS, REQUESTS, KILLS = 8, 500, 4
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_HANG_SECONDS = 120
_KINDS = ("whole", "whole", "streamed", "streamed", "streamed", "cancelled", "timed out", "cut off", "bad")
_SETTINGS: tuple[dict[str, Any], ...] = (
    {},
    {"n": 3},
    {"logprobs": True, "top_logprobs": 3},
    {"extra_body": {"preset": "beam"}},
    {"response_format": {"type": "json_object"}},
)
_BAD: tuple[dict[str, Any], ...] = (
    {"temperature": -1},
    {"messages": []},
    {"logit_bias": {"99999999": 1}},
    {"extra_body": {"max_length": 3}},
)
_CALLS = tuple(
    {
        "model": "default",
        "messages": [{"role": "user", "content": f"Tell me about the number {seed}."}],
        "seed": seed,
        "max_tokens": 12,
    }
    | _SETTINGS[seed % len(_SETTINGS)]
    for seed in range(40)
)


class Soak:
    """Sends random requests to the app, and compares each reply with the reply that the same call gets alone."""

    def __init__(self, app: Served) -> None:
        self._app = app
        self._api = openai.OpenAI(base_url=f"{app.url}/v1", api_key="none", max_retries=0, timeout=_HANG_SECONDS)
        self._create: Any = self._api.chat.completions.create
        self._solo = [self._whole(call) for call in _CALLS]

    def send(self, number: int) -> str:
        """Sends the request that `number` seeds, and returns "ok" or what went wrong."""
        rng = random.Random(number)
        kind, index = rng.choice(_KINDS), rng.randrange(len(_CALLS))
        call = _CALLS[index]
        if number % (REQUESTS // KILLS) == 60:
            for worker in self._app.workers():
                worker.kill()
        try:
            if kind in ("whole", "streamed"):
                texts = self._whole(call) if kind == "whole" else self._streamed(call)
                return "ok" if texts == self._solo[index] else "differs from its solo run"
            if kind == "bad":
                with suppress(openai.BadRequestError):
                    return f"accepted {self._create(**call | rng.choice(_BAD))}"
            else:
                self._abandon(kind, call | {"max_tokens": 2000})
        except openai.OpenAIError as error:
            return "hung" if isinstance(error, openai.APITimeoutError) else f"failed: {error}"
        return "ok"

    def resources(self) -> tuple[float, int, int]:
        """Returns the megabytes, threads and open files of the app and its worker, after idle connections close."""
        self._whole(_CALLS[0])
        time.sleep(15)
        family = [self._app.process, *self._app.workers()]
        files = sum(len(process.open_files()) + len(process.net_connections("all")) for process in family)
        return (
            sum(process.memory_info().rss for process in family) / 1e6,
            sum(map(psutil.Process.num_threads, family)),
            files,
        )

    def _whole(self, call: dict[str, Any]) -> list[str]:
        return [choice.message.content for choice in self._create(**call).choices]

    def _streamed(self, call: dict[str, Any]) -> list[str]:
        choices = [chunk.choices[0] for chunk in self._create(**call, stream=True)]
        return [
            "".join(part.delta.content for part in choices if part.index == index) for index in range(call.get("n", 1))
        ]

    def _abandon(self, kind: str, call: dict[str, Any]) -> None:
        if kind == "cancelled":
            with self._create(**call | {"extra_body": {}}, stream=True) as stream:
                next(stream)
        elif kind == "timed out":
            with suppress(openai.APITimeoutError):
                self._create(**call, timeout=0.3)
        else:
            address = urlsplit(self._app.url)
            head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: 9999\r\n\r\n"
            with socket.create_connection((address.hostname, address.port or 0)) as connection:
                connection.sendall(f"{head}{json.dumps(call)}".encode())


def run() -> Iterator[Row]:
    with served(converted(_MODEL)) as app, ThreadPoolExecutor(CLIENTS) as pool:
        soak = Soak(app)
        # The first fifth of the requests fills the pools and caches, so resource use is compared from that point.
        outcomes = Counter(pool.map(soak.send, range(REQUESTS // 5)))
        before = soak.resources()
        outcomes.update(pool.map(soak.send, range(REQUESTS // 5, REQUESTS)))
        after = soak.resources()
    work = f"Soak: {REQUESTS} mixed requests from {CLIENTS} clients, {KILLS} worker kills"
    summary = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items())
    yield Row(work, summary)
    levels = ", ".join(
        f"{old:.0f} to {new:.0f} {unit}"
        for old, new, unit in zip(before, after, ("MB", "threads", "open files"), strict=True)
    )
    yield Row("The same, after 100 requests and after all", levels)
