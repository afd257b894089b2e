"""Fills in one reply on a thread of its own, so that the model never waits for the page."""

import threading
import time
from collections.abc import Sequence

from engine import Delta, EngineError, Event, Finished, InputError, Notice, Progress, Started
from engine.request import Message, Request
from engine.worker.client import WorkerClient
from engine.worker.job import Job
from playground.conversation import Reply
from playground.settings import Settings


class Replying:
    """`answered` is set once the request has been accepted, refused or put to wait."""

    def __init__(
        self, client: WorkerClient, settings: Settings, messages: Sequence[Message], reply: Reply, check_memory: bool
    ) -> None:
        self._client, self._settings, self._messages, self._reply = client, settings, tuple(messages), reply
        self._check_memory = check_memory
        self._job: Job | None = None
        self._stopped = False
        self.refusal: InputError | None = None
        self.answered = threading.Event()
        reply.running, reply.error, reply.finished = True, "", None
        self._thread = threading.Thread(target=self._run, daemon=True, name="reply")
        self._thread.start()

    def stop(self, *, wait: bool = True) -> None:
        self._stopped = True
        if self._job:
            self._client.cancel(self._job)
        if wait:
            self._thread.join()

    def _run(self) -> None:
        reply = self._reply
        try:
            self._wait_for_model()
            if not self._stopped:
                self._job = self._client.submit(self._request())
                if self._stopped:
                    self._client.cancel(self._job)
                for event in self._job:
                    self._apply(event)
                    self.answered.set()
        except EngineError as error:
            reply.error = str(error)
            self.refusal = error if isinstance(error, InputError) and not self.answered.is_set() else None
        finally:
            reply.running, reply.progress = False, None
            self.answered.set()

    def _wait_for_model(self) -> None:
        """While another model is on its way in, the present one answers if it can."""
        client = self._client
        while client.is_opening and not self._stopped:
            if client.model and (client.model.folder.vision or not self._messages[-1].pictures):
                return
            self._reply.progress = Progress(phase="waiting")
            self.answered.set()
            time.sleep(0.05)

    def _request(self) -> Request:
        model, reply, params = self._client.model, self._reply, self._settings.params
        if model is None:
            raise InputError("No model is loaded. Open one on the Models tab, then send this again.")
        if params.random_seed < 0:
            params = params.replace(random_seed=reply.seed)
        # Another model's ids mean nothing to this one.
        start = reply.token_ids if reply.model_path == model.folder.path else reply.text
        return Request(
            (params,),
            self._messages,
            reply_start=start,
            check_memory=self._check_memory,
            tensor_log=self._settings.tensor_log,
        )

    def _apply(self, event: Event) -> None:
        reply, model = self._reply, self._client.model
        if isinstance(event, Progress):
            reply.progress = event
        elif isinstance(event, Notice):
            reply.notices += (event.text,)
        elif isinstance(event, Started) and model:
            reply.started, reply.seed = event, event.seed
            reply.model_name, reply.model_path = model.folder.name, model.folder.path
        elif isinstance(event, Delta):
            reply.text = event.text if event.replace else reply.text + event.text
            reply.token_ids = event.token_ids if event.replace else reply.token_ids + event.token_ids
            reply.progress = None
        elif isinstance(event, Finished):
            reply.finished = event
