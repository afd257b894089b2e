"""The fidelity report: how far one build of a model, such as int4, drifts from another build's greedy replies."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median

import numpy as np

from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.options.params import GeneratorParams
from engine.core.requests.events import Progress
from engine.core.requests.internal_events import TokenScore
from engine.core.requests.load_options import PRECISIONS
from engine.core.requests.reply import Reply
from engine.core.requests.request import TOP_LOGPROBS, Recording, Request, Rescore
from engine.core.storage import explain_write_errors, home, user_path
from engine.core.tokens import Logits
from engine.evaluation.cases.case import Case
from engine.evaluation.scoring import ScoredCases
from engine.experiments.design import Experiment, Variant, request_for
from engine.experiments.replies import RunContext, make_result
from engine.experiments.results import Drift, ReplyKey, Result
from engine.experiments.run import Run
from engine.experiments.untold_task import is_task_untold
from engine.handle import ModelHandle
from engine.sampling.distribution import penalised
from engine.sampling.divergence import mean_kl
from engine.sampling.sampler import Sampler
from engine.sources.caches import folder_name
from engine.sources.calibrated import calibration_of
from engine.text.tokenizer import Tokenizer

# Only so many tokens of a reply are compared, since their logits are stored on disk until the second build has loaded.
_MAX_REPLY_TOKENS = 128
_MIN_TIMED_TOKENS = 100
_WITH_LOGITS = Recording(TOP_LOGPROBS, logits=True)
_UNTOLD_NOTICE = Notice(
    Code.LIKELY_MISTAKE,
    "Nothing tells the model its labels or fields, so the scores say little unless it was trained for them. "
    "Compare the builds under the settings that you would ship, such as the winner of a search.",
)


@dataclass(frozen=True)
class FidelityReport:
    """A comparison of two models or precisions. `pairs` has both results for each prompt. KL divergence is in nats."""

    pairs: Sequence[tuple[Result, Result]]

    @property
    def drifts(self) -> list[Drift]:
        return [drift for _, second in self.pairs for drift in second.drifts]

    @property
    def mean_kl(self) -> float:
        return fmean(drift.kl for drift in self.drifts)

    @property
    def top_token_agreement(self) -> float:
        return fmean(drift.agrees for drift in self.drifts)

    @property
    def changed(self) -> list[tuple[Result, Result]]:
        return [(first, second) for first, second in self.pairs if first.text != second.text]


def build_variant(against: str) -> Variant:
    """Returns the variant for a precision such as int4, or else for a model. A folder is named without its path."""
    if os.path.isdir(folder := user_path(against)):  # noqa: PTH112 - Path's raises on a name that is too long
        return Variant(folder_name(folder.resolve()), {"model": against})
    return Variant(against, {"precision": against.lower()} if against.lower() in PRECISIONS else {"model": against})


def fidelity_experiment(base: GeneratorParams, scored: ScoredCases, builds: tuple[Variant, Variant]) -> Experiment:
    """Returns an experiment that compares two models or precisions by their greedy first reply to each test case.

    Replies that are scored get all their tokens. A case of several turns is not scored, as its answer is to the last.
    """
    cases = tuple(_first_turn(case) if case.follow_ups else case for case in scored.cases)
    is_unanswered = cases != scored.cases and not any(case.has_answer for case in cases)
    task, checks = ("", ()) if is_unanswered else (scored.task, scored.checks)
    base = base.replace(do_sample=False, num_beams=1)
    experiment = Experiment(base, cases, listed=builds, checks=checks, is_fidelity=True, task_name=task)
    shortened = base.replace(max_new_tokens=min(base.max_new_tokens, _MAX_REPLY_TOKENS))
    return experiment if experiment.scoring.checks else replace(experiment, base=shortened)


def _first_turn(case: Case) -> Case:
    return replace(case, follow_ups=(), columns={**case.columns, **dict.fromkeys(case.answer_names, "")})


def fidelity_report(run: Run) -> FidelityReport | None:
    """Returns the comparison of two models on the test cases that both have finished, or None if there are none yet."""
    first, second = ({result.place.case: result for result in run.results_of(variant)} for variant in run.variants)
    pairs = [(first[case], result) for case, result in second.items() if result.drifts]
    return FidelityReport(pairs) if pairs else None


class FidelityRunner:
    """Compares two builds of a model token by token. Prompts run one at a time, to measure a single reply's speed."""

    def __init__(self, run: Run, context: RunContext) -> None:
        self._run, self._context = run, context
        self._first, self._second = run.experiment.variants
        done = {result.place.case for result in run.results_of(self._second)}
        self._remaining = [number for number in range(len(run.experiment.cases)) if number not in done]
        self._replies: dict[int, tuple[Reply, dict[int, int]]] = {}
        self._tokenizer: Tokenizer | None = None
        self._steps = 0
        with explain_write_errors(home()):
            home().mkdir(parents=True, exist_ok=True)
            self._logits = tempfile.TemporaryFile(dir=home())  # noqa: SIM115 - closed by close()

    def close(self) -> None:
        self._logits.close()

    def record(self, model: ModelHandle) -> None:
        """Generates the replies of the reference model, and saves their logits to a temporary file for `compare`."""
        self._tokenizer = model.tokenizer
        if is_task_untold(self._run.experiment):
            self._run.add_notices(_UNTOLD_NOTICE)
        for number in self._remaining:
            offsets: dict[int, int] = {}
            if answer := self._generate(model, self._first, number, partial(self._save_logits, offsets)):
                reply, result = answer
                self._replies[number] = reply, offsets
                self._run.add(result)
        self._record_build(model, self._first, [reply for reply, _ in self._replies.values()])

    def compare(self, model: ModelHandle) -> None:
        """Generates the replies of the model under test, and compares its logits with those that `record` saved."""
        if self._tokenizer and self._tokenizer.vocabulary() != model.tokenizer.vocabulary():
            raise InputError(
                f"{model.name} has a different tokenizer from the first model, so their logits cannot be compared. "
                "Give two builds of the same model."
            )
        calibration = calibration_of(model.folder.path)
        # The report that follows a calibration on the page has only other cases, and says so.
        if calibration and calibration.cases and Code.CALIBRATED not in {one.code for one in self._run.notices}:
            seen = f"{model.name} was calibrated on {calibration.cases:,} of the cases in {calibration.source}."
            self._run.add_notices(Notice(Code.CALIBRATED, f"{seen} On those, it drifts less than on new ones."))
        replies = []
        for number, (first, offsets) in self._replies.items():
            if answer := self._generate(model, self._second, number, lambda position, logits: None):
                reply, result = answer
                self._run.add(replace(result, drifts=self._drifts(model, number, first, offsets)))
                replies.append(reply)
        self._record_build(model, self._second, replies)

    def _save_logits(self, offsets: dict[int, int], position: int, logits: Logits) -> None:
        """Notes their place in the file, by position. Tokens that are not drawn, such as a label's rest, have none."""
        if len(offsets) < _MAX_REPLY_TOKENS:
            offsets[position] = self._logits.tell()
            with explain_write_errors(home()):
                self._logits.write(logits.astype(np.float32).tobytes())

    def _generate(
        self, model: ModelHandle, variant: Variant, number: int, on_logits: Callable[[int, Logits], None]
    ) -> tuple[Reply, Result] | None:
        """Returns the reply to test case `number` and its judged result, or None if the case raises InputError."""
        experiment, began = self._run.experiment, time.monotonic()
        request = replace(request_for(experiment.params(variant), experiment.cases[number]), recording=_WITH_LOGITS)
        self._steps += 1
        try:
            reply = self._run_request(model, request, on_logits)
        except InputError as error:
            self._run.add_notices(Notice(Code.NOT_RUN, f"Case {number + 1} is not run: {error}"))
            return None
        key = ReplyKey(variant.key, number, experiment.seeds[0])
        return reply, make_result(self._run, key, reply, time.monotonic() - began, ())

    def _drifts(self, model: ModelHandle, number: int, first: Reply, offsets: dict[int, int]) -> tuple[Drift, ...]:
        """Feeds the reference model's prompt and reply (`first`) to `model`, and returns how they differ per token."""
        assert first.prompt and first.params
        request = request_for(first.params, self._run.experiment.cases[number])
        ids = None if first.started and first.started.image_tokens else tuple(first.prompt.ids.tolist())
        width, tokens, piece, drifts = first.prompt.vocab_size, first.tokens, model.tokenizer.piece, list[Drift]()
        params = first.params
        sampler = Sampler(params, first.seed, first.prompt, model.tokenizer, first.start_length)

        def compare(position: int, logits: Logits) -> None:
            if position in offsets and position < len(tokens):
                self._logits.seek(offsets[position])
                shared = min(width, len(logits))
                own, other = np.frombuffer(self._logits.read(4 * width), np.float32)[:shared], logits[:shared]
                # The likeliest token of all may be one that the labels, the grammar or a penalty rule out.
                padded = np.pad(other, (0, width - shared), constant_values=-np.inf)
                top = int(penalised(padded, sampler.history(tokens[:position]), params).argmax())
                kl = max(0.0, mean_kl(own[None], other[None]))
                drifts.append(Drift(piece(tokens[position]), kl, top == tokens[position], piece(top)))

        rescore = Rescore(
            params=params,
            messages=request.messages,
            is_framed=request.is_framed,
            input_ids=ids,
            reply=first.token_ids,
            already_drawn=len(first.token_ids) - first.start_length,
            recording=Recording(logits=True),
        )
        self._run_request(model, rescore, compare)
        return tuple(drifts)

    def _run_request(self, model: ModelHandle, request: Request, on_logits: Callable[[int, Logits], None]) -> Reply:
        """Runs a request to its end and returns the reply. Calls `on_logits` with each token's position and logits."""
        context, total = self._context, 2 * len(self._remaining)
        job = model.submit(replace(request, owner=(*context.owner, "experiment"), check_memory=context.check_memory))
        try:
            while not job.is_read:
                context.report_or_stop(Progress(phase="sweeping", done=self._steps - 1, total=total))
                job.wait(0.1)
                for event in job.poll():
                    if isinstance(event, TokenScore) and event.logits is not None:
                        on_logits(event.position, event.logits)
        finally:
            job.cancel()
        return job.replies[0]

    def _record_build(self, model: ModelHandle, variant: Variant, replies: Sequence[Reply]) -> None:
        """Adds the model's file size, median decode speed and peak memory to the experiment's results."""
        ends = [reply.finished for reply in replies if reply.finished]
        build = replace(
            self._run.builds[variant.key],
            file_bytes=sum(path.stat().st_size for path in model.folder.graph_files),
            tokens_per_second=median([end.tokens_per_second for end in ends if end.tokens_per_second] or [0.0]),
            peak_memory_bytes=max((end.peak_memory_bytes for end in ends), default=0),
        )
        self._run.add(build)
        if build.tokens_per_second and sum(len(end.token_ids) for end in ends) < _MIN_TIMED_TOKENS:
            self._run.add_notices(
                Notice(Code.ROUGH_TIMING, f"Fewer than {_MIN_TIMED_TOKENS} tokens were timed, so the speeds are rough.")
            )
