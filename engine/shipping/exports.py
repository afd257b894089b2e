"""The settings in force as a file for another program."""

import difflib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engine.core.errors import InputError
from engine.core.options.foreign import GENAI_ONLY
from engine.core.options.params import GeneratorParams, chosen_values, conflict_in, notes_on
from engine.core.options.presets import preset_text
from engine.core.options.table import OPTIONS
from engine.core.parsing.text_files import MAX_CONFIG_BYTES, parse_json, read_text
from engine.core.parsing.typed_values import normalise_name, read_bool
from engine.shipping.genai import ship, why_genai_cannot_open
from engine.shipping.programs import csharp_program, python_program
from engine.sources.description import ModelFolder
from engine.sources.genai import CONFIG_NAME
from engine.text.prompt import PromptBuilder
from engine.text.tokenizer import Tokenizer

FORMATS = ("genai-config", "python", "csharp", "preset")
PROMPT_ALLOWANCE = 1024


@dataclass(frozen=True)
class Export:
    file_name: str
    text: str
    notes: tuple[str, ...] = ()
    diff: str = ""


def export(
    kind: str,
    params: GeneratorParams,
    folder: ModelFolder | None,
    prompt_tokens: int = PROMPT_ALLOWANCE,
    provider: str = "cpu",
    lacks_capture: bool = False,
) -> Export:
    """`params` have the model's layer. A config's `max_length` leaves room for a prompt of `prompt_tokens`."""
    if kind == "preset":
        notes = tuple(filter(None, [conflict_in(params), *notes_on(params)]))
        return Export("tuned.yaml", preset_text(chosen_values(params), "Exported from ONNX Playground."), notes)
    if folder is None:
        raise InputError("No model is loaded. Open one first, or export a preset.")
    if obstacle := why_genai_cannot_open(folder):
        raise InputError(f"onnxruntime-genai cannot open {folder.name}: {obstacle}. Export a preset instead.")
    prompts = PromptBuilder(folder, Tokenizer(folder.tokenizer_file), folder.vocab_size or 2**31, 2**31)
    shipment = ship(params, folder, prompts, provider, as_code=kind != "genai-config", lacks_capture=lacks_capture)
    packages = shipment.packages
    register = ("Your app must register the WebGPU plug-in first, as the Python export does.",) * packages.is_plug_in
    if kind == "python":
        return Export("tuned.py", python_program(shipment, params, folder, prompts), shipment.notes)
    if kind == "csharp":
        return Export("Program.cs", csharp_program(shipment, params, folder, prompts), (*register, *shipment.notes))

    length = min(shipment.length_limit, prompt_tokens + params.max_new_tokens)
    before = read_text(folder.path / CONFIG_NAME, MAX_CONFIG_BYTES)
    after = _with_search(before, {**shipment.search, "max_length": length})
    if shipment.changes_provider:
        providers: list[object] = [] if provider == "cpu" else [{provider: {}}]
        after = _with_entry(after, ("model", "decoder", "session_options"), "provider_options", providers)
    for block, entries in shipment.overlay.items():
        for name, value in entries.items():
            after = _with_entry(after, (block,), name, value)
    reason = (
        f"{prompt_tokens:,} for the prompt plus max_new_tokens"
        if length < shipment.length_limit
        else "the limit in force"
    )
    note = f"max_length is {length:,}: {reason}. onnxruntime-genai counts prompt and reply together."
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), CONFIG_NAME, CONFIG_NAME, lineterm="")
    needs = (f"It needs: pip install {packages.pip}. In .NET: {packages.nuget}.",) * (provider != "cpu")
    return Export(CONFIG_NAME, after, (note, *needs, *register, *shipment.notes), "\n".join(lines))


def _with_search(text: str, wanted: dict[str, Any]) -> str:
    config = parse_json(text, CONFIG_NAME)
    search = _merged(config.pop(_spelling(config, "search"), None) or {}, wanted)
    return _rewritten(text, {**config, "search": search}, "search", search)


def _with_entry(text: str, blocks: tuple[str, ...], name: str, value: object) -> str:
    block = config = parse_json(text, CONFIG_NAME)
    for wanted in blocks:
        key = _spelling(block, wanted)
        block[key] = block.get(key) or {}
        block = block[key]
    block.pop(_spelling(block, name), None)
    block[name] = value
    return _rewritten(text, config, name, value)


def _spelling(block: dict[str, Any], name: str) -> str:
    return next((key for key in block if normalise_name(key) == normalise_name(name)), name)


def _rewritten(text: str, whole: dict[str, Any], key: str, value: object) -> str:
    """`whole` as text. Where `text` is strict JSON and differs only in that key's value, the rest stays as written."""
    for found in re.finditer(rf'^([ \t]*)"{key}"\s*:\s*', text, re.MULTILINE):
        with suppress(ValueError):
            end = json.JSONDecoder().raw_decode(text, found.end())[1]
            indent = re.search(r"^[ \t]+", text, re.MULTILINE)
            block = json.dumps(value, indent=indent[0] if indent else 4).replace("\n", f"\n{found[1]}")
            if json.loads(spliced := text[: found.end()] + block + text[end:]) == whole:
                return spliced.rstrip("\n") + "\n"
    return json.dumps(whole, indent=4, ensure_ascii=False) + "\n"


def _merged(old: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """In the old order, without the keys that would stop genai, and without new ones that only repeat a default."""
    known = {normalise_name(name): name for name in (*wanted, *GENAI_ONLY, "diversity_penalty")}
    kept = {
        known[normalise_name(name)]: value
        for name, value in old.items()
        if normalise_name(name) in known and value is not None
    }
    if isinstance(shares := kept.get("past_present_share_buffer"), str):
        kept["past_present_share_buffer"] = read_bool(shares)
    # genai's own default for top_p is 0, which together with top_k 0 means greedy.
    news = {name: value for name, value in wanted.items() if name in (*kept, "top_p") or value != OPTIONS[name].default}
    return kept | news
