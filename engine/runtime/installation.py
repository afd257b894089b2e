"""Checks that onnxruntime can be imported, and tells the user how to repair it if not."""

import importlib
import sys

from engine.core.errors import EngineError
from engine.core.requests.origin import versions


def repair_advice() -> str:
    reinstall = "delete the app's .venv folder and start again, or uninstall every onnxruntime package and install one."
    if sys.platform != "win32":
        return f"To repair onnxruntime, {reinstall}"
    return (
        "onnxruntime needs the latest Microsoft Visual C++ Redistributable: install it from "
        f"https://aka.ms/vs/17/release/vc_redist.x64.exe. If that does not help, {reinstall}"
    )


def is_installed(vendor: str) -> bool:
    """Returns whether a package of this vendor's provider is installed, without loading onnxruntime."""
    return bool(versions(f"onnxruntime-{vendor}", f"onnxruntime-ep-{vendor}"))


def require_runtime() -> None:
    try:
        importlib.import_module("onnxruntime")
    except (ImportError, OSError) as error:
        raise EngineError(f"onnxruntime cannot be loaded ({str(error).strip('. ')}). {repair_advice()}") from None
