"""The task that writes a request's replies on the page, so that the model never waits for a browser."""

import time
from collections.abc import Callable, Iterator, Sequence

from engine import Delta, Finished
from engine.bench.logit_cache import LogitCache, ReplyLogits
from engine.core.requests.internal_events import AnyEvent, Ended, TokenScore
from engine.core.requests.reply import Reply
from engine.core.requests.request import TOP_LOGPROBS, Recording
from engine.core.tokens import common_length
from engine.generation.job import Job
from playground.background.tasks import Task

PAGE_RECORDING = Recording(TOP_LOGPROBS, logits=True)
# How often `on_change` hears of a reply that is still growing.
_CHANGE_SECONDS = 2


class Replying(Task):
    """`on_change` hears of a reply now and then, when it is finished, and when it ends in any other way."""

    def __init__(
        self,
        title: str,
        owner: tuple[str, ...],
        replies: Sequence[Reply],
        on_change: Callable[[Reply], None] = lambda reply: None,
    ) -> None:
        super().__init__(title, owner)
        self.replies, self._on_change = list(replies), on_change

    def record(self, job: Job, kept: LogitCache, keep_from: int = 0) -> None:
        """Reads the job to its end."""
        told_at: dict[int, float] = {}
        for event in keeping_logits(job, kept, keep_from):
            if isinstance(event, Finished) or (
                isinstance(event, Delta) and time.monotonic() > told_at.get(event.row, 0) + _CHANGE_SECONDS
            ):
                told_at[event.row] = time.monotonic()
                self._on_change(job.replies[event.row])

    def _replies(self) -> list[Reply]:
        return self.replies

    def end(self) -> None:
        try:
            for reply in self.replies:
                if reply.running:
                    reply.apply(Ended(self.error))
                if not reply.finished:
                    self._on_change(reply)
        finally:
            super().end()


def keeping_logits(job: Job, kept: LogitCache, keep_from: int = 0) -> Iterator[AnyEvent]:
    """The job's events. Its logits are kept from the position `keep_from` on."""
    # A reply longer than the cap keeps its beginning, which is where a prediction starts.
    trails, room = [ReplyLogits(job.order.info, params) for params, _ in job.order.rows], kept.room(job.order.info)
    for event in job:
        if isinstance(event, TokenScore) and event.logits is not None and room and event.position >= keep_from:
            kept.put(trails[event.row], job.replies[event.row].token_ids[: event.position], event.logits)
            room -= 1
        yield event


def typed_tokens(reply: Reply) -> int:
    """How many tokens at its start are the user's own text, which does not count against max_new_tokens."""
    return common_length(reply.forced, range(len(reply.forced))) if reply.typed_length else 0
