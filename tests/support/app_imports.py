"""What the apps' fork server imports, in the app's own order."""

# ruff: noqa: F401
import importlib

import playground.commands.dispatch
import tests.support.forked
from engine.worker.spawn import paused_gc

with paused_gc():
    importlib.import_module("playground.server.app")
