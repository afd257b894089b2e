"""Model, the class through which Python programs open and run a model."""

import math
import numbers
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from engine.core.errors import InputError
from engine.core.notices import Notice, texts_of
from engine.core.parsing.typed_values import quote, read_byte_size, read_int
from engine.core.requests.arguments import ParamsSource, Pictures, PromptSource, make_request
from engine.core.requests.events import Event, Progress, Report, ignore_progress
from engine.core.requests.load_options import LoadOptions, read_optional
from engine.core.requests.request import Request, Score
from engine.handle import LoadHooks, ModelHandle
from engine.loading import prepare_model

# In the caller's process there is no worker to restart with a larger cache, so DirectML's cache starts out large.
_FIXED_CACHE_TOKENS = 8192


class Model:
    """Opens a model folder or Hub id, downloading and converting it first if need be.

    With `isolated` the model runs in a worker process, and replies continue in a new worker if that one fails.
    Any number of threads may use a Model at once, and their replies are decoded in one batch.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        provider: str = "auto",
        threads: int | None = None,
        memory_limit: int | str | None = None,
        check_memory: bool = True,
        on_progress: Report | None = ignore_progress,
        precision: str = "auto",
        isolated: bool = False,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise InputError(f"{quote(model)} is not a model. Give a folder's path, or a Hub id such as owner/name.")
        if not (on_progress is None or callable(on_progress)):
            raise InputError(f"on_progress is {quote(on_progress)}. Give a function that takes a Progress.")
        report = on_progress or ignore_progress
        options = LoadOptions(
            os.fspath(model),
            provider,
            read_optional("threads", threads, read_int),
            precision=precision,
            memory_limit=_read_memory_limit(memory_limit),
            check_memory=check_memory,
        )
        self._load_notices = notices = list[Notice]()
        if isolated:
            hooks = LoadHooks(lambda event: report(event) if isinstance(event, Progress) else notices.append(event))
            self._handle = ModelHandle.in_worker(options, hooks)
        else:
            plan = replace(prepare_model(options, report), wanted_tokens=_FIXED_CACHE_TOKENS)
            self._handle = ModelHandle.in_process(plan, report)
            notices += self._handle.loaded.notices

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    @property
    def provider(self) -> str:
        """The execution provider in use, which may differ from the one asked for after a fallback."""
        return self._handle.provider

    @property
    def notices(self) -> tuple[Notice, ...]:
        """Messages for the user about mistakes in the model's files, problems overcome while loading, and the GPU."""
        return tuple(dict.fromkeys((*self._handle.file_notices, *self._load_notices)))

    @property
    def notes(self) -> tuple[str, ...]:
        """The texts of the `notices`."""
        return texts_of(self.notices)

    def generate(
        self,
        prompt: PromptSource,
        params: ParamsSource = None,
        *,
        images: Pictures = (),
        raw: bool = False,
        drop_old_turns: bool = False,
    ) -> Iterator[Event]:
        """Streams the events of a reply. To cancel the reply, stop iterating.

        `prompt` is a text, a list of token ids, or a chat: a list of dicts with `role`, `content` and perhaps
        `images`. `images` go with the last message. `raw` skips the chat template. A chat that is too long is
        refused, unless `drop_old_turns` allows leaving out its oldest turns.
        """
        request, check = make_request(prompt, params, images, raw), self._handle.options.check_memory
        return self._stream(replace(request, may_drop_turns=drop_old_turns, may_read_files=True, check_memory=check))

    def score(self, text: str | Sequence[int]) -> list[tuple[int, str, float | None]]:
        """Returns (id, text, log-probability) for each token of `text`. The first token's log-probability is None."""
        handle, request = self._handle, make_request(text, "model-default", raw=True)
        params, check = request.params.replace(max_new_tokens=1, max_length=0), handle.options.check_memory
        job = handle.submit(
            Score(params=params, messages=request.messages, input_ids=request.input_ids, raw=True, check_memory=check)
        )
        try:
            [reply] = job.result()
        finally:
            job.cancel()
        logprobs = {position: score.logprob for position, score in reply.scores.items()}
        return [
            (token_id, handle.tokenizer.piece(token_id), logprobs.get(position))
            for position, token_id in enumerate(job.validated.prompt.ids.tolist())
        ]

    def close(self) -> None:
        """Ends the model's worker process, if there is one. Running and later requests fail."""
        self._handle.close()

    def _stream(self, request: Request) -> Iterator[Event]:
        job = self._handle.submit(request)
        try:
            yield from (event for event in job if isinstance(event, Event))
        finally:
            job.cancel()


def _read_memory_limit(value: object) -> int | None:
    """Returns a memory limit in bytes, from a number of bytes or a size such as "8GB". None means no limit."""
    if isinstance(value, numbers.Real):
        return int(float(value)) if math.isfinite(value) else None
    return read_optional("memory_limit", value, read_byte_size)
