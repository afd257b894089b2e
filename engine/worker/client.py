"""Keeps one model loaded in a worker, and serves the one queue of requests for it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from engine.errors import EngineError, InputError
from engine.events import Event, Progress
from engine.request import Interrupted, LoadOptions, Request
from engine.worker.job import Job
from engine.worker.process import Worker
from engine.worker.protocol import Load, LoadedModel, Prepare


@dataclass
class Opening:
    """A model on its way in. The one before it keeps serving until this one is on disk, and stays if it fails."""

    options: LoadOptions
    progress: Progress = field(default_factory=lambda: Progress(phase="finding"))
    error: EngineError | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)

    def emit(self, event: Event) -> None:
        if isinstance(event, Progress):
            self.progress = event


@dataclass(frozen=True)
class _Swap:
    opening: Opening
    worker: Worker
    load: Load


class WorkerClient:
    def __init__(self, on_opened: Callable[[LoadOptions], None] = lambda options: None) -> None:
        self._on_opened = on_opened
        self.model: LoadedModel | None = None
        self.opening: Opening | None = None
        self.worker: Worker | None = None
        self.epoch = 0  # Changes whenever `model` may have.
        self._queue: deque[Job | _Swap] = deque()
        self._running: Job | _Swap | None = None
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True, name="model-queue")
        self._thread.start()

    def __enter__(self) -> WorkerClient:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    @property
    def is_opening(self) -> bool:
        return self.opening is not None and not self.opening.ended.is_set()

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
            self._drop_worker()
            self.model = None
            self.epoch += 1

    def submit(self, request: Request) -> Job:
        job = Job(request)
        with self._changed:
            if ahead := len(self._queue) + (self._running is not None):
                job.emit(Progress(phase="waiting", total=ahead))
            self._queue.append(job)
            self._changed.notify()
        return job

    def cancel(self, job: Job) -> None:
        job.cancelled.set()
        with self._changed:
            if job in self._queue:
                self._queue.remove(job)
                job.end()

    def close(self) -> None:
        self.cancel_opening()
        with self._changed:
            self._closed = True
            for task in (self._running, *self._queue):
                if isinstance(task, Job):
                    self.cancel(task)
            self._changed.notify()
        self._thread.join()
        if self.opening:
            self.opening.ended.wait(5)

    def _prepare(self, opening: Opening) -> None:
        worker = Worker()
        try:
            folder = worker.call(Prepare(opening.options), opening.emit, opening.cancelled.is_set)
            with self._changed:
                if not self._closed:
                    opening.emit(Progress(phase="waiting"))
                    self._queue.append(_Swap(opening, worker, Load(opening.options, folder)))
                    self._changed.notify()
                    return
        except (EngineError, Interrupted) as error:
            opening.error = error if isinstance(error, EngineError) else None
        worker.kill()
        self._end(opening)

    def _end(self, opening: Opening) -> None:
        opening.ended.set()
        self.epoch += 1

    def _serve(self) -> None:
        while task := self._next_task():
            error = None
            try:
                self._swap(task) if isinstance(task, _Swap) else self._answer(task)
            except Interrupted:
                pass
            except Exception as failure:  # Whatever happens, the queue goes on and its sender hears of it.
                error = failure if isinstance(failure, EngineError) else EngineError(f"The engine failed: {failure!r}")
            with self._changed:
                self._running = None
            if isinstance(task, Job):
                task.end(error)
            else:
                task.opening.error = error
                self._end(task.opening)
        self._drop_worker()

    def _next_task(self) -> Job | _Swap | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
            self._running = self._queue.popleft() if self._queue else None
            return self._running

    def _swap(self, swap: _Swap) -> None:
        if swap.opening.cancelled.is_set():
            swap.worker.kill()
        else:
            self._load(swap.worker, swap.load, swap.opening)
            self._on_opened(swap.opening.options)

    def _answer(self, job: Job) -> None:
        if self.model is None:
            raise InputError("No model is loaded. Open one first.")
        if not (self.worker and self.worker.alive):
            self._load(Worker(), Load(self.model.options, self.model.folder), job)
        assert self.worker
        self.worker.call(job.request, job.emit, job.cancelled.is_set)

    def _load(self, worker: Worker, load: Load, asker: Opening | Job) -> None:
        """Only one model is ever in memory."""
        self._drop_worker()
        self.worker = worker
        try:
            self.model = worker.call(load, asker.emit, asker.cancelled.is_set)
        except BaseException:
            self._drop_worker()
            raise

    def _drop_worker(self) -> None:
        worker, self.worker = self.worker, None
        if worker:
            worker.kill()
