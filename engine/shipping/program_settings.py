"""Gathers all that an exported program needs to know, as JSON. The Python and the C# read the same entries."""

import re
from dataclasses import asdict
from typing import Any

from engine.core.chat.reply_format import ReplyFormat
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams
from engine.evaluation.example_pool import load_pool
from engine.runtime.parity import max_graph_threads
from engine.sampling.labels import LabelTrie
from engine.shipping.pictures import blank_input, config_changes
from engine.shipping.plan import N_GRAM_MODE, ExportPlan
from engine.text.formats.registry import CALL_FORMATS
from engine.text.framing import encode_reply_start, example_messages

_GENAI_MAX_THREADS = 16
_DOTNET_DATE_PARTS = {
    "%Y": "yyyy",
    "%y": "yy",
    "%B": "MMMM",
    "%b": "MMM",
    "%m": "MM",
    "%d": "dd",
    "%-d": "d",
    "%A": "dddd",
    "%a": "ddd",
    "%H": "HH",
    "%M": "mm",
    "%S": "ss",
}


def program_settings(plan: ExportPlan) -> dict[str, Any]:
    """Returns the settings. An entry for a feature that is not used is left out, and so is its code in the program."""
    params, destination = plan.params, plan.destination
    tokenizer, probe = destination.prompts.tokenizer, plan.probe
    pieces, reply_format = asdict(probe.pieces()), plan.reply_format
    stop_tokens = tokenizer.specials_in(" ".join(params.stop))
    markers = [*(reply_format.calls.markers if reply_format.calls else ())]
    markers += reply_format.thought.markers if reply_format.thought and reply_format.may_think else ()
    keeps_space = probe.prompt.completion or params.regex or params.json_schema
    labels = LabelTrie(params, tokenizer, probe.prompt.completion, plan.end_ids[0]) if params.labels else None
    optional = {
        **pieces,
        "date_format": pieces["date_format"] and _date_formats(pieces["date_format"]),
        **_nearest(params),
        "grammar": plan.grammar,
        **_long_rope(plan),
        "labels": labels and _labels(plan, labels),
        "reply_start": params.reply_start
        and {
            "text": params.reply_start,
            "ids": encode_reply_start(tokenizer, params.reply_start, params),
            "is_part_of_answer": not is_only_a_label(params.reply_start),
        },
        "stop": [] if labels else list(params.stop),
        "thought": _thought(reply_format),
        "calls": _calls(reply_format),
        # onnxruntime-genai decodes a special token to nothing.
        "marker_tokens": tokenizer.specials_in(" ".join(markers)) | stop_tokens,
        # Some tokenizers drop the space before the first token that they decode.
        "decode_first": tokenizer.decode_prefix if keeps_space else [],
        "guard_token": _guard_token(plan),
        # Others drop it in the playground, but not in onnxruntime-genai.
        "drops_first_space": not (keeps_space or params.reply_start)
        and tokenizer.decode(tokenizer.encode_mid_reply(" a")) == "a",
        "max_threads": _max_threads(plan),
        "splits_digits": tokenizer.splits_digits,
        "blank_input": blank_input(destination.folder),
        **(plan.pictures.settings() if plan.pictures else {}),
        "special_tokens": [] if params.raw else list(tokenizer.special_tokens.values()),
    }
    return {
        "search": plan.search,
        "max_new_tokens": params.max_new_tokens,
        "max_length": plan.length_limit,
        "end_tokens": plan.end_ids,
        "overlays": _overlays(plan),
        "examples": [],
    } | {name: value for name, value in optional.items() if value}


def is_only_a_label(reply_start: str) -> bool:
    """Returns whether a reply's start only announces the answer, as `Category:` does and `{"name":` does not."""
    return bool(re.fullmatch(r"[^{\[`]*[:：]\s*", reply_start))


