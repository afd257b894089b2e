"""A Jinja sandbox for untrusted chat templates, with limits on running time and on the size of values."""

import time
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from jinja2 import nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_SECONDS = 5
_SECONDS_PER_MESSAGE = 0.02
_MAX_SOURCE_CHARACTERS = 500_000
MAX_SIZE = 20_000_000
_MAX_BITS = 4096
# The methods and filters that can make a huge text from a small number, in one call that no deadline can interrupt.
_PADDERS = frozenset({"center", "ljust", "rjust", "zfill", "expandtabs", "to_bytes"})
_SIZING_FILTERS = ("center", "indent", "batch", "slice", "round")
# The deadline in wall-clock time, which is cheap to check, and in the thread's CPU time, which decides.
_deadlines: ContextVar[tuple[float, float]] = ContextVar("deadlines")


class BoundedSandbox(ImmutableSandboxedEnvironment):
    """A sandboxed Jinja environment that raises SecurityError if a template runs too long or builds a huge value."""

    intercepted_binops = frozenset({"*", "**", "+"})

    def __init__(self, **options: Any) -> None:
        super().__init__(optimized=False, **options)
        self.filters["_check_limits"] = _check_limits
        del self.globals["lipsum"]
        for name in _SIZING_FILTERS:
            self.filters[name] = _with_small_numbers(self.filters[name])

    def parse_with_limits(self, source: str) -> nodes.Template:
        """Parses a template and inserts the time and size checks. Render the result inside `time_limit`."""
        require_small(len(source), _MAX_SOURCE_CHARACTERS)
        tree = self.parse(source)
        _LimitCheckInserter().visit(tree)
        tree.set_environment(self)
        return tree

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        return _check_limits(context, super().call(context, function, *arguments, **named))

    def call_filter(self, *arguments: Any, **named: Any) -> Any:
        return _check_limits(None, super().call_filter(*arguments, **named))

    def call_test(self, *arguments: Any, **named: Any) -> Any:
        return _check_limits(None, super().call_test(*arguments, **named))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            require_small(bits, _MAX_BITS)
        elif isinstance(left, Sized) or isinstance(right, Sized):
            one, other = (len(side) if isinstance(side, Sized) else side for side in (left, right))
            if isinstance(one, int) and isinstance(other, int):
                require_small(one * other if operator == "*" else one + other)
        return _check_limits(context, super().call_binop(context, operator, left, right))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr not in _PADDERS and super().is_safe_attribute(obj, attr, value)


def require_small(size: int, limit: int = MAX_SIZE) -> None:
    if size > limit:
        raise SecurityError("it builds a value that is too large")


def _with_small_numbers(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a Jinja filter so that it refuses large integer arguments."""

    def checked(value: Any, *arguments: Any, **named: Any) -> Any:
        for number in (*arguments, *named.values()):
            require_small(abs(number) if isinstance(number, int) else 0, _MAX_BITS)
        return original(value, *arguments, **named)

    return checked


class _LimitCheckInserter(NodeTransformer):
    """Adds time and size checks to a Jinja syntax tree. Checking via `sys.settrace` would be several times slower."""

    def visit_For(self, node: nodes.For) -> nodes.For:
        self.generic_visit(node)
        node.body.insert(0, nodes.ExprStmt(self._with_check(nodes.Const(None)), lineno=node.lineno))
        node.test = node.test and self._with_check(cast(nodes.Expr, node.test))
        return node

    def visit_Filter(self, node: nodes.Expr) -> nodes.Expr:
        self.generic_visit(node)
        return self._with_check(node)

    visit_Concat = visit_Filter

    @staticmethod
    def _with_check(node: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(node, "_check_limits", [], [], None, None, lineno=getattr(node, "lineno", None) or 1)


@pass_context  # Keeps Jinja from evaluating the filter at compile time.
def _check_limits(context: Context | None, value: Any) -> Any:
    """Returns `value` unchanged, or raises if the template's time is up or `value` is too long a string."""
    by_clock, by_processor = _deadlines.get()
    if time.monotonic() > by_clock and time.thread_time() > by_processor:
        raise _OutOfTime
    if isinstance(value, str):
        require_small(len(value))
    return value


@contextmanager
def time_limit(messages: int = 0) -> Iterator[None]:
    """Limits how long a template may run inside the block, in CPU time so that a busy machine does not count."""
    # The limit grows with the number of messages, since ordinary templates scan the whole chat for each message.
    seconds = MAX_SECONDS + messages * _SECONDS_PER_MESSAGE
    token = _deadlines.set((time.monotonic() + seconds, time.thread_time() + seconds))
    try:
        yield
    except _OutOfTime:
        raise SecurityError(f"it ran for more than {seconds:.0f} seconds") from None
    finally:
        _deadlines.reset(token)


class _OutOfTime(BaseException):
    """Raised when a template's time is up. It is a BaseException because Jinja swallows Exception in places."""
