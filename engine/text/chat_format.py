"""A model's chat template and end tokens, checked against each other and against the tokenizer."""

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from engine.core.chat.reply_format import ReplyFormat
from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.options.params import GeneratorParams, callable_tools, must_call
from engine.core.parsing.typed_values import listed, quote
from engine.families.vision import VisionFamily
from engine.sources.description import ModelFolder
from engine.text.formats.registry import THOUGHT_FORMATS
from engine.text.formats.think import THINK
from engine.text.template import ChatTemplate, RunawayTemplateError, load_template
from engine.text.tokenizer import Tokenizer
from engine.text.tool_use import ToolUse

_MARKER = re.compile(r"<[|｜][^<>|｜\s]{1,40}[|｜]>|<(?:start|end)_of_\w{1,20}>")
_COMMAND = re.compile(r"</\w{3,30}>|<\|\w{3,30}\|>|<\w{3,30}\|>|(?<![\w<])/\w{4,30}")
_THINKING_SWITCHES = ("enable_thinking", "thinking")
_TEST_ANSWER = "The-answer-of-the-probe"


class TemplateMessage(NamedTuple):
    """A message for a chat template. `placeholders` stand for pictures, and `fields` adds keys like `tool_calls`."""

    role: str
    text: str
    placeholders: tuple[str, ...] = ()
    fields: Mapping[str, Any] = MappingProxyType({})


