"""One call from its body to its answer. It holds no thread while it waits, and its job ends when its client goes."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from engine import EngineError, Progress, Started
from engine.core.requests.internal_events import Accepted
from engine.core.requests.request import Generate
from engine.handle import ModelHandle
from playground.api.answer import Answer, Jobs
from playground.api.bodies import Body
from playground.api.calls import ApiCall, read_call, scoring
from playground.api.errors import NoModelError, QueueFullError, StoppedError, json_response
from playground.backend.call_log import CLIENT_LEFT, LoggedCall
from playground.backend.shared import Backend
from playground.background.host import Host
from playground.background.tasks import Task
from playground.wording.basics import describe_progress

# A batch's worth that can run, and the rest that may wait.
MAX_CALLS, MAX_CALLS_OF_ONE = 80, 48
_POLL_SECONDS = 0.25
_EXCERPT_BYTES = 4000
Waits = AsyncGenerator[list[Progress], None]


async def loaded_model(host: Host, http: Request) -> ModelHandle:
    """A script that starts with the server waits for its first model, and one that meets a swap for the new one."""
    while host.awaited():
        await asyncio.sleep(_POLL_SECONDS)
        if await http.is_disconnected():
            raise ClientDisconnect
    if (model := host.model) is None:
        cause = host.opening.error if host.opening else None
        raise NoModelError(f"No model is loaded. {cause or 'Open one on the page.'}")
    return model


class Exchange:
    """It runs as a task that the page can see and stop, and leaves each of its prompts in the log."""

    _call: ApiCall
    _answer: Answer

    def __init__(self, backend: Backend, http: Request, body_kind: type[Body], answer_kind: type[Answer]) -> None:
        self._backend, self._runner, self._http = backend, backend.host.runner, http
        self._body_kind, self._answer_kind = body_kind, answer_kind
        self._sender = http.client.host if http.client else "this computer"
        self._task = Task(f"API call from {self._sender}", (f"api {self._sender}",))
        self._logged: list[LoggedCall] = []
        self._data = b""

    async def respond(self) -> Response:
        updates = self._logging(self._run())
        # A refusal can have its own status only until the first byte is sent. A client that must wait is told at once.
        waits = await anext(updates)
        ahead = min((wait.total for wait in waits), default=0)
        headers = {"X-Requests-Ahead": str(ahead), "Cache-Control": "no-store"}
        if self._call.body.stream:
            return StreamingResponse(self._stream(waits, updates), headers=headers, media_type="text/event-stream")
        async for _ in updates:
            pass
        return json_response(self._answer.whole(), headers=headers)

    async def _logging(self, updates: Waits) -> Waits:
        error = CLIENT_LEFT
        try:
            async with aclosing(updates):
                async for waits in updates:
                    yield waits
            error = ""
        except EngineError as failure:
            error = str(failure)
            raise
        finally:
            if not self._logged:
                self._logged = [self._log(_EXCERPT_BYTES)]
                self._logged[0].excerpt = self._data[:_EXCERPT_BYTES].decode(errors="replace")
            for logged in self._logged:
                logged.error, logged.is_open = error, False

    async def _run(self) -> Waits:
        """Yields whenever the model has been heard from, with any word of a wait."""
        data = self._data = await self._http.body()
        model = await loaded_model(self._backend.host, self._http)
        call = self._call = await asyncio.to_thread(
            lambda: read_call(self._body_kind.parse(data), model, self._backend.preset)
        )
        self._logged = [self._log(len(data) // len(call.requests), request) for request in call.requests]
        self._require_room()
        task, arrived, loop = self._task, asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # The server has ended.
                loop.call_soon_threadsafe(arrived.set)

        with self._runner.tracking(task):
            by_prompt = await asyncio.to_thread(self._submit, model)
            self._answer = self._answer_kind(call, model.tokenizer, by_prompt)
            jobs = [job for own in by_prompt for job in own if job]
            for job in jobs:
                job.on_arrival = wake
            while not task.cancelled.is_set() and not await self._http.is_disconnected():
                arrived.clear()
                events = [event for job in jobs for event in job.poll() if not isinstance(event, Accepted | Started)]
                if task.cancelled.is_set():
                    break
                is_over = all(job.is_read for job in jobs)
                if events or is_over:
                    yield [event for event in events if isinstance(event, Progress) and event.phase == "waiting"]
                if is_over:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await arrived.wait()
        if self._runner.is_closing:
            raise NoModelError("The server is shutting down. Start it again.")
        if task.cancelled.is_set():
            raise StoppedError("This call was stopped on the page. Send it again if you still need it.")
        raise ClientDisconnect

    def _log(self, size: int, request: Generate | None = None) -> LoggedCall:
        self._backend.calls.add(logged := LoggedCall(self._sender, self._http.url.path, size, request))
        return logged

    def _require_room(self) -> None:
        owners = [task.owner for task in self._runner.running() if task.owner and task.owner[0].startswith("api ")]
        if len(owners) >= MAX_CALLS or owners.count(self._task.owner) >= MAX_CALLS_OF_ONE:
            raise QueueFullError(
                f"{len(owners)} requests are waiting for the model already. Try again when some are done."
            )

    def _submit(self, model: ModelHandle) -> list[Jobs]:
        """A call's prompts take their turns as one."""
        call, task, submitted = self._call, self._task, []
        for given, logged in zip(call.requests, self._logged, strict=True):
            request = replace(given, owner=(*task.owner, task.id))
            scored = task.adopt(model.submit(scoring(request))) if call.scores else None
            submitted.append(jobs := Jobs(task.adopt(model.submit(request)) if call.writes else None, scored))
            logged.replies = jobs.main.replies
        return submitted

    async def _stream(self, waits: list[Progress] | None, updates: Waits) -> AsyncIterator[str]:
        async with aclosing(updates):
            try:
                while waits is not None:
                    comments = (f": {' '.join(describe_progress(wait).split())}\n\n" for wait in waits[:1])
                    yield "".join([*comments, *self._answer.more()])
                    waits = await anext(updates, None)
                yield self._answer.ending()
            except EngineError as error:
                yield self._answer.failure(error)
            except ClientDisconnect:
                return
