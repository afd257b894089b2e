"""What the server keeps for each browser tab. Tabs share nothing but the model."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import uuid4

from engine import EngineError
from playground.state.backend import Backend
from playground.state.bench import Bench
from playground.state.chat import Chat
from playground.state.comparison import Comparison
from playground.state.settings import Settings
from playground.state.sweeping import Sweeping

_MAX_VISITS = 200


@dataclass
class Visit:
    settings: Settings
    chat: Chat
    bench: Bench
    comparison: Comparison
    sweeping: Sweeping
    token: str = field(default_factory=lambda: uuid4().hex)
    seen_at: float = 0.0
    chat_search: str = ""


class Visits:
    """By the id that a tab keeps in its session storage, so that a reload finds its chat and settings again."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._by_tab: dict[str, Visit] = {}
        self._lock = threading.Lock()
        self._left_behind: Sweeping | None = None

    def __getitem__(self, tab: str) -> Visit:
        with self._lock:
            if tab not in self._by_tab:
                if len(self._by_tab) >= _MAX_VISITS:
                    del self._by_tab[min(self._by_tab, key=self._worth)]
                self._by_tab[tab] = self._new_visit(tab)
            self._by_tab[tab].seen_at = time.monotonic()
            return self._by_tab[tab]

    def leave(self, tab: str) -> None:
        """Its replies stop. Its sweep goes on, for a tab that has none to show."""
        visit = self[tab]
        visit.bench.stop(wait=False)
        visit.comparison.stop()
        self._left_behind = visit.sweeping if visit.sweeping.run else self._left_behind

    def with_any_sweep(self, tab: str) -> Visit:
        visit = self[tab]
        if self._left_behind:
            visit.sweeping.take_over(self._left_behind)
        return visit

    def _new_visit(self, tab: str) -> Visit:
        backend = self._backend
        settings = Settings(backend.host, backend.preset)
        chat = Chat(backend, settings, tab)
        # A tab that stayed open through a restart gets its chat back. The list of chats reports a broken store.
        with suppress(EngineError):
            if key := backend.library.last_of(tab):
                chat.switch_to(backend.library.load(key))
        comparison, sweeping = Comparison(backend, settings.owner), Sweeping(backend.host, settings.owner)
        return Visit(settings, chat, Bench(backend, settings, chat), comparison, sweeping)

    def _worth(self, tab: str) -> tuple[bool, float]:
        visit = self._by_tab[tab]
        return bool(visit.chat.conversation.nodes), visit.seen_at
