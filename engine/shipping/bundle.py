"""Writes a bundle: one folder with the model, the prompt, the programs and the cases, which works wherever it is."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from engine.core.chat.pictures import Picture
from engine.core.notices import Notice
from engine.core.options.params import GeneratorParams, chosen_values
from engine.core.options.presets import preset_text
from engine.core.parsing.text_files import read_json_object
from engine.core.requests.events import Progress, Report
from engine.core.requests.origin import Origin
from engine.core.storage import atomic_folder, explain_write_errors, is_zip, require_space, require_unused
from engine.evaluation.example_pool import load_pool
from engine.shipping.archives import Content, pieces_of, zip_stream
from engine.shipping.bundle_format import CASES_NAME, MANIFEST_NAME, BundleManifest, RecordedCase, ScoringRecord
from engine.shipping.chat_pieces import ChatProbe
from engine.shipping.exports import PROMPT_ALLOWANCE, config_for
from engine.shipping.pictures import as_png
from engine.shipping.plan import ALL_LOGITS_GRAPH, ExportPlan
from engine.shipping.programs import TEMPLATES, Programs, as_json
from engine.shipping.provenance import Provenance, provenance_of
from engine.sources.genai import CONFIG_NAME
from engine.text.foundry_template import FOUNDRY_FILE_NAME

_SIDE_FILES = re.compile(
    r"(tokenizer|special_tokens_map|added_tokens|chat_template|\w*processor_config|\w+_processor)\.(json|jinja|model)"
)
# Where a fine-tuned model's tokenizer_config.json says in which folder it was made.
_PATH_KEYS = ("name_or_path", "_name_or_path", "tokenizer_file", "special_tokens_map_file", "vocab_file")
_PRESET_POOL = "preset.pool"
# The settings that are files of their own, for people to read and change.
_PROMPT_FILES = {
    "chat": "chat.txt",
    "turn": "turn.txt",
    "message": "message.txt",
    "examples": "examples.json",
    "pool": "pool.json",
    "tool_results": "tool_results.txt",
    "grammar": "grammar.lark",
}


@dataclass(frozen=True)
class BundleCases:
    """The cases for a bundle. `pictures` has the files that they name, by their path in the bundle.

    `notices` say which cases could not be run.
    """

    cases: Sequence[RecordedCase] = ()
    scoring: ScoringRecord = field(default_factory=ScoringRecord)
    pictures: Mapping[str, Picture] = field(default_factory=dict)
    notices: Sequence[Notice] = ()


def write_bundle(out: Path, title: str, programs: Programs, origin: Origin, cases: BundleCases, report: Report) -> None:
    """Writes a folder, or a zip file if `out` has that suffix. It appears only once it is complete."""
    require_unused(out)
    out, files = out.resolve(), dict(_files(title, programs, origin, cases, report))
    total, done = sum(one.stat().st_size for one in files.values() if isinstance(one, Path)), 0
    require_space(out, total, "The bundle")

    def pieces(content: Content | Picture) -> Iterator[bytes]:
        nonlocal done
        for piece in pieces_of(as_png(content) if isinstance(content, Picture) else content):
            yield piece
            done += len(piece) if isinstance(content, Path) else 0
            report(Progress(phase="copying", done=done, total=total))

    with explain_write_errors(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        if is_zip(out):
            with TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as staging:
                with (partial := Path(staging, out.name)).open("wb") as file:
                    file.writelines(zip_stream((f"{out.stem}/{name}", pieces(one)) for name, one in files.items()))
                partial.rename(out)
            return
        with atomic_folder(out) as folder:
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    file.writelines(pieces(content))


def _files(
    title: str, programs: Programs, origin: Origin, cases: BundleCases, report: Report
) -> Iterator[tuple[str, Content | Picture]]:
    plan, params = programs.plan, programs.plan.params
    runtime, provenance = plan.destination.runtime, provenance_of(plan.destination.folder, origin, report)
    manifest = BundleManifest(
        title=title,
        model=provenance.name,
        fingerprint=origin.fingerprint,
        provider=runtime.provider,
        windows_ml=runtime.is_windows_ml,
        requirements=list(runtime.requirements),
        is_sampled=plan.is_sampled,
        scored_with={name: getattr(origin, name) for name in ("provider", "processor", "versions")},
        scoring=cases.scoring,
    )
    yield MANIFEST_NAME, as_json(manifest.model_dump()) + "\n"
    rows = (json.dumps(case.model_dump(exclude_defaults=True), ensure_ascii=False) for case in cases.cases)
    yield CASES_NAME, "".join(f"{row}\n" for row in rows)
    yield from cases.pictures.items()
    pool = {"example_pool": _PRESET_POOL} if "pool" in programs.settings else {}
    if pool:
        yield _PRESET_POOL, load_pool(params.example_pool).as_text(params.prompt_template)
    yield "preset.yaml", preset_text(chosen_values(params) | pool, f"The settings of the bundle {title}.")
    # Git on Windows would change the line breaks in the prompt.
    yield ".gitattributes", "* -text\n"
    yield from _settings_files(programs)
    about = {
        "manifest": manifest,
        "provenance": provenance,
        "cases": cases.cases,
        "notices": (*plan.notices, *cases.notices),
    }
    for template in sorted(TEMPLATES.rglob("*.jinja")):
        if not template.name.startswith("_"):
            name = template.relative_to(TEMPLATES).as_posix().removesuffix(".jinja")
            if text := programs.render(name, **about):  # A file for a feature that is not used is empty.
                yield name, text
    yield from ((f"model/{name}", content) for name, content in _model_files(title, plan, provenance))


def _settings_files(programs: Programs) -> Iterator[tuple[str, Content]]:
    settings, params = dict(programs.settings), programs.plan.params
    files = {name: f"prompt/{file}" for name, file in _PROMPT_FILES.items() if name in settings}
    for name, file in files.items():
        value = settings.pop(name)
        yield file, value if isinstance(value, str) else as_json(value) + "\n"
    yield "settings.json", as_json({"files": files, **settings}) + "\n"
    for name, text in (("schema", params.json_schema), ("tools", params.tools)):
        if text:
            yield f"prompt/{name}.json", as_json(json.loads(text)) + "\n"


def _model_files(title: str, plan: ExportPlan, provenance: Provenance) -> Iterator[tuple[str, Content]]:
    # Imported here because onnx is slow to import.
    from engine.convert.all_logits import all_logits_graph
    from engine.sources.graph import inspect_graph

    folder = plan.destination.folder
    for graph in folder.graphs:
        for path in (graph.path, *inspect_graph(graph.path).weight_files):
            yield path.relative_to(folder.path).as_posix(), path
    if plan.needs_all_logits_graph:
        yield ALL_LOGITS_GRAPH, all_logits_graph(folder.decoder.path)
    for place in dict.fromkeys((folder.path, folder.tokenizer_folder)):
        yield from ((path.name, path) for path in sorted(place.iterdir()) if _SIDE_FILES.fullmatch(path.name))
    if config := read_json_object(folder.tokenizer_folder / "tokenizer_config.json", optional=True):
        kept = {key: value for key, value in config.items() if key not in _PATH_KEYS}
        yield "tokenizer_config.json", json.dumps(kept, indent=2, ensure_ascii=False) + "\n"
    yield CONFIG_NAME, config_for(plan, PROMPT_ALLOWANCE)[0]
    if plan.pictures:
        yield plan.pictures.processor_file, as_json(plan.pictures.processor) + "\n"
    yield FOUNDRY_FILE_NAME, as_json(_foundry_model(title, plan)) + "\n"
    yield from provenance.licence_files.items()


def _foundry_model(title: str, plan: ExportPlan) -> dict[str, object]:
    """Returns what Foundry Local needs to list the model. It has the model's plain chat, without the tuned prompt."""
    own = read_json_object(plan.destination.folder.path / FOUNDRY_FILE_NAME, optional=True)
    plain = GeneratorParams("precise", chat_template=plan.params.chat_template, template_args=plan.params.template_args)
    prompt = ChatProbe(plan.destination.prompts, plain).with_question("{Content}")
    name = "-".join(re.findall(r"[a-z0-9]+", title.lower())) or "model"
    return {"PromptTemplate": {"assistant": "{Content}", "prompt": prompt}} | own | {"Name": f"{name}:1"}
