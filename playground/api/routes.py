"""The routes under /v1. A call holds no thread while it waits, and its job ends when its client goes."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from engine import EngineError, Progress, Started
from engine.core.recording import AnyEvent
from engine.worker.client import WorkerClient
from engine.worker.supervisor import LoadedModel
from playground.api.answer import Answer
from playground.api.calls import Call, read_call, require_loaded
from playground.api.errors import NoModelError, describe_error, json_response
from playground.state.backend import Backend
from playground.wording import describe_progress

_POLL_SECONDS = 0.02
Batches = AsyncGenerator[list[AnyEvent], None]


def api_routes(backend: Backend) -> APIRouter:
    routes, client = APIRouter(prefix="/v1"), backend.client

    @routes.get("/models")
    def models() -> Response:
        return json_response({"object": "list", "data": [_describe(client.model)] if client.model else []})

    @routes.get("/models/{name:path}")
    async def one_model(name: str, http: Request) -> Response:
        model = await _loaded(client, http)
        require_loaded(name, model)
        return json_response(_describe(model))

    @routes.post("/chat/completions")
    async def chat_completions(http: Request) -> Response:
        return await _complete(backend, http, is_chat=True)

    @routes.post("/completions")
    async def completions(http: Request) -> Response:
        return await _complete(backend, http, is_chat=False)

    @routes.api_route("/{other:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    def unknown(other: str) -> Response:
        status = 405 if other in ("models", "chat/completions", "completions") else 404
        raise HTTPException(
            status, "The routes are GET /v1/models, POST /v1/chat/completions and POST /v1/completions."
        )

    return routes


def _describe(model: LoadedModel) -> dict[str, object]:
    return {"id": model.folder.name, "object": "model", "created": 0, "owned_by": "onnx-playground"}


async def _loaded(client: WorkerClient, http: Request) -> LoadedModel:
    """A script that starts with the server waits for its first model."""
    while client.model is None and client.is_opening:
        await _pause(http)
    if client.model is None:
        cause = client.opening.error if client.opening else None
        raise NoModelError(f"No model is loaded. {cause or 'Open one on the page.'}")
    return client.model


async def _complete(backend: Backend, http: Request, *, is_chat: bool) -> Response:
    body, model = await http.body(), await _loaded(backend.client, http)
    call = await asyncio.to_thread(read_call, body, is_chat, model, backend.preset)
    tokenizer_file = model.folder.tokenizer_folder / "tokenizer.json"
    tokenizer = await asyncio.to_thread(backend.kept.tokenizer, tokenizer_file) if call.requests[0].recording else None
    answer = Answer(call, model.folder.name, tokenizer)
    batches = _run(backend.client, call, answer, http)
    # A refusal can have its own status only until the first byte is sent. A client that must wait is told at once.
    first = await anext(batches)
    while not any(isinstance(event, Started) or _ahead(event) for event in first):
        first = await anext(batches)
    headers = {"X-Requests-Ahead": str(max(map(_ahead, first))), "Cache-Control": "no-store"}
    if call.streams:
        return StreamingResponse(_stream(call, answer, first, batches), headers=headers, media_type="text/event-stream")
    async for _ in batches:
        pass
    return json_response(answer.whole(), headers=headers)


async def _run(client: WorkerClient, call: Call, answer: Answer, http: Request) -> Batches:
    """Yields events once the answer has taken them."""
    for index, request in enumerate(call.requests):
        job = client.submit(request, owner=("api", http.client and http.client.host))
        try:
            while True:
                arrived = list(job.poll())
                if events := [event for event in arrived if event is not None]:
                    for event in events:
                        answer.take(index, event)
                    yield events
                if len(events) < len(arrived):
                    break
                await _pause(http)
            if job.cancelled.is_set():
                raise NoModelError("The server is shutting down. Start it again.")
        finally:
            client.cancel(job)


async def _stream(call: Call, answer: Answer, events: list[AnyEvent] | None, batches: Batches) -> AsyncIterator[str]:
    async with aclosing(batches):
        try:
            while events is not None:
                waits = [
                    f": {describe_progress(event)}\n\n"
                    for event in events
                    if isinstance(event, Progress) and _ahead(event)
                ]
                yield "".join([*waits, *map(_data, answer.chunks())])
                events = await anext(batches, None)
            yield (_data(answer.usage_chunk()) if call.streams_usage else "") + "data: [DONE]\n\n"
        except EngineError as error:
            yield _data(describe_error(error)[1])
        except ClientDisconnect:
            return


async def _pause(http: Request) -> None:
    await asyncio.sleep(_POLL_SECONDS)
    if await http.is_disconnected():
        raise ClientDisconnect


def _ahead(event: AnyEvent) -> int:
    return event.total if isinstance(event, Progress) and event.phase == "waiting" else 0


def _data(content: object) -> str:
    return f"data: {json.dumps(content)}\n\n"
