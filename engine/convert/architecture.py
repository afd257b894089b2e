"""The shape of a Llama-like decoder, read from a transformers config."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.core.spelling import read_bool, read_float
from engine.sources.fields import Fields, read_count, read_name

DECODER_TYPES = ("llama", "qwen2", "qwen3")
_ROPE_TYPES = ("default", "linear", "llama3")


@dataclass(frozen=True)
class Architecture:
    layers: int
    hidden_size: int
    heads: int
    kv_heads: int
    head_size: int
    vocab_size: int
    context_length: int
    norm_epsilon: float
    rotary_frequencies: NDArray[np.float32]


def unsupported_feature(config: Fields) -> str | None:
    """What keeps this decoder from being converted, if anything."""
    model_type = config.require("model_type", read_name)
    activation = config.get("hidden_act", read_name) or "silu"
    obstacles = {
        f"the {model_type} architecture": model_type not in DECODER_TYPES,
        "weights that are quantised already": config.raw("quantization_config") or config.raw("quantization"),
        f"{_rope_type(config)} rotary scaling": _rope_type(config) not in _ROPE_TYPES,
        f"the {activation} activation": activation != "silu",
        "sliding-window attention": config.get("use_sliding_window", read_bool),
    }
    return next((feature for feature, present in obstacles.items() if present), None)


def read_architecture(config: Fields) -> Architecture:
    hidden_size = config.require("hidden_size", read_count)
    heads = config.require("num_attention_heads", read_count)
    head_size = config.get("head_dim", read_count) or hidden_size // heads
    return Architecture(
        layers=config.require("num_hidden_layers", read_count),
        hidden_size=hidden_size,
        heads=heads,
        kv_heads=config.get("num_key_value_heads", read_count) or heads,
        head_size=head_size,
        vocab_size=config.require("vocab_size", read_count),
        context_length=config.require("max_position_embeddings", read_count),
        norm_epsilon=config.get("rms_norm_eps", read_float) or 1e-6,
        rotary_frequencies=_rotary_frequencies(config, head_size),
    )


def _rope(config: Fields) -> Fields:
    """transformers 5 renamed the block, and moved the base into it."""
    return config.block("rope_parameters" if config.raw("rope_parameters") else "rope_scaling")


def _rope_type(config: Fields) -> str:
    return _rope(config).get("rope_type", read_name) or _rope(config).get("type", read_name) or "default"


def _rotary_frequencies(config: Fields, head_size: int) -> NDArray[np.float32]:
    rope = _rope(config)
    base = rope.get("rope_theta", read_float) or config.get("rope_theta", read_float) or 10_000
    frequencies = base ** -(np.arange(0, head_size, 2) / head_size)
    if _rope_type(config) == "linear":
        frequencies /= rope.require("factor", read_float)
    elif _rope_type(config) == "llama3":
        # Slow waves are stretched by the whole factor and fast ones not at all, with a ramp between.
        turns = frequencies * rope.require("original_max_position_embeddings", read_count) / (2 * np.pi)
        slow, fast = rope.require("low_freq_factor", read_float), rope.require("high_freq_factor", read_float)
        kept = np.clip((turns - slow) / (fast - slow), 0, 1)
        frequencies *= kept + (1 - kept) / rope.require("factor", read_float)
    return np.asarray(frequencies, dtype=np.float32)
