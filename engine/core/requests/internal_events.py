"""The events of a running request that only the web page, the HTTP API and experiments use. They are not public."""

from dataclasses import dataclass, field
from pathlib import Path

from engine.core.chat.reply_format import PLAIN, ReplyFormat
from engine.core.errors import EngineError
from engine.core.options.params import GeneratorParams
from engine.core.requests.events import Event
from engine.core.requests.origin import Origin
from engine.core.tokens import Ids, Logits, Shortlist


@dataclass(frozen=True, eq=False)
class PromptInfo:
    """The facts about a prompt and its model that are needed to repeat a reply's sampling from cached logits."""

    key: int
    ids: Ids
    completion: bool
    end_ids: tuple[int, ...]
    vocab_size: int
    context_length: int
    tokenizer_file: Path
    reply_format: ReplyFormat = PLAIN
    can_speculate: bool = False
    closing_id: int = 0  # The one of `end_ids` that the chat template writes after a reply.
    nearest_answers: tuple[str, ...] = ()  # Those of the examples that example_pool gave, with the nearest last.
    # How many first tokens of each reply are prefilled as given text. It is 0 if they are only the option reply_start.
    given_length: int = 0

    def speculates(self, params: GeneratorParams) -> bool:
        return self.can_speculate and params.speculate and params.num_beams == 1 and not params.labels

    def logits_key(self, params: GeneratorParams) -> int:
        """Returns a key for caching logits: replies with the same key and tokens have the same logits."""
        # The option reply_start and given text are prefilled, which rounds differently from decoding the same tokens.
        prefilled = params.reply_start, self.given_length
        key = hash((self.key, *prefilled)) if any(prefilled) else self.key
        # With speculation the key includes the constraints, because they decide which tokens are drafted, and a step
        # with draft tokens rounds differently.
        grammar = params.json_schema, params.regex, params.tools, params.tool_choice, params.parallel_tool_calls
        return hash((key, self.end_ids, self.reply_format, grammar)) if self.speculates(params) else key

    def limit(self, params: GeneratorParams) -> int:
        return length_limit(params, self.context_length)


@dataclass(frozen=True)
class Accepted:
    """The first event of a request, sent once it is validated. `rows` has the options and seed of each reply."""

    origin: Origin
    prompt: PromptInfo
    rows: tuple[tuple[GeneratorParams, int], ...]
    start_length: int
    already_drawn: int


@dataclass(frozen=True)
class Moved:
    """Reports that a request continues in a new model process, possibly on another ONNX execution provider."""

    origin: Origin


@dataclass(frozen=True)
class TokenScore:
    """One token's log-probability under the raw logits, before any sampling option. It may be the EOS token's."""

    position: int
    token_id: int
    logprob: float
    top_logprobs: tuple[tuple[int, float], ...] = ()
    row: int = 0
    logits: Logits | None = field(default=None, compare=False, repr=False)
    shortlist: Shortlist | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Hypothesis:
    """One beam of a beam search. `logprob` sums its tokens and its EOS token `end_id`, with penalties applied."""

    token_ids: tuple[int, ...]
    logprob: float
    end_id: int | None = None

    def score(self, prompt_length: int, length_penalty: float) -> float:
        return float(self.logprob / (prompt_length + len(self.token_ids)) ** length_penalty)


@dataclass(frozen=True)
class Beams:
    """A snapshot of a beam search after step number `step`: the beams still growing (`open`) and those `ended`."""

    open: tuple[Hypothesis, ...]
    ended: tuple[Hypothesis, ...]
    step: int = 0


@dataclass(frozen=True)
class Ended:
    """The last event of every request, whether it finished, failed or was cancelled."""

    error: EngineError | None = None


AnyEvent = Event | Accepted | Moved | TokenScore | Beams | Ended


def length_limit(params: GeneratorParams, context_length: int) -> int:
    """Returns the most tokens allowed in prompt and reply together: max_length if set, capped at the context length."""
    return min(params.max_length or context_length, context_length)
