"""Errors whose message is meant for the user: each names a cause and a remedy."""


class EngineError(Exception):
    """Something failed that the caller did not cause."""


class InputError(EngineError, ValueError):
    """An option, file, folder, picture or prompt cannot be used as given."""


class NotEnoughMemoryError(InputError):
    """The estimate says that a model or a request will not fit. The caller may go ahead anyway."""


class PromptTooLongError(InputError):
    """The prompt leaves no room for a reply."""


class QueueFullError(InputError):
    """Too many requests are waiting for the model."""


class DeviceError(EngineError):
    """The device or the process failed. Only a new process can be trusted afterwards."""

    # False where the same device cannot work, whatever its settings.
    worth_retrying = True


class CacheFullError(EngineError):
    """A cache of fixed size is too small. Only a new process can have a larger one."""

    needed_tokens = 0
