"""What each kind of request does with the model's logits: sampling, beam search, prefill only, and scoring tokens."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.core.requests.events import Delta, Finished, FinishReason
from engine.core.requests.internal_events import AnyEvent, Beams, Hypothesis, TokenScore
from engine.core.requests.request import Generate, Recording, Rescore, Score
from engine.core.tokens import Logits
from engine.generation.sequence import TokenSequence, option_start_ids, prefilled_length
from engine.generation.slots import TargetPrefix
from engine.generation.validated import ValidatedRequest
from engine.runtime.machine import peak_memory
from engine.runtime.plan import CHUNK_SIZE, Abilities
from engine.sampling.beams import BeamSearch
from engine.sampling.distribution import penalised
from engine.sampling.logprobs import score_token, shortlist_of
from engine.text.tokenizer import Tokenizer

Events = Iterator[AnyEvent]
# One step of scoring returns at most this many logits, counting tokens times vocabulary size.
_MOST_SCORED_LOGITS = 16_000_000


@dataclass
class JobStats:
    """The statistics reported with each finished reply of a request. `started_at` is when the request first ran."""

    provider: str
    started_at: float = 0.0
    cached_tokens: int = 0


class Strategy(ABC):
    """Decides which logits one sequence needs and what to do with them, such as sampling the next token.

    The scheduler calls `begin`, and then `targets` and `advance` in turn until `is_done`.
    """

    width = 1  # The most targets that the strategy needs at once.

    def __init__(self, validated: ValidatedRequest, abilities: Abilities) -> None:
        self.validated, self._abilities = validated, abilities
        self.is_done = False
        self.length = 0  # How many tokens the sequence has advanced by.

    def begin(self, stats: JobStats) -> Events:
        yield from ()

    @abstractmethod
    def targets(self) -> list[TargetPrefix]:
        """Returns the token prefixes after which the strategy needs logits next, such as one for each beam."""

    @abstractmethod
    def advance(self, logits: Sequence[Logits], stats: JobStats) -> Events:
        """Takes the logits after each prefix from `targets()`, and yields output events, such as the next token."""

    def stop(self, stats: JobStats) -> Events:
        """Ends the sequence early, as when its request is cancelled, and yields its final events."""
        yield from ()

    def accepts_draft(self, token_id: int) -> bool:
        """Returns whether the token just sampled equals `token_id`, the guess made by speculative decoding."""
        return False

    def _target_after(self, reply: Sequence[int], prefilled: int = 0) -> TargetPrefix:
        """Returns the prompt plus `reply` as a TargetPrefix. The first `prefilled` reply tokens are prefilled too."""
        prompt = self.validated.prompt.keys
        keys = np.concatenate([prompt, np.array(reply, np.int64)])
        return TargetPrefix.of(keys, len(prompt) + prefilled, self._abilities)

    def _final_events(self, sequence: TokenSequence, reason: FinishReason, stats: JobStats) -> Events:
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
            prompt_tokens=len(self.validated.prompt.ids),
            image_tokens=self.validated.prompt.image_tokens,
            cached_tokens=stats.cached_tokens,
            first_token_seconds=times[0] - stats.started_at if times else 0.0,
            tokens_per_second=(len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0.0,
            provider=stats.provider,
            peak_memory_bytes=peak_memory(),
            probability=sequence.probability if reason == "eos" and times else None,
        )


class Sampling(Strategy):
    """Generates one reply token by token, by sampling or greedily."""

    def __init__(
        self, validated: ValidatedRequest, abilities: Abilities, sequence: TokenSequence, recording: Recording | None
    ) -> None:
        super().__init__(validated, abilities)
        self._sequence, self._recording, self._prefilled = sequence, recording, 0
        self._sent = 0, 0  # How many of the reply's tokens and characters have been yielded.

    def begin(self, stats: JobStats) -> Events:
        sequence, validated = self._sequence, self.validated
        if sequence.index in validated.replies:
            sequence.append(validated.replies[sequence.index])
            self._prefilled = len(sequence.token_ids) if validated.prefill_replies else 0
        elif validated.reply_start:
            text = sequence.append(validated.reply_start)
            yield Delta(row=sequence.index, text=text, token_ids=tuple(sequence.token_ids), replace=True)
        self.length = len(sequence.token_ids)
        self._sent = self.length, len(sequence.text)
        sequence.append(sequence.settled_rest())
        yield from self._finish_if(sequence.finish_reason(), stats)

    def targets(self) -> list[TargetPrefix]:
        sequence, reply = self._sequence, self._sequence.token_ids
        target = self._target_after(reply, max(self._prefilled, sequence.prefilled_length(reply)))
        if self.validated.info.speculates(sequence.params):
            speculative = sequence.sampler.drafter.speculative_mask(reply)
            target = target.with_draft(speculative, sequence.draft(reply), self._abilities)
        return [target]

    def accepts_draft(self, token_id: int) -> bool:
        reply = self._sequence.token_ids
        is_prefilled = len(reply) == self._sequence.prefilled_length(reply)
        return not self.is_done and not is_prefilled and reply[-1] == token_id

    def advance(self, logits: Sequence[Logits], stats: JobStats) -> Events:
        sequence = self._sequence
        token_id = sequence.draw(logits[0])
        if self._recording:
            score = score_token(logits[0], token_id, len(sequence.token_ids), sequence.index, self._recording)
            if size := self._recording.shortlist:
                allowed = sequence.sampler.history(sequence.token_ids).allowed
                score = replace(score, shortlist=shortlist_of(logits[0], allowed, size))
            yield score
        sequence.append([token_id])
        sequence.append(sequence.settled_rest())
        # A label is sent whole, so that a new worker begins it again and gets all of its probability.
        if not sequence.sampler.labels:
            yield from self._unsent()
        yield from self._finish_if(sequence.finish_reason(), stats)

    def stop(self, stats: JobStats) -> Events:
        return self._finish_if("cancelled", stats)

    def _finish_if(self, reason: FinishReason | None, stats: JobStats) -> Events:
        if reason:
            self.is_done = True
            yield from self._unsent()
            yield from self._final_events(self._sequence, reason, stats)

    def _unsent(self) -> Events:
        sequence, (tokens, characters) = self._sequence, self._sent
        self._sent = len(sequence.token_ids), len(sequence.text)
        if new := tuple(sequence.token_ids[tokens:]):
            yield Delta(row=sequence.index, text=sequence.text[characters:], token_ids=new)


class BeamSearching(Strategy):
    """Runs a beam search. Until it ends, it streams the best beam so far as the first reply, replaced at each step."""

    def __init__(
        self, validated: ValidatedRequest, abilities: Abilities, tokenizer: Tokenizer, recording: Recording | None
    ) -> None:
        super().__init__(validated, abilities)
        self._sequences = [validated.sequence(row, tokenizer) for row in range(len(validated.rows))]
        self._tokenizer, self._recording = tokenizer, replace(recording, logits=False) if recording else None
        params = self._sequences[0].params
        self.width = params.num_beams
        self._search = BeamSearch(params, validated.info, validated.reply_start, tokenizer)
        self._scores: dict[tuple[int, ...], TokenScore] = {}
        self._times: list[float] = []

    def begin(self, stats: JobStats) -> Events:
        if self._sequences[0].limit_reached(len(self.validated.reply_start)):
            yield from self.stop(stats)

    def targets(self) -> list[TargetPrefix]:
        replies = (beam.token_ids for beam in self._search.open)
        return [self._target_after(reply, self._sequences[0].prefilled_length(reply)) for reply in replies]

    def advance(self, logits: Sequence[Logits], stats: JobStats) -> Events:
        search, first, step = self._search, self._sequences[0], len(self._times)
        before, position = [beam.token_ids for beam in search.open], len(self.validated.reply_start) + step
        search.step(
            [penalised(row, first.sampler.history(ids), first.params) for ids, row in zip(before, logits, strict=True)]
        )
        self._times.append(time.perf_counter())
        if self._recording:
            for token_ids in set(map(_ids_with_end, search.open + search.ended)) - self._scores.keys():
                parent_logits = logits[before.index(token_ids[:-1])]
                self._scores[token_ids] = score_token(parent_logits, token_ids[-1], position, 0, self._recording)
            yield Beams(tuple(search.open), tuple(search.ended), step)
        if search.open and not first.limit_reached(position + 1):
            leader = search.ranked(search.open)[0].token_ids
            text = self._tokenizer.decode_with_markers(leader, self.validated.info.reply_format.markers)
            yield Delta(text=text, token_ids=leader, replace=True)
        else:
            yield from self.stop(stats)

    def stop(self, stats: JobStats) -> Events:
        """Ends the search and yields the best beams as replies. A regex or schema may leave fewer than requested."""
        search, self.is_done = self._search, True
        for sequence, beam in zip(self._sequences, search.ranked(search.ended + search.open), strict=False):
            token_ids, sequence.draw_times = _ids_with_end(beam), self._times
            if self._recording:
                for size in range(len(self.validated.reply_start), len(token_ids)):
                    yield replace(self._scores[token_ids[: size + 1]], row=sequence.index)
            yield Delta(row=sequence.index, text=sequence.append(token_ids), token_ids=beam.token_ids, replace=True)
            yield from self._final_events(sequence, sequence.finish_reason() or "cancelled", stats)


class Prefilling(Strategy):
    """Only prefills the prompt, so that a later request finds it in the prefix cache."""

    def targets(self) -> list[TargetPrefix]:
        return [self._target_after(())]

    def advance(self, logits: Sequence[Logits], stats: JobStats) -> Events:
        self.is_done = True
        yield from ()


class Rescoring(Strategy):
    """Recomputes an existing reply's token probabilities exactly, by repeating the passes that generated it."""

    def __init__(
        self, validated: ValidatedRequest, abilities: Abilities, tokenizer: Tokenizer, recording: Recording
    ) -> None:
        super().__init__(validated, abilities)
        self._recording, self.length = recording, min(validated.scored, len(validated.reply_start))
        self._option_start = option_start_ids(validated.rows[0][0], tokenizer)
        self._speculative: list[bool] = []
        if validated.info.speculates(validated.rows[0][0]):
            self._speculative = validated.sequence(0, tokenizer).sampler.drafter.speculative_mask(validated.reply_start)

    def targets(self) -> list[TargetPrefix]:
        before = self.validated.reply_start[: self.length]
        target = self._target_after(
            before, prefilled_length(before, self._option_start, self.validated.info.given_length)
        )
        return [target.with_draft(self._speculative[: self.length], (), self._abilities)]

    def advance(self, logits: Sequence[Logits], stats: JobStats) -> Events:
        """Yields the probability of the reply's next token or, after its last, of the likeliest end-of-text token."""
        [row], reply = logits, self.validated.reply_start
        self.is_done = self.length == len(reply)
        end_ids = [end_id for end_id in self.validated.info.end_ids if end_id < len(row)]
        wanted = end_ids if self.is_done else [reply[self.length]]
        if wanted:
            yield score_token(row, max(wanted, key=lambda token_id: row[token_id]), self.length, 0, self._recording)


