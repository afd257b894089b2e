"""Writes a converted model's folder: its graphs, genai config, tokenizer files and a record of its origin."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from engine.convert.architectures.base import Architecture, AttentionLayer, ConvolutionLayer
from engine.convert.architectures.registry import ARCHITECTURES
from engine.convert.checkpoint import Checkpoint
from engine.convert.config import CheckpointConfig, read_config, read_features
from engine.convert.decoder import PAST_CONVOLUTION, PRESENT_CONVOLUTION, DecoderBuilder, embed_tokens
from engine.convert.exporters import export_advice
from engine.convert.lora import MergedCheckpoint
from engine.convert.target import Target
from engine.convert.tensors import check_tensors
from engine.convert.vision_tower import VisionBuilder
from engine.convert.writer import GraphWriter, write_graph
from engine.core.errors import InputError
from engine.core.options.table import OPTIONS
from engine.core.requests.events import Report
from engine.core.storage import atomic_folder, explain_write_errors, require_space, require_unused
from engine.sources.adapter import MERGE_IT_YOURSELF
from engine.sources.checksums import checksums
from engine.sources.description import require_file
from engine.sources.genai import CONFIG_NAME
from engine.sources.generation_config import GENERATION_CONFIG_NAME, read_generation_config
from engine.sources.shards import file_by_tensor
from engine.sources.sizes import disk_to_convert
from engine.sources.source import MANIFEST_NAME
from engine.sources.variants import ADAPTER_CONFIG_NAME, SIDE_FILES

# Increase this when the converted graphs change.
CONVERTER_VERSION = 3
# Writes the graph of a model for text, and returns what to add to the conversion's record.
WriteDecoder = Callable[[GraphWriter, Checkpoint, CheckpointConfig], Mapping[str, Any]]


def write_plain_decoder(graph: GraphWriter, weights: Checkpoint, config: CheckpointConfig) -> Mapping[str, Any]:
    decoder = DecoderBuilder(graph, weights, config.decoder, config.prefix)
    decoder.build(decoder.embed())
    return {}


def check_convertible(source: Path, name: str, target: Target, adapter: Path | None = None) -> None:
    """Raises InputError if a checkpoint cannot be converted. Reads only its config and its shards' index, if any."""
    features = read_features(source)
    if not (feature := features.unsupported_feature()):
        config = read_config(source)
        if target.provider == "dml":
            _check_for_directml(config.decoder, name, target)
        if names := file_by_tensor(source):
            check_tensors(config, dict.fromkeys(names), name)
        return
    if features.is_quantised and features.model_type in ARCHITECTURES:
        place = f" under base_model_name_or_path in {adapter / ADAPTER_CONFIG_NAME}" if adapter else ""
        raise InputError(f"{name} has {feature}. Give the original, unquantised model{place}.")
    advice = MERGE_IT_YOURSELF if adapter else export_advice(features.model_type, name, features.others)
    titles = ", ".join(dict.fromkeys(architecture.title for architecture in ARCHITECTURES.values()))
    raise InputError(f"{name} uses {feature}. This app converts only plain {titles} and SmolVLM. {advice}")


def _check_for_directml(model: Architecture, name: str, target: Target) -> None:
    if any(isinstance(kind, ConvolutionLayer) for kind in model.layers):
        raise InputError(f"{name} has convolution layers, whose state DirectML cannot keep. Choose provider cpu.")
    if target.precision != "fp32" and not model.fits_directml_float16:
        raise InputError(
            f"{name} has activations too large for float16 on DirectML, in which every precision but fp32 computes. "
            "Choose provider cpu, or precision fp32."
        )


