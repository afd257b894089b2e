"""What a view needs, but which takes too long to work out while the page waits."""

from collections.abc import Callable
from typing import Generic, TypeVar

from playground.background.tasks import Task, TaskRunner

T = TypeVar("T")


class Later(Generic[T]):
    """Holds the answer for one key. Asking with another cancels the work for the last."""

    def __init__(self, runner: TaskRunner) -> None:
        self._runner = runner
        self._key: object = None
        self._task: Task | None = None
        self._answer: list[T] = []

    def get(self, key: object, work: Callable[[Task], T], patience: float = 0) -> T | None:
        """None until it is known, for which it waits `patience` seconds at first. Raises what the work raised."""
        if self._task is None or key != self._key:
            self.cancel()
            answer: list[T] = []
            self._key, self._answer = key, answer
            self._task = self._runner.start(Task("", is_listed=False), lambda task: answer.append(work(task)))
            self._task.ended.wait(patience)
        if self._task.error:
            raise self._task.error.with_traceback(None)
        return self._answer[0] if self._answer else None

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None
