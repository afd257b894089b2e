"""The Backend, which gathers the app's shared services in one object."""

from engine.bench.logit_cache import LogitCache
from engine.core.options.presets import Preset, reloaded
from engine.core.storage import home
from playground.backend.bundle_shelf import BundleShelf
from playground.backend.call_log import CallLog
from playground.background.host import Host
from playground.store.chat_store import ChatStore
from playground.store.chats import Chats
from playground.store.experiments import ExperimentStore
from playground.store.saver import Saver
from playground.store.schema import CHATS_FILE


class Backend:
    """The services that all browser tabs and API clients share."""

    def __init__(self, host: Host, startup_preset: Preset) -> None:
        self.host, self.startup_preset = host, startup_preset
        self.logit_cache, self.calls, self.saver = LogitCache(), CallLog(), Saver()
        self.experiments = ExperimentStore(self.saver)
        self.bundles = BundleShelf(host.runner)
        self.chats = Chats(ChatStore(home() / CHATS_FILE), self.saver)

    @property
    def preset(self) -> Preset:
        """The preset that the server started with, as its file is now. Raises InputError if that has become invalid."""
        self.startup_preset = reloaded(self.startup_preset)
        return self.startup_preset
