"""Mean KL divergence from the float32 conversion, over the fixed 512-token passage."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.common import converted, passage_ids
from engine.events import ignore_progress
from engine.folders.catalogue import SMALL_MODELS
from engine.loading import load_generator, prepare_model
from engine.request import Interrupt, LoadOptions
from engine.search.divergence import mean_kl


def passage_logits(folder: Path) -> NDArray[np.float32]:
    options = LoadOptions(str(folder), "cpu")
    network = load_generator(prepare_model(options, ignore_progress), Interrupt(), ignore_progress).network
    return np.concatenate([network.step(np.array([[token]])) for token in passage_ids(folder)])


def run() -> None:
    for repo in (item.repo for item in SMALL_MODELS):
        exact = passage_logits(converted(repo, "fp32"))
        scores = {
            precision: mean_kl(exact, passage_logits(converted(repo, precision))) for precision in ("int8", "int4")
        }
        print(f"{repo}: " + ", ".join(f"{precision} {score:.4f}" for precision, score in scores.items()), flush=True)
