"""What of the settings onnxruntime-genai can carry, in its own terms."""

import re
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import regex

from engine.core.options.inertness import greedy_cause
from engine.core.options.params import GeneratorParams, notes_on, refuse_conflicts
from engine.core.options.table import OPTIONS
from engine.core.parsing.text_files import read_json_object
from engine.core.requests.internal_events import length_limit
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.families.graph import GraphFacts
from engine.families.state import Decoder, find_state
from engine.sources.description import ModelFolder
from engine.sources.genai import CONFIG_NAME
from engine.text.prompt import PromptBuilder

# Not in its `search` block, but an app's code can do the same.
CARRIED_BY_CODE = (
    *("max_new_tokens", "stop", "json_schema", "regex", "chat_template", "template_args"),
    *("system_prompt", "prompt_template", "examples", "reply_start", "raw", "thinking", "tools"),
)
# In its config, under other names.
_CARRIED_BY_BOTH = ("max_new_tokens", "end_tokens", "speculate")
# Its n-grams count the guessed token, so this is a match of three.
N_GRAM_MODE = MappingProxyType({"ngram_size": 4, "max_draft_tokens": 8})
_BRACKETED = r"\[[^\]]*]|\((?:[^()]|(?R))*\)"
_ON_N_GRAMS = "speculate becomes its n-gram mode, which guesses by rules of its own. It was tested in version 0.18."
_LARGEST_SEED = 2**31 - 1


@dataclass(frozen=True)
class Packages:
    """What brings onnxruntime-genai with one provider. One that `is_plug_in` must be registered first."""

    pip: str
    nuget: str
    is_plug_in: bool = False


_PACKAGES = {
    "cpu": Packages("onnxruntime-genai", "Microsoft.ML.OnnxRuntimeGenAI"),
    # Later ones need an onnxruntime-directml that was never published.
    "dml": Packages("onnxruntime-genai-directml==0.13.1", "Microsoft.ML.OnnxRuntimeGenAI.DirectML"),
    "cuda": Packages("onnxruntime-genai-cuda", "Microsoft.ML.OnnxRuntimeGenAI.Cuda"),
    "webgpu": Packages("onnxruntime-genai onnxruntime-ep-webgpu", "Microsoft.ML.OnnxRuntimeGenAI", is_plug_in=True),
}


@dataclass(frozen=True)
class Shipment:
    """`search` has no `max_length`, which depends on the prompt. No reply may pass `length_limit`."""

    search: dict[str, Any]
    length_limit: int
    notes: tuple[str, ...]
    provider: str
    # False where the model's config names that provider already.
    changes_provider: bool
    # Empty where the model's config has the right ones.
    end_ids: tuple[int, ...]
    speculates: bool

    @property
    def overlay(self) -> dict[str, dict[str, Any]]:
        """What it changes in the config's blocks, but for `search` and the provider."""
        model = {"model": {"eos_token_id": list(self.end_ids)}} if self.end_ids else {}
        return model | ({"speculative": dict(N_GRAM_MODE)} if self.speculates else {})

    @property
    def packages(self) -> Packages:
        return _PACKAGES.get(self.provider, _PACKAGES["cpu"])


def can_ship(name: str) -> bool:
    return OPTIONS[name].in_genai or name in (*CARRIED_BY_CODE, *_CARRIED_BY_BOTH)


def constraint_after_start(params: GeneratorParams) -> str | None:
    """The regex for what follows reply_start, which is empty where nothing is constrained. None if there is none."""
    if not (params.regex or params.json_schema):
        return ""
    start = literal(params.reply_start)
    rest = params.regex.removeprefix(start)
    # Nothing in the rest may reach back over the start, as a repeat or a bare | would.
    stands_alone = not re.match(r"[*+?{]", rest) and "|" not in regex.sub(_BRACKETED, "", re.sub(r"\\.", "", rest))
    return rest if not params.json_schema and params.regex.startswith(start) and rest and stands_alone else None


def literal(text: str) -> str:
    """A regex for just that text, which the constraints' engine reads as Python does."""
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text).replace("\n", "\\n")


def why_genai_cannot_open(folder: ModelFolder) -> str | None:
    if not (folder.path / CONFIG_NAME).is_file():
        return f"it has no {CONFIG_NAME}"
    if folder.model_type == "idefics3":
        return "it does not know SmolVLM's model type"
    if folder.vision and "visual_features" in folder.vision.names:
        return "its graphs are in the early Phi-3-vision layout, which it dropped in version 0.5"
    return None


