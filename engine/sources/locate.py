"""Resolves a folder or Hub id to one model, and fetches that model's files."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar
from urllib.parse import unquote

from engine.core.errors import InputError
from engine.core.notices import Notice
from engine.core.options.params import GeneratorParams, with_model_layer
from engine.core.parsing.text_files import read_json_object
from engine.core.requests.events import Report, ignore_progress
from engine.core.requests.load_options import build_provider
from engine.core.storage import user_path
from engine.sources.adapter import MERGE_IT_YOURSELF, AdapterConfig
from engine.sources.caches import folder_name, hub_snapshot
from engine.sources.catalogue import catalogue_path
from engine.sources.description import ModelFolder
from engine.sources.genai import CONFIG_NAME, read_genai_folder
from engine.sources.generation_config import GENERATION_CONFIG_NAME, read_generation_config
from engine.sources.optimum import ModelKind, read_optimum_folder
from engine.sources.shards import weight_files
from engine.sources.source import LocalSource, RepoChangedError, Source
from engine.sources.variants import (
    ADAPTER_CONFIG_NAME,
    SIDE_FILES,
    ModelVariant,
    checkpoint_files,
    choose_variant,
    find_variants,
    graph_and_weights,
    graphs_by_role,
    join,
)

P = ParamSpec("P")
T = TypeVar("T")
REPO_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_HUB_ID = re.compile(rf"(?P<repo>{REPO_ID.pattern})(?:/(?:tree|blob)/main)?(?P<inner>(/[^/]+)*)/?", re.ASCII)
_HUB_LINK = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co(?P<path>/[^?#]*)?(?:[?#].*)?", re.IGNORECASE)
# A link that starts with one of these leads to something other than a model.
_OTHER_HUB_SECTIONS = ("blog", "collections", "datasets", "docs", "papers", "spaces")


@dataclass(frozen=True)
class FoundModel:
    """One model variant in a folder or Hub repo. Its files may not be downloaded yet."""

    source: Source
    variant: ModelVariant

    @property
    def folder(self) -> Path:
        return self.source.root / self.variant.folder

    @property
    def name(self) -> str:
        base = folder_name(self.source.root) if self.source.name == str(self.source.root) else self.source.name
        return join(base, self.variant.folder if self.variant.layout == "safetensors" else self.variant.path)

    @property
    def parameters(self) -> int:
        """About how many weights a checkpoint has. Its config.json must have been fetched."""
        config = read_json_object(self.folder / "config.json")
        return self.variant.size // (4 if "float32" in (config.get("dtype"), config.get("torch_dtype")) else 2)

    @property
    def missing_bytes(self) -> int:
        """The size of a checkpoint's weight files that are not on this computer."""
        names = checkpoint_files(self.source.files, self.variant.folder)
        return sum(self.source.files[name] for name in names if not (self.source.root / name).is_file())

    def existing_files(self, *names: str) -> list[str]:
        """Returns the paths, from the root of the repo or local folder, of the named files that this model has."""
        return [path for name in names if (path := join(self.variant.folder, name)) in self.source.files]