def _nearest(params: GeneratorParams) -> dict[str, object]:
    """Returns the pool, with the whole text of each reply. A prompt has its template only if that has columns."""
    if not (params.example_pool and params.nearest_examples):
        return {}
    examples = load_pool(params.example_pool, template=params.prompt_template).examples(params.prompt_template)
    replies = example_messages(params.replace(examples=examples))[1::2]
    pool = [{"prompt": one["user"], "expected": reply.text} for one, reply in zip(examples, replies, strict=True)]
    votes = params.example_votes if params.labels else 0
    return {"pool": pool, "nearest_examples": params.nearest_examples, "example_votes": votes}


def _labels(plan: ExportPlan, labels: LabelTrie) -> dict[str, object]:
    labels.require_room(plan.params.max_new_tokens)
    return {
        "threshold": plan.params.label_threshold,
        "logits": plan.destination.folder.decoder.name("logits"),
        "terminator": labels.terminator,
        "paths": dict(zip(labels.ids_of, labels.paths, strict=True)),
    }


def _overlays(plan: ExportPlan) -> list[dict[str, Any]]:
    """Returns the changes to the model's config. A list is appended to the config's own, and a number replaces it."""
    ends: list[dict[str, Any]] = [{"model": {"eos_token_id": first}} for first in plan.end_ids[:1]]
    ends += [{"model": {"eos_token_id": plan.end_ids[1:]}}] if plan.end_ids[1:] else []
    if changes := config_changes(plan.destination.folder, plan.destination.prompts, plan.pictures):
        ends.append({"model": changes})
    return ends + ([{"speculative": dict(N_GRAM_MODE)}] if plan.speculates else [])


def _guard_token(plan: ExportPlan) -> str:
    """Returns a special token to put after each text, for the versions that would encode `a < ` as `a <`."""
    tokenizer = plan.destination.prompts.tokenizer
    specials = [] if plan.destination.runtime.is_at_least(0, 15) else [*plan.end_ids, *tokenizer.special_tokens]
    return next((tokenizer.piece(one) for one in specials if tokenizer.is_special(one)), "")


def _long_rope(plan: ExportPlan) -> dict[str, int]:
    if not (crossing := plan.crossing):
        return {}
    return {"rope_limit" if crossing.hindrance else "rope_switch": crossing.length}


def _max_threads(plan: ExportPlan) -> int | None:
    """Returns the limit on threads that keeps the replies the same, if onnxruntime-genai might exceed it."""
    destination = plan.destination
    most = max_graph_threads(destination.graph) if destination.runtime.provider == "cpu" else None
    theirs = destination.folder.decoder.settings.intra_op_num_threads or _GENAI_MAX_THREADS
    return most if most and most < theirs else None


def _thought(reply_format: ReplyFormat) -> dict[str, object]:
    if not (thought := reply_format.thought) or not reply_format.may_think:
        return {}
    markers = {"opener": thought.opener, "closer": thought.closer, "answer_opener": thought.answer_opener}
    return markers | {"is_open_in_prompt": reply_format.begins_thinking}


def _calls(reply_format: ReplyFormat) -> dict[str, str]:
    if not reply_format.calls:
        return {}
    calls = CALL_FORMATS[reply_format.calls.name]
    assert calls.json_head
    # Without a marker, a call is a whole answer, and no other answer may begin with a brace.
    start = re.escape(calls.opener) if calls.opener else r"^\s*\{"
    return {"opener": calls.opener, "start_pattern": start, "head_pattern": calls.json_head.pattern}


def _date_formats(pattern: str) -> dict[str, str]:
    parts = list(filter(None, re.split(r"(%-?.)", pattern)))
    if unknown := [part for part in parts if part.startswith("%") and part not in _DOTNET_DATE_PARTS]:
        raise InputError(f"The chat template writes the time as {unknown[0]}, which C# cannot. Set chat_template.")
    return {"python": pattern, "dotnet": "".join(_DOTNET_DATE_PARTS.get(part) or f"'{part}'" for part in parts)}
