"""Keeps one model in one worker, and replaces the worker when it fails."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from threading import Event as Flag
from typing import Any, Protocol

from engine.core.errors import CacheFullError, DeviceError, InputError
from engine.core.events import Notice
from engine.core.recording import AnyEvent
from engine.core.request import LoadOptions, Plan, Request
from engine.sources.description import ModelFolder
from engine.worker.origin import Origin, origin_of
from engine.worker.process import Patience, Worker
from engine.worker.protocol import Query
from engine.worker.recovery import Ladder, Relay


class Asker(Protocol):
    cancelled: Flag

    def emit(self, event: AnyEvent) -> None: ...


@dataclass(frozen=True)
class LoadedModel:
    """`plan` is the one that really loaded, after any recovery."""

    plan: Plan
    facts: Mapping[str, str]
    origin: Origin

    @property
    def folder(self) -> ModelFolder:
        return self.plan.folder

    @property
    def options(self) -> LoadOptions:
        return self.plan.options


class Supervisor:
    """Used from one thread. Others only read `model`, `worker` and `incidents`."""

    def __init__(self, patience: Patience) -> None:
        self.model: LoadedModel | None = None
        self.worker: Worker | None = None
        self.incidents: deque[str] = deque(maxlen=10)
        self._patience = patience

    def swap(self, worker: Worker, plan: Plan, asker: Asker) -> None:
        """Only one model is ever in memory. If the new one fails to load, the old one comes back when needed."""
        self.drop_worker()
        self._with_recovery(plan, asker, lambda *_: None, spare=worker)

    def answer(self, request: Request, asker: Asker) -> None:
        relay = Relay(request, asker.emit)
        plan = self._plan()
        was_on_gpu = plan.provider != "cpu"
        if not request.check_memory:
            plan = replace(plan, options=replace(plan.options, check_memory=False))

        def ask(worker: Worker, is_retry: bool) -> None:
            worker.call(relay.remainder(was_on_gpu) if is_retry else request, relay, asker.cancelled.is_set)

        self._with_recovery(plan, asker, ask)

    def query(self, query: Query, asker: Asker) -> Any:
        return self._with_recovery(
            self._plan(), asker, lambda worker, _: worker.call(query, asker.emit, asker.cancelled.is_set)
        )

    def drop_worker(self) -> None:
        worker, self.worker = self.worker, None
        if worker:
            worker.kill()

    def _plan(self) -> Plan:
        if self.model is None:
            raise InputError("No model is loaded. Open one first.")
        return self.model.plan

    def _with_recovery(
        self, plan: Plan, asker: Asker, work: Callable[[Worker, bool], Any], spare: Worker | None = None
    ) -> Any:
        ladder, is_retry = Ladder(), False
        options = plan.options if spare else self._plan().options
        while True:
            try:
                if not (self.worker and self.worker.alive):
                    facts = self._load(spare or Worker(self._patience), plan, asker)
                    self.model = LoadedModel(
                        replace(plan, options=options), facts, origin_of(plan, int(facts["Threads"]))
                    )
                assert self.worker
                return work(self.worker, is_retry)
            except (DeviceError, CacheFullError) as error:
                self.drop_worker()
                self.incidents.append(f"{plan.provider}: {error}")
                plan, words = ladder.next_plan(plan, error)
                asker.emit(Notice(text=words))
                spare, is_retry = None, True

    def _load(self, worker: Worker, plan: Plan, asker: Asker) -> Mapping[str, str]:
        self.worker = worker
        try:
            facts: Mapping[str, str] = worker.call(plan, asker.emit, asker.cancelled.is_set)
        except BaseException:
            self.drop_worker()
            raise
        return facts
