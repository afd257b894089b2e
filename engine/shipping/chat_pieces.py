"""Takes a rendered chat apart into a few texts with placeholders, so that a program needs no chat template."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from engine.core.chat.messages import Message, ToolResult
from engine.core.errors import InputError
from engine.core.options.framing import PROMPT, columns_in, fill_placeholders
from engine.core.options.params import GeneratorParams, callable_tools
from engine.core.requests.request import Request
from engine.text.framing import example_messages
from engine.text.prompt import Prompt, PromptBuilder

_QUESTION, _EARLIER, _REPLY, _RESULT = (f"Probe{name}Probe" for name in ("Question", "Earlier", "Reply", "Result"))
_DATE_MARK = "ProbeDate"
_MARKED_DATE = re.compile(f"{_DATE_MARK}(.*?){_DATE_MARK}")  # The group is a pattern for strftime.
_NOT_REGULAR = (
    "The chat template does more with a chat than put fixed text around each message, so it cannot be exported. "
    "Set chat_template to one that does not."
)


@dataclass(frozen=True)
class ChatPieces:
    """The texts from which a program builds each prompt."""

    chat: str  # The whole prompt. It has {{turns}}, {{message}} and perhaps {{date}}.
    turn: str  # One example or earlier exchange. It has {{message}} and {{reply}}.
    message: str  # A user's message. It has {{prompt}} for the question, and perhaps other columns.
    examples: tuple[dict[str, str], ...]  # Each has the whole text of a `message` and of its `reply`.
    trims_messages: bool
    trims_replies: bool
    start_ids: tuple[int, ...]  # What the tokenizer puts before the prompt.
    date_format: str = ""  # For strftime.
    tool_results: str = ""  # What follows a reply with tool calls. It has {{results}}.
    between_results: str = ""


class ChatProbe:
    """Renders chats of made-up messages, to see what a model's chat template puts around them."""

    def __init__(self, prompts: PromptBuilder, params: GeneratorParams) -> None:
        """`prompts` must serve no other purpose, since its templates get a placeholder for today's date."""
        self._prompts, self._params = prompts, params.replace(examples=[], prompt_template="")
        self._framing = params
        prompts.format_for(params).extra_variables["strftime_now"] = f"{_DATE_MARK}{{}}{_DATE_MARK}".format
        self.prompt = self._build([_QUESTION])

    def with_question(self, question: str) -> str:
        """Returns the prompt for one question, as it would be today."""
        text = _MARKED_DATE.sub(lambda found: datetime.now().strftime(found[1]), self.prompt.text)
        return text.replace(_QUESTION, question)

    def pieces(self) -> ChatPieces:
        params, tokenizer = self._framing, self._prompts.tokenizer
        one, two, three = (self._text([*[_EARLIER, _REPLY] * turns, _QUESTION]) for turns in range(3))
        # A turn goes as early as it can, which is right after the text of the turn before it.
        size = len(two) - len(one)
        at = next((at for at in range(len(one)) if two.endswith(one[at:]) and _REPLY in two[at : at + size]), 0)
        turn = two[at : at + size]
        counts = [one.count(_QUESTION), turn.count(_EARLIER), turn.count(_REPLY)]
        if counts != [1, 1, 1] or [two, three] != [one[:at] + turn * count + one[at:] for count in (1, 2)]:
            raise InputError(_NOT_REGULAR)
        self._refuse_hidden_markers(one)
        chat, date_formats = f"{one[:at]}{{{{turns}}}}{one[at:]}", _MARKED_DATE.findall(one)
        if len(set(date_formats)) > 1 or _DATE_MARK in turn:
            raise InputError(_NOT_REGULAR)
        start = "".join(map(tokenizer.piece, tokenizer.start_ids)) if self.prompt.completion else ""
        padded = self._text([_EARLIER, f" {_REPLY} ", f" {_QUESTION} "])
        examples, columns = [message.text for message in example_messages(params)], columns_in(params.prompt_template)
        message = fill_placeholders(
            params.prompt_template, lambda name: f"{{{{{name if name in columns else PROMPT}}}}}"
        )
        results, between = self._results() if callable_tools(params) and not params.raw else ("", "")
        return ChatPieces(
            chat=_MARKED_DATE.sub("{{date}}", chat).replace(_QUESTION, "{{message}}").removeprefix(start),
            turn=turn.replace(_EARLIER, "{{message}}").replace(_REPLY, "{{reply}}"),
            message=message or "{{prompt}}",
            examples=tuple({"message": a, "reply": b} for a, b in zip(examples[::2], examples[1::2], strict=True)),
            trims_messages=f" {_QUESTION} " not in padded,
            trims_replies=f" {_REPLY} " not in padded,
            start_ids=tuple(tokenizer.start_ids if start else ()),
            date_format=next(iter(date_formats), ""),
            tool_results=results,
            between_results=between,
        )

    def _refuse_hidden_markers(self, text: str) -> None:
        """Raises InputError if a program would take the user's own text in the prompt for something else."""
        if found := re.search(r"\{\{(turns|message|date)}}", text):
            raise InputError(f"The prompt contains {found[0]}, which an exported program would fill in. Reword it.")
        tokenizer = self._prompts.tokenizer
        theirs = tokenizer.encode_prompt(text, adds_start=False)
        if list(filter(tokenizer.is_special, theirs)) != list(filter(tokenizer.is_special, self.prompt.ids.tolist())):
            raise InputError(
                "system_prompt or tools spells one of the model's special tokens. Here that is plain text, but in "
                "an exported program it would be the token. Reword it."
            )

    def _results(self) -> tuple[str, str]:
        """Returns the text around tools' results and between two of them, or empty texts if there is no such text."""
        with suppress(InputError, ValueError):
            results = Message("tool", (ToolResult("call_0", _RESULT), ToolResult("call_1", _RESULT)))
            before, between, after = self._text([_EARLIER, _REPLY, results]).partition(_REPLY)[2].split(_RESULT)
            return f"{before}{{{{results}}}}{after}", between
        return "", ""

    def _text(self, turns: Sequence[str | Message]) -> str:
        return self._build(turns).text

    def _build(self, turns: Sequence[str | Message]) -> Prompt:
        messages = tuple(
            Message.of(("user", "assistant")[number % 2], one) if isinstance(one, str) else one
            for number, one in enumerate(turns)
        )
        return self._prompts.build_untruncated(Request(params=self._params, messages=messages), self._params)
