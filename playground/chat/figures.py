"""How a reply came about, in words."""

from engine.core.options.inertness import greedy_cause
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.core.requests.reply import Reply
from playground.chat.replying import typed_tokens
from playground.store.records import INTERRUPTED
from playground.wording.basics import count, describe_ending


def headline(reply: Reply) -> list[str]:
    """The few figures that are always shown."""
    finished = reply.finished
    if reply.typed_length and reply.params is None and not reply.error:
        return ["written by you"]
    parts = [count(len(reply.token_ids), "token")]
    parts += [f"{finished.tokens_per_second:.1f} tokens/s"] if finished and finished.tokens_per_second else []
    parts += ["begun by you"] * bool(reply.typed_length)
    if picked := len(reply.forced) - typed_tokens(reply):
        parts += [f"{picked:,} picked by you"]
    return parts if ending(reply) == describe_ending("eos") else [*parts, ending(reply)]


def details(reply: Reply) -> list[str]:
    started, finished, origin, parts = reply.started, reply.finished, reply.origin, list[str]()
    if finished and finished.first_token_seconds:
        parts += [f"first after {finished.first_token_seconds:.2f} s"]
    if started and reply.params:
        pictures = f" ({started.image_tokens:,} for pictures)" if started.image_tokens else ""
        parts += [count(started.prompt_tokens, "prompt token") + pictures]
        unused = " (unused: beams)" if reply.params.num_beams > 1 else " (unused: greedy)"
        parts += [f"seed {reply.seed}" + (unused if greedy_cause(reply.params) else "")]
    parts += [ending(reply)] if ending(reply) == describe_ending("eos") else []
    if origin.model:
        parts += [f"{origin.model.split('/')[:2][-1]} on {PROVIDER_TITLES.get(origin.provider, origin.provider)}"]
    return parts


def figures(reply: Reply) -> str:
    return " · ".join([*headline(reply), *details(reply)])


def ending(reply: Reply) -> str:
    if reply.error:
        return "interrupted" if reply.error == INTERRUPTED else "failed"
    return describe_ending(reply.finished.finish_reason if reply.finished else "cancelled")
