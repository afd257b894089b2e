"""The ways in which models mark a thought and a tool call."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class ThoughtStyle(NamedTuple):
    """`sign` gives it away in a template or a tokenizer. A reply with no thought may begin with `skip`."""

    sign: str
    opener: str
    closer: str
    skip: str


class CallStyle(NamedTuple):
    """One with no markers is the whole answer. One that `is_list` has all calls in one JSON list."""

    opener: str
    closer: str
    is_list: bool = False
    arguments_key: str = "arguments"


# Stored replies name these keys.
THOUGHT_STYLES: Mapping[str, ThoughtStyle] = MappingProxyType(
    {
        "think": ThoughtStyle("<think>", "<think>", "</think>", "</think>"),
        "mistral": ThoughtStyle("[THINK]", "[THINK]", "[/THINK]", "[/THINK]"),
        "gemma": ThoughtStyle("<|channel>", "<|channel>thought", "<channel|>", "<channel|>"),
        "harmony": ThoughtStyle(
            "<|channel|>",
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
            "<|channel|>final<|message|>",
        ),
    }
)
CALL_STYLES: Mapping[str, CallStyle] = MappingProxyType(
    {
        "hermes": CallStyle("<tool_call>", "</tool_call>"),
        "qwen-xml": CallStyle("<tool_call>", "</tool_call>"),
        "phi4": CallStyle("<|tool_call|>", "<|/tool_call|>", is_list=True),
        "llama3": CallStyle("", "", arguments_key="parameters"),
        "smollm2": CallStyle("<tool_call>", "</tool_call>", is_list=True),
    }
)


def call_head(style: CallStyle, name: str) -> str:
    """A call in JSON, up to its arguments. A tool's name needs no escapes."""
    return f'{{"name": "{name}", "{style.arguments_key}":'
