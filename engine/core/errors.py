"""The engine's exceptions. Their messages are shown to the user, so each names a cause and a remedy."""

import logging


class EngineError(Exception):
    """The base of errors with a message for the user. Failures not due to bad input raise this class itself."""


class InputError(EngineError, ValueError):
    """An option, file, folder, picture or prompt cannot be used as given."""


class NotEnoughMemoryError(InputError):
    """A model or a request is estimated not to fit in memory. The caller may retry with the memory check off."""

    on_gpu = False


class PromptTooLongError(InputError):
    """The prompt fills the context or max_length, and leaves no room for a reply."""


class DeviceError(EngineError):
    """The GPU, the CPU backend or the model's process failed. The model must be reloaded in a new process."""

    # False if no change of settings can make this device work.
    worth_retrying = True
    in_vision_tower = False


class CaptureError(DeviceError):
    """Recording a GPU graph for replay (graph capture) failed or gave wrong logits. The GPU works without it."""


class CacheFullError(EngineError):
    """The fixed-size KV cache is too small for a request. Enlarging it means restarting the model's process."""

    needed_tokens = 0


class ModelGoneError(EngineError):
    """A request names a model that has been unloaded."""


class Interrupted(Exception):
    """The running work was cancelled on request, which is not a failure."""


def require_at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"There are {count:,} {things}, and the limit is {limit:,}. Send fewer.")


def as_engine_error(failure: Exception, log: logging.Logger) -> EngineError:
    """Returns an EngineError unchanged. Any other exception is logged and wrapped in an "unexpected error" message."""
    if isinstance(failure, EngineError):
        return failure
    log.error("Unexpected failure", exc_info=failure)
    return EngineError(f"An unexpected error occurred: {failure!r}. Try again. If it recurs, report it with the log.")
