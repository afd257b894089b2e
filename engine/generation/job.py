"""A request that a model has taken, as its sender sees it."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from engine.core.requests.events import Delta, Finished
from engine.core.requests.internal_events import AnyEvent, Ended, TokenScore
from engine.core.requests.reply import Reply
from engine.generation.validated import ValidatedRequest

_log = logging.getLogger(__name__)
# Without a time-out, Ctrl+C could not end a wait on Windows.
_WAIT_SECONDS = 0.5


class Executor(Protocol):
    """Where a model's scheduler runs: in this process, or in a worker."""

    def cancel(self, job: "Job") -> None: ...

    def drive(self, job: "Job") -> bool:
        """Does some of the work if that is the waiter's to do, and says whether it is."""


class Job:
    """Its events are folded into `replies` as its one reader takes them, by iterating or with `poll`.

    Reading past the last one raises the job's error, if it has one. `on_arrival` is called, from any thread, when
    there is more to read. A reply whose worker had to be killed to stop it ends without a Finished.
    """

    def __init__(self, order: ValidatedRequest, executor: Executor, replies: Sequence[Reply] = ()) -> None:
        self.order, self.request, self._executor = order, order.request, executor
        self.replies = [*replies, *(Reply() for _ in order.rows[len(replies) :])]
        for row, reply in enumerate(self.replies):
            reply.row = row
        self.is_cancelled = self.is_over = self.is_read = False
        self.on_arrival: Callable[[], object] = lambda: None
        self._unread: deque[AnyEvent] = deque()
        self._arrived = threading.Condition()
        self._began, self._tokens = time.monotonic(), 0

    @property
    def unread(self) -> int:
        return len(self._unread)

    def cancel(self) -> None:
        if not self.is_over and not self.is_cancelled:
            self.is_cancelled = True
            self._executor.cancel(self)

    def emit(self, *events: AnyEvent) -> None:
        with self._arrived:
            for event in events:
                if not self.is_over:
                    self._unread.append(event)
                    self._account(event)
            self._arrived.notify_all()
        self.on_arrival()

    def wait(self, seconds: float = _WAIT_SECONDS) -> None:
        """Until there is more to read, or about that long."""
        if not self._unread and not self.is_over and not self._executor.drive(self):
            with self._arrived:
                self._arrived.wait_for(lambda: self._unread, seconds)

    def poll(self) -> Iterator[AnyEvent]:
        """The events that have come, without waiting for more."""
        while self._unread:
            event = self._unread.popleft()
            for reply in (
                [self.replies[event.row]] if isinstance(event, Delta | TokenScore | Finished) else self.replies
            ):
                reply.apply(event)
            if not isinstance(event, Ended):
                yield event
                continue
            self.is_read = True
            if event.error:
                raise event.error

    def __iter__(self) -> Iterator[AnyEvent]:
        while not self.is_read:
            self.wait()
            yield from self.poll()

    def result(self) -> list[Reply]:
        """Reads it to its end."""
        deque(self, maxlen=0)
        return self.replies

    def _account(self, event: AnyEvent) -> None:
        if isinstance(event, Finished):
            self._tokens += len(event.token_ids)
        elif isinstance(event, Ended):
            self.is_over, request = True, self.request
            ending = type(event.error).__name__ if event.error else "cancelled" if self.is_cancelled else "done"
            figures = len(self.order.prompt.ids), self._tokens, time.monotonic() - self._began
            names = type(request).__name__, request.id[:8], request.model, ending
            _log.info("%s %s on %s: %s, %d tokens in and %d out, %.1f s", *names, *figures)


def deliver(batch: Iterable[tuple[str, AnyEvent]], jobs: Mapping[str, Job]) -> None:
    """Each reader is woken once."""
    by_job: dict[str, list[AnyEvent]] = defaultdict(list)
    for job_id, event in batch:
        by_job[job_id].append(event)
    for job_id, events in by_job.items():
        if job := jobs.get(job_id):
            job.emit(*events)
