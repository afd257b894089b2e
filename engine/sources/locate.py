"""From a folder or Hub id to one model of it, and that model's files on disk."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams, with_model_layer
from engine.core.requests.events import Report
from engine.core.storage import user_path
from engine.sources.adapter import MERGE_IT_YOURSELF, AdapterConfig
from engine.sources.caches import folder_name, hub_snapshot
from engine.sources.catalogue import listed_variant
from engine.sources.description import ModelFolder
from engine.sources.genai import CONFIG_NAME, read_genai_folder
from engine.sources.generation_config import GENERATION_CONFIG_NAME, read_generation_config
from engine.sources.optimum import ModelKind, read_optimum_folder
from engine.sources.shards import weight_files
from engine.sources.source import LocalSource, Source
from engine.sources.variants import (
    ADAPTER_CONFIG_NAME,
    SIDE_FILES,
    ModelVariant,
    choose_variant,
    find_variants,
    graphs_with,
    join,
    weights_beside,
)

_HUB_ID = re.compile(
    r"(?:https?://(?:huggingface|hf)\.co/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:/(?:tree|blob)/main)?(?P<inner>(/[^/]+)*)/?",
    re.ASCII,
)


@dataclass(frozen=True)
class Found:
    """One model of a source. Its files may not be downloaded yet."""

    source: Source
    variant: ModelVariant

    @property
    def folder(self) -> Path:
        return self.source.root / self.variant.folder

    @property
    def name(self) -> str:
        base = folder_name(self.source.root) if self.source.name == str(self.source.root) else self.source.name
        return join(base, self.variant.folder if self.variant.layout == "safetensors" else self.variant.path)

    def present(self, *names: str) -> list[str]:
        return [path for name in names if (path := join(self.variant.folder, name)) in self.source.files]


def find_model(given: str, provider: str, *, only_safetensors: bool = False) -> Found:
    source, wanted = open_source(given)
    variants = find_variants(source.files)
    if only_safetensors:
        variants = [variant for variant in variants if variant.layout == "safetensors"]
        if not variants:
            raise InputError(f"{source.name} has no config.json with model.safetensors. Name the original model.")
    listed = listed_variant(source.name, provider)
    wanted = wanted or next((variant.path for variant in variants if variant.path == listed), "")
    return Found(source, choose_variant(variants, wanted, provider, source.name))


def base_of(found: Found, report: Report) -> Found:
    """The checkpoint that an adapter was trained on. Any other is its own base."""
    if not found.variant.is_adapter:
        return found
    found.source.fetch(found.present(ADAPTER_CONFIG_NAME), report)
    config = AdapterConfig.from_file(path := found.folder / ADAPTER_CONFIG_NAME)
    if feature := config.unsupported():
        raise InputError(f"{found.name} uses {feature}, and only plain LoRA and DoRA merge here. {MERGE_IT_YOURSELF}")
    named = config.base_model_name_or_path
    try:
        # Whoever trained the adapter here has its base already.
        source, wanted = open_source(str(_cached_checkpoint(named) or named))
        checkpoints = [v for v in find_variants(source.files) if v.layout == "safetensors" and not v.is_adapter]
        if not checkpoints:
            raise InputError("It has no config.json with model.safetensors.")
        return Found(source, choose_variant(checkpoints, wanted, "cpu", source.name))
    except InputError as error:
        raise InputError(
            f"{found.name} is an adapter for {named}, which cannot be opened. {error} "
            f"The base's folder or Hub id belongs under base_model_name_or_path in {path}."
        ) from None


def _cached_checkpoint(repo: str) -> Path | None:
    snapshot = hub_snapshot(repo)
    is_whole = snapshot and all((snapshot / name).is_file() for name in ("tokenizer.json", *weight_files(snapshot)))
    return snapshot if is_whole else None


def parse_source(given: str) -> tuple[Path | str, str]:
    """A local folder or a Hub repo's id, and the path inside it that `given` names. Uses no network."""
    text = given.strip().strip("\"'")
    if not text:
        raise InputError("No model is named. Give a model folder or a Hub id such as owner/name.")
    path = user_path(text)
    if os.path.isdir(path):  # noqa: PTH112 - Path's raises on a name that is too long
        return (path.parent, "onnx") if _is_graph_folder(path) else (path, "")
    if os.path.isfile(path):  # noqa: PTH113
        root = path.parent.parent if _is_graph_folder(path.parent) else path.parent
        names_a_variant = path.suffix in (".onnx", ".safetensors") and not (path.parent / CONFIG_NAME).exists()
        return root, path.relative_to(root).as_posix() if names_a_variant else ""
    hub_id = _HUB_ID.fullmatch(text)
    # A folder named after the owner often holds a user's downloads, so only the longer path proves a typing slip.
    if not hub_id or os.path.isdir(hub_id["repo"]):  # noqa: PTH112
        raise InputError(f"There is no folder {text}. Check the path, or give a Hub id such as owner/name.")
    return hub_id["repo"], hub_id["inner"].strip("/")


