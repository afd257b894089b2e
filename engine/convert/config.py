"""The parts of a transformers `config.json` that the converter reads."""

from pathlib import Path

from pydantic import Field

from engine.core.parsing.validation import Count, Flag, Integer, Name, Number, Section, TokenIds
from engine.sources.optimum import ModelKind

DECODER_TYPES = ("llama", "phi3", "qwen2", "qwen3")
VISION_TYPES = ("idefics3", "smolvlm")
_ROPE_TYPES = ("default", "linear", "llama3", "longrope")


class _RopeConfig(Section):
    rope_type: Name = ""
    type: Name = "default"
    rope_theta: Number = 0
    partial_rotary_factor: Number = 0

    @property
    def kind(self) -> str:
        kind = self.rope_type or self.type
        return "longrope" if kind == "su" else kind  # The first Phi-3 configs call LongRoPE "su".


# The next three classes are the extra keys that each type of rotary scaling has.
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
    """The keys of a decoder's config that decide whether it can be converted."""

    model_type: Name = "llama"
    hidden_act: Name = "silu"
    quantization_config: object = None
    quantization: object = None
    use_sliding_window: Flag = False
    rope_parameters: _RopeConfig = Field(default_factory=_RopeConfig)
    rope_scaling: _RopeConfig = Field(default_factory=_RopeConfig)

    @property
    def rope(self) -> _RopeConfig:
        """The RoPE settings: `rope_parameters` (from transformers 5, with rope_theta), or else `rope_scaling`."""
        return self.rope_scaling if self.rope_parameters.is_empty else self.rope_parameters

    @property
    def is_quantised(self) -> bool:
        return bool(self.quantization_config or self.quantization)

    def unsupported_feature(self) -> str | None:
        if self.model_type not in DECODER_TYPES:
            return f"the {self.model_type} architecture"
        if self.is_quantised:
            return "weights that are quantised already"
        if self.rope.kind not in _ROPE_TYPES:
            return f"{self.rope.kind} rotary scaling"
        if self.hidden_act != "silu":
            return f"the {self.hidden_act} activation"
        return "sliding-window attention" if self.use_sliding_window else None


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
    sliding_window: Integer = 0
    bos_token_id: TokenIds = ()
    eos_token_id: TokenIds = ()


class _VisionEncoderConfig(Section):
    hidden_size: Count
    image_size: Count
    patch_size: Count
    num_attention_heads: Count = 16
    layer_norm_eps: Number = 1e-6


class VisionConfig(Section):
    """A SmolVLM checkpoint's config. Each square of `scale_factor` by `scale_factor` image patches becomes a token."""

    text_config: DecoderConfig
    vision_config: _VisionEncoderConfig
    scale_factor: Count = 2


def read_features(folder: Path) -> CheckpointFeatures:
    """Reads the features of a checkpoint's decoder. For SmolVLM they are in the config's `text_config`."""
    path = folder / "config.json"
    kind = ModelKind.from_file(path)
    if kind.model_type in VISION_TYPES:
        return CheckpointFeatures.checked(kind.text_config, path)
    return CheckpointFeatures.from_file(path)
