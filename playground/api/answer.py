"""Engine events as OpenAI's chunks and completions."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any
from uuid import uuid4

from engine import Delta, EngineError, Finished, Notice, Started
from engine.core.recording import AnyEvent, TokenScore
from engine.text.tokenizer import Tokenizer
from playground.api.calls import Call

Json = dict[str, Any]


@dataclass
class _Choice:
    text: str = ""
    length: int = 0
    scores: dict[int, TokenScore] = field(default_factory=dict)
    finished: Finished | None = None
    sent_text: str = ""
    sent_length: int = 0
    has_begun: bool = False


class Answer:
    """`tokenizer` is there if the call wants log-probabilities."""

    def __init__(self, call: Call, model: str, tokenizer: Tokenizer | None) -> None:
        self._call, self._tokenizer = call, tokenizer
        self._head = {"id": f"{'chat' * call.is_chat}cmpl-{uuid4().hex}", "created": int(time.time()), "model": model}
        self._choices: dict[int, _Choice] = {}
        self._prompt_tokens = self._cached_tokens = 0
        self._is_provisional = False
        self._notes: list[str] = []

    def take(self, request_index: int, event: AnyEvent) -> None:
        if isinstance(event, Started):
            self._prompt_tokens += event.prompt_tokens
            self._is_provisional = event.params.num_beams > 1
            self._notes += event.notes
        elif isinstance(event, Notice):
            self._notes.append(event.text)
        elif isinstance(event, Delta | TokenScore | Finished):
            choice = self._choices.setdefault(request_index * self._call.choices + event.row, _Choice())
            if isinstance(event, TokenScore):
                choice.scores[event.position] = event
            elif isinstance(event, Finished):
                choice.finished = event
                self._cached_tokens += 0 if event.row else event.cached_tokens
            else:
                choice.text = ("" if event.replace else choice.text) + event.text
                choice.length = (0 if event.replace else choice.length) + len(event.token_ids)

    def chunks(self) -> Iterator[Json]:
        """What is new and certain. Text that has been sent cannot be taken back."""
        for index, choice in sorted(self._choices.items()):
            if choice.sent_length < 0 or (self._is_provisional and not choice.finished):
                continue
            if not choice.text.startswith(choice.sent_text):
                if choice.finished:
                    raise EngineError("The model was restarted, and then gave another reply. Send the request again.")
                continue
            text = choice.text[len(choice.sent_text) :]
            if text or choice.finished:
                delta = ({} if choice.has_begun else {"role": "assistant"}) | {"content": text}
                yield self._chunk(
                    [self._choice(index, choice, {"delta": delta} if self._call.is_chat else {"text": text})]
                )
                choice.sent_text, choice.has_begun = choice.text, True
                choice.sent_length = -1 if choice.finished else max(choice.length, choice.sent_length)

    def usage_chunk(self) -> Json:
        return self._chunk([]) | self._totals()

    def whole(self) -> Json:
        choices = []
        for index, choice in sorted(self._choices.items()):
            message = {"message": {"role": "assistant", "content": choice.text, "refusal": None}}
            choices.append(self._choice(index, choice, message if self._call.is_chat else {"text": choice.text}))
        kind = "chat.completion" if self._call.is_chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices, **self._totals()}

    def _chunk(self, choices: list[Json]) -> Json:
        return {
            **self._head,
            "object": "chat.completion.chunk" if self._call.is_chat else "text_completion",
            "choices": choices,
        }

    def _choice(self, index: int, choice: _Choice, content: Json) -> Json:
        finished, logprobs = choice.finished, None
        if self._tokenizer:
            scores = [choice.scores[at] for at in range(choice.sent_length, choice.length)]
            logprobs = (
                _chat_logprobs(scores, self._tokenizer)
                if self._call.is_chat
                else _text_logprobs(scores, self._tokenizer, len(choice.sent_text))
            )
        reason = finished and ("stop" if finished.finish_reason in ("eos", "stop") else "length")
        return {"index": index, **content, "logprobs": logprobs, "finish_reason": reason} | (
            {"seed": finished.seed} if finished else {}
        )

    def _totals(self) -> Json:
        written = sum(choice.length for choice in self._choices.values())
        usage = {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": written,
            "total_tokens": self._prompt_tokens + written,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
        }
        return {"usage": usage} | ({"notes": self._notes} if self._notes else {})


def _chat_logprobs(scores: Sequence[TokenScore], tokenizer: Tokenizer) -> Json:
    def entry(token_id: int, logprob: float) -> Json:
        piece = tokenizer.piece(token_id)
        return {"token": piece, "logprob": logprob, "bytes": None if "\ufffd" in piece else list(piece.encode())}

    content = [
        entry(score.token_id, score.logprob) | {"top_logprobs": [entry(*rival) for rival in score.top_logprobs]}
        for score in scores
    ]
    return {"content": content, "refusal": None}


def _text_logprobs(scores: Sequence[TokenScore], tokenizer: Tokenizer, offset: int) -> Json:
    tokens = [tokenizer.piece(score.token_id) for score in scores]
    return {
        "tokens": tokens,
        "token_logprobs": [score.logprob for score in scores],
        "top_logprobs": [
            {tokenizer.piece(rival): logprob for rival, logprob in score.top_logprobs[::-1]} for score in scores
        ],
        "text_offset": list(accumulate(map(len, tokens), initial=offset))[:-1],
    }
