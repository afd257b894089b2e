"""Builds a Generate request from the prompt, options and pictures that a caller passes to the Python API."""

import io
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from engine.core.chat.messages import Message
from engine.core.chat.openai_fields import with_openai_fields
from engine.core.chat.pictures import Picture, PictureSource, open_picture
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams
from engine.core.parsing.typed_values import normalise_name, quote
from engine.core.requests.request import Generate

_ROLES = ("system", "user", "assistant", "tool")
_PICTURE_KEYS = ("images", "image")
# A caller who uses one of these keys means to attach pictures, and gets an error. Other unknown keys are ignored.
_WRONG_PICTURE_KEY = re.compile("imgs?|imageurls?|imagepath|pictures?|photos?|files")
PromptSource = str | Sequence[Mapping[str, Any]] | Mapping[str, Any] | Sequence[int]
ParamsSource = GeneratorParams | str | os.PathLike[str] | Mapping[str, Any] | None
Pictures = PictureSource | Iterable[PictureSource] | None


def make_request(prompt: PromptSource, params: ParamsSource, images: Pictures = (), raw: bool = False) -> Generate:
    """Returns the request for a text, a list of messages or token ids. `images` are attached to the last message."""
    if isinstance(prompt, bytes | bytearray | memoryview):
        raise InputError("The prompt is bytes. Decode it to text, or give a list of token ids.")
    if not isinstance(prompt, Iterable):
        raise InputError(f"{quote(prompt)} is not a prompt. Give a text, a list of messages or a list of token ids.")
    if isinstance(prompt, str):
        prompt = {"role": "user", "content": prompt}
    items: list[Any] = [prompt] if isinstance(prompt, Mapping) else list(prompt)
    pictures = _read_pictures(images)
    if not items or not isinstance(items[0], Mapping):
        if pictures:
            raise InputError("Pictures cannot be added to token ids. Give the prompt as text.")
        ids = tuple(_read_id(position, item) for position, item in enumerate(items))
        return Generate(params=_read_params(params), input_ids=ids)
    last = len(items) - 1
    messages = tuple(_read_message(item, pictures if index == last else []) for index, item in enumerate(items))
    return Generate(params=_read_params(params), messages=messages, raw=raw)


def _read_params(value: ParamsSource) -> GeneratorParams:
    if isinstance(value, GeneratorParams):
        return value
    if isinstance(value, Mapping):
        return GeneratorParams(**{str(name): setting for name, setting in value.items()})
    return GeneratorParams(value) if value else GeneratorParams()


def _read_id(position: int, item: object) -> int:
    if isinstance(item, bool) or not isinstance(item, numbers.Integral):
        raise InputError(f"The input id at position {position} is {quote(item)}. Use whole numbers only.")
    return int(item)


def _read_message(item: Any, extra_pictures: list[Picture]) -> Message:
    if isinstance(item, Mapping) and item.get("tool_calls") and item.get("content") is None:
        item = {**item, "content": ""}
    if not isinstance(item, Mapping) or item.get("role") not in _ROLES or not isinstance(item.get("content"), str):
        raise InputError(f"{quote(item)} is not a message. Give a role ({', '.join(_ROLES)}) and text as content.")
    pictures = []
    for key, value in item.items():
        if normalise_name(key) in _PICTURE_KEYS:
            pictures += _read_pictures(value)
        elif _WRONG_PICTURE_KEY.fullmatch(normalise_name(key)) and value is not None:
            raise InputError(f"A message's {quote(key)} would be ignored. Put pictures under the key images.")
    return with_openai_fields(Message.of(item["role"], item["content"], [*pictures, *extra_pictures]), item)


def _read_pictures(value: Any) -> list[Picture]:
    if value is None:
        return []
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        raise InputError("A picture cannot be an array. Convert it to a Pillow image with Image.fromarray.")
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | io.IOBase)
    return [open_picture(source) for source in (value if is_several else [value])]
