"""Errors whose message is meant for the user: each names a cause and a remedy."""


class EngineError(Exception):
    """Something failed that the caller did not cause."""


class InputError(EngineError, ValueError):
    """An option, file, folder, picture or prompt cannot be used as given."""
