"""A call's replies as OpenAI's chat completions and text completions, whole or in chunks."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from engine.core.chat.openai_fields import call_fields
from engine.core.chat.reply_format import ReplyParts
from engine.core.requests.reply import Reply
from engine.text.tokenizer import Tokenizer
from playground.api.answer import Answer, Jobs, Json, event, news
from playground.api.bodies import CompletionBody
from playground.api.calls import ApiCall
from playground.api.logprobs import Offsets, chat_logprobs, text_logprobs


@dataclass
class _Choice:
    """A reply, and how much of it has been sent."""

    reply: Reply
    jobs: Jobs
    sent: ReplyParts = field(default_factory=ReplyParts)
    sent_length: int = 0
    has_begun: bool = False
    is_sent: bool = False
    offsets: Offsets | None = None

    @property
    def is_done(self) -> bool:
        return self.reply.finished is not None or not self.jobs.writing

    def new_scores(self) -> list[int]:
        """Their positions. The tokens of reply_start have no score."""
        return [at for at in range(self.sent_length, len(self.reply.token_ids)) if at in self.reply.scores]


class _Completion(Answer):
    id_prefix: str
    kinds: tuple[str, str]

    def __init__(self, call: ApiCall, tokenizer: Tokenizer, jobs: Sequence[Jobs]) -> None:
        super().__init__(call, tokenizer, jobs)
        self._choices = [_Choice(reply, one) for one in jobs for reply in one.main.replies]
        self._has_logprobs = call.requests[0].recording is not None

    def whole(self) -> Json:
        return self._wrapped(list(self._new_choices(is_whole=True)), is_whole=True) | self._totals()

    def more(self) -> Iterator[str]:
        return (event(self._wrapped([choice])) for choice in self._new_choices(is_whole=False))

    def ending(self) -> str:
        usage = event(self._wrapped([]) | self._totals()) if self._call.body.stream_options.include_usage else ""
        return f"{usage}data: [DONE]\n\n"

    @abstractmethod
    def _content(self, choice: _Choice, parts: ReplyParts, *, is_whole: bool) -> Json:
        """What has not been sent, with its logprobs."""

    def _new_choices(self, *, is_whole: bool) -> Iterator[Json]:
        for index, choice in enumerate(self._choices):
            reply, scoring = choice.reply, choice.jobs.scoring
            if choice.is_sent or (scoring and not scoring.is_read) or (is_whole and not choice.is_done):
                continue
            if (parts := self._parts(reply) if choice.jobs.writing else ReplyParts()) is None:
                continue
            if length := self._call.given_length:
                given = reply.reply_format.read(reply.text[:length], is_whole=False)
                parts = replace(
                    parts, thought=parts.thought[len(given.thought) :], answer=parts.answer[len(given.answer) :]
                )
            if choice.is_done or any(news(choice.sent, parts)):
                content = self._content(choice, parts, is_whole=is_whole)
                seed = {"seed": reply.finished.seed} if reply.finished else {}
                yield {
                    "index": index,
                    **content,
                    "finish_reason": _reason(reply, parts) if choice.is_done else None,
                    **seed,
                }
                choice.sent, choice.sent_length = parts, len(reply.token_ids)
                choice.has_begun, choice.is_sent = True, choice.is_done

    def _wrapped(self, choices: list[Json], *, is_whole: bool = False) -> Json:
        head = {"id": f"{self.id_prefix}-{self._request.id}", "created": self._created, "model": self._request.model}
        return {**head, "object": self.kinds[is_whole], "choices": choices}

    def _totals(self) -> Json:
        read, cached, written = self._counts()
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        details = {"prompt_tokens_details": {"cached_tokens": cached}}
        details["completion_tokens_details"] = {"reasoning_tokens": self._thought_tokens()}
        return {"usage": usage | details} | self._notes()


class ChatCompletion(_Completion):
    id_prefix, kinds = "chatcmpl", ("chat.completion.chunk", "chat.completion")

    def _content(self, choice: _Choice, parts: ReplyParts, *, is_whole: bool) -> Json:
        message: Json = {} if choice.has_begun else {"role": "assistant"}
        for item in news(choice.sent, parts):
            if item.call:
                call = call_fields(item.call) if item.is_first else {"function": {"arguments": item.text}}
                message.setdefault("tool_calls", []).append(call if is_whole else {"index": item.number, **call})
            else:
                message["content" if item.kind == "answer" else "reasoning_content"] = item.text
        message.setdefault("content", None if is_whole and parts.calls else "")
        scores = [choice.reply.scores[at] for at in choice.new_scores()]
        logprobs = chat_logprobs(scores, self._tokenizer) if self._has_logprobs else None
        return {**({"message": {**message, "refusal": None}} if is_whole else {"delta": message}), "logprobs": logprobs}


class TextCompletion(_Completion):
    id_prefix, kinds = "cmpl", ("text_completion", "text_completion")

    def _content(self, choice: _Choice, parts: ReplyParts, *, is_whole: bool) -> Json:
        body, order, tokenizer = self._call.body, choice.jobs.main.order, self._tokenizer
        echo, ids = "", order.prompt.ids.tolist() if not choice.has_begun else []
        if isinstance(body, CompletionBody) and body.echo and not choice.has_begun:
            echo = order.request.messages[0].text if order.request.messages else tokenizer.decode(ids)
        text = echo + parts.answer[len(choice.sent.answer) :]
        if not self._has_logprobs:
            return {"text": text, "logprobs": None}
        reply, positions = choice.reply, choice.new_scores()
        choice.offsets = choice.offsets or Offsets(tokenizer, ids[-4:], len(echo))
        offsets = dict(enumerate(choice.offsets.of(reply.token_ids[choice.sent_length :]), choice.sent_length))
        scores = dict(enumerate(reply.scores[at] for at in positions))
        logprobs = text_logprobs(
            [reply.token_ids[at] for at in positions], scores, [offsets[at] for at in positions], tokenizer
        )
        if choice.jobs.scoring and not choice.has_begun:
            before = text_logprobs(
                ids, choice.jobs.scoring.replies[0].scores, Offsets(tokenizer).of(ids, echo), tokenizer
            )
            logprobs = {name: before[name] + values for name, values in logprobs.items()}
        return {"text": text, "logprobs": logprobs}


def _reason(reply: Reply, parts: ReplyParts) -> str:
    if not reply.ended_itself:
        return "length"
    return "tool_calls" if parts.calls else "stop"
