"""Predicts how other options would change a reply, from a shortlist of the likeliest tokens at each position.

Shortlists are a few hundred times smaller than the logits, so those of many replies can be kept, and checked while a
slider moves. A prediction is exact, or else "unknown": it never depends on a token outside the shortlist.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from engine.bench.what_if import Prediction, predict
from engine.core.errors import InputError
from engine.core.options.inertness import greedy_cause
from engine.core.options.params import GeneratorParams
from engine.core.options.table import OPTIONS
from engine.core.requests.internal_events import TokenScore
from engine.core.requests.reply import Reply
from engine.generation.sequence import TokenSequence
from engine.sampling.distribution import CUTOFFS_BY_PROBABILITY, CUTOFFS_BY_RANK, MIN_TEMPERATURE, PENALTIES, cut_off
from engine.sampling.draw import draw, gumbel_noise
from engine.text.tokenizer import Tokenizer

# A little more than the end of top_k's slider, since penalties push some tokens below the rest of the vocabulary.
SHORTLIST_SIZE = 256
# Positions are checked this many at a time, so that an early change spares the work on the rest.
_BLOCK = 32
# A draw that is decided by less than this is repeated with the sampler's own code, which may round differently.
_MARGIN = 1e-4

_CUTOFFS = {stage.__name__ for stage in (*CUTOFFS_BY_RANK, *CUTOFFS_BY_PROBABILITY)}
_SCREENED_CUTOFFS = {"top_k", "top_p", "min_p"}
_OF_THE_DRAW = {name for name, option in OPTIONS.items() if option.group in ("Sampling", "More sampling")}
_OF_THE_ENDING = {"stop", "max_new_tokens"}
_OF_THE_PENALTIES = [name for name, option in OPTIONS.items() if option.group == "Repetition"]
_OF_THE_PENALTIES += ["logit_bias", "min_length", "example_votes"]
# Any other option may change the logits themselves, or which tokens a shortlist should have had.
_PREDICTABLE = {*_OF_THE_DRAW, *_OF_THE_ENDING, *_OF_THE_PENALTIES, "label_threshold"}

Mask = NDArray[np.bool_]
MakeSequence = Callable[[], TokenSequence]


class _Block:
    """The shortlists of some consecutive positions, as matrices with a row for each. Short rows are padded."""

    def __init__(self, recorded: Sequence[TokenScore], tokens: Sequence[int], prompt_length: int) -> None:
        self.recorded, self._tokens, self._prompt_length = recorded, tokens, prompt_length
        self.shortlists = [score.shortlist for score in recorded if score.shortlist]
        self._width = max(len(shortlist.ids) for shortlist in self.shortlists)
        pairs = zip(self.shortlists, recorded, strict=True)
        # The column of the reply's token, or -1 if that came from outside the shortlist.
        self._actual = np.array([next(iter(np.flatnonzero(one.ids == score.token_id)), -1) for one, score in pairs])
        self._penalties: object = None
        self._seed: int | None = None

    def prepare(self, params: GeneratorParams, seed: int, make_sequence: MakeSequence) -> None:
        """Computes the penalised scores and the draw's noise, unless they are known for these options and seed."""
        penalties = [params.values[name] for name in _OF_THE_PENALTIES]
        if seed != self._seed:
            self._noise = np.zeros((len(self.recorded), self._width), np.float32)
            for row, (score, (ids, _, _)) in enumerate(zip(self.recorded, self.shortlists, strict=True)):
                position = self._prompt_length + score.position
                self._noise[row, : len(ids)] = gumbel_noise(seed, position, ids.astype(np.int64))
            self._seed = seed
        if penalties != self._penalties:
            self._penalties = None
            self._penalise(params, make_sequence())
            self._penalties = penalties

    def _penalise(self, params: GeneratorParams, sequence: TokenSequence) -> None:
        """Runs the real penalties, with every token outside the shortlist at its floor.

        No penalty reverses the order of two values of one logit. So `_outside` bounds the scores of those tokens.
        """
        self.scores = np.full((len(self.recorded), self._width), -np.inf, np.float32)
        self._outside = np.empty(len(self.recorded), np.float32)
        logits = np.empty(sequence.prompt.vocab_size, np.float32)
        for row, (score, (ids, own, floor)) in enumerate(zip(self.recorded, self.shortlists, strict=True)):
            history = sequence.sampler.history(self._tokens[: score.position])
            logits.fill(floor)
            logits[ids] = own
            for penalty in PENALTIES:
                penalty(logits, history, params)
            self.scores[row, : len(ids)] = logits[ids]
            logits[ids] = -np.inf
            self._outside[row] = logits.max()
        self._order = np.argsort(-self.scores, axis=1, kind="stable").astype(np.int16)
        self._ranked = np.take_along_axis(self.scores, self._order, axis=1)

    def is_covered(self, params: GeneratorParams) -> Mask:
        """Returns, for each position, whether the tokens outside its shortlist can have no part in the draw."""
        ranked, outside = self._ranked, self._outside
        if greedy_cause(params):
            return ranked[:, 0] > outside
        covered: Mask = outside == -np.inf
        if params.top_n_sigma > 0:  # It depends on the spread of all the logits.
            return covered
        if 0 < params.top_k <= self._width:
            covered |= ranked[:, params.top_k - 1] > outside
        if params.min_p and not 0 < params.top_p < 1:
            temperature = 1 if params.temperature_last else params.temperature
            covered |= ranked[:, 0] + temperature * np.log(params.min_p) > outside + _MARGIN
        return covered

    def is_surely_kept(self, params: GeneratorParams) -> Mask:
        """Returns, for each covered position, True if the reply's token clearly wins the draw again.

        This screens all positions at once, and knows only the usual cutoffs. False means that the sampler must decide.
        """
        if greedy_cause(params):
            is_first: Mask = self._order[:, 0] == self._actual
            return is_first
        if any(params.values[name] != OPTIONS[name].default for name in _CUTOFFS - _SCREENED_CUTOFFS):
            return np.zeros(len(self.recorded), np.bool_)
        order, ranked = self._order[:, : params.top_k or None], self._ranked[:, : params.top_k or None]
        gaps = ranked.astype(np.float64) - ranked[:, :1]
        scaled = gaps / max(params.temperature, MIN_TEMPERATURE)
        cut_on = gaps if params.temperature_last else scaled
        # How far each token is inside the cutoffs. It is negative for a token that they remove.
        slack = cut_on - np.log(params.min_p) if params.min_p else np.ones_like(cut_on)
        if 0 < params.top_p < 1:
            weights = np.exp(cut_on)
            totals = weights.cumsum(axis=1)
            slack = np.minimum(slack, params.top_p - (totals - weights) / totals[:, -1:])
        noisy = scaled + np.take_along_axis(self._noise, order, axis=1)
        is_actual = order == self._actual[:, None]
        own = np.where(is_actual & (slack > _MARGIN), noisy, -np.inf).max(axis=1)
        rival = np.where(~is_actual & (slack > -_MARGIN), noisy, -np.inf).max(axis=1)
        wins: Mask = own > rival + _MARGIN
        return wins

    def draw(self, row: int, params: GeneratorParams, sequence: TokenSequence) -> int:
        """Draws the token of a covered position with the sampler's own code."""
        ids = self.shortlists[row].ids.astype(np.int64)
        scores = self.scores[row, : len(ids)]
        if greedy_cause(params):
            return int(ids[scores.argmax()])
        history, is_allowed = sequence.sampler.history(self._tokens[: self.recorded[row].position]), scores > -np.inf
        return draw(cut_off(ids[is_allowed], scores[is_allowed], history, params), sequence.seed, len(history.ids))


