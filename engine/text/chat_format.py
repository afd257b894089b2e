"""A template with the tokens that end its turns, checked against each other and against the tokenizer."""

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from engine.core.chat.markers import CALL_STYLES, THOUGHT_STYLES
from engine.core.chat.reply_format import ReplyFormat
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams, callable_tools, must_call
from engine.core.parsing.typed_values import listed, quote
from engine.families.vision import VisionFamily
from engine.sources.description import ModelFolder
from engine.text.template import ChatTemplate, load_template
from engine.text.tokenizer import Tokenizer
from engine.text.tool_use import ToolUse, verbatim_parameters

_MARKER = re.compile(r"<[|｜][^<>|｜\s]{1,40}[|｜]>|<(?:start|end)_of_\w{1,20}>")
_THINKING_SWITCHES = ("enable_thinking", "thinking")
_ANSWER = "The-answer-of-the-probe"


class TemplateMessage(NamedTuple):
    """A message as a template gets it. `placeholders` stand for its pictures, and `fields` go beside its content."""

    role: str
    text: str
    placeholders: tuple[str, ...] = ()
    fields: Mapping[str, Any] = MappingProxyType({})


class ChatFormat:
    """`notes` tell of what was mended or is in doubt, and `end_notes` those of them that `end_tokens` would settle."""

    def __init__(self, folder: ModelFolder, tokenizer: Tokenizer, vocab_size: int, own_template: str = "") -> None:
        self.template: ChatTemplate | None = load_template(folder.tokenizer_folder, own_template)
        self.end_ids = (*folder.end_ids, *filter(None, map(tokenizer.token_id, folder.family().more_end_tokens)))
        self.notes, self.end_notes = list[str](), list[str]()
        self._closing: int | None = None
        self._family: VisionFamily | None = folder.vision_family()
        self._tokenizer, self._vocab_size = tokenizer, vocab_size
        for_tools = None if own_template else load_template(folder.tokenizer_folder, name="tool_use")
        self._tool_template = for_tools or self.template
        self.tool_use = ToolUse.of(self._tool_template, folder.kv_heads)
        source, variables = (self.template.source, self.template.variables) if self.template else ("", set())
        self._switches = [name for name in _THINKING_SWITCHES if name in variables]
        known = (
            name
            for name, style in THOUGHT_STYLES.items()
            if style.sign in source or tokenizer.added_token_at(style.sign) is not None
        )
        self._thought_style = next(known, "")
        if self.template:
            self._check(self.template)

    @property
    def can_think(self) -> bool:
        return bool(self._thought_style or self._switches)

    def arguments(self, params: GeneratorParams) -> dict[str, Any]:
        """The template's variables."""
        switches = dict.fromkeys(self._switches, params.thinking != "off") if params.thinking else {}
        return switches | self.tool_use.arguments(params, self._tokenizer.escape) | params.template_args

    def ending(self, prompt: str, params: GeneratorParams) -> tuple[str, ReplyFormat]:
        """The rendered prompt, with a thought that it opens closed if none is wanted, and how to read the reply."""
        thought, calls, tools = self._thought_style or "think", self.tool_use.style_for(params), callable_tools(params)
        _, opener, closer, _ = THOUGHT_STYLES[thought]
        if calls and not (CALL_STYLES[calls].opener or must_call(params)) and (params.json_schema or params.regex):
            raise InputError(
                "This model's calls have no marker, so they cannot be told from a constrained answer. "
                "Set tool_choice to required or none, or clear the constraint."
            )
        if params.thinking == "off" and prompt.rstrip().endswith(opener):
            prompt = f"{prompt.rstrip()}\n\n{closer}\n\n"
        is_open, is_closed = (prompt.rstrip().endswith(marker) for marker in (opener, closer))
        may_think = (self.can_think or bool(params.thinking)) and params.thinking != "off" and not is_closed
        names = tuple(tool.name for tool in tools if calls)
        verbatim = verbatim_parameters(tools) if calls == "qwen-xml" else ()
        return prompt, ReplyFormat(thought, may_think or is_open, is_open, calls, names, verbatim)

    def render(self, turns: Sequence[TemplateMessage], arguments: Mapping[str, Any]) -> str:
        uses_tools = "tools" in arguments or any("tool_calls" in turn.fields for turn in turns)
        template, family = self._tool_template if uses_tools else self.template, self._family
        assert template
        messages = [
            {"role": role, "content": family.content(text, marks) if family else text, **fields}
            for role, text, marks, fields in turns
        ]
        rendered = template.render(messages, arguments)
        return family.complete(rendered, [mark for turn in turns for mark in turn.placeholders]) if family else rendered

    def ends(self, chosen: Sequence[str]) -> tuple[int, ...]:
        """The ids for a value of `end_tokens`."""
        return tuple(map(self._end_id, chosen)) or self.end_ids

    def require_usable(self, params: GeneratorParams) -> None:
        self.ends(params.end_tokens)
        if self.template and self.template.fault:
            raise InputError(self.template.fault)

    def remarks(self, params: GeneratorParams) -> dict[str, list[str]]:
        """On the user's own values for the chat format, by option."""
        used = self.template.variables if self.template else set()
        unused = [name for name in params.template_args if name not in used]
        settled = self.end_notes if params.end_tokens else []
        return {
            "chat_template": [note for note in self.notes if params.chat_template and note not in settled],
            "template_args": [
                f"In template_args, {listed(unused)} can have no effect: the chat template uses no such name."
            ]
            if unused
            else [],
            "end_tokens": self._on_ends(params.end_tokens) if params.end_tokens else [],
            "thinking": self._on_thinking(params),
            "tools": self._on_tools(params),
        }

    def _on_thinking(self, params: GeneratorParams) -> list[str]:
        if params.thinking and (given := [name for name in self._switches if name in params.template_args]):
            return [f"template_args sets {given[0]}, which the template gets in place of thinking."]
        if params.thinking not in ("", "off") and not self.can_think:
            return [f"thinking is {params.thinking}, but this model's template and tokenizer know of no thoughts."]
        return []

    def _on_tools(self, params: GeneratorParams) -> list[str]:
        tools = callable_tools(params)
        if tools and not self.tool_use.style_for(params):
            return [
                "This model has no way of calling tools that is known here, so it is not shown them, and answers in "
                "text. Set tool_choice to required, or to a tool's name, to force a call."
            ]
        notes = []
        for tool in tools:
            if tool.left_out:
                notes.append(f"The arguments of {tool.name} are held to its schema, but for {listed(tool.left_out)}.")
            if tool.undescribed:
                notes.append(
                    f"{tool.name} requires {listed(tool.undescribed)}, which its properties lack. Is it a slip?"
                )
        return notes

    def _on_ends(self, chosen: Sequence[str]) -> list[str]:
        try:
            ends = self.ends(chosen)
        except InputError as error:
            return [str(error)]
        if self._closing is None or self._closing in ends:
            return []
        return [
            f"end_tokens lacks {self._tokenizer.piece(self._closing)}, which closes a reply, so the model may write on."
        ]

    def _end_id(self, token: str) -> int:
        ids = [int(token)] if re.fullmatch(r"[0-9]{1,18}", token) else [self._tokenizer.token_id(token)]
        found = self._tokenizer.encode_inside(token) if ids == [None] else ids
        if len(found) != 1 or found[0] is None or found[0] >= self._vocab_size:
            raise InputError(
                f"end_tokens names {quote(token)}, which is not one token of this model. "
                "Give each token or id as an entry of its own, or put a longer text under stop."
            )
        return found[0]

    def _check(self, template: ChatTemplate) -> None:
        chat = [TemplateMessage("user", "Hi"), TemplateMessage("assistant", _ANSWER)]
        try:
            going_on = self.render([*chat, TemplateMessage("user", "Again")], {})
            finished = self.render(chat, {"add_generation_prompt": False})
        except InputError as error:
            self.notes.append(template.fault or f"A trial chat of two turns failed. {error}")
            return
        if strangers := [
            text for text in dict.fromkeys(_MARKER.findall(going_on)) if self._tokenizer.token_id(text) is None
        ]:
            self.notes.append(
                f"{template.title} writes {listed(strangers)}, which this model's tokenizer does not have as tokens. "
                "If replies are poor, it was made for another model: set chat_template to the right one."
            )
        if "messages" not in template.variables:
            self.notes.append(f"{template.title} never uses `messages`, so nothing of the chat reaches the model.")
        if _ANSWER in finished:
            self._check_ends(template.title, self._token_after_answer(finished), self._token_after_answer(going_on))
        self.notes += self.end_notes

    def _check_ends(self, title: str, closing: int | None, following: int | None) -> None:
        self._closing = closing
        if closing in self.end_ids or (closing is None and following in self.end_ids):
            return
        if closing is None:
            self.end_notes.append(
                f"{title} closes a reply with no token, so the model may write on. Set stop or end_tokens."
            )
            return
        found = (
            f"{title} closes a reply with {self._tokenizer.piece(closing)}, which is not among the config's end tokens."
        )
        if closing >= self._vocab_size or any(end_id >= self._vocab_size for end_id in self.end_ids):
            self.end_notes.append(f"{found} The config does not fit this model's ids, so set end_tokens yourself.")
        else:
            self.end_ids += (closing,)
            self.end_notes.append(f"{found} Replies end at it too; end_tokens changes that.")

    def _token_after_answer(self, rendered: str) -> int | None:
        return self._tokenizer.added_token_at(rendered.partition(_ANSWER)[2].lstrip())
