"""A reply token by token, tinted by how likely the model found each."""

import math
from collections.abc import Sequence
from html import escape

from engine.core import Reply
from engine.tuning import TextStream, Tokenizer, repeated
from playground.wording import percent

# Lightness and a line below carry the level, so that it needs no colour vision.
_LEVELS = ((0.8, "sure", "over 80%"), (0.4, "likely", "over 40%"), (0.1, "open", "over 10%"), (-1, "rare", "less"))
_VISIBLE = (("\n", "↵"), ("\t", "⇥"), ("\r", "␍"), (" ", "␣"))


def token_strip(reply: Reply, tokenizer: Tokenizer) -> str:
    tokens, length = reply.tokens, len(reply.token_ids)
    repeats, spans = repeated(tokens), []
    for position, piece in enumerate(pieces(tokens[:length], tokenizer) + ["⟨end⟩"] * len(tokens[length:])):
        score = reply.scores.get(position)
        chance = math.exp(score.logprob) if score and score.token_id == tokens[position] else None
        level = "" if chance is None else next(name for floor, name, _ in _LEVELS if chance > floor)
        kinds = level + " again" * repeats[position] + " forced" * (position in reply.forced)
        title = "" if chance is None else f' title="{percent(chance)}"'
        text = escape(piece).replace("\n", "<i>↵</i>\n")
        spans.append(f'<span data-at="{position}" class="{kinds}"{title}>{text}</span>')
    return "".join(spans)


def legend() -> str:
    levels = "".join(f'<span class="{name}">{label}</span>' for _, name, label in _LEVELS)
    return f'<span class="pg-tokens pg-legend">{levels}<span class="again">repeated</span></span>'


def pieces(token_ids: Sequence[int], tokenizer: Tokenizer) -> list[str]:
    """A character of several tokens belongs to the last of them."""
    stream = TextStream(tokenizer)
    return [stream.push(token_id) for token_id in token_ids]


def token_name(token_id: int, tokenizer: Tokenizer) -> str:
    """One token on its own, with its white space visible."""
    piece = tokenizer.piece(token_id)
    text = f"#{token_id}" if not piece or "\ufffd" in piece else piece.translate({ord(c): sign for c, sign in _VISIBLE})
    return f'<code class="pg-token" title="id {token_id}">{escape(text)}</code>'
