"""Replies side by side, each marked where it leaves the first."""

import math
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path

from engine.core import PROVIDER_TITLES, Reply, TokenScore, common_length
from engine.tuning import Tokenizer, explain_split
from playground.state.comparison import Side
from playground.views.parts import notice, progress_bar
from playground.views.tokens import pieces, token_name
from playground.views.transcript import figures
from playground.wording import percent


def side_by_side(sides: Sequence[Side], tokenizer_at: Callable[[Path], Tokenizer]) -> str:
    tokenizers = [tokenizer_at(side.reply.prompt.tokenizer_file) if side.reply.prompt else None for side in sides]
    texts = [
        pieces(side.reply.token_ids, tokenizer) if tokenizer else []
        for side, tokenizer in zip(sides, tokenizers, strict=True)
    ]
    splits = [_split(sides[0].reply, texts[0], side.reply, text) for side, text in zip(sides, texts, strict=True)]
    splits[0] = min((split for split in splits[1:] if split is not None), default=None)
    columns = []
    for side, tokenizer, text, split in zip(sides, tokenizers, texts, splits, strict=True):
        reply, remark = side.reply, ""
        if split is not None and tokenizer and (score := reply.scores.get(split)):
            remark = _odds(score, tokenizer) + _explanation(sides[0], side, split)
        elif side is not sides[0] and reply.finished and sides[0].reply.finished:
            remark = '<p class="pg-aside">The same as the first.</p>'
        columns.append(_column(side, text, split) + remark)
    return f'<div class="pg-sides">{"".join(f"<section class=pg-card>{column}</section>" for column in columns)}</div>'


def _split(first: Reply, first_text: list[str], other: Reply, other_text: list[str]) -> int | None:
    """By ids where the two share a vocabulary, and else by the tokens' text."""
    shares_ids = first.prompt and other.prompt and first.prompt.vocab_size == other.prompt.vocab_size
    ones: Sequence[object] = first.token_ids[: len(first_text)] if shares_ids else first_text
    others: Sequence[object] = other.token_ids[: len(other_text)] if shares_ids else other_text
    common, shorter = common_length(ones, others), first if len(ones) < len(others) else other
    is_open = common == min(len(ones), len(others)) and not shorter.finished
    return None if ones == others or is_open else common


def _column(side: Side, text: list[str], split: int | None) -> str:
    reply, origin = side.reply, side.reply.origin
    where = f"{origin.model} · {PROVIDER_TITLES[origin.provider]}" if origin.model else side.load.model
    body = escape(reply.text)
    if split is not None:
        start = len("".join(text[:split]))
        end = start + len("".join(text[split : split + 1]))
        before, marked, after = map(escape, (reply.text[:start], reply.text[start:end], reply.text[end:]))
        body = f"{before}<mark>{marked or '⟨end⟩'}</mark>{after}"
    running, progress = reply.running and not reply.finished, reply.progress
    status = (progress_bar(progress) if progress else "") if running else figures(reply) if reply.started else ""
    return (
        f'<strong>{escape(side.label)}</strong><div class="pg-figures pg-one-line">{escape(where)}</div>'
        f'<div class="pg-typed">{body}</div><div class="pg-figures">{status}</div>'
        + "".join(notice(words, "warning") for words in reply.notices)
        + notice(reply.error, "error")
    )


def _odds(score: TokenScore, tokenizer: Tokenizer) -> str:
    rows = "".join(
        f'<div class="pg-candidate pg-odds"><span>{token_name(token_id, tokenizer)}</span>'
        f'<span><i class="{"final" if token_id == score.token_id else "raw"}" '
        f'style="width:{math.exp(logprob):.1%}"></i></span>'
        f"<span>{percent(math.exp(logprob))}</span></div>"
        for token_id, logprob in (dict(score.top_logprobs) | {score.token_id: score.logprob}).items()
    )
    return f"<h2>The model's own odds at token {score.position + 1}</h2>{rows}"


def _explanation(first: Side, side: Side, split: int) -> str:
    one, other = first.reply, side.reply
    is_comparable = (
        one.params == other.params and one.token_ids[:split] == other.token_ids[:split] and split in one.scores
    )
    if side.load == first.load or not is_comparable:
        return ""
    return f'<p class="pg-aside">{explain_split(one.scores[split], other.scores[split])}</p>'
