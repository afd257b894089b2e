"""Writes one request's events into replies."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from engine import Delta, Finished, Notice, Progress, Started
from engine.core.recording import AnyEvent, Beams, PromptInfo, Recording, TokenScore
from engine.core.request import Request
from engine.tuning.replay import TOP_LOGPROBS
from playground.state.backend import Backend
from playground.state.reply import Reply

PAGE_RECORDING = Recording(TOP_LOGPROBS, logits=True)
# How often `on_change` hears of a reply that is still growing.
_CHANGE_SECONDS = 2


class Recorder:
    """`another` makes a reply for each sample or beam beyond `replies`. Logits are kept from `keep_from` on."""

    def __init__(
        self,
        backend: Backend,
        replies: Sequence[Reply],
        another: Callable[[], Reply] | None = None,
        on_change: Callable[[Reply], None] = lambda reply: None,
        keep_from: int = 0,
    ) -> None:
        self._backend, self._another, self._on_change, self._keep_from = backend, another, on_change, keep_from
        self.replies = list(replies)
        self.request = Request(())
        self._room = 0
        self._told_at: dict[Reply, float] = {}
        for reply in replies:
            reply.running, reply.error, reply.finished, reply.beams = True, "", None, []

    def __call__(self, event: AnyEvent) -> None:
        match event:
            case Delta() | TokenScore() | Finished():
                self._record(self._reply(event.row), event)
            case Beams():
                self.replies[0].beams.append(event)
            case Started():
                for row, reply in enumerate(self.replies):
                    self._start(reply, event, row)
            case PromptInfo():
                self._room = self._backend.kept.room(event)
                for reply in self.replies:
                    reply.prompt = event
            case Progress() | Notice():
                for reply in (reply for reply in self.replies if not reply.finished):
                    reply.progress = event if isinstance(event, Progress) else None
                    reply.notices += (event.text,) if isinstance(event, Notice) else ()

    def end(self, error: str) -> None:
        for reply in self.replies:
            reply.error, reply.progress = "" if reply.finished else error, None
            # First, so that a reply that shows as finished has been saved.
            self._on_change(reply)
        for reply in self.replies:
            reply.running = False

    def _reply(self, row: int) -> Reply:
        first = self.replies[0]
        while len(self.replies) <= row:
            assert self._another
            assert first.started
            reply = self._another()
            reply.prompt, reply.beams = first.prompt, first.beams
            self._start(reply, first.started, len(self.replies))
            self.replies.append(reply)
        return self.replies[row]

    def _start(self, reply: Reply, started: Started, row: int) -> None:
        model, rows = self._backend.client.model, self.request.rows
        assert model
        reply.started, reply.origin = started, model.origin
        reply.params = model.folder.under(rows[row]) if rows[1:] else started.params
        if rows[1:]:
            reply.seed = reply.params.random_seed
        elif started.params.num_samples > 1:
            reply.seed, reply.sample = (started.seed + row) % 2**63, row
        else:
            reply.seed = started.seed

    def _record(self, reply: Reply, event: Delta | TokenScore | Finished) -> None:
        reply.progress = None
        if isinstance(event, TokenScore):
            reply.scores[event.position] = replace(event, logits=None, row=0)
            # A reply longer than the cap keeps its beginning, which is where a prediction starts.
            if event.logits is not None and reply.prompt and self._room and event.position >= self._keep_from:
                self._backend.kept.put(reply.prompt, reply.token_ids[: event.position], event.logits)
                self._room -= 1
        elif isinstance(event, Delta):
            if event.replace and self.request.reply_start and not reply.beams:
                # Only now is it known for a start that was given as text.
                reply.start_length = len(event.token_ids)
            reply.text = event.text if event.replace else reply.text + event.text
            reply.token_ids = event.token_ids if event.replace else reply.token_ids + event.token_ids
            if time.monotonic() > self._told_at.get(reply, 0) + _CHANGE_SECONDS:
                self._told_at[reply] = time.monotonic()
                self._on_change(reply)
        else:
            model = self._backend.client.model
            reply.finished, reply.origin = event, model.origin if model else reply.origin
            self._on_change(reply)
