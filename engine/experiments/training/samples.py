"""Turns cases into the tokens to train on: the prompt that the engine will send, and the right reply."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from engine.core.chat.messages import ToolCall
from engine.core.errors import InputError
from engine.core.options.framing import as_continuation
from engine.core.options.params import GeneratorParams
from engine.evaluation.cases.case import REFERENCE, Case, json_in
from engine.evaluation.checks.verdict import Attempt
from engine.evaluation.example_pool import example_reply
from engine.evaluation.scoring import Scoring
from engine.evaluation.tasks.tool_call import ToolCalling
from engine.experiments.design import request_for
from engine.experiments.training.child import Sample
from engine.handle import ModelHandle
from engine.sampling.labels import LabelTrie
from engine.text.framing import apply_prompt_template, encode_reply_start

_OWN_REPLY_TOKENS = 48


def can_teach(scoring: Scoring, case: Case) -> bool:
    """Returns whether a case has a right reply to train on."""
    if case.follow_ups or case.has_pictures:
        return False
    is_call = isinstance(scoring.task, ToolCalling)
    return _right_calls(scoring, case) is not None if is_call else bool(example_reply(scoring, case))


def _right_calls(scoring: Scoring, case: Case) -> list[ToolCall] | None:
    """Returns the calls that a case expects, or None unless they are known with their arguments."""
    assert isinstance(scoring.task, ToolCalling)
    with suppress(InputError):
        if any(check.kind == "bfcl" for check in scoring.checks) and not scoring.why_unscorable(case):
            pairs = [(name, _first_accepted(own)) for call in json_in(case.answer) for name, own in call.items()]
        else:
            pairs = list(scoring.task.calls_of(case))
        calls = [ToolCall("", name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in pairs]
        is_known = case.has_answer and all(arguments is not None for _, arguments in pairs)
        return calls if is_known and scoring.judge(case, Attempt("", tuple(calls))).passed else None
    return None


def _first_accepted(arguments: Any) -> Any:
    """BFCL lists the accepted values of each argument, with "" if it may be left out."""
    if not isinstance(arguments, dict):
        return list(map(_first_accepted, arguments)) if isinstance(arguments, list) else arguments
    values = {name: one if isinstance(one, list) else [one] for name, one in arguments.items()}
    return {name: _first_accepted(own[0]) for name, own in values.items() if own and "" not in own}


class SampleMaker:
    def __init__(self, model: ModelHandle, params: GeneratorParams, scoring: Scoring) -> None:
        self._model, self._params, self._scoring = model, model.folder.with_model_defaults(params), scoring
        self._format = chat_format = model.chat_format(self._params)
        self._closing_id = chat_format.closing_among(chat_format.end_ids_for(self._params.end_tokens))
        self._is_completion = self._params.raw or chat_format.template is None
        self._labels = None
        if self._params.labels:
            self._labels = LabelTrie(self._params, model.tokenizer, self._is_completion, self._closing_id)

    def samples(self, cases: Sequence[Case], *, is_rough: bool = False) -> list[Sample]:
        """Where no tool fits, the model learns its own reply without tools, which is not asked for if `is_rough`."""
        model, params = self._model, self._params
        start, samples = encode_reply_start(model.tokenizer, params.reply_start, params), []
        for case in cases:
            prompt = [*model.prompt_ids(request_for(params, case)), *start]
            reply = self._reply(case) or ([0] * _OWN_REPLY_TOKENS if is_rough else self._own_reply(case))
            if len(prompt) + len(reply) > model.folder.context_length:
                raise InputError(f"The case “{case.prompt[:60]}” is longer than the model's context. Shorten it.")
            samples.append((prompt, reply))
        return samples

    def _reply(self, case: Case) -> list[int]:
        params, scoring, tokenizer = self._params, self._scoring, self._model.tokenizer
        if not isinstance(scoring.task, ToolCalling):
            text = example_reply(scoring, case)
        elif calls := _right_calls(scoring, case):
            written = self._format.tool_use.format.write(calls, tokenizer.escape)
            return [*tokenizer.encode_prompt(written, adds_start=False), self._closing_id]
        elif not (text := case.expected.strip() if case.answer_names == (REFERENCE,) else ""):
            return []
        if self._labels and text in self._labels.ids_of:
            return [*self._labels.ids_of[text], self._labels.terminator]
        framed = apply_prompt_template(case.messages[-1], params.prompt_template, case.text_in).text
        before = params.reply_start or (framed if self._is_completion else "")
        text = text.removeprefix(before) if before and text.startswith(before) else as_continuation(before, text)
        # Under a constraint, the model cannot begin with the space that some tokenizers add.
        continues = before or params.regex or params.json_schema
        return [*(tokenizer.encode_mid_reply(text) if continues else tokenizer.encode_text(text)), self._closing_id]

    def _own_reply(self, case: Case) -> list[int]:
        request = request_for(self._params, case)
        plain = request.params.replace(tool_choice="none", do_sample=False, max_new_tokens=_OWN_REPLY_TOKENS)
        [reply] = self._model.submit(replace(request, params=plain)).result()
        return [*reply.token_ids, *([self._closing_id] if reply.ended_itself else [])]
