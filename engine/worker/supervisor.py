"""Keeps one model in one worker, and replaces the worker when it fails."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from engine.core.errors import CacheFullError, DeviceError, EngineError, Interrupted, as_engine_error
from engine.core.requests.events import Notice, Progress, Report
from engine.core.requests.internal_events import AnyEvent, Ended, Moved
from engine.generation.job import Job, deliver
from engine.runtime.loaded import Loaded
from engine.runtime.machine import resident_memory
from engine.runtime.plan import Plan
from engine.worker.process import POLL_SECONDS, STOP_GRACE_SECONDS, Timeouts, Worker
from engine.worker.protocol import Cancel, Failed
from engine.worker.recovery import Tracked, failed_twice, next_plan

_log = logging.getLogger(__name__)
# A job that was in this many failed workers runs alone, so that the next failure shows whose fault it is.
_SUSPECT_STRIKES = 2


class Supervisor:
    """Its own thread loads workers, passes their events on and watches them. Every method may be called from any."""

    def __init__(
        self,
        worker: Worker,
        plan: Plan,
        patience: Timeouts,
        tell: Callable[[Progress | Notice], None],
        is_cancelled: Callable[[], bool],
    ) -> None:
        self.worker: Worker | None = None
        self.incidents: deque[str] = deque(maxlen=10)
        self.set_aside_for = ""
        self._patience = patience
        self._tracked: dict[str, Tracked] = {}
        self._changed = threading.Condition()
        self._closed_by: EngineError | None = None
        self._wants_worker = self.is_loading = False
        self.worker, self.loaded = self._load(plan, tell, is_cancelled, worker)
        self._plan = self.loaded.plan
        self._thread = threading.Thread(target=self._serve, daemon=True, name="supervisor")
        self._thread.start()

    @property
    def is_idle(self) -> bool:
        return not (self._tracked or self.set_aside_for)

    def memory(self) -> int:
        """The bytes that its worker has resident."""
        worker = self.worker
        return resident_memory(worker.pid) if worker else 0

    def submit(self, job: Job) -> None:
        with self._changed:
            if self._closed_by:
                raise self._closed_by
            if self.set_aside_for:
                job.emit(Progress(phase="waiting", detail=self.set_aside_for))
            if not self._tracked and self.worker and not self.worker.alive:
                self._record("The model's process ended while it was idle.")
                self._drop_worker()
            self._tracked[job.order.id] = Tracked(job, is_held=bool(self.set_aside_for))
            self._dispatch()
            self._changed.notify_all()

    def cancel(self, job: Job) -> None:
        with self._changed:
            if tracked := self._tracked.get(job.order.id):
                if tracked.is_sent and self.worker:
                    tracked.kill_at = time.monotonic() + STOP_GRACE_SECONDS
                    self.worker.send(Cancel(job.order.id))
                else:
                    self._end([tracked])

    def drive(self, job: Job) -> bool:
        return False

    @contextmanager
    def set_aside(self, reason: str, report: Report, is_cancelled: Callable[[], bool]) -> Iterator[None]:
        """Lets the jobs that it has finish, and frees its memory. New ones wait for `reason` until the block ends."""
        try:
            with self._changed:
                self.set_aside_for, self._wants_worker = reason, False
                while self._admitted() or self.is_loading:
                    if is_cancelled():
                        raise Interrupted
                    report(Progress(phase="waiting", total=len(self._admitted())))
                    self._changed.wait(POLL_SECONDS)
                self._drop_worker()
            yield
        finally:
            with self._changed:
                self.set_aside_for, self._wants_worker = "", self.worker is None
                for tracked in self._tracked.values():
                    tracked.is_held = False
                self._dispatch()
                self._changed.notify_all()

    def close(self, error: EngineError) -> None:
        """Every job that it has, and any that comes later, fails with `error`."""
        with self._changed:
            self._closed_by = self._closed_by or error
            self._end(list(self._tracked.values()), error)
            self._drop_worker()
            self._changed.notify_all()
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed_by or self._has_work())
                if self._closed_by:
                    return
                worker, self.is_loading = self.worker, self.worker is None
            try:
                if worker:
                    self._relay(worker)
                else:
                    self._reload()
            except Interrupted:
                pass
            except Exception as failure:  # Whatever happens, the jobs hear of it and the next ones are served.
                with self._changed:
                    self._drop_worker()
                    self._plan = self.loaded.plan
                    self._end(self._admitted(), as_engine_error(failure, _log))
            with self._changed:
                self._wants_worker &= not self.is_loading
                self.is_loading = False

    def _has_work(self) -> bool:
        return bool(self._admitted()) or (self._wants_worker and self.worker is None)

    def _admitted(self) -> list[Tracked]:
        return [tracked for tracked in self._tracked.values() if not tracked.is_held]

    def _dispatch(self) -> None:
        admitted = self._admitted()
        suspects = [tracked for tracked in admitted if tracked.strikes >= _SUSPECT_STRIKES]
        for tracked in suspects[:1] or admitted:
            if self.worker and not tracked.is_sent:
                tracked.is_sent = True
                self.worker.send(tracked.remainder())

    def _relay(self, worker: Worker) -> None:
        try:
            answers = worker.receive()
        except DeviceError as error:
            answers = [Failed(error)]
        with self._changed:
            if worker is not self.worker:
                return
            batch = [answer for answer in answers if isinstance(answer, tuple) and answer[0] in self._tracked]
            jobs = {job_id: self._tracked[job_id].job for job_id, _ in batch}
            for job_id, event in batch:
                self._tracked[job_id].note(event)
            # Forgotten first, so that whoever sees a job end finds the model free.
            self._forget([self._tracked[job_id] for job_id, event in batch if isinstance(event, Ended)])
            deliver(batch, jobs)
            if failure := next((answer.error for answer in answers if isinstance(answer, Failed)), None):
                self._recover(failure)
            elif overdue := [tracked for tracked in self._tracked.values() if tracked.kill_at <= time.monotonic()]:
                # A step that others have a part in is left to the watchdog.
                is_shared = any(tracked.is_sent and not tracked.job.is_cancelled for tracked in self._tracked.values())
                if not (is_shared and worker.has_begun):
                    self._record("The model's process did not stop when asked, and was killed.")
                    self._drop_worker()
                self._end(overdue)

    def _recover(self, error: EngineError) -> None:
        struck = [tracked for tracked in self._tracked.values() if tracked.is_sent]
        self._drop_worker()
        if not isinstance(error, DeviceError | CacheFullError):
            raise error
        self._record(str(error))
        is_strike = self._plan.provider == "cpu"
        for tracked in struck:
            tracked.strikes += is_strike
            tracked.was_on_gpu |= not is_strike
        if len(struck) == 1 and struck[0].strikes >= _SUSPECT_STRIKES:
            self._end(struck, failed_twice(error))
            return
        self._plan, words = next_plan(self._plan, error)
        self._tell(Notice(text=words))

    def _reload(self) -> None:
        def is_unwanted() -> bool:
            with self._changed:
                return bool(self._closed_by) or not self._has_work()

        with self._changed:
            plan, is_forced = self._plan, any(not tracked.job.request.check_memory for tracked in self._admitted())
        forced = replace(plan, options=replace(plan.options, check_memory=False)) if is_forced else plan
        worker, loaded = self._load(forced, self._tell, is_unwanted)
        with self._changed:
            self._plan = replace(loaded.plan, options=plan.options)
            self.worker, self.loaded = worker, replace(loaded, plan=self._plan)
            if self._closed_by:
                self._drop_worker()
            self._tell(Moved(self.loaded.origin))
            self._dispatch()

    def _load(
        self,
        plan: Plan,
        tell: Callable[[Progress | Notice], None],
        is_cancelled: Callable[[], bool],
        spare: Worker | None = None,
    ) -> tuple[Worker, Loaded]:
        has_failed_on_cpu = False
        while True:
            worker, spare = spare or Worker(self._patience), None
            try:
                loaded: Loaded = worker.call(plan, tell, is_cancelled)
            except DeviceError as error:
                worker.kill()
                self._record(str(error), plan)
                if has_failed_on_cpu:
                    raise failed_twice(error) from None
                has_failed_on_cpu = plan.provider == "cpu"
                plan, words = next_plan(plan, error)
                tell(Notice(text=words))
            except BaseException:
                worker.kill()
                raise
            else:
                _log.info("Loaded %s on %s in process %s", plan.folder.name, plan.provider, worker.pid)
                return worker, loaded

    def _tell(self, event: AnyEvent) -> None:
        with self._changed:
            for tracked in self._admitted():
                tracked.job.emit(event)

    def _record(self, incident: str, plan: Plan | None = None) -> None:
        self.incidents.append(f"{(plan or self._plan).provider}: {incident}")
        _log.warning("%s", self.incidents[-1])

    def _drop_worker(self) -> None:
        worker, self.worker = self.worker, None
        if worker:
            worker.kill()
        for tracked in self._tracked.values():
            tracked.is_sent = False
        self._end([tracked for tracked in self._tracked.values() if tracked.job.is_cancelled])

    def _end(self, ended: Sequence[Tracked], error: EngineError | None = None) -> None:
        self._forget(ended)
        for tracked in ended:
            tracked.job.emit(Ended(None if tracked.job.is_cancelled else error))

    def _forget(self, ended: Sequence[Tracked]) -> None:
        for tracked in ended:
            self._tracked.pop(tracked.job.order.id, None)
        if ended:
            if self.worker and not any(tracked.is_sent for tracked in self._tracked.values()):
                self.worker.rest()
            self._dispatch()
            self._changed.notify_all()