class ShortlistedReply:
    """A finished reply that was generated whole in one request, which recorded shortlists. For one thread at a time."""

    def __init__(self, reply: Reply, tokenizer: Tokenizer) -> None:
        assert reply.params and reply.prompt
        self._reply, self._params, self._prompt, self._tokenizer = reply, reply.params, reply.prompt, tokenizer
        recorded = [score for _, score in sorted(reply.scores.items()) if score.shortlist]
        self._blocks = [
            _Block(recorded[at : at + _BLOCK], reply.token_ids, len(reply.prompt.ids))
            for at in range(0, len(recorded), _BLOCK)
        ]
        make_sequence = self._sequence_maker(reply.params, reply.seed)
        for block in self._blocks:
            block.prepare(reply.params, reply.seed, make_sequence)

    def predict(self, params: GeneratorParams, seed: int, pause: Callable[[], object] = lambda: None) -> Prediction:
        """Returns how the reply would change with these options and seed. `pause` may raise to cancel the work."""
        changed = {name for name, value in params.values.items() if value != self._params.values[name]}
        if not changed - {"random_seed"} and (seed == self._reply.seed or greedy_cause(params)):
            return Prediction("same", len(self._reply.tokens))
        # A thought's budget may be a share of max_new_tokens.
        moves_budget = "max_new_tokens" in changed and self._reply.parts().answer_start != 0
        if changed - _PREDICTABLE or moves_budget or params.num_beams > 1:
            return Prediction("unknown", 0)
        make_sequence = self._sequence_maker(params, seed)
        try:
            found = next(self._changes(params, seed, make_sequence, pause), Prediction("same", len(self._reply.tokens)))
            return self._with_ending(found, make_sequence()) if changed & _OF_THE_ENDING else found
        except InputError:  # The model cannot use these options, as a real run will report.
            return Prediction("unknown", 0)

    def _changes(
        self, params: GeneratorParams, seed: int, make_sequence: MakeSequence, pause: Callable[[], object]
    ) -> Iterator[Prediction]:
        """Yields a prediction for each position that would, or may, get another token after the same beginning."""
        for block in self._blocks:
            pause()
            block.prepare(params, seed, make_sequence)
            is_covered = block.is_covered(params)
            with np.errstate(invalid="ignore"):  # In a row whose tokens are all banned, which is not covered.
                is_kept = is_covered & block.is_surely_kept(params)
            for row in np.flatnonzero(~is_kept).tolist():
                score = block.recorded[row]
                if not is_covered[row]:
                    yield Prediction("unknown", score.position)
                elif (drawn := block.draw(row, params, make_sequence())) != score.token_id:
                    yield Prediction("other", score.position, drawn)

    def _with_ending(self, found: Prediction, sequence: TokenSequence) -> Prediction:
        """Corrects a prediction for a `sequence` that may end earlier or later than the reply did."""
        reply, kept = self._reply, self._reply.tokens[: found.position]
        ending = predict(sequence, kept, repeat(None), forced=range(len(kept)))
        if ending.outcome != "same":
            return found if ending.outcome == "continues" and found.outcome != "same" else ending
        reason = sequence.finish_reason()
        sequence.finish()
        is_same = reply.finished and (sequence.text, reason) == (reply.text, reply.finished.finish_reason)
        return found if found.outcome == "same" and is_same else Prediction("ends", len(kept), reason=reason)

    def _sequence_maker(self, params: GeneratorParams, seed: int) -> MakeSequence:
        """Returns a function that makes one new sequence when first called, since a grammar is slow to compile."""
        return cache(lambda: TokenSequence(0, params, seed, self._prompt, self._tokenizer, self._reply.start_length))
