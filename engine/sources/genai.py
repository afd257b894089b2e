"""Folders in onnxruntime-genai's layout, described by `genai_config.json`."""

from pathlib import Path
from typing import Any

from engine.core.errors import InputError
from engine.core.spelling import read_bool, squash, suggest
from engine.core.textfiles import read_json_object
from engine.families.registry import VISION_TYPES
from engine.sources.description import GraphFile, ModelFolder, SessionSettings, inside
from engine.sources.fields import Fields, read_count, read_ids, read_name, read_search
from engine.sources.session_options import read_session_options

CONFIG_NAME = "genai_config.json"
_TOP_LEVEL_KEYS = ("model", "search", "engine", "speculative")
_DECODER_KEYS = ("filename", "inputs", "outputs", "session_options", "head_size", "num_key_value_heads")


def read_genai_folder(path: Path, name: str) -> ModelFolder:
    """Reads the config alone: no graph needs to be there yet."""
    notes: list[str] = []
    source = path / CONFIG_NAME
    config = Fields(read_json_object(source, notes), source)
    model, search = config.block("model"), config.block("search")
    decoder = model.block("decoder")
    model_type = model.require("type", read_name).lower()
    _refuse_unsupported(model, model_type, name)
    _note_stray_keys(config, model, decoder, notes)

    settings = read_session_options(decoder.block("session_options"), notes)
    embedding, vision = (
        _graph(path, block, settings, notes) if block.values else None
        for block in (model.block("embedding"), model.block("vision"))
    )
    tokenizer_folder = model.get("tokenizer_dir", read_name)
    return ModelFolder(
        name=name,
        path=path,
        model_type=model_type,
        context_length=model.require("context_length", read_count),
        end_ids=model.get("eos_token_id", read_ids) or model.get("pad_token_id", read_ids) or (),
        vocab_size=model.get("vocab_size", read_count) or 0,
        kv_heads=decoder.get("num_key_value_heads", read_count) or 0,
        head_size=decoder.get("head_size", read_count) or 0,
        decoder=GraphFile(_graph_path(path, decoder), _names(decoder), settings),
        tokenizer_folder=inside(path, tokenizer_folder, source) if tokenizer_folder else path,
        embedding=embedding,
        vision=vision,
        shares_buffer=search.get("past_present_share_buffer", read_bool) is not False,
        search=read_search(search, notes),
        notes=tuple(dict.fromkeys(notes)),
    )


def _refuse_unsupported(model: Fields, model_type: str, name: str) -> None:
    decoder = model.block("decoder")
    window = decoder.block("sliding_window")
    if model_type == "decoder-pipeline" or decoder.raw("pipeline") or window.get("slide_inputs", read_bool):
        raise InputError(f"{name} is an NPU pipeline build, which cannot run here. Get its CPU or GPU build.")
    if model.raw("encoder"):
        raise InputError(f"{name} is an encoder-decoder model ({model_type}). Choose a decoder-only model.")
    if (model.raw("vision") or model.raw("speech")) and model_type not in VISION_TYPES:
        raise InputError(
            f"{name} is of the multimodal family {model_type}, which is not supported. "
            f"Choose a text model, or one of type {' or '.join(VISION_TYPES)}."
        )


def _note_stray_keys(config: Fields, model: Fields, decoder: Fields, notes: list[str]) -> None:
    for key in config.values:
        if squash(key) not in _TOP_LEVEL_KEYS:
            notes.append(f"{config.source}: the unknown key {key} is ignored.{suggest(key, _TOP_LEVEL_KEYS)}")
    # These blocks gain keys with each genai release, so only known slips and near misses are reported.
    for key in [*model.values, *decoder.values]:
        if squash(key) in ("enablecpumemarena", "intraopnumthreads", "provideroptions", "enablemempattern"):
            notes.append(f"{config.source}: {key} is ignored there. It belongs in model.decoder.session_options.")
        elif squash(key) not in map(squash, _DECODER_KEYS) and "session_options" in suggest(key, _DECODER_KEYS):
            notes.append(f"{config.source}: the unknown key {key} is ignored.{suggest(key, _DECODER_KEYS)}")


def _graph(folder: Path, block: Fields, decoder_settings: SessionSettings, notes: list[str]) -> GraphFile:
    own = block.block("session_options")
    settings = read_session_options(own, notes) if own.values else decoder_settings
    return GraphFile(_graph_path(folder, block), _names(block), settings)


def _graph_path(folder: Path, block: Fields) -> Path:
    return inside(folder, block.require("filename", read_name), block.source)


def _names(block: Fields) -> dict[str, str]:
    names: dict[str, Any] = {**block.block("inputs").values, **block.block("outputs").values}
    return {role.lower(): name for role, name in names.items() if isinstance(name, str)}
