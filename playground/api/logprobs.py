"""Log-probabilities in OpenAI's two forms. A token that is part of a character is named by its bytes."""

from collections.abc import Mapping, Sequence

from engine.core.requests.internal_events import TokenScore
from engine.text.output import TextStream
from engine.text.tokenizer import Tokenizer
from playground.api.answer import Json


def chat_logprobs(scores: Sequence[TokenScore], tokenizer: Tokenizer) -> Json:
    def entry(token_id: int, logprob: float) -> Json:
        data = tokenizer.piece_bytes(token_id)
        return {"token": data.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(data)}

    content = [
        entry(score.token_id, score.logprob) | {"top_logprobs": [entry(*other) for other in score.top_logprobs]}
        for score in scores
    ]
    return {"content": content, "refusal": None}


def text_logprobs(
    token_ids: Sequence[int], scores: Mapping[int, TokenScore], offsets: Sequence[int], tokenizer: Tokenizer
) -> Json:
    """`scores` are by index. The first token of a prompt has none."""
    own = [scores.get(index) for index in range(len(token_ids))]
    return {
        "tokens": [token_name(token_id, tokenizer) for token_id in token_ids],
        "token_logprobs": [score and score.logprob for score in own],
        "top_logprobs": [
            score and {token_name(other, tokenizer): logprob for other, logprob in score.top_logprobs[::-1]}
            for score in own
        ],
        "text_offset": list(offsets),
    }


def token_name(token_id: int, tokenizer: Tokenizer) -> str:
    data = tokenizer.piece_bytes(token_id)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


class Offsets:
    """Where each token of a text begins, a few tokens at a time."""

    def __init__(self, tokenizer: Tokenizer, context: Sequence[int] = (), start: int = 0) -> None:
        self._tokenizer, self._stream, self._at = tokenizer, TextStream(tokenizer, context), start

    def of(self, token_ids: Sequence[int], text: str = "") -> list[int]:
        """A special token has a length only where the text spells it."""
        offsets = []
        for token_id in token_ids:
            offsets.append(self._at)
            self._at += len(self._stream.push(token_id))
            if self._tokenizer.is_special(token_id) and text.startswith(
                piece := self._tokenizer.piece(token_id), self._at
            ):
                self._at += len(piece)
        return offsets
