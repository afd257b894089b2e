"""Runs one request on a thread of its own, so that the model never waits for the page."""

import threading
import time
from collections.abc import Callable

from engine import EngineError, InputError, Progress
from engine.core.request import Request
from engine.worker.client import WorkerClient
from engine.worker.job import Job
from engine.worker.supervisor import LoadedModel
from playground.state.recorder import Recorder


class Replying:
    """`answered` is set once the request has been accepted, refused or put to wait."""

    def __init__(
        self,
        client: WorkerClient,
        owner: object,
        make_request: Callable[[LoadedModel], Request],
        recorder: Recorder,
        needs_vision: bool = False,
    ) -> None:
        self._client, self._owner, self._make_request, self._recorder = client, owner, make_request, recorder
        self._needs_vision = needs_vision
        self._job: Job | None = None
        self._stopped = False
        self.refusal: InputError | None = None
        self.answered = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True, name="reply")
        self._thread.start()

    @property
    def running(self) -> bool:
        return any(reply.running for reply in self._recorder.replies)

    def stop(self, *, wait: bool = True) -> None:
        self._stopped = True
        if self._job:
            self._client.cancel(self._job)
        if wait:
            self.wait()

    def wait(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        failure = ""
        try:
            self._wait_for_model()
            if not self._stopped:
                self._ask()
        except EngineError as error:
            failure = str(error)
            self.refusal = error if isinstance(error, InputError) and not self.answered.is_set() else None
        finally:
            self._recorder.end(failure)
            self.answered.set()

    def _ask(self) -> None:
        if self._client.model is None:
            raise InputError("No model is loaded. Open one on the Models tab, then send this again.")
        self._recorder.request = self._make_request(self._client.model)
        self._job = self._client.submit(self._recorder.request, self._owner)
        if self._stopped:
            self._client.cancel(self._job)
        for event in self._job:
            self._recorder(event)
            self.answered.set()

    def _wait_for_model(self) -> None:
        """While another model is on its way in, the present one answers if it can."""
        client = self._client
        while client.is_opening and not self._stopped:
            if client.model and (client.model.folder.vision or not self._needs_vision):
                return
            self._recorder(Progress(phase="waiting"))
            self.answered.set()
            time.sleep(0.05)
