"""The real small models. Downloads are kept between runs; conversions are always made anew."""

import os
import shutil

import pytest

from engine import EngineError
from engine.core.requests.events import ignore_progress
from engine.sources.locate import find_model
from engine.sources.variants import SIDE_FILES
from run import TOOLS

SMOL_135M = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_1_7B = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_REAL_HUB = os.environ.get("HF_ENDPOINT", "https://huggingface.co")


def download(repo):
    """The Source of a repo whose files are all there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_PLAYGROUND_HOME", str(TOOLS / "downloads"))
        patch.setenv("HF_ENDPOINT", _REAL_HUB)
        try:
            found = find_model(repo, "cpu")
            found.source.fetch(found.existing_files(*SIDE_FILES, "model.safetensors"), ignore_progress)
        except EngineError as error:
            pytest.skip(f"the download was refused: {error}")
    return found.source


def place_download(repo, home):
    """Makes a data folder look as if it had downloaded the repo."""
    store = download(repo).store
    shutil.copytree(store, home / "models" / store.name, copy_function=_link_or_copy, dirs_exist_ok=True)


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:
        shutil.copy2(source, target)
