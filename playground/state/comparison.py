"""One prompt under several settings or models. Only one model is in memory at a time."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from engine import GeneratorParams, InputError, Progress
from engine.core.options import find_option
from engine.core.params import refuse_conflicts
from engine.core.request import LoadOptions, Message, Request
from engine.sampling.draw import new_seed
from engine.tuning.batches import batches, single
from playground.state.attachments import Attachment
from playground.state.backend import Backend
from playground.state.recorder import PAGE_RECORDING, Recorder
from playground.state.reply import Reply
from playground.state.replying import Replying


@dataclass(frozen=True)
class Side:
    label: str
    params: GeneratorParams
    load: LoadOptions
    reply: Reply


def read_changes(typed: str) -> dict[str, object]:
    """Such as `temperature=1.2, top_k=5`."""
    changes: dict[str, object] = {}
    for part in filter(str.strip, re.split(r"[,;\s]\s*(?=[A-Za-z][\w-]*\s*=)", typed)):
        name, equals, value = part.partition("=")
        if not equals:
            raise InputError(f"{part.strip()} has no value. Write changes as temperature=1.2, top_k=5.")
        changes[find_option(name).name] = value.strip(" ,;")
    return changes


class Comparison:
    """It keeps one seed, so that running again shows the effect of a change and not of chance."""

    def __init__(self, backend: Backend) -> None:
        self.sides: Sequence[Side] = ()
        self.seed = new_seed()
        self._backend = backend
        self._thread: threading.Thread | None = None
        self._replying: Replying | None = None
        self._stopped = False

    @property
    def running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, text: str, attachments: Sequence[Attachment], sides: Sequence[Side]) -> None:
        model = self._backend.client.model
        if self.running or model is None:
            raise InputError(
                "A comparison is running. Stop it first." if model else "No model is loaded. Open one first."
            )
        if not text.strip() and not attachments:
            raise InputError("The prompt is empty. Type one to compare the replies to.")
        for side in sides:
            refuse_conflicts(model.folder.under(side.params))
        seed = next((side.params.random_seed for side in sides if side.params.random_seed >= 0), self.seed)
        self.sides = [
            replace(
                side,
                params=single(side.params).replace(random_seed=own if (own := side.params.random_seed) >= 0 else seed),
            )
            for side in sides
        ]
        self._stopped = False
        message = Message("user", text, tuple(item.picture for item in attachments))
        self._thread = threading.Thread(target=self._run, args=(message, model.options), daemon=True, name="comparison")
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        if self._replying:
            self._replying.stop(wait=False)

    def _run(self, message: Message, usual: LoadOptions) -> None:
        client = self._backend.client
        for side in self.sides:
            side.reply.progress = Progress(phase="waiting")
        try:
            for load in sorted(dict.fromkeys(side.load for side in self.sides), key=lambda load: load != usual):
                sides = [side for side in self.sides if side.load == load]
                if not self._stopped and (load == usual or self._open(load, sides)):
                    self._answer(message, sides)
        finally:
            if client.model is None or client.model.options != usual:
                client.open(usual).ended.wait()
            for side in self.sides:
                side.reply.running = False

    def _open(self, load: LoadOptions, sides: Sequence[Side]) -> bool:
        opening = self._backend.client.open(load)
        while not opening.ended.wait(0.1):
            if self._stopped:
                opening.cancelled.set()
            for side in sides:
                side.reply.progress = opening.progress
        for side in sides:
            side.reply.error, side.reply.notices = str(opening.error or ""), tuple(opening.notices)
        # The sides show the failure, so the banner need not.
        failed, opening.error = opening.error is not None, None
        return not failed and not opening.cancelled.is_set()

    def _answer(self, message: Message, sides: Sequence[Side]) -> None:
        model = self._backend.client.model
        for batch in batches([model.folder.under(side.params) for side in sides]) if model else ():
            rows = tuple(sides[index].params for index in batch)
            request = Request(rows, (message,), recording=replace(PAGE_RECORDING, logits=False))
            if not self._stopped:
                recorder = Recorder(self._backend, [sides[index].reply for index in batch])
                self._replying = Replying(self._backend.client, self, lambda model: request, recorder)  # noqa: B023 - it ends in this round
                self._replying.wait()
