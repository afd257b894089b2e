"""A reply as one of OpenAI's Responses, whole or as its events. Nothing is stored."""

import itertools
from collections.abc import Iterator, Sequence

from engine import EngineError
from engine.core.chat.reply_format import ReplyParts
from engine.text.tokenizer import Tokenizer
from playground.api.answer import Answer, Jobs, Json, News, event, news
from playground.api.bodies import ResponseBody
from playground.api.calls import ApiCall
from playground.api.errors import describe_error

# An item's type, the start of its id, and the name of its text in the events.
_ITEMS = {
    "thought": ("reasoning", "rs", "reasoning_text"),
    "answer": ("message", "msg", "output_text"),
    "call": ("function_call", "fc", "function_call_arguments"),
}


class ResponseAnswer(Answer):
    """Its items come one after another, so only the last is ever open."""

    def __init__(self, call: ApiCall, tokenizer: Tokenizer, jobs: Sequence[Jobs]) -> None:
        super().__init__(call, tokenizer, jobs)
        self._reply, self._numbers = jobs[0].main.replies[0], itertools.count()
        self._sent: ReplyParts | None = None
        self._items: list[News] = []

    def whole(self) -> Json:
        parts = self._parts(self._reply) or ReplyParts()
        self._items = list(news(ReplyParts(), parts)) or [News("answer", "", True)]
        return self._final()

    def more(self) -> Iterator[str]:
        if self._sent is None:
            self._sent = ReplyParts()
            for name in ("created", "in_progress"):
                yield self._event(name, response=self._response("in_progress"))
        if parts := self._parts(self._reply):
            for item in news(self._sent, parts):
                yield from self._add(item)
            self._sent = parts

    def ending(self) -> str:
        opening = [] if self._items else list(self._add(News("answer", "", True)))
        closing, response = list(self._close(self._status)), self._final()
        return "".join([*opening, *closing, self._event(self._status, response=response)])

    def failure(self, error: EngineError) -> str:
        described = describe_error(error)[1]["error"]
        problem = {"code": "server_error", "message": described["message"]}
        return self._event("failed", response=self._response("failed") | {"error": problem}, error=described)

    @property
    def _status(self) -> str:
        return "completed" if self._reply.ended_itself else "incomplete"

    def _add(self, item: News) -> Iterator[str]:
        if item.is_first:
            yield from self._close("completed")
            self._items.append(item._replace(text=""))
            index = len(self._items) - 1
            empty = self._item(index, "in_progress")
            empty.get("content", []).clear()
            yield self._event("output_item.added", output_index=index, item=empty)
            if not item.call:
                yield self._event("content_part.added", **self._place(), part=_part(self._items[-1]))
        self._items[-1] = item._replace(text=self._items[-1].text + item.text)
        if item.text:
            yield self._event(f"{_ITEMS[item.kind][2]}.delta", **self._place(), delta=item.text, logprobs=[])

    def _close(self, status: str) -> Iterator[str]:
        for item in self._items[-1:]:
            whole = (
                {"arguments": item.text, "name": item.call.name} if item.call else {"text": item.text, "logprobs": []}
            )
            yield self._event(f"{_ITEMS[item.kind][2]}.done", **self._place(), **whole)
            if not item.call:
                yield self._event("content_part.done", **self._place(), part=_part(item))
            index = len(self._items) - 1
            yield self._event("output_item.done", output_index=index, item=self._item(index, status))

    def _place(self) -> Json:
        index = len(self._items) - 1
        return {"item_id": self._id(index), "output_index": index, "content_index": 0}

    def _id(self, index: int) -> str:
        return f"{_ITEMS[self._items[index].kind][1]}_{self._request.id}{index}"

    def _item(self, index: int, status: str) -> Json:
        item = self._items[index]
        head = {"id": self._id(index), "type": _ITEMS[item.kind][0], "status": status}
        if item.call:
            return head | {"call_id": item.call.id, "name": item.call.name, "arguments": item.text}
        own: Json = {"role": "assistant"} if item.kind == "answer" else {"summary": []}
        return head | own | {"content": [_part(item)]}

    def _final(self) -> Json:
        (read, cached, written), last = self._counts(), len(self._items) - 1
        usage = {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": self._thought_tokens()},
            "total_tokens": read + written,
        }
        output = [self._item(index, self._status if index == last else "completed") for index in range(last + 1)]
        cut = {"reason": "max_output_tokens"} if self._status == "incomplete" else None
        return (
            self._response(self._status) | {"output": output, "usage": usage, "incomplete_details": cut} | self._notes()
        )

    def _response(self, status: str) -> Json:
        body, params = self._call.body, self._request.params
        assert isinstance(body, ResponseBody)
        return {
            "id": f"resp_{self._request.id}",
            "object": "response",
            "created_at": self._created,
            "model": self._request.model,
            "status": status,
            "output": [],
            "error": None,
            "store": False,
            "instructions": body.instructions or None,
            "tools": body.others.get("tools", []),
            "tool_choice": body.others.get("tool_choice", "auto"),
            "parallel_tool_calls": params.parallel_tool_calls,
            "text": {"format": body.text.format or {"type": "text"}},
        }

    def _event(self, name: str, /, **content: object) -> str:
        kind = f"response.{name}"
        return event({"type": kind, "sequence_number": next(self._numbers), **content}, kind)


def _part(item: News) -> Json:
    return {"type": _ITEMS[item.kind][2], "text": item.text} | ({"annotations": []} if item.kind == "answer" else {})
