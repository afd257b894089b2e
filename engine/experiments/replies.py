"""Generates an experiment's replies on one model, keeping enough requests queued for the batch to stay full."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from statistics import fmean

from engine.core.chat.messages import ToolCall
from engine.core.errors import EngineError, InputError, Interrupted
from engine.core.notices import Code, Notice
from engine.core.options.params import GeneratorParams, option_notices
from engine.core.parsing.typed_values import listed
from engine.core.requests.events import Finished, Progress, Started, ignore_progress
from engine.core.requests.reply import Reply
from engine.core.requests.request import TOP_LOGPROBS, Recording
from engine.evaluation.checks.calls import calls_in
from engine.evaluation.checks.verdict import Attempt, Verdict
from engine.experiments.batching import batches
from engine.experiments.design import REPLIES, Variant, params_for, request_for
from engine.experiments.results import ReplyKey, Result
from engine.experiments.run import Run
from engine.generation.admission import MAX_BATCH
from engine.generation.job import Job
from engine.handle import ModelHandle

_MAX_IN_FLIGHT = 2 * MAX_BATCH
# Each variant runs this many cases before the next takes over, so that its prompt prefix is reused from the KV cache.
_CASES_IN_A_ROW = 64
_MAX_REPLIES_WITH_SCORES = 200
_POLL_SECONDS = 0.1
# Builds a progress report. Its argument counts the unfinished replies: two that are half done count as 1.0.
MakeProgress = Callable[[float], Progress]


@dataclass(frozen=True)
class RunContext:
    """What the caller of an experiment supplies: callbacks (`report` is called very often) and request settings."""

    report: Callable[[Progress], object] = ignore_progress
    is_cancelled: Callable[[], bool] = lambda: False
    owner: tuple[str, ...] = ()
    check_memory: bool = True
    title: str = "cases"  # What the cases are called, for the name of a model that is trained on them.

    def report_or_stop(self, progress: Progress) -> None:
        self.report(progress)
        if self.is_cancelled():
            raise Interrupted


@dataclass(frozen=True)
class _CaseTurn:
    """One chat turn of a test case, sent as one batch. `rows` has each reply's settings, `earlier` the past replies."""

    keys: Sequence[ReplyKey]
    rows: Sequence[GeneratorParams]
    earlier: tuple[str, ...] = ()


class ReplyGenerator:
    def __init__(self, run: Run, model: ModelHandle, context: RunContext, progress: MakeProgress) -> None:
        self._run, self._model, self._context, self._progress = run, model, context, progress
        self._jobs: dict[Job, _CaseTurn] = {}
        self._follow_ups: list[_CaseTurn] = []
        self._seconds: dict[ReplyKey, float] = {}
        self._left_out: dict[str, set[int]] = {}  # The numbers of the cases that could not run, by error message.
        self._charged_at = 0.0
        self._keeps_scores = run.experiment.size <= _MAX_REPLIES_WITH_SCORES and not run.experiment.optimize

    def generate(self, variants: Sequence[Variant], cases: Sequence[int]) -> None:
        """Generates the missing replies of these variants and cases. Finished replies are kept even after an error."""
        self._charged_at = time.monotonic()
        try:
            for turn in self._first_turns(variants, cases):
                while len(self._run.streaming) >= _MAX_IN_FLIGHT:
                    self._collect()
                self._submit(turn)
            while self._jobs:
                self._collect()
        finally:
            for job in list(self._jobs):
                job.cancel()
                with suppress(EngineError):
                    self._read(job)
            self._jobs, self._follow_ups, self._run.streaming = {}, [], {}
            self._note_left_out()

    def _first_turns(self, variants: Sequence[Variant], cases: Sequence[int]) -> Iterator[_CaseTurn]:
        experiment, with_defaults = self._run.experiment, self._model.folder.with_model_defaults
        # Rows are ordered by seed, since replies with the same seed often start alike, and then share a cache slot.
        pairs = list(itertools.product(experiment.seeds, variants))
        rows = [with_defaults(experiment.params(variant).replace(random_seed=seed)) for seed, variant in pairs]
        groups = batches(rows)
        for at in range(0, len(cases), _CASES_IN_A_ROW):
            for batch, case in itertools.product(groups, cases[at : at + _CASES_IN_A_ROW]):
                keys = {ReplyKey(pairs[index][1].key, case, pairs[index][0]): rows[index] for index in batch}
                if wanted := {key: row for key, row in keys.items() if key not in self._run.results}:
                    yield _CaseTurn(list(wanted), list(wanted.values()))

    def _submit(self, turn: _CaseTurn) -> None:
        case, context = self._run.experiment.cases[turn.keys[0].case], self._context
        with self._skip_case_on_error(turn):
            request = replace(
                request_for(turn.rows[0], case, case.chat(turn.earlier)),
                variants=tuple(params_for(row, case) for row in turn.rows[1:]),
                recording=Recording(TOP_LOGPROBS if self._keeps_scores else 0),
                owner=(*context.owner, "experiment"),
                check_memory=context.check_memory,
            )
            self._jobs[job := self._model.submit(request)] = turn
            self._run.streaming = self._run.streaming | dict(zip(turn.keys, job.replies, strict=True))

    def _collect(self) -> None:
        """Waits briefly for replies, records those that finished, sends any next chat turns and reports progress."""
        next(iter(self._jobs)).wait(_POLL_SECONDS)
        self._charge_time()
        for job in list(self._jobs):
            self._read(job)
        while self._follow_ups:
            self._submit(self._follow_ups.pop(0))
        replies = list(self._run.streaming.values())
        partly_done = sum(len(reply.token_ids) / reply.params.max_new_tokens for reply in replies if reply.params)
        waits = [reply.progress for reply in replies if reply.progress and reply.progress.phase != "reading"]
        self._context.report_or_stop(waits[0] if waits and len(waits) == len(replies) else self._progress(partly_done))

    def _charge_time(self) -> None:
        """Divides the time since the last call evenly among the replies that are running rather than waiting."""
        then, self._charged_at = self._charged_at, time.monotonic()
        replies = self._run.streaming
        busy = [key for key, reply in replies.items() if not reply.progress or reply.progress.phase != "waiting"]
        for key in busy:
            self._seconds[key] = self._seconds.get(key, 0) + (self._charged_at - then) / len(busy)

    def _read(self, job: Job) -> None:
        turn = self._jobs[job]
        with self._skip_case_on_error(turn):
            for event in job.poll():
                if isinstance(event, Notice):
                    self._run.add_notices(event)
                elif isinstance(event, Started):
                    # An option with no effect in just this variant needs no notice: the results will show that.
                    variant_notices = option_notices(event.params)
                    self._run.add_notices(*(one for one in event.notices if one not in variant_notices))
                elif isinstance(event, Finished) and event.finish_reason != "cancelled":
                    self._finish_turn(turn, event.row, job.replies[event.row])
        if job.is_read:
            del self._jobs[job]
        ended = job.replies if job.is_read else [reply for reply in job.replies if reply.finished]
        self._run.streaming = {key: reply for key, reply in self._run.streaming.items() if reply not in ended}

    def _finish_turn(self, turn: _CaseTurn, row: int, reply: Reply) -> None:
        """Handles a finished reply: queues the test case's next user message, or records the result if none is left."""
        key = turn.keys[row]
        if len(turn.earlier) < len(self._run.experiment.cases[key.case].follow_ups):
            self._follow_ups.append(_CaseTurn([key], [turn.rows[row]], (*turn.earlier, reply.parts().outcome)))
        else:
            result = make_result(self._run, key, reply, self._seconds.pop(key, 0.0), turn.earlier)
            self._run.add(result if self._keeps_scores else replace(result, scores={}))

    @contextmanager
    def _skip_case_on_error(self, turn: _CaseTurn) -> Iterator[None]:
        """Catches an InputError in the `with` block, and records it as the reason why the test case is not run."""
        try:
            yield
        except InputError as error:
            self._left_out.setdefault(str(error), set()).add(turn.keys[0].case + 1)

    def _note_left_out(self) -> None:
        for cause, numbers in self._left_out.items():
            which = f"Cases {listed(sorted(numbers))} are" if len(numbers) > 1 else f"Case {min(numbers)} is"
            text = f"Some trials fail: {cause}" if self._run.split else f"{which} not run: {cause}"
            self._run.add_notices(Notice(Code.NOT_RUN, text))
        self._left_out = {}


