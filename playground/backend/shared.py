"""The Backend, which gathers the app's shared services in one object."""

from dataclasses import dataclass, field

from engine.bench.logit_cache import LogitCache
from engine.core.options.presets import Preset
from engine.core.storage import home
from playground.backend.call_log import CallLog
from playground.background.host import Host
from playground.store.chat_store import ChatStore
from playground.store.chats import Chats
from playground.store.experiments import ExperimentStore


@dataclass(frozen=True)
class Backend:
    """The services that all browser tabs and API clients share. `preset` is the preset that the server started with."""

    host: Host
    preset: Preset
    logit_cache: LogitCache = field(default_factory=LogitCache)
    experiments: ExperimentStore = field(default_factory=ExperimentStore)
    calls: CallLog = field(default_factory=CallLog)
    chats: Chats = field(default_factory=lambda: Chats(ChatStore(home() / "chats.sqlite3")))
