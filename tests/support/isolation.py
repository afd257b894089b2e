"""A pytest plug-in that hides the user's caches, data, tokens and passwords from every test and child process.

pyproject.toml loads it before any conftest.py, because huggingface_hub reads its variables once, when it is imported.
"""

import os
import tempfile
from pathlib import Path

import pytest

from run import TOOLS

_HIDDEN_PREFIXES = (
    *("ONNX_PLAYGROUND_", "XDG_", "GRADIO_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_"),
    *("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_"),
)
# These say where the tests' own tools are, and how this machine reaches the Hub and its display.
_KEPT = {
    *("ONNX_PLAYGROUND_TOOLS", "XDG_RUNTIME_DIR"),
    *("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"),
}


def user_variables(folder):
    """The environment variables that make `folder` the user's home folder, on every system."""
    app_data = {"APPDATA": folder / "AppData/Roaming", "LOCALAPPDATA": folder / "AppData/Local"}
    return {name: str(path) for name, path in {"HOME": folder, "USERPROFILE": folder, **app_data}.items()}


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    """Gives the whole run an empty home folder. The `user` and `home` fixtures then give each test its own."""
    folder = tempfile.TemporaryDirectory(prefix="onnx-playground-user-", ignore_cleanup_errors=True)
    early_config.add_cleanup(folder.cleanup)
    for name in [name for name in os.environ if name.startswith(_HIDDEN_PREFIXES) and name not in _KEPT]:
        del os.environ[name]
    os.environ.update(user_variables(Path(folder.name)), ONNX_PLAYGROUND_HOME=str(Path(folder.name, "data")))
    # Software Vulkan would otherwise compile its shaders again for each new home folder.
    os.environ["MESA_SHADER_CACHE_DIR"] = str(TOOLS / "shaders")
    # After each product of matrices, numpy's idle threads would spin on the cores that the other test processes need.
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
