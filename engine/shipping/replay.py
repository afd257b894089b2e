"""Writes and reads replay files, which contain one reply and everything needed to reproduce it on another machine."""

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Base64Bytes, ValidationError

from engine.core.chat.openai_fields import to_openai_messages
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams
from engine.core.options.presets import Preset
from engine.core.options.table import read_options
from engine.core.parsing.text_files import parse_json, read_text
from engine.core.parsing.validation import Section, explain_error
from engine.core.requests.arguments import make_request
from engine.core.requests.internal_events import TokenScore
from engine.core.requests.origin import Origin
from engine.core.requests.request import TOP_LOGPROBS, Generate, Recording

FORMAT = 1
_KIND = "onnx-playground-replay"
_MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class Replay:
    """A saved reply, with the `request` and seed that reproduce it. In a beam search, `row` says which beam it was."""

    origin: Origin
    request: Generate
    text: str
    token_ids: tuple[int, ...]
    finish_reason: str
    scores: Mapping[int, TokenScore]
    row: int = 0

    def request_again(self) -> Generate:
        """Returns the request that reproduces the reply. A cancelled reply is reproduced only as far as it got."""
        request = replace(self.request, recording=Recording(TOP_LOGPROBS))
        if self.finish_reason != "cancelled":
            return request
        drawn = len(self.token_ids) - len(request.reply_start) + request.already_drawn
        params, length = request.params, max(1, drawn)
        # The thought must end where it did, although its limit is a share of max_new_tokens.
        past_budget = max(0, length - params.max_new_tokens + round(params.max_new_tokens * params.answer_share))
        return replace(request, params=params.replace(max_new_tokens=length, answer_share=past_budget / length))


# The pydantic models of a replay file and of the messages in it.
class _StoredMessage(Section):
    role: str
    content: str
    # Always decoded as base64, so that a replay file cannot make the app read a local path.
    images: tuple[Base64Bytes, ...] = ()


class _ReplayFile(Section):
    origin: Origin
    params: dict[str, Any]
    prompt: list[_StoredMessage] | list[int]
    raw: bool
    is_framed: bool = False
    start_length: int
    already_drawn: int
    given_length: int = 0
    row: int
    text: str
    finish_reason: str
    token_ids: tuple[int, ...]
    scores: list[tuple[int, int, float, list[tuple[int, float]]]]

    def replay(self) -> Replay:
        prompt: Any = [item if isinstance(item, int) else dict(item) for item in self.prompt]
        request = make_request(prompt, params_from_json(self.params), raw=self.raw)
        # Any turns that the chat dropped to fit the context are dropped again.
        request = replace(request, is_framed=self.is_framed, may_drop_turns=True, given_length=self.given_length)
        request = replace(request, reply_start=self.token_ids[: self.start_length], already_drawn=self.already_drawn)
        ending = self.text, self.token_ids, self.finish_reason
        return Replay(self.origin, request, *ending, scores_from_json(self.scores), self.row)


def replay_text(replay: Replay) -> str:
    request, origin = replay.request, replay.origin.without_path()
    messages = [
        fields | {"images": [base64.b64encode(picture.data).decode() for picture in item.pictures]}
        for item in request.messages
        for fields in to_openai_messages(item, item.content)
    ]
    content = {
        _KIND: FORMAT,
        "origin": asdict(origin),
        "params": dict(request.params.values),
        "prompt": messages or request.input_ids,
        "raw": request.raw,
        **({"is_framed": True} if request.is_framed else {}),
        "start_length": len(request.reply_start),
        "already_drawn": request.already_drawn,
        **({"given_length": request.given_length} if request.given_length else {}),
        "row": replay.row,
        "text": replay.text,
        "finish_reason": replay.finish_reason,
        "token_ids": replay.token_ids,
        "scores": scores_to_json(replay.scores),
    }
    return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()) + "\n}\n"


def read_replay(path: Path) -> Replay:
    content = parse_json(read_text(path, _MAX_BYTES), path)
    if not isinstance(content, dict) or _KIND not in content:
        raise InputError(f"{path} is not a replay file. Save one with a reply's Replay file button.")
    if str(content[_KIND]) != str(FORMAT):
        raise InputError(f"{path} is from a newer ONNX Playground. Update yours to read it.")
    try:
        return _ReplayFile.model_validate(content).replay()
    except (ValidationError, InputError) as error:
        cause = explain_error(error.errors()[0]) if isinstance(error, ValidationError) else error
        raise InputError(f"{path} is damaged. {cause} Ask for the file again.") from None


def params_from_json(values: Mapping[str, object]) -> GeneratorParams:
    # Serves stored formats: releases 1 and 2 had no such options, and behaved as with these values.
    earlier = {"allow_partial_schema": True, "allow_message_changes": True, "answer_share": 0}
    return GeneratorParams(Preset("saved", read_options({**earlier, **values})))


def scores_to_json(scores: Mapping[int, TokenScore]) -> list[Any]:
    """Returns one [position, token id, logprob, top logprobs] row for each score, rounded to 5 decimals."""
    rows = []
    for position, score in sorted(dict(scores).items()):
        top_logprobs = [[other, round(logprob, 5)] for other, logprob in score.top_logprobs]
        rows.append([position, score.token_id, round(score.logprob, 5), top_logprobs])
    return rows


def scores_from_json(stored: list[Any]) -> dict[int, TokenScore]:
    scores = {}
    for position, token_id, logprob, top in stored:
        top_logprobs = tuple((int(other), float(value)) for other, value in top)
        scores[int(position)] = TokenScore(int(position), int(token_id), float(logprob), top_logprobs)
    return scores
