"""One browser tab's sweep, on a thread of its own."""

import threading

from engine import EngineError, InputError
from engine.tuning.sweep import Sweep
from engine.tuning.sweep_run import Pace, SweepRun, estimate_seconds, measure_pace
from engine.worker.client import WorkerClient
from engine.worker.origin import Origin


class Sweeping:
    """`picked` is the index of the cell whose replies are on show."""

    def __init__(self, client: WorkerClient) -> None:
        self.run: SweepRun | None = None
        self.score = "loop_rate"
        self.picked: int | None = None
        self.error = ""
        self._client = client
        self._thread: threading.Thread | None = None
        self._pace: tuple[Origin, Pace] | None = None

    @property
    def running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def estimate(self, sweep: Sweep) -> float:
        """The first one for a model times a few tokens on it."""
        if (model := self._client.model) is None:
            raise InputError("No model is loaded. Open one first.")
        if self._pace is None or self._pace[0] != model.origin:
            self._pace = (model.origin, measure_pace(self._client))
        return estimate_seconds(sweep, self._pace[1])

    def start(self, sweep: Sweep) -> None:
        if self.running or self._client.model is None:
            raise InputError(
                "A sweep is running. Cancel it first." if self.running else "No model is loaded. Open one first."
            )
        self.run, self.picked, self.error = SweepRun(self._client, sweep), None, ""
        self.score = "check" if sweep.check else "loop_rate" if self.score == "check" else self.score
        self._thread = threading.Thread(target=self._run, args=(self.run,), daemon=True, name="sweep")
        self._thread.start()

    def cancel(self) -> None:
        if self.run:
            self.run.cancel()

    def _run(self, run: SweepRun) -> None:
        try:
            run.run()
        except EngineError as error:
            self.error = str(error)
