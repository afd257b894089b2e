"""The marker strings, such as `<think>`, that each model family writes around its reasoning or its tool calls."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class ThoughtStyle(NamedTuple):
    """The markers, such as `<think>` and `</think>`, that a model family writes around its reasoning (thought)."""

    signature: str  # A model uses this style if this text occurs in its chat template or tokenizer.
    opener: str
    closer: str
    empty_thought: str  # A reply that has no thought may begin with this text.


class CallStyle(NamedTuple):
    """The markers that a model family writes around a tool call. If they are empty, a call is the entire answer."""

    opener: str
    closer: str
    is_list: bool = False  # All calls are written in one JSON list.
    arguments_key: str = "arguments"


# Stored replies refer to styles by the keys of these two tables, so the keys must not change.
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


def call_prefix(style: CallStyle, name: str) -> str:
    """Returns the start of a tool call's JSON, such as `{"name": "f", "arguments":`. `name` needs no escaping."""
    return f'{{"name": "{name}", "{style.arguments_key}":'
