"""Finds the settings that an export cannot carry, so that it is refused rather than give other replies."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import regex

from engine.core.chat.reply_format import ReplyFormat
from engine.core.errors import InputError
from engine.core.options.grammar import regex_literal
from engine.core.options.params import GeneratorParams, callable_tools, thought_budget
from engine.core.options.table import OPTIONS
from engine.core.parsing.typed_values import listed
from engine.families.graph import GraphFacts
from engine.families.state import DecoderGraph, find_state
from engine.shipping.runtimes import GenaiRuntime
from engine.sources.description import ModelFolder
from engine.sources.genai import CONFIG_NAME
from engine.sources.source import MANIFEST_NAME
from engine.text.formats.base import CallFormat
from engine.text.formats.registry import CALL_FORMATS
from engine.text.tokenizer import Tokenizer

# The penalties that an export with labels cannot have, since they would change the logits of the labels' tokens.
LABEL_PENALTIES = ("repetition_penalty", "min_length", "no_repeat_ngram_size")
_BRACKETED = r"\[[^\]]*]|\((?:[^()]|(?R))*\)"


class Obstacle(NamedTuple):
    """An option that cannot be exported, with the reason as a clause, and the value with which it could."""

    option: str
    reason: str
    way_out: object = None  # None stands for the option's default.

    def __str__(self) -> str:
        return f"{self.option} cannot be exported: {self.reason}."

    def removed_from(self, params: GeneratorParams) -> GeneratorParams:
        return params.replace(**{self.option: OPTIONS[self.option].default if self.way_out is None else self.way_out})


class NotExportableError(InputError):
    """Some options cannot be exported. `cause` says which and why, without the remedy for the command line."""

    def __init__(self, obstacles: list[Obstacle]) -> None:
        reasons = dict.fromkeys(one.reason for one in obstacles)
        groups = {reason: listed([one.option for one in obstacles if one.reason == reason], 20) for reason in reasons}
        self.cause = " ".join(str(Obstacle(options, reason)) for reason, options in groups.items())
        super().__init__(f"{self.cause} Change the settings, or add --leave-out to export without those options.")


def can_ship(name: str) -> bool:
    """Returns whether at least one of the exports for onnxruntime-genai supports the option `name`."""
    option = OPTIONS[name]
    return option.in_genai or option.in_genai_indirectly or option.in_exported_code


def why_genai_cannot_open(folder: ModelFolder) -> str | None:
    if not (folder.path / CONFIG_NAME).is_file():
        return f"the folder has no {CONFIG_NAME}"
    if folder.model_type == "idefics3":
        return "it does not know SmolVLM's model type"
    if folder.vision and "visual_features" in folder.vision.names:
        return "the model has the early Phi-3-vision layout, which is unsupported since version 0.5"
    return None


def why_genai_cannot_speculate(folder: ModelFolder, graph: GraphFacts, runtime: GenaiRuntime) -> str:
    """Returns why onnxruntime-genai cannot use speculative decoding with this model, or an empty string if it can."""
    state = find_state(DecoderGraph(graph, folder.decoder.names, folder.kv_heads, folder.head_size))
    if not runtime.is_at_least(0, 18):
        return f"{runtime.title} has no speculative decoding"
    if runtime.provider == "dml":
        return "onnxruntime-genai cannot speculate on DirectML"
    if folder.embedding:
        return "onnxruntime-genai can speculate only with text-only models"
    if state.recurrent or graph.drops_old_tokens:
        return "onnxruntime-genai cannot roll this model's state back after a rejected draft"
    if gives_last_logits_only(folder, graph) and not (folder.path / MANIFEST_NAME).is_file():
        return "onnxruntime-genai cannot speculate with a build that gives logits for the last token only"
    return ""


def gives_last_logits_only(folder: ModelFolder, graph: GraphFacts) -> bool:
    """Our conversions do. To speculate, their bundle gets a second graph over the same weights."""
    return graph.outputs[folder.decoder.name("logits")].shape[1] == 1


def why_calls_cannot_ship(calls: CallFormat) -> str:
    return "" if calls.json_head else "the exported programs read only calls in JSON, and this model has its own syntax"


def option_obstacles(params: GeneratorParams, runtime: GenaiRuntime | None = None) -> Iterator[Obstacle]:
    """Yields the obstacles that do not depend on the model."""
    in_effect = _in_effect(params)
    yield from (Obstacle(name, "onnxruntime-genai has no such option") for name in in_effect if not can_ship(name))
    constraint = (
        "tools" if callable_tools(params) else "json_schema" if params.json_schema else params.regex and "regex"
    )
    for name in ("num_beams", "min_length", "no_repeat_ngram_size"):
        if constraint and name in in_effect:
            yield Obstacle(name, f"onnxruntime-genai fails if it is used together with {constraint}")
    for name in ("do_sample", *LABEL_PENALTIES):
        if params.labels and name in in_effect:
            yield Obstacle(name, "onnxruntime-genai would change the logits that a label's probability comes from")
    if params.stop and params.num_beams > 1:
        yield Obstacle("stop", "onnxruntime-genai cannot end a beam at a text")
    if params.reply_start and (callable_tools(params) or constraint_after_start(params) is None):
        remedy = " Begin the regex with that text" if constraint == "regex" else ""
        yield Obstacle("reply_start", f"onnxruntime-genai would apply {constraint} only after it.{remedy}".rstrip("."))
    if runtime and runtime.provider == "dml" and params.num_beams > 1:
        yield Obstacle("num_beams", "onnxruntime-genai fails on beams with DirectML")
    if runtime and params.no_repeat_ngram_size and not constraint:
        if not runtime.is_at_least(0, 15):
            yield Obstacle("no_repeat_ngram_size", f"{runtime.title} ignores it")
        elif runtime.provider == "cuda":
            yield Obstacle("no_repeat_ngram_size", "onnxruntime-genai fails on it with CUDA")


def config_obstacles(params: GeneratorParams) -> Iterator[Obstacle]:
    """Yields the options that only a program can carry. A system prompt is no obstacle: an app always gives its own."""
    for name in _in_effect(params):
        if OPTIONS[name].in_exported_code and name not in ("system_prompt", "allow_message_changes"):
            yield Obstacle(name, f"{CONFIG_NAME} has no place for such an option, but the bundle and the programs do")


def reply_obstacles(params: GeneratorParams, reply_format: ReplyFormat, tokenizer: Tokenizer) -> Iterator[Obstacle]:
    """Yields the obstacles that come from how the model writes its thoughts and tool calls."""
    if reply_format.calls and (why := why_calls_cannot_ship(CALL_FORMATS[reply_format.calls.name])):
        yield Obstacle("tools", why)
    if not (thought := reply_format.thought) or not reply_format.may_think:
        return
    if params.labels:
        if reply_format.read(params.reply_start, is_whole=False).is_thinking:
            yield Obstacle("thinking", "labels leave no room for the thought that this model begins", "off")
    elif params.reply_start:
        if reply_format.read(params.reply_start, is_whole=False).answer_start is None:
            yield Obstacle("reply_start", "it begins the thought, not the answer")
    elif thought_budget(params, params.max_new_tokens) is not None:
        option, way_out = ("thinking", "on") if params.thinking.isdecimal() else ("answer_share", 0)
        lengths = (len(tokenizer.encode_prompt(one, adds_start=False)) for one in (thought.opener, thought.closer))
        if params.num_beams > 1 or params.min_length or params.no_repeat_ngram_size:
            others = "num_beams, min_length or no_repeat_ngram_size"
            yield Obstacle(option, f"onnxruntime-genai cannot limit a thought together with {others}", way_out)
        elif max(lengths) > 1:
            yield Obstacle(option, "a thought can be limited only if each of its markers is one token", way_out)


def _in_effect(params: GeneratorParams) -> list[str]:
    return [name for name, one in OPTIONS.items() if params.values[name] != one.default and not one.inert(params)]


def constraint_after_start(params: GeneratorParams) -> str | None:
    """Returns the part of the `regex` option that applies after the reply's fixed opening text, `reply_start`.

    Returns "" if the reply is unconstrained, and None for a JSON schema or a regex that cannot be split at that point.
    """
    if not (params.regex or params.json_schema):
        return ""
    starts = (regex_literal(params.reply_start), re.escape(params.reply_start))
    start = next((one for one in starts if params.regex.startswith(one)), None)
    rest = params.regex.removeprefix(start or "")
    # The regex cannot be split if `rest` also acts on reply_start, as a leading quantifier or a top-level | does.
    stands_alone = not re.match(r"[*+?{]", rest) and "|" not in regex.sub(_BRACKETED, "", re.sub(r"\\.", "", rest))
    return rest if not params.json_schema and start is not None and rest and stands_alone else None
