"""Which of the models in other programs' caches are whole, and of a kind that opens here."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engine.convert.config import read_features
from engine.core.errors import InputError
from engine.core.parsing.text_files import read_json_object
from engine.core.parsing.validation import Section
from engine.core.requests.events import ignore_progress
from engine.sources.caches import Cached, cached_folders
from engine.sources.locate import Found, describe
from engine.sources.shards import weight_files
from engine.sources.source import LocalSource
from engine.sources.variants import ADAPTER_CONFIG_NAME, find_variants

_WRITERS = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel")
_NPU_PROVIDERS = frozenset({"qnn", "openvino", "vitisai", "ryzenai", "nvtensorrtrtx"})


class _Kind(Section):
    architectures: tuple[str, ...] = ()


@dataclass(frozen=True)
class Discovered:
    """`builds` maps each path inside the folder that opens it to its bytes."""

    folder: Path
    keeper: str
    builds: dict[str, int]


def discovered_models() -> list[Discovered]:
    models = (Discovered(cached.folder, cached.keeper, dict(_builds(cached))) for cached in cached_folders())
    return [model for model in models if model.builds]


def _builds(cached: Cached) -> Iterator[tuple[str, int]]:
    source = LocalSource(cached.folder)
    for variant in find_variants(source.files):
        with suppress(InputError, OSError):
            if _opens(Found(source, variant)):
                yield variant.path, variant.size


def _opens(found: Found) -> bool:
    if found.variant.is_adapter:
        return read_json_object(found.folder / ADAPTER_CONFIG_NAME).get("task_type") == "CAUSAL_LM"
    if found.variant.layout == "genai":
        folder = describe(found, ignore_progress)
        folder.check_files()
        return not (found.variant.is_for_npu or _NPU_PROVIDERS & folder.decoder.settings.provider_options.keys())
    if not any(name.endswith(_WRITERS) for name in _Kind.from_file(found.folder / "config.json").architectures):
        return False
    if found.variant.layout == "optimum":
        describe(found, ignore_progress).check_files()
        return True
    needed = ["tokenizer.json", *weight_files(found.folder)]
    return len(found.present(*needed)) == len(needed) and not read_features(found.folder).unsupported()
