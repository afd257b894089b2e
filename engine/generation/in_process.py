"""A scheduler in the caller's own process. It has no thread: whoever waits for a job does the next step for all."""

import gc
import threading
from collections.abc import Iterator
from dataclasses import replace

from engine.core.errors import CacheFullError, CaptureError, DeviceError, EngineError
from engine.core.requests.events import Report
from engine.generation.job import Job, deliver
from engine.generation.scheduler import Batch, Scheduler, load_scheduler
from engine.runtime.loaded import Loaded
from engine.runtime.plan import Plan

# A job whose reader is this many events behind rests, so a reply that is no longer iterated costs nothing more.
_MOST_UNREAD = 16


class InProcess:
    def __init__(self, plan: Plan, report: Report) -> None:
        self.scheduler, self.loaded = _load(plan, report)
        self._jobs: dict[str, Job] = {}
        self._tick: Iterator[Batch] = iter(())
        self._turn = threading.Lock()

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    def submit(self, job: Job) -> None:
        self._jobs[job.order.id] = job
        self.scheduler.add(job.order)

    def cancel(self, job: Job) -> None:
        self.scheduler.cancel(job.order.id)

    def drive(self, job: Job) -> bool:
        with self._turn:
            if not job.unread and not job.is_over:
                deliver(self._next_batch(), self._jobs)
                for other in [other for other in list(self._jobs.values()) if other.is_over]:
                    del self._jobs[other.order.id]
        return True

    def close(self, error: EngineError) -> None:
        with self._turn:
            self._tick = iter(())
            deliver(self.scheduler.fail_all(error), self._jobs)

    def _next_batch(self) -> Batch:
        try:
            if (batch := next(self._tick, None)) is None:
                self._tick = self.scheduler.tick(
                    {key for key, job in list(self._jobs.items()) if job.unread > _MOST_UNREAD}
                )
        except (DeviceError, CacheFullError) as error:
            return self.scheduler.fail_all(error)
        except BaseException:  # Ctrl+C, at any point of a step.
            deliver(self.scheduler.fail_all(EngineError("The model was interrupted. Ask again.")), self._jobs)
            raise
        return batch or []


def _load(plan: Plan, report: Report) -> tuple[Scheduler, Loaded]:
    try:
        return load_scheduler(plan, report)
    except CaptureError as error:
        note = f"{error} Carrying on without graph capture."
    # The first sessions must be gone before the next are made: a GPU may have no room for both.
    gc.collect()
    scheduler, loaded = load_scheduler(replace(plan, captures=False), report)
    return scheduler, replace(loaded, notes=(note, *loaded.notes))
