"""The API's errors, and their conversion to the JSON and HTTP status that OpenAI's clients expect."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from engine import EngineError, InputError, NotEnoughMemoryError
from engine.core.errors import ModelGoneError, PromptTooLongError


class FieldError(InputError):
    """One field of the request is invalid. The client gets `field` as the error's `param`."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class UnknownModelError(FieldError):
    """The request names a model that is not the loaded one."""


class QueueFullError(InputError):
    """The API call is refused because too many other calls are already running or waiting for the model."""


class NoModelError(InputError):
    """No model is loaded, or the server is shutting down."""


class StoppedError(EngineError):
    """A user stopped this API call from the web page. The HTTP status is 410, which clients do not retry."""


@contextmanager
def blaming_field(field: str) -> Iterator[None]:
    """Turns an InputError raised in the block into a FieldError for `field`."""
    try:
        yield
    except InputError as error:
        raise FieldError(field, str(error)) from None


_STATUS_AND_CODE = (
    (UnknownModelError, 404, "model_not_found"),
    (NoModelError, 503, "model_not_loaded"),
    (ModelGoneError, 503, "model_not_loaded"),
    (StoppedError, 410, "stopped"),
    (QueueFullError, 429, "queue_full"),
    (PromptTooLongError, 400, "context_length_exceeded"),
    (NotEnoughMemoryError, 400, "not_enough_memory"),
    (InputError, 400, None),
    (Exception, 500, None),
)


def describe_error(error: Exception) -> tuple[int, dict[str, Any]]:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
        code = "invalid_api_key" if status == 401 else None
    else:
        status, code = next((status, code) for kind, status, code in _STATUS_AND_CODE if isinstance(error, kind))
        message = str(error)
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return status, {"error": {"message": message, "type": kind, "param": getattr(error, "field", None), "code": code}}


def error_response(error: Exception) -> Response:
    status, body = describe_error(error)
    headers = getattr(error, "headers", None) or ({"Retry-After": "2"} if status in (429, 503) else None)
    return json_response(body, status, headers)


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Returns an HTTP response with `body` as ASCII JSON, since UTF-8 cannot encode a client's lone surrogates."""
    return Response(json.dumps(body), status, headers, "application/json")
