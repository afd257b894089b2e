"""From a request to the token ids that fit the context."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from engine.core.errors import InputError, PromptTooLongError
from engine.core.messages import Message, Text
from engine.core.params import GeneratorParams
from engine.core.pictures import Picture
from engine.core.recording import length_limit
from engine.core.request import Request, Score
from engine.core.tokens import Ids
from engine.families.vision import Tiling, picture_key
from engine.sources.catalogue import DEFAULT_VISION_MODEL
from engine.sources.description import ModelFolder
from engine.text.template import load_template
from engine.text.tokenizer import IMAGE_ROW, Tokenizer


@dataclass(frozen=True)
class Prompt:
    """`ids` has an IMAGE_ROW for each token of `images`, in order. A `completion` has no chat template."""

    ids: NDArray[np.int64]
    images: tuple[tuple[Picture, Tiling], ...] = ()
    completion: bool = False
    dropped_messages: int = 0
    unseen_images: int = 0
    notes: tuple[str, ...] = ()
    text: str = ""

    @property
    def image_tokens(self) -> int:
        return sum(tiling.tokens for _, tiling in self.images)

    @cached_property
    def keys(self) -> Ids:
        """The ids, with a number in each picture row that tells its picture from others."""
        keys = self.ids.copy()
        keys[keys < 0] = [picture_key(*image) for image in self.images for _ in range(image[1].tokens)]
        return keys


class PromptBuilder:
    def __init__(self, folder: ModelFolder, tokenizer: Tokenizer, vocab_size: int, context_length: int) -> None:
        self._folder = folder
        self._tokenizer = tokenizer
        self._vocab_size = vocab_size
        self._context_length = context_length
        self.family = folder.vision_family()
        self._template = load_template(folder.tokenizer_folder)
        self._takes_system_prompt = self._template is not None and self._template.takes_system_prompt()

    def limit(self, params: GeneratorParams) -> int:
        return length_limit(params, self._context_length)

    def build(self, request: Request, params: GeneratorParams, reply_length: int) -> Prompt:
        """`reply_length` counts the tokens of the reply that exist already."""
        limit = self.limit(params)
        if request.input_ids is not None:
            self.check_ids(request.input_ids)
            prompt = Prompt(np.array(request.input_ids, np.int64), completion=True)
        else:
            # Old turns give way to a reply of up to a quarter of the context. A longer one is cut instead.
            prompt = self._fit(request, params, limit - reply_length - min(params.max_new_tokens, limit // 4))
            self.check_ids(np.maximum(prompt.ids, 0).tolist())
        if not len(prompt.ids):
            raise InputError("The prompt is empty. Type something for the model to go on from.")
        room, wants_room = limit - len(prompt.ids) - reply_length, not isinstance(request, Score)
        if room < wants_room:
            raise PromptTooLongError(self._too_long(prompt, reply_length, limit))
        if wants_room and room < params.max_new_tokens:
            note = f"The limit of {limit:,} tokens leaves room for {room:,} new ones, not {params.max_new_tokens:,}."
            prompt = replace(prompt, notes=(*prompt.notes, note))
        return prompt

    def check_ids(self, ids: Sequence[int]) -> None:
        for position, token_id in enumerate(ids):
            if not 0 <= token_id < self._vocab_size:
                raise InputError(
                    f"The input id at position {position} is {token_id}, but this model's ids run from 0 to "
                    f"{self._vocab_size - 1}. Use ids from the model's own tokenizer."
                )

    def _fit(self, request: Request, params: GeneratorParams, room: int) -> Prompt:
        messages = request.messages
        if not messages:
            raise InputError("The chat is empty. Give at least one message.")
        if others := [part for message in messages for part in message.parts if not isinstance(part, Text | Picture)]:
            kind = type(others[0]).__name__
            raise InputError(f"This chat holds a part of the kind {kind}, and only text and pictures can be sent.")
        if messages[-1].pictures and not self.family:
            raise InputError(
                f"{self._folder.name} cannot see pictures. Use a vision model, such as {DEFAULT_VISION_MODEL}."
            )
        has_system = messages[0].role == "system"
        system = messages[0].text if has_system else params.system_prompt
        turns = messages[1:] if has_system else messages

        def from_turn(first: int) -> Prompt:
            return replace(self._encode(system, turns[first:], params, request.raw), dropped_messages=first)

        whole = from_turn(0)
        starts = [index for index, message in enumerate(turns) if message.role == "user" and index > 0]
        if len(whole.ids) <= room or not starts or not request.may_drop_turns:
            return whole
        fitting = bisect_left(starts, True, hi=len(starts) - 1, key=lambda first: len(from_turn(first).ids) <= room)
        return from_turn(starts[fitting])

    def _encode(self, system: str, turns: Sequence[Message], params: GeneratorParams, raw: bool) -> Prompt:
        family, tokenizer = self.family, self._tokenizer
        notes = []
        if system and not raw:
            if self._takes_system_prompt or not turns:
                turns = [Message.of("system", system), *turns]
            else:
                first = Message.of(turns[0].role, f"{system}\n\n{turns[0].text}", turns[0].pictures)
                turns = [first, *turns[1:]]
                notes.append("This model has no system role, so the system prompt was put before the first message.")

        images: list[tuple[Picture, Tiling]] = []
        contents: list[tuple[str, str, list[str]]] = []
        for message in turns:
            seen = [(picture, family.tiling(picture.size, params)) for picture in message.pictures if family]
            images += seen
            placeholders = [family.placeholder(tiling, tokenizer.image_mark) for _, tiling in seen if family]
            contents.append((message.role, message.text if raw else tokenizer.shield(message.text), placeholders))

        completion = raw or self._template is None
        if completion and not raw:
            notes.append("This model has no chat template, so it continues the text as it stands.")
        text = _join_plainly(contents) if completion else self._render(contents)
        ids = np.array(tokenizer.encode_prompt(text), np.int64)
        unseen = sum(len(message.pictures) for message in turns) - len(images)
        prompt = Prompt(ids, tuple(images), completion, unseen_images=unseen, notes=tuple(notes), text=text)
        if np.count_nonzero(ids == IMAGE_ROW) != prompt.image_tokens:
            raise InputError(
                "The model's chat template has no place for these pictures. Attach them to a user message."
            )
        return prompt

    def _render(self, contents: Sequence[tuple[str, str, list[str]]]) -> str:
        assert self._template
        family = self.family
        rendered = self._template.render(
            [
                {"role": role, "content": family.content(text, marks) if family else text}
                for role, text, marks in contents
            ]
        )
        return family.complete(rendered, [mark for _, _, marks in contents for mark in marks]) if family else rendered

    def _too_long(self, prompt: Prompt, reply_length: int, limit: int) -> str:
        own_limit = limit < self._context_length
        remedies = ["start a new reply" if reply_length else "shorten the prompt"]
        remedies += ["lower max_image_tiles"] if prompt.images else []
        remedies += ["raise max_length"] if own_limit else ["use a model with a longer context"]
        pictures = f" ({prompt.image_tokens:,} of them for pictures)" if prompt.images else ""
        return (
            f"The prompt{' and the reply so far have' if reply_length else ' has'} "
            f"{len(prompt.ids) + reply_length:,} tokens{pictures}, but "
            f"{'max_length is' if own_limit else 'the context holds'} {limit:,}, which leaves no room for a reply. "
            f"{', or '.join(remedies).capitalize()}."
        )


def _join_plainly(contents: Sequence[tuple[str, str, list[str]]]) -> str:
    """A reply goes straight on from the text before it; anything else starts a line."""
    return "".join(
        ("\n" if index and role != "assistant" else "") + "".join(marks) + text
        for index, (role, text, marks) in enumerate(contents)
    )
