"""Text models as Optimum and transformers.js lay them out: a `config.json`, and graphs beside it or in `onnx/`."""

from pathlib import Path

from engine.core.errors import InputError
from engine.core.spelling import read_bool
from engine.core.textfiles import read_json_object
from engine.sources.description import GraphFile, ModelFolder
from engine.sources.fields import Fields, read_count, read_generation_config, read_ids, read_name

_CONTEXT_IF_UNSTATED = 2048


def read_configs(path: Path, notes: list[str]) -> tuple[Fields, Fields]:
    """A transformers folder's `config.json` and `generation_config.json`."""
    config, generation = path / "config.json", path / "generation_config.json"
    return (
        Fields(read_json_object(config, notes), config),
        Fields(read_json_object(generation, notes, optional=True), generation),
    )


def read_optimum_folder(path: Path, graph: Path, name: str) -> ModelFolder:
    """Reads the configs alone: the graph need not be there yet."""
    notes: list[str] = []
    config, generation = read_configs(path, notes)
    model_type = config.require("model_type", read_name)
    if config.get("is_encoder_decoder", read_bool):
        raise InputError(f"{name} is an encoder-decoder model ({model_type}). Choose a decoder-only model.")
    if config.raw("vision_config") or config.raw("img_processor"):
        raise InputError(
            f"{name} is a vision model ({model_type}) in the transformers.js layout, where only text models are "
            "supported. Choose its safetensors or onnxruntime-genai release."
        )

    def count(*keys: str) -> int:
        return next((found for key in keys if (found := config.get(key, read_count))), 0)

    heads = count("num_attention_heads", "n_head", "num_heads")
    search = read_generation_config(generation, notes)
    return ModelFolder(
        name=name,
        path=path,
        model_type=model_type,
        context_length=count("max_position_embeddings", "n_positions", "n_ctx") or _CONTEXT_IF_UNSTATED,
        end_ids=generation.get("eos_token_id", read_ids) or config.get("eos_token_id", read_ids) or (),
        vocab_size=count("vocab_size"),
        kv_heads=count("num_key_value_heads") or heads,
        head_size=count("head_dim") or count("hidden_size", "n_embd") // max(heads, 1),
        decoder=GraphFile(graph),
        tokenizer_folder=path,
        search=search,
        notes=tuple(notes),
    )
