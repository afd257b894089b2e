"""The kinds of work that a model can be asked for."""

from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from engine.core.chat.messages import Message
from engine.core.options.params import GeneratorParams

TOP_LOGPROBS = 5


@dataclass(frozen=True)
class Recording:
    """Each token comes with its log-probability and that many `top_logprobs`, and with `logits` the whole row."""

    top_logprobs: int = 0
    logits: bool = False


@dataclass(frozen=True, kw_only=True)
class Request:
    """Its prompt is a chat, or with `raw` the chat's text as it stands, or `input_ids`.

    A chat that `is_framed` has been put into prompt_template already, with the columns of its case.

    `model` names the model that must answer, and is filled in by the one that takes the request. Requests take turns
    by `owner`, a path from the widest group to the narrowest.
    """

    params: GeneratorParams
    messages: tuple[Message, ...] = ()
    raw: bool = False
    is_framed: bool = False
    input_ids: tuple[int, ...] | None = None
    model: str = ""
    owner: tuple[str, ...] = ()
    may_drop_turns: bool = True
    check_memory: bool = True
    tensor_log: Path | None = None
    id: str = field(init=False, compare=False, default_factory=lambda: uuid4().hex)


@dataclass(frozen=True, kw_only=True)
class Generate(Request):
    """A reply for each sample or beam of `params`. With `variants`, one for `params` and then one for each of those.

    Each reply goes on from `reply_start`: ids that this model made, or text, or else the option of that name. The
    last `already_drawn` of those ids count against max_new_tokens.
    """

    variants: tuple[GeneratorParams, ...] = ()
    reply_start: tuple[int, ...] | str = ()
    already_drawn: int = 0
    recording: Recording | None = None


@dataclass(frozen=True, kw_only=True)
class Prefill(Request):
    """Only brings the prompt into the cache."""


@dataclass(frozen=True, kw_only=True)
class Score(Request):
    """A TokenScore for each token of the prompt but the first, at the speed of reading it."""

    recording: Recording = Recording()


@dataclass(frozen=True, kw_only=True)
class Rescore(Request):
    """A TokenScore for each token of `reply` and for the likeliest end token, bit for bit as when it was drawn.

    The last `already_drawn` tokens of it counted against max_new_tokens.
    """

    reply: tuple[int, ...]
    already_drawn: int = 0
    recording: Recording = Recording()
