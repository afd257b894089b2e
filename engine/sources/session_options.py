"""Reads and validates the `session_options` block of a genai config."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, model_validator

from engine.core.parsing.typed_values import normalise_name, read_int, suggest
from engine.core.parsing.validation import Flag, Integer, Name, Section
from engine.core.requests.load_options import MAX_THREADS, provider_name

_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")
# Configs published for early onnxruntime-genai versions have these keys. Each means the entry "session.KEY".
_EARLY_KEYS = ("disable_cpu_ep_fallback", "disable_quant_qdq", "enable_quant_qdq_cleanup", "use_env_allocators")
# A config may not make the runtime load code, or read and write files of its choosing.
_UNSAFE_WORDS = ("library", "path", "file", "folder", "dir", "context", "save", "load_config", "dump")
# The values of these options are addresses in memory, which the runtime would use or call.
_POINTER_WORDS = ("compute_stream", "gpu_external", "webgpuinstance", "webgpudevice", "dawnproctable")


def _read_level(value: object) -> str:
    if str(value).upper() not in _LEVELS:
        raise ValueError(f"one of {', '.join(_LEVELS)}")
    return str(value).upper()


def _read_threads(value: object) -> int:
    if not 0 <= read_int(value) <= MAX_THREADS:
        raise ValueError(f"a whole number from 0 to {MAX_THREADS}")
    return read_int(value)


def _read_providers(value: Any) -> dict[str, dict[str, str]]:
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, dict) and all(isinstance(v, dict) for v in entry.values()) for entry in entries):
        raise ValueError('a list such as [{"cuda": {}}]')
    return {provider_name(name): _as_entries(options) for entry in entries for name, options in entry.items()}


def _as_entries(values: dict[str, Any]) -> dict[str, str]:
    """Converts session config values to the strings that onnxruntime takes (0 or 1 for a bool). Drops nested values."""
    return {
        key: str(int(value) if isinstance(value, bool) else value)
        for key, value in values.items()
        if not isinstance(value, dict | list)
    }


class SessionSettings(Section):
    """The `session_options` block of genai_config.json. For a thread count of 0, the engine chooses."""

    intra_op_num_threads: Annotated[int, BeforeValidator(_read_threads)] = 0
    inter_op_num_threads: Annotated[int, BeforeValidator(_read_threads)] = 0
    enable_cpu_mem_arena: Flag = True
    enable_mem_pattern: Flag = False  # A pattern is planned for each new input shape, and ours change with every step.
    graph_optimization_level: Annotated[str, BeforeValidator(_read_level)] = "ORT_ENABLE_ALL"
    log_id: Annotated[str, BeforeValidator(str)] = ""
    log_severity_level: Integer = 3  # Errors only.
    log_verbosity_level: Integer = 0
    enable_profiling: Annotated[Name | None, BeforeValidator(lambda prefix: prefix or None)] = None
    provider_options: Annotated[dict[str, dict[str, str]], BeforeValidator(_read_providers)] = Field(
        default_factory=dict
    )
    config_entries: dict[str, Any] = Field(default_factory=dict)
    disable_cpu_ep_fallback: Flag | None = None
    disable_quant_qdq: Flag | None = None
    enable_quant_qdq_cleanup: Flag | None = None
    use_env_allocators: Flag | None = None
    _quoted_keys: tuple[str, ...] = ()

    @model_validator(mode="wrap")
    @classmethod
    def _record_quoted_keys(cls, raw: Any, read: ModelWrapValidatorHandler[Self]) -> Self:
        """Records which numbers and booleans were written as strings, so that `mistakes` can list them."""
        options = read(raw)
        texts = {normalise_name(key) for key, value in dict(raw).items() if isinstance(value, str)}
        options._quoted_keys = tuple(
            key for key, value in options if normalise_name(key) in texts and isinstance(value, int)
        )
        return options

    def safe_entries(self) -> dict[str, str]:
        """Returns the session config entries to pass to onnxruntime, without the unsafe and the unknown keys."""
        early = {f"session.{key}": getattr(self, key) for key in _EARLY_KEYS if key in self.model_fields_set}
        entries = {key: value for key, value in self._entries().items() if "." in key and not _is_unsafe(key)}
        return _as_entries(early) | entries

    def safe_provider_options(self, provider: str) -> dict[str, str]:
        return {key: value for key, value in self.provider_options.get(provider, {}).items() if not _is_unsafe(key)}

    def mistakes(self) -> list[str]:
        """Describes each option that is in quotes, unsafe or unknown."""
        mistakes = [
            f"the value of {key} is in quotes. This app accepts that, but onnxruntime-genai would refuse it."
            for key in self._quoted_keys
        ]
        of_providers = (key for options in self.provider_options.values() for key in options)
        for key in (*self._entries(), *filter(_is_unsafe, of_providers)):
            if _is_unsafe(key):
                mistakes.append(f"{key} is ignored, since a model's config may not load code or access other files.")
            elif "." not in key:
                advice = suggest(key, SessionSettings.model_fields)
                mistakes.append(f"the unknown session option {key} is ignored.{advice}")
        return mistakes

    def _entries(self) -> dict[str, str]:
        return _as_entries(self.config_entries | self.others)


def _is_unsafe(key: str) -> bool:
    return any(word in key.lower() for word in (*_UNSAFE_WORDS, *_POINTER_WORDS))
