"""Every option, declared once. Controls, preset checks, `--set` and the docs table are all made from this."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from pydantic import create_model

from engine.core.errors import InputError
from engine.core.options import inertness
from engine.core.options.framing import Examples, read_examples, read_prompt_template
from engine.core.options.option import Option
from engine.core.options.tools import read_tool_choice, read_tools
from engine.core.options.values import (
    Biases,
    FrozenMap,
    read_arguments,
    read_regex,
    read_schema,
    read_template,
    read_thinking,
    read_tokens,
)
from engine.core.parsing.typed_values import normalise_name, quote, suggest
from engine.core.parsing.validation import EntryError, Section

MAX_TOKENS = 2**31 - 1


class Options:
    """The declarations, which are also the typed attributes of GeneratorParams."""

    values: Mapping[str, Any]
    sees_images: bool

    do_sample = Option(
        False,
        "Sampling",
        "Draw each token at random. Off always takes the likeliest.",
        in_genai=True,
        inert=inertness.when_greedy("do_sample"),
    )
    temperature = Option(
        1.0,
        "Sampling",
        "Below 1 favours likely tokens, above 1 evens the odds. 0 takes the likeliest.",
        valid=(0, 100),
        slider=(0, 2, 0.01),
        in_genai=True,
        inert=inertness.when_greedy("temperature"),
    )
    top_k = Option(
        50,
        "Sampling",
        "Keep only this many of the likeliest tokens. 0 keeps all.",
        valid=(0, MAX_TOKENS),
        slider=(0, 200, 1),
        is_off_at_zero=True,
        in_genai=True,
        inert=inertness.when_greedy("top_k"),
    )
    top_p = Option(
        1.0,
        "Sampling",
        "Keep the likeliest tokens until their probabilities add up to this. 1 keeps all.",
        valid=(0, 1),
        slider=(0.01, 1, 0.01),
        in_genai=True,
        inert=inertness.when_greedy("top_p"),
    )
    min_p = Option(
        0.0,
        "Sampling",
        "Drop tokens less likely than this share of the best one. 0 keeps all.",
        valid=(0, 1),
        slider=(0, 1, 0.01),
        inert=inertness.when_greedy("min_p"),
    )
    typical_p = Option(
        1.0,
        "More sampling",
        "Keep the tokens whose surprise is nearest the average, up to this probability. 1 keeps all.",
        valid=(0, 1),
        slider=(0.01, 1, 0.01),
        inert=inertness.when_greedy(),
    )
    top_n_sigma = Option(
        0.0,
        "More sampling",
        "Keep logits within this many deviations of the best, whatever the temperature. 0 or less keeps all.",
        valid=(-1, 100),
        slider=(0, 4, 0.05),
        is_off_at_zero=True,
        inert=inertness.when_greedy(),
    )
    xtc_probability = Option(
        0.0,
        "More sampling",
        "The chance, at each token, that XTC removes the likeliest choices. 0 is off.",
        valid=(0, 1),
        slider=(0, 1, 0.01),
        inert=inertness.when_xtc_cannot_cut,
    )
    xtc_threshold = Option(
        0.1,
        "More sampling",
        "Of the tokens at least this likely, XTC keeps only the least likely.",
        valid=(0, 1),
        slider=(0.01, 0.5, 0.01),
        inert=inertness.when_no_xtc,
    )
    temperature_last = Option(
        False,
        "More sampling",
        "Apply temperature after the cut-offs, as llama.cpp does, so that it cannot change who survives.",
        inert=inertness.when_temperature_is_one,
    )
    num_samples = Option(
        1,
        "More sampling",
        "How many replies to draw. Each has the seed after the last one's.",
        valid=(1, 128),
        slider=(1, 16, 1),
        inert=inertness.when_samples_cannot_differ,
    )
    random_seed = Option(
        -1,
        "More sampling",
        "The same seed gives the same reply. -1 picks one at random and records it.",
        valid=(-1, 2**63 - 1),
        in_genai=True,
        inert=inertness.when_greedy("random_seed"),
    )
    repetition_penalty = Option(
        1.0,
        "Repetition",
        "Above 1 discourages every token already in the prompt or reply.",
        valid=(0.01, 100),
        slider=(0.5, 2, 0.01),
        in_genai=True,
    )
    no_repeat_ngram_size = Option(
        0,
        "Repetition",
        "No run of this many tokens may occur twice, prompt included. 0 is off.",
        valid=(0, 1024),
        slider=(0, 16, 1),
        is_off_at_zero=True,
        in_genai=True,
    )
    presence_penalty = Option(
        0.0,
        "Repetition",
        "Taken off the logit of each token that the reply has used.",
        valid=(-100, 100),
        slider=(-2, 2, 0.01),
    )
    frequency_penalty = Option(
        0.0,
        "Repetition",
        "Taken off a token's logit for each time that the reply has used it.",
        valid=(-100, 100),
        slider=(-2, 2, 0.01),
    )
    dry_multiplier = Option(
        0.0,
        "Repetition",
        "DRY discourages a token that would extend a repeat, more as the repeat grows. 0 is off; try 0.8.",
        valid=(0, 100),
        slider=(0, 3, 0.01),
    )
    dry_base = Option(
        1.75,
        "Repetition",
        "DRY's penalty grows by this factor with each further repeated token.",
        valid=(1, 4),
        slider=(1, 4, 0.05),
        inert=inertness.when_no_dry,
    )
    dry_allowed_length = Option(
        2,
        "Repetition",
        "A repeat may have this many tokens before DRY acts.",
        valid=(1, 50),
        slider=(1, 20, 1),
        inert=inertness.when_no_dry,
    )
    dry_breakers: Option[tuple[str, ...]] = Option(
        ("\n", ":", '"', "*"),
        "Repetition",
        "A token that holds one of these texts ends a repeat.",
        inert=inertness.when_no_dry,
    )
    max_new_tokens = Option(
        512,
        "Length",
        "The most tokens in one reply.",
        valid=(1, MAX_TOKENS),
        slider=(1, 4096, 1),
    )
    max_length = Option(
        0,
        "Length",
        "The most tokens in prompt and reply together; it reserves no memory. 0 is the model's context.",
        valid=(0, MAX_TOKENS),
        slider=(0, 8192, 1),
        shapes_prompt=True,
        in_genai=True,
    )
    min_length = Option(
        0,
        "Length",
        "The model may not end until prompt and reply together have this many tokens.",
        valid=(0, MAX_TOKENS),
        slider=(0, 2048, 1),
        in_genai=True,
    )
    stop: Option[tuple[str, ...]] = Option(
        (), "Length", "The answer ends just before any of these texts, which may hold special tokens."
    )
    speculate = Option(
        False,
        "Speed",
        "Speculative decoding: faster where a reply copies earlier text or fills in a schema. The model checks each "
        "drafted token, but where two are almost tied, rounding may pick the other.",
        inert=inertness.when_beams,
    )
    num_beams = Option(
        1,
        "Beams",
        "Follow this many replies at once, and keep the likeliest as a whole. 1 is off.",
        valid=(1, 32),
        slider=(1, 16, 1),
        in_genai=True,
        inert=inertness.when_beams_are_sampled,
    )
    length_penalty = Option(
        1.0,
        "Beams",
        "A beam's score is its log-probability over length to this power, prompt included. Higher favours long ones.",
        valid=(-10, 10),
        slider=(-2, 6, 0.05),
        in_genai=True,
        inert=inertness.when_one_beam,
    )
    early_stopping = Option(
        True,
        "Beams",
        "Stop once num_beams replies have ended. Off goes on while an open one could beat them.",
        in_genai=True,
        inert=inertness.when_one_beam,
    )
    num_return_sequences = Option(
        1,
        "Beams",
        "How many of the best beams become replies.",
        valid=(1, 32),
        slider=(1, 16, 1),
        in_genai=True,
        inert=inertness.when_too_few_beams,
    )
    num_beam_groups = Option(
        1,
        "Beams",
        "Split the beams into groups that are pushed apart.",
        valid=(1, 32),
        slider=(1, 16, 1),
        inert=inertness.when_groups_are_uneven,
    )
    diversity_penalty = Option(
        0.0,
        "Beams",
        "Taken off a token for each beam of an earlier group that has just chosen it.",
        valid=(0, 100),
        slider=(0, 5, 0.05),
        inert=inertness.when_one_group,
    )
    json_schema = Option(
        "",
        "Constraints",
        "The answer must be JSON that fits this schema. Repetition penalties damage JSON, so leave them off.",
        reader=read_schema,
        example='{"type": "object"}',
    )
    regex = Option(
        "",
        "Constraints",
        "The whole answer must match this pattern.",
        inert=inertness.when_schema_is_set,
        reader=read_regex,
        example="(Yes|No)",
    )
    logit_bias = Option(
        Biases(),
        "Constraints",
        "Added to a token's logit, by text or id; -100 bans it. A leading space makes another token.",
        example='" the" = -5\n1234 = ban',
    )
    system_prompt = Option(
        "", "Prompt", "Instructions placed before the chat. Empty uses the model's own.", shapes_prompt=True
    )
    prompt_template = Option(
        "",
        "Framing",
        "Each message is sent within this text, at {{prompt}}. An experiment also fills in its cases' columns.",
        shapes_prompt=True,
        reader=read_prompt_template,
        example="Ticket: {{prompt}}\nWhich team should get it?",
    )
    examples = Option(
        Examples(),
        "Framing",
        "Turns placed before the chat, to show what is wanted. They get prompt_template and reply_start too.",
        shapes_prompt=True,
        reader=read_examples,
        example="user: I was charged twice.\nassistant: billing",
    )
    reply_start = Option(
        "",
        "Framing",
        "Each reply begins with this text, and the model goes on from it. End it without a space.",
        shapes_prompt=True,
        example="Category:",
    )
    raw = Option(
        False,
        "Framing",
        "Use no chat template: the model continues the plain text, in which special tokens count.",
        shapes_prompt=True,
    )
    thinking = Option(
        "",
        "Thinking and tools",
        "on, off, or the most tokens that the thought may take. Empty leaves it to the model.",
        shapes_prompt=True,
        reader=read_thinking,
        example="off, on, 256",
    )
    tools = Option(
        "",
        "Thinking and tools",
        "Functions that the model may call, as a JSON list. Nothing is ever run: you give each result.",
        shapes_prompt=True,
        reader=read_tools,
        example='[{"name": "get_weather", "description": "The weather now", "parameters": '
        '{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}]',
    )
    tool_choice = Option(
        "auto",
        "Thinking and tools",
        "auto lets the model decide, none hides the tools, and required or a tool's name forces a call.",
        shapes_prompt=True,
        inert=inertness.when_choice_cannot_be_met,
        reader=read_tool_choice,
    )
    parallel_tool_calls = Option(
        True, "Thinking and tools", "One reply may make several calls.", inert=inertness.when_no_tools
    )
    chat_template = Option(
        "",
        "Chat format",
        "A Jinja template to use in place of the model's own. Empty uses the model's.",
        shapes_prompt=True,
        reader=read_template,
        example="{% for message in messages %}...{% endfor %}",
    )
    template_args = Option(
        FrozenMap[Any](),
        "Chat format",
        "More variables for the chat template, as a JSON object.",
        shapes_prompt=True,
        reader=read_arguments,
        example='{"enable_thinking": false}',
    )
    end_tokens: Option[tuple[str, ...]] = Option(
        (),
        "Chat format",
        "The tokens that end a reply, by text or id, in place of the model's own. Empty uses the model's.",
        shapes_prompt=True,
        reader=read_tokens,
    )
    max_image_tiles = Option(
        4,
        "Pictures",
        "The most tiles that a picture is cut into; for Qwen, 196 tokens each. More show finer detail, and cost time.",
        valid=(1, 16),
        slider=(1, 16, 1),
        shapes_prompt=True,
        inert=inertness.when_blind,
    )
    enlarge_images = Option(
        False,
        "Pictures",
        "For Phi and SmolVLM: scale small pictures up to fill all the tiles, as their reference code does.",
        shapes_prompt=True,
        inert=inertness.when_one_tile,
    )


OPTIONS: Mapping[str, Option[Any]] = MappingProxyType(
    {name: option for name, option in vars(Options).items() if isinstance(option, Option)}
)


_BY_KEY = MappingProxyType({normalise_name(name): option for name, option in OPTIONS.items()})


class OptionSection(Section):
    """The base of OptionValues, whose fields are made from the declarations."""

    @classmethod
    def other_key(cls, key: str) -> str | None:
        raise EntryError(key, _no_such_option(key))

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPTIONS if name in self.model_fields_set}


_FIELDS: dict[str, Any] = {name: (option.annotation, option.default) for name, option in OPTIONS.items()}
if TYPE_CHECKING:
    OptionValues = OptionSection
else:
    OptionValues = create_model("OptionValues", __base__=OptionSection, **_FIELDS)


def is_option(name: object) -> bool:
    return normalise_name(name) in _BY_KEY


def find_option(name: object) -> Option[Any]:
    if not is_option(name):
        raise InputError(_no_such_option(name))
    return _BY_KEY[normalise_name(name)]


def _no_such_option(name: object) -> str:
    advice = suggest(str(name), OPTIONS) or f" The options are {', '.join(OPTIONS)}."
    return f"There is no option {quote(name)}.{advice}"


def read_options(given: Mapping[str, object]) -> dict[str, Any]:
    options = [(find_option(name), value) for name, value in given.items()]
    return {option.name: option.read(value) for option, value in options}
