"""What to do with logits. A strategy says after which replies it wants them, and turns them into events."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from engine.core.requests.events import Delta, Finished, FinishReason
from engine.core.requests.internal_events import AnyEvent, Beams, Hypothesis, TokenScore
from engine.core.requests.request import Generate, Recording, Rescore, Score
from engine.core.tokens import Logits
from engine.generation.sequence import TokenSequence
from engine.generation.slots import TargetPrefix
from engine.generation.validated import ValidatedRequest
from engine.runtime.machine import peak_memory
from engine.runtime.plan import CHUNK_SIZE, Abilities
from engine.sampling.beams import BeamSearch
from engine.sampling.distribution import penalised
from engine.sampling.logprobs import score_token
from engine.text.output import holds_stop
from engine.text.tokenizer import Tokenizer

Events = Iterator[AnyEvent]
# The most logits that one step of scoring may return.
_MOST_SCORED_LOGITS = 16_000_000


class Strategy(ABC):
    """It wants at most `width` rows of logits at a time, and has had them `length` times."""

    width = 1

    def __init__(self, order: ValidatedRequest, abilities: Abilities) -> None:
        self.order, self._abilities = order, abilities
        self.is_done = False
        self.length = 0

    def begin(self, stats: Stats) -> Events:
        yield from ()

    @abstractmethod
    def goals(self) -> list[TargetPrefix]: ...

    @abstractmethod
    def advance(self, logits: Sequence[Logits], stats: Stats) -> Events:
        """Takes the logits after each of its goals."""

    def cancel(self, stats: Stats) -> Events:
        yield from ()

    def has_drawn(self, token_id: int) -> bool:
        """Whether its next goal is its last one with that token, so that the logits after a guess are its own."""
        return False

    def _after(self, reply: Sequence[int], skimmed: int = 0) -> TargetPrefix:
        prompt = self.order.prompt.keys
        return TargetPrefix.of(
            np.concatenate([prompt, np.array(reply, np.int64)]), len(prompt) + skimmed, self._abilities
        )


@dataclass
class Stats:
    """Of one job. It `began` when it first had a seat."""

    provider: str
    began: float = 0.0
    cached_tokens: int | None = None


class Sampling(Strategy):
    """One reply, drawn token by token."""

    def __init__(
        self, order: ValidatedRequest, abilities: Abilities, sequence: TokenSequence, recording: Recording | None
    ) -> None:
        super().__init__(order, abilities)
        self._sequence, self._recording, self._skimmed = sequence, recording, 0

    def begin(self, stats: Stats) -> Events:
        sequence, order = self._sequence, self.order
        if sequence.index in order.replies:
            sequence.take(order.replies[sequence.index])
            self._skimmed = len(sequence.token_ids) if order.skim else 0
        elif order.start:
            text = sequence.take(order.start)
            yield Delta(row=sequence.index, text=text, token_ids=tuple(sequence.token_ids), replace=True)
        self.length = len(sequence.token_ids)
        yield from self._finish(sequence.reason_to_end(), stats)

    def goals(self) -> list[TargetPrefix]:
        sequence, reply = self._sequence, self._sequence.token_ids
        goal = self._after(reply, self._skimmed)
        if self.order.info.speculates(sequence.params):
            goal = goal.guessing(sequence.sampler.guesser.verified(reply), sequence.guess(reply), self._abilities)
        return [goal]

    def has_drawn(self, token_id: int) -> bool:
        return not self.is_done and self._sequence.token_ids[-1] == token_id

    def advance(self, logits: Sequence[Logits], stats: Stats) -> Events:
        sequence = self._sequence
        token_id = sequence.draw(logits[0])
        if self._recording:
            yield score_token(logits[0], token_id, len(sequence.token_ids), sequence.index, self._recording)
        text, reason = sequence.take([token_id]), sequence.reason_to_end()
        if reason != "eos":
            yield Delta(row=sequence.index, text=text, token_ids=(token_id,))
        yield from self._finish(reason, stats)

    def cancel(self, stats: Stats) -> Events:
        return self._finish("cancelled", stats)

    def _finish(self, reason: FinishReason | None, stats: Stats) -> Events:
        if reason:
            self.is_done = True
            yield from _finished(self.order, self._sequence, reason, stats)


class BeamSearching(Strategy):
    """The first row shows the leading beam, and is replaced as the lead changes."""

    def __init__(
        self, order: ValidatedRequest, abilities: Abilities, tokenizer: Tokenizer, recording: Recording | None
    ) -> None:
        super().__init__(order, abilities)
        self._sequences = [order.sequence(row, tokenizer) for row in range(len(order.rows))]
        self._tokenizer, self._recording = tokenizer, recording and replace(recording, logits=False)
        params = self._sequences[0].params
        self.width = params.num_beams
        stops = partial(holds_stop, tokenizer, params.stop, order.info.reply_format)
        self._search = BeamSearch(params, len(order.info.ids), order.start, order.info.end_ids, stops)
        self._scores: dict[tuple[int, ...], TokenScore] = {}
        self._times: list[float] = []

    def begin(self, stats: Stats) -> Events:
        if self._sequences[0].limit_at(len(self.order.start)):
            yield from self.cancel(stats)

    def goals(self) -> list[TargetPrefix]:
        return [self._after(beam.token_ids) for beam in self._search.open]

    def advance(self, logits: Sequence[Logits], stats: Stats) -> Events:
        search, lead, step = self._search, self._sequences[0], len(self._times)
        before, position = [beam.token_ids for beam in search.open], len(self.order.start) + step
        search.step(
            [penalised(row, lead.sampler.history(ids), lead.params) for ids, row in zip(before, logits, strict=True)]
        )
        self._times.append(time.perf_counter())
        if self._recording:
            for path in set(map(_path, search.open + search.ended)) - self._scores.keys():
                self._scores[path] = score_token(
                    logits[before.index(path[:-1])], path[-1], position, 0, self._recording
                )
            yield Beams(tuple(search.open), tuple(search.ended), step)
        if search.open and not lead.limit_at(position + 1):
            leader = search.ranked(search.open)[0].token_ids
            yield Delta(
                text=self._tokenizer.decode_marked(leader, self.order.info.reply_format.markers),
                token_ids=leader,
                replace=True,
            )
        else:
            yield from self.cancel(stats)

    def cancel(self, stats: Stats) -> Events:
        """The best so far become the replies. A constraint may leave fewer than were asked for."""
        search, self.is_done = self._search, True
        for sequence, beam in zip(self._sequences, search.ranked(search.ended + search.open), strict=False):
            path, sequence.draw_times = _path(beam), self._times
            for size in range(len(self.order.start), len(path)) if self._recording else ():
                yield replace(self._scores[path[: size + 1]], row=sequence.index)
            yield Delta(row=sequence.index, text=sequence.take(path), token_ids=beam.token_ids, replace=True)
            yield from _finished(self.order, sequence, sequence.reason_to_end() or "cancelled", stats)


class Prefilling(Strategy):
    def begin(self, stats: Stats) -> Events:
        # A cache that takes no chunks could make no use of it.
        self.is_done = not self._abilities.takes_chunks
        yield from ()

    def goals(self) -> list[TargetPrefix]:
        return [self._after(())]

    def advance(self, logits: Sequence[Logits], stats: Stats) -> Events:
        self.is_done = True
        yield from ()


class Rescoring(Strategy):
    """Goes through a reply as it was drawn: each token in the same kind of step."""

    def __init__(
        self, order: ValidatedRequest, abilities: Abilities, tokenizer: Tokenizer, recording: Recording
    ) -> None:
        super().__init__(order, abilities)
        self._recording, self.length = recording, min(order.scored, len(order.start))
        speculates = order.info.speculates(order.rows[0][0])
        self._verified = order.sequence(0, tokenizer).sampler.guesser.verified(order.start) if speculates else []

    def goals(self) -> list[TargetPrefix]:
        goal = self._after(self.order.start[: self.length])
        return [goal.guessing(self._verified[: self.length], (), self._abilities)]

    def advance(self, logits: Sequence[Logits], stats: Stats) -> Events:
        [row], reply = logits, self.order.start
        self.is_done = self.length == len(reply)
        ends = [end_id for end_id in self.order.info.end_ids if end_id < len(row)]
        if wanted := ends if self.is_done else [reply[self.length]]:
            yield score_token(row, max(wanted, key=lambda token_id: row[token_id]), self.length, 0, self._recording)


class Scoring(Prefilling):
    """Sees the logits of every step on the way to its goal, in steps of at most `longest_step` tokens."""

    def __init__(self, order: ValidatedRequest, abilities: Abilities, recording: Recording) -> None:
        super().__init__(order, abilities)
        self._recording, self._next = recording, max(1, order.scored)
        self.longest_step = max(2, min(CHUNK_SIZE, abilities.longest_step, _MOST_SCORED_LOGITS // abilities.vocab_size))

    def begin(self, stats: Stats) -> Events:
        self.is_done = self._next >= len(self.order.prompt.ids)
        yield from ()

    def goals(self) -> list[TargetPrefix]:
        keys, abilities = self.order.prompt.keys[:-1], replace(self._abilities, longest_step=self.longest_step)
        goal = TargetPrefix.of(keys, len(keys) if abilities.gives_all_logits else 0, abilities)
        return [replace(goal, most_reused=self._next - 1)]

    def observe(self, start: int, logits: Logits) -> Events:
        """Takes the logits after each token from `start` on. A picture's rows have no odds."""
        ids = self.order.prompt.ids
        for position in range(self._next, start + len(logits) + 1):
            if ids[position] >= 0:
                yield score_token(logits[position - start - 1], int(ids[position]), position, 0, self._recording)
        self._next = max(self._next, start + len(logits) + 1)


