"""Any failure in the shape and with the status that OpenAI's clients expect."""

import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from engine import EngineError, InputError, NotEnoughMemoryError
from engine.core.errors import ModelGoneError, PromptTooLongError


class FieldError(InputError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class UnknownModelError(FieldError):
    """The request names a model that is not the loaded one."""


class QueueFullError(InputError):
    """Too many requests are waiting for the model."""


class NoModelError(InputError):
    """There is no model to answer just now."""


class StoppedError(EngineError):
    """Someone stopped the call on the page. Its status is one that clients do not retry."""


_KINDS = (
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
        status, code, message = error.status_code, "invalid_api_key" if error.status_code == 401 else None, error.detail
    else:
        status, code = next((status, code) for kind, status, code in _KINDS if isinstance(error, kind))
        message = str(error)
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return status, {"error": {"message": message, "type": kind, "param": getattr(error, "field", None), "code": code}}


def error_response(error: Exception) -> Response:
    status, body = describe_error(error)
    headers = getattr(error, "headers", None) or ({"Retry-After": "2"} if status in (429, 503) else None)
    return json_response(body, status, headers)


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, which can also hold a lone surrogate that came in with the request."""
    return Response(json.dumps(body), status, headers, "application/json")
