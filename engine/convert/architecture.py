"""Reads the dimensions of a Llama-like decoder from a transformers config, and fills in those that it omits."""

from dataclasses import dataclass

from engine.convert.config import DecoderConfig
from engine.convert.rotary import Rotary, read_rotary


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
    rotary: Rotary
    window: int | None  # The sliding attention window, in tokens.


def read_architecture(config: DecoderConfig) -> Architecture:
    head_size = config.head_dim or config.hidden_size // config.num_attention_heads
    # Qwen's configs also set sliding_window, but those models do not use it.
    has_window = config.model_type == "phi3" and 0 < config.sliding_window < config.max_position_embeddings
    return Architecture(
        layers=config.num_hidden_layers,
        hidden_size=config.hidden_size,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads or config.num_attention_heads,
        head_size=head_size,
        vocab_size=config.vocab_size,
        context_length=config.max_position_embeddings,
        norm_epsilon=config.rms_norm_eps,
        rotary=read_rotary(config, head_size),
        window=config.sliding_window if has_window else None,
    )
