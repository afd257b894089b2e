"""Converts a checkpoint when it is first opened, and keeps the conversion in the data folder."""

import re
from dataclasses import replace
from pathlib import Path

from engine.convert.folder import (
    CONVERTER_VERSION,
    WriteDecoder,
    check_convertible,
    convert_folder,
    write_plain_decoder,
)
from engine.convert.target import Target
from engine.core.notices import Code, Notice
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.events import Report
from engine.core.requests.load_options import PRECISIONS
from engine.sources.description import ModelFolder
from engine.sources.genai import CONFIG_NAME, read_genai_folder
from engine.sources.locate import FoundModel, base_checkpoint
from engine.sources.shards import INDEX_NAME, weight_files
from engine.sources.sizes import automatic_precision, converted_bytes, disk_to_convert, memory_needed
from engine.sources.source import LocalSource, lock_visibly
from engine.sources.stored import OLDEST_USABLE_CONVERTER, reading_download
from engine.sources.variants import ADAPTER_CONFIG_NAME, ADAPTER_NAME, SIDE_FILES, join

_VERSION_2_DIRECTML_NOTICE = Notice(
    Code.OLD_CONVERSION,
    "An earlier version of this app made this conversion, and DirectML cannot capture its graph. "
    "Unload and delete it on the Models tab, then open the model to convert it again.",
)


def converted_model(found: FoundModel, target: Target, report: Report) -> ModelFolder:
    """Returns a checkpoint's saved ONNX conversion for `target`'s precision and provider, converting it if need be."""
    out = _conversion_folder(found, base_checkpoint(found, report), target.precision, target.provider)
    if not (out / CONFIG_NAME).is_file():
        with lock_visibly(out, report, f"downloading or converting {found.name}"):
            if not (out / CONFIG_NAME).is_file():  # Another process may have converted it meanwhile.
                fetch_and_convert(found, out, target, report)
    folder = replace(read_genai_folder(out, found.name), is_converted=True)
    if target.provider == "dml" and out.name.endswith("-v2"):  # A stored conversion of converter version 2.
        return replace(folder, notices=(*folder.notices, _VERSION_2_DIRECTML_NOTICE))
    return folder


def choose_precision(found: FoundModel, provider: str, memory: int, report: Report) -> tuple[str, list[Notice]]:
    """Returns what the precision "auto" means for a checkpoint, given `memory` bytes, and why if that is not int8."""
    base = base_checkpoint(found, report)
    converted = [one for one in PRECISIONS if (_conversion_folder(found, base, one, provider) / CONFIG_NAME).is_file()]
    has_checkpoint, size = not base.missing_bytes, base.variant.size
    if not converted or has_checkpoint:
        base.source.fetch(base.existing_files("config.json"), report)
        size = 2 * base.parameters
    precision = automatic_precision(size, memory, converted, has_checkpoint)
    if precision == "int8":
        return precision, []
    if converted and not has_checkpoint:
        text = f"{found.name} runs in {precision}, since int8 would need its checkpoint to be downloaded again."
        return precision, [Notice(Code.PRECISION_CHOSEN, text)]
    needed = byte_size(memory_needed(converted_bytes(size, "int8")))
    text = (
        f"{found.name} runs in int4, which is less accurate than int8. "
        f"int8 needs about {needed} of memory, and {byte_size(memory)} is available."
    )
    return precision, [Notice(Code.PRECISION_CHOSEN, text)]


def _conversion_folder(found: FoundModel, base: FoundModel, precision: str, provider: str) -> Path:
    """Returns the folder of a checkpoint's newest usable conversion, or else the folder for a new one."""
    revision = _revision(found) if base is found else _revision(found) + _revision(base)
    key = (re.sub(r"\W", "_", found.variant.folder), precision, provider, revision)
    newest_first = [
        found.source.store / "-".join(filter(None, (*key, f"v{version}")))
        for version in range(CONVERTER_VERSION, OLDEST_USABLE_CONVERTER - 1, -1)
    ]
    return next((path for path in newest_first if (path / CONFIG_NAME).is_file()), newest_first[0])


def fetch_and_convert(
    found: FoundModel, out: Path, target: Target, report: Report, write_decoder: WriteDecoder = write_plain_decoder
) -> None:
    """Downloads the files of a checkpoint, or of an adapter and its base, and converts them into `out`."""
    base, adapter = base_checkpoint(found, report), found.folder if found.variant.is_adapter else None
    with reading_download(base.source), reading_download(found.source):
        base.source.fetch(base.existing_files("config.json", INDEX_NAME), report)
        check_convertible(base.folder, join(base.source.name, base.variant.folder), target, adapter)
        names = base.existing_files(*SIDE_FILES, *weight_files(base.folder))
        base.source.fetch(names, report, spare_bytes=disk_to_convert(base.variant.size, target.precision))
        origin = {"source": found.name, "revision": base.source.revision(names)}
        if not isinstance(found.source, LocalSource):
            origin["repo"] = found.source.name
        if adapter:
            names = found.existing_files(*SIDE_FILES, ADAPTER_NAME, ADAPTER_CONFIG_NAME)
            found.source.fetch(names, report)
            origin |= {"base": base.name, "base_revision": origin["revision"], "revision": found.source.revision(names)}
        convert_folder(base.folder, out, target, origin, report, adapter, write_decoder)


def _revision(found: FoundModel) -> str:
    """Returns a short id that changes whenever the checkpoint's weights, configs or tokenizer change."""
    known = (*SIDE_FILES, ADAPTER_CONFIG_NAME)
    siblings = [name for name in found.source.files if Path(name).parent == Path(found.variant.folder)]
    names = [name for name in siblings if name.endswith(".safetensors") or Path(name).name in known]
    return found.source.revision(sorted(names))
