"""Finds the models in other programs' caches that are fully downloaded and that this engine can open."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engine.convert.config import read_features
from engine.core.errors import InputError
from engine.core.parsing.text_files import read_json_object
from engine.core.parsing.validation import Section
from engine.core.requests.events import ignore_progress
from engine.sources.caches import CachedFolder, cached_folders
from engine.sources.locate import FoundModel, describe_model
from engine.sources.shards import weight_files
from engine.sources.source import LocalSource
from engine.sources.variants import ADAPTER_CONFIG_NAME, find_variants

_GENERATOR_SUFFIXES = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel")
_NPU_PROVIDERS = frozenset({"qnn", "openvino", "vitisai", "ryzenai", "nvtensorrtrtx"})


class _ArchitectureNames(Section):
    """The part of config.json that says whether a model generates text."""

    architectures: tuple[str, ...] = ()


@dataclass(frozen=True)
class DiscoveredModel:
    """A model that another `program` downloaded. `builds` maps each usable version's path in `folder` to its size."""

    folder: Path
    program: str
    builds: dict[str, int]


def discovered_models() -> list[DiscoveredModel]:
    models = (
        DiscoveredModel(cached.folder, cached.program, dict(_usable_builds(cached))) for cached in cached_folders()
    )
    return [model for model in models if model.builds]


def _usable_builds(cached: CachedFolder) -> Iterator[tuple[str, int]]:
    source = LocalSource(cached.folder)
    for variant in find_variants(source.files):
        with suppress(InputError, OSError):
            if _can_open(FoundModel(source, variant)):
                yield variant.path, variant.size


def _can_open(found: FoundModel) -> bool:
    if found.variant.is_adapter:
        return read_json_object(found.folder / ADAPTER_CONFIG_NAME).get("task_type") == "CAUSAL_LM"
    if found.variant.layout == "genai":
        folder = describe_model(found, ignore_progress)
        folder.check_files()
        return not (found.variant.is_for_npu or _NPU_PROVIDERS & folder.decoder.settings.provider_options.keys())
    architectures = _ArchitectureNames.from_file(found.folder / "config.json").architectures
    if not any(name.endswith(_GENERATOR_SUFFIXES) for name in architectures):
        return False
    if found.variant.layout == "optimum":
        describe_model(found, ignore_progress).check_files()
        return True
    needed = ["tokenizer.json", *weight_files(found.folder)]
    return len(found.existing_files(*needed)) == len(needed) and not read_features(found.folder).unsupported_feature()
