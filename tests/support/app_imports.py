"""What the apps' fork server imports, in the app's own order."""

# ruff: noqa: F401
import importlib

import playground.commands.dispatch
import tests.support.forked
from playground.startup import import_gradio, uncollected

with uncollected():
    import_gradio()
    importlib.import_module("playground.server.app")