def full_name(given: str) -> str:
    """A Hub id, or an absolute path."""
    place, inner = parse_source(given)
    return str(place.resolve() / inner) if isinstance(place, Path) else join(place, inner)


def open_source(given: str) -> tuple[Source, str]:
    place, wanted = parse_source(given)
    if isinstance(place, Path):
        return LocalSource(place), wanted
    from engine.sources.hub import open_repo

    return open_repo(place), wanted


def _is_graph_folder(path: Path) -> bool:
    return path.name == "onnx" and not (path / CONFIG_NAME).exists() and (path.parent / "config.json").exists()


def fetch_graphs(found: Found, report: Report) -> list[Path]:
    """Only those whose weights lie in other files, which makes them quick to get and to look at."""
    graphs = [
        name for name in _graph_names(found, describe(found, report)) if weights_beside(name, found.source.files)[1:]
    ]
    found.source.fetch(graphs := [name for name in graphs if name in found.source.files], report)
    return [found.source.root / name for name in graphs]


def fetch_model(found: Found, report: Report) -> ModelFolder:
    """For a model that is ONNX already."""
    folder = describe(found, report)
    weights = [name for graph in _graph_names(found, folder) for name in weights_beside(graph, found.source.files)]
    tokenizer = folder.tokenizer_folder.relative_to(found.folder).as_posix()
    side_files = found.present(*SIDE_FILES, *(join(tokenizer, name) for name in SIDE_FILES))
    found.source.fetch(dict.fromkeys([*side_files, *weights]), report)
    return folder


def params_for(found: Found, params: GeneratorParams, report: Report) -> tuple[GeneratorParams, tuple[str, ...]]:
    """The params over this model's config, with the notes on that config. Fetches no weights."""
    if found.variant.layout != "safetensors":
        folder = describe(found, report)
        return folder.with_model_defaults(params), folder.notes
    notes: list[str] = []
    found = base_of(found, report)
    found.source.fetch(found.present("config.json", GENERATION_CONFIG_NAME), report)
    sees_images = ModelKind.from_file(found.folder / "config.json", notes).vision_config is not None
    _, options = read_generation_config(found.folder, notes)
    return with_model_layer(params, options, sees_images), tuple(notes)


def _graph_names(found: Found, folder: ModelFolder) -> list[str]:
    return [graph.path.relative_to(found.source.root).as_posix() for graph in folder.graphs]


def describe(found: Found, report: Report) -> ModelFolder:
    """An ONNX model, from its configs alone."""
    if found.variant.layout == "genai":
        found.source.fetch(found.present(CONFIG_NAME, GENERATION_CONFIG_NAME), report)
        return read_genai_folder(found.folder, found.name)
    found.source.fetch(found.present("config.json", GENERATION_CONFIG_NAME), report)
    graphs = graphs_with(found.variant.path, found.source.files)
    paths = {role: found.source.root / name for role, name in graphs.items()}
    return read_optimum_folder(found.folder, paths, found.name)
