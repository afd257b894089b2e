"""The one handle on a loaded model, which Python programs, the page, the API and the commands all use."""

from __future__ import annotations

import math
import numbers
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from engine.core.arguments import ParamsSource, Pictures, PromptSource, make_request
from engine.core.errors import InputError, ModelGoneError
from engine.core.events import Delta, Event, Finished, Notice, Progress, Report, Started, ignore_progress
from engine.core.load_options import LoadOptions, read_optional
from engine.core.origin import Origin
from engine.core.params import GeneratorParams
from engine.core.recording import Accepted
from engine.core.reply import Reply
from engine.core.request import Request, Score
from engine.core.spelling import quote, read_bytes, read_int
from engine.discovery import Discovered, discovered_models
from engine.generation.in_process import InProcess
from engine.generation.intake import Intake
from engine.generation.job import Job
from engine.loading import convert_to, model_to_ship, prepare_model
from engine.runtime.loaded import Loaded
from engine.runtime.plan import Plan
from engine.sources.description import ModelFolder
from engine.text.chat_format import ChatFormat
from engine.text.tokenizer import Tokenizer
from engine.worker.process import Patience, Worker
from engine.worker.protocol import Call
from engine.worker.supervisor import Supervisor

__all__ = [
    "Discovered",
    "Job",
    "Model",
    "Opener",
    "Patience",
    "Plan",
    "convert_to",
    "discovered_models",
    "model_to_ship",
]

# In the caller's process there is no worker to restart with a larger cache, so DirectML's starts out roomy.
_FIXED_CACHE_TOKENS = 8192
_PUBLIC_EVENTS = (Progress, Notice, Started, Delta, Finished)


@dataclass(frozen=True)
class Opener:
    """Whoever opens a model in a worker. `make_room` is called once its files are on disk, before they are loaded."""

    tell: Callable[[Progress | Notice], None] = lambda event: None
    is_cancelled: Callable[[], bool] = lambda: False
    make_room: Callable[[], object] = lambda: None
    patience: Patience = field(default_factory=Patience)


