"""Our options in the files of other tools: onnxruntime-genai's `search` block and transformers' generation config."""

from collections.abc import Mapping
from typing import Any

from engine.core.errors import InputError
from engine.core.options.table import find_option, is_option
from engine.core.options.values import BAN, as_yaml
from engine.core.parsing.typed_values import normalise_name

# Keys of the `search` block that are not options here, since they do not change a reply.
GENAI_ONLY = ("batch_size", "blank_penalty", "chunk_size", "past_present_share_buffer")
# The same for a generation config. End tokens are ids of one model, and are read with its folder.
_BOOKKEEPING = (
    *("transformers_version", "use_cache", "cache_implementation", "cache_config", "trust_remote_code"),
    *("return_dict_in_generate", "disable_compile", "compile_config", "attn_implementation"),
    *("bos_token_id", "pad_token_id", "eos_token_id", "decoder_start_token_id"),
)
_MARKS_OF_A_GENERATION_CONFIG = ("transformers_version", "_from_model_config", "bos_token_id", "eos_token_id")
# What older versions wrote for a feature that is off.
_OFF = ("encoder_repetition_penalty", 1), ("guidance_scale", 1)


def read_search(search: Mapping[str, Any], source: object, notes: list[str]) -> dict[str, Any]:
    """A model's own options. A bad entry costs a note and not the model, since a preset can replace it anyway."""
    values: dict[str, Any] = {}
    for name, given in search.items():
        if given is not None and not is_genai_only(name):
            try:
                option = find_option(name)
                if values.setdefault(option.name, value := option.read(given)) != value:
                    raise InputError(f"{option.name} is set twice, to different values.")
            except InputError as error:
                notes.append(f"{source}: {error} That entry is ignored.")
    return values


def is_genai_only(name: str) -> bool:
    return normalise_name(name) in map(normalise_name, GENAI_ONLY)


def is_generation_config(entries: Mapping[str, Any]) -> bool:
    return any(normalise_name(mark) in map(normalise_name, entries) for mark in _MARKS_OF_A_GENERATION_CONFIG)


def from_generation_config(config: Mapping[str, Any], source: object, notes: list[str]) -> dict[str, Any]:
    """Its entries under our names, not yet checked. One that we have no option for gets a note."""
    entries = {find_option(name).name: value for name, value in config.items() if is_option(name)}
    for name, given in config.items():
        value, is_bookkeeping = (
            as_yaml(given),
            name.startswith(("_", "output_")) or normalise_name(name) in map(normalise_name, _BOOKKEEPING),
        )
        if is_option(name) or is_bookkeeping or not value or (name, value) in _OFF:
            continue
        if name == "stop_strings":
            entries.setdefault("stop", given)
        elif name == "suppress_tokens" and isinstance(value, list):
            entries.setdefault("logit_bias", dict.fromkeys(map(str, value), BAN))
        else:
            notes.append(f"{source}: there is no option like {name} here, so it is ignored.")
    # Without beams, transformers draws that many samples.
    if str(entries.get("num_beams") or 1) == "1" and str(entries.get("num_return_sequences") or 1) != "1":
        entries["num_samples"] = entries.pop("num_return_sequences")
    return entries
