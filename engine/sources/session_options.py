"""The `session_options` block of a genai config."""

from typing import Any

from engine.core.spelling import read_bool, read_int, squash, suggest
from engine.sources.description import SessionSettings
from engine.sources.fields import Fields, read_name

_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")


def _read_level(value: object) -> str:
    if str(value).upper() not in _LEVELS:
        raise ValueError(f"one of {', '.join(_LEVELS)}")
    return str(value).upper()


def _read_threads(value: object) -> int:
    if not 0 <= read_int(value) <= 1024:
        raise ValueError("a whole number from 0 to 1024")
    return read_int(value)


def _read_providers(value: Any) -> dict[str, dict[str, str]]:
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, dict) and all(isinstance(v, dict) for v in entry.values()) for entry in entries):
        raise ValueError('a list such as [{"cuda": {}}]')
    return {
        name.lower().removesuffix("executionprovider"): _as_entries(options)
        for entry in entries
        for name, options in entry.items()
    }


def _as_entries(values: dict[str, Any]) -> dict[str, str]:
    return {
        key: str(int(value) if isinstance(value, bool) else value)
        for key, value in values.items()
        if not isinstance(value, dict | list)
    }


_KEYS: tuple[tuple[str, str, Any], ...] = (
    ("intra_op_num_threads", "threads", _read_threads),
    ("inter_op_num_threads", "inter_op_threads", _read_threads),
    ("enable_cpu_mem_arena", "arena", read_bool),
    ("enable_mem_pattern", "memory_pattern", read_bool),
    ("graph_optimization_level", "optimization", _read_level),
    ("log_id", "log_id", str),
    ("log_severity_level", "log_severity", read_int),
    ("log_verbosity_level", "log_verbosity", read_int),
    ("enable_profiling", "profile_prefix", lambda value: read_name(value) if value else None),
    ("provider_options", "provider_options", _read_providers),
)
# Dedicated keys of early genai releases, and the session entries that they stood for.
_EARLY_KEYS = (
    ("disable_cpu_ep_fallback", "session.disable_cpu_ep_fallback"),
    ("disable_quant_qdq", "session.disable_quant_qdq"),
    ("enable_quant_qdq_cleanup", "session.enable_quant_qdq_cleanup"),
    ("use_env_allocators", "session.use_env_allocators"),
)
# A config may not make the runtime load code, or read and write files of its choosing.
_UNSAFE_WORDS = ("library", "path", "file", "folder", "dir", "context", "save")


def read_session_options(block: Fields, notes: list[str]) -> SessionSettings:
    chosen = {field: value for key, field, read in _KEYS if (value := block.get(key, read)) is not None}
    entries = {entry: str(int(flag)) for key, entry in _EARLY_KEYS if (flag := block.get(key, read_bool)) is not None}
    known = [row[0] for row in (*_KEYS, *_EARLY_KEYS)] + ["config_entries"]
    others = {key: value for key, value in block.values.items() if squash(key) not in map(squash, known)}
    for key, value in _as_entries({**block.block("config_entries").values, **others}).items():
        if any(word in key.lower() for word in _UNSAFE_WORDS):
            notes.append(f"{block.source}: {key} is ignored, since it would load code or touch other files.")
        elif "." in key:
            entries[key] = value
        else:
            notes.append(f"{block.source}: the unknown session option {key} is ignored.{suggest(key, known)}")
    notes.extend(
        f"{block.source}: {key} is in quotes. It was read all the same, but onnxruntime-genai would refuse it."
        for key, _, read in _KEYS
        if read in (read_bool, read_int, _read_threads) and isinstance(block.raw(key), str)
    )
    return SessionSettings(**chosen, entries=entries)
