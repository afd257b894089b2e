"""Errors whose message is meant for the user: each names a cause and a remedy."""

import logging


class EngineError(Exception):
    """Something failed that the caller did not cause."""


class InputError(EngineError, ValueError):
    """An option, file, folder, picture or prompt cannot be used as given."""


class NotEnoughMemoryError(InputError):
    """The estimate says that a model or a request will not fit. The caller may go ahead anyway."""

    on_gpu = False


class PromptTooLongError(InputError):
    """The prompt leaves no room for a reply."""


class DeviceError(EngineError):
    """The device or the process failed. Only a new process can be trusted afterwards."""

    # False where the same device cannot work, whatever its settings.
    worth_retrying = True
    in_vision_tower = False


class CaptureError(DeviceError):
    """Graph capture was refused, or gave wrong numbers. The device is still usable without it."""


class CacheFullError(EngineError):
    """A cache of fixed size is too small. Only a new process can have a larger one."""

    needed_tokens = 0


class ModelGoneError(EngineError):
    """A request names a model that is not loaded any more."""


class Interrupted(Exception):
    """The work was stopped on request."""


def require_at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"There are {count:,} {things}, and the limit is {limit:,}. Send fewer.")


def as_engine_error(failure: Exception, log: logging.Logger) -> EngineError:
    """One that nobody expected is logged, and gets a message that says so."""
    if isinstance(failure, EngineError):
        return failure
    log.error("Unexpected failure", exc_info=failure)
    return EngineError(f"An unexpected error came up: {failure!r}. Try again, and report it with the log if it recurs.")
