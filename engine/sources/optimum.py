"""Models as Optimum and transformers.js lay them out: a `config.json`, and graphs beside it or in `onnx/`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from engine.core.errors import InputError
from engine.core.parsing.validation import Count, Flag, Name, Section, TokenIds
from engine.families.registry import can_see
from engine.sources.description import GraphFile, ModelFolder, parts_left_out
from engine.sources.generation_config import read_generation_config

_CONTEXT_IF_UNSTATED = 2048


class ModelKind(Section):
    """What every transformers `config.json` has. Its other keys mean something only for a known kind."""

    model_type: Name
    is_encoder_decoder: Flag = False
    vision_config: object = None
    audio_config: object = None
    text_config: dict[str, Any] = Field(default_factory=dict)


class _Config(Section):
    """Architectures have names of their own for one thing."""

    eos_token_id: TokenIds = ()
    vocab_size: Count = 0
    max_position_embeddings: Count = 0
    n_positions: Count = 0
    n_ctx: Count = 0
    num_attention_heads: Count = 0
    n_head: Count = 0
    num_heads: Count = 0
    num_key_value_heads: Count = 0
    head_dim: Count = 0
    hidden_size: Count = 0
    n_embd: Count = 0


def read_optimum_folder(path: Path, graphs: Mapping[str, Path], name: str) -> ModelFolder:
    """Reads the configs alone: the graphs, which are given by role, need not be there yet."""
    notes: list[str] = []
    kind = ModelKind.from_file(path / "config.json", notes)
    if kind.is_encoder_decoder:
        raise InputError(f"{name} is an encoder-decoder model ({kind.model_type}). Choose a decoder-only model.")
    sees = {"vision", "embedding"} <= graphs.keys() and can_see(kind.model_type)
    if "vision" in graphs:
        notes += parts_left_out(kind.model_type, vision=not sees, audio=bool(kind.audio_config))
    config = _Config.checked(kind.others | kind.text_config, path / "config.json")
    generation, search = read_generation_config(path, notes)
    heads = config.num_attention_heads or config.n_head or config.num_heads
    return ModelFolder(
        name=name,
        path=path,
        model_type=kind.model_type,
        context_length=config.max_position_embeddings or config.n_positions or config.n_ctx or _CONTEXT_IF_UNSTATED,
        end_ids=generation.eos_token_id or config.eos_token_id,
        vocab_size=config.vocab_size,
        kv_heads=config.num_key_value_heads or heads,
        head_size=config.head_dim or (config.hidden_size or config.n_embd) // max(heads, 1),
        decoder=GraphFile(graphs["decoder"]),
        tokenizer_folder=path,
        embedding=GraphFile(graphs["embedding"]) if "embedding" in graphs else None,
        vision=GraphFile(graphs["vision"]) if sees else None,
        search=search,
        notes=tuple(notes),
    )
