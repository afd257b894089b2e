"""One reply in a file, with all that is needed to make it again somewhere else."""

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from engine.core.arguments import make_request
from engine.core.errors import InputError
from engine.core.options import read_options
from engine.core.origin import Origin
from engine.core.params import GeneratorParams
from engine.core.presets import Preset
from engine.core.recording import TokenScore
from engine.core.request import TOP_LOGPROBS, Generate, Recording
from engine.core.textfiles import parse_json, read_text

FORMAT = 1
_KIND = "onnx-playground-replay"
_MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class Replay:
    """`request` is for that one reply, with its seed. `row` tells which of several beams it was."""

    origin: Origin
    request: Generate
    text: str
    token_ids: tuple[int, ...]
    finish_reason: str
    scores: Mapping[int, TokenScore]
    row: int = 0

    def request_again(self) -> Generate:
        request = replace(self.request, recording=Recording(TOP_LOGPROBS))
        if self.finish_reason != "cancelled":
            return request
        drawn = len(self.token_ids) - len(request.reply_start) + request.already_drawn
        return replace(request, params=request.params.replace(max_new_tokens=max(1, drawn)))


def replay_text(replay: Replay) -> str:
    request, origin = replay.request, replay.origin
    messages = [
        {"role": item.role, "content": item.text, "images": [base64.b64encode(p.data).decode() for p in item.pictures]}
        for item in request.messages
    ]
    # A folder's path says who the user is, and means nothing elsewhere.
    origin = replace(origin, source="") if is_folder(origin.source) else origin
    content = {
        _KIND: FORMAT,
        "origin": asdict(origin),
        "params": dict(request.params.values),
        "prompt": messages or request.input_ids,
        "raw": request.raw,
        "start_length": len(request.reply_start),
        "already_drawn": request.already_drawn,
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
        raise InputError(f"{path} is from a newer ONNX Playground. Update this one.")
    try:
        return _from_json(content)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}."
        raise InputError(f"{path} is damaged. {cause} Ask for the file again.") from None


def _from_json(content: dict[str, Any]) -> Replay:
    # Pictures are only ever the file's own bytes: a text in their place must not be taken for a path.
    prompt = [
        {**item, "images": [base64.b64decode(data, validate=True) for data in item["images"]]}
        if isinstance(item, dict)
        else item
        for item in content["prompt"]
    ]
    token_ids = tuple(map(int, content["token_ids"]))
    request = make_request(prompt, params_from_json(content["params"]), raw=bool(content["raw"]))
    start = token_ids[: int(content["start_length"])]
    request = replace(request, reply_start=start, already_drawn=int(content["already_drawn"]))
    ending = str(content["text"]), token_ids, str(content["finish_reason"])
    return Replay(
        origin_from_json(content["origin"]), request, *ending, scores_from_json(content["scores"]), int(content["row"])
    )


def is_folder(source: str) -> bool:
    return source.startswith("/") or PureWindowsPath(source).is_absolute()


def params_from_json(values: Mapping[str, object]) -> GeneratorParams:
    return GeneratorParams(Preset("saved", read_options(values)))


def origin_from_json(stored: Mapping[str, Any]) -> Origin:
    blank = Origin()
    return Origin(
        **{
            field.name: type(getattr(blank, field.name))(stored[field.name])
            for field in fields(blank)
            if field.name in stored
        }
    )


def scores_to_json(scores: Mapping[int, TokenScore]) -> list[Any]:
    return [
        [
            at,
            score.token_id,
            round(score.logprob, 5),
            [[other, round(logprob, 5)] for other, logprob in score.top_logprobs],
        ]
        for at, score in sorted(dict(scores).items())
    ]


def scores_from_json(stored: list[Any]) -> dict[int, TokenScore]:
    return {
        int(at): TokenScore(int(at), int(token_id), float(logprob), tuple((int(i), float(p)) for i, p in top))
        for at, token_id, logprob, top in stored
    }
