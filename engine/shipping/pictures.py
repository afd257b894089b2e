"""Sets up onnxruntime-genai so that a model gets the tokens and pixels for a picture that it gets in the playground."""

import hashlib
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from PIL import Image

from engine.core.chat.messages import Message
from engine.core.chat.pictures import Picture, open_picture
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams
from engine.core.options.table import OPTIONS
from engine.core.parsing.text_files import read_json_object
from engine.core.requests.request import Request
from engine.families.vision import VisionFamily
from engine.shipping.obstacles import Obstacle
from engine.shipping.runtimes import GenaiRuntime
from engine.sources.description import ModelFolder
from engine.sources.genai import CONFIG_NAME
from engine.text.framing import encode_reply_start
from engine.text.prompt import Prompt, PromptBuilder

_OPTIONS = ("max_image_tiles", "enlarge_images")
_QUESTION = "ProbeQuestionProbe"


def tiling_advice(folder: ModelFolder, params: GeneratorParams) -> str:
    """Returns a sentence on the values that an export needs in order to take pictures, or "" if `params` has them."""
    family = folder.vision_family()
    if not family or not _wrong_values(family, params):
        return ""
    return f"To export with pictures, {_needed_values(family)}: {family.genai_limit}."


def has_picture_options(params: GeneratorParams) -> bool:
    """Returns whether the user has changed how pictures are tiled, and so presumably wants to export with them."""
    options = (OPTIONS[name] for name in _OPTIONS)
    return any(params.values[one.name] != one.default and not one.inert(params) for one in options)


def as_png(picture: Picture) -> bytes:
    """Returns the pixels that the playground sees, in a file that onnxruntime-genai reads alike on every system."""
    picture.decode().save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()


@dataclass(frozen=True)
class PictureExport:
    """How an exported program passes pictures to a vision model, and what would keep it from doing so."""

    folder: ModelFolder
    prompts: PromptBuilder
    family: VisionFamily
    params: GeneratorParams
    runtime: GenaiRuntime

    def why_impossible(self, count: int = 1) -> str:
        """Returns why onnxruntime-genai cannot take `count` pictures with this model and chat template, or else ""."""
        if self._mark() is None:
            return "the chat template does not put a picture right before its message's text"
        if count > (self.most_pictures or count):
            return f"with this build, onnxruntime-genai takes only one picture in a chat, and a case has {count}"
        return self.family.why_genai_cannot_see()

    def why_text_only(self) -> str:
        """Returns why a program with these settings can take no pictures, or "" if it can."""
        return self.why_impossible() or next((one.reason for one in self.obstacles()), "")

    def obstacles(self) -> Iterator[Obstacle]:
        """Yields the options with which a picture would get another reply than in the playground."""
        family, params = self.family, self.params
        for name in _wrong_values(family, params):
            reason = f"{family.genai_limit}, so for pictures {_needed_values(family)}"
            yield Obstacle(name, reason, family.genai_options[name])
        if params.num_beams > 1:
            yield Obstacle("num_beams", "onnxruntime-genai fails on beams with pictures")
        if family.genai_ids_are_negative and not self.runtime.is_at_least(0, 18):
            for name in ("repetition_penalty", "no_repeat_ngram_size"):
                if params.values[name] != OPTIONS[name].default:
                    yield Obstacle(name, f"{self.runtime.title} may crash on it with this model's pictures")
        if self._reply_start() is None:
            yield Obstacle("reply_start", "beside a picture, onnxruntime-genai would split it into other tokens")

    @property
    def most_pictures(self) -> int | None:
        """The most pictures that one prompt may have, if there is a limit."""
        return 1 if self.family.genai_needs_picture_axis and not _has_picture_axis(self.folder) else None

    @property
    def processor(self) -> dict[str, Any]:
        """The config of onnxruntime-genai's picture processor. A model's own has other limits, and often mistakes."""
        steps = {"DecodeImage": {"color_space": "RGB"}, **self.family.genai_transforms(self.params)}
        operations = [{"name": kind, "type": kind, "attrs": attrs} for kind, attrs in steps.items()]
        return {"processor": {"name": "pictures", "transforms": [{"operation": one} for one in operations]}}

    @property
    def processor_file(self) -> str:
        """The name of `processor` in the model's folder. Programs with other settings may share that folder."""
        return f"pictures-{hashlib.sha256(json.dumps(self.processor).encode()).hexdigest()[:8]}.json"

    def settings(self) -> dict[str, Any]:
        """Returns the program's settings for pictures."""
        tokenizer, plain = self.prompts.tokenizer, self._build(_QUESTION)
        has_space, keeps_space = (f" {_QUESTION}" in self._build(f" {_QUESTION}", count).text for count in (0, 1))
        details = {
            # The processor takes text, not tokens.
            "before_prompt": "".join(map(tokenizer.piece, tokenizer.start_ids)) if plain.completion else "",
            "after_prompt": self._reply_start(),
            "trims_with_message": keeps_space and not has_space,
            "most_pictures": self.most_pictures,
            "most_tokens_each": self.family.most_tokens(self.params),
        }
        return {"picture_mark": self._mark(), "pictures": details}

    def _mark(self) -> str | None:
        """Returns the text before a message for each of its pictures, or None if the template puts them elsewhere."""
        before, _, after = self._build(_QUESTION).text.partition(_QUESTION)
        try:
            one, two = (self._build(_QUESTION, count) for count in (1, 2))
        except InputError:
            return None
        placeholder = self.family.placeholder(one.images[0][1], self.prompts.tokenizer.image_mark)
        texts = [prompt.text.replace(placeholder, self.family.genai_mark) for prompt in (one, two)]
        mark = texts[0].removeprefix(before).removesuffix(_QUESTION + after)
        return mark if texts == [before + mark * count + _QUESTION + after for count in (1, 2)] else None

    def _reply_start(self) -> str | None:
        """Returns the text that has the tokens of `reply_start` when it follows the prompt, or None if none has."""
        if not (start := self.params.reply_start):
            return ""
        tokenizer, prompt = self.prompts.tokenizer, self._build(_QUESTION).text
        wanted = [*tokenizer.encode_prompt(prompt), *encode_reply_start(tokenizer, start, self.params)]
        # Some tokenizers put a space before a text that they encode alone.
        return next((text for text in (start, f" {start}") if tokenizer.encode_prompt(prompt + text) == wanted), None)

    def _build(self, text: str, count: int = 0) -> Prompt:
        params = self.params.replace(examples=[], prompt_template="")
        message = Message.of("user", text, [open_picture(Image.new("RGB", (64, 64)))] * count)
        return self.prompts.build_untruncated(Request(params=params, messages=(message,)), params)