class ChatFormat:
    """How a model's chats are written: its chat template, EOS tokens, reasoning markers and tool call format.

    `notices` report mismatches between the template, the tokenizer and the EOS tokens.
    """

    def __init__(self, folder: ModelFolder, tokenizer: Tokenizer, vocab_size: int, custom_template: str = "") -> None:
        self.template: ChatTemplate | None = load_template(folder.tokenizer_folder, custom_template)
        self.notices: list[Notice] = []
        self.closing_id: int | None = None  # The token that the chat template writes after a reply.
        self.extra_variables: dict[str, Any] = {}
        self._family: VisionFamily | None = folder.vision_family()
        self._tokenizer, self._vocab_size = tokenizer, vocab_size
        for_tools = None if custom_template else load_template(folder.tokenizer_folder, name="tool_use")
        self._tool_template = for_tools or self.template
        self.tool_use = ToolUse.of(self._tool_template)
        extra_ids = map(tokenizer.token_id, (*folder.family().extra_end_tokens, self.tool_use.format.end_token))
        self.end_ids = (*folder.end_ids, *(one for one in extra_ids if one is not None and one not in folder.end_ids))
        source = self._source = self.template.source if self.template else ""
        self._variables = self.template.variables if self.template else set()
        self._thinking_switches = [name for name in _THINKING_SWITCHES if name in self._variables]
        in_template = [one for one in THOUGHT_FORMATS.values() if one.signature in source or one.closer in source]
        in_tokenizer = [one for one in THOUGHT_FORMATS.values() if tokenizer.added_token_at(one.signature) is not None]
        self.thought = next(iter(in_template + in_tokenizer), THINK)
        # Tokens alone are no sign of thinking: Granite 4.0 and Qwen3-Instruct have <think>, and never write it.
        self.can_think = bool(in_template or self._thinking_switches)
        if self.template:
            self._check_template(self.template)

    def template_variables(self, params: GeneratorParams) -> dict[str, Any]:
        """Returns the chat template's variables: `enable_thinking` or similar, `tools` and the user's own."""
        switches = dict.fromkeys(self._thinking_switches, params.thinking != "off") if params.thinking else {}
        tools = self.tool_use.arguments(params, self._tokenizer.escape)
        return self.extra_variables | switches | tools | params.template_args

    def finish_prompt(self, prompt: str, params: GeneratorParams) -> tuple[str, ReplyFormat]:
        """Returns the prompt and a parser for the reply. If thinking is off, a trailing `<think>` gets closed."""
        thought, tools = self.thought, callable_tools(params)
        calls = self.tool_use.format if tools else None
        opener, closer = thought.opener, thought.closer
        if calls and not (calls.opener or must_call(params)) and (params.json_schema or params.regex):
            raise InputError(
                "This model's tool calls have no marker, so they cannot be told apart from an answer that follows "
                "json_schema or regex. Set tool_choice to required or none, or clear json_schema and regex."
            )
        if params.thinking == "off" and prompt.rstrip().endswith(opener):
            prompt = f"{prompt.rstrip()}\n\n{closer}\n\n"
        is_open, is_closed = (prompt.rstrip().endswith(marker) for marker in (opener, closer))
        may_think = (self.can_think or bool(params.thinking)) and params.thinking != "off" and not is_closed
        names, verbatim = tuple(tool.name for tool in tools), calls.verbatim(tools) if calls else ()
        return prompt, ReplyFormat(thought, may_think or is_open, is_open, calls, names, verbatim)

    def render(self, turns: Sequence[TemplateMessage], arguments: Mapping[str, Any]) -> str:
        uses_tools = self.tool_use.format.tools_variable in arguments or any(
            "tool_calls" in turn.fields for turn in turns
        )
        template = self._tool_template if uses_tools else self.template
        family = self._family
        assert template
        messages = [
            {"role": role, "content": family.message_content(text, placeholders) if family else text, **fields}
            for role, text, placeholders, fields in turns
        ]
        rendered = template.render(messages, arguments)
        placeholders = tuple(placeholder for turn in turns for placeholder in turn.placeholders)
        return family.insert_placeholders(rendered, placeholders) if family else rendered

    def has_template_command(self, text: str) -> bool:
        """Returns whether `text` has a word that the template acts on and may remove, like /no_think or </think>."""
        return any(word in self._source for word in set(_COMMAND.findall(text)))

    def end_ids_for(self, chosen: Sequence[str]) -> tuple[int, ...]:
        """Returns the ids of the tokens that end a reply: those `chosen` by the user, or else the model's own."""
        return tuple(map(self._end_id, chosen)) or self.end_ids

    def require_usable(self, params: GeneratorParams) -> None:
        """Raises InputError if `end_tokens` names an unknown token or the chat template is broken."""
        self.end_ids_for(params.end_tokens)
        if self.template and self.template.error:
            raise InputError(self.template.error)

    def option_notices(self, params: GeneratorParams) -> dict[str, list[Notice]]:
        """Returns notices about options such as `chat_template`, `thinking` and `tools`, keyed by option name."""
        settled = (Code.END_TOKEN_ADDED, Code.NO_END_TOKEN) if params.end_tokens else ()
        return {
            "chat_template": [one for one in self.notices if params.chat_template and one.code not in settled],
            "template_args": self._template_args_notices(params),
            "end_tokens": self._end_token_notices(params.end_tokens) if params.end_tokens else [],
            "thinking": self._thinking_notices(params),
            "tools": self._tool_notices(params),
        }

    def _template_args_notices(self, params: GeneratorParams) -> list[Notice]:
        if unused := [name for name in params.template_args if name not in self._variables]:
            text = f"In template_args, {listed(unused)} can have no effect: the chat template has no such variable."
            return [Notice(Code.NO_EFFECT, text)]
        return []

    def _thinking_notices(self, params: GeneratorParams) -> list[Notice]:
        overrides = [name for name in self._thinking_switches if name in params.template_args]
        if params.thinking and overrides:
            return [Notice(Code.NO_EFFECT, f"template_args sets {overrides[0]}, which overrides the option thinking.")]
        if params.thinking not in ("", "off") and not self.can_think:
            text = f"thinking is {params.thinking}, but this model's chat template has no thought markers."
            return [Notice(Code.NO_EFFECT, text)]
        if self.can_think and params.thinking.isdecimal() and int(params.thinking) >= params.max_new_tokens > 1:
            text = (
                f"thinking is {params.thinking}, so a thought may use up max_new_tokens and leave no answer. "
                "Raise max_new_tokens, or lower thinking."
            )
            return [Notice(Code.LIKELY_MISTAKE, text)]
        return []

    def _tool_notices(self, params: GeneratorParams) -> list[Notice]:
        tools, notices = callable_tools(params), []
        if tools and not self.tool_use.is_native:
            text = "This model has no known format for tools, so the system prompt describes them. It may ignore them."
            notices.append(Notice(Code.TOOLS_BY_INSTRUCTION, text))
        for tool in tools:
            if tool.undeclared_arguments:
                missing = listed(tool.undeclared_arguments)
                text = f"The tool {tool.name} lists {missing} under required but not properties. Check for a typo."
                notices.append(Notice(Code.LIKELY_MISTAKE, text))
        return notices

    def _end_token_notices(self, chosen: Sequence[str]) -> list[Notice]:
        try:
            ends = self.end_ids_for(chosen)
        except InputError as error:
            return [Notice(Code.LIKELY_MISTAKE, str(error))]
        if self.closing_id is None or self.closing_id in ends:
            return []
        token = self._tokenizer.piece(self.closing_id)
        text = f"end_tokens lacks {token}, which closes a reply in the chat template, so the model may not stop."
        return [Notice(Code.NO_END_TOKEN, text)]

    def closing_among(self, end_ids: Sequence[int]) -> int:
        """Returns the one of a request's end tokens that closes a turn, or else the first."""
        possible = [one for one in end_ids if one < self._vocab_size]
        return next((one for one in possible if one == self.closing_id), next(iter(possible), 0))

    def _end_id(self, token: str) -> int:
        token_id = int(token) if re.fullmatch(r"[0-9]{1,18}", token) else self._tokenizer.token_id(token)
        ids = self._tokenizer.encode_mid_reply(token) if token_id is None else [token_id]
        if len(ids) != 1 or ids[0] >= self._vocab_size:
            raise InputError(
                f"end_tokens names {quote(token)}, which is not one token of this model. "
                "Give each token or id as an entry of its own, or put a longer text under stop."
            )
        return ids[0]

    def _check_template(self, template: ChatTemplate) -> None:
        """Renders a test chat, and records a notice for each mismatch with the tokenizer or the EOS tokens."""
        chat = [TemplateMessage("user", "Hi"), TemplateMessage("assistant", _TEST_ANSWER)]
        try:
            continued = self.render([*chat, TemplateMessage("user", "Again")], {})
            finished = self.render(chat, {"add_generation_prompt": False})
        except InputError as error:
            if isinstance(error, RunawayTemplateError):
                template.error = str(error)  # Later requests are then refused without running it again.
            self._report(
                Code.TEMPLATE_MISMATCH, template.error or f"The chat template failed on a short test chat. {error}"
            )
            return
        markers = dict.fromkeys(_MARKER.findall(continued))
        if unknown := [marker for marker in markers if self._tokenizer.token_id(marker) is None]:
            self._report(
                Code.TEMPLATE_MISMATCH,
                f"{template.title} uses {listed(unknown)}, which this model's tokenizer has no token for. "
                "If replies are poor, the template was made for another model: set chat_template to the right one.",
            )
        if "messages" not in template.variables:
            self._report(
                Code.TEMPLATE_MISMATCH,
                f"{template.title} never uses `messages`, so nothing of the chat reaches the model.",
            )
        if _TEST_ANSWER in finished:
            self._check_end_tokens(template.title, finished, continued)

    def _check_end_tokens(self, title: str, finished: str, continued: str) -> None:
        """Makes the token that the chat template writes after a reply an EOS token, or warns that it cannot.

        `finished` is a rendered test chat that ends with a reply, and `continued` has a user message after that reply.
        """
        closing = self.closing_id = self._token_after_answer(finished)
        if closing in self.end_ids or (closing is None and self._token_after_answer(continued) in self.end_ids):
            return
        if closing is None:
            self._report(
                Code.NO_END_TOKEN,
                f"{title} puts no end token after a reply, so the model may not stop. Set stop or end_tokens.",
            )
            return
        token = self._tokenizer.piece(closing)
        found = f"{title} closes a reply with {token}, which is not among the config's end tokens."
        if closing >= self._vocab_size or any(end_id >= self._vocab_size for end_id in self.end_ids):
            self._report(
                Code.NO_END_TOKEN, f"{found} Some of these ids are outside the model's vocabulary, so set end_tokens."
            )
        else:
            self.end_ids += (closing,)
            self._report(Code.END_TOKEN_ADDED, f"{found} Replies end at that token too. Set end_tokens to change this.")

    def _report(self, code: Code, text: str) -> None:
        self.notices.append(Notice(code, text))

    def _token_after_answer(self, rendered: str) -> int | None:
        return self._tokenizer.added_token_at(rendered.partition(_TEST_ANSWER)[2].lstrip())
