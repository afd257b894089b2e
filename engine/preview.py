"""Says what a model can do before its weights are downloaded: from the catalogue, or from its configs and graphs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from engine.convert.target import Target
from engine.core.errors import EngineError, InputError
from engine.core.options.params import GeneratorParams
from engine.core.requests.events import Report, ignore_progress
from engine.core.requests.load_options import PROVIDER_TITLES, LoadOptions
from engine.loading import conversion_provider, plan_without_weights, preferred_provider
from engine.runtime.installation import require_runtime
from engine.shipping.obstacles import why_genai_cannot_open
from engine.sources.catalogue import CatalogueModel, Skill
from engine.sources.description import ModelFolder
from engine.sources.genai import CONFIG_NAME
from engine.sources.locate import FoundModel, base_checkpoint, describe_model, fetch_graphs, find_model
from engine.sources.optimum import read_optimum_folder
from engine.sources.shards import INDEX_NAME
from engine.sources.variants import SIDE_FILES, graph_and_weights
from engine.text.chat_format import ChatFormat, TemplateMessage
from engine.text.tokenizer import Tokenizer
from engine.worker.process import Timeouts, Worker
from engine.worker.protocol import WorkerCall

# Reading an ONNX file that contains its weights takes as much memory as the file is large.
_MAX_GRAPH_BYTES = 200_000_000
_LAYOUT_FILES = {"genai": (CONFIG_NAME,), "optimum": (), "safetensors": (INDEX_NAME,)}
_NO_GENAI_CONFIG = f"the build has no {CONFIG_NAME}"


@dataclass(frozen=True)
class Fact:
    """Whether something is true of a model, or None if that is not known, and how one can tell."""

    holds: bool | None = None
    why: str = "Its configs have not been read yet."


@dataclass(frozen=True)
class Preview:
    """What a model can do. `runs` is about `provider`, and `exports` about exporting for onnxruntime-genai."""

    pictures: Fact = Fact()
    thinks: Fact = Fact()
    tools: Fact = Fact()
    runs: Fact = Fact()
    exports: Fact = Fact()
    provider: str = "cpu"
    size: int = 0  # The bytes of the weights that opening it reads, or 0 if unknown.
    is_checkpoint: bool = False

    @property
    def facts(self) -> dict[str, Fact]:
        return {one.name: value for one in fields(self) if isinstance(value := getattr(self, one.name), Fact)}


def catalogue_preview(listed: CatalogueModel, asked: str, gpus: Sequence[str]) -> Preview:
    """Returns what the catalogue tells of a model, if the provider `asked` for is used on a computer with `gpus`."""
    wanted = next(iter(gpus), "cpu") if asked == "auto" else asked
    build = listed.build_for(wanted)
    is_cpu_build = build == listed.builds["cpu"]
    provider = "cpu" if asked == "auto" and is_cpu_build else wanted
    if build.is_checkpoint:
        runs, exports = _converts_for(provider), _conversion_exports(listed.sees_pictures)
    else:
        # Only a graph shows whether a build for transformers.js, or for no GPU in particular, runs on a provider.
        runs = Fact(None, "Only its graph can tell, and that has not been read yet.")
        if build.is_genai_folder and provider in listed.builds:
            runs = Fact(True, f"Its publisher has a build for {PROVIDER_TITLES[provider]}.")
        elif build.is_genai_folder and is_cpu_build and provider in ("dml", "cuda"):
            runs = Fact(False, "Its build is for the CPU. Choose the provider auto.")
        exports = _exports(None if build.is_genai_folder else _NO_GENAI_CONFIG)
    if provider not in ("cpu", *gpus):
        runs = Fact(None, f"{PROVIDER_TITLES[provider]} has not been found on this computer.")
    thinks, tools = (
        Fact(skill in listed.skills, "By its publisher's model card and chat template.")
        for skill in (Skill.THINKS, Skill.TOOLS)
    )
    size = int(build.gigabytes * 1e9)
    return Preview(_sees(listed.sees_pictures), thinks, tools, runs, exports, provider, size, build.is_checkpoint)


def read_previews(
    models: Sequence[LoadOptions], may_download: bool, is_cancelled: Callable[[], bool] = lambda: False
) -> list[Preview | EngineError]:
    """Returns what each model's small files tell, or the error that kept them from being read.

    With `may_download`, a Hub model's configs, tokenizer and graphs are fetched, but never its weights. Without it,
    each Hub model must have been listed before. The work is done in a worker process, which loads onnxruntime.
    """
    worker, previews = Worker(Timeouts()), list[Preview | EngineError]()
    try:
        for options in models:
            try:
                call = WorkerCall(_preview, (options, may_download), is_watched=not may_download)
                previews.append(worker.call(call, ignore_progress, is_cancelled))
            except EngineError as error:
                previews.append(error)
                if not worker.alive:
                    worker = Worker(Timeouts())
    finally:
        worker.kill()
    return previews


def _preview(options: LoadOptions, may_download: bool, report: Report) -> Preview:
    require_runtime()
    preferred = preferred_provider(options.provider)
    found = find_model(options.model, preferred)
    is_checkpoint = found.variant.layout == "safetensors"
    provider = conversion_provider(options.provider) if is_checkpoint else preferred
    unknown = Preview(provider=provider, size=found.variant.size, is_checkpoint=is_checkpoint)
    small_files = found.existing_files(*SIDE_FILES, *_LAYOUT_FILES[found.variant.layout])
    if may_download:
        found.source.fetch(small_files, report)
    elif found.variant.is_adapter or not all((found.source.root / name).is_file() for name in small_files):
        return replace(unknown, size=0 if found.variant.is_adapter else unknown.size)
    if is_checkpoint:
        return _checkpoint_preview(found, unknown, report)
    try:
        folder = describe_model(found, report)
    except InputError as error:
        return replace(unknown, runs=Fact(False, str(error)))
    if may_download:
        fetch_graphs(found, report)
    obstacle = why_genai_cannot_open(folder) if found.variant.layout == "genai" else _NO_GENAI_CONFIG
    known = replace(
        _with_skills(unknown, folder), pictures=_sees(folder.vision is not None), exports=_exports(obstacle)
    )
    try:
        plan = plan_without_weights(options, folder, _readable_graphs(found, folder))
    except InputError as error:
        return replace(known, runs=Fact(False, str(error)))
    if plan is None:
        return replace(known, runs=Fact(None, "Its graph has not been read yet. Opening the model checks it."))
    runs = Fact(True, "Its graph suits this provider and the installed onnxruntime.")
    return replace(known, runs=runs, provider=plan.provider)


def _checkpoint_preview(found: FoundModel, unknown: Preview, report: Report) -> Preview:
    from engine.convert.folder import check_convertible  # This imports onnx, which is slow.
    from engine.runtime.providers import provider_named

    base = base_checkpoint(found, report)
    base.source.fetch(base.existing_files(*SIDE_FILES, INDEX_NAME), report)
    known = replace(unknown, size=base.variant.size)
    try:
        check_convertible(base.folder, base.name, Target())
    except InputError as error:
        refused = Fact(False, "This app cannot convert it.")
        return replace(known, pictures=refused, runs=Fact(False, str(error)), exports=refused)
    runs = _converts_for(known.provider)
    try:
        provider_named(known.provider)
        check_convertible(base.folder, base.name, Target(provider=known.provider))
    except InputError as error:
        runs = Fact(False, str(error))
    # The config is read as that of an ONNX model whose graphs are yet to be made.
    folder = read_optimum_folder(base.folder, dict.fromkeys(("decoder", "embedding", "vision"), Path()), found.name)
    if found.existing_files("tokenizer.json") and found.existing_files("tokenizer_config.json"):
        folder = replace(folder, tokenizer_folder=found.folder)
    sees = folder.vision is not None
    known = replace(known, pictures=_sees(sees), runs=runs, exports=_conversion_exports(sees))
    return _with_skills(known, folder)


def _readable_graphs(found: FoundModel, folder: ModelFolder) -> list[Path]:
    """Returns a model's ONNX files that are on disk, except for large ones that contain their weights."""
    files = found.source.files
    names = {graph.path.relative_to(found.source.root).as_posix(): graph.path for graph in folder.graphs}
    is_small = {
        name: files.get(name, 0) < _MAX_GRAPH_BYTES or len(graph_and_weights(name, files)) > 1 for name in names
    }
    return [path for name, path in names.items() if is_small[name] and path.is_file()]


