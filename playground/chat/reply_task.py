"""Collects replies for the web page in a background task, so that the model never waits for a browser."""

import time
from collections.abc import Callable, Iterator

from engine import Delta, Finished
from engine.bench.logit_cache import LogitCache, ReplyKeyHasher
from engine.core.requests.internal_events import AnyEvent, Ended, TokenScore
from engine.core.requests.reply import Reply
from engine.core.requests.request import TOP_LOGPROBS, Recording
from engine.core.tokens import common_prefix_length
from engine.generation.job import Job
from playground.background.tasks import Task

PAGE_RECORDING = Recording(TOP_LOGPROBS, logits=True)
_NOTIFY_INTERVAL_SECONDS = 2


class ReplyTask(Task):
    """A background task that collects replies as they are generated. It calls `on_change` every 2 s and at the end."""

    def __init__(
        self, title: str, owner: tuple[str, ...], reply: Reply, on_change: Callable[[Reply], None] = lambda reply: None
    ) -> None:
        super().__init__(title, owner)
        self.replies, self._on_change = [reply], on_change

    def read_job(self, job: Job, cache: LogitCache, first_position: int = 0) -> None:
        """Blocks until the generation `job` ends, and caches its replies' logits from token `first_position` on."""
        due_at: dict[int, float] = {}
        for event in events_caching_logits(job, cache, first_position):
            now = time.monotonic()
            if isinstance(event, Finished) or (isinstance(event, Delta) and now > due_at.get(event.row, 0)):
                due_at[event.row] = now + _NOTIFY_INTERVAL_SECONDS
                self._on_change(job.replies[event.row])

    def end(self) -> None:
        try:
            for reply in self.replies:
                if reply.running:
                    reply.apply(Ended(self.error))
                if not reply.finished:
                    self._on_change(reply)
        finally:
            super().end()


def events_caching_logits(job: Job, cache: LogitCache, first_position: int = 0) -> Iterator[AnyEvent]:
    """Yields a generation job's events, and caches its replies' logits from token `first_position` on."""
    # Caching stops at the cache's capacity, so a long reply keeps its first tokens, which a prediction needs first.
    room = cache.capacity_in_tokens(job.validated.info)
    hashers = [ReplyKeyHasher(job.validated.info, params) for params, _ in job.validated.rows]
    for event in job:
        if isinstance(event, TokenScore) and event.logits is not None and room and event.position >= first_position:
            cache.put(hashers[event.row], job.replies[event.row].token_ids[: event.position], event.logits)
            room -= 1
        yield event


def typed_token_count(reply: Reply) -> int:
    """Returns how many of a reply's first tokens the user typed. These do not count against max_new_tokens."""
    return common_prefix_length(reply.forced, range(len(reply.forced))) if reply.typed_length else 0
