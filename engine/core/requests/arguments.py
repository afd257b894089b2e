"""A prompt and its options as Python callers give them, read into a request."""

import io
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from engine.core.chat.messages import Message
from engine.core.chat.openai_fields import with_fields
from engine.core.chat.pictures import Picture, PictureSource, open_picture
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams
from engine.core.parsing.typed_values import normalise_name, quote
from engine.core.requests.request import Generate

_ROLES = ("system", "user", "assistant", "tool")
_PICTURE_KEYS = ("images", "image")
# These are meant to bring pictures too. Any other key is taken for a label.
_MISTAKEN_KEYS = (
    "img",
    "imgs",
    "imageurl",
    "imageurls",
    "imagepath",
    "picture",
    "pictures",
    "photo",
    "photos",
    "files",
)
PromptSource = str | Sequence[Mapping[str, Any]] | Mapping[str, Any] | Sequence[int]
ParamsSource = GeneratorParams | str | os.PathLike[str] | Mapping[str, Any] | None
Pictures = PictureSource | Iterable[PictureSource] | None


def make_request(prompt: PromptSource, params: ParamsSource, images: Pictures = (), raw: bool = False) -> Generate:
    if isinstance(prompt, bytes | bytearray | memoryview):
        raise InputError("The prompt is bytes. Decode it to text, or give a list of token ids.")
    if not isinstance(prompt, Iterable):
        raise InputError(f"{quote(prompt)} is not a prompt. Give a text, a list of messages or a list of token ids.")
    one = {"role": "user", "content": prompt} if isinstance(prompt, str) else prompt
    items: list[Any] = [one] if isinstance(one, Mapping) else list(one)
    pictures = _read_pictures(images)
    if not items or not isinstance(items[0], Mapping):
        if pictures:
            raise InputError("Pictures cannot be added to token ids. Give the prompt as text.")
        ids = tuple(_read_id(position, item) for position, item in enumerate(items))
        return Generate(params=_read_params(params), input_ids=ids)
    last = len(items) - 1
    messages = tuple(_read_message(item, pictures if index == last else []) for index, item in enumerate(items))
    return Generate(params=_read_params(params), messages=messages, raw=raw)


def _read_params(given: ParamsSource) -> GeneratorParams:
    if isinstance(given, GeneratorParams):
        return given
    if isinstance(given, Mapping):
        return GeneratorParams(**{str(name): value for name, value in given.items()})
    return GeneratorParams(given) if given else GeneratorParams()


def _read_id(position: int, item: object) -> int:
    if isinstance(item, bool) or not isinstance(item, numbers.Integral):
        raise InputError(f"The input id at position {position} is {quote(item)}. Use whole numbers only.")
    return int(item)


def _read_message(item: Any, more_pictures: list[Picture]) -> Message:
    if isinstance(item, Mapping) and item.get("tool_calls") and item.get("content") is None:
        item = {**item, "content": ""}
    if not isinstance(item, Mapping) or item.get("role") not in _ROLES or not isinstance(item.get("content"), str):
        raise InputError(f"{quote(item)} is not a message. Give a role ({', '.join(_ROLES)}) and text as content.")
    pictures = []
    for key, value in item.items():
        if normalise_name(key) in _PICTURE_KEYS:
            pictures += _read_pictures(value)
        elif normalise_name(key) in _MISTAKEN_KEYS and value is not None:
            raise InputError(f"A message's {quote(key)} would be ignored. Give its pictures as images.")
    return with_fields(Message.of(item["role"], item["content"], [*pictures, *more_pictures]), item)


def _read_pictures(given: Any) -> list[Picture]:
    if isinstance(given, np.ndarray) and given.dtype.kind in "iuf":
        raise InputError("A picture cannot be an array. Make it a Pillow image with Image.fromarray.")
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes | io.IOBase)
    return [open_picture(source) for source in (given if is_several else [] if given is None else [given])]