def config_changes(folder: ModelFolder, prompts: PromptBuilder, pictures: PictureExport | None) -> dict[str, Any]:
    """Returns the changes to the `model` block of a vision model's genai_config.json. Its `vision` is to be merged."""
    if not prompts.family:
        return {}
    # mobius leaves out an id, and writes a type under which onnxruntime-genai cannot open the model.
    ids = {key: prompts.tokenizer.token_id(token) for key, token in prompts.family.genai_token_keys.items()}
    own, needed = read_json_object(folder.path / CONFIG_NAME).get("model", {}), {"type": folder.model_type, **ids}
    changes = {key: value for key, value in needed.items() if value is not None and own.get(key) != value}
    return changes | ({"vision": {"config_filename": pictures.processor_file}} if pictures else {})


def blank_input(folder: ModelFolder) -> str:
    """Returns the input that needs a blank picture beside a prompt without one, or "" if none does.

    onnxruntime-genai gives the features their axis for pictures only if it is given pixels. It does not encode those.
    """
    return folder.vision.name("pixel_values") if folder.vision and _has_picture_axis(folder) else ""


def _has_picture_axis(folder: ModelFolder) -> bool:
    """Returns whether the vision encoder's output is [pictures, tokens, width], not [tokens, width]."""
    from engine.sources.graph import inspect_graph  # Imported here because onnx is slow to import.

    assert folder.vision
    [features, *_] = inspect_graph(folder.vision.path).outputs.values()
    return len(features.shape) == 3


def _wrong_values(family: VisionFamily, params: GeneratorParams) -> list[str]:
    return [name for name, value in family.genai_options.items() if params.values[name] != value]


def _needed_values(family: VisionFamily) -> str:
    return "set " + " and ".join(f"{name} to {json.dumps(value)}" for name, value in family.genai_options.items())
