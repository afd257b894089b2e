"""The parts of the page that change by themselves: the status line, and whatever the model is writing.

They go round Gradio, whose every update costs the browser enough to halve the model's speed on two cores. Gradio
draws a view with a `views.parts.slot` in it, and live.js asks for the slot's content until there is none. Then it
fires the action `settled:NAME`, on which Gradio draws the finished view.
"""

from collections.abc import Callable, Sequence

from playground.host import Host
from playground.state.visits import Visit

Draw = Callable[[Visit], str | None]


class LiveViews:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._by_name: dict[str, Draw] = {}

    def add(self, name: str, draw: Draw) -> None:
        """`draw` gives None once the view has settled."""
        self._by_name[name] = draw

    def answer(self, visit: Visit, names: Sequence[str]) -> dict[str, object]:
        host, model = self._host, self._host.model
        # The same model in a new process is no news, and must not reset a form.
        loaded = f"{id(model)} {model.plan.mode}" if model else ""
        return {
            "epoch": f"{visit.token} {loaded} {id(host.opening)} {host.is_opening}",
            "slots": {name: self._by_name[name](visit) for name in names if name in self._by_name},
        }
