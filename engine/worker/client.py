"""The one queue for the model, and the thread that serves it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple

from engine.core.errors import EngineError, InputError
from engine.core.events import Progress
from engine.core.request import Interrupted, LoadOptions, Request
from engine.worker.fair_queue import FairQueue
from engine.worker.job import Job, Opening
from engine.worker.process import Patience, Worker
from engine.worker.protocol import Query
from engine.worker.supervisor import LoadedModel, Supervisor

_USUAL_PATIENCE = Patience()


class _Task(NamedTuple):
    asker: Job | Opening
    work: Callable[[], None]


class WorkerClient:
    def __init__(
        self, on_opened: Callable[[LoadOptions], None] = lambda options: None, patience: Patience = _USUAL_PATIENCE
    ) -> None:
        self.opening: Opening | None = None
        self.supervisor = Supervisor(patience)
        self._on_opened = on_opened
        self._patience = patience
        self._queue = FairQueue[_Task]()
        self._running: _Task | None = None
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True, name="model-queue")
        self._thread.start()

    def __enter__(self) -> WorkerClient:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    @property
    def model(self) -> LoadedModel | None:
        return self.supervisor.model

    @property
    def worker(self) -> Worker | None:
        return self.supervisor.worker

    @property
    def is_opening(self) -> bool:
        return self.opening is not None and not self.opening.ended.is_set()

    @property
    def is_idle(self) -> bool:
        return not (self._running or self._queue or self.is_opening)

    def open(self, options: LoadOptions) -> Opening:
        """Returns at once. It cancels any opening that is under way."""
        with self._changed:
            self.cancel_opening()
            opening = self.opening = Opening(options)
        threading.Thread(target=self._prepare, args=(opening,), daemon=True, name="model-opening").start()
        return opening

    def cancel_opening(self) -> None:
        if self.opening and self.is_opening:
            self.opening.cancelled.set()

    def unload(self) -> None:
        with self._changed:
            if self._running or self._queue:
                raise InputError("The model is busy. Stop its reply first.")
            self.supervisor.drop_worker()
            self.supervisor.model = None

    def submit(self, request: Request | Query, owner: object = None) -> Job:
        """Owners take turns."""
        job = Job()

        def work() -> None:
            if isinstance(request, Query):
                job.result = self.supervisor.query(request, job)
            else:
                self.supervisor.answer(request, job)

        with self._changed:
            self._queue.require_room(owner)
            self._queue.add(owner, _Task(job, work))
            self._tell_places()
            self._changed.notify()
        return job

    def cancel(self, job: Job) -> None:
        job.cancelled.set()
        with self._changed:
            for task in [task for task in self._queue.in_order() if task.asker is job]:
                self._queue.remove(task)
                job.end()
                self._tell_places()

    def close(self) -> None:
        self.cancel_opening()
        with self._changed:
            self._closed = True
            for task in filter(None, (self._running, *self._queue.in_order())):
                task.asker.cancelled.set()
            self._changed.notify()
        self._thread.join()
        if self.opening:
            self.opening.ended.wait(5)

    def _prepare(self, opening: Opening) -> None:
        """On a thread of its own, since a download must not hold up the queue."""
        worker = Worker(self._patience)

        def swap() -> None:
            if opening.cancelled.is_set():
                worker.kill()
            else:
                self.supervisor.swap(worker, plan, opening)
                self._on_opened(opening.options)

        try:
            plan = worker.call(opening.options, opening.emit, opening.cancelled.is_set)
            with self._changed:
                if self._closed:
                    raise Interrupted
                opening.emit(Progress(phase="waiting"))
                self._queue.add(opening, _Task(opening, swap))
                self._changed.notify()
        except Exception as failure:
            worker.kill()
            opening.end(_as_error(failure))

    def _serve(self) -> None:
        while task := self._next_task():
            error = None
            try:
                task.work()
            except Exception as failure:  # Whatever happens, the queue goes on and the sender hears of it.
                error = _as_error(failure)
            with self._changed:
                self._running = None
            task.asker.end(error)
        self.supervisor.drop_worker()

    def _next_task(self) -> _Task | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
            self._running = self._queue.pop() if self._queue else None
            self._tell_places()
            return self._running

    def _tell_places(self) -> None:
        for ahead, task in enumerate(self._queue.in_order(), self._running is not None):
            if isinstance(task.asker, Job) and ahead and ahead != task.asker.ahead:
                task.asker.ahead = ahead
                task.asker.emit(Progress(phase="waiting", total=ahead))


def _as_error(failure: Exception) -> EngineError | None:
    if isinstance(failure, Interrupted):
        return None
    return failure if isinstance(failure, EngineError) else EngineError(f"The engine failed with {failure!r}.")
