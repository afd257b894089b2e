"""The kinds of request that a model can run."""

from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from engine.core.chat.messages import Message
from engine.core.options.params import GeneratorParams

TOP_LOGPROBS = 5


@dataclass(frozen=True)
class Recording:
    """Asks for each token's log-probability, its `top_logprobs` likeliest alternatives, and optionally all `logits`."""

    top_logprobs: int = 0
    logits: bool = False


@dataclass(frozen=True, kw_only=True)
class Request:
    """The base of all requests. The prompt is either `input_ids` or `messages`."""

    params: GeneratorParams
    messages: tuple[Message, ...] = ()
    raw: bool = False  # The text of the messages is sent unchanged.
    is_framed: bool = False  # prompt_template has already been applied to the messages, with the columns of their case.
    input_ids: tuple[int, ...] | None = None
    model: str = ""  # The model that must answer. The model that accepts the request fills this in.
    # The client, as a path from the widest group to the narrowest. The scheduler shares the batch fairly among owners.
    owner: tuple[str, ...] = ()
    may_drop_turns: bool = True
    check_memory: bool = True
    tensor_log: Path | None = None
    id: str = field(init=False, compare=False, default_factory=lambda: uuid4().hex)


@dataclass(frozen=True, kw_only=True)
class Generate(Request):
    """A request for one reply per sample or beam, or with `variants`, one for `params` and one for each variant."""

    variants: tuple[GeneratorParams, ...] = ()
    # The text or this model's token ids that each reply continues from. If empty, the option reply_start is used.
    reply_start: tuple[int, ...] | str = ()
    already_drawn: int = 0  # How many of the last tokens of `reply_start` count against max_new_tokens.
    recording: Recording | None = None


@dataclass(frozen=True, kw_only=True)
class Prefill(Request):
    """A request that only brings the prompt into the KV cache, and generates nothing."""


@dataclass(frozen=True, kw_only=True)
class Score(Request):
    """A request for the TokenScore of every prompt token except the first. It runs at prefill speed."""

    recording: Recording = Recording()


@dataclass(frozen=True, kw_only=True)
class Rescore(Request):
    """A request for the TokenScore of each token of an earlier `reply`, and of the likeliest end token after it.

    The scores match the original generation's bit for bit. `already_drawn` is how many of the reply's last tokens
    counted against max_new_tokens in that generation.
    """

    reply: tuple[int, ...]
    already_drawn: int = 0
    recording: Recording = Recording()
