"""What the server keeps for each browser tab. Tabs share nothing but the model."""

import threading
import time
from dataclasses import dataclass, field
from uuid import uuid4

from engine.presets import Preset
from engine.worker.client import WorkerClient
from playground.chat import Chat
from playground.settings import Settings

_MAX_VISITS = 200


@dataclass
class Visit:
    settings: Settings
    chat: Chat
    token: str = field(default_factory=lambda: uuid4().hex)
    seen_at: float = 0.0
    follower: object = None


class Visits:
    """By the id that a tab keeps in its session storage, so that a reload finds its chat and settings again."""

    def __init__(self, client: WorkerClient, preset: Preset) -> None:
        self._client, self._preset = client, preset
        self._by_tab: dict[str, Visit] = {}
        self._lock = threading.Lock()

    def __getitem__(self, tab: str) -> Visit:
        with self._lock:
            if tab not in self._by_tab:
                if len(self._by_tab) >= _MAX_VISITS:
                    del self._by_tab[min(self._by_tab, key=self._worth)]
                settings = Settings(self._client, self._preset)
                self._by_tab[tab] = Visit(settings, Chat(self._client, settings))
            self._by_tab[tab].seen_at = time.monotonic()
            return self._by_tab[tab]

    def _worth(self, tab: str) -> tuple[bool, float]:
        visit = self._by_tab[tab]
        return bool(visit.chat.conversation.turns), visit.seen_at
