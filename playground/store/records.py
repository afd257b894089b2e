"""The JSON form of saved chat messages and replies. A change that makes old data invalid needs a migration."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from engine import Finished, Started
from engine.core.chat.messages import Document, Message, Text, Thinking, ToolCall, ToolResult
from engine.core.chat.pictures import Picture
from engine.core.chat.reply_format import ReplyFormat
from engine.core.notices import Notice
from engine.core.requests.internal_events import Beams, Hypothesis
from engine.core.requests.origin import Origin
from engine.core.requests.reply import Reply
from engine.shipping.replay import params_from_json, scores_from_json, scores_to_json
from engine.text.formats.registry import CALL_FORMATS, THOUGHT_FORMATS

INTERRUPTED_ERROR = "The app ended while this reply was being written."
_UNFINISHED_ERROR = "The app ended while this reply was being written, or another copy of the app is still writing it."


class _Record(BaseModel):
    model_config = ConfigDict(from_attributes=True)  # A record can be filled from the engine object that it mirrors.


# One record for each kind of message part.
class TextPart(_Record):
    kind: Literal["text"] = "text"
    text: str


class PicturePart(_Record):
    kind: Literal["picture"] = "picture"
    name: str
    digest: str  # The key of the picture's bytes in the `pictures` table.


class DocumentPart(_Record):
    kind: Literal["document"] = "document"
    name: str
    text: str


class ThinkingPart(_Record):
    kind: Literal["thinking"] = "thinking"
    text: str


class ToolCallPart(_Record):
    kind: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: str


class ToolResultPart(_Record):
    kind: Literal["tool_result"] = "tool_result"
    call_id: str
    text: str


PartRecord = TextPart | PicturePart | DocumentPart | ThinkingPart | ToolCallPart | ToolResultPart
_RECORD_OF: Mapping[type[Any], type[PartRecord]] = {
    Text: TextPart,
    Picture: PicturePart,
    Document: DocumentPart,
    Thinking: ThinkingPart,
    ToolCall: ToolCallPart,
    ToolResult: ToolResultPart,
}
_PART_OF = {record: part for part, record in _RECORD_OF.items()}


# The next four records mirror the engine's Origin, Started, Finished and Hypothesis.
class OriginRecord(_Record):
    model: str = ""
    source: str = ""
    fingerprint: str = ""
    precision: str = ""
    provider: str = ""
    processor: str = ""
    threads: int = 0
    versions: dict[str, str] = Field(default_factory=dict)


class StartRecord(_Record):
    prompt_tokens: int
    image_tokens: int
    context_length: int
    estimated_memory_bytes: int
    dropped_messages: int
    unseen_images: int
    notices: tuple[Notice, ...]
    nearest_examples: tuple[tuple[str, str], ...] = Field(default=(), exclude_if=lambda examples: not examples)


class EndRecord(_Record):
    finish_reason: Literal["eos", "stop", "length", "context", "cancelled"]
    prompt_tokens: int
    image_tokens: int
    cached_tokens: int
    first_token_seconds: float
    tokens_per_second: float
    provider: str
    peak_memory_bytes: int
    row: int
    probability: float | None = Field(default=None, exclude_if=lambda value: value is None)


class BeamRecord(_Record):
    token_ids: tuple[int, ...]
    logprob: float
    end_id: int | None


class BeamsRecord(_Record):
    open: tuple[BeamRecord, ...]
    ended: tuple[BeamRecord, ...]


class FormatRecord(_Record):
    """How thoughts and tool calls are marked in a reply's text. The defaults mean plain text."""

    thought: str = ""
    may_think: bool = False
    begins_thinking: bool = False
    calls: str = ""
    tools: tuple[str, ...] = ()
    verbatim: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, reply_format: ReplyFormat) -> Self:
        formats = {"thought": reply_format.thought, "calls": reply_format.calls}
        return cls.model_validate(vars(reply_format) | {key: one.name if one else "" for key, one in formats.items()})

    def restore(self) -> ReplyFormat:
        thought, calls = THOUGHT_FORMATS.get(self.thought), CALL_FORMATS.get(self.calls)
        return ReplyFormat(thought=thought, calls=calls, **self.model_dump(exclude={"thought", "calls"}))


