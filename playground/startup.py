"""What makes the start quick. This module imports nothing that takes time."""

import gc
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """For imports and set-up, whose objects all stay: the collector would only go through them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_gradio() -> None:
    """Without the type stubs that it writes for each component at every import, which take half of that time."""
    # Gradio and the Hub client read these when they are imported.
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if "gradio" not in sys.modules and (spec := importlib.util.find_spec("gradio")) and spec.loader:
        package = sys.modules["gradio"] = importlib.util.module_from_spec(spec)
        vars(importlib.import_module("gradio.component_meta"))["create_or_modify_pyi"] = lambda *component: None
        spec.loader.exec_module(package)
