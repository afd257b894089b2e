"""A request that has been checked and built, as the scheduler takes it."""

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
    """Every reply goes on from the ids of `start`, the first `given` of which do not count against max_new_tokens.

    After a lost worker, `replies` has the tokens of each row that has begun, `finished` the rows that are done, and
    `scored` how far the scores have come. `skim` reads those tokens in chunks, which is quicker and not bit-exact.
    """

    request: Request
    prompt: Prompt
    info: PromptInfo
    rows: tuple[tuple[GeneratorParams, int], ...]
    start: tuple[int, ...] = ()
    given: int = 0
    replies: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    finished: frozenset[int] = frozenset()
    scored: int = 0
    skim: bool = False

    @property
    def id(self) -> str:
        return self.request.id

    def sequence(self, row: int, tokenizer: Tokenizer) -> TokenSequence:
        return TokenSequence(row, *self.rows[row], self.info, tokenizer, self.given)