class Model:
    """Opens a model folder or Hub id, downloading and converting it first if need be.

    With `isolated` it runs in a process of its own, and a reply goes on in a new one if that fails.
    Any number of threads may use it at once, and their replies are stepped together.
    """

    _intake: Intake
    _closed_by: str

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        provider: str = "auto",
        threads: int | None = None,
        memory_limit: int | str | None = None,
        check_memory: bool = True,
        on_progress: Report | None = ignore_progress,
        precision: str = "int8",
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
        self._opening_notes: list[str] = []
        if isolated:

            def tell(event: Progress | Notice) -> None:
                if isinstance(event, Progress):
                    report(event)
                else:
                    self._opening_notes.append(event.text)

            self._start_worker(options, Opener(tell))
        else:
            executor = InProcess(replace(prepare_model(options, report), wanted_tokens=_FIXED_CACHE_TOKENS), report)
            self._adopt(executor, executor.scheduler.tokenizer)
            self._opening_notes += executor.loaded.notes

    @classmethod
    def open(cls, options: LoadOptions | Plan, opener: Opener) -> Model:
        """In a worker, with every option of the app, or by a plan that is ready."""
        model = cls.__new__(cls)
        model._opening_notes = []
        model._start_worker(options, opener)
        return model

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    @property
    def provider(self) -> str:
        """The provider that is really in use."""
        return self.plan.provider

    @property
    def notes(self) -> tuple[str, ...]:
        """What was forgiven, mended or doubted in the model's files, any recovery while it loaded, and GPU warnings."""
        return tuple(dict.fromkeys((*self.file_notes, *self._opening_notes)))

    def generate(
        self, prompt: PromptSource, params: ParamsSource = None, *, images: Pictures = (), raw: bool = False
    ) -> Iterator[Event]:
        """Streams one reply. Stop iterating to stop it.

        `prompt` is a text, a list of token ids, or a chat: a list of dicts with `role`, `content` and perhaps
        `images`. `images` go with the last message. `raw` skips the chat template.
        """
        return self._stream(replace(make_request(prompt, params, images, raw), check_memory=self.options.check_memory))

    def score(self, text: str | Sequence[int]) -> list[tuple[int, str, float | None]]:
        """The id, text and log-probability of each token of a text as it stands. The first has no probability."""
        given = make_request(text, "model-default", raw=True)
        params, check = given.params.replace(max_new_tokens=1, max_length=0), self.options.check_memory
        job = self.submit(
            Score(params=params, messages=given.messages, input_ids=given.input_ids, raw=True, check_memory=check)
        )
        try:
            [reply] = job.result()
        finally:
            job.cancel()
        logprobs = {position: score.logprob for position, score in reply.scores.items()}
        return [
            (token_id, self.tokenizer.piece(token_id), logprobs.get(position))
            for position, token_id in enumerate(job.order.prompt.ids.tolist())
        ]

    def close(self, reason: str = "It was closed.") -> None:
        """Ends its worker, if it has one. Whatever was asked of it, or is asked later, fails with `reason`."""
        self._closed_by = self._closed_by or f"{self.name} is no longer loaded. {reason}"
        self._executor.close(ModelGoneError(self._closed_by))

    # The rest is for the app, and is not public.

    @property
    def loaded(self) -> Loaded:
        return self._executor.loaded

    @property
    def file_notes(self) -> tuple[str, ...]:
        return (*self.folder.notes, *self._intake.prompts.own_format.notes)

    @property
    def plan(self) -> Plan:
        return self.loaded.plan

    @property
    def folder(self) -> ModelFolder:
        return self.plan.folder

    @property
    def options(self) -> LoadOptions:
        return self.plan.options

    @property
    def origin(self) -> Origin:
        return self.loaded.origin

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def is_idle(self) -> bool:
        return self._executor.is_idle

    @property
    def supervisor(self) -> Supervisor:
        assert isinstance(self._executor, Supervisor), "only an isolated model has one"
        return self._executor

    def chat_format(self, params: GeneratorParams) -> ChatFormat:
        return self._intake.prompts.format_for(params)

    def prompt_ids(self, request: Request) -> list[int]:
        """However many they are. A picture's rows are negative."""
        ids: list[int] = self._intake.prompts.whole(request, self.folder.under(request.params)).ids.tolist()
        return ids

    def submit(self, request: Request, replies: Sequence[Reply] = ()) -> Job:
        """Raises at once if the request cannot be met. Its events are folded into `replies`, and into new ones."""
        if self._closed_by:
            raise ModelGoneError(self._closed_by)
        if request.model not in ("", self.name):
            raise ModelGoneError(
                f"This request is for {request.model}, but {self.name} is loaded. Open that one again."
            )
        if self._intake.loaded is not self.loaded:
            self._intake = Intake(self.loaded, self.tokenizer)
        intake = self._intake
        order, started = intake.take(replace(request, model=self.name))
        job, start_length = Job(order, self._executor, replies), len(order.start)
        job.emit(
            Accepted(intake.loaded.origin, order.info, order.rows, start_length, start_length - order.given), started
        )
        self._executor.submit(job)
        return job

    def _stream(self, request: Request) -> Iterator[Event]:
        job = self.submit(request)
        try:
            yield from (event for event in job if isinstance(event, _PUBLIC_EVENTS))
        finally:
            job.cancel()

    def _start_worker(self, options: LoadOptions | Plan, opener: Opener) -> None:
        worker = Worker(opener.patience)
        try:
            preparing = Call(prepare_model, (options,), is_watched=False)
            plan = options if isinstance(options, Plan) else worker.call(preparing, opener.tell, opener.is_cancelled)
            opener.make_room()
            with ThreadPoolExecutor(1) as pool:
                tokenizer = pool.submit(_ready_tokenizer, plan)
                supervisor = Supervisor(worker, plan, opener.patience, opener.tell, opener.is_cancelled)
        except BaseException:
            worker.kill()
            raise
        close = weakref.finalize(self, supervisor.close, ModelGoneError(f"{plan.folder.name} is no longer loaded."))
        try:
            self._adopt(supervisor, tokenizer.result())
            for note in (*supervisor.loaded.notes, *self._intake.prompts.own_format.notes):
                opener.tell(Notice(text=note))
        except BaseException:
            close()
            raise

    def _adopt(self, executor: InProcess | Supervisor, tokenizer: Tokenizer) -> None:
        self._executor, self.tokenizer, self._closed_by = executor, tokenizer, ""
        self._intake = Intake(executor.loaded, tokenizer)


def _ready_tokenizer(plan: Plan) -> Tokenizer:
    tokenizer = Tokenizer(plan.folder.tokenizer_file)
    tokenizer.encode_text("")
    return tokenizer


def _read_memory_limit(given: object) -> int | None:
    """A number is bytes. Text is a size as people type it."""
    if isinstance(given, numbers.Real):
        return int(float(given)) if math.isfinite(given) else None
    return read_optional("memory_limit", given, read_bytes)
