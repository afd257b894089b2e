"""How far a second build of a model drifts from a first, on the first one's own greedy replies."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Self

import numpy as np

from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams
from engine.core.requests.events import Progress
from engine.core.requests.internal_events import TokenScore
from engine.core.requests.reply import Reply
from engine.core.requests.request import TOP_LOGPROBS, Recording, Request, Rescore
from engine.core.storage import home, writing
from engine.core.tokens import Logits
from engine.experiments.cases.case import Case
from engine.experiments.checks import Check
from engine.experiments.design import Experiment, Variant, request_for
from engine.experiments.replies import Caller, result_of
from engine.experiments.results import Drift, ReplyKey, Result
from engine.experiments.run import Run
from engine.handle import ModelHandle
from engine.sampling.divergence import mean_kl
from engine.text.tokenizer import Tokenizer

# Each token's logits wait on disk while the second build loads.
MOST_TOKENS = 128
_FEWEST_TIMED = 100
_WITH_LOGITS = Recording(TOP_LOGPROBS, logits=True)


@dataclass(frozen=True)
class FidelityReport:
    """`pairs` has each case's result from the first build and the second. KL is in nats."""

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


def fidelity_experiment(
    base: GeneratorParams, cases: Sequence[Case], builds: tuple[Variant, Variant], check: Check | None = None
) -> Experiment:
    """Greedy, so that only the builds differ. A case is its first turn."""
    base = base.replace(do_sample=False, num_beams=1, max_new_tokens=min(base.max_new_tokens, MOST_TOKENS))
    first_turns = tuple(replace(case, follow_ups=()) for case in cases)
    return Experiment(base, first_turns, listed=builds, own_check=check, is_fidelity=True)


def fidelity_report(run: Run) -> FidelityReport | None:
    first, second = ({one.place.case: one for one in run.results_of(variant)} for variant in run.variants)
    pairs = [(first[case], result) for case, result in second.items() if result.drifts]
    return FidelityReport(pairs) if pairs else None


class Fidelity:
    """Cases run one at a time, so that the speed is that of a single reply."""

    def __init__(self, run: Run, caller: Caller) -> None:
        self._run, self._caller = run, caller
        self._first, self._second = run.experiment.variants
        done = {result.place.case for result in run.results_of(self._second)}
        self._wanted = [number for number in range(len(run.experiment.cases)) if number not in done]
        self._replies: dict[int, tuple[Reply, int]] = {}
        self._tokenizer: Tokenizer | None = None
        self._steps = 0
        with writing(home()):
            home().mkdir(parents=True, exist_ok=True)
            self._logits = tempfile.TemporaryFile(dir=home())  # noqa: SIM115 - closed in __exit__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._logits.close()

    def record(self, model: ModelHandle) -> None:
        """With the first build."""

        def keep(logits: Logits) -> None:
            with writing(home()):
                self._logits.write(logits.astype(np.float32).tobytes())

        self._tokenizer, replies = model.tokenizer, []
        for number in self._wanted:
            offset = self._logits.tell()
            if answer := self._answer(model, self._first, number, keep):
                self._replies[number] = answer[0], offset
                self._run.add(answer[1])
                replies.append(answer[0])
        self._measure(model, self._first, replies)

    def compare(self, model: ModelHandle) -> None:
        """With the second build."""
        if self._tokenizer and self._tokenizer.vocabulary() != model.tokenizer.vocabulary():
            raise InputError(
                f"{model.name} has another tokenizer than the first model, so their odds cannot be compared. "
                "Give two builds of one model."
            )
        replies = []
        for number, (first, offset) in self._replies.items():
            if answer := self._answer(model, self._second, number, lambda logits: None):
                self._run.add(replace(answer[1], drifts=self._drifts(model, number, first, offset)))
                replies.append(answer[0])
        self._measure(model, self._second, replies)

    def _answer(
        self, model: ModelHandle, variant: Variant, number: int, keep: Callable[[Logits], None]
    ) -> tuple[Reply, Result] | None:
        experiment, began = self._run.experiment, time.monotonic()
        request = replace(request_for(experiment.params(variant), experiment.cases[number]), recording=_WITH_LOGITS)
        self._steps += 1
        try:
            reply = self._follow(model, request, lambda position, logits: keep(logits))
        except InputError as error:
            self._run.note(f"Case {number + 1} is left out: {error}")
            return None
        place = ReplyKey(variant.key, number, experiment.seeds[0])
        return reply, result_of(self._run, place, reply, time.monotonic() - began, ())

    def _drifts(self, model: ModelHandle, number: int, first: Reply, offset: int) -> tuple[Drift, ...]:
        """The second build reads the first one's very prompt and reply."""
        assert first.prompt and first.params
        request = request_for(first.params, self._run.experiment.cases[number])
        ids = None if first.started and first.started.image_tokens else tuple(first.prompt.ids.tolist())
        width, tokens, piece, drifts = first.prompt.vocab_size, first.tokens, model.tokenizer.piece, []
        self._logits.seek(offset)

        def compare(position: int, logits: Logits) -> None:
            if first.start_length <= position < len(tokens):
                shared = min(width, len(logits))
                own, other = np.frombuffer(self._logits.read(4 * width), np.float32)[:shared], logits[:shared]
                top = int(other.argmax())
                drifts.append(
                    Drift(
                        piece(tokens[position]),
                        max(0.0, mean_kl(own[None], other[None])),
                        top == int(own.argmax()),
                        piece(top),
                    )
                )

        again = Rescore(
            params=first.params,
            messages=request.messages,
            is_framed=True,
            input_ids=ids,
            reply=first.token_ids,
            already_drawn=len(first.token_ids) - first.start_length,
            recording=Recording(logits=True),
        )
        self._follow(model, again, compare)
        return tuple(drifts)

    def _follow(self, model: ModelHandle, request: Request, take: Callable[[int, Logits], None]) -> Reply:
        caller = self._caller
        job = model.submit(replace(request, owner=(*caller.owner, "experiment"), check_memory=caller.check_memory))
        try:
            while not job.is_read:
                caller.go_on(Progress(phase="sweeping", done=self._steps - 1, total=2 * len(self._wanted), detail="0"))
                job.wait(0.1)
                for event in job.poll():
                    if isinstance(event, TokenScore) and event.logits is not None:
                        take(event.position, event.logits)
        finally:
            job.cancel()
        return job.replies[0]

    def _measure(self, model: ModelHandle, variant: Variant, replies: Sequence[Reply]) -> None:
        ends = [reply.finished for reply in replies if reply.finished]
        build = replace(
            self._run.builds[variant.key],
            file_bytes=sum(path.stat().st_size for path in model.folder.graph_files),
            tokens_per_second=median([end.tokens_per_second for end in ends if end.tokens_per_second] or [0.0]),
            peak_memory_bytes=max((end.peak_memory_bytes for end in ends), default=0),
        )
        self._run.add(build)
        if sum(len(end.token_ids) for end in ends) < _FEWEST_TIMED:
            self._run.note(f"Fewer than {_FEWEST_TIMED} tokens were timed, so the speeds are rough.")
