"""Every option, declared once. Controls, preset checks, `--set` and the docs table are all made from this."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar, cast

from engine.errors import InputError
from engine.spelling import quote, read_bool, read_float, read_int, squash, suggest

T = TypeVar("T")
MAX_TOKENS = 2**31 - 1


class Inert(NamedTuple):
    """Why an option has no effect, and the option whose value is responsible, if there is one."""

    reason: str
    cause: str | None = None


def _read_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value


def _read_texts(value: object) -> tuple[str, ...]:
    if isinstance(value, str) and value.startswith('["'):
        try:
            value = json.loads(value)
        except ValueError:
            raise ValueError('text, or a JSON list such as ["one", "two"]') from None
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("text or a list of texts")
    return tuple(item for item in items if item)


_READERS: Mapping[type, Callable[[object], object]] = MappingProxyType(
    {bool: read_bool, int: read_int, float: read_float, str: _read_text, tuple: _read_texts}
)


@dataclass
class Option(Generic[T]):
    """One option. Its type is that of its default; read from an `Options` it gives the value in force."""

    default: T
    group: str
    help: str
    valid: tuple[float, float] | None = None
    slider: tuple[float, float, float] | None = None
    in_genai: bool = False
    inert: Callable[[Options], Inert | None] = lambda options: None
    name: str = field(init=False)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, options: Options, owner: type) -> T:
        return cast(T, self if options is None else options.values[self.name])

    def read(self, given: object) -> T:
        """The value that `given` stands for, checked against the valid range."""
        try:
            value: Any = _READERS[type(self.default)](given)
        except (ValueError, ArithmeticError) as expected:
            raise InputError(f"{self.name} must be {expected}, not {quote(given)}.") from None
        if self.valid and not self.valid[0] <= value <= self.valid[1]:
            low, high = self.valid
            raise InputError(f"{self.name} is {quote(value)}, which is out of range. Use a value from {low} to {high}.")
        return cast(T, value)


def greedy_cause(options: Options) -> str | None:
    """The option that makes every draw take the likeliest token, by onnxruntime-genai's rules."""
    causes = {
        "do_sample": not options.do_sample,
        "top_k": options.top_k == 1,
        "temperature": options.temperature == 0,
        "top_p": options.top_p == 0 and options.top_k == 0,
    }
    return next((name for name, applies in causes.items() if applies), None)


def _when_greedy(own_name: str) -> Callable[[Options], Inert | None]:
    def inert(options: Options) -> Inert | None:
        cause = greedy_cause(options)
        return Inert("so nothing is drawn at random", cause) if cause not in (None, own_name) else None

    return inert


def _when_blind(options: Options) -> Inert | None:
    return None if options.sees_images else Inert("this model cannot see pictures")


def _when_one_tile(options: Options) -> Inert | None:
    one_tile = Inert("so every picture is one tile", "max_image_tiles") if options.max_image_tiles == 1 else None
    return _when_blind(options) or one_tile


class Options:
    """The declarations, which are also the typed attributes of GeneratorParams."""

    values: Mapping[str, Any]
    sees_images: bool

    do_sample = Option(
        False,
        "Sampling",
        "Draw each token at random. Off always takes the likeliest.",
        in_genai=True,
        inert=_when_greedy("do_sample"),
    )
    temperature = Option(
        1.0,
        "Sampling",
        "Below 1 favours likely tokens, above 1 evens the odds. 0 takes the likeliest.",
        valid=(0, 100),
        slider=(0, 2, 0.01),
        in_genai=True,
        inert=_when_greedy("temperature"),
    )
    top_k = Option(
        50,
        "Sampling",
        "Keep only this many of the likeliest tokens. 0 keeps all.",
        valid=(0, MAX_TOKENS),
        slider=(0, 200, 1),
        in_genai=True,
        inert=_when_greedy("top_k"),
    )
    top_p = Option(
        1.0,
        "Sampling",
        "Keep the likeliest tokens until their probabilities add up to this. 1 keeps all.",
        valid=(0, 1),
        slider=(0.01, 1, 0.01),
        in_genai=True,
        inert=_when_greedy("top_p"),
    )
    min_p = Option(
        0.0,
        "Sampling",
        "Drop tokens less likely than this share of the best one. 0 keeps all.",
        valid=(0, 1),
        slider=(0, 1, 0.01),
        inert=_when_greedy("min_p"),
    )
    random_seed = Option(
        -1,
        "Sampling",
        "The same seed gives the same reply. -1 picks one at random and records it.",
        valid=(-1, 2**63 - 1),
        in_genai=True,
        inert=_when_greedy("random_seed"),
    )
    repetition_penalty = Option(
        1.0,
        "Repetition",
        "Above 1 discourages every token already in the prompt or reply.",
        valid=(0.01, 100),
        slider=(0.5, 2, 0.01),
        in_genai=True,
    )
    no_repeat_ngram_size = Option(
        0,
        "Repetition",
        "No run of this many tokens may occur twice, prompt included. 0 is off.",
        valid=(0, 1024),
        slider=(0, 16, 1),
        in_genai=True,
    )
    max_new_tokens = Option(
        512,
        "Length",
        "The most tokens in one reply.",
        valid=(1, MAX_TOKENS),
        slider=(1, 4096, 1),
    )
    max_length = Option(
        0,
        "Length",
        "The most tokens in prompt and reply together; it reserves no memory. 0 is the model's context.",
        valid=(0, MAX_TOKENS),
        slider=(0, 8192, 1),
        in_genai=True,
    )
    min_length = Option(
        0,
        "Length",
        "The model may not end until prompt and reply together have this many tokens.",
        valid=(0, MAX_TOKENS),
        slider=(0, 2048, 1),
        in_genai=True,
    )
    system_prompt = Option("", "Prompt", "Instructions placed before the chat. Empty uses the model's own.")
    stop: Option[tuple[str, ...]] = Option((), "Prompt", "The reply ends just before any of these texts.")
    max_image_tiles = Option(
        4,
        "Pictures",
        "The most tiles that a picture is cut into. More show finer detail, and cost tokens and time.",
        valid=(1, 16),
        slider=(1, 16, 1),
        inert=_when_blind,
    )
    enlarge_images = Option(
        False,
        "Pictures",
        "Scale small pictures up to fill all the tiles, as the models' reference code does.",
        inert=_when_one_tile,
    )


OPTIONS: Mapping[str, Option[Any]] = MappingProxyType(
    {name: option for name, option in vars(Options).items() if isinstance(option, Option)}
)


def find_option(name: object) -> Option[Any]:
    for option in OPTIONS.values():
        if squash(option.name) == squash(name):
            return option
    advice = suggest(str(name), OPTIONS) or f" The options are {', '.join(OPTIONS)}."
    raise InputError(f"There is no option {quote(name)}.{advice}")


def read_options(given: Mapping[str, object]) -> dict[str, Any]:
    options = [(find_option(name), value) for name, value in given.items()]
    return {option.name: option.read(value) for option, value in options}
