"""The kinds of request that a model can run."""

from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from engine.core.chat.messages import Message
from engine.core.options.params import GeneratorParams

TOP_LOGPROBS = 5


@dataclass(frozen=True)
class Recording:
    """What to report per token besides its log-probability: the `top_logprobs` likeliest tokens, or all `logits`.

    A sampled token can also come with a Shortlist of up to `shortlist` tokens, which is far smaller than the logits.
    """

    top_logprobs: int = 0
    logits: bool = False
    shortlist: int = 0


@dataclass(frozen=True, kw_only=True)
class Request:
    """The base of all requests. The prompt is either `input_ids` or `messages`."""

    params: GeneratorParams
    messages: tuple[Message, ...] = ()
    raw: bool = False  # The text of the messages is sent unchanged.
    is_framed: bool = False  # prompt_template has already been filled in, from a row of an experiment's dataset.
    input_ids: tuple[int, ...] | None = None
    model: str = ""  # The model that must answer. The model that accepts the request fills this in.
    # The client, as a path from the widest group to the narrowest. The scheduler shares the batch fairly among owners.
    owner: tuple[str, ...] = ()
    may_drop_turns: bool = False  # Leave out the oldest turns of a chat that is too long, instead of refusing it.
    check_memory: bool = True
    may_read_files: bool = False  # The option example_pool may name any file, as it may not for the page and the API.
    reuses_cache: bool = True  # When off, the whole prompt is read, as an exported program reads it.
    # How many first tokens of the reply were once given as text. They are prefilled with the prompt, as they were then.
    given_length: int = 0
    tensor_log: Path | None = None
    id: str = field(init=False, compare=False, default_factory=lambda: uuid4().hex)


@dataclass(frozen=True, kw_only=True)
class Generate(Request):
    """A request to generate replies to one prompt: one per sample or returned beam.

    `variants` are other sets of options to compare. If given, `params` and each variant get one reply each instead.
    """

    variants: tuple[GeneratorParams, ...] = ()
    # The text or this model's token ids that each reply continues from. If empty, the option reply_start is used.
    # Text is prefilled. Ids past `given_length` are decoded, so that a continued reply equals an unbroken one.
    reply_start: tuple[int, ...] | str = ()
    already_drawn: int = 0  # How many of the last tokens of `reply_start` count against max_new_tokens.
    recording: Recording | None = None


@dataclass(frozen=True, kw_only=True)
class Prefill(Request):
    """A request that only brings the prompt into the KV cache, and generates nothing."""


@dataclass(frozen=True, kw_only=True)
class Score(Request):
    """A request for the log-probability of each prompt token but the first. It is as fast as prompt processing."""

    recording: Recording = Recording()


@dataclass(frozen=True, kw_only=True)
class Rescore(Request):
    """A request for the log-probability of each token of an earlier `reply`, and of the likeliest EOS token after it.

    The results match the original generation's bit for bit. `already_drawn` is how many of the reply's last tokens
    counted against max_new_tokens in that generation.
    """

    reply: tuple[int, ...]
    already_drawn: int = 0
    recording: Recording = Recording()
