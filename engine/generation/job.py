"""Job, through which the caller of a submitted request reads its events or cancels it."""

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
# Without a timeout, Ctrl+C could not end a wait on Windows.
_WAIT_SECONDS = 0.5


class Executor(Protocol):
    """Runs a model's scheduler, either in this process or in a worker."""

    def cancel(self, job: "Job") -> None: ...

    def drive(self, job: "Job") -> bool:
        """Runs the model briefly in the calling thread and returns True. Returns False if another process runs it."""


class Job:
    """A handle on a submitted request. One consumer reads its events, by iterating or `poll`, which fills `replies`.

    `is_over` is set when the last event has arrived, and `is_read` when it has been read. Reading the last event
    raises the job's error, if any. `on_arrival` is called, from any thread, when new events arrive. A reply gets no
    Finished event if the model's worker process had to be killed to stop it.
    """

    def __init__(self, validated: ValidatedRequest, executor: Executor, replies: Sequence[Reply] = ()) -> None:
        self.validated, self.request, self._executor = validated, validated.request, executor
        self.replies = [*replies, *(Reply() for _ in validated.rows[len(replies) :])]
        for row, reply in enumerate(self.replies):
            reply.row = row
        self.is_cancelled = self.is_over = self.is_read = False
        self.on_arrival: Callable[[], object] = lambda: None
        self._unread: deque[AnyEvent] = deque()
        self._arrived = threading.Condition()
        self._submitted_at, self._tokens = time.monotonic(), 0

    @property
    def unread(self) -> int:
        return len(self._unread)

    def cancel(self) -> None:
        if not self.is_over and not self.is_cancelled:
            self.is_cancelled = True
            self._executor.cancel(self)

    def emit(self, *events: AnyEvent) -> None:
        """Queues events and wakes the thread that waits for them. Events after the final one (Ended) are dropped."""
        with self._arrived:
            for event in events:
                if not self.is_over:
                    self._unread.append(event)
                    self._track(event)
            self._arrived.notify_all()
        self.on_arrival()

    def wait(self, seconds: float = _WAIT_SECONDS) -> None:
        """Waits until the job has unread events, or for about `seconds`."""
        if not self._unread and not self.is_over and not self._executor.drive(self):
            with self._arrived:
                self._arrived.wait_for(lambda: self._unread, seconds)

    def poll(self) -> Iterator[AnyEvent]:
        """Yields the events that have already arrived, without waiting for more."""
        while self._unread:
            event = self._unread.popleft()
            replies = [self.replies[event.row]] if isinstance(event, Delta | TokenScore | Finished) else self.replies
            for reply in replies:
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
        for _ in self:
            pass
        return self.replies

    def _track(self, event: AnyEvent) -> None:
        """Counts generated tokens, and on an Ended event marks the job as over and logs a summary."""
        if isinstance(event, Finished):
            self._tokens += len(event.token_ids)
        elif isinstance(event, Ended):
            self.is_over, request = True, self.request
            status = "cancelled" if self.is_cancelled else "done"
            ending = type(event.error).__name__ if event.error else status
            figures = len(self.validated.prompt.ids), self._tokens, time.monotonic() - self._submitted_at
            names = type(request).__name__, request.id[:8], request.model, ending
            _log.info("%s %s on %s: %s, %d tokens in and %d out, %.1f s", *names, *figures)


def deliver(batch: Iterable[tuple[str, AnyEvent]], jobs: Mapping[str, Job]) -> None:
    """Queues each (job id, event) pair on its job in `jobs`, waking each job's waiting thread only once."""
    by_job: dict[str, list[AnyEvent]] = defaultdict(list)
    for job_id, event in batch:
        by_job[job_id].append(event)
    for job_id, events in by_job.items():
        if job := jobs.get(job_id):
            job.emit(*events)