class TextScoring(Prefilling):
    """Computes the probability of each prompt token while prefilling, at most `longest_step` tokens at a time."""

    def __init__(self, validated: ValidatedRequest, abilities: Abilities, recording: Recording) -> None:
        super().__init__(validated, abilities)
        self._recording, self._next_position = recording, max(1, validated.scored)
        self.longest_step = max(2, min(CHUNK_SIZE, abilities.longest_step, _MOST_SCORED_LOGITS // abilities.vocab_size))
        self.is_done = self._next_position >= len(validated.prompt.ids)

    def targets(self) -> list[TargetPrefix]:
        keys, abilities = self.validated.prompt.keys[:-1], replace(self._abilities, longest_step=self.longest_step)
        target = TargetPrefix.of(keys, len(keys) if abilities.gives_all_logits else 0, abilities)
        return [replace(target, max_reused=self._next_position - 1)]

    def observe(self, start: int, logits: Logits) -> Events:
        """Yields the probability of each text token that `logits` predict. Their first row is for position `start`."""
        ids = self.validated.prompt.ids
        for position in range(self._next_position, start + len(logits) + 1):
            if ids[position] >= 0:
                yield score_token(logits[position - start - 1], int(ids[position]), position, 0, self._recording)
        self._next_position = max(self._next_position, start + len(logits) + 1)


def strategies_for(validated: ValidatedRequest, abilities: Abilities, tokenizer: Tokenizer) -> list[Strategy]:
    """Returns a decoding Strategy for each sequence of a request, except replies that finished before a restart."""
    match request := validated.request:
        case Generate() if validated.rows[0][0].num_beams > 1:
            return [] if validated.finished else [BeamSearching(validated, abilities, tokenizer, request.recording)]
        case Generate():
            rows = (row for row in range(len(validated.rows)) if row not in validated.finished)
            sequences = (validated.sequence(row, tokenizer) for row in rows)
            return [Sampling(validated, abilities, sequence, request.recording) for sequence in sequences]
        case Score():
            return [TextScoring(validated, abilities, request.recording)]
        case Rescore():
            return [Rescoring(validated, abilities, tokenizer, request.recording)]
    # Prefilling ahead is useless if the cache cannot add a chunk to cached tokens: the later prompt is run in full.
    return [Prefilling(validated, abilities)] if abilities.takes_chunks else []


def _ids_with_end(beam: Hypothesis) -> tuple[int, ...]:
    return beam.token_ids if beam.end_id is None else (*beam.token_ids, beam.end_id)
