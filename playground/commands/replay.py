"""Make the reply of a replay file again, and say "same" or show the first difference."""

import argparse
import math
from dataclasses import asdict, replace
from pathlib import Path

from engine import EngineError, InputError
from engine.core.requests.internal_events import TokenScore
from engine.core.requests.load_options import LoadOptions
from engine.core.requests.origin import Origin
from engine.core.requests.reply import Reply
from engine.core.storage import user_path
from engine.core.tokens import common_length
from engine.shipping.near_ties import explain_split
from engine.shipping.replay import read_replay
from engine.text.tokenizer import Tokenizer
from playground.commands import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=user_path)
    shared.add_model_flag(parser)
    shared.add_load_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    replay = read_replay(arguments.file)
    then = replay.origin
    model_name = _model_of(then) if arguments.model is None else arguments.model
    options = shared.with_load_flags(
        arguments, LoadOptions(model_name, then.provider, precision=then.precision, fallback=False)
    )
    with shared.opened(options) as model:
        replies = model.submit(replace(replay.request_again(), check_memory=options.check_memory)).result()
    now = asdict(model.origin)
    changed = [name for name, value in asdict(then).items() if value != now[name] and name not in ("source", "model")]
    shared.print_notes(f"{name} was {asdict(then)[name]!r}, and is {now[name]!r}." for name in changed)
    reply = next((reply for reply in replies if reply.row == replay.row), Reply())
    token_ids, scores, tokenizer = reply.token_ids, reply.scores, model.tokenizer
    if (token_ids[: len(replay.token_ids)] if replay.finish_reason == "cancelled" else token_ids) == replay.token_ids:
        print("same")
        return
    at = common_length(replay.token_ids, token_ids)
    print(f"differs at token {at + 1}, after {tokenizer.decode(token_ids[:at])[-60:]!r}")
    for label, score in (("file", replay.scores.get(at)), ("now ", scores.get(at))):
        print(f"  {label}: {_describe(score, tokenizer) if score else 'no token'}")
    if at in scores and at in replay.scores:
        print(explain_split(replay.scores[at], scores[at]))
    if then.provider == "dml":
        shared.print_notes(["On DirectML a reply replays exactly only if it was made with quick turns off."])
    raise EngineError("The reply is not the same.")


def _model_of(origin: Origin) -> str:
    """The file may name a Hub model, but never a path. A folder is known only if the page has opened it."""
    from playground.models.recents import recent_models

    if origin.source:
        return f"https://huggingface.co/{origin.source}"
    known = [options.model for options in recent_models() if Path(options.model).name == origin.model.split("/")[0]]
    if not known:
        raise InputError(f"This reply is from a folder named {origin.model!r}. Give your copy of it with --model.")
    return known[0]


def _describe(score: TokenScore, tokenizer: Tokenizer) -> str:
    def chance(token_id: int, logprob: float) -> str:
        return f"{tokenizer.piece(token_id)!r} {math.exp(min(logprob, 0)):.1%}"

    return f"{chance(score.token_id, score.logprob)}, of {', '.join(chance(*other) for other in score.top_logprobs)}"
