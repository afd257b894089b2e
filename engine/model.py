"""The Python API: a model in the caller's own process."""

import numbers
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from engine.core.errors import EngineError, InputError
from engine.core.events import Event, Report, ignore_progress
from engine.core.params import GeneratorParams
from engine.core.pictures import PictureSource, open_picture
from engine.core.request import Interrupt, LoadOptions, Message, Request
from engine.core.spelling import quote

# There is no worker here to restart with a larger cache, so DirectML's starts out roomy.
_FIXED_CACHE_TOKENS = 8192
_ROLES = ("system", "user", "assistant")
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]


class Model:
    """Opens a model folder or Hub id, downloading and converting it first if need be."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        provider: str = "auto",
        threads: int | None = None,
        memory_limit: int | None = None,
        check_memory: bool = True,
        on_progress: Report = ignore_progress,
    ) -> None:
        # Imported here so that importing the package does not load onnxruntime.
        from engine.loading import load_generator, prepare_model

        options = LoadOptions(os.fspath(model), provider, threads, memory_limit=memory_limit, check_memory=check_memory)
        plan = replace(prepare_model(options, on_progress), wanted_tokens=_FIXED_CACHE_TOKENS)
        self._generator = load_generator(plan, Interrupt(), on_progress)
        self._checks_memory = check_memory
        self._lock = threading.Lock()
        self._newest: Iterator[Event] | None = None

    @property
    def provider(self) -> str:
        """The provider that is really in use."""
        return self._generator.network.provider.name

    @property
    def notes(self) -> tuple[str, ...]:
        """What was forgiven or ignored in the model's config."""
        return self._generator.folder.notes

    def generate(
        self,
        prompt: Prompt,
        params: GeneratorParams | None = None,
        *,
        images: Sequence[PictureSource] = (),
        raw: bool = False,
    ) -> Iterator[Event]:
        """Streams one reply. Stop iterating to stop it.

        `prompt` is a text, a list of token ids, or a chat: a list of dicts with `role`, `content` and perhaps
        `images`. `images` go with the last message. `raw` skips the chat template.
        """
        request = replace(make_request(prompt, params, images, raw), check_memory=self._checks_memory)
        # Only a request for a recording gets any other kind of event.
        return self._exclusively(cast(Iterator[Event], self._generator.generate(request)))

    def _exclusively(self, events: Iterator[Event]) -> Iterator[Event]:
        """Replies share one cache, so starting one ends any that was left unfinished."""
        with self._lock:
            self._newest = events
        while True:
            with self._lock:
                if self._newest is not events:
                    raise EngineError("A newer reply has taken over this model. Finish one before starting the next.")
                event = next(events, None)
            if event is None:
                return
            yield event


def make_request(
    prompt: Prompt, params: GeneratorParams | None, images: Sequence[PictureSource] = (), raw: bool = False
) -> Request:
    rows = (params or GeneratorParams(),)
    items: list[Any] = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    if not items or not isinstance(items[0], Mapping):
        if images:
            raise InputError("Pictures cannot be added to token ids. Give the prompt as text.")
        return Request(rows, input_ids=tuple(_read_id(position, item) for position, item in enumerate(items)))
    last = len(items) - 1
    messages = [_read_message(item, images if index == last else ()) for index, item in enumerate(items)]
    return Request(rows, tuple(messages), raw)


def _read_id(position: int, item: object) -> int:
    if isinstance(item, bool) or not isinstance(item, numbers.Integral):
        raise InputError(f"The input id at position {position} is {quote(item)}. Use whole numbers only.")
    return int(item)


def _read_message(item: Any, more_images: Sequence[PictureSource]) -> Message:
    if not isinstance(item, Mapping) or item.get("role") not in _ROLES or not isinstance(item.get("content"), str):
        raise InputError(f"{quote(item)} is not a message. Give a role ({', '.join(_ROLES)}) and text as content.")
    groups = [[given] if isinstance(given, str | bytes) else given for given in (item.get("images", ()), more_images)]
    return Message(item["role"], item["content"], tuple(open_picture(image) for group in groups for image in group))
