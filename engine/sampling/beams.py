"""Beam search by onnxruntime-genai's rules, with the groups of diverse beam search on top."""

from collections.abc import Callable, Sequence

import numpy as np

from engine.core.options.params import GeneratorParams
from engine.core.requests.internal_events import Hypothesis
from engine.core.tokens import Logits
from engine.sampling.cutoffs import best, log_total


class BeamSearch:
    """`stops` says whether a reply has ended without an end token."""

    def __init__(
        self,
        params: GeneratorParams,
        prompt_length: int,
        start: Sequence[int],
        end_ids: Sequence[int],
        stops: Callable[[Sequence[int]], bool],
    ) -> None:
        self._params, self._prompt_length, self._end_ids, self._stops = params, prompt_length, end_ids, stops
        count = params.num_beam_groups
        self._width = params.num_beams // count
        self._open = [[Hypothesis(tuple(start), 0.0)] for _ in range(count)]
        self._ended: list[list[Hypothesis]] = [[] for _ in range(count)]

    @property
    def open(self) -> list[Hypothesis]:
        """Empty once the search is over."""
        return [beam for group in self._open for beam in group]

    @property
    def ended(self) -> list[Hypothesis]:
        return [beam for group in self._ended for beam in group]

    def ranked(self, beams: Sequence[Hypothesis]) -> list[Hypothesis]:
        return sorted(beams, key=lambda beam: -beam.score(self._prompt_length, self._params.length_penalty))

    def step(self, logits: Sequence[Logits]) -> None:
        """Takes penalised logits for each of the open beams."""
        rows, taken = iter(logits), list[int]()
        for group, beams in enumerate(self._open):
            candidates = [candidate for beam in beams for candidate in self._extensions(beam, next(rows), taken)]
            candidates.sort(key=lambda candidate: -candidate.logprob)
            going_on = self._sort_out(candidates, self._ended[group])
            taken += [beam.token_ids[-1] for beam in going_on]
            self._open[group] = [] if self._is_over(self._ended[group], candidates, beams) else going_on

    def _extensions(self, beam: Hypothesis, logits: Logits, taken: list[int]) -> list[Hypothesis]:
        logprobs = logits - np.float32(log_total(logits))
        np.subtract.at(logprobs, np.array(taken, np.int64), self._params.diversity_penalty)
        extensions = []
        for token_id in best(logprobs, 2 * self._width).tolist():
            if (total := beam.logprob + float(logprobs[token_id])) > -np.inf:
                ends = token_id in self._end_ids
                token_ids = beam.token_ids if ends else (*beam.token_ids, token_id)
                extensions.append(Hypothesis(token_ids, total, token_id if ends else None))
        return extensions

    def _sort_out(self, candidates: list[Hypothesis], ended: list[Hypothesis]) -> list[Hypothesis]:
        """Returns those that go on. An ending counts only if it ranks among the first."""
        going_on: list[Hypothesis] = []
        for rank, candidate in enumerate(candidates):
            if len(going_on) == self._width:
                break
            if candidate.end_id is None and not self._stops(candidate.token_ids):
                going_on.append(candidate)
            elif rank < self._width:
                ended.append(candidate)
        return going_on

    def _is_over(self, ended: list[Hypothesis], candidates: list[Hypothesis], beams: list[Hypothesis]) -> bool:
        if len(ended) < self._width or not candidates:
            return not candidates
        worst, hope = self.ranked(ended)[self._width - 1], Hypothesis(beams[0].token_ids, candidates[0].logprob)
        return self._params.early_stopping or self.ranked([worst, hope])[0] is worst
