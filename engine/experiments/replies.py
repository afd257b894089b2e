"""Has one model write an experiment's replies, with enough of them in the scheduler's hands to keep the batch full."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from statistics import fmean

from engine.core.errors import EngineError, InputError, Interrupted
from engine.core.options.params import GeneratorParams, notes_on
from engine.core.parsing.typed_values import listed
from engine.core.requests.events import Finished, Notice, Progress, Started, ignore_progress
from engine.core.requests.reply import Reply
from engine.core.requests.request import TOP_LOGPROBS, Recording
from engine.experiments.batching import batches
from engine.experiments.design import Variant, request_for
from engine.experiments.results import ReplyKey, Result
from engine.experiments.run import Run
from engine.generation.admission import MAX_BATCH
from engine.generation.job import Job
from engine.handle import ModelHandle

_REPLIES_AHEAD = 2 * MAX_BATCH
# So many cases go through one prompt's beginning while it is in the cache, before the next variant has its turn.
_CASES_IN_A_ROW = 64
_MOST_WITH_SCORES = 200
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Caller:
    """Whoever runs an experiment. `report` is called often."""

    report: Callable[[Progress], object] = ignore_progress
    is_cancelled: Callable[[], bool] = lambda: False
    owner: tuple[str, ...] = ()
    check_memory: bool = True

    def go_on(self, progress: Progress) -> None:
        self.report(progress)
        if self.is_cancelled():
            raise Interrupted


@dataclass(frozen=True)
class _Turn:
    """One request: a case under some variants and seeds, and the replies to its earlier turns."""

    places: Sequence[ReplyKey]
    rows: Sequence[GeneratorParams]
    earlier: tuple[str, ...] = ()


class Replies:
    """`progress` is given how much of the growing replies is written."""

    def __init__(self, run: Run, model: ModelHandle, caller: Caller, progress: Callable[[float], Progress]) -> None:
        self._run, self._model, self._caller, self._progress = run, model, caller, progress
        self._open: dict[Job, _Turn] = {}
        self._follow_ups: list[_Turn] = []
        self._seconds: dict[ReplyKey, float] = {}
        self._left_out: dict[str, set[int]] = {}
        self._counted_at = 0.0
        self._keeps_scores = run.experiment.size <= _MOST_WITH_SCORES and not run.experiment.optimize

    def write(self, variants: Sequence[Variant], cases: Sequence[int]) -> None:
        """Those that the run lacks. However it ends, the run has the finished ones."""
        self._counted_at = time.monotonic()
        try:
            for turn in self._first_turns(variants, cases):
                while len(self._run.growing) >= _REPLIES_AHEAD:
                    self._collect()
                self._submit(turn)
            while self._open:
                self._collect()
        finally:
            for job in list(self._open):
                job.cancel()
                with suppress(EngineError):
                    self._read(job)
            self._open, self._follow_ups, self._run.growing = {}, [], {}
            self._note_left_out()

    def _first_turns(self, variants: Sequence[Variant], cases: Sequence[int]) -> Iterator[_Turn]:
        experiment, folder = self._run.experiment, self._model.folder
        # Seed by seed, since variants with one seed share their beginnings.
        pairs = list(itertools.product(experiment.seeds, variants))
        rows = [
            folder.with_model_defaults(experiment.params(variant).replace(random_seed=seed)) for seed, variant in pairs
        ]
        groups = batches(rows)
        for at in range(0, len(cases), _CASES_IN_A_ROW):
            for batch, case in itertools.product(groups, cases[at : at + _CASES_IN_A_ROW]):
                places = {ReplyKey(pairs[index][1].key, case, pairs[index][0]): rows[index] for index in batch}
                if wanted := {place: row for place, row in places.items() if place not in self._run.results}:
                    yield _Turn(list(wanted), list(wanted.values()))

    def _submit(self, turn: _Turn) -> None:
        case, caller = self._run.experiment.cases[turn.places[0].case], self._caller
        with self._leaving_out(turn):
            request = replace(
                request_for(turn.rows[0], case, case.chat(turn.earlier)),
                variants=tuple(turn.rows[1:]),
                recording=Recording(TOP_LOGPROBS * self._keeps_scores),
                owner=(*caller.owner, "experiment"),
                check_memory=caller.check_memory,
            )
            self._open[job := self._model.submit(request)] = turn
            self._run.growing = self._run.growing | dict(zip(turn.places, job.replies, strict=True))

    def _collect(self) -> None:
        next(iter(self._open)).wait(_POLL_SECONDS)
        self._share_out_time()
        for job in list(self._open):
            self._read(job)
        while self._follow_ups:
            self._submit(self._follow_ups.pop(0))
        growing = list(self._run.growing.values())
        written = sum(len(reply.token_ids) / reply.params.max_new_tokens for reply in growing if reply.params)
        waits = [reply.progress for reply in growing if reply.progress and reply.progress.phase != "reading"]
        self._caller.go_on(waits[0] if waits and len(waits) == len(growing) else self._progress(written))

    def _share_out_time(self) -> None:
        """Evenly among the replies that are not waiting for a seat."""
        then, self._counted_at, growing = self._counted_at, time.monotonic(), self._run.growing
        busy = [place for place, reply in growing.items() if not reply.progress or reply.progress.phase != "waiting"]
        for place in busy:
            self._seconds[place] = self._seconds.get(place, 0) + (self._counted_at - then) / len(busy)

    def _read(self, job: Job) -> None:
        turn = self._open[job]
        with self._leaving_out(turn):
            for event in job.poll():
                if isinstance(event, Notice):
                    self._run.note(event.text)
                elif isinstance(event, Started):
                    # What is idle in this variant alone is what the experiment is there to show.
                    of_the_variant = notes_on(event.params)
                    self._run.note(*(note for note in event.notes if note not in of_the_variant))
                elif isinstance(event, Finished) and event.finish_reason != "cancelled":
                    self._go_on(turn, event.row, job.replies[event.row])
        if job.is_read:
            del self._open[job]
        ended = job.replies if job.is_read else [reply for reply in job.replies if reply.finished]
        self._run.growing = {place: reply for place, reply in self._run.growing.items() if reply not in ended}

    def _go_on(self, turn: _Turn, row: int, reply: Reply) -> None:
        place = turn.places[row]
        if self._run.experiment.cases[place.case].follow_ups[len(turn.earlier) :]:
            self._follow_ups.append(_Turn([place], [turn.rows[row]], (*turn.earlier, reply.parts().outcome)))
        else:
            result = result_of(self._run, place, reply, self._seconds.pop(place, 0.0), turn.earlier)
            self._run.add(result if self._keeps_scores else replace(result, scores={}))

    @contextmanager
    def _leaving_out(self, turn: _Turn) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._left_out.setdefault(str(error), set()).add(turn.places[0].case + 1)

    def _note_left_out(self) -> None:
        for cause, numbers in self._left_out.items():
            which = f"Cases {listed(sorted(numbers))} are" if len(numbers) > 1 else f"Case {min(numbers)} is"
            self._run.note(f"Some trials fail: {cause}" if self._run.split else f"{which} left out: {cause}")
        self._left_out = {}


def result_of(run: Run, place: ReplyKey, reply: Reply, seconds: float, earlier: tuple[str, ...]) -> Result:
    assert reply.finished and reply.params
    start, check, case = reply.params.reply_start, run.experiment.check, run.experiment.cases[place.case]
    logprobs = [score.logprob for score in reply.scores.values()] or [0.0]
    text = (parts := reply.parts()).outcome
    if parts.is_thinking:
        run.note("Some replies ended within their thought, with no answer. Raise max_new_tokens, or limit thinking.")
    result = Result(
        place,
        text,
        reply.token_ids,
        reply.finished.finish_reason,
        fmean(logprobs),
        seconds=seconds,
        start_length=len(start) if text.startswith(start) else 0,
        earlier=earlier,
        scores=reply.scores,
    )
    if not check or check.obstacle(case):
        return result
    try:
        return replace(result, passed=check.passes(result.text, result.start_length, case))
    except InputError as error:
        run.note(str(error))
        return replace(result, passed=False)
