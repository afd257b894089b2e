"""What to try after a failure, and how a reply goes on from where it broke off."""

from collections.abc import Callable
from dataclasses import replace

from engine.core.errors import CacheFullError, DeviceError
from engine.core.events import Delta, Finished, Started
from engine.core.recording import AnyEvent, TokenScore
from engine.core.request import PROVIDER_TITLES, Plan, Request

_GENTLE_CACHE_TOKENS = 1024


class Ladder:
    """For one load or request. Each rung is taken at most once, and the cache only ever doubles, so it ends."""

    def __init__(self) -> None:
        self._retried_cpu = False

    def next_plan(self, plan: Plan, error: DeviceError | CacheFullError) -> tuple[Plan, str]:
        """The plan to try, and the words for the user. Raises when there is none left."""
        if isinstance(error, CacheFullError):
            return replace(plan, needed_tokens=error.needed_tokens), f"{error} Restarting with a larger one."
        title = PROVIDER_TITLES[plan.provider]
        if plan.provider == "cpu":
            if self._retried_cpu:
                raise DeviceError(f"{error} A new process failed too. Try a shorter prompt or another model.")
            self._retried_cpu = True
            return replace(plan, gentle=True), f"{error} Carrying on in a new process, in smaller steps."
        if error.worth_retrying and not plan.gentle:
            gentle = replace(plan, gentle=True, wanted_tokens=_GENTLE_CACHE_TOKENS)
            return gentle, f"{error} Carrying on with {title} in a new process, with gentler settings."
        if not plan.options.fallback:
            raise DeviceError(f"{error} The fallback to the CPU is off. Update the GPU's driver, or choose cpu.")
        return replace(plan, provider="cpu", gentle=False, needed_tokens=0), f"{error} Carrying on with the CPU."


class Relay:
    """Passes on a request's events so that they read as one reply, however many workers it takes."""

    def __init__(self, request: Request, emit: Callable[[AnyEvent], None]) -> None:
        self._request = request
        self._emit = emit
        self._started: Started | None = None
        self._start: tuple[int, ...] | None = None
        self._drawn: list[int] = []
        self._finished_rows: set[int] = set()
        self._open_rows: set[int] = set()
        self._repeats_start = False

    def __call__(self, event: AnyEvent) -> None:
        if isinstance(event, Started):
            if self._started:
                return
            self._started = event
        elif isinstance(event, Delta | Finished | TokenScore) and event.row in self._finished_rows:
            return
        elif isinstance(event, Finished):
            self._finished_rows.add(event.row)
        elif isinstance(event, Delta):
            self._open_rows.add(event.row)
            if not event.replace:
                self._drawn += event.token_ids
            elif self._repeats_start:
                return
            else:
                self._start = event.token_ids
        self._emit(event)

    def remainder(self, on_gpu: bool) -> Request:
        """The request for what is still to come. One reply goes on from its tokens; several, or beams, start again."""
        request, started = self._request, self._started
        if started is None:
            return request
        rows = tuple(row if row.random_seed >= 0 else row.replace(random_seed=started.seed) for row in request.rows)
        if len(rows) * started.params.num_samples * started.params.num_beams > 1 or request.rescore:
            for row in sorted(self._open_rows - self._finished_rows):
                self._emit(Delta(row=row, text="", token_ids=(), replace=True))
            return replace(request, rows=rows)
        self._repeats_start = self._start is not None or bool(self._drawn)
        start = (*(self._start or ()), *self._drawn) if self._repeats_start else request.reply_start
        drawn = request.already_drawn + len(self._drawn)
        # After a GPU, the same tokens cannot be promised anyway, so the quick way of reading them will do.
        return replace(request, rows=rows, reply_start=start, already_drawn=drawn, skim_start=on_gpu)
