"""Stands before every route: no other web site may use this server, and nothing may make it or its page fetch."""

import base64
import ipaddress
import json
import re
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engine import EngineError
from engine.core.parsing.typed_values import byte_size
from playground.api.errors import error_response
from playground.store.uploads import require_room
from playground.web.stream import STREAM_PATH

MAX_BODY_BYTES = 100_000_000
# Well above the limit for a picture, so that the refusal is ours and says what to do.
MAX_UPLOAD_BYTES = 500_000_000
_CONTENT_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'self'"
_URL = re.compile(r"\s*https?:", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    """`host` is the name or address that the server listens on. It also answers to `names`.

    Pages at `origins` may use the API, and nothing else.
    """

    host: str = "127.0.0.1"
    password: str = ""
    names: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()

    def knows(self, name: str) -> bool:
        """Another name may be an attacker's, pointed at this address. A bare address cannot be."""
        if name in self.names:
            return True
        if is_loopback(name) or is_loopback(self.host):
            return is_loopback(name)
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        own = socket.gethostname().lower()
        return name in (self.host.lower(), own, f"{own}.local")

    def admits(self, authorization: str) -> bool:
        """The password as an API key, or with any user name."""
        scheme, _, credential = authorization.partition(" ")
        given = credential.encode("latin-1")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(given).partition(b":")[2]
        return not self.password or secrets.compare_digest(given, self.password.encode())


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._across_origins = CORSMiddleware(
            self._guarded,
            allow_origins=access.origins,
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            allow_private_network=True,
            expose_headers=("X-Requests-Ahead", "Retry-After"),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A preflight carries no password, so it is answered first."""
        is_invited = scope["type"] == "http" and self._is_invited(scope)
        await (self._across_origins if is_invited else self._guarded)(scope, receive, send)

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).append("Content-Security-Policy", _CONTENT_POLICY)
            await send(message)

        if scope["type"] != "http":
            # Not every browser sends a password with a WebSocket. The page's stream asks for a ticket instead.
            is_stream = scope.get("path") == STREAM_PATH and self._is_own_page(Headers(scope=scope))
            is_allowed = is_stream or scope["type"] == "lifespan"
            return await (self._app(scope, receive, send) if is_allowed else send({"type": "websocket.close"}))
        try:
            self._check_sender(scope)
            receive = await _checked_body(scope, receive)
        except HTTPException as refusal:
            return await error_response(refusal)(scope, receive, send)
        except ClientDisconnect:
            return None
        return await self._app(scope, receive, send_with_policy)

    def _knows_host(self, headers: Headers) -> bool:
        name = ""
        with suppress(ValueError):
            name = urlsplit(f"//{headers.get('host', '')}").hostname or ""
        return self._access.knows(name)

    def _is_invited(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        return _is_api(scope["path"]) and headers.get("origin") in self._access.origins and self._knows_host(headers)

    def _is_own_page(self, headers: Headers) -> bool:
        own = f"http://{headers.get('host', '')}"
        is_embedded = headers.get("sec-fetch-site") == "cross-site" and headers.get("sec-fetch-dest") != "document"
        return self._knows_host(headers) and headers.get("origin", own) == own and not is_embedded

    def _check_sender(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if not (self._is_own_page(headers) or self._is_invited(scope)):
            flag = (
                "--allow-origin and that page's origin" if self._knows_host(headers) else "--allow-host and this name"
            )
            advice = f"Open it at the address that it printed, or for the API start it with {flag}."
            raise HTTPException(403, f"This server answers only its own page. {advice}")
        if not self._access.admits(headers.get("authorization", "")):
            challenge = {"WWW-Authenticate": 'Basic realm="ONNX Playground", charset="UTF-8"'}
            raise HTTPException(401, "Give this server's password: as the API key, or with any user name.", challenge)


async def _checked_body(scope: Scope, receive: Receive) -> Receive:
    path, headers = scope["path"], Headers(scope=scope)
    is_upload = path == "/gradio_api/upload"
    limit = MAX_UPLOAD_BYTES if is_upload else MAX_BODY_BYTES
    too_large = HTTPException(
        413, f"The request is larger than the limit of {byte_size(limit)}. Send fewer or smaller files."
    )
    no_fetching = HTTPException(400, "This server fetches nothing. Upload the file itself.")
    if int(headers.get("content-length", 0)) > limit:
        raise too_large
    if re.match(r"/gradio_api/(proxy=|file[=/]\s*https?:)", path, re.IGNORECASE):
        raise no_fetching
    if is_upload:
        if "content-length" not in headers:
            raise HTTPException(411, "An upload must state its length. Send it with Content-Length.")
        try:
            require_room(int(headers["content-length"]))
        except EngineError as error:
            raise HTTPException(507, str(error)) from None
        return receive
    body = bytearray()
    async for chunk in Request(scope, receive).stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    if body and not _is_api(path) and _names_a_url(body):
        raise no_fetching
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again


def _is_api(path: str) -> bool:
    return path.startswith("/v1/") or path in ("/tokenize", "/health", "/openapi.json")


def _names_a_url(body: bytearray) -> bool:
    """Gradio would download a file whose path is a URL."""
    paths: list[object] = []
    with suppress(ValueError, RecursionError):
        json.loads(body, object_hook=lambda item: paths.append(item.get("path")))
    return any(isinstance(path, str) and _URL.match(path) for path in paths)


def is_loopback(name: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name.lower() == "localhost"
