"""The first half of opening a model: finding, downloading and converting it, and making a Plan to run it.

This needs little memory, so the model that is already loaded can keep serving requests meanwhile.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from engine.convert.target import Target
from engine.core.errors import InputError, NotEnoughMemoryError
from engine.core.notices import Code, Notice
from engine.core.parsing.typed_values import byte_size, listed
from engine.core.requests.events import Report
from engine.core.requests.load_options import LoadOptions, build_provider
from engine.core.storage import require_unused
from engine.families.graph import GraphFacts
from engine.runtime.installation import require_runtime
from engine.runtime.machine import free_memory
from engine.runtime.plan import Plan
from engine.sources.description import ModelFolder
from engine.sources.locate import (
    FoundModel,
    describe_model,
    fetch_graphs,
    fetch_model,
    find_model,
    full_name,
    restarts_if_repo_changed,
)
from engine.sources.source import LocalSource


def model_on_disk(found: FoundModel, target: Target, report: Report) -> ModelFolder:
    """Returns a model's folder, downloading and converting it if need be. `target` applies only to a conversion."""
    if found.variant.layout == "safetensors":
        from engine.convert.conversions import converted_model  # This imports onnx, which is slow.

        folder = converted_model(found, target, report)
    else:
        folder = fetch_model(found, report)
    folder.check_files()
    if not (changed := folder.changed_weights()):
        return folder
    problem = f"{listed(changed)} in {folder.path} changed after the model was converted."
    if folder.is_converted:
        raise InputError(f"{problem} The conversion is damaged. Delete it on the Models tab, and open the model again.")
    # A folder that the user named may have been changed on purpose, as by an optimiser.
    notice = Notice(Code.WEIGHTS_CHANGED, f"{problem} Unless you changed it on purpose, convert the model again.")
    return replace(folder, notices=(*folder.notices, notice))


@restarts_if_repo_changed
def convert_to(source: str, out: Path, precision: str, provider: str, report: Report) -> None:
    """Converts the safetensors model `source` to ONNX in the folder `out`, downloading it if need be."""
    from engine.convert.conversions import fetch_and_convert

    target = Target(precision, provider)
    require_unused(out)
    fetch_and_convert(find_model(source, provider, report, only_safetensors=True), out, target, report)


@restarts_if_repo_changed
def model_to_ship(source: str, provider: str, report: Report) -> tuple[ModelFolder, str]:
    """Returns the model folder and execution provider to export settings for, without loading the model.

    A provider other than "auto" need not be available on this computer.
    """
    require_runtime()
    from engine.runtime.providers import present_gpus, provider_named, require_compatible
    from engine.sources.graph import inspect_graph

    if provider == "auto" and present_gpus():
        plan = prepare_model(LoadOptions(source, check_memory=False), report)
        return plan.folder, plan.provider
    wanted = "cpu" if provider == "auto" else provider
    found, target = find_model(source, wanted, report), Target(provider=wanted)
    if found.variant.layout == "safetensors":
        from engine.convert.conversions import choose_precision

        target = Target(choose_precision(found, wanted, free_memory(), report)[0], wanted)
    folder = model_on_disk(found, target, report)
    if provider == "auto":
        return folder, next(iter(folder.decoder.settings.provider_options), "cpu")
    require_compatible(provider_named(provider, allow_unavailable=True), folder, inspect_graph(folder.decoder.path))
    return folder, provider


@restarts_if_repo_changed
def prepare_model(options: LoadOptions, report: Report) -> Plan:
    """Downloads or converts a model if need be, checks that it can run here, and returns a Plan for loading it.

    The plan's options have the precision that "auto" stood for.
    """
    # Only the process that runs a model loads onnxruntime.
    require_runtime()
    from engine.runtime.providers import provider_named
    from engine.sources.graph import inspect_graph

    wanted = provider_named(preferred_provider(options.provider))
    found = find_model(options.model, wanted.name, report)
    if options.check_memory and (gpu_memory := wanted.own_memory()):
        _require_weights_fit(found, gpu_memory)
    if found.variant.layout != "safetensors" and not isinstance(found.source, LocalSource):
        plan_without_weights(options, describe_model(found, report), fetch_graphs(found, report))
    target, notices = _conversion_target(options, found, report)
    folder = model_on_disk(found, target, report)
    graphs = {graph.path: inspect_graph(graph.path) for graph in folder.graphs}
    weight_files = tuple(path for graph in graphs.values() for path in graph.weight_files)
    folder = replace(folder, weight_files=weight_files, notices=(*folder.notices, *notices))
    folder.fingerprint  # noqa: B018 - cached now, in case the files change after they are loaded
    return _checked_plan(replace(options, precision=target.precision), folder, graphs)


