"""Writes the whole converted folder: graphs, genai config, tokenizer files and a record of its origin."""

import json
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from engine.convert.architecture import DECODER_TYPES, Architecture, read_architecture, unsupported_feature
from engine.convert.checkpoint import Checkpoint
from engine.convert.decoder import DecoderBuilder, embed_tokens
from engine.convert.target import Target
from engine.convert.vision_tower import VisionBuilder
from engine.convert.writer import write_graph
from engine.core.errors import EngineError, InputError
from engine.core.events import Report
from engine.core.spelling import read_int
from engine.core.storage import require_space, whole_folder
from engine.sources.description import require_file
from engine.sources.fields import Fields, read_generation_config, read_ids, read_name
from engine.sources.genai import CONFIG_NAME
from engine.sources.optimum import read_configs
from engine.sources.source import MANIFEST_NAME
from engine.sources.variants import SIDE_FILES

# Raise this when the graphs change.
CONVERTER_VERSION = 3
_VISION_TYPES = ("idefics3", "smolvlm")


def converted_size(parameters: int, target: Target) -> int:
    """Bytes, on the high side."""
    return int(parameters * {"int4": 1.3, "int8": 1.7, "fp16": 2.6, "fp32": 4.6}[target.precision])


def check_convertible(source: Path, name: str, target: Target) -> None:
    """Needs `config.json` only, so that nothing large is downloaded in vain."""
    config, _ = read_configs(source, [])
    if feature := unsupported_feature(_text_config(config)):
        origin = f"-i {shlex.quote(name)}" if Path(name).is_dir() else f"-m {name}"
        raise InputError(
            f"{name} uses {feature}, and the converter takes only plain {', '.join(DECODER_TYPES)} and SmolVLM. "
            "Convert it with onnxruntime-genai's builder, then open the folder OUT:\n"
            f"  python -m onnxruntime_genai.models.builder {origin} -o OUT -p int4 -e {target.provider}"
        )


def require_vacant(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Name a new one, or remove it first.")


def convert_folder(source: Path, out: Path, target: Target, origin: Mapping[str, str], report: Report) -> None:
    """`out` appears only when it is whole."""
    require_vacant(out)
    require_file(source / "tokenizer.json")
    config, generation = read_configs(source, [])
    shape = read_architecture(_text_config(config))
    weights = Checkpoint(source, report)
    require_space(out, converted_size(weights.parameters, target), "The converted model")
    try:
        with whole_folder(out) as draft:
            _write_graphs(draft, config, shape, weights, target)
            for name in SIDE_FILES:
                if (source / name).is_file():
                    shutil.copyfile(source / name, draft / name)
            manifest = {"converter": CONVERTER_VERSION, **origin, **asdict(target)}
            described = genai_config(config, generation, shape, target)
            for name, content in ((MANIFEST_NAME, manifest), (CONFIG_NAME, described)):
                (draft / name).write_text(json.dumps(content, indent=4), encoding="utf-8")
    except OSError as error:
        raise EngineError(f"Cannot write {out}: {error.strerror}. Check its permissions and free space.") from error


def _sees_images(config: Fields) -> bool:
    return config.raw("model_type") in _VISION_TYPES


def _text_config(config: Fields) -> Fields:
    if not _sees_images(config):
        return config
    return Fields({"model_type": "llama", **config.block("text_config").values}, config.source, "text_config.")


def _write_graphs(out: Path, config: Fields, shape: Architecture, weights: Checkpoint, target: Target) -> None:
    if not _sees_images(config):
        with write_graph(out / "model.onnx", target) as graph:
            decoder = DecoderBuilder(graph, weights, shape, "model")
            decoder.build(decoder.embed())
        return
    rows: list[int | str] = ["batch_size", "sequence_length", shape.hidden_size]
    with write_graph(out / "embedding.onnx", target) as graph:
        graph.output("inputs_embeds", rows, embed_tokens(graph, weights, "model.text_model"))
    with write_graph(out / "model.onnx", target) as graph:
        embeddings = graph.input("inputs_embeds", target.dtype, rows)
        DecoderBuilder(graph, weights, shape, "model.text_model").build(embeddings)
    with write_graph(out / "vision.onnx", target) as graph:
        VisionBuilder(graph, weights, config).build(shape.hidden_size)


def genai_config(config: Fields, generation: Fields, shape: Architecture, target: Target) -> dict[str, Any]:
    text = _text_config(config)
    end_ids = generation.get("eos_token_id", read_ids) or text.require("eos_token_id", read_ids)
    inputs = ["inputs_embeds" if _sees_images(config) else "input_ids", "attention_mask"]
    inputs += [] if target.fuses_rotary else ["position_ids"]
    model = {
        "type": "idefics3" if _sees_images(config) else config.require("model_type", read_name),
        "context_length": shape.context_length,
        "vocab_size": shape.vocab_size,
        "bos_token_id": text.get("bos_token_id", read_int) or 0,
        "eos_token_id": list(end_ids),
        "pad_token_id": generation.get("pad_token_id", read_int) or end_ids[0],
        "decoder": {
            "filename": "model.onnx",
            "session_options": {"provider_options": [] if target.provider == "cpu" else [{target.provider: {}}]},
            "hidden_size": shape.hidden_size,
            "head_size": shape.head_size,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": shape.kv_heads,
            "num_hidden_layers": shape.layers,
            "inputs": {name: name for name in inputs},
        },
    }
    if _sees_images(config):
        model |= {"embedding": {"filename": "embedding.onnx"}, "vision": {"filename": "vision.onnx"}}
    return {"model": model, "search": {**read_generation_config(generation, []), "past_present_share_buffer": True}}
