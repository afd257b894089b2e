"""Translates settings into onnxruntime-genai's terms, or refuses those that it would not honour."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal

from engine.core.chat.reply_format import ReplyFormat
from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.options.inertness import greedy_cause
from engine.core.options.params import GeneratorParams, option_notices, refuse_conflicts
from engine.core.options.table import OPTIONS
from engine.core.parsing.text_files import read_json_object
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.internal_events import length_limit
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.families.graph import GraphFacts
from engine.shipping import obstacles
from engine.shipping.chat_pieces import ChatProbe
from engine.shipping.guidance import GuidanceWriter
from engine.shipping.long_rope import Crossing, crossing_of
from engine.shipping.obstacles import NotExportableError, Obstacle
from engine.shipping.pictures import PictureExport, has_picture_options
from engine.shipping.runtimes import GenaiRuntime
from engine.sources.description import ModelFolder
from engine.text.prompt import PromptBuilder
from engine.text.tokenizer import Tokenizer

# onnxruntime-genai counts the draft token as part of the n-gram, so size 4 matches the last three tokens.
N_GRAM_MODE = MappingProxyType({"ngram_size": 4, "max_draft_tokens": 8})
ALL_LOGITS_GRAPH = "all_logits.onnx"
Form = Literal["config", "program", "bundle"]
_LARGEST_SEED = 2**31 - 1


@dataclass(frozen=True)
class Destination:
    """The model that settings are exported for, and the packages that will run it.

    `lacks_capture` means that the model runs without graph capture in the playground.
    """

    folder: ModelFolder
    runtime: GenaiRuntime
    lacks_capture: bool = False

    def __post_init__(self) -> None:
        if obstacle := obstacles.why_genai_cannot_open(self.folder):
            raise InputError(f"onnxruntime-genai cannot open {self.folder.name}: {obstacle}. Export a preset instead.")

    @cached_property
    def prompts(self) -> PromptBuilder:
        return PromptBuilder(self.folder, Tokenizer(self.folder.tokenizer_file), self.folder.vocab_size or 2**31, 2**31)

    @cached_property
    def graph(self) -> GraphFacts:
        from engine.sources.graph import inspect_graph  # Imported here because onnx is slow to import.

        return inspect_graph(self.folder.decoder.path)

    def pictures(self, params: GeneratorParams) -> PictureExport | None:
        """Returns how a program would pass pictures to the model, or None if the model cannot see."""
        family = self.prompts.family
        return PictureExport(self.folder, self.prompts, family, params, self.runtime) if family else None

    @property
    def changes_provider(self) -> bool:
        return self._configured_providers != [self.runtime.provider]

    @property
    def _configured_providers(self) -> list[str]:
        return list(self.folder.decoder.settings.provider_options) or ["cpu"]

    def notices(self) -> Iterator[Notice]:
        """Yields what the user should know about this model in onnxruntime-genai, whatever the settings."""
        folder, runtime = self.folder, self.runtime
        if self.changes_provider:
            ours, *theirs = (PROVIDER_TITLES.get(one, one) for one in (runtime.provider, *self._configured_providers))
            text = f"The provider is set to {ours}. The model's own config would run on {' and '.join(theirs)}."
            yield Notice(Code.EXPORT_SETUP, text)
        differences = []
        if any(notice.code == Code.GENAI_CONFIG_MISTAKE for notice in folder.notices):
            differences.append("This model's config has mistakes that onnxruntime-genai may refuse. See its notes.")
        if runtime.provider == "dml" and self.lacks_capture:
            differences.append(
                f"{runtime.title} always uses graph capture. The playground runs this model without, so it may fail."
            )
        tokenizer_config = read_json_object(folder.tokenizer_folder / "tokenizer_config.json", optional=True)
        if tokenizer_config.get("tokenizer_class") == "TokenizersBackend" and not runtime.is_at_least(0, 14):
            differences.append(
                f"{runtime.title} refuses the tokenizer_class TokenizersBackend. Put the original class in "
                "tokenizer_config.json."
            )
        yield from (Notice(Code.EXPORT_DIFFERS, text) for text in differences)


@dataclass(frozen=True)
class ExportPlan:
    """Settings that onnxruntime-genai can run. `left_out` has the obstacles that the user chose to do without."""

    params: GeneratorParams
    destination: Destination
    form: Form
    left_out: tuple[Obstacle, ...]
    why_text_only: str = ""  # Why the export takes no pictures, although the model can see.

    @cached_property
    def pictures(self) -> PictureExport | None:
        """How the programs pass pictures to the model, or None if they take none."""
        return None if self.why_text_only else self.destination.pictures(self.params)

    @property
    def is_sampled(self) -> bool:
        return greedy_cause(self.params) is None

    @property
    def speculates(self) -> bool:
        return _speculates(self.params)

    @property
    def needs_all_logits_graph(self) -> bool:
        return self.speculates and obstacles.gives_last_logits_only(self.destination.folder, self.destination.graph)

    @property
    def length_limit(self) -> int:
        """The most tokens in prompt and reply together."""
        return length_limit(self.params, self.destination.folder.context_length)

    @cached_property
    def probe(self) -> ChatProbe:
        return ChatProbe(self.destination.prompts, self.params)

    @cached_property
    def reply_format(self) -> ReplyFormat:
        params, reply_format = self.params, self.probe.prompt.reply_format
        begins_with_answer = params.reply_start or params.labels
        return replace(reply_format, may_think=False) if begins_with_answer else reply_format

    @cached_property
    def grammar(self) -> str:
        """The grammar of what follows `reply_start`, or "" if there is none. For labels, a program writes its own."""
        params, tokenizer = self.params, self.destination.prompts.tokenizer
        if params.labels or self.form == "config":
            return ""
        vocab_size = self.destination.folder.vocab_size or len(tokenizer.vocabulary())
        after_start = params.replace(regex=obstacles.constraint_after_start(params)) if params.reply_start else params
        return GuidanceWriter(tokenizer, vocab_size, self.end_ids).grammar(after_start, self.reply_format)

    @cached_property
    def crossing(self) -> Crossing | None:
        """What becomes of a reply at a LongRoPE model's switch, or None if it takes no care there."""
        destination, params = self.destination, self.params
        switch = destination.graph.rope_switch
        if not switch or switch.length + 1 >= self.length_limit:
            return None
        hindrances = {
            "a vision model": destination.folder.embedding,
            "beams": params.num_beams > 1,
            "speculate": self.speculates,
            "labels": params.labels,
            "a schema, regex, tools or thinking budget": self.grammar,
        }
        hindrance = next((name for name, is_there in hindrances.items() if is_there), "")
        return crossing_of(switch.length, hindrance, destination.folder.model_type, destination.runtime.provider)

    @property
    def search(self) -> dict[str, Any]:
        """The search options, without `max_length`, which depends on the prompt."""
        params, vocab_size = self.params, self.destination.folder.vocab_size
        search = {name: params.values[name] for name, one in OPTIONS.items() if one.in_genai and name != "max_length"}
        search["top_k"] = min(params.top_k, vocab_size or params.top_k)
        search["random_seed"] = params.random_seed if params.random_seed <= _LARGEST_SEED else -1
        return search

    @property
    def end_ids(self) -> list[int]:
        """The tokens that end a reply. The one that closes a turn is first, since a grammar ends with the first."""
        chat_format = self.destination.prompts.format_for(self.params)
        ids, size = chat_format.end_ids_for(self.params.end_tokens), self.destination.folder.vocab_size
        # An id outside the vocabulary ends nothing here, and onnxruntime-genai refuses it.
        possible = [one for one in dict.fromkeys(ids) if not size or one < size] or ids
        return sorted(possible, key=lambda one: one != chat_format.closing_id)

    @property
    def notices(self) -> tuple[Notice, ...]:
        params, differences = self.params, []
        if self.is_sampled:
            differences.append(
                "Replies are sampled, and onnxruntime-genai draws other random numbers than the playground."
            )
            if params.top_k == 0 and params.top_p < 1:
                differences.append("With top_k 0, onnxruntime-genai's top_p keeps too many tokens. Set a top_k too.")
        if self.speculates:
            differences.append(
                "speculate becomes onnxruntime-genai's n-gram mode, which drafts by its own rules. Where two tokens "
                "are almost tied, rounding may pick the other."
            )
        if self.crossing and (caveat := self.crossing.caveat(has_program=self.form != "config")):
            differences.append(caveat)
        if self.needs_all_logits_graph:
            size = byte_size(4 * 1000 * self.destination.folder.vocab_size)
            differences.append(f"To speculate, it reads a prompt more slowly, and needs {size} for each 1,000 tokens.")
        no_pictures = [f"This export takes no pictures: {self.why_text_only}."] if self.why_text_only else []
        return (
            *(Notice(Code.EXPORT_OMITS, text) for text in no_pictures),
            *(Notice(Code.EXPORT_OMITS, f"{one.option} is left out: {one.reason}.") for one in self.left_out),
            *option_notices(params),
            *(Notice(Code.EXPORT_DIFFERS, text) for text in differences),
            *self.destination.notices(),
        )


