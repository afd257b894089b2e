"""The rules that say when an option has no effect, or conflicts with another option.

Each `when_` rule returns an Inert that gives the reason, or None if the option works.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from engine.core.options.grammar import enforceable_schema
from engine.core.options.option import Inert
from engine.core.options.sketches import is_sketch, schema_for
from engine.core.options.tools import TOOL_CHOICE_MODES, tools_in
from engine.core.parsing.typed_values import listed, quote

if TYPE_CHECKING:
    from engine.core.options.table import Options

_VALUE_THAT_SAMPLES = {"do_sample": True, "top_k": 40, "temperature": 0.7, "top_p": 1.0}


def greedy_cause(options: Options) -> str | None:
    """Returns the name of the option that makes decoding greedy, by onnxruntime-genai's rules, or None."""
    causes = {
        "do_sample": not options.do_sample,
        "top_k": options.top_k == 1,
        "temperature": options.temperature == 0,
        "top_p": options.top_p == 0 and options.top_k == 0,
    }
    return next((name for name, applies in causes.items() if applies), None)


def when_greedy(options: Options, own_name: str = "") -> Inert | None:
    """Returns why a sampling option has no effect under greedy decoding. `own_name` never counts as the cause."""
    cause = greedy_cause(options)
    if cause is None and options.min_p == 1 and own_name not in ("min_p", "do_sample"):
        return Inert("so only the likeliest token is left", "min_p", 0.05)
    if cause is None or cause == own_name:
        return None
    if options.num_beams > 1:
        return Inert("and beam search draws nothing at random", "num_beams", 1)
    return Inert("so nothing is drawn at random", cause, _VALUE_THAT_SAMPLES[cause])


def when_top_p_is_off(options: Options) -> Inert | None:
    is_off = options.top_p == 0 and greedy_cause(options) is None
    off = Inert("and onnxruntime-genai takes 0 to mean that every token is kept", "top_p", 0.01) if is_off else None
    return when_greedy(options, "top_p") or off


def when_no_xtc(options: Options) -> Inert | None:
    off = Inert("so XTC is off", "xtc_probability", 0.5) if not options.xtc_probability else None
    return when_greedy(options) or off


def when_xtc_cannot_cut(options: Options) -> Inert | None:
    too_high = Inert("and XTC needs two tokens that likely, which is impossible above 0.5", "xtc_threshold", 0.1)
    return when_greedy(options) or (too_high if options.xtc_threshold > 0.5 else None)


def when_temperature_is_one(options: Options) -> Inert | None:
    neutral = Inert("so it does not matter when temperature is applied", "temperature", 0.7)
    return when_greedy(options) or (neutral if options.temperature == 1 else None)


def when_no_dry(options: Options) -> Inert | None:
    return None if options.dry_multiplier else Inert("so DRY is off", "dry_multiplier", 0.8)


def when_samples_cannot_differ(options: Options) -> Inert | None:
    if options.num_beams > 1 and options.num_samples > 1:
        return Inert("and with beams, num_return_sequences replaces num_samples", "num_beams", 1, is_conflict=True)
    return when_greedy(options)


def when_beams_are_sampled(options: Options) -> Inert | None:
    if options.num_beams > 1 and greedy_cause(options) is None:
        return Inert("but beams cannot be sampled", "do_sample", False, is_conflict=True)
    return None


def when_nothing_is_drafted(options: Options) -> Inert | None:
    if options.labels:
        return Inert("and a label ends before a draft could help", "labels", ())
    return Inert("and beam search does not speculate", "num_beams", 1) if options.num_beams > 1 else None


def when_one_beam(options: Options) -> Inert | None:
    return Inert("so there is no beam search", "num_beams", 4) if options.num_beams == 1 else None


def when_too_few_beams(options: Options) -> Inert | None:
    if options.num_return_sequences > options.num_beams:
        reason = "and each returned sequence needs a beam (num_samples gives several sampled replies)"
        return Inert(reason, "num_beams", options.num_return_sequences, is_conflict=True)
    return when_one_beam(options)


def when_groups_are_uneven(options: Options) -> Inert | None:
    beams, groups = options.num_beams, options.num_beam_groups
    if beams > 1 and beams % groups:
        even = max(groups, beams - beams % groups)
        return Inert(f"which cannot be split into {groups} equal groups", "num_beams", even, is_conflict=True)
    if beams > 1 and groups > 1 and not options.diversity_penalty:
        return Inert("so every group finds the same beams", "diversity_penalty", 1.0)
    return when_one_beam(options)


