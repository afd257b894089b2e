"""How a feature tells the page what it shows and what it can be asked to do."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from playground.web.session import Session

# A list has one element in each entry, and only the entries that changed are sent.
Drawing = str | list[str]
Value = str | bool


@dataclass(frozen=True)
class Action:
    """A press of a button. `text` was taken out of a field, and `way` names a way round an earlier refusal."""

    name: str
    subject: str = ""
    text: str = ""
    way: str = ""
    takes: str = ""

    def numbers(self) -> list[int]:
        return [int(word) for word in self.subject.split()]


@dataclass(frozen=True)
class View:
    """It fills each element whose `data-view` is its name, while one of its `tabs`, or any if it has none, is shown.

    It is drawn after each change and about once a second, unless its `key` is as before. One that `is_live` is also
    drawn many times a second while anything runs.
    """

    draw: Callable[[Session], Drawing]
    tabs: tuple[str, ...] = ()
    is_live: bool = False
    key: Callable[[Session], object] | None = None


@dataclass(frozen=True)
class Handler:
    """Its refusals are shown in `place`. One that `is_slow` takes the sessions' lock itself, when it is ready."""

    run: Callable[[Session, Action], object]
    place: str
    is_slow: bool


Draw = TypeVar("Draw", bound=Callable[[Session], Drawing])
Run = TypeVar("Run", bound=Callable[[Session, Action], object])
Edit = Callable[[Session, str, Value], object]
Watch = Callable[[Session], object]
Show = Callable[[Session], Mapping[str, Value]]


@dataclass
class Feature:
    """A field shows its default, under what was typed there, under what one of `shows` gives for it."""

    defaults: Mapping[str, Value] = field(default_factory=dict)
    views: dict[str, View] = field(default_factory=dict)
    handlers: dict[str, Handler] = field(default_factory=dict)
    edits: dict[str, Edit] = field(default_factory=dict)
    shows: list[Show] = field(default_factory=list)
    watches: list[tuple[str, Watch]] = field(default_factory=list)

    @classmethod
    def of(cls, features: Iterable["Feature"]) -> "Feature":
        whole = cls()
        for feature in features:
            whole.defaults = {**whole.defaults, **feature.defaults}
            whole.views |= feature.views
            whole.handlers |= feature.handlers
            whole.edits |= feature.edits
            whole.shows += feature.shows
            whole.watches += feature.watches
        return whole

    def view(
        self, name: str, *tabs: str, is_live: bool = False, key: Callable[[Session], object] | None = None
    ) -> Callable[[Draw], Draw]:
        def add(draw: Draw) -> Draw:
            self.views[name] = View(draw, tabs, is_live, key)
            return draw

        return add

    def action(self, *names: str, place: str = "toast", is_slow: bool = False) -> Callable[[Run], Run]:
        def add(run: Run) -> Run:
            self.handlers |= dict.fromkeys(names, Handler(run, place, is_slow))
            return run

        return add

    def edit(self, *fields: str) -> Callable[[Edit], Edit]:
        """For fields that do more than keep what is typed."""

        def add(edit: Edit) -> Edit:
            self.edits |= dict.fromkeys(fields, edit)
            return edit

        return add

    def show(self, show: Show) -> Show:
        self.shows.append(show)
        return show

    def watch(self, tab: str) -> Callable[[Watch], Watch]:
        """For work that the views of a tab need begun. It is called after each change, while that tab is shown."""

        def add(watch: Watch) -> Watch:
            self.watches.append((tab, watch))
            return watch

        return add

    def read(self, session: Session, name: str) -> str:
        return str(session.fields.get(name, self.defaults[name]))
