"""The state of the board: its pins, the settings that a change is compared with, and each sample's two versions."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

from engine import EngineError, GeneratorParams, InputError
from engine.core.options.params import refuse_conflicts
from playground.background.tasks import Task
from playground.board.samples import Forecast, Sample, SampleKey, SampleWriter, is_random, seeded
from playground.config.bench import Bench
from playground.config.panels import BOARD, PANEL
from playground.settings.settings import KEPT, Settings
from playground.store.conversation import UserMessage
from playground.store.experiments import SavedExperiment
from playground.store.pins import Pin, read_pin, store_case_pin, store_pin, store_prompt_pin
from playground.store.tabs import PINS, TabFile
from playground.web.background_value import BackgroundValue
from playground.web.session import Session, SessionState

MAX_PINS = 8
SAMPLES, SAMPLE_COUNTS = "board-samples", ("4", "2", "8")
# How long a frame waits for the forecasts, so that they usually arrive in one piece with the slider's other effects.
_FORECAST_SECONDS = 0.1


@dataclass(frozen=True)
class SamplePair:
    """A sample with the kept settings and with the current ones. Either is None until it has been started."""

    before: Sample | None
    after: Sample | None
    forecast: Forecast | None

    @property
    def status(self) -> Literal["same", "changed", "unknown"]:
        before, after = self.before, self.after
        if before and after and before.result and after.result:
            endings = before.result.finish_reason, after.result.finish_reason
            return "same" if before.reply.text == after.reply.text and endings[0] == endings[1] else "changed"
        if self.forecast and self.forecast.changes is not None:
            return "changed" if self.forecast.changes else "same"
        return "unknown"

    @property
    def current(self) -> Sample | None:
        """The sample that the current settings give, if it has been started or is known to be the earlier one."""
        return self.after or (self.before if self.status == "same" else None)


class Board(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._settings = session[Settings]
        # The experiment and the case number of each message that "Open in Config" has put on the bench.
        self.opened_cases: WeakKeyDictionary[UserMessage, tuple[SavedExperiment, int]] = WeakKeyDictionary()
        self._pins: dict[TabFile, Pin] = {}
        self._writer: SampleWriter | None = None
        self._forecasting = BackgroundValue[None](self.host.runner)
        self._kept: tuple[object, GeneratorParams] | None = None
        self._keys: tuple[object, dict[Pin, list[tuple[SampleKey, SampleKey]]]] = None, {}
        self._unpinned: tuple[int, str] | None = None
        self._remembered: tuple[str, list[Any]] | None = None

    @property
    def files(self) -> list[TabFile]:
        return self.session.record.files.get(PINS, [])

    @property
    def room(self) -> int:
        return MAX_PINS - len(self.files)

    def read(self, files: list[TabFile]) -> list[Pin]:
        for file in files:
            if (pin := self._pins.get(file)) is None or (pin.saved and pin.saved.is_deleted):
                self._pins[file] = read_pin(file, self.backend.experiments)
        return [self._pins[file] for file in files]

    def pin(self, *files: TabFile) -> None:
        """Adds pins, unless they are there already, and shows the board."""
        pinned = list(dict.fromkeys([*self.files, *files]))
        if len(pinned) > MAX_PINS:
            raise InputError(f"The board holds at most {MAX_PINS} prompts. Unpin one, and try again.")
        if not self.files:
            self._settings.keep()
        self.session.record.files[PINS], self.session.fields[PANEL] = pinned, BOARD

    def unpin(self, place: str) -> None:
        """Removes a pin. Its file is deleted when the tab is saved, so its text is kept for `undo_unpin`."""
        with suppress(OSError, ValueError):
            self._unpinned, at = None, [file.place for file in self.files].index(place)
            self._unpinned = at, self.files[at].path.read_text(encoding="utf-8")
        self.session.record.files[PINS] = [file for file in self.files if file.place != place]

    def undo_unpin(self) -> None:
        if self._unpinned and self.room:
            at, file = self._unpinned[0], store_pin(self._unpinned[1])
            self.session.record.files[PINS] = list(dict.fromkeys([*self.files[:at], file, *self.files[at:]]))

    def store_shown(self) -> TabFile | None:
        """Stores the prompt of the reply on the bench as a pin. An experiment's case of one turn keeps its checks."""
        if not (turn := self.session[Bench].turn):
            return None
        saved, number = self.opened_cases.get(turn.parent, (None, 0))
        if saved and not saved.is_deleted and not saved.run.experiment.cases[number].follow_ups:
            return store_case_pin(saved, number)
        return store_prompt_pin(turn.messages(), turn.parent.is_framed)

    def remember(self) -> None:
        """Notes the kept and the current settings, so that `undo` can bring both back."""
        self._remembered = self.session.text(KEPT), self._settings.snapshot()

    def undo(self) -> None:
        if self._remembered:
            self.session.fields[KEPT], snapshot = self._remembered
            self._settings.restore(*snapshot)

    def revert(self) -> None:
        if KEPT in self.session.fields:
            self._settings.restore(*json.loads(self.session.text(KEPT)))

    @property
    def kept(self) -> GeneratorParams:
        """The settings that were last kept. If their preset is gone, the current ones take their place."""
        key = self.session.text(KEPT), self._settings.preset, self.host.model
        if self._kept is None or self._kept[0] != key:
            params = None
            with suppress(EngineError, ValueError):
                params = self._settings.params_of(*json.loads(key[0]))
            if params is None:
                self._settings.keep()
            self._kept = key, params or self._settings.params
        return self._kept[1]

    def current(self) -> GeneratorParams:
        """Returns the current settings. Raises InputError if no reply can be generated with them."""
        refuse_conflicts(params := self._settings.validated_params())
        return params

    @property
    def writer(self) -> SampleWriter | None:
        """The samples of the loaded model. Those of an earlier model, precision or provider are dropped."""
        model, writer = self.host.model, self._writer
        if writer and not (writer.model is model and writer.origin == model.origin):
            self.leave()
        if model and not self._writer:
            self._writer = SampleWriter(model, self.host.runner, self.session.owner)
        return self._writer

    def update(self) -> None:
        """Finds out which samples the current settings change, and has those generated."""
        if not (writer := self.writer):
            return
        pairs = [pair for pin_pairs in self._sample_keys().values() for pair in pin_pairs]
        writer.want(key for pair in pairs for key in pair)  # First, as it frees the cores of work that is now unwanted.
        befores = [(writer.samples.get(before), after.params) for before, after in pairs if before != after]
        if asked := [(sample, params) for sample, params in befores if sample and sample.result]:
            self._forecasting.get(asked, partial(_forecast, asked), _FORECAST_SECONDS)

    def pairs(self) -> dict[Pin, list[SamplePair]]:
        samples = writer.samples if (writer := self.writer) else {}

        def pair(before: SampleKey, after: SampleKey) -> SamplePair:
            earlier = samples.get(before)
            forecast = earlier.forecasts.get(after.params) if earlier else None
            return SamplePair(earlier, samples.get(after), Forecast(False, 0) if before == after else forecast)

        return {pin: [pair(*keys) for keys in pin_keys] for pin, pin_keys in self._sample_keys().items()}

    def leave(self) -> None:
        self._forecasting.cancel()
        if self._writer:
            self._writer.stop()
        self._writer, self._pins = None, {}

    def _sample_keys(self) -> dict[Pin, list[tuple[SampleKey, SampleKey]]]:
        """Returns the keys of each pin's samples, with the kept settings and with the current ones."""
        pins, before, after = self.read(self.files), self.kept, self._settings.params
        try:
            self.current()
        except InputError:  # The board says why, and shows the kept settings' samples meanwhile.
            after = before
        chosen = self.session.text(SAMPLES)
        count = int(chosen if chosen in SAMPLE_COUNTS else SAMPLE_COUNTS[0])
        if self._keys[0] != (inputs := (pins, before, after, count)):
            count = count if is_random(before) or is_random(after) else 1
            rows = list(zip(seeded(before, count), seeded(after, count), strict=True))
            keys = {pin: [(SampleKey(pin, one), SampleKey(pin, other)) for one, other in rows] for pin in pins}
            self._keys = inputs, {pin: [] if pin.problem else pairs for pin, pairs in keys.items()}
        return self._keys[1]


def _forecast(asked: list[tuple[Sample, GeneratorParams]], task: Task) -> None:
    for sample, params in asked:
        sample.forecast(params, partial(task.pause, 0))
