"""What the converter reads of a transformers `config.json`."""

from pathlib import Path

from pydantic import Field

from engine.core.parsing.validation import Count, Flag, Name, Number, Section, TokenIds, Whole
from engine.sources.optimum import ModelKind

DECODER_TYPES = ("llama", "phi3", "qwen2", "qwen3")
VISION_TYPES = ("idefics3", "smolvlm")
_ROPE_TYPES = ("default", "linear", "llama3", "longrope")


class _Rope(Section):
    rope_type: Name = ""
    type: Name = "default"
    rope_theta: Number = 0
    partial_rotary_factor: Number = 0

    @property
    def kind(self) -> str:
        # The first Phi-3 configs called it su.
        return "longrope" if (kind := self.rope_type or self.type) == "su" else kind


class LinearRope(Section):
    factor: Number


class Llama3Rope(LinearRope):
    original_max_position_embeddings: Count
    low_freq_factor: Number
    high_freq_factor: Number


class LongRope(Section):
    original_max_position_embeddings: Count
    short_factor: list[Number]
    long_factor: list[Number]
    factor: Number = 0
    attention_factor: Number = 0


class CheckpointFeatures(Section):
    """Enough of a decoder's config to tell whether it can be converted."""

    model_type: Name = "llama"
    hidden_act: Name = "silu"
    quantization_config: object = None
    quantization: object = None
    use_sliding_window: Flag = False
    rope_parameters: _Rope = Field(default_factory=_Rope)
    rope_scaling: _Rope = Field(default_factory=_Rope)

    @property
    def rope(self) -> _Rope:
        """transformers 5 renamed the block, and moved the base into it."""
        return self.rope_scaling if self.rope_parameters.is_empty else self.rope_parameters

    @property
    def is_quantised(self) -> bool:
        return bool(self.quantization_config or self.quantization)

    def unsupported(self) -> str | None:
        obstacles = {
            f"the {self.model_type} architecture": self.model_type not in DECODER_TYPES,
            "weights that are quantised already": self.is_quantised,
            f"{self.rope.kind} rotary scaling": self.rope.kind not in _ROPE_TYPES,
            f"the {self.hidden_act} activation": self.hidden_act != "silu",
            "sliding-window attention": self.use_sliding_window,
        }
        return next((feature for feature, present in obstacles.items() if present), None)


class DecoderConfig(CheckpointFeatures):
    hidden_size: Count
    num_attention_heads: Count
    num_hidden_layers: Count
    vocab_size: Count
    max_position_embeddings: Count
    head_dim: Count = 0
    num_key_value_heads: Count = 0
    rms_norm_eps: Number = 1e-6
    rope_theta: Number = 10_000
    partial_rotary_factor: Number = 1
    original_max_position_embeddings: Count = 0
    sliding_window: Whole = 0
    bos_token_id: TokenIds = ()
    eos_token_id: TokenIds = ()


class _Tower(Section):
    hidden_size: Count
    image_size: Count
    patch_size: Count
    num_attention_heads: Count = 16
    layer_norm_eps: Number = 1e-6


class VisionConfig(Section):
    text_config: DecoderConfig
    vision_config: _Tower
    scale_factor: Count = 2


def read_features(folder: Path) -> CheckpointFeatures:
    """Of the decoder, in a vision model that can be converted."""
    kind = ModelKind.from_file(path := folder / "config.json")
    return (
        CheckpointFeatures.checked(kind.text_config, path)
        if kind.model_type in VISION_TYPES
        else CheckpointFeatures.from_file(path)
    )
