"""Builds one llguidance grammar for a whole reply: the reasoning, then a constrained answer or tool calls."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from engine.core.chat.markers import CALL_STYLES, THOUGHT_STYLES, call_prefix
from engine.core.chat.reply_format import ReplyFormat
from engine.core.options.grammar import regex_grammar, schema_grammar, subschema_grammar
from engine.core.options.params import GeneratorParams, callable_tools, must_call
from engine.core.options.tools import Tool
from engine.text.tool_use import fits_xml_call

# Splits a marker such as "<think>" into plain texts and the ids of special tokens.
SplitMarker = Callable[[str], list[str | int]]
_TERMINALS = {"TEXT": r"/(?s:.)*/", "GAP": r"/\n{1,2}| /", "BREAK": r"/\n {0,4}| /"}


def reply_grammar(params: GeneratorParams, reply_format: ReplyFormat, split_marker: SplitMarker) -> str:
    """Returns the grammar that the reply must follow, or an empty string if the reply is unconstrained."""
    if params.json_schema:
        answer = schema_grammar(params.json_schema)
    else:
        answer = regex_grammar(params.regex) if params.regex else ""
    if not reply_format.calls and not (answer and reply_format.may_think):
        return answer
    return _ReplyGrammarBuilder(params, reply_format, split_marker).grammar(answer)


class _ReplyGrammarBuilder:
    """Writes the Lark grammar rules for a model reply that may contain reasoning or tool calls.

    Like the reply parser, the rules accept a marker such as `<think>` both as a special token and as plain text.
    """

    def __init__(self, params: GeneratorParams, reply_format: ReplyFormat, split_marker: SplitMarker) -> None:
        self._params, self._format, self._split_marker = params, reply_format, split_marker
        self._rules, self._inner = dict(_TERMINALS), list[dict[str, Any]]()

    def grammar(self, constraint: str) -> str:
        reply_format, choices = self._format, list[str]()
        is_free = not constraint and not must_call(self._params)
        self._rules["FREE"] = self._free_text()
        if reply_format.calls:
            choices.append(self._calls(after_text=is_free))
        if not must_call(self._params):
            choices.append(self._include(constraint) if constraint else "FREE")
        self._rules["answer"] = " | ".join(choices)
        lark = "".join(f"{name}: {body}\n" for name, body in {"start": self._start(), **self._rules}.items())
        return json.dumps({"grammars": [{"lark_grammar": lark}, *self._inner]})

    def _start(self) -> str:
        if not self._format.may_think:
            return "answer"
        _, opener, closer, skip = THOUGHT_STYLES[self._format.thought]
        thought = f"{self._up_to('TEXT', closer)} GAP? answer"
        if self._format.begins_thinking:
            return thought
        no_thought = "answer" if skip == closer else f"{self._marker(skip)}? answer"
        return f"{self._marker(opener)} {thought} | {no_thought}"

    def _free_text(self) -> str:
        """Returns the rule for a plain answer, which must not open like a thought, a tool call or a tool result."""
        starts = [re.escape(marker) for marker in THOUGHT_STYLES[self._format.thought][1:]]
        if self._format.calls == "smollm2":
            starts.append("<tool_[^c]")
        if self._format.calls and not CALL_STYLES[self._format.calls].opener:
            starts.append(r"\{")
        return "TEXT & ~/\\s*({})(?s:.)*/".format("|".join(starts).replace("/", "\\/"))

    def _calls(self, *, after_text: bool) -> str:
        style, tools = CALL_STYLES[self._format.calls], callable_tools(self._params)
        self._rules["call"] = " | ".join(map(self._call, tools))
        if not style.opener:
            tag = self._split_marker("<|python_tag|>")
            return f"{_sequence(tag)}? call" if isinstance(tag[0], int) else "call"
        may_repeat = self._params.parallel_tool_calls and self._params.tool_choice in ("auto", "required")
        opener, closer = self._marker(style.opener), self._marker(style.closer)
        first = self._up_to("FREE", style.opener) if after_text else opener
        if style.is_list:
            more = ' ("," BREAK? call)*' if may_repeat else ""
            return f'{first} BREAK? "[" BREAK? call{more} BREAK? "]" BREAK? {closer}'
        body = f'"\\n"? call "\\n"? {closer}'
        more = f' ("\\n"? {opener} {body})*' if may_repeat else ""
        return f"{first} {body}{more}"

    def _call(self, tool: Tool) -> str:
        if self._format.calls != "qwen-xml" or not fits_xml_call(tool):
            head = call_prefix(CALL_STYLES[self._format.calls], tool.name)
            return f'{json.dumps(head)} " " {self._include(schema_grammar(json.dumps(tool.schema)))} "}}"'
        parameters = []
        for key, schema in tool.schema["properties"].items():
            tag = _literal(f"<parameter={key}>\n")
            rule = f"({tag} {self._xml_value(tool, key, schema)})"
            parameters.append(rule if key in tool.schema.get("required", ()) else f"{rule}?")
        return " ".join([_literal(f"<function={tool.name}>\n"), *parameters, '"</function>"'])

    def _xml_value(self, tool: Tool, key: str, schema: Mapping[str, Any]) -> str:
        end = "\n</parameter>\n"
        if (tool.name, key) not in self._format.verbatim:
            return f"{self._include(subschema_grammar(schema, tool.schema))} {_literal(end)}"
        if "enum" in schema:
            return f"({' | '.join(_literal(choice + end) for choice in schema['enum'])})"
        return f'{self._up_to("TEXT", end.rstrip())} "\\n"'

    def _up_to(self, text: str, marker: str) -> str:
        """Returns a Lark rule that matches the terminal named `text` up to and including the first `marker`."""
        name, parts = f"up_to_{len(self._rules)}", self._split_marker(marker)
        self._rules[f"{name}[lazy]"] = f"{text} {_literal(marker)}"
        return f"({name} | {text} {_sequence(parts)})" if isinstance(parts[0], int) else name

    def _marker(self, marker: str) -> str:
        return f"({' | '.join(dict.fromkeys([_literal(marker), _sequence(self._split_marker(marker))]))})"

    def _include(self, grammar: str) -> str:
        """Adds `grammar` as a subgrammar, and returns the reference by which a rule can use it."""
        [inner], name = json.loads(grammar)["grammars"], f"inner_{len(self._inner)}"
        self._inner.append({**inner, "name": name})
        return f"@{name}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _sequence(parts: list[str | int]) -> str:
    return " ".join(f"<[{part}]>" if isinstance(part, int) else _literal(part) for part in parts)