def when_one_group(options: Options) -> Inert | None:
    if options.num_beams > 1 and options.num_beam_groups == 1:
        return Inert("and the penalty needs at least two groups", "num_beam_groups", options.num_beams)
    return when_one_beam(options)


def when_schema_is_set(options: Options) -> Inert | None:
    both = options.json_schema and options.regex
    return Inert("and a reply can follow only one constraint", "json_schema", "", is_conflict=True) if both else None


def when_labels_cannot_hold(options: Options) -> Inert | None:
    if not options.labels:
        return None
    if len(options.labels) == 1:
        return Inert("but a choice needs at least two, each as an entry of its own", "labels", (), is_conflict=True)
    if options.num_beams > 1:
        return Inert("but a label is chosen without beams", "num_beams", 1, is_conflict=True)
    others = {"json_schema": options.json_schema, "regex": options.regex}
    others["tools"] = options.tools if options.tool_choice != "none" else ""
    other = next((name for name, value in others.items() if value), None)
    return Inert("and a reply can follow only one constraint", other, "", is_conflict=True) if other else None


def when_no_labels(options: Options) -> Inert | None:
    return None if options.labels else Inert("there are no labels")


def when_labels_end_the_reply(options: Options) -> Inert | None:
    return Inert("so the reply ends with its label", "labels", ()) if options.labels and options.stop else None


def when_no_pool(options: Options) -> Inert | None:
    return None if options.example_pool else Inert("there is no example_pool")


def when_no_nearest_examples(options: Options) -> Inert | None:
    return None if options.nearest_examples else Inert("so no example is picked", "nearest_examples", 6)


def when_no_example_can_vote(options: Options) -> Inert | None:
    return when_no_pool(options) or when_no_nearest_examples(options) or when_no_labels(options)


def unenforced_rules(options: Options) -> dict[str, str]:
    """Lists the schema rules that generation cannot enforce, by tool name. The key "" is for the option json_schema."""
    rules = {tool.name: tool.left_out for tool in tools_in(options.tools) if tool.may_be_called(options.tool_choice)}
    rules[""] = enforceable_schema(options.json_schema).left_out if options.json_schema else ()
    if is_sketch(schema := json.loads(options.json_schema or "{}")):
        rules[""] = tuple(f"the unknown key {quote(key)}" for key in schema)
    return {
        name: f"{listed(left_out)} in {f'the schema of the tool {name}' if name else 'json_schema'}"
        for name, left_out in rules.items()
        if left_out
    }


def when_schema_is_unenforceable(options: Options) -> Inert | None:
    schema = json.loads(options.json_schema or "{}")
    if is_sketch(schema) and not options.allow_partial_schema:
        reason = "and has no keyword of JSON Schema, such as type or properties, so any answer would fit"
        return Inert(reason, "json_schema", schema_for(schema), is_conflict=True)
    return _when_unenforced(options, [rules for name, rules in unenforced_rules(options).items() if not name])


def when_tools_are_unenforceable(options: Options) -> Inert | None:
    return _when_unenforced(options, [rules for name, rules in unenforced_rules(options).items() if name])


def _when_unenforced(options: Options, rules: list[str]) -> Inert | None:
    if rules and not options.allow_partial_schema:
        return Inert(f"and {listed(rules, 3)} cannot be enforced", "allow_partial_schema", True, is_conflict=True)
    return None


def when_thinking_has_its_own_limit(options: Options) -> Inert | None:
    return None if options.thinking in ("", "on") else Inert(f"thinking is {options.thinking}", "thinking", "on")


def when_no_tools(options: Options) -> Inert | None:
    return None if options.tools else Inert("there are no tools")


def when_choice_cannot_be_met(options: Options) -> Inert | None:
    choice, names = options.tool_choice, [tool.name for tool in tools_in(options.tools)]
    if choice not in (*TOOL_CHOICE_MODES, *names) or (choice == "required" and not names):
        known = f"the tools are {', '.join(names)}" if names else "there are no tools"
        return Inert(f"but {known}", "tool_choice", "auto", is_conflict=True)
    return when_no_tools(options)


def when_text_only(options: Options) -> Inert | None:
    return None if options.sees_images else Inert("this model cannot see pictures")


def when_one_tile(options: Options) -> Inert | None:
    one_tile = Inert("so every picture is one tile", "max_image_tiles", 4) if options.max_image_tiles == 1 else None
    return when_text_only(options) or one_tile
