"""Renders a reply or a prompt as HTML with one element for each token."""

import math
from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

from markupsafe import Markup

from engine.core.requests.reply import Reply
from engine.experiments.repeats import repeated_tokens
from engine.text.output import TextStream
from engine.text.tokenizer import Tokenizer
from playground.web.templates import macros
from playground.wording.basics import percent

# Each tint's lowest probability, CSS class and label. Tints differ in lightness and underline, for colour-blind users.
TINTS = ((0.8, "sure", "over 80%"), (0.4, "likely", "over 40%"), (0.1, "open", "over 10%"), (-1, "rare", "up to 10%"))
_VISIBLE = str.maketrans({"\n": "↵", "\t": "⇥", "\r": "␍", " ": "␣"})
_html = macros("config/tokens.html")
_token = lru_cache(maxsize=20_000)(_html.token)


class PromptToken(NamedTuple):
    token_id: int
    text: str
    kind: str  # One of plain, special, picture, or typed (text that resembles a special token).


class TokenTextDecoder:
    """Decodes a streaming reply into one text per token. A character that spans tokens goes to the last of them."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._token_ids: Sequence[int] = ()
        self._stream, self._texts = TextStream(tokenizer), list[str]()

    def decode(self, token_ids: Sequence[int]) -> list[str]:
        if token_ids[: len(self._token_ids)] != self._token_ids:
            self._stream, self._texts = TextStream(self.tokenizer), []
        self._texts = self._texts + list(map(self._next_text, token_ids[len(self._texts) :]))
        self._token_ids = token_ids
        return self._texts

    def _next_text(self, token_id: int) -> str:
        text = self._stream.push(token_id)
        return self.tokenizer.piece(token_id) if self.tokenizer.is_special(token_id) else text


def token_strip(reply: Reply, decoder: TokenTextDecoder, drafted: Container[int]) -> list[str]:
    """Returns HTML for each token of a reply, tinted by probability. Marks repeated, user-chosen and draft tokens."""
    token_ids, tokens, forced, spans = reply.token_ids, reply.tokens, set(reply.forced), []
    texts = decoder.decode(token_ids)
    if not reply.running and len(tokens) > len(token_ids):
        texts = [*texts, "⟨end⟩"]
    repeats = [False] * len(texts) if reply.running else repeated_tokens(tokens)
    for position, (text, is_repeat) in enumerate(zip(texts, repeats, strict=False)):
        score, tint, title = reply.scores.get(position), "", ""
        if score and score.token_id == tokens[position]:
            probability = math.exp(score.logprob)
            tint = next(name for floor, name, _ in TINTS if probability > floor)
            title = percent(probability)
        spans.append(_token(position, text, title, tint, is_repeat, position in forced, position in drafted))
    return spans


def token_name(token_id: int, tokenizer: Tokenizer) -> str:
    """Returns the HTML for a single token: its text with white space made visible, or its id if it has no text."""
    piece = tokenizer.piece(token_id)
    text = piece.translate(_VISIBLE) if piece and "\ufffd" not in piece else f"#{token_id}"
    return Markup(_html.name(token_id, text))


def prompt_tokens(token_ids: Sequence[int], tokenizer: Tokenizer) -> list[PromptToken]:
    tokens = []
    for kind, group in groupby(token_ids, lambda token_id: _token_kind(token_id, tokenizer)):
        run = list(group)
        if kind == "picture":
            tokens.append(PromptToken(-1, f"⟨{len(run)} picture tokens⟩", "picture"))
        elif kind == "special":
            tokens += [PromptToken(token_id, tokenizer.piece(token_id), "special") for token_id in run]
        else:
            stream = TextStream(tokenizer, tokenizer.decode_prefix)
            texts = [stream.push(token_id) for token_id in run]
            typed = {at for span in tokenizer.special_spans("".join(texts)) for at in range(*span)}
            for token_id, text, end in zip(run, texts, accumulate(map(len, texts)), strict=True):
                is_typed = not typed.isdisjoint(range(end - len(text), end))
                tokens.append(PromptToken(token_id, text, "typed" if is_typed else "plain"))
    return tokens


def _token_kind(token_id: int, tokenizer: Tokenizer) -> str:
    if token_id < 0:
        return "picture"
    return "special" if tokenizer.is_special(token_id) else "plain"
