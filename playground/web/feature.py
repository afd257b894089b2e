"""Defines Feature, with which each part of the web page registers its HTML renderers, button handlers and inputs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from playground.web.session import Session

# The field that holds the id of the selected tab.
TABS_FIELD = "tabs"
# A view's HTML. In a list each entry is one element, and only the entries that changed are sent.
Content = str | list[str]
Value = str | bool


def panel_field(tab: str) -> str:
    """Returns the field that says which of its panels a tab shows. A view may name one as its tab: "Config/Board"."""
    return f"{tab}-panel"


@dataclass(frozen=True)
class Action:
    """A button press in the browser. `name` selects the handler, and `subject` says what to act on, such as a chat.

    `text` is the content of the text box named by `takes`. `workaround` is the fix that the user chose for an error.
    """

    name: str
    subject: str = ""
    text: str = ""
    workaround: str = ""
    takes: str = ""

    def numbers(self) -> list[int]:
        return [int(word) for word in self.subject.split()]


@dataclass(frozen=True)
class View:
    """A part of the page that the server renders as HTML, into each element whose `data-view` is the view's name.

    It is rendered only while one of the page's `tabs` is selected, or always if it names none. That happens after each
    state change and about once a second, unless `key` returns what it did last time. A view that `is_live` is also
    rendered several times a second while any background task runs.
    """

    render: Callable[[Session], Content]
    tabs: tuple[str, ...] = ()
    is_live: bool = False
    key: Callable[[Session], object] | None = None


@dataclass(frozen=True)
class Handler:
    """The function that handles a button press. Its errors are shown in the page area named `place`.

    It runs under the lock on all browser tabs' state, unless it `is_slow`, and then it must take that lock itself.
    """

    run: Callable[[Session, Action], object]
    place: str
    is_slow: bool


T = TypeVar("T")
Render = TypeVar("Render", bound=Callable[[Session], Content])
Run = TypeVar("Run", bound=Callable[[Session, Action], object])
Edit = Callable[[Session, str, Value], object]
Watch = Callable[[Session], object]
Show = Callable[[Session], Mapping[str, Value]]


@dataclass
class Feature:
    """The HTML views, button handlers and input fields of one part of the page. `Feature.of` combines several parts.

    A field's value comes from a function in `shows`, or else from what the user typed, or else from `defaults`.
    """

    defaults: dict[str, Value] = field(default_factory=dict)
    views: dict[str, View] = field(default_factory=dict)
    handlers: dict[str, Handler] = field(default_factory=dict)
    edits: dict[str, Edit] = field(default_factory=dict)
    shows: list[Show] = field(default_factory=list)
    watches: list[tuple[str, Watch]] = field(default_factory=list)

    @classmethod
    def of(cls, features: Iterable["Feature"]) -> "Feature":
        whole = cls()
        for feature in features:
            _register(whole.defaults, feature.defaults)
            _register(whole.views, feature.views)
            _register(whole.handlers, feature.handlers)
            _register(whole.edits, feature.edits)
            whole.shows += feature.shows
            whole.watches += feature.watches
        return whole

    def view(
        self, name: str, *tabs: str, is_live: bool = False, key: Callable[[Session], object] | None = None
    ) -> Callable[[Render], Render]:
        def add(render: Render) -> Render:
            _register(self.views, {name: View(render, tabs, is_live, key)})
            return render

        return add

    def action(self, *names: str, place: str = "toast", is_slow: bool = False) -> Callable[[Run], Run]:
        def add(run: Run) -> Run:
            _register(self.handlers, dict.fromkeys(names, Handler(run, place, is_slow)))
            return run

        return add

    def edit(self, *fields: str) -> Callable[[Edit], Edit]:
        """Returns a decorator for a function that handles the user's edits to these inputs, instead of storing them."""

        def add(edit: Edit) -> Edit:
            _register(self.edits, dict.fromkeys(fields, edit))
            return edit

        return add

    def show(self, show: Show) -> Show:
        self.shows.append(show)
        return show

    def watch(self, tab: str) -> Callable[[Watch], Watch]:
        """Returns a decorator for a function to run before each full render of the page's `tab`, to start slow work."""

        def add(watch: Watch) -> Watch:
            self.watches.append((tab, watch))
            return watch

        return add

    def read(self, session: Session, name: str) -> str:
        return str(session.fields.get(name, self.defaults[name]))


def _register(registry: dict[str, T], entries: Mapping[str, T]) -> None:
    if taken := registry.keys() & entries.keys():
        raise ValueError(f"Registered twice on the page: {', '.join(sorted(taken))}. Give each its own name.")
    registry.update(entries)
