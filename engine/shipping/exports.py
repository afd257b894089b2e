"""Exports the current settings as a genai_config.json, a Python or C# program, or a preset."""

import difflib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.options.foreign import GENAI_ONLY
from engine.core.options.params import GeneratorParams, chosen_values, conflict_in, option_notices
from engine.core.options.presets import preset_text
from engine.core.options.table import OPTIONS
from engine.core.parsing.text_files import parse_json, read_model_text
from engine.core.parsing.typed_values import normalise_name, read_bool
from engine.shipping.pictures import config_changes
from engine.shipping.plan import ALL_LOGITS_GRAPH, N_GRAM_MODE, Destination, ExportPlan, plan_export
from engine.shipping.programs import Programs
from engine.sources.genai import CONFIG_NAME

FORMATS = ("genai-config", "python", "csharp", "preset")
PROMPT_ALLOWANCE = 1024
_PLUG_IN_NOTICE = Notice(
    Code.EXPORT_SETUP, "Your app must register the WebGPU plug-in first, as the Python export does."
)


@dataclass(frozen=True)
class Export:
    """An exported file. `notices` list its caveats, and `diff` shows how a config differs from the model's."""

    file_name: str
    text: str
    notices: tuple[Notice, ...] = ()
    diff: str = ""


def export(
    kind: str,
    params: GeneratorParams,
    destination: Destination | None,
    prompt_tokens: int = PROMPT_ALLOWANCE,
    *,
    leave_out: bool = False,
) -> Export:
    """Returns the settings exported in the format `kind`. `params` must already include the model's defaults.

    A config's `max_length` leaves room for a prompt of `prompt_tokens`. `leave_out` is as in `plan_export`.
    """
    if kind == "preset":
        conflicts = [Notice(Code.LIKELY_MISTAKE, conflict)] if (conflict := conflict_in(params)) else []
        notices = (*conflicts, *option_notices(params))
        return Export("tuned.yaml", preset_text(chosen_values(params), "Exported from ONNX Playground."), notices)
    if destination is None:
        raise InputError("No model is loaded. Open one first, or export a preset.")
    plan = plan_export(params, destination, "config" if kind == "genai-config" else "program", leave_out=leave_out)
    runtime = destination.runtime
    setup = [_PLUG_IN_NOTICE] if runtime.provider == "webgpu" else []
    if kind == "python":
        return Export("tuned.py", Programs(plan).snippet(kind), plan.notices)
    if kind == "csharp":
        return Export("Program.cs", Programs(plan).snippet(kind), (*setup, *plan.notices))

    before, (after, length) = read_model_text(destination.folder.path / CONFIG_NAME), config_for(plan, prompt_tokens)
    is_capped = length == plan.length_limit
    reason = "the current length limit" if is_capped else f"{prompt_tokens:,} for the prompt plus max_new_tokens"
    about = [f"max_length is {length:,}: {reason}. onnxruntime-genai counts prompt and reply together."]
    if runtime.provider != "cpu" or runtime.is_windows_ml:
        packages = f"pip install {' '.join(runtime.requirements)}. In .NET, add {runtime.nuget_name} {runtime.version}"
        about.append(f"To run this config: {packages}.")
    if {*plan.end_ids} != {*destination.folder.end_ids}:
        about.append(f"eos_token_id is set to {plan.end_ids}, the tokens that end a reply in the playground.")
    if params.system_prompt:
        setup.append(Notice(Code.EXPORT_OMITS, "system_prompt is left out: your app puts it into each prompt."))
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), CONFIG_NAME, CONFIG_NAME, lineterm="")
    notices = (*(Notice(Code.EXPORT_SETUP, text) for text in about), *setup, *plan.notices)
    return Export(CONFIG_NAME, after, notices, "\n".join(lines))


def config_for(plan: ExportPlan, prompt_tokens: int) -> tuple[str, int]:
    """Returns the model's genai_config.json with the plan's settings, and the `max_length` in it."""
    destination, length = plan.destination, min(plan.length_limit, prompt_tokens + plan.params.max_new_tokens)
    text, provider = read_model_text(destination.folder.path / CONFIG_NAME), destination.runtime.provider
    text = _with_entry(text, (), "search", _merged_search(text, {**plan.search, "max_length": length}))
    if destination.changes_provider:
        providers: list[object] = [] if provider == "cpu" else [{provider: {}}]
        text = _with_entry(text, ("model", "decoder", "session_options"), "provider_options", providers)
    if {*plan.end_ids} != {*destination.folder.end_ids}:
        text = _with_entry(text, ("model",), "eos_token_id", plan.end_ids)
    if plan.needs_all_logits_graph:
        text = _with_entry(text, ("model", "decoder"), "filename", ALL_LOGITS_GRAPH)
    for name, value in N_GRAM_MODE.items() if plan.speculates else ():
        text = _with_entry(text, ("speculative",), name, value)
    changes = config_changes(destination.folder, destination.prompts, plan.pictures)
    for name, value in changes.pop("vision", {}).items():
        text = _with_entry(text, ("model", "vision"), name, value)
    for name, value in changes.items():
        text = _with_entry(text, ("model",), name, value)
    return text, length


def _with_entry(text: str, blocks: tuple[str, ...], name: str, value: object) -> str:
    """Returns the JSON `text` with `name` set to `value` inside the nested objects that `blocks` names."""
    block = config = parse_json(text, CONFIG_NAME, allow_repeats=True)
    for wanted in blocks:
        key = _key_as_spelled(block, wanted)
        block[key] = block.get(key) or {}
        block = block[key]
    block.pop(_key_as_spelled(block, name), None)
    block[name] = value
    return _rewrite_json(text, config, name, value)


def _key_as_spelled(block: dict[str, Any], name: str) -> str:
    return next((key for key in block if normalise_name(key) == normalise_name(name)), name)


def _rewrite_json(text: str, config: dict[str, Any], key: str, value: object) -> str:
    """Serialises `config`, keeping the formatting of its old JSON `text` if that is strict and only `key` changed."""
    for found in re.finditer(rf'^([ \t]*)"{key}"\s*:\s*', text, re.MULTILINE):
        with suppress(ValueError):
            end = json.JSONDecoder().raw_decode(text, found.end())[1]
            indent = re.search(r"^[ \t]+", text, re.MULTILINE)
            block = json.dumps(value, indent=indent[0] if indent else 4).replace("\n", f"\n{found[1]}")
            if json.loads(spliced := text[: found.end()] + block + text[end:]) == config:
                return spliced.rstrip("\n") + "\n"
    return json.dumps(config, indent=4, ensure_ascii=False) + "\n"


def _merged_search(text: str, wanted: dict[str, Any]) -> dict[str, Any]:
    """Returns the `search` object of the genai_config.json `text`, updated with `wanted` and keeping its key order."""
    # Keys that onnxruntime-genai would refuse are dropped, and a new key is added only if it differs from the default.
    known = {normalise_name(name): name for name in (*wanted, *GENAI_ONLY, "diversity_penalty")}
    config = parse_json(text, CONFIG_NAME, allow_repeats=True)
    old = config.get(_key_as_spelled(config, "search")) or {}
    entries = [(normalise_name(name), value) for name, value in old.items() if value is not None]
    kept = {known[key]: value for key, value in entries if key in known}
    if isinstance(shares := kept.get("past_present_share_buffer"), str):
        kept["past_present_share_buffer"] = read_bool(shares)
    # genai's own default for top_p is 0, which together with top_k 0 means greedy.
    for name, value in wanted.items():
        if name in kept or name == "top_p" or value != OPTIONS[name].default:
            kept[name] = value
    return kept
