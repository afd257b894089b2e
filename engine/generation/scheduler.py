"""Steps every running sequence of one model. Requests join and leave between two steps."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from engine.core.errors import CacheFullError, DeviceError, EngineError, Interrupted, as_engine_error
from engine.core.requests.events import Progress, Report
from engine.core.requests.internal_events import AnyEvent, Ended
from engine.generation.admission import MAX_BATCH, TURN_TOKENS, Admission, BatchClient
from engine.generation.slots import TargetPrefix
from engine.generation.stepping import PrefillTask, Stepper
from engine.generation.strategies import Scoring, Stats, Strategy, strategies_for
from engine.generation.validated import ValidatedRequest
from engine.runtime.loaded import Loaded
from engine.runtime.plan import Plan
from engine.runtime.probes import probe_ids, self_check
from engine.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from engine.runtime.runner import Runner

Batch = list[tuple[str, AnyEvent]]
# Seats are looked at this often even if nobody comes or goes, since turns end and sequences grow.
_SEATING_TICKS = 32
# Of the memory that the running sequences leave, the prefix cache takes this much at most.
_PREFIX_CACHE_SHARE = 0.5
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Job:
    order: ValidatedRequest
    stats: Stats
    tasks: list[_Task] = field(default_factory=list)
    # Its prompt, once read, for those of its sequences that begin later.
    first_fill: PrefillTask | None = None
    ahead: int = 0


@dataclass(eq=False, kw_only=True)
class _Task(BatchClient):
    job: _Job
    strategy: Strategy
    fills: list[PrefillTask] = field(default_factory=list)


class Scheduler:
    """`add` and `cancel` may be called from any thread. All else belongs to the one that calls `tick`."""

    def __init__(self, runner: Runner, tokenizer: Tokenizer) -> None:
        self.runner, self.tokenizer = runner, tokenizer
        self._stepper = Stepper(runner, tokenizer)
        self._slots = self._stepper.slots
        self._seating = Admission(MAX_BATCH if runner.abilities.takes_batches else 1)
        self._jobs: dict[str, _Job] = {}
        self._seated: list[_Task] = []
        self._resting: Collection[str] = ()
        self._unsent: Batch = []
        self._ticks = self._seating_due = 0
        self._lock = threading.Lock()
        self._arrivals: list[ValidatedRequest] = []
        self._cancelled: set[str] = set()
        self._in_step: set[str] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs or self._arrivals)

    def add(self, order: ValidatedRequest) -> None:
        with self._lock:
            self._arrivals.append(order)

    def cancel(self, job_id: str) -> None:
        """The running step is cut short only if nobody else has a part in it."""
        with self._lock:
            self._cancelled.add(job_id)
            self.runner.interrupt.set(bool(self._in_step) and self._in_step <= self._cancelled)

    def tick(self, resting: Collection[str] = ()) -> Iterator[Batch]:
        """At most one chunk of a prompt, and one step for everyone else. The `resting` jobs are left out.

        Yields events by job before anything that takes long, and at the end. Whatever of those batches arrives is a
        state that the jobs can be resumed from. Raises only what a new process is needed for.
        """
        self._ticks += 1
        self._take_in()
        self._renew()
        is_reseating = self._ticks >= self._seating_due or resting != self._resting
        if is_reseating:
            self._resting = resting
            self._reseat()
        self._place_forks()
        if is_reseating:
            self._slots.trim()
        yield from self._prefill()
        yield from self._decode()
        if not self.is_busy:
            self._come_to_rest()
        yield from self._flush()

    def fail_all(self, error: EngineError) -> Batch:
        """After a tick that raised, where there is no other process to go on in."""
        self._take_in()
        for job in list(self._jobs.values()):
            self._end(job, error)
        self.forget()
        return [event for batch in self._flush() for event in batch]

    def forget(self) -> None:
        """Empties the cache, which a failure may have left half changed. Sequences read their tokens again."""
        self._slots.clear()
        for job in self._jobs.values():
            for task in job.tasks:
                task.fills = []

    def _take_in(self) -> None:
        with self._lock:
            arrivals, cancelled, self._arrivals, self._cancelled = self._arrivals, self._cancelled, [], set()
        for order in arrivals:
            job = self._jobs[order.id] = _Job(order, Stats(self.runner.provider.name))
            self._seating_due = 0
            with self._failing(job):
                for strategy in strategies_for(order, self.runner.abilities, self.tokenizer):
                    self._send(job, strategy.begin(job.stats))
                    # A wide beam search must not be able to take every seat.
                    seats = max(1, min(strategy.width, self._seating.seats // 2))
                    task = _Task((*order.request.owner, order.id), seats, strategy.length, job=job, strategy=strategy)
                    job.tasks += [] if strategy.is_done else [task]
                if not job.tasks:
                    self._end(job)
        for job in [self._jobs[job_id] for job_id in cancelled if job_id in self._jobs]:
            with self._failing(job):
                for task in job.tasks:
                    self._send(job, task.strategy.cancel(job.stats))
                self._end(job)

    def _reseat(self) -> None:
        abilities, memory, room = self.runner.abilities, self.runner.memory, self.runner.memory.room()

        def spare_bytes(tasks: Sequence[_Task]) -> int:
            longest = max((len(task.job.order.prompt.ids) + task.length for task in tasks), default=0)
            capacity, rows = (
                abilities.capacity_for(longest + _SEATING_TICKS),
                sum(task.strategy.width for task in tasks),
            )
            return room - memory.estimate(capacity, min(longest, abilities.longest_step), max(1, rows)).total

        tasks = [task for job in self._jobs.values() for task in job.tasks]
        awake = [task for task in tasks if task.job.order.id not in self._resting]
        waiting = self._seating.arrange(awake, lambda chosen: spare_bytes(chosen) >= 0)
        for task in tasks:
            task.is_seated &= task.job.order.id not in self._resting
        self._seated = [task for task in awake if task.is_seated]
        self._slots.spare_tokens = int(max(0, spare_bytes(self._seated)) * _PREFIX_CACHE_SHARE / memory.bytes_per_token)
        self._seating_due = self._ticks + (_SEATING_TICKS if tasks[1:] else TURN_TOKENS)
        running = self._jobs_of(self._seated)
        for job in running:
            job.ahead, job.stats.began = 0, job.stats.began or time.perf_counter()
        for ahead, path in enumerate(waiting, len(running)):
            if (job := self._jobs[path[-1]]).ahead != ahead:
                job.ahead = ahead
                self._send(job, [Progress(phase="waiting", total=ahead)])
        self._renew()

    def _renew(self) -> None:
        """Gives each seated task the fills for its next goals. Equal goals share one."""
        open_fills = self._fills_of(task for job in self._jobs.values() for task in job.tasks)
        for fill in open_fills:
            fill.slot = fill.slot if fill.slot in self._slots else None
        self._slots.running = {fill.slot for fill in self._fills_of(self._seated) if fill.slot}
        self._slots.parked = {fill.slot for fill in open_fills if fill.slot} - self._slots.running
        by_goal = {fill.goal.identity(): fill for fill in open_fills if not fill.scoring}
        for task in [task for task in self._seated if not task.fills]:
            job, strategy = task.job, task.strategy
            if isinstance(strategy, Scoring):
                task.fills = [PrefillTask(goal, job.order, strategy) for goal in strategy.goals()]
                continue
            for goal in strategy.goals():
                if (identity := goal.identity()) not in by_goal:
                    first = job.first_fill
                    is_read = first and len(first.goal.keys) == len(goal.keys) and first.goal.identity() == identity
                    by_goal[identity] = first if first and is_read else self._new_fill(goal, job)
                task.fills.append(by_goal[identity])

    def _new_fill(self, goal: TargetPrefix, job: _Job) -> PrefillTask:
        fill = PrefillTask(goal, job.order)
        if len(goal.keys) > fill.reply_from and (slot := self._slots.claim(goal)):
            fill.slot, fill.reused = slot, slot.length
        return fill

    def _place_forks(self) -> None:
        """Those whose prompt some slot holds. The others get theirs in their turn, when more may be there to reuse."""
        for fill in self._fills_of(self._seated):
            is_fork = fill.slot is None and len(fill.goal.keys) > fill.reply_from
            if is_fork and self._slots.most_reusable(fill.goal) >= fill.reply_from:
                with self._stepping([fill]):
                    self._stepper.place(fill)

    def _prefill(self) -> Iterator[Batch]:
        fills = self._fills_of(self._seated)
        for fill in sorted((fill for fill in fills if not fill.is_decoding), key=lambda fill: fill.last_turn):
            progress, had_slot = None, fill.slot is not None
            with self._stepping([fill]):
                if self._stepper.place(fill) and not fill.is_decoding:
                    progress = self._stepper.upcoming(fill)
            if progress is None:
                continue
            if not had_slot:
                self._slots.trim()
            fill.last_turn = self._ticks
            self._tell([fill], [progress])
            yield from self._flush()
            with self._stepping([fill]):
                self._tell([fill], self._stepper.prefill(fill, is_shared=bool(fills[1:])))
            self._advance()
            return

    def _decode(self) -> Iterator[Batch]:
        fills = self._fills_of(self._seated)
        decoding = [fill for fill in fills if fill.is_decoding]
        batches = [decoding] if len(decoding) == 1 else []
        if decoding[1:]:
            with self._stepping(decoding):
                batches = self._stepper.batches(decoding)
        for batch in batches:
            for fill in batch:
                if fill.slot in self._slots and (progress := self._stepper.catching_up(fill)):
                    self._tell([fill], [progress])
            yield from self._flush()
            if all(fill.slot in self._slots for fill in batch):
                with self._stepping(batch):
                    self._stepper.decode(batch, is_prefill_over=len(decoding) == len(fills))
        self._advance()

    def _advance(self) -> None:
        """Hands each task its logits, once it has them all, and those after each guess that it then draws."""
        for task in [task for task in self._seated if task.fills]:
            job, first = task.job, task.fills[0]
            logits = [fill.logits for fill in task.fills if fill.logits is not None]
            if len(logits) < len(task.fills) or task not in job.tasks:
                continue
            if job.first_fill is None:
                job.first_fill, job.stats.cached_tokens = first, min(first.reused, len(job.order.prompt.ids))
            with self._failing(job):
                task.fills = []
                self._send(job, task.strategy.advance(logits, job.stats))
                task.strategy.length += 1
                for guessed, after in first.ahead:
                    if not task.strategy.has_drawn(guessed):
                        break
                    self._send(job, task.strategy.advance([after], job.stats))
                    task.strategy.length += 1
                task.length = task.strategy.length
                if task.strategy.is_done:
                    self._leave(job, [task])
                    if not job.tasks:
                        self._end(job)

    def _come_to_rest(self) -> None:
        self._renew()
        self._slots.trim()
        self.runner.cache.settle()

    def _leave(self, job: _Job, tasks: Sequence[_Task]) -> None:
        job.tasks = [task for task in job.tasks if task not in tasks]
        self._seated = [task for task in self._seated if task not in tasks]
        self._seating_due = 0

    def _end(self, job: _Job, error: EngineError | None = None) -> None:
        if self._jobs.pop(job.order.id, None):
            self._leave(job, job.tasks)
            self._send(job, [Ended(error)])

    @contextmanager
    def _stepping(self, fills: Sequence[PrefillTask]) -> Iterator[None]:
        """Around work on the cache for these fills. If it fails, so do their jobs and no others."""
        jobs = self._jobs_for(fills)
        self.runner.log.path = next(filter(None, (job.order.request.tensor_log for job in jobs)), None)
        with self._lock:
            self._in_step = {job.order.id for job in jobs}
            self.runner.interrupt.set(bool(jobs) and self._in_step <= self._cancelled)
        try:
            yield
        except Interrupted:
            pass
        except Exception as failure:
            self._fail(jobs, failure)
            self.forget()
        finally:
            with self._lock:
                self._in_step = set()
                self.runner.interrupt.set(False)

    @contextmanager
    def _failing(self, job: _Job) -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            self._fail([job], failure)

    def _fail(self, jobs: Sequence[_Job], failure: Exception) -> None:
        """Raises again what no job can go on from in this process."""
        if isinstance(failure, DeviceError | CacheFullError):
            raise failure
        if isinstance(failure, MemoryError):
            raise DeviceError("Memory ran out.") from None
        error = as_engine_error(failure, _log)
        for job in jobs:
            self._end(job, error)

    def _fills_of(self, tasks: Iterable[_Task]) -> list[PrefillTask]:
        """Those that are not yet at their goal."""
        return list(dict.fromkeys(fill for task in tasks for fill in task.fills if fill.logits is None))

    def _jobs_of(self, tasks: Iterable[_Task]) -> list[_Job]:
        return list(dict.fromkeys(task.job for task in tasks))

    def _jobs_for(self, fills: Sequence[PrefillTask]) -> list[_Job]:
        return self._jobs_of(task for task in self._seated if any(fill in fills for fill in task.fills))

    def _tell(self, fills: Sequence[PrefillTask], events: Sequence[AnyEvent]) -> None:
        for job in self._jobs_for(fills) if events else ():
            self._send(job, events)

    def _send(self, job: _Job, events: Iterable[AnyEvent]) -> None:
        self._unsent += [(job.order.id, event) for event in events]

    def _flush(self) -> Iterator[Batch]:
        if self._unsent:
            batch, self._unsent = self._unsent, []
            yield batch


def load_scheduler(plan: Plan, report: Report) -> tuple[Scheduler, Loaded]:
    from engine.runtime.runner import Runner  # Only the process that runs a model loads onnxruntime.

    report(Progress(phase="loading"))
    tokenizer, runner = Tokenizer(plan.folder.tokenizer_file), Runner(plan)
    if runner.provider.is_gpu:
        self_check(runner, probe_ids(runner, tokenizer), report)
    loaded = Loaded(plan, runner.abilities, runner.memory, runner.facts, runner.provider.warnings())
    return Scheduler(runner, tokenizer), loaded
