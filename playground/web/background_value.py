"""Computes a slow value for the web page in the background, so that rendering does not wait for it."""

from collections.abc import Callable
from typing import Generic, TypeVar

from playground.background.tasks import Task, TaskRunner

T = TypeVar("T")


class BackgroundValue(Generic[T]):
    """Computes a value in the background and caches it under a key. Asking for another key cancels the earlier work."""

    def __init__(self, runner: TaskRunner) -> None:
        self._runner = runner
        self._key: object = None
        self._task: Task | None = None
        self._result: list[T] = []

    def get(self, key: object, work: Callable[[Task], T], timeout: float = 0) -> T | None:
        """Returns the result of `work`, or None until it is ready. Re-raises the error if `work` failed.

        A new `key` starts `work` in the background, and the call then waits up to `timeout` seconds.
        """
        if self._task is None or key != self._key:
            self.cancel()
            result: list[T] = []
            self._key, self._result = key, result
            self._task = self._runner.start(Task("", is_listed=False), lambda task: result.append(work(task)))
            self._task.ended.wait(timeout)
        if self._task.error:
            raise self._task.error.with_traceback(None)
        return self._result[0] if self._result else None

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None