def ship(
    params: GeneratorParams,
    folder: ModelFolder,
    prompts: PromptBuilder,
    provider: str,
    *,
    as_code: bool,
    lacks_capture: bool,
) -> Shipment:
    refuse_conflicts(params)
    search = {name: params.values[name] for name, option in OPTIONS.items() if option.in_genai and name != "max_length"}
    notes = notes_on(params)
    for name, option in OPTIONS.items():
        is_carried = option.in_genai or name in _CARRIED_BY_BOTH or (as_code and name in CARRIED_BY_CODE)
        if not is_carried and params.values[name] != option.default and not option.inert(params):
            way = "only the Python and C# exports carry it" if can_ship(name) else "onnxruntime-genai does not have it"
            notes.append(f"{name} is left out: {way}.")
    if as_code and params.reply_start and constraint_after_start(params) is None:
        notes.append("reply_start is left out: there a constraint would begin only after it.")
    notes += _on_thoughts_and_calls(params, prompts) if as_code else []
    if folder.vocab_size:
        search["top_k"] = min(params.top_k, folder.vocab_size)
    if params.random_seed > _LARGEST_SEED:
        search["random_seed"] = -1
        notes.append(f"random_seed is left out: onnxruntime-genai's stops at {_LARGEST_SEED}.")
    if greedy_cause(params) is None:
        notes.append("onnxruntime-genai draws its own random numbers, so a seed gives another text there.")
        if params.top_k == 0 and params.top_p < 1:
            notes.append("With top_k 0, its top_p keeps more tokens than it should. Set a top_k as well.")
    if provider == "dml":
        notes = _limits_on_directml(params, folder, lacks_capture) + notes
    elif params.no_repeat_ngram_size:
        notes.append("no_repeat_ngram_size needs onnxruntime-genai 0.15 or newer, and fails with its CUDA search.")
    if prompts.family and prompts.family.in_genai:
        notes.append(prompts.family.in_genai)
    if any(CONFIG_NAME in note for note in folder.notes):
        notes.append("This model's config has slips that were forgiven here, and that it may refuse: see its notes.")
    named = list(folder.decoder.settings.provider_options) or ["cpu"]
    if changes_provider := named != [provider]:
        ours, *theirs = (PROVIDER_TITLES.get(name, name) for name in (provider, *named))
        notes.append(f"The provider is set to {ours}. The model's own config would run on {' and '.join(theirs)}.")
    end_ids = prompts.format_for(params if as_code else params.replace(chat_template="")).ends(params.end_tokens)
    if end_ids := () if end_ids == folder.end_ids else end_ids:
        notes.append(f"eos_token_id is set to {list(end_ids)}, the tokens at which replies end here.")
    if speculates := params.speculate and params.num_beams == 1:
        from engine.sources.graph import inspect_graph  # With onnx, which is slow to import.

        obstacle = why_no_n_grams(folder, inspect_graph(folder.decoder.path), provider)
        speculates = not obstacle
        notes.append(f"speculate is left out: {obstacle}." if obstacle else _ON_N_GRAMS)
    limit = length_limit(params, folder.context_length)
    return Shipment(search, limit, tuple(notes), provider, changes_provider, end_ids, speculates)


def why_no_n_grams(folder: ModelFolder, graph: GraphFacts, provider: str) -> str:
    """Empty where onnxruntime-genai can speculate with this decoder."""
    state = find_state(Decoder(graph, folder.decoder.names, folder.kv_heads, folder.head_size))
    obstacles = {
        "onnxruntime-genai-directml 0.13.1 does not have it": provider == "dml",
        "onnxruntime-genai guesses only for plain text models": folder.embedding,
        "onnxruntime-genai cannot take a guess back from this model's state": state.recurrent or graph.drops_old_tokens,
        "onnxruntime-genai cannot speculate with this build, but can with one from its own builder": (
            graph.outputs[folder.decoder.name("logits")].shape[1] == 1
        ),
    }
    return next((obstacle for obstacle, applies in obstacles.items() if applies), "")


def _on_thoughts_and_calls(params: GeneratorParams, prompts: PromptBuilder) -> list[str]:
    chat_format = prompts.format_for(params)
    may_think = chat_format.can_think and params.thinking != "off" and not params.raw
    notes = {
        "The budget of thinking is left out: onnxruntime-genai does not have it.": params.thinking.isdecimal(),
        "There a stop or a constraint also acts on the thought. Set thinking to off.": (
            may_think and (params.stop or params.json_schema or params.regex)
        ),
        "The prompt lists the tools. There your app must read the calls, and they are not held to a schema.": (
            chat_format.tool_use.style_for(params) and not params.raw
        ),
    }
    return [note for note, applies in notes.items() if applies]


def _limits_on_directml(params: GeneratorParams, folder: ModelFolder, lacks_capture: bool) -> list[str]:
    tokenizer_config = folder.tokenizer_folder / "tokenizer_config.json"
    tokenizer_class = tokenizer_config.is_file() and read_json_object(tokenizer_config).get("tokenizer_class")
    limits = {
        "fails on beams. Set num_beams to 1, or open the model on the CPU and export that": params.num_beams > 1,
        "always uses graph capture, which this model runs without here. It may fail there": lacks_capture,
        "ignores no_repeat_ngram_size": params.no_repeat_ngram_size,
        "refuses this model's tokenizer_class, TokenizersBackend. Put the original model's in tokenizer_config.json": (
            tokenizer_class == "TokenizersBackend"
        ),
    }
    return [f"onnxruntime-genai-directml 0.13.1 {limit}." for limit, applies in limits.items() if applies]
