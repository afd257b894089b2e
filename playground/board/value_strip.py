"""The strip: the replies at a few values of one slider, side by side. A click on a value takes it."""

from contextlib import suppress
from dataclasses import dataclass

from engine import EngineError, GeneratorParams, InputError
from engine.bench.spread import finer, has_strip, spread
from engine.core.options.params import conflict_in, fixes_for
from engine.core.options.table import OPTIONS
from playground.board.board import Board
from playground.board.figures import MEANINGS, figures
from playground.board.samples import Sample, SampleKey, is_random, seeded
from playground.board.views import store_example, store_typed
from playground.config.bench import Bench
from playground.config.panels import BOARD, IN_STRIP, PANEL, STRIP, shown_panel
from playground.config.reply_views import EXAMPLES
from playground.config.tab import PLACE, PROMPT
from playground.settings.box_text import describe_fixes
from playground.settings.sections import sections
from playground.settings.settings import Settings
from playground.store.pins import Pin
from playground.web.feature import Action, Feature, Value
from playground.web.session import Session, SessionState
from playground.web.templates import macros, parts

_OPTION, _PINS = "strip-option", "strip-pins"
_DEFAULT_OPTION = "temperature"
_SEEDS_FOR_ONE_PIN, _SEEDS_FOR_SEVERAL = 4, 2
feature = Feature()
_html = macros("board/value_strip.html")


@dataclass(frozen=True)
class ValueColumn:
    """One value of the option. It has the settings for each seed, or else the `conflict` that rules the value out."""

    value: float
    rows: list[GeneratorParams]
    conflict: str


class ValueStrip(SessionState):
    """The strip's option and its values. The values stay as they are when one is taken, or another option changes."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._settings, self._board = session[Settings], session[Board]
        self._values: tuple[str, list[float]] = "", []
        self._columns: tuple[object, list[ValueColumn]] = None, []

    @property
    def names(self) -> list[str]:
        listed = (name for names in sections().values() for name in names)
        return [name for name in listed if has_strip(name) and not self._settings.is_disabled(name)]

    @property
    def name(self) -> str:
        return name if (name := self.session.text(_OPTION)) in self.names else _DEFAULT_OPTION

    @property
    def current(self) -> float:
        value: float = self._settings.params.values[self.name]
        return value

    @property
    def values(self) -> list[float]:
        if self._values[0] != self.name:
            self.show(self.name)
        return self._values[1]

    @property
    def pins(self) -> list[Pin]:
        return self._board.read(self.session.record.files.get(_PINS, []))

    def show(self, name: str) -> None:
        self.session.fields[_OPTION] = name
        self._values = self.name, spread(OPTIONS[self.name], self.current)

    def finer_values(self) -> list[float]:
        """Returns the values that `zoom_in` would show, or none if they would all be old ones."""
        values = finer(OPTIONS[self.name], self.values, self.current)
        return values if set(values) - set(self.values) else []

    def zoom_in(self) -> None:
        self._values = self.name, self.finer_values() or self.values

    def ineffective(self) -> GeneratorParams | None:
        """Returns the settings of one column if other options keep all values but the default from having an effect."""
        option, params = OPTIONS[self.name], self._settings.params
        varied = [params.replace(**{option.name: value}) for value in self.values if value != option.default]
        return varied[-1] if varied and all(option.inert(one) for one in varied) else None

    def columns(self) -> list[ValueColumn]:
        """Raises InputError if an option's box has invalid text."""
        params, name, pins = self._settings.validated_params(), self.name, len(self.pins)
        if self._columns[0] != (inputs := (params, name, self.values, pins)):
            varied = {} if self.ineffective() else {value: params.replace(**{name: value}) for value in self.values}
            seeds = _SEEDS_FOR_ONE_PIN if pins == 1 else _SEEDS_FOR_SEVERAL
            seeds = seeds if any(map(is_random, varied.values())) else 1
            columns = [ValueColumn(value, seeded(one, seeds), conflict_in(one)) for value, one in varied.items()]
            self._columns = inputs, columns
        return self._columns[1]

    def rows(self) -> dict[Pin, list[list[SampleKey | None]]]:
        """Returns, for each pin and seed, the key of the sample in each column. A column with a conflict has none."""
        columns = self.columns()
        seeds = range(len(columns[0].rows) if columns else 0)
        return {
            pin: [[None if one.conflict else SampleKey(pin, one.rows[seed]) for one in columns] for seed in seeds]
            for pin in self.pins
            if not pin.problem
        }


@feature.watch(IN_STRIP)
def _update(session: Session) -> None:
    board, files = session[Board], session.record.files
    with suppress(EngineError):  # The view reports invalid settings, and the page reports a disk that is full.
        if not files.get(_PINS):
            files[_PINS] = list(board.files) or list(filter(None, [board.store_shown()]))
        if writer := board.writer:
            writer.want(key for rows in session[ValueStrip].rows().values() for row in rows for key in row if key)