def convert_folder(
    source: Path,
    out: Path,
    target: Target,
    origin: Mapping[str, str],
    report: Report,
    adapter: Path | None = None,
    write_decoder: WriteDecoder = write_plain_decoder,
) -> None:
    """Converts the checkpoint in `source`, merged with any `adapter`. `out` appears only once it is complete."""
    require_unused(out)
    side_files = _side_files(source, adapter)
    require_file(side_files.get("tokenizer.json", source / "tokenizer.json"))
    config = read_config(source)
    manifest = {"converter": CONVERTER_VERSION, **origin, **asdict(target)}
    weights = Checkpoint(source, report)
    check_tensors(config, weights.shapes, origin.get("base") or origin.get("source") or source)
    if adapter:
        weights = MergedCheckpoint(source, adapter, report, embedding=f"{config.prefix}.embed_tokens.weight")
        config = config._replace(decoder=config.decoder.model_copy(update={"vocab_size": weights.vocab_size}))
    generation_folder = side_files[GENERATION_CONFIG_NAME].parent if GENERATION_CONFIG_NAME in side_files else source
    genai_json = genai_config(config.decoder, generation_folder, target, sees_images=bool(config.vision))
    require_space(out, disk_to_convert(2 * weights.parameters, target.precision), "The converted model")
    with explain_write_errors(out), atomic_folder(out) as staging:
        if config.vision:
            _write_vision_graphs(staging, config, weights, target)
        else:
            with write_graph(staging / "model.onnx", target) as graph:
                manifest |= write_decoder(graph, weights, config)
        written = checksums(sorted(staging.iterdir()))
        manifest["checksums"] = {path.name: checksum for path, checksum in written.items()}
        for name, path in side_files.items():
            shutil.copyfile(path, staging / name)
        for name, content in ((MANIFEST_NAME, manifest), (CONFIG_NAME, genai_json)):
            (staging / name).write_text(json.dumps(content, indent=4), encoding="utf-8")


def _side_files(source: Path, adapter: Path | None) -> dict[str, Path]:
    """Returns the config and tokenizer files to copy, by name, preferring an adapter's to its base's.

    An adapter with its own tokenizer config does not inherit the base's chat template.
    """
    base, from_adapter = (
        {name: folder / name for name in SIDE_FILES if folder and (folder / name).is_file()}
        for folder in (source, adapter)
    )
    if "tokenizer_config.json" in from_adapter:
        base = {name: path for name, path in base.items() if not name.startswith("chat_template")}
    return base | from_adapter


def _write_vision_graphs(out: Path, config: CheckpointConfig, weights: Checkpoint, target: Target) -> None:
    assert config.vision
    dims: list[int | str] = ["batch_size", "sequence_length", config.decoder.hidden_size]
    with write_graph(out / "embedding.onnx", target) as graph:
        graph.output("inputs_embeds", dims, embed_tokens(graph, weights, config.prefix))
    with write_graph(out / "model.onnx", target) as graph:
        embeddings = graph.input("inputs_embeds", target.dtype, dims)
        DecoderBuilder(graph, weights, config.decoder, config.prefix).build(embeddings)
    with write_graph(out / "vision.onnx", target) as graph:
        VisionBuilder(graph, weights, config.vision).build(config.decoder.hidden_size)


def genai_config(config: Architecture, source: Path, target: Target, sees_images: bool = False) -> dict[str, Any]:
    """Returns the contents of genai_config.json for a model converted from the checkpoint in the folder `source`."""
    generation, options = read_generation_config(source, [])
    end_ids = generation.eos_token_id or config.eos_token_id
    if not end_ids:
        raise InputError(f"{source / 'config.json'}: eos_token_id is missing. Restore it from the model's source.")
    inputs = ["inputs_embeds" if sees_images else "input_ids", "attention_mask"]
    inputs += [] if target.fuses_rotary else ["position_ids"]
    model: dict[str, Any] = {
        "type": "idefics3" if sees_images else config.genai_type,
        "context_length": config.context_length(ignores_windows=target.provider == "dml"),
        "vocab_size": config.vocab_size,
        "bos_token_id": next(iter(config.bos_token_id), 0),
        "eos_token_id": list(end_ids),
        "pad_token_id": next(iter(generation.pad_token_id), 0) or end_ids[0],
        "decoder": {
            "filename": "model.onnx",
            "session_options": {"provider_options": [] if target.provider == "cpu" else [{target.provider: {}}]},
            "hidden_size": config.hidden_size,
            "head_size": config.head_size,
            "num_attention_heads": config.num_attention_heads,
            "num_key_value_heads": config.kv_heads,
            "num_hidden_layers": config.num_hidden_layers,
            "inputs": {name: name for name in inputs},
        },
    }
    if kernels := [kind.kernel_size for kind in config.layers if isinstance(kind, ConvolutionLayer)]:
        model["decoder"]["inputs"]["past_conv_names"] = PAST_CONVOLUTION
        model["decoder"] |= {
            "outputs": {"present_conv_names": PRESENT_CONVOLUTION},
            "layer_types": ["full_attention" if isinstance(kind, AttentionLayer) else "conv" for kind in config.layers],
            "conv_cache_size": kernels[0] - 1,
        }
    if sees_images:
        model |= {"embedding": {"filename": "embedding.onnx"}, "vision": {"filename": "vision.onnx"}}
    search = {name: value for name, value in options.items() if OPTIONS[name].in_genai}
    return {"model": model, "search": {**search, "past_present_share_buffer": True}}
