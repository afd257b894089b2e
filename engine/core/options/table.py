"""Declares every generation option once. UI controls, presets, the `--set` flag, exports and docs derive from it."""

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from pydantic import create_model

from engine.core.errors import InputError
from engine.core.options import inertness
from engine.core.options.framing import Examples, read_examples, read_prompt_template
from engine.core.options.option import GroupHeading, Option, Searchable, declared_options
from engine.core.options.tools import read_tool_choice, read_tools
from engine.core.options.values import (
    Biases,
    FrozenMap,
    read_chat_template,
    read_labels,
    read_regex,
    read_schema,
    read_template_args,
    read_thinking,
    read_tokens,
)
from engine.core.parsing.typed_values import normalise_name, quote, suggest
from engine.core.parsing.validation import EntryError, Section

MAX_TOKENS = 2**31 - 1


class Options:
    """Declares each generation option as a class attribute. GeneratorParams inherits them as typed attributes."""

    values: Mapping[str, Any]
    sees_images: bool

    _sampling = GroupHeading("Sampling")
    do_sample = Option(
        False,
        "Draw each token at random, by its probability. When off, the likeliest token is always taken.",
        in_genai=True,
        searchable=Searchable(rank=20),
        inert=partial(inertness.when_greedy, own_name="do_sample"),
    )
    temperature = Option(
        1.0,
        "Below 1 favours likely tokens, and above 1 evens the odds. 0 always takes the likeliest token.",
        valid=(0, 100),
        slider=(0, 2, 0.01),
        in_genai=True,
        searchable=Searchable(rank=6, range=(0.1, 1.3, 0.05), default_for="endings"),
        inert=partial(inertness.when_greedy, own_name="temperature"),
        in_side_panel=True,
    )
    top_k = Option(
        50,
        "Keep only this many of the likeliest tokens. 0 keeps all.",
        valid=(0, MAX_TOKENS),
        slider=(0, 200, 1),
        is_off_at_zero=True,
        in_genai=True,
        searchable=Searchable(rank=7, range=(5, 100, 5), default_for="endings"),
        inert=partial(inertness.when_greedy, own_name="top_k"),
        in_side_panel=True,
    )
    top_p = Option(
        1.0,
        "Keep the likeliest tokens until their probabilities add up to this. 1 keeps all.",
        valid=(0, 1),
        slider=(0.01, 1, 0.01),
        in_genai=True,
        searchable=Searchable(rank=8, range=(0.5, 1, 0.05), default_for="endings"),
        inert=inertness.when_top_p_is_off,
        in_side_panel=True,
    )
    min_p = Option(
        0.0,
        "Drop tokens whose probability is below this fraction of the likeliest token's. 0 keeps all.",
        valid=(0, 1),
        slider=(0, 1, 0.01),
        searchable=Searchable(rank=9, range=(0, 0.3, 0.02)),
        inert=partial(inertness.when_greedy, own_name="min_p"),
        in_side_panel=True,
    )

    _more_sampling = GroupHeading("More sampling")
    typical_p = Option(
        1.0,
        "Keep the tokens whose surprisal is nearest the average, up to this total probability. 1 keeps all.",
        valid=(0, 1),
        slider=(0.01, 1, 0.01),
        searchable=Searchable(rank=17),
        inert=inertness.when_greedy,
    )
    top_n_sigma = Option(
        0.0,
        "Keep logits within this many standard deviations of the highest, at any temperature. 0 or less keeps all.",
        valid=(-1, 100),
        slider=(0, 4, 0.05),
        is_off_at_zero=True,
        searchable=Searchable(rank=18),
        inert=inertness.when_greedy,
    )
    xtc_probability = Option(
        0.0,
        "The chance, at each token, that XTC (exclude top choices) removes the likeliest tokens. 0 is off.",
        valid=(0, 1),
        slider=(0, 1, 0.01),
        searchable=Searchable(rank=19),
        inert=inertness.when_xtc_cannot_cut,
    )
    xtc_threshold = Option(
        0.1,
        "XTC removes all tokens with at least this probability, except the least likely of them.",
        valid=(0, 1),
        slider=(0.01, 0.5, 0.01),
        inert=inertness.when_no_xtc,
    )
    temperature_last = Option(
        False,
        "Apply temperature after top_p and the other cut-offs, as llama.cpp does, so that it cannot affect them.",
        inert=inertness.when_temperature_is_one,
    )
    num_samples = Option(
        1,
        "How many replies to generate. Each reply's seed is one higher than the previous reply's.",
        valid=(1, 128),
        slider=(1, 16, 1),
        inert=inertness.when_samples_cannot_differ,
    )
    random_seed = Option(
        -1,
        "The same seed gives the same reply. -1 picks a seed at random and records it.",
        valid=(-1, 2**63 - 1),
        in_genai=True,
        inert=inertness.when_greedy,
    )

    _repetition = GroupHeading("Repetition")
    repetition_penalty = Option(
        1.0,
        "Above 1 discourages every token already in the prompt or reply.",
        valid=(0.01, 100),
        slider=(0.5, 2, 0.01),
        in_genai=True,
        searchable=Searchable(rank=10, range=(1, 1.4, 0.02), default_for="endings"),
        in_side_panel=True,
    )
    no_repeat_ngram_size = Option(
        0,
        "No sequence of this many tokens may occur twice, prompt included. 0 is off.",
        valid=(0, 1024),
        slider=(0, 16, 1),
        is_off_at_zero=True,
        in_genai=True,
        searchable=Searchable(rank=11, range=(0, 12, 3), default_for="endings"),
    )
    presence_penalty = Option(
        0.0,
        "Subtracted once from the logit of each token that the reply has already used.",
        valid=(-100, 100),
        slider=(-2, 2, 0.01),
        searchable=Searchable(rank=12, range=(0, 1.5, 0.1)),
    )
    frequency_penalty = Option(
        0.0,
        "Subtracted from a token's logit for each time that the reply has used the token.",
        valid=(-100, 100),
        slider=(-2, 2, 0.01),
        searchable=Searchable(rank=13, range=(0, 1.5, 0.1)),
    )
    dry_multiplier = Option(
        0.0,
        "The strength of DRY (don't repeat yourself), a penalty that grows with a repeat's length. 0 is off; try 0.8.",
        valid=(0, 100),
        slider=(0, 3, 0.01),
        searchable=Searchable(rank=14),
    )
    dry_base = Option(
        1.75,
        "DRY's penalty grows by this factor with each further repeated token.",
        valid=(1, 4),
        slider=(1, 4, 0.05),
        searchable=Searchable(rank=15),
        inert=inertness.when_no_dry,
    )
    dry_allowed_length = Option(
        2,
        "A repeat may have this many tokens before DRY penalises it.",
        valid=(1, 50),
        slider=(1, 20, 1),
        searchable=Searchable(rank=16),
        inert=inertness.when_no_dry,
    )
    dry_breakers: Option[tuple[str, ...]] = Option(
        ("\n", ":", '"', "*"),
        "DRY treats a token that contains one of these texts as the end of a repeat.",
        inert=inertness.when_no_dry,
    )

    _length = GroupHeading("Length")
    max_new_tokens = Option(
        512,
        "The maximum number of tokens in one reply.",
        valid=(1, MAX_TOKENS),
        slider=(1, 4096, 1),
        in_genai_indirectly=True,
        in_side_panel=True,
    )
    max_length = Option(
        0,
        "The token limit for prompt and reply together. It reserves no memory. 0 uses the model's context length.",
        valid=(0, MAX_TOKENS),
        slider=(0, 8192, 1),
        in_genai=True,
        shapes="any prompt",
    )
    min_length = Option(
        0,
        "The model may not end its reply until prompt and reply together have this many tokens.",
        valid=(0, MAX_TOKENS),
        slider=(0, 2048, 1),
        in_genai=True,
    )
    stop: Option[tuple[str, ...]] = Option(
        (),
        "The answer ends just before any of these texts, which may contain special tokens.",
        in_exported_code=True,
        inert=inertness.when_labels_end_the_reply,
    )

    _speed = GroupHeading("Speed")
    speculate = Option(
        False,
        "Speculative decoding: faster where a reply copies earlier text or fills in a schema. The model checks each "
        "drafted token, but where two are almost tied, rounding may pick the other.",
        in_genai_indirectly=True,
        inert=inertness.when_nothing_is_drafted,
    )

    _beams = GroupHeading("Beams")
    num_beams = Option(
        1,
        "Beam search follows this many candidate replies at once, and returns the likeliest overall. 1 is off.",
        valid=(1, 32),
        slider=(1, 16, 1),
        in_genai=True,
        searchable=Searchable(rank=21, range=(1, 4, 1)),
        inert=inertness.when_beams_are_sampled,
    )
    length_penalty = Option(
        1.0,
        "Higher values favour longer beams: a beam's log-probability is divided by its length, with the prompt, "
        "to this power.",
        valid=(-10, 10),
        slider=(-2, 6, 0.05),
        in_genai=True,
        searchable=Searchable(rank=22),
        inert=inertness.when_one_beam,
    )
    early_stopping = Option(
        True,
        "Stop once num_beams replies have ended. When off, continue while an unfinished beam could still beat them.",
        in_genai=True,
        inert=inertness.when_one_beam,
    )
    num_return_sequences = Option(
        1,
        "How many of the best beams become replies.",
        valid=(1, 32),
        slider=(1, 16, 1),
        in_genai=True,
        inert=inertness.when_too_few_beams,
    )
    num_beam_groups = Option(
        1,
        "Split the beams into this many groups, which diversity_penalty steers towards different replies.",
        valid=(1, 32),
        slider=(1, 16, 1),
        inert=inertness.when_groups_are_uneven,
    )
    diversity_penalty = Option(
        0.0,
        "Subtracted from a token's score for each beam of an earlier group that chose the token at the same step.",
        valid=(0, 100),
        slider=(0, 5, 0.05),
        inert=inertness.when_one_group,
    )

    _constraints = GroupHeading("Constraints")
    json_schema = Option(
        "",
        "The answer must be JSON that fits this schema. Repetition penalties damage JSON, so leave them off.",
        in_exported_code=True,
        searchable=Searchable(rank=23, default_for="answers"),
        inert=inertness.when_schema_is_unenforceable,
        reader=read_schema,
        example='{"type": "object"}',
    )
    allow_partial_schema = Option(
        False,
        "Run even if some rules in json_schema or in a tool's schema cannot be enforced. A reply may then break them.",
        in_exported_code=True,
    )
    regex = Option(
        "",
        "The whole answer must match this regular expression.",
        in_exported_code=True,
        searchable=Searchable(rank=5, default_for="answers"),
        inert=inertness.when_schema_is_set,
        reader=read_regex,
        example="(Yes|No)",
    )
    labels: Option[tuple[str, ...]] = Option(
        (),
        "The answer must be one of these texts. It ends as soon as one is settled, and comes with its probability.",
        in_exported_code=True,
        searchable=Searchable(rank=24, default_for="answers"),
        inert=inertness.when_labels_cannot_hold,
        reader=read_labels,
        placeholder="One on each line",
    )
    label_threshold = Option(
        0.0,
        "A label with a lower probability than this is marked as doubtful, so that an app can hand it to a person.",
        valid=(0, 1),
        slider=(0, 1, 0.01),
        in_exported_code=True,
        inert=inertness.when_no_labels,
    )
    logit_bias = Option(
        Biases(),
        "Amounts to add to the logits of tokens, by text or id. -100 bans a token. A leading space changes the token.",
        example='" the" = -5\n1234 = ban',
    )

    _prompt = GroupHeading("Prompt")
    system_prompt = Option(
        "",
        "Instructions placed before the chat. Leave it empty to use the model's own, if it has any.",
        in_exported_code=True,
        shapes="chat",
        in_side_panel=True,
    )

    _framing = GroupHeading("Framing")
    prompt_template = Option(
        "",
        "Each user message is inserted into this text at {{prompt}}. An experiment also fills in its cases' columns.",
        in_exported_code=True,
        shapes="chat",
        searchable=Searchable(rank=1, default_for="answers"),
        reader=read_prompt_template,
        example="Ticket: {{prompt}}\nWhich team should get it?",
    )
    examples = Option(
        Examples(),
        "Example exchanges placed before the chat. prompt_template and reply_start apply to them too.",
        in_exported_code=True,
        shapes="chat",
        searchable=Searchable(rank=2, default_for="answers"),
        reader=read_examples,
        example="user: I was charged twice.\nassistant: billing",
    )
    example_pool = Option(
        "",
        "A file of cases with answers. Those nearest to each question follow the fixed examples, the nearest last.",
        in_exported_code=True,
        shapes="chat",
        inert=inertness.when_no_nearest_examples,
        placeholder="None",
    )
    nearest_examples = Option(
        6,
        "How many examples to pick from example_pool for each question. A question never gets itself.",
        valid=(0, 64),
        slider=(0, 32, 1),
        in_exported_code=True,
        shapes="chat",
        searchable=Searchable(rank=25, default_for="answers"),
        inert=inertness.when_no_pool,
    )
    example_votes = Option(
        1.5,
        "With labels, the nearest example adds this to the logit of its own label, the second half as much, the third "
        "a third, and so on.",
        valid=(0, 100),
        slider=(0, 5, 0.1),
        in_exported_code=True,
        inert=inertness.when_no_example_can_vote,
    )
    reply_start = Option(
        "",
        "Each reply begins with this text, and the model continues from it. Do not end it with a space.",
        in_exported_code=True,
        shapes="any prompt",
        searchable=Searchable(rank=3, default_for="answers"),
        example="Category:",
        in_side_panel=True,
    )
    raw = Option(
        False,
        "Use no chat template: the model continues the plain text. Special tokens typed in the text are recognised.",
        in_exported_code=True,
        shapes="any prompt",
        searchable=Searchable(rank=4, default_for="answers"),
    )

    _thinking_and_tools = GroupHeading("Thinking and tools")
    thinking = Option(
        "",
        "Whether the model thinks before it answers: on, off, or a limit in tokens. Empty leaves it to the model.",
        in_exported_code=True,
        shapes="templated chat",
        reader=read_thinking,
        example="off, on, 256",
        placeholder="The model decides. Or type on, off or a budget",
    )
    answer_share = Option(
        0.5,
        "The share of max_new_tokens that a thought must leave for the answer. 0 lets the thought use them all.",
        valid=(0, 1),
        slider=(0, 0.95, 0.05),
        in_exported_code=True,
        inert=inertness.when_thinking_has_its_own_limit,
    )
    tools = Option(
        "",
        "Functions that the model may call, as a JSON list. The playground never runs them: you supply each result.",
        in_exported_code=True,
        shapes="templated chat",
        inert=inertness.when_tools_are_unenforceable,
        reader=read_tools,
        example='[{"name": "get_weather", "description": "The weather now", "parameters": '
        '{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}]',
    )
    tool_choice = Option(
        "auto",
        "auto lets the model decide, none hides the tools, and required or a tool's name forces a call.",
        in_exported_code=True,
        shapes="any prompt",
        inert=inertness.when_choice_cannot_be_met,
        reader=read_tool_choice,
    )
    parallel_tool_calls = Option(
        True, "Allow several tool calls in one reply.", in_exported_code=True, inert=inertness.when_no_tools
    )

    _chat_format = GroupHeading("Chat format")
    chat_template = Option(
        "",
        "A Jinja chat template to use in place of the model's own. Leave it empty to use the model's.",
        in_exported_code=True,
        shapes="templated chat",
        reader=read_chat_template,
        example="{% for message in messages %}...{% endfor %}",
    )
    template_args = Option(
        FrozenMap[Any](),
        "Extra variables for the chat template, as a JSON object.",
        in_exported_code=True,
        shapes="templated chat",
        reader=read_template_args,
        example='{"enable_thinking": false}',
    )
    allow_message_changes = Option(
        False,
        "Send the prompt even if the chat template leaves out or changes a message.",
        in_exported_code=True,
        shapes="any prompt",
    )
    end_tokens: Option[tuple[str, ...]] = Option(
        (),
        "The tokens that end a reply, by text or id, in place of the model's own. Leave it empty to use the model's.",
        in_genai_indirectly=True,
        shapes="any prompt",
        reader=read_tokens,
    )

    _pictures = GroupHeading("Pictures")
    max_image_tiles = Option(
        4,
        "A picture is cut into up to this many tiles (196 tokens each for Qwen). More give finer detail but cost time.",
        valid=(1, 16),
        slider=(1, 16, 1),
        in_exported_code=True,
        shapes="any prompt",
        inert=inertness.when_text_only,
    )
    enlarge_images = Option(
        False,
        "For Phi and SmolVLM: scale small pictures up to fill all the tiles, as their reference code does.",
        in_exported_code=True,
        shapes="any prompt",
        inert=inertness.when_one_tile,
    )


OPTIONS: Mapping[str, Option[Any]] = MappingProxyType(declared_options(Options))
_BY_KEY = MappingProxyType({normalise_name(name): option for name, option in OPTIONS.items()})


class OptionSection(Section):
    """A JSON or YAML object of generation options that refuses unknown keys. OptionValues adds the fields."""

    @classmethod
    def other_key(cls, key: str) -> str | None:
        raise EntryError(key, _unknown_option_message(key))

    @property
    def chosen(self) -> dict[str, Any]:
        """The values of the options that this section of a preset or other file sets explicitly, by option name."""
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
        raise InputError(_unknown_option_message(name))
    return _BY_KEY[normalise_name(name)]


def _unknown_option_message(name: object) -> str:
    advice = suggest(str(name), OPTIONS) or f" The options are {', '.join(OPTIONS)}."
    return f"There is no option {quote(name)}.{advice}"


def read_options(raw: Mapping[str, object]) -> dict[str, Any]:
    """Returns validated values under the options' exact names. Raises InputError for an unknown name or a bad value."""
    options = [(find_option(name), value) for name, value in raw.items()]
    return {option.name: option.read(value) for option, value in options}
