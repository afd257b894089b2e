"""The further events of a request that asks for a recording. They are not part of the public API."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from engine.core.events import Event
from engine.core.params import GeneratorParams
from engine.core.tokens import Ids, Logits
from engine.sampling.beams import Hypothesis
from engine.sampling.cutoffs import best, log_total


@dataclass(frozen=True)
class Recording:
    """Each token comes with its log-probability and that many `rivals`, and with `logits` the whole row."""

    top_logprobs: int = 0
    logits: bool = False


@dataclass(frozen=True, eq=False)
class PromptInfo:
    """All that is needed, beside logits, to make a reply's choices again. Equal `key`s give equal logits."""

    key: int
    ids: Ids
    completion: bool
    end_ids: tuple[int, ...]
    vocab_size: int
    context_length: int
    tokenizer_file: Path

    def limit(self, params: GeneratorParams) -> int:
        return length_limit(params, self.context_length)


@dataclass(frozen=True)
class TokenScore:
    """A reply's token, which may be its end token, as the model saw it before any option acted."""

    position: int
    token_id: int
    logprob: float
    top_logprobs: tuple[tuple[int, float], ...] = ()
    row: int = 0
    logits: Logits | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, logits: Logits, token_id: int, position: int, row: int, recording: Recording) -> TokenScore:
        total = log_total(logits)
        likeliest = best(logits, recording.top_logprobs).tolist() if recording.top_logprobs else []
        # Floored, since JSON has no infinity.
        logprob, *others = (max(float(logits[index]) - total, -9999.0) for index in (token_id, *likeliest))
        rivals = tuple(zip(likeliest, others, strict=True))
        return cls(position, token_id, logprob, rivals, row, logits if recording.logits else None)


@dataclass(frozen=True)
class Beams:
    """A beam search after one more step."""

    open: tuple[Hypothesis, ...]
    ended: tuple[Hypothesis, ...]


AnyEvent = Event | PromptInfo | TokenScore | Beams


def length_limit(params: GeneratorParams, context_length: int) -> int:
    """The most tokens in prompt and reply together."""
    return min(params.max_length or context_length, context_length)