def restarts_if_repo_changed(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that finds and fetches a model, to run it again if the repo's history was rewritten."""

    @wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        with suppress(RepoChangedError):
            return function(*arguments, **keywords)
        return function(*arguments, **keywords)

    return run


def find_model(
    model: str, provider: str, report: Report = ignore_progress, *, only_safetensors: bool = False
) -> FoundModel:
    """Returns the model that a folder or Hub id names. If there are several builds, picks the best for `provider`."""
    (source, wanted), provider = open_source(model, report), build_provider(provider)
    variants = find_variants(source.files)
    if only_safetensors:
        variants = [variant for variant in variants if variant.layout == "safetensors"]
        if not variants:
            raise InputError(f"{source.name} lacks config.json or model.safetensors. Give the original checkpoint.")
    listed = catalogue_path(source.name, provider)
    wanted = wanted or next((variant.path for variant in variants if variant.path == listed), "")
    return FoundModel(source, choose_variant(variants, wanted, provider, source.name))


def base_checkpoint(found: FoundModel, report: Report) -> FoundModel:
    """Returns the checkpoint that an adapter was trained on, or `found` itself if it is not an adapter."""
    if not found.variant.is_adapter:
        return found
    found.source.fetch(found.existing_files(ADAPTER_CONFIG_NAME), report)
    path = found.folder / ADAPTER_CONFIG_NAME
    config = AdapterConfig.from_file(path)
    if feature := config.unsupported_feature():
        raise InputError(f"{found.name} uses {feature}, but this app merges only LoRA and DoRA. {MERGE_IT_YOURSELF}")
    base_name = config.base_model_name_or_path
    try:
        # An adapter that was trained on this computer has its base in the Hugging Face cache.
        source, wanted = open_source(str(_cached_checkpoint(base_name) or base_name), report)
        checkpoints = [v for v in find_variants(source.files) if v.layout == "safetensors" and not v.is_adapter]
        if not checkpoints:
            raise InputError("That model lacks config.json or model.safetensors, and both are needed.")
        return FoundModel(source, choose_variant(checkpoints, wanted, "cpu", source.name))
    except InputError as error:
        raise InputError(
            f"{found.name} is an adapter for {base_name}, which cannot be opened. {error} "
            f"Put the base model's folder or Hub id under base_model_name_or_path in {path}."
        ) from None


def _cached_checkpoint(repo: str) -> Path | None:
    snapshot = hub_snapshot(repo)
    is_complete = snapshot and all((snapshot / name).is_file() for name in ("tokenizer.json", *weight_files(snapshot)))
    return snapshot if is_complete else None


def parse_source(model: str) -> tuple[Path | str, str]:
    """Splits a model name into a local folder or a Hub repo id, and a path inside it. Uses no network."""
    text = model.strip().strip("\"'")
    if not text:
        raise InputError("No model is named. Give a model folder or a Hub id such as owner/name.")
    path = user_path(text)
    if os.path.isdir(path):  # noqa: PTH112 - Path's raises on a name that is too long
        return (path.parent, "onnx") if _is_graph_folder(path) else (path, "")
    if os.path.isfile(path):  # noqa: PTH113
        root = path.parent.parent if _is_graph_folder(path.parent) else path.parent
        names_a_variant = path.suffix in (".onnx", ".safetensors") and not (path.parent / CONFIG_NAME).exists()
        return root, path.relative_to(root).as_posix() if names_a_variant else ""
    if link := _HUB_LINK.fullmatch(text):
        return _parse_link(text, [part for part in (link["path"] or "").split("/") if part])
    hub_id = _HUB_ID.fullmatch(text)
    # A local folder "owner" may just contain downloads. Only a local "owner/name" shows that this is a mistyped path.
    if not hub_id or os.path.isdir(hub_id["repo"]):  # noqa: PTH112
        raise InputError(f"There is no folder {text}. Check the path, or give a Hub id such as owner/name.")
    return hub_id["repo"], hub_id["inner"].strip("/")


def _parse_link(link: str, parts: list[str]) -> tuple[str, str]:
    """Returns the repo id and the path inside it, given the `parts` of the path of a link to the Hub."""
    repo, rest = "/".join(parts[:2]), [unquote(part) for part in parts[2:]]
    if not REPO_ID.fullmatch(repo) or parts[0] in _OTHER_HUB_SECTIONS:
        raise InputError(f"{link} is not a link to a model. Give one such as huggingface.co/owner/name.")
    match rest:
        case ["tree" | "blob" | "resolve" | "raw", "main", *inner]:
            return repo, "/".join(inner)
        case ["tree" | "blob" | "resolve" | "raw" | "commit", _, *_]:
            raise InputError(
                f"{link} is not on the main branch, and only that is downloaded. Open {repo} for the main branch, "
                "or download this revision with `hf download --revision` and open its folder."
            )
        case ["discussions" | "commits", *_]:
            return repo, ""
    return repo, "/".join(rest)


def full_name(model: str) -> str:
    """Returns a model name in its canonical form: a Hub id, or an absolute path."""
    place, inner = parse_source(model)
    return str(place.resolve() / inner) if isinstance(place, Path) else join(place, inner)


def open_source(model: str, report: Report) -> tuple[Source, str]:
    place, wanted = parse_source(model)
    if isinstance(place, Path):
        return LocalSource(place), wanted
    from engine.sources.download import open_repo  # This imports the Hub's library, which is slow.

    source = open_repo(place, report)
    return source, _model_of_file(wanted, source) if wanted in source.files else wanted


def _model_of_file(name: str, source: Source) -> str:
    """Returns the path of the model that the file `name` belongs to, or else the path of the file's folder."""
    variants, folder = find_variants(source.files), name.rpartition("/")[0]
    if owner := next((v for v in variants if name in (v.path, *graph_and_weights(v.path, [name]))), None):
        return owner.path
    # A graph of a precision that cannot be opened must not stand for another.
    is_other_graph = ".onnx" in name and join(folder, CONFIG_NAME) not in source.files
    return name if is_other_graph else folder


def _is_graph_folder(path: Path) -> bool:
    return path.name == "onnx" and not (path / CONFIG_NAME).exists() and (path.parent / "config.json").exists()


def fetch_graphs(found: FoundModel, report: Report) -> list[Path]:
    """Fetches and returns the ONNX files whose weights are external, and which are therefore quick to inspect."""
    files, names = found.source.files, _graph_names(found, describe_model(found, report))
    graphs = [name for name in names if name in files and len(graph_and_weights(name, files)) > 1]
    found.source.fetch(graphs, report)
    return [found.source.root / name for name in graphs]


def fetch_model(found: FoundModel, report: Report) -> ModelFolder:
    """Fetches the graphs, weights, configs and tokenizer of a model that is already in ONNX format."""
    folder = describe_model(found, report)
    weights = [name for graph in _graph_names(found, folder) for name in graph_and_weights(graph, found.source.files)]
    tokenizer = folder.tokenizer_folder.relative_to(found.folder).as_posix()
    side_files = found.existing_files(*SIDE_FILES, *(join(tokenizer, name) for name in SIDE_FILES))
    found.source.fetch(dict.fromkeys([*side_files, *weights]), report)
    return folder


def params_with_model_defaults(
    found: FoundModel, params: GeneratorParams, report: Report
) -> tuple[GeneratorParams, tuple[Notice, ...]]:
    """Returns `params` with the model's defaults applied, and any notices on its config. Fetches no weights."""
    if found.variant.layout != "safetensors":
        folder = describe_model(found, report)
        return folder.with_model_defaults(params), folder.notices
    notices: list[Notice] = []
    found = base_checkpoint(found, report)
    found.source.fetch(found.existing_files("config.json", GENERATION_CONFIG_NAME), report)
    sees_images = ModelKind.from_file(found.folder / "config.json", notices).vision_config is not None
    _, options = read_generation_config(found.folder, notices)
    return with_model_layer(params, options, sees_images), tuple(notices)


def _graph_names(found: FoundModel, folder: ModelFolder) -> list[str]:
    return [graph.path.relative_to(found.source.root).as_posix() for graph in folder.graphs]


def describe_model(found: FoundModel, report: Report) -> ModelFolder:
    """Fetches only the configs of an ONNX model, and describes the model from them."""
    if found.variant.layout == "genai":
        found.source.fetch(found.existing_files(CONFIG_NAME, GENERATION_CONFIG_NAME), report)
        return read_genai_folder(found.folder, found.name)
    found.source.fetch(found.existing_files("config.json", GENERATION_CONFIG_NAME), report)
    graphs = graphs_by_role(found.variant.path, found.source.files)
    paths = {role: found.source.root / name for role, name in graphs.items()}
    return read_optimum_folder(found.folder, paths, found.name)
