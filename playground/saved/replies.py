"""A reply as JSON. This is part of the store's format: a change here needs a new format version."""

from dataclasses import asdict, fields
from typing import Any

from engine import Finished, Started
from engine.core.recording import Beams
from engine.sampling.beams import Hypothesis
from engine.tuning.replay import origin_from_json, params_from_json, scores_from_json, scores_to_json
from playground.state.reply import Reply

_PLAIN = ("seed", "text", "token_ids", "forced", "sample", "start_length", "already_drawn", "error", "notices")
# The reply holds these itself.
_NOT_REPEATED = ("params", "seed", "text", "token_ids")


def reply_to_json(reply: Reply) -> dict[str, Any]:
    return {name: getattr(reply, name) for name in _PLAIN} | {
        "origin": asdict(reply.origin),
        "params": reply.params and dict(reply.params.values),
        "started": _own_fields(reply.started),
        "finished": _own_fields(reply.finished),
        "scores": scores_to_json(reply.scores),
        "beams": asdict(reply.beams[-1]) if reply.beams else None,
    }


def reply_from_json(stored: dict[str, Any]) -> Reply:
    reply = Reply(**_with_tuples({name: stored[name] for name in _PLAIN}), running=False)
    reply.origin, reply.scores = origin_from_json(stored["origin"]), scores_from_json(stored["scores"])
    if stored["params"]:
        reply.params = params_from_json(stored["params"])
        shared: dict[str, Any] = {"params": reply.params, "seed": reply.seed}
        reply.started = stored["started"] and Started(**shared, **_with_tuples(stored["started"]))
        shared |= {"text": reply.text, "token_ids": reply.token_ids}
        reply.finished = stored["finished"] and Finished(**shared, **stored["finished"])
    if beams := stored["beams"]:
        reply.beams = [
            Beams(*(tuple(Hypothesis(**_with_tuples(beam)) for beam in beams[key]) for key in ("open", "ended")))
        ]
    return reply


def _own_fields(event: Started | Finished | None) -> dict[str, Any] | None:
    if event is None:
        return None
    return {field.name: getattr(event, field.name) for field in fields(event) if field.name not in _NOT_REPEATED}


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
