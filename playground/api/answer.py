"""What the answers to all kinds of call share: what is new in a reply, the counts, and the lines of a stream."""

import json
import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from engine import EngineError
from engine.core.chat.messages import ToolCall
from engine.core.chat.reply_format import ReplyParts
from engine.core.requests.reply import Reply
from engine.generation.job import Job
from engine.text.tokenizer import Tokenizer
from playground.api.calls import ApiCall
from playground.api.errors import describe_error

Json = dict[str, Any]


class News(NamedTuple):
    """More text of one part of a reply. A call has its `number`, and its text is that of the arguments."""

    kind: Literal["thought", "answer", "call"]
    text: str
    is_first: bool
    number: int = 0
    call: ToolCall | None = None


def news(sent: ReplyParts, now: ReplyParts) -> Iterator[News]:
    if more := now.thought[len(sent.thought) :]:
        yield News("thought", more, not sent.thought)
    if more := now.answer[len(sent.answer) :]:
        yield News("answer", more, not sent.answer)
    for number, call in enumerate(now.calls):
        is_first = number >= len(sent.calls)
        more = call.arguments[0 if is_first else len(sent.calls[number].arguments) :]
        if more or is_first:
            yield News("call", more, is_first, number, call)


class Jobs(NamedTuple):
    """Those of one prompt. At least one is there."""

    writing: Job | None
    scoring: Job | None

    @property
    def main(self) -> Job:
        job = self.writing or self.scoring
        assert job
        return job


class Answer(ABC):
    def __init__(self, call: ApiCall, tokenizer: Tokenizer, jobs: Sequence[Jobs]) -> None:
        self._call, self._tokenizer, self._jobs = call, tokenizer, jobs
        self._request, self._created = jobs[0].main.request, int(time.time())

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def more(self) -> Iterator[str]:
        """The stream's events for what is new and certain. Text that has been sent cannot be taken back."""

    @abstractmethod
    def ending(self) -> str: ...

    def failure(self, error: EngineError) -> str:
        return event(describe_error(error)[1])

    def _parts(self, reply: Reply) -> ReplyParts | None:
        """None while it is only the leading beam."""
        is_certain = reply.finished or (reply.params and reply.params.num_beams == 1)
        return reply.parts(f"call_{self._request.id[:16]}{reply.row}_") if is_certain else None

    def _counts(self) -> tuple[int, int, int]:
        """The tokens that were read, those of them that the cache had, and those that were written."""
        firsts = [jobs.main.replies[0] for jobs in self._jobs]
        written = sum(len(reply.token_ids) for jobs in self._jobs for reply in jobs.main.replies)
        given = firsts[0].start_length if self._call.given_length else 0
        read = sum(reply.started.prompt_tokens for reply in firsts if reply.started)
        cached = sum(reply.finished.cached_tokens for reply in firsts if reply.finished)
        return read + given, cached, written - given * len(self._jobs[0].main.replies)

    def _thought_tokens(self) -> int:
        """With their markers."""
        replies = (reply for jobs in self._jobs for reply in jobs.main.replies if reply.parts().thought)
        return sum(
            bisect_left(range(1, len(reply.token_ids) + 1), True, key=partial(self._is_past_thought, reply))
            for reply in replies
        )

    def _is_past_thought(self, reply: Reply, length: int) -> bool:
        text = self._tokenizer.decode_marked(reply.token_ids[:length], reply.reply_format.markers)
        return reply.reply_format.read(text, is_whole=False).answer_start is not None

    def _notes(self) -> Json:
        notes = list(self._call.notes)
        for replies in (jobs.main.replies for jobs in self._jobs):
            started = replies[0].started
            notes += [*(started.notes if started else ()), *max((reply.notices for reply in replies), key=len)]
        return {"notes": notes} if notes else {}


def event(content: Json, name: str = "") -> str:
    return f"event: {name}\n" * bool(name) + f"data: {json.dumps(content)}\n\n"
