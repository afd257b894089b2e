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
    """The base of all requests. The prompt is either `input_ids` or `messages`, whose text is sent unchanged if `raw`.

    `is_framed` means that prompt_template has already been applied to the messages, with the columns of their case.

    `model` names the model that must answer; the model that accepts the request fills it in. `owner` identifies the
    client as a path from the widest group to the narrowest, and the scheduler shares the batch fairly among owners.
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
    """A request for one reply per sample or beam, or with `variants`, one for `params` and one for each variant.

    Each reply continues from `reply_start`, which is text or this model's token ids, and defaults to the option of that
    name. The last `already_drawn` of those tokens count against max_new_tokens.
    """

    variants: tuple[GeneratorParams, ...] = ()
    reply_start: tuple[int, ...] | str = ()
    already_drawn: int = 0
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

    The scores are bit for bit those of the original generation, in which the last `already_drawn` tokens counted
    against max_new_tokens.
    """

    reply: tuple[int, ...]
    already_drawn: int = 0
    recording: Recording = Recording()