def _with_skills(preview: Preview, folder: ModelFolder) -> Preview:
    """Adds what the chat template tells of thinking and tools. A marker alone is no proof, since models share them."""
    thinks = tools = Fact(None, "Its chat template or tokenizer cannot be read.")
    with suppress(InputError):
        chat_format = ChatFormat(folder, Tokenizer(folder.tokenizer_file), folder.vocab_size or 2**31)
        if chat_format.template is None:
            thinks = tools = Fact(None, "It has no chat template, which would tell.")
        else:
            thinks = _thinks(chat_format)
            if chat_format.tool_use.is_native:
                tools = Fact(True, "Its chat template has a format for tool calls that this app knows.")
            elif "tools" in chat_format.template.variables:
                tools = Fact(None, "Its chat template takes tools, but in a format that this app does not know.")
            else:
                tools = Fact(False, "Its chat template has no place for tools. This app can still show it tools.")
    return replace(preview, thinks=thinks, tools=tools)


def _thinks(chat_format: ChatFormat) -> Fact:
    params, question = GeneratorParams(), [TemplateMessage("user", "Hi")]
    prompt = chat_format.render(question, chat_format.template_variables(params))
    if chat_format.finish_prompt(prompt, params)[1].begins_thinking:
        return Fact(True, "Its chat template begins each reply with a thought.")
    on, off = (chat_format.template_variables(params.replace(thinking=switch)) for switch in ("on", "off"))
    has_effort = chat_format.template is not None and "reasoning_effort" in chat_format.template.variables
    if has_effort or chat_format.render(question, on) != chat_format.render(question, off):
        return Fact(True, "Its chat template has a setting for thinking.")
    if chat_format.can_think:
        return Fact(None, "It has markers for thoughts, but so have models that were not trained to think.")
    return Fact(False, "Its chat template has no markers or setting for thoughts.")


def _sees(sees_pictures: bool) -> Fact:
    return Fact(sees_pictures, f"It has {'a' if sees_pictures else 'no'} vision part that this app can run.")


def _converts_for(provider: str) -> Fact:
    return Fact(True, f"This app converts it for {PROVIDER_TITLES[provider]}.")


def _conversion_exports(sees_pictures: bool) -> Fact:
    return _exports("it does not know this model's type" if sees_pictures else None)


def _exports(obstacle: str | None) -> Fact:
    if obstacle:
        return Fact(False, f"onnxruntime-genai cannot open it: {obstacle}.")
    return Fact(True, "It opens from a folder in onnxruntime-genai's layout.")
