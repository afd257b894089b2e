"""Translates onnxruntime's exceptions into errors that a user can understand."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from engine.core.errors import CaptureError, DeviceError, EngineError, Interrupted
from engine.runtime.operators import upgrade_advice

_HRESULTS = {
    "887A0005": "Windows removed the GPU after a fault",
    "887A0006": "The GPU hung, and Windows reset it",
    "887A0007": "The GPU was reset",
    "887A0020": "The GPU's driver failed",
    "887A0002": "DirectML could not find the GPU",
    "887A0004": "This GPU or its DirectML.dll lacks a feature that is needed",
    "80070057": "DirectML rejected an operation, probably because of the driver or the model's build",
    "8007000E": "The GPU ran out of memory",
    "80004005": "DirectML failed without giving a reason",
}
_PHRASES = (
    ("failed to allocate memory|available memory of|cuda failure 2:|bad.alloc|out of memory", "Memory ran out"),
    ("illegal memory access", "CUDA made an illegal memory access"),
    ("no kernel image", "This onnxruntime build does not support the GPU"),
    ("device.{0,12}lost", "The GPU was lost"),
)
_NOT_WORTH_RETRYING = ("887A0002", "887A0004", "no kernel image")
_MAX_DETAIL_CHARACTERS = 400


def diagnose(error: BaseException, on_gpu: bool, activity: str) -> EngineError:
    """Turns an onnxruntime exception into a readable error. `activity` is what failed, such as "reading the prompt"."""
    text = _text_of(error)
    if "cannot use the graph capture feature" in text:
        return CaptureError(
            "This build of the model has operators that graph capture does not support, so it generates more slowly. "
            "To use graph capture, convert the model again or get a DirectML build from onnxruntime-genai's builder."
        )
    if "'query' and 'key' shall have same dim 1" in text:
        return EngineError(
            f"This model needs a newer onnxruntime, because its layers share keys, as in Gemma 4. {upgrade_advice()}"
        )
    cause, meaning = _recognise(text)
    if meaning is None:
        detail = " ".join(text.split())[:_MAX_DETAIL_CHARACTERS]
        if not on_gpu:
            return EngineError(f"onnxruntime failed while {activity}: {detail} Try another build of the model.")
        return DeviceError(f"The provider failed while {activity}: {detail}")
    code = f" (error {cause})" if cause in _HRESULTS else ""
    failure = DeviceError(f"{meaning}{code} while {activity}.")
    failure.worth_retrying = cause not in _NOT_WORTH_RETRYING
    return failure


@contextmanager
def diagnosed(on_gpu: bool, activity: str) -> Iterator[None]:
    """Re-raises onnxruntime's exceptions as EngineErrors.

    Use it around binds and copies as well as runs: GPU work is asynchronous, so any later call can raise its error.
    """
    try:
        yield
    except (EngineError, Interrupted):
        raise
    except Exception as error:  # onnxruntime's errors share no base class.
        raise diagnose(error, on_gpu, activity) from error


def _text_of(error: BaseException) -> str:
    # A non-English Windows writes errors in its own code page, so the message arrives inside a UnicodeDecodeError.
    if isinstance(error, UnicodeDecodeError):
        return error.object.decode("mbcs" if sys.platform == "win32" else "ascii", errors="replace")
    return "out of memory" if isinstance(error, MemoryError) else str(error)


def _recognise(text: str) -> tuple[str, str | None]:
    """Returns the known Windows error code or phrase in an error's text, and its meaning, or else ("", None)."""
    # Windows translates the sentence after a code, so only the digits are matched. An address can look like a code,
    # so the position after the thread id is tried first.
    after_thread = re.findall(r"TID\(\w+\) ([0-9A-F]{8})\b", text.upper())
    for code in after_thread or re.findall(r"\b(?:0X)?([0-9A-F]{8})\b", text.upper()):
        if code in _HRESULTS:
            return code, _HRESULTS[code]
    return next(((phrase, meaning) for phrase, meaning in _PHRASES if re.search(phrase, text.lower())), ("", None))
