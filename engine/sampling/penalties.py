"""The logits processors that depend on the tokens so far, such as penalties. Each changes the logits in place."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from engine.core.options.params import GeneratorParams
from engine.core.options.values import BAN
from engine.core.tokens import Ids, Logits
from engine.sampling.history import History

# With dry_base at most 4, this limit keeps the penalty within float32.
_LONGEST_DRY_MATCH = 50


def constraint(logits: Logits, history: History, params: GeneratorParams) -> None:
    if history.allowed is not None:
        # Allowed tokens get a finite logit, so that one can be drawn even if the model rules them all out.
        logits[:] = np.where(history.allowed, np.maximum(logits, -1e30), -np.inf)


def logit_bias(logits: Logits, history: History, params: GeneratorParams) -> None:
    """Adds the logit biases. A multi-token text's bias goes to its last token, when the others directly precede it."""
    for (*before, last), amount in history.biases:
        if not before or history.ids[-len(before) :].tolist() == before:
            if amount <= BAN:
                _ban(logits, np.array([last]))
            else:
                logits[last] += amount


def min_length(logits: Logits, history: History, params: GeneratorParams) -> None:
    if len(history.ids) < params.min_length:
        _ban(logits, np.array(history.end_ids, dtype=np.int64))


def repetition_penalty(logits: Logits, history: History, params: GeneratorParams) -> None:
    if params.repetition_penalty != 1:
        seen = history.ids[history.ids >= 0]
        scores = logits[seen]
        logits[seen] = np.where(scores < 0, scores * params.repetition_penalty, scores / params.repetition_penalty)


def presence_and_frequency(logits: Logits, history: History, params: GeneratorParams) -> None:
    if params.presence_penalty or params.frequency_penalty:
        used, counts = np.unique(history.ids[history.prompt_length :], return_counts=True)
        logits[used] -= params.presence_penalty + params.frequency_penalty * counts


def dry(logits: Logits, history: History, params: GeneratorParams) -> None:
    if not params.dry_multiplier:
        return
    ids, longest = history.ids, dict[int, int]()
    # `positions` narrows to those whose preceding `length` tokens equal the last `length` tokens of the text.
    positions = (ids[:-1] == ids[-1:]).nonzero()[0] + 1
    for length in range(1, _LONGEST_DRY_MATCH + 1):
        if not len(positions) or (token_id := int(ids[-length])) < 0 or history.breaks_repeat(token_id):
            break
        if length >= params.dry_allowed_length:
            longest |= dict.fromkeys(ids[positions].tolist(), length)
        positions = positions[(positions > length) & (ids[positions - length - 1] == ids[-length - 1])]
    for token_id, length in longest.items():
        if token_id >= 0 and not history.breaks_repeat(token_id):
            logits[token_id] -= params.dry_multiplier * params.dry_base ** (length - params.dry_allowed_length)


def no_repeat_ngram_size(logits: Logits, history: History, params: GeneratorParams) -> None:
    size, ids = params.no_repeat_ngram_size, history.ids
    if 0 < size <= len(ids):
        runs = sliding_window_view(ids, size)
        same_start = (runs[:, :-1] == ids[len(ids) - size + 1 :]).all(axis=1)
        _ban(logits, runs[same_start, -1])


def _ban(logits: Logits, ids: Ids) -> None:
    """Sets the logits of `ids` to minus infinity, unless that would leave no token to draw."""
    ids = ids[(ids >= 0) & (ids < len(logits))]
    if len(ids):
        before = logits[ids]
        logits[ids] = -np.inf
        if logits.max() == -np.inf:
            logits[ids] = before
