"""A reply or a prompt, token by token."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, groupby

from engine.core.requests.reply import Reply
from engine.experiments.repeats import repeated
from engine.text.output import TextStream
from engine.text.tokenizer import Tokenizer
from playground.web.templates import macros
from playground.wording.basics import percent

# Lightness and a line below carry the level, so that it needs no colour vision.
_LEVELS = ((0.8, "sure", "over 80%"), (0.4, "likely", "over 40%"), (0.1, "open", "over 10%"), (-1, "rare", "less"))
_VISIBLE = str.maketrans({"\n": "↵", "\t": "⇥", "\r": "␍", " ": "␣"})
_html = macros("config/tokens.html")
_token = lru_cache(maxsize=20_000)(_html.token)


@dataclass(frozen=True)
class PromptToken:
    """Its `kind` is plain, special, picture, or typed: part of a text that only looks like a special token."""

    token_id: int
    text: str
    kind: str


class Pieces:
    """The text of each token of a growing reply. A character of several tokens belongs to the last of them."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._token_ids: Sequence[int] = ()
        self._stream, self._pieces = TextStream(tokenizer), list[str]()

    def of(self, token_ids: Sequence[int]) -> list[str]:
        if token_ids[: len(self._token_ids)] != self._token_ids:
            self._stream, self._pieces = TextStream(self.tokenizer), []
        self._pieces = self._pieces + list(map(self._piece, token_ids[len(self._pieces) :]))
        self._token_ids = token_ids
        return self._pieces

    def _piece(self, token_id: int) -> str:
        text = self._stream.push(token_id)
        return self.tokenizer.piece(token_id) if self.tokenizer.is_special(token_id) else text


def token_strip(reply: Reply, pieces: Pieces, guessed: Container[int]) -> list[str]:
    """Tinted by how likely the model found each."""
    token_ids, tokens, forced, spans = reply.token_ids, reply.tokens, set(reply.forced), []
    texts = pieces.of(token_ids) + ["⟨end⟩"] * (not reply.running and len(tokens) > len(token_ids))
    repeats = [False] * len(texts) if reply.running else repeated(tokens)
    for position, (text, is_repeat) in enumerate(zip(texts, repeats, strict=False)):
        score, kinds, title = reply.scores.get(position), "", ""
        if score and score.token_id == tokens[position]:
            chance = math.exp(score.logprob)
            kinds, title = next(name for floor, name, _ in _LEVELS if chance > floor), percent(chance)
        kinds += " again" * is_repeat + " forced" * (position in forced) + " guessed" * (position in guessed)
        spans.append(_token(position, text, kinds, title))
    return spans


def legend(has_guesses: bool) -> str:
    html: str = _html.legend(_LEVELS, has_guesses)
    return html


def token_name(token_id: int, tokenizer: Tokenizer) -> str:
    """One token on its own, with its white space visible."""
    piece = tokenizer.piece(token_id)
    html: str = _html.name(token_id, f"#{token_id}" if not piece or "\ufffd" in piece else piece.translate(_VISIBLE))
    return html


def prompt_tokens(token_ids: Sequence[int], tokenizer: Tokenizer) -> list[PromptToken]:
    tokens = []
    for kind, group in groupby(token_ids, lambda token_id: -1 if token_id < 0 else tokenizer.is_special(token_id)):
        run = list(group)
        if kind < 0:
            tokens.append(PromptToken(-1, f"⟨{len(run)} picture tokens⟩", "picture"))
        elif kind:
            tokens += [PromptToken(token_id, tokenizer.piece(token_id), "special") for token_id in run]
        else:
            stream = TextStream(tokenizer, tokenizer.anchor)
            texts = [stream.push(token_id) for token_id in run]
            typed = {at for span in tokenizer.special_spans("".join(texts)) for at in range(*span)}
            for token_id, text, end in zip(run, texts, accumulate(map(len, texts)), strict=True):
                is_typed = not typed.isdisjoint(range(end - len(text), end))
                tokens.append(PromptToken(token_id, text, "typed" if is_typed else "plain"))
    return tokens
