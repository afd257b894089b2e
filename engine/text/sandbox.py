"""Jinja's sandbox, with limits on time and size as well."""

import sys
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from typing import Any

from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

MAX_SECONDS = 5
MAX_SIZE = 20_000_000
_MAX_BITS = 4096
# The methods and filters that can make a huge text from a small number, in one step that no clock can interrupt.
_PADDERS = frozenset({"center", "ljust", "rjust", "zfill", "expandtabs", "to_bytes"})
_SIZING_FILTERS = ("center", "indent", "batch", "slice", "round")


class BoundedSandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "+"})

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        del self.globals["lipsum"]
        for name in _SIZING_FILTERS:
            self.filters[name] = _with_small_numbers(self.filters[name])

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            require_small(bits, _MAX_BITS)
        elif isinstance(left, Sized) or isinstance(right, Sized):
            one, other = (len(side) if isinstance(side, Sized) else side for side in (left, right))
            if isinstance(one, int) and isinstance(other, int):
                require_small(one * other if operator == "*" else one + other)
        return super().call_binop(context, operator, left, right)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr not in _PADDERS and super().is_safe_attribute(obj, attr, value)


def require_small(size: int, limit: int = MAX_SIZE) -> None:
    if size > limit:
        raise SecurityError("it builds a value that is too large")


def _with_small_numbers(original: Callable[..., Any]) -> Callable[..., Any]:
    def checked(value: Any, *arguments: Any, **named: Any) -> Any:
        for number in (*arguments, *named.values()):
            require_small(abs(number) if isinstance(number, int) else 0, _MAX_BITS)
        return original(value, *arguments, **named)

    return checked


@contextmanager
def time_limit() -> Iterator[None]:
    """By a trace function, which unlike a signal works on any thread and on Windows."""
    deadline, earlier = time.monotonic() + MAX_SECONDS, sys.gettrace()

    def watch(*details: object) -> Any:
        if time.monotonic() > deadline:
            raise _OutOfTime
        return watch

    sys.settrace(watch)
    try:
        yield
    except _OutOfTime:
        raise SecurityError(f"it ran for more than {MAX_SECONDS} seconds") from None
    finally:
        sys.settrace(earlier)


class _OutOfTime(BaseException):
    """Not an Exception, which Jinja would catch in places, and then go on unwatched."""