def plan_export(
    params: GeneratorParams,
    destination: Destination,
    form: Form = "bundle",
    *,
    leave_out: bool = False,
    pictures: int = 0,
) -> ExportPlan:
    """Returns what to export as a genai_config.json, a program in one file, or a bundle.

    `params` must already include the model's defaults. Raises NotExportableError for options that cannot be carried,
    unless the user chose to `leave_out` those. `pictures` is the most pictures that one of the cases has. Without any,
    and with the default tiling, what keeps a program from taking pictures only makes it a program for text.
    """
    refuse_conflicts(params)
    left_out: list[Obstacle] = []
    needs_pictures = form != "config" and bool(pictures or has_picture_options(params))
    while found := [*_obstacles(params, destination, form)] or (
        _picture_obstacles(params, destination, pictures) if needs_pictures else []
    ):
        if not leave_out:
            raise NotExportableError(found)
        left_out.append(found[0])
        params = found[0].removed_from(params)
    if not (seeing := destination.pictures(params)):
        return ExportPlan(params, destination, form, tuple(left_out))
    why = "a config cannot say how they are resized, but a bundle can" if form == "config" else seeing.why_text_only()
    return ExportPlan(params, destination, form, tuple(left_out), why)


def _speculates(params: GeneratorParams) -> bool:
    return params.speculate and not params.why_inert("speculate")


def _picture_obstacles(params: GeneratorParams, destination: Destination, count: int) -> list[Obstacle]:
    if not (seeing := destination.pictures(params)):
        return []
    why = seeing.why_impossible(count)
    if why and count:
        raise InputError(f"The cases' pictures cannot be exported: {why}. Leave those cases out, or use another model.")
    return [] if why else list(seeing.obstacles())


def _obstacles(params: GeneratorParams, destination: Destination, form: Form) -> Iterator[Obstacle]:
    folder, runtime, prompts = destination.folder, destination.runtime, destination.prompts
    if form == "config" and (for_programs := list(obstacles.config_obstacles(params))):
        yield from for_programs
        return
    yield from obstacles.option_obstacles(params, runtime)
    if form != "config":
        yield from obstacles.reply_obstacles(params, ChatProbe(prompts, params).prompt.reply_format, prompts.tokenizer)
    speculates = _speculates(params)
    if speculates and (why := obstacles.why_genai_cannot_speculate(folder, destination.graph, runtime)):
        yield Obstacle("speculate", why)
    elif speculates and form != "bundle" and obstacles.gives_last_logits_only(folder, destination.graph):
        yield Obstacle("speculate", "this model needs a second graph for it, which only the bundle has")
