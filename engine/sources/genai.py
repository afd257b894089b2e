"""Folders in onnxruntime-genai's layout, described by `genai_config.json`."""

from pathlib import Path
from typing import Any

from pydantic import Field

from engine.core.errors import InputError
from engine.core.options.foreign import read_search
from engine.core.options.table import OPTIONS
from engine.core.parsing.typed_values import normalise_name, suggest
from engine.core.parsing.validation import Count, Flag, Name, Section, TokenIds
from engine.families.registry import can_see
from engine.sources.description import GraphFile, ModelFolder, SessionSettings, inside, parts_left_out
from engine.sources.generation_config import read_generation_config
from engine.sources.session_options import SessionOptions

CONFIG_NAME = "genai_config.json"


class _Graph(Section):
    filename: Name = ""
    inputs: dict[str, Any] = Field(default_factory=dict)
    outputs: dict[str, Any] = Field(default_factory=dict)
    session_options: SessionOptions = Field(default_factory=SessionOptions)


class _Window(Section):
    slide_inputs: Flag = False


class _Decoder(_Graph):
    head_size: Count = 0
    num_key_value_heads: Count = 0
    sliding_window: _Window = Field(default_factory=_Window)
    pipeline: object = None


class _Model(Section):
    type: Name
    context_length: Count = 0
    vocab_size: Count = 0
    eos_token_id: TokenIds = ()
    pad_token_id: TokenIds = ()
    tokenizer_dir: Name = ""
    decoder: _Decoder = Field(default_factory=_Decoder)
    embedding: _Graph = Field(default_factory=_Graph)
    vision: _Graph = Field(default_factory=_Graph)
    encoder: object = None
    speech: object = None


class _Search(Section):
    past_present_share_buffer: Flag = True


class _Config(Section):
    model: _Model
    search: _Search = Field(default_factory=_Search)
    engine: object = None
    speculative: object = None


def read_genai_folder(path: Path, name: str) -> ModelFolder:
    """Reads the configs alone: no graph needs to be there yet."""
    notes: list[str] = []
    source = path / CONFIG_NAME
    config = _Config.from_file(source, notes)
    model, decoder = config.model, config.model.decoder
    _refuse_unsupported(model, name)
    if not model.context_length:
        raise _missing(source, "context_length")
    notes += (f"{source}: {slip}" for slip in _stray_keys(config))

    def graph(role: str, inherited: SessionSettings) -> GraphFile:
        block: _Graph = getattr(model, role)
        if not block.filename:
            raise _missing(source, f"{role}.filename")
        names = {key.lower(): name for key, name in (block.inputs | block.outputs).items() if isinstance(name, str)}
        own = block.session_options
        notes.extend(f"{source}: {slip}" for slip in own.slips())
        return GraphFile(inside(path, block.filename, source), names, inherited if own.is_empty else own.settings())

    decoder_file = graph("decoder", SessionSettings())
    # mobius names a whole vision model after its text part.
    model_type = model.type.lower().removesuffix("" if model.vision.is_empty else "_text")
    sees = not model.vision.is_empty and can_see(model_type)
    notes += parts_left_out(model_type, vision=not (sees or model.vision.is_empty), audio=bool(model.speech))
    return ModelFolder(
        name=name,
        path=path,
        model_type=model_type,
        context_length=model.context_length,
        end_ids=model.eos_token_id or model.pad_token_id,
        vocab_size=model.vocab_size,
        kv_heads=decoder.num_key_value_heads,
        head_size=decoder.head_size,
        decoder=decoder_file,
        tokenizer_folder=inside(path, model.tokenizer_dir, source) if model.tokenizer_dir else path,
        embedding=None if model.embedding.is_empty else graph("embedding", decoder_file.settings),
        vision=graph("vision", decoder_file.settings) if sees else None,
        shares_buffer=config.search.past_present_share_buffer,
        search=_options_beyond_genai(path, notes) | read_search(config.search.others, source, notes),
        notes=tuple(dict.fromkeys(notes)),
    )


def _missing(source: Path, key: str) -> InputError:
    """For what a build that is refused anyway need not have."""
    return InputError(f"{source}: model.{key} is missing. Restore it from the model's source.")


def _refuse_unsupported(model: _Model, name: str) -> None:
    model_type = model.type.lower()
    if model_type == "decoder-pipeline" or model.decoder.pipeline or model.decoder.sliding_window.slide_inputs:
        raise InputError(f"{name} is an NPU pipeline build, which cannot run here. Get its CPU or GPU build.")
    if model.encoder:
        raise InputError(f"{name} is an encoder-decoder model ({model_type}). Choose a decoder-only model.")


def _stray_keys(config: _Config) -> list[str]:
    slips = [f"the unknown key {key} is ignored.{suggest(key, _Config.model_fields)}" for key in config.others]
    # These blocks gain keys with each genai release, so only known slips and near misses are reported.
    for key in [*config.model.others, *config.model.decoder.others]:
        if normalise_name(key) in ("enablecpumemarena", "intraopnumthreads", "provideroptions", "enablemempattern"):
            slips.append(f"{key} is ignored there. It belongs in model.decoder.session_options.")
        elif "session_options" in (advice := suggest(key, _Decoder.model_fields)):
            slips.append(f"the unknown key {key} is ignored.{advice}")
    return slips


def _options_beyond_genai(path: Path, notes: list[str]) -> dict[str, Any]:
    """Those of the original model's config that a `search` block cannot hold."""
    try:
        _, options = read_generation_config(path, notes)
    except InputError as error:
        notes.append(f"{error} The model runs without that file.")
        return {}
    return {name: value for name, value in options.items() if not OPTIONS[name].in_genai}