def make_result(run: Run, key: ReplyKey, reply: Reply, seconds: float, earlier: tuple[str, ...]) -> Result:
    """Returns a finished reply as a Result, marked as passed or failed. Adds a notice to `run` about any problem."""
    parts = reply.parts()
    if parts.is_thinking:
        text = "Some replies ended mid-thought. Raise max_new_tokens, or give the thought a smaller budget."
        run.add_notices(Notice(Code.CUT_MID_THOUGHT, text))
    return judged(run, replace(as_result(key, reply), seconds=seconds, earlier=earlier), parts.calls, parts.is_cut)


def as_result(key: ReplyKey, reply: Reply) -> Result:
    """Returns a finished reply as a Result that is not yet judged."""
    assert reply.finished and reply.params
    start, text = reply.params.reply_start, reply.parts().outcome
    logprobs = [score.logprob for score in reply.scores.values()] or [0.0]
    return Result(
        key,
        text,
        reply.token_ids,
        reply.finished.finish_reason,
        fmean(logprobs),
        start_length=len(start) if text.startswith(start) else 0,
        scores=reply.scores,
        probability=reply.finished.probability,
        prompt_tokens=reply.finished.prompt_tokens,
    )


def judged(
    run: Run, result: Result, calls: tuple[ToolCall, ...] = (), is_cut: bool = False, *, reports: bool = True
) -> Result:
    """Returns the result with the checks' verdict, if its case can be scored. With `reports`, `run` gets any notice."""
    experiment, number = run.experiment, result.place.case
    if number in experiment.unscorable:
        return result
    attempt = Attempt(result.text, calls, is_cut, result.has_ended and not result.is_looping)
    try:
        verdict = experiment.scoring.judge(experiment.cases[number], attempt, result.start_length)
    except InputError as error:
        if reports:
            run.add_notices(Notice(Code.NOT_SCORED, str(error)))
        verdict = Verdict(False, str(error))
    return replace(result, passed=verdict.passed, reason=verdict.reason, parts=verdict.parts)


def score_given_replies(run: Run) -> None:
    """Judges the replies that the cases already have, in the columns that the experiment names."""
    experiment = run.experiment
    for variant, (number, case) in itertools.product(experiment.variants, enumerate(experiment.cases)):
        if (key := ReplyKey(variant.key, number, experiment.seeds[0])) not in run.results:
            text = case.text_in(variant.settings[REPLIES])
            run.add(judged(run, Result(key, text, (), "stop"), calls_in(text)))
