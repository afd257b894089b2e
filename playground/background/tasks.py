"""The one runner of background work. Whatever runs is listed here, and can be stopped from any browser tab."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar
from uuid import uuid4

from engine import EngineError, Notice, Progress
from engine.core.errors import Interrupted, as_engine_error
from engine.core.requests.reply import Reply
from engine.generation.job import Job

_log = logging.getLogger(__name__)
_CLOSING_SECONDS = 5


class Task:
    """Work that outlasts the call that began it. `owner` is the start of its requests' own, such as a tab's id."""

    def __init__(self, title: str, owner: tuple[str, ...] = (), *, is_listed: bool = True) -> None:
        self.id, self.title, self.owner, self.is_listed = uuid4().hex, title, owner, is_listed
        self.progress: Progress | None = None
        self.notices: list[str] = []
        self.error: EngineError | None = None
        self.cancelled, self.ended = threading.Event(), threading.Event()
        self._jobs: list[Job] = []

    @property
    def running(self) -> bool:
        return not self.ended.is_set()

    def adopt(self, job: Job) -> Job:
        """The job ends with this task at the latest."""
        self._jobs.append(job)
        if self.cancelled.is_set() or not self.running:
            job.cancel()
        return job

    def status(self) -> Progress | None:
        """Its own word, or else what its replies wait for if all of them do."""
        waits = [reply.progress for reply in self._replies() if reply.running and not reply.finished]
        return self.progress or (waits[0] if waits and all(waits) else None)

    def report(self, event: Progress | Notice) -> None:
        if isinstance(event, Progress):
            self.progress = event
        else:
            self.notices.append(event.text)

    def pause(self, seconds: float = 0.05) -> None:
        """Raises Interrupted once it is cancelled."""
        if self.cancelled.wait(seconds):
            raise Interrupted

    def cancel(self, *, wait: bool = False) -> None:
        self.cancelled.set()
        self._cancel_jobs()
        if wait:
            self.ended.wait()

    def end(self) -> None:
        """Called once, when the work has returned or failed."""
        self._cancel_jobs()
        self._jobs = []
        self.ended.set()

    def _replies(self) -> list[Reply]:
        return [reply for job in list(self._jobs) for reply in job.replies]

    def _cancel_jobs(self) -> None:
        for job in list(self._jobs):
            job.cancel()


T = TypeVar("T", bound=Task)


class Changes:
    """Wakes whoever draws the page. `count` differs after each change."""

    def __init__(self) -> None:
        self.count = 0
        self._counter = itertools.count(1)
        self._listeners: list[Callable[[], object]] = []

    def tell(self) -> None:
        self.count = next(self._counter)
        for listener in list(self._listeners):
            listener()

    @contextmanager
    def heard_by(self, listener: Callable[[], object]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)


class TaskRunner:
    def __init__(self) -> None:
        self.changes = Changes()
        self._running: dict[str, Task] = {}
        self.is_closing = False

    def running(self) -> list[Task]:
        """Oldest first."""
        return list(self._running.values())

    def listed(self) -> list[Task]:
        return [task for task in self.running() if task.is_listed]

    def start(self, task: T, work: Callable[[T], object]) -> T:
        """On a thread of its own. A failure becomes the task's `error`."""

        def run() -> None:
            with suppress(EngineError), self.tracking(task):
                work(task)

        self._running[task.id] = task
        threading.Thread(target=run, daemon=True, name=type(task).__name__).start()
        return task

    @contextmanager
    def tracking(self, task: Task) -> Iterator[None]:
        """For work that has a thread or a coroutine already. Any failure comes out as an EngineError."""
        self._running[task.id] = task
        if self.is_closing:
            task.cancel()
        try:
            yield
        except Interrupted:
            pass
        except Exception as failure:
            task.error = as_engine_error(failure, _log)
            raise task.error from None
        finally:
            del self._running[task.id]
            task.end()
            self.changes.tell()

    def cancel(self, task_id: str) -> None:
        if task := self._running.get(task_id):
            task.cancel()

    def cancel_all(self) -> None:
        self.is_closing = True
        for task in self.running():
            task.cancel()

    def close(self) -> None:
        """Gives each task a moment to save what it has."""
        self.cancel_all()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for task in self.running():
            task.ended.wait(max(0, deadline - time.monotonic()))