def preferred_provider(asked: str) -> str:
    """Returns the provider whose build of a model is taken: the one `asked` for, or for "auto" the best one here."""
    from engine.runtime.providers import present_gpus

    return next((gpu.name for gpu in present_gpus()), "cpu") if asked == "auto" else asked


def can_run_on(provider: str) -> bool:
    from engine.runtime.providers import present_gpus

    return provider in ("cpu", *(gpu.name for gpu in present_gpus()))


def conversion_provider(asked: str) -> str:
    """Returns the provider that a checkpoint is converted for. That is a GPU only if one is `asked` for by name."""
    return "cpu" if asked == "auto" else build_provider(asked)


def plan_without_weights(options: LoadOptions, folder: ModelFolder, paths: Collection[Path]) -> Plan | None:
    """Raises InputError if the ONNX files at `paths`, whose weights may be absent, show that a model cannot run here.

    Returns how it would run, or None if its decoder is not among the files.
    """
    from engine.runtime.operators import require_operators
    from engine.sources.graph import inspect_graph

    graphs = {path: inspect_graph(path, has_weights=False) for path in paths}
    if folder.decoder.path in graphs:
        return _checked_plan(options, folder, graphs)
    for graph in graphs.values():
        require_operators(folder.name, graph.operators)
    return None


def _conversion_target(options: LoadOptions, found: FoundModel, report: Report) -> tuple[Target, list[Notice]]:
    """Returns the precision and provider to convert a checkpoint for, and a notice if "auto" does not give int8."""
    from engine.runtime.providers import provider_named

    provider = conversion_provider(options.provider)
    if options.precision != "auto":
        return Target(options.precision, provider), []
    if found.variant.layout != "safetensors":
        return Target(provider=provider), []
    from engine.convert.conversions import choose_precision

    memory = provider_named(provider).own_memory() or free_memory()
    precision, notices = choose_precision(found, provider, min(memory, options.memory_limit or memory), report)
    return Target(precision, provider), notices


def _checked_plan(options: LoadOptions, folder: ModelFolder, graphs: Mapping[Path, GraphFacts]) -> Plan:
    """Returns the Plan for a model's graphs, or raises InputError if they cannot run on this computer."""
    from engine.runtime.operators import require_operators
    from engine.runtime.providers import choose_provider, present_gpus

    gpus = present_gpus()
    for graph in graphs.values():
        require_operators(folder.name, graph.operators)
    plan = Plan(options, folder, graphs, "cpu", tuple(gpu.name for gpu in gpus), full_name(options.model))
    obstacle = folder.family().why_unsupported(plan.decoder)
    if not obstacle and plan.decoder.name("inputs_embeds") in plan.decoder.graph.inputs and not folder.embedding:
        obstacle = "takes embeddings, but the folder has no embedding graph"
    if obstacle:
        raise InputError(f"{folder.name} cannot run here: its decoder {obstacle}. Choose another build or model.")
    provider = choose_provider(options.provider, folder, plan.decoder.graph, gpus)
    # A model's config can turn graph capture off, with the same setting that onnxruntime-genai reads.
    configured = folder.decoder.settings.provider_options.get(provider.name, {}).get("enable_graph_capture", "1")
    captures = options.capture and configured.lower() not in ("0", "false")
    return replace(plan, provider=provider.name, captures=captures if provider.capture_config_key else None)


def _require_weights_fit(found: FoundModel, gpu_memory: int) -> None:
    """Raises NotEnoughMemoryError if a GPU model's weight files alone exceed `gpu_memory`. This needs no download."""
    if found.variant.layout == "genai" and found.variant.size > gpu_memory and found.variant.is_for_gpu:
        error = NotEnoughMemoryError(
            f"{found.name} has {byte_size(found.variant.size)} of weights, but {byte_size(gpu_memory)} is "
            "available on the GPU. Choose a smaller model, or use the CPU (provider cpu)."
        )
        error.on_gpu = True
        raise error
