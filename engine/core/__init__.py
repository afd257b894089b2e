"""What every other package speaks in: errors, messages, requests, events, replies and options."""

from engine.core.arguments import make_request
from engine.core.chat_fields import call_fields, with_fields
from engine.core.documents import open_document
from engine.core.errors import Interrupted, ModelGoneError, PromptTooLongError, as_engine_error, require_at_most
from engine.core.events import FinishReason
from engine.core.load_options import PRECISIONS, PROVIDER_TITLES, PROVIDERS, LoadOptions, read_optional
from engine.core.logs import start_logging
from engine.core.messages import MAX_MESSAGE_PICTURES, Document, Message, Text, Thinking, ToolCall, ToolResult
from engine.core.options import MAX_TOKENS, OPTIONS, find_option, read_options
from engine.core.options.framing import Examples, examples_text
from engine.core.options.inertness import greedy_cause
from engine.core.options.option import Option
from engine.core.options.values import Biases
from engine.core.origin import Origin
from engine.core.params import (
    callable_tools,
    chosen_values,
    conflict_in,
    fixes_for,
    new_seed,
    notes_on,
    prompt_values,
    refuse_conflicts,
    schema_note,
)
from engine.core.pictures import PICTURE_SUFFIXES, Picture, open_picture, read_data_url
from engine.core.presets import DEFAULT_PRESET, Preset, known_preset, load_preset, preset_files, save_preset
from engine.core.recording import Accepted, AnyEvent, Beams, Ended, Hypothesis, PromptInfo, TokenScore
from engine.core.reply import Reply
from engine.core.reply_format import ReplyFormat, ReplyParts
from engine.core.request import TOP_LOGPROBS, Generate, Prefill, Recording, Rescore, Score
from engine.core.spelling import byte_size, listed, quote, read_bytes, read_int, suggest
from engine.core.storage import home, require_space, require_writable, user_path, write_whole, writing
from engine.core.textfiles import (
    MAX_CONFIG_BYTES,
    decode_text,
    parse_json,
    read_text,
    with_plain_line_ends,
)
from engine.core.tokens import Logits, common_length
from engine.core.validation import Section

__all__ = [
    "DEFAULT_PRESET",
    "MAX_CONFIG_BYTES",
    "MAX_MESSAGE_PICTURES",
    "MAX_TOKENS",
    "OPTIONS",
    "PICTURE_SUFFIXES",
    "PRECISIONS",
    "PROVIDERS",
    "PROVIDER_TITLES",
    "TOP_LOGPROBS",
    "Accepted",
    "AnyEvent",
    "Beams",
    "Biases",
    "Document",
    "Ended",
    "Examples",
    "FinishReason",
    "Generate",
    "Hypothesis",
    "Interrupted",
    "LoadOptions",
    "Logits",
    "Message",
    "ModelGoneError",
    "Option",
    "Origin",
    "Picture",
    "Prefill",
    "Preset",
    "PromptInfo",
    "PromptTooLongError",
    "Recording",
    "Reply",
    "ReplyFormat",
    "ReplyParts",
    "Rescore",
    "Score",
    "Section",
    "Text",
    "Thinking",
    "TokenScore",
    "ToolCall",
    "ToolResult",
    "as_engine_error",
    "byte_size",
    "call_fields",
    "callable_tools",
    "chosen_values",
    "common_length",
    "conflict_in",
    "decode_text",
    "examples_text",
    "find_option",
    "fixes_for",
    "greedy_cause",
    "home",
    "known_preset",
    "listed",
    "load_preset",
    "make_request",
    "new_seed",
    "notes_on",
    "open_document",
    "open_picture",
    "parse_json",
    "preset_files",
    "prompt_values",
    "quote",
    "read_bytes",
    "read_data_url",
    "read_int",
    "read_optional",
    "read_options",
    "read_text",
    "refuse_conflicts",
    "require_at_most",
    "require_space",
    "require_writable",
    "save_preset",
    "schema_note",
    "start_logging",
    "suggest",
    "user_path",
    "with_fields",
    "with_plain_line_ends",
    "write_whole",
    "writing",
]
