from collections.abc import Callable

from engine.core.errors import Interrupted


class Interrupt:
    """A flag that any thread can set to abort the model's running forward pass, between two ONNX operators."""

    def __init__(self) -> None:
        self._is_set = False
        self._listeners: list[Callable[[bool], None]] = []

    def on_change(self, listener: Callable[[bool], None]) -> None:
        self._listeners.append(listener)

    def set(self, is_set: bool) -> None:
        if is_set != self._is_set:
            self._is_set = is_set
            for listener in self._listeners:
                listener(is_set)

    def check(self) -> None:
        if self._is_set:
            raise Interrupted
