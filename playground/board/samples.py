"""Generates the samples that the board or the strip wants, and reuses each one that other settings would not change."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from engine import EngineError, GeneratorParams, InputError
from engine.bench.shortlists import SHORTLIST_SIZE, ShortlistedReply
from engine.core.options.inertness import greedy_cause
from engine.core.requests.reply import Reply
from engine.core.requests.request import Recording
from engine.core.tokens import common_prefix_length
from engine.experiments.batching import for_one_reply
from engine.experiments.results import Result
from engine.generation.admission import MAX_BATCH
from engine.generation.job import Job
from engine.handle import ModelHandle
from engine.text.tokenizer import Tokenizer
from playground.background.tasks import Task, TaskRunner
from playground.store.pins import Pin

# Nothing is generated until the settings have been still for this long, so that a moving slider starts no work.
_STILL_SECONDS = 0.3
_POLL_SECONDS = 0.05
_MAX_IN_FLIGHT = 2 * MAX_BATCH
# How many samples are kept besides the wanted ones, for a slider that moves back.
_SPARES = 32
_FORECASTS_KEPT = 16
# How many of the latest samples of a prompt and seed are asked whether they hold for new settings too.
_CANDIDATES = 3


class SampleKey(NamedTuple):
    """Identifies a sample. `params` ask for one reply, and their random_seed is the sample's."""

    pin: Pin
    params: GeneratorParams


class Forecast(NamedTuple):
    """Whether other settings change a sample, or None if only a run can tell. Its first `kept` characters stay."""

    changes: bool | None
    kept: int


def is_random(params: GeneratorParams) -> bool:
    return not greedy_cause(params) and params.num_beams == 1


def seeded(params: GeneratorParams, count: int) -> list[GeneratorParams]:
    """Returns the settings for each of `count` samples. Where nothing is drawn at random, they are all the same."""
    first, single = max(0, params.random_seed), for_one_reply(params)
    return [single.replace(random_seed=(first + at) % 2**63 if is_random(params) else first) for at in range(count)]


class Sample:
    """One reply to a pin. It gets its `result` when it is whole, or else an `error`."""

    def __init__(self, key: SampleKey, tokenizer: Tokenizer) -> None:
        self.pin, self.params, self._tokenizer = key.pin, key.params, tokenizer
        self.reply, self.error = Reply(key.params.random_seed), ""
        self.result: Result | None = None
        self.forecasts: dict[GeneratorParams, Forecast] = {}
        self._shortlisted: ShortlistedReply | None = None
        self._lock = threading.Lock()

    @property
    def is_done(self) -> bool:
        return bool(self.result or self.error)

    @property
    def is_right(self) -> bool | None:
        return self.pin.is_right(self.result) if self.result else None

    def finish(self) -> None:
        self._shortlisted = ShortlistedReply(self.reply, self._tokenizer)
        self.result = self.pin.result(self.reply)

    def forecast(self, params: GeneratorParams, pause: Callable[[], object]) -> Forecast:
        """Returns how this finished sample would change with other settings, and adds that to `forecasts`."""
        assert self._shortlisted
        with self._lock:
            if not (found := self.forecasts.get(params)):
                prediction = self._shortlisted.predict(self.pin.adapt(params), params.random_seed, pause)
                kept = self._tokenizer.decode(self.reply.token_ids[: prediction.position])
                changes = None if prediction.outcome == "unknown" else prediction.outcome != "same"
                found = Forecast(changes, common_prefix_length(kept, self.reply.text))
                self.forecasts = dict([*self.forecasts.items(), (params, found)][-_FORECASTS_KEPT:])
            return found


