"""Measures the KL divergence between two models' predictions."""

import numpy as np

from engine.core.tokens import Logits


def mean_kl(reference: Logits, other: Logits) -> float:
    """Returns KL(reference || other) in nats, averaged over positions. Both are logits as [positions, vocab]."""
    log_p, log_q = (rows - np.logaddexp.reduce(rows, axis=1, keepdims=True, dtype=float) for rows in (reference, other))
    return float((np.exp(log_p) * (log_p - log_q)).sum(axis=1).mean())
