"""Stages that depend on the sequence so far. Each changes the logits in place."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from engine.params import GeneratorParams

Logits = NDArray[np.float32]
Ids = NDArray[np.int64]


@dataclass(frozen=True)
class History:
    """Prompt and reply so far. Picture rows have negative ids, which no penalty may index with."""

    ids: Ids
    end_ids: tuple[int, ...] = ()


def min_length(logits: Logits, history: History, params: GeneratorParams) -> None:
    if len(history.ids) < params.min_length:
        _ban(logits, np.array(history.end_ids, dtype=np.int64))


def repetition_penalty(logits: Logits, history: History, params: GeneratorParams) -> None:
    if params.repetition_penalty != 1:
        seen = history.ids[history.ids >= 0]
        scores = logits[seen]
        logits[seen] = np.where(scores < 0, scores * params.repetition_penalty, scores / params.repetition_penalty)


def no_repeat_ngram_size(logits: Logits, history: History, params: GeneratorParams) -> None:
    size, ids = params.no_repeat_ngram_size, history.ids
    if 0 < size <= len(ids):
        runs = sliding_window_view(ids, size)
        same_start = (runs[:, :-1] == ids[len(ids) - size + 1 :]).all(axis=1)
        _ban(logits, runs[same_start, -1])


def _ban(logits: Logits, ids: Ids) -> None:
    """A ban that would leave no token at all is not applied."""
    ids = ids[(ids >= 0) & (ids < len(logits))]
    if len(ids):
        before = logits[ids]
        logits[ids] = -np.inf
        if logits.max() == -np.inf:
            logits[ids] = before
