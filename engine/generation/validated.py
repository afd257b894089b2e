from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.core.options.params import GeneratorParams
from engine.core.requests.internal_events import PromptInfo
from engine.core.requests.request import Request
from engine.generation.sequence import TokenSequence
from engine.text.prompt import Prompt
from engine.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class ValidatedRequest:
    """A request that has passed validation, with its built prompt and, in `rows`, the params and seed of each reply."""

    request: Request
    prompt: Prompt
    info: PromptInfo
    rows: tuple[tuple[GeneratorParams, int], ...]
    # Each reply continues from `reply_start`, whose first `uncounted` tokens do not count against max_new_tokens.
    reply_start: tuple[int, ...] = ()
    uncounted: int = 0
    # The fields below resume a request whose worker was lost.
    replies: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # Each row's tokens so far.
    finished: frozenset[int] = frozenset()  # The rows that are done.
    scored: int = 0  # The next position to score.
    # Whether to recompute the tokens of `replies` in chunks, which is faster than decoding them but not bit-exact.
    prefill_replies: bool = False

    @property
    def id(self) -> str:
        return self.request.id

    def sequence(self, row: int, tokenizer: Tokenizer) -> TokenSequence:
        return TokenSequence(row, *self.rows[row], self.info, tokenizer, self.uncounted)