def strategies_for(order: ValidatedRequest, abilities: Abilities, tokenizer: Tokenizer) -> list[Strategy]:
    match request := order.request:
        case Generate() if order.rows[0][0].num_beams > 1:
            return [] if order.finished else [BeamSearching(order, abilities, tokenizer, request.recording)]
        case Generate():
            rows = (row for row in range(len(order.rows)) if row not in order.finished)
            return [Sampling(order, abilities, order.sequence(row, tokenizer), request.recording) for row in rows]
        case Score():
            return [Scoring(order, abilities, request.recording)]
        case Rescore():
            return [Rescoring(order, abilities, tokenizer, request.recording)]
    return [Prefilling(order, abilities)]


def _finished(order: ValidatedRequest, sequence: TokenSequence, reason: FinishReason, stats: Stats) -> Events:
    if rest := sequence.finish():
        yield Delta(row=sequence.index, text=rest, token_ids=())
    times = sequence.draw_times
    yield Finished(
        row=sequence.index,
        text=sequence.text,
        token_ids=tuple(sequence.token_ids),
        finish_reason=reason,
        params=sequence.params,
        seed=sequence.seed,
        prompt_tokens=len(order.prompt.ids),
        image_tokens=order.prompt.image_tokens,
        cached_tokens=stats.cached_tokens or 0,
        first_token_seconds=times[0] - stats.began if times else 0.0,
        tokens_per_second=(len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0.0,
        provider=stats.provider,
        peak_memory_bytes=peak_memory(),
    )


def _path(beam: Hypothesis) -> tuple[int, ...]:
    return beam.token_ids if beam.end_id is None else (*beam.token_ids, beam.end_id)
