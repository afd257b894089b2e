"""The order in which the page lists the options: the few that matter most, then the others by group."""

from engine.core.options.table import OPTIONS
from engine.shipping.obstacles import can_ship

MAIN, NOT_IN_GENAI = "Main options", "Not in onnxruntime-genai"
_MAIN = ("temperature", "top_k", "top_p", "repetition_penalty", "system_prompt", "max_new_tokens", "do_sample")


def section_of(name: str) -> str:
    if name in _MAIN:
        return MAIN
    return OPTIONS[name].group if can_ship(name) else NOT_IN_GENAI


def sections() -> dict[str, list[str]]:
    """Returns the names of all options under each section's title."""
    found: dict[str, list[str]] = {}
    for name in dict.fromkeys([*_MAIN, *sorted(OPTIONS, key=lambda name: not can_ship(name))]):
        found.setdefault(section_of(name), []).append(name)
    return found