@feature.view("value-strip", IN_STRIP)
def _frame(session: Session) -> str:
    strip, board = session[ValueStrip], session[Board]
    if not (pins := strip.pins):
        return str(_html.empty(strip.name, EXAMPLES))
    offers_board = bool(board.files) and board.files != [pin.file for pin in pins]
    is_whole = strip.values == spread(OPTIONS[strip.name], strip.current)
    head = str(_html.head(strip.names, bool(strip.finer_values()), is_whole, offers_board))
    if params := strip.ineffective():
        fix = describe_fixes(fixes) if (fixes := fixes_for(params, strip.name)) else ""
        return head + str(_html.ineffective(strip.name, params.why_inert(strip.name), fix))
    try:
        columns = strip.columns()
    except InputError as error:
        return head + str(parts.notice(str(error), "warning"))
    return head + str(_html.frame(strip.name, columns, strip.current, [pin.problem for pin in pins]))


def _sample_rows(session: Session) -> dict[Pin, list[list[Sample | None]]]:
    samples = writer.samples if (writer := session[Board].writer) else {}
    with suppress(InputError):
        rows = session[ValueStrip].rows()
        return {pin: [[key and samples.get(key) for key in row] for row in own] for pin, own in rows.items()}
    return {}


@feature.view("value-replies", IN_STRIP, is_live=True)
def _replies(session: Session) -> list[str]:
    strip, entries = session[ValueStrip], []
    for pin, rows in _sample_rows(session).items():
        entries.append(_html.pin(pin, len(rows)))
        columns, current = strip.columns(), strip.current
        for row in rows:
            entries += [_html.cell(one, sample, one.value == current) for one, sample in zip(columns, row, strict=True)]
    return entries


@feature.view("value-plot", IN_STRIP, is_live=True)
def _plot(session: Session) -> str:
    if not (rows := [row for own in _sample_rows(session).values() for row in own]):
        return ""
    strip = session[ValueStrip]
    return str(_html.plot(strip.name, strip.values, [figures(column) for column in zip(*rows, strict=True)], MEANINGS))


@feature.show
def _shown_option(session: Session) -> dict[str, Value]:
    return {_OPTION: session[ValueStrip].name}


@feature.edit(_OPTION)
def _choose_option(session: Session, field: str, name: Value) -> None:
    session[ValueStrip].show(str(name))


@feature.action("show-strip", place=PLACE)
def _show_strip(session: Session, action: Action) -> None:
    """Shows an option's strip for the prompts that are in view: the board's, the shown reply's, or the typed one."""
    board, files, panel = session[Board], session.record.files, shown_panel(session)
    if panel == BOARD and board.files:
        files[_PINS] = list(board.files)
    elif panel != STRIP and (shown := board.store_shown()):
        files[_PINS] = [shown]
    elif panel != STRIP and session.text(PROMPT).strip():
        files[_PINS] = [store_typed(session, session.text(PROMPT))]
    _open_strip(session, action.subject)


@feature.action("compare-penalties")
def _compare_penalties(session: Session, action: Action) -> None:
    """Shows the strip of repetition_penalty for the prompt of a chat reply that loops."""
    bench = session[Bench]
    bench.show_version(bench.find(action.numbers()[0]))
    session.record.files[_PINS] = list(filter(None, [session[Board].store_shown()]))
    session.effects.append(("tab", "Config"))
    _open_strip(session, "repetition_penalty")


def _open_strip(session: Session, name: str) -> None:
    session[ValueStrip].show(name)
    session.fields[PANEL] = STRIP
    session.effects.append(("reveal", ".pg-values-head"))


@feature.action("strip-typed", "strip-example", "strip-board", place=PLACE)
def _choose_prompts(session: Session, action: Action) -> None:
    if action.name == "strip-board":
        session.record.files[_PINS] = list(session[Board].files)
    elif action.name == "strip-example":
        session.record.files[_PINS] = [store_example(action.subject)]
    else:
        session.record.files[_PINS] = [store_typed(session, session.text(PROMPT))]


@feature.action("strip-finer", "strip-whole")
def _zoom(session: Session, action: Action) -> None:
    strip = session[ValueStrip]
    strip.zoom_in() if action.name == "strip-finer" else strip.show(strip.name)


@feature.action("take-value")
def _take_value(session: Session, action: Action) -> None:
    session[Settings].set(session[ValueStrip].name, action.subject)


@feature.action("fix-strip")
def _give_effect(session: Session, action: Action) -> None:
    strip = session[ValueStrip]
    for name, value in (fixes_for(params, strip.name) if (params := strip.ineffective()) else {}).items():
        session[Settings].set(name, value)
