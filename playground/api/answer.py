"""A call's replies as OpenAI's chunks and completions."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from engine import Model
from engine.core import Reply, TokenScore
from engine.model import Job
from engine.tuning import Tokenizer
from playground.api.calls import Call

Json = dict[str, Any]


@dataclass
class _Choice:
    """A reply, and how much of it has been sent."""

    reply: Reply
    sent_text: str = ""
    sent_length: int = 0
    has_begun: bool = False
    is_sent: bool = False


class Answer:
    def __init__(self, call: Call, model: Model, jobs: Sequence[Job]) -> None:
        self._call, self._jobs = call, jobs
        self._tokenizer = model.tokenizer if call.requests[0].recording else None
        request = jobs[0].request
        self._head = {
            "id": f"{'chat' * call.is_chat}cmpl-{request.id}",
            "created": int(time.time()),
            "model": request.model,
        }
        self._choices = [_Choice(reply) for job in jobs for reply in job.replies]

    def chunks(self) -> Iterator[Json]:
        """What is new and certain. The leading beam is not, and text that has been sent cannot be taken back."""
        for index, choice in enumerate(self._choices):
            reply = choice.reply
            if choice.is_sent or not (reply.finished or (reply.params and reply.params.num_beams == 1)):
                continue
            if (text := reply.text[len(choice.sent_text) :]) or reply.finished:
                delta = ({} if choice.has_begun else {"role": "assistant"}) | {"content": text}
                yield self._chunk(
                    [self._choice(index, choice, {"delta": delta} if self._call.is_chat else {"text": text})]
                )
                choice.sent_text, choice.sent_length = reply.text, len(reply.token_ids)
                choice.has_begun, choice.is_sent = True, reply.finished is not None

    def usage_chunk(self) -> Json:
        return self._chunk([]) | self._totals()

    def whole(self) -> Json:
        choices = []
        for index, choice in enumerate(self._choices):
            text = choice.reply.text
            message = {"message": {"role": "assistant", "content": text, "refusal": None}}
            if choice.reply.finished:
                choices.append(self._choice(index, choice, message if self._call.is_chat else {"text": text}))
        kind = "chat.completion" if self._call.is_chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices, **self._totals()}

    def _chunk(self, choices: list[Json]) -> Json:
        return {
            **self._head,
            "object": "chat.completion.chunk" if self._call.is_chat else "text_completion",
            "choices": choices,
        }

    def _choice(self, index: int, choice: _Choice, content: Json) -> Json:
        finished, logprobs = choice.reply.finished, None
        if self._tokenizer:
            scores = [choice.reply.scores[at] for at in range(choice.sent_length, len(choice.reply.token_ids))]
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
        firsts, notes = [job.replies[0] for job in self._jobs], list[str]()
        read = sum(reply.started.prompt_tokens for reply in firsts if reply.started)
        written = sum(len(choice.reply.token_ids) for choice in self._choices)
        for job in self._jobs:
            started = job.replies[0].started
            notes += [*(started.notes if started else ()), *max((reply.notices for reply in job.replies), key=len)]
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {
                "cached_tokens": sum(reply.finished.cached_tokens for reply in firsts if reply.finished)
            },
        }
        return {"usage": usage} | ({"notes": notes} if notes else {})


def _chat_logprobs(scores: Sequence[TokenScore], tokenizer: Tokenizer) -> Json:
    def entry(token_id: int, logprob: float) -> Json:
        piece = tokenizer.piece(token_id)
        return {"token": piece, "logprob": logprob, "bytes": None if "\ufffd" in piece else list(piece.encode())}

    content = [
        entry(score.token_id, score.logprob) | {"top_logprobs": [entry(*other) for other in score.top_logprobs]}
        for score in scores
    ]
    return {"content": content, "refusal": None}


def _text_logprobs(scores: Sequence[TokenScore], tokenizer: Tokenizer, offset: int) -> Json:
    tokens = [tokenizer.piece(score.token_id) for score in scores]
    return {
        "tokens": tokens,
        "token_logprobs": [score.logprob for score in scores],
        "top_logprobs": [
            {tokenizer.piece(other): logprob for other, logprob in score.top_logprobs[::-1]} for score in scores
        ],
        "text_offset": list(accumulate(map(len, tokens), initial=offset))[:-1],
    }
