"""The model that the user has chosen. Only one is in memory at a time, so a swap or a lease sets it aside."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager

from engine import InputError, Notice, Progress
from engine.core.requests.load_options import LoadOptions
from engine.doctor import doctor_report
from engine.handle import LoadHooks, ModelHandle
from engine.worker.process import Timeouts
from playground.background.tasks import Task, TaskRunner

Tell = Callable[[Progress | Notice], None]
Borrow = Callable[[LoadOptions, Tell], AbstractContextManager[ModelHandle]]


class Opening(Task):
    """A model on its way in. The one before it keeps serving until this one is on disk, and stays if it fails."""

    def __init__(self, options: LoadOptions) -> None:
        super().__init__(f"Opening {options.model}")
        self.options, self.progress = options, Progress(phase="finding")


class Host:
    """`model` and `opening` are only ever the user's choice. While it `is_switching`, new work should wait."""

    def __init__(
        self, on_opened: Callable[[LoadOptions], None] = lambda options: None, patience: Timeouts | None = None
    ) -> None:
        self.runner = TaskRunner()
        self.model: ModelHandle | None = None
        self.opening: Opening | None = None
        self.is_switching = False
        self._on_opened, self._patience = on_opened, patience or Timeouts()
        self._choosing, self._room = threading.Lock(), threading.Lock()
        self._room_taken_for = ""

    def __enter__(self) -> Host:
        return self

    def __exit__(self, *details: object) -> None:
        self.runner.close()
        if self.model:
            self.model.close("The app is ending.")

    @property
    def is_opening(self) -> bool:
        return self.opening is not None and self.opening.running

    def open(self, options: LoadOptions) -> Opening:
        """Returns at once. It cancels any opening that is under way."""
        with self._choosing:
            self.cancel_opening()
            self.opening = self.runner.start(Opening(options), self._swap)
            return self.opening

    def cancel_opening(self) -> None:
        if self.opening:
            self.opening.cancel()

    def unload(self) -> None:
        if self._room.locked() or (self.model and not self.model.is_idle):
            raise InputError("The model is busy. Stop what is running first.")
        model, self.model = self.model, None
        if model:
            model.close("It was unloaded on the Models tab.")

    def awaited(self, needs_vision: bool = False) -> Progress | None:
        """What new work must wait for. While another model is on its way in, the present one answers if it can."""
        opening, model = self.opening, self.model
        can_answer = model and not self.is_switching and (model.folder.vision or not needs_vision)
        return (
            None
            if can_answer or not (opening and opening.running)
            else Progress(phase="waiting", detail=_reason(opening))
        )

    def current(self) -> ModelHandle:
        if (model := self.model) is None:
            raise InputError("No model is loaded. Open one on the Models tab, then try this again.")
        return model

    def doctor_report(self, *, compare: bool = False) -> str:
        opening = self.opening
        failures = [*opening.notices, str(opening.error)] if opening and opening.error else []
        return doctor_report(self.model, failures, compare=compare)

    @contextmanager
    def lease(self, task: Task, tell: Tell, reason: str) -> Iterator[Borrow]:
        """Yields a way to open other models, one at a time. Until the end, other work waits for `reason`.

        The chosen model is lent as it is if it is asked for first, and it is never replaced.
        """
        with self._having_room(task, tell, reason), ExitStack() as aside:
            chosen, is_set_aside = self.model, False

            def make_room() -> None:
                nonlocal is_set_aside
                if chosen and not is_set_aside:
                    aside.enter_context(chosen.supervisor.set_aside(reason, tell, task.cancelled.is_set))
                    is_set_aside = True

            @contextmanager
            def borrow(options: LoadOptions, tell: Tell) -> Iterator[ModelHandle]:
                if chosen and chosen.options == options and not is_set_aside:
                    yield chosen
                    return
                with closing(
                    ModelHandle.in_worker(options, LoadHooks(tell, task.cancelled.is_set, make_room, self._patience))
                ) as model:
                    yield model

            yield borrow

    def _swap(self, opening: Opening) -> None:
        tell, is_cancelled = opening.report, opening.cancelled.is_set
        with ExitStack() as stack:

            def make_room() -> None:
                stack.enter_context(self._having_room(opening, tell, _reason(opening)))
                self.is_switching = True
                stack.callback(setattr, self, "is_switching", False)
                if self.model:
                    stack.enter_context(self.model.supervisor.set_aside(_reason(opening), tell, is_cancelled))

            new = ModelHandle.in_worker(opening.options, LoadHooks(tell, is_cancelled, make_room, self._patience))
            old, self.model = self.model, new
            if old:
                old.close(f"{new.name} was opened in its place, so ask again.")
        self._on_opened(opening.options)

    @contextmanager
    def _having_room(self, task: Task, tell: Tell, reason: str) -> Iterator[None]:
        while not self._room.acquire(blocking=False):
            tell(Progress(phase="waiting", detail=self._room_taken_for))
            task.pause()
        try:
            self._room_taken_for = reason
            yield
        finally:
            self._room.release()


def _reason(opening: Opening) -> str:
    return f"{opening.options.model} is being opened"