class SampleWriter:
    """Keeps one model's samples, and generates the wanted ones that are missing in a background task.

    Several keys may have the same Sample. Only the task changes `samples`.
    """

    def __init__(self, model: ModelHandle, runner: TaskRunner, owner: tuple[str, ...]) -> None:
        self.model, self.origin, self._runner, self._owner = model, model.origin, runner, owner
        self.samples: dict[SampleKey, Sample] = {}
        self.task: Task | None = None
        self._wanted: Sequence[SampleKey] = ()
        self._wanted_at = 0.0
        self._is_paused = False
        self._jobs: dict[Job, list[Sample]] = {}

    @property
    def is_running(self) -> bool:
        return self.task is not None and self.task.running

    @property
    def is_stopped(self) -> bool:
        """Whether the user stopped the work, or it failed. It starts again when other samples are wanted."""
        return self._is_paused and not self.is_running

    def progress(self) -> tuple[int, int]:
        """Returns how many of the wanted samples are done, and how many are wanted."""
        samples = [self.samples.get(key) for key in self._wanted]
        return sum(bool(sample and sample.is_done) for sample in samples), len(samples)

    def want(self, keys: Iterable[SampleKey]) -> None:
        """Says which samples should exist, the most urgent first. Work on any others is dropped."""
        if (wanted := list(dict.fromkeys(keys))) != self._wanted:
            self._wanted, self._wanted_at, self._is_paused = wanted, time.monotonic(), False
            for job in self._unwanted_jobs():
                job.cancel()
        if not (self.is_running or self._is_paused) and self._missing():
            self.task = self._runner.start(Task("Config tab: writing samples", self._owner), self._write)

    def stop(self) -> None:
        if self.task:
            self.task.cancel()

    def resume(self) -> None:
        self._is_paused = False

    def _missing(self) -> list[SampleKey]:
        return [key for key in self._wanted if key not in self.samples]

    def _write(self, task: Task) -> None:
        try:
            while self._jobs or self._missing():
                self._drop_unwanted()
                if time.monotonic() > self._wanted_at + _STILL_SECONDS:
                    self._start_missing(task)
                for job in list(self._jobs):
                    self._read(job)
                task.pause(_POLL_SECONDS)
        except Exception:  # This includes the Interrupted of a cancelled task.
            self._is_paused = True
            raise
        finally:
            self._jobs, self.samples = {}, {key: sample for key, sample in self.samples.items() if sample.is_done}

    def _unwanted_jobs(self) -> list[Job]:
        wanted, jobs = {self.samples.get(key) for key in self._wanted}, self._jobs.copy()
        return [job for job, own in jobs.items() if wanted.isdisjoint(sample for sample in own if not sample.is_done)]

    def _drop_unwanted(self) -> None:
        for job in self._unwanted_jobs():
            job.cancel()
            del self._jobs[job]
        wanted = {self.samples.get(key) for key in self._wanted}
        running = {sample for samples in self._jobs.values() for sample in samples}
        spares = [sample for sample in self.samples.values() if sample.result and sample not in wanted]
        kept = {*running, *spares[-_SPARES:], *(sample for sample in wanted if sample and sample.is_done)}
        self.samples = {key: sample for key, sample in self.samples.items() if sample in kept}

    def _start_missing(self, task: Task) -> None:
        """Submits a request for each pin and settings that lack samples. The scheduler runs them as one batch."""
        groups: dict[object, list[SampleKey]] = {}
        for key in self._missing():
            groups.setdefault((key.pin, key.params.replace(random_seed=0)), []).append(key)
        wanted_at = self._wanted_at
        for keys in groups.values():
            if wanted_at != self._wanted_at or sum(map(len, self._jobs.values())) >= _MAX_IN_FLIGHT:
                return
            same = {key: sample for key in keys if (sample := self._unchanged(key, partial(task.pause, 0)))}
            new = {key: Sample(key, self.model.tokenizer) for key in keys if key not in same}
            self.samples = self.samples | same | new
            if new:
                self._submit(list(new.values()), task)

    def _unchanged(self, key: SampleKey, pause: Callable[[], object]) -> Sample | None:
        """Returns a sample that was made with other settings, but is exactly what these would give."""
        done = (sample for sample in self.samples.values() if sample.pin is key.pin and sample.result)
        alike = list(dict.fromkeys(sample for sample in done if sample.params.random_seed == key.params.random_seed))
        known = [sample for sample in alike if key.params in sample.forecasts]
        candidates = [*known, *alike[: -_CANDIDATES - 1 : -1]]
        return next((sample for sample in candidates if sample.forecast(key.params, pause).changes is False), None)

    def _submit(self, samples: list[Sample], task: Task) -> None:
        first, *others = samples
        try:
            request = replace(
                first.pin.request(first.params),
                variants=tuple(first.pin.adapt(sample.params) for sample in others),
                recording=Recording(shortlist=SHORTLIST_SIZE),
                owner=(*self._owner, "samples"),
            )
            if request.messages[-1].pictures and not self.model.folder.vision:
                raise InputError(f"{self.model.name} cannot see pictures. Open a vision model, or unpin this prompt.")
            self._jobs[task.adopt(self.model.submit(request, [sample.reply for sample in samples]))] = samples
        except EngineError as error:
            for sample in samples:
                sample.error = str(error)

    def _read(self, job: Job) -> None:
        with suppress(EngineError):  # Each unfinished reply has been given the error.
            for _ in job.poll():
                pass
        for sample in self._jobs[job]:
            finished = sample.reply.finished
            if finished and finished.finish_reason != "cancelled" and not sample.result:
                sample.finish()
            elif job.is_read and not sample.result and not job.is_cancelled:
                sample.error = sample.reply.error
        if job.is_read:
            del self._jobs[job]