class ReplyRecord(_Record):
    """A saved reply, without its text. Each of `scores` is (position, token id, logprob, top tokens and logprobs)."""

    seed: int
    token_ids: tuple[int, ...]
    forced: tuple[int, ...]
    sample: int
    start_length: int
    already_drawn: int
    error: str
    was_interrupted: bool = Field(default=False, exclude_if=lambda flag: not flag)
    notices: tuple[Notice, ...]
    origin: OriginRecord
    params: dict[str, Any] | None
    started: StartRecord | None
    finished: EndRecord | None
    scores: list[tuple[int, int, float, list[tuple[int, float]]]]
    beams: BeamsRecord | None  # Only the last step of a beam search is stored.
    typed_length: int = Field(default=0, exclude_if=lambda length: not length)
    given_length: int = Field(default=0, exclude_if=lambda length: not length)
    reply_format: FormatRecord = Field(default=FormatRecord(), exclude_if=lambda record: record == FormatRecord())

    @classmethod
    def of(cls, reply: Reply) -> Self:
        fields, is_streaming = dict(vars(reply)), reply.running and not reply.finished
        # A streaming reply's record is read only if the app is killed before the reply ends. Its scores are too large.
        fields["error"] = _UNFINISHED_ERROR if is_streaming else reply.error
        fields["was_interrupted"] = is_streaming or reply.was_interrupted
        fields["scores"] = [] if is_streaming else scores_to_json(reply.scores)
        fields["params"] = reply.params and dict(reply.params.values)
        fields["beams"] = reply.beams[-1] if reply.beams else None
        fields["reply_format"] = FormatRecord.of(reply.reply_format)
        return cls.model_validate(fields)

    def restore(self, text: str) -> Reply:
        plain = self.model_dump(
            exclude={"notices", "origin", "params", "started", "finished", "scores", "beams", "reply_format"}
        )
        origin, scores = Origin(**self.origin.model_dump()), scores_from_json(self.scores)
        reply = Reply(**plain, text=text, notices=self.notices, origin=origin, scores=scores, running=False)
        reply.reply_format = self.reply_format.restore()
        if self.params:
            params = reply.params = params_from_json(self.params)
            if self.started:
                reply.started = Started(params=params, seed=self.seed, **dict(self.started))
            if self.finished:
                ending = self.finished.model_dump()
                reply.finished = Finished(params=params, seed=self.seed, text=text, token_ids=self.token_ids, **ending)
        if self.beams:
            groups = self.beams.open, self.beams.ended
            open_beams, ended = (tuple(Hypothesis(**beam.model_dump()) for beam in group) for group in groups)
            reply.beams = [Beams(open_beams, ended)]
        return reply


class MessageRecord(_Record):
    """A saved chat message, as in the `content` column of the `messages` table. Only generated ones have a `reply`."""

    role: str
    parts: list[Annotated[PartRecord, Field(discriminator="kind")]]
    reply: ReplyRecord | None = None
    is_framed: bool = Field(default=False, exclude_if=lambda flag: not flag)

    @classmethod
    def of(cls, message: Message, reply: Reply | None = None, is_framed: bool = False) -> Self:
        parts = [_RECORD_OF[type(part)].model_validate(part) for part in message.parts]
        return cls(role=message.role, parts=parts, reply=ReplyRecord.of(reply) if reply else None, is_framed=is_framed)

    def restore(self, pictures: Mapping[str, Picture]) -> Message:
        parts = [
            replace(pictures[part.digest], name=part.name)
            if isinstance(part, PicturePart)
            else _PART_OF[type(part)](**part.model_dump(exclude={"kind"}))
            for part in self.parts
        ]
        return Message(self.role, tuple(parts))
