"""The events beyond the public ones: what the page, the API and the tuning tools need to know of a reply."""

from dataclasses import dataclass, field
from pathlib import Path

from engine.core.chat.reply_format import PLAIN, ReplyFormat
from engine.core.errors import EngineError
from engine.core.options.params import GeneratorParams
from engine.core.requests.events import Event
from engine.core.requests.origin import Origin
from engine.core.tokens import Ids, Logits


@dataclass(frozen=True, eq=False)
class PromptInfo:
    """All that is needed, beside logits, to make a reply's choices again."""

    key: int
    ids: Ids
    completion: bool
    end_ids: tuple[int, ...]
    vocab_size: int
    context_length: int
    tokenizer_file: Path
    reply_format: ReplyFormat = PLAIN
    can_speculate: bool = False

    def speculates(self, params: GeneratorParams) -> bool:
        return self.can_speculate and params.speculate and params.num_beams == 1

    def logits_key(self, params: GeneratorParams) -> int:
        """Equal keys give equal logits after equal tokens. What is guessed decides the kind of each step."""
        grammar = params.json_schema, params.regex, params.tools, params.tool_choice, params.parallel_tool_calls
        return hash((self.key, self.end_ids, self.reply_format, grammar)) if self.speculates(params) else self.key

    def limit(self, params: GeneratorParams) -> int:
        return length_limit(params, self.context_length)


@dataclass(frozen=True)
class Accepted:
    """A job's first event. `rows` has the params and the seed of each reply."""

    origin: Origin
    prompt: PromptInfo
    rows: tuple[tuple[GeneratorParams, int], ...]
    start_length: int
    already_drawn: int


@dataclass(frozen=True)
class Moved:
    """The job goes on in another process, perhaps on another provider."""

    origin: Origin


@dataclass(frozen=True)
class TokenScore:
    """A token, which may be a reply's end token, as the model saw it before any option acted."""

    position: int
    token_id: int
    logprob: float
    top_logprobs: tuple[tuple[int, float], ...] = ()
    row: int = 0
    logits: Logits | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Hypothesis:
    """`logprob` is the sum over its tokens, after the penalties, and includes that of `end_id`."""

    token_ids: tuple[int, ...]
    logprob: float
    end_id: int | None = None

    def score(self, prompt_length: int, length_penalty: float) -> float:
        return float(self.logprob / (prompt_length + len(self.token_ids)) ** length_penalty)


@dataclass(frozen=True)
class Beams:
    """A beam search after the step of that number."""

    open: tuple[Hypothesis, ...]
    ended: tuple[Hypothesis, ...]
    step: int = 0


@dataclass(frozen=True)
class Ended:
    """A job's last event, however it ended."""

    error: EngineError | None = None


AnyEvent = Event | Accepted | Moved | TokenScore | Beams | Ended


def length_limit(params: GeneratorParams, context_length: int) -> int:
    """The most tokens in prompt and reply together."""
    return min(params.max_length or context_length, context_length)
