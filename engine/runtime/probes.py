"""Short runs on a fixed text that check whether a graph computes correctly on its device."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from engine.core.errors import CaptureError, DeviceError
from engine.core.requests.events import Progress, Report
from engine.core.tokens import Ids, Logits
from engine.sampling.divergence import mean_kl
from engine.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from engine.runtime.runner import Runner

# The next word is uncertain and depends on the whole text. If one word were certain, even large errors would not show.
PROBE_TEXT = (
    "Three things were left on the table that night: a brass key, a map of the northern coast, and a letter that "
    "nobody had opened. At dawn the keeper came down and took the"
)
# Enough tokens that GPUs use their kernels for long steps.
PROBE_TOKENS = 48
_STEPS_AFTER_PROMPT = 2
# The KL divergence of a correct float16 build is under 0.01. That of a build that loses its cache is far above 1.
_MAX_LOW_PRECISION_KL = 0.1
_MAX_FLOAT32_KL = 1e-4


def probe_ids(runner: Runner, tokenizer: Tokenizer) -> Ids:
    count = min(PROBE_TOKENS, runner.abilities.longest_step, runner.abilities.context_length - 1)
    return np.array(tokenizer.encode_prompt(PROBE_TEXT)[:count], np.int64)


def self_check(runner: Runner, ids: Ids, report: Report) -> None:
    """Raises DeviceError unless the GPU predicts the same for `ids` token by token as it does in one step.

    Token-by-token decoding is tested from an empty cache, and again after each of two prefills.
    """
    # Single steps come first: DirectML keeps the kernels of the first shapes that it sees, and no others.
    report(Progress(phase="compiling"))
    with _scratch_slots(runner, 1) as [slot]:
        stepwise = _step_through(runner, slot, ids)
    report(Progress(phase="checking"))
    divergences = []
    # The first prompt is a different text, so that neither prompt can pass thanks to stale contents of the cache.
    for text in (ids[len(ids) // 3 :], ids):
        with _scratch_slots(runner, 1) as [slot]:
            at_once = runner.prefill(slot, text, all_logits=True)[-1:]
            if runner.abilities.can_cut and len(text) > _STEPS_AFTER_PROMPT:
                runner.cache.cut(slot, len(text) - _STEPS_AFTER_PROMPT)
                divergences.append(mean_kl(at_once, _step_through(runner, slot, text[-_STEPS_AFTER_PROMPT:])))
    divergence = max([*divergences, mean_kl(at_once, stepwise)])
    if divergence > _max_kl(runner):
        error_class = CaptureError if runner.plan.captures else DeviceError
        raise error_class(
            "The provider failed the self-check: it predicts differently when it reads a text token by token and "
            f"all at once (KL divergence {divergence:.2g})."
        )
    runner.facts["Self-check"] = f"passed (KL {divergence:.1e})"


def can_batch_unequal_rows(runner: Runner, ids: Ids) -> bool:
    """Tests whether sequences of unequal length get the same logits batched as alone (on the CPU, bit for bit)."""
    gpu_has_failed = runner.plan.safe_mode and runner.provider.is_gpu
    if gpu_has_failed or not runner.abilities.takes_padding or len(ids) < 8:
        return False
    return _is_same_in_a_batch(runner, ids, (3, 7, 5))


def can_batch_equal_rows(runner: Runner, ids: Ids) -> bool:
    """Tests whether the CPU gives sequences of one length the same logits batched as alone. A GPU need not.

    With AVX2, the kernel for 4-bit weights rounds a single row differently from several.
    """
    return runner.provider.is_gpu or len(ids) < 4 or _is_same_in_a_batch(runner, ids, (3, 3, 3))


def _is_same_in_a_batch(runner: Runner, ids: Ids, lengths: tuple[int, int, int]) -> bool:
    """Tries three sequences, since the kernel for 8-bit weights in blocks of 128 gives other logits in odd batches."""
    with _scratch_slots(runner, 3) as slots:
        tokens, alone = {}, []
        for slot, length in zip(slots, lengths, strict=True):
            runner.prefill(slot, ids[:length])
            runner.cache.keep(slot, [length])
            tokens[slot] = int(ids[length])
            alone.append(runner.decode({slot: tokens[slot]})[slot])
            runner.cache.cut(slot, length)
        batch = runner.decode(tokens)
    together = np.array([batch[slot] for slot in slots])
    if runner.provider.is_gpu:
        return mean_kl(np.array(alone), together) <= _max_kl(runner)
    return np.array_equal(alone, together)


def _step_through(runner: Runner, slot: object, ids: Ids) -> Logits:
    """Runs `ids` through the model one token at a time in the KV cache `slot`, and returns the last token's logits."""
    return [runner.prefill(slot, ids[at : at + 1]) for at in range(len(ids))][-1]


def _max_kl(runner: Runner) -> float:
    graph = runner.plan.decoder.graph
    return _MAX_LOW_PRECISION_KL if graph.is_half or graph.rounds_activations else _MAX_FLOAT32_KL


@contextmanager
def _scratch_slots(runner: Runner, count: int) -> Iterator[list[object]]:
    slots = [object() for _ in range(count)]
    try:
        yield slots
    finally:
        for slot in slots:
            runner.cache.cut(slot, 0)
