"""The body of a call, read into engine requests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from engine import GeneratorParams, InputError
from engine.core.chat.messages import Message
from engine.core.errors import require_at_most
from engine.core.options.presets import Preset
from engine.core.requests.arguments import make_request
from engine.core.requests.request import Generate, Recording, Score
from engine.experiments.batching import single
from engine.handle import ModelHandle
from playground.api.bodies import Body, ChatBody, ChatMessage, CompletionBody, ResponseBody, TokenizeBody
from playground.api.errors import FieldError
from playground.api.fields import OUR_NAMES, about, read_params
from playground.api.messages import MAX_CHARACTERS, chat_of, read_messages, wants_low_detail

MAX_PROMPTS = 64


@dataclass(frozen=True)
class ApiCall:
    """Each of `requests` is answered if it `writes`, and its prompt is scored if it `scores`.

    The first `given_length` characters of a reply are the message that it goes on with.
    """

    body: Body
    requests: tuple[Generate, ...]
    writes: bool = True
    scores: bool = False
    given_length: int = 0
    notes: tuple[str, ...] = ()


def read_call(body: Body, model: ModelHandle, usual: Preset) -> ApiCall:
    if isinstance(body, CompletionBody):
        call = _completion(body, model, usual)
    elif isinstance(body, ResponseBody):
        fields = body.others | ({"text": body.text.format} if body.text.format else {})
        call = _chat(body, chat_of(body), fields, body.reasoning.effort, model, usual)
        call = replace(call, requests=(replace(call.requests[0], params=single(call.requests[0].params)),))
        if body.others.get("n", 1) != 1 or body.others.get("num_samples", 1) != 1:
            raise FieldError("n", "A Response has one reply. Send a chat completion for several.")
    else:
        assert isinstance(body, ChatBody)
        call = _chat_completion(body, model, usual)
    settings: dict[str, Any] = {
        "model": model.name,
        "may_drop_turns": isinstance(body, ResponseBody) and body.truncation == "auto",
        "check_memory": model.options.check_memory,
    }
    return replace(call, requests=tuple(replace(request, **settings) for request in call.requests))


def scoring(request: Generate) -> Score:
    params = request.params.replace(max_new_tokens=1, num_beams=1, num_return_sequences=1, reply_start="")
    given = {
        name: getattr(request, name) for name in ("messages", "input_ids", "raw", "model", "owner", "check_memory")
    }
    return Score(params=params, recording=request.recording or Recording(), **given)


def token_ids(body: TokenizeBody, model: ModelHandle, usual: Preset) -> list[int]:
    """Those that a call with the same prompt or messages would give the model."""
    texts = [text for text in (body.prompt, body.content) if text is not None]
    if len(texts) + bool(body.messages) != 1:
        raise FieldError("prompt", "Send either a prompt or messages.")
    if body.messages:
        return model.prompt_ids(_chat(body, body.messages, body.others, "", model, usual).requests[0])
    read_params(body, body.others, model, usual)
    with about("prompt"):
        require_at_most(len(texts[0]), MAX_CHARACTERS, "characters")
    return model.tokenizer.encode_prompt(texts[0], body.add_special_tokens)


def _chat_completion(body: ChatBody, model: ModelHandle, usual: Preset) -> ApiCall:
    if body.top_logprobs and not body.logprobs:
        raise FieldError("top_logprobs", "top_logprobs needs logprobs: true. Send that too.")
    if body.add_generation_prompt == body.continue_final_message:
        problem = "add_generation_prompt must be the opposite of continue_final_message. Leave it out."
        raise FieldError("add_generation_prompt", problem)
    fields = body.others | ({"response_format": body.response_format} if body.response_format is not None else {})
    call = _chat(body, body.messages, fields, body.reasoning_effort, model, usual)
    request = replace(call.requests[0], recording=Recording(body.top_logprobs) if body.logprobs else None)
    if not body.continue_final_message:
        return replace(call, requests=(request,))
    *earlier, last = request.messages
    if not earlier or last != Message.of("assistant", last.text) or request.params.reply_start:
        raise FieldError(
            "continue_final_message",
            "continue_final_message needs a chat that ends with the assistant's plain text, and no reply_start.",
        )
    # The text is the answer's beginning, unless it writes a thought itself.
    has_thought = "<think>" in last.text or not model.chat_format(request.params).can_think
    params = request.params.replace(reply_start=last.text, **{} if has_thought else {"thinking": "off"})
    return replace(
        call, requests=(replace(request, params=params, messages=tuple(earlier)),), given_length=len(last.text)
    )


def _chat(
    body: Body, given: Sequence[ChatMessage], fields: dict[str, Any], effort: str, model: ModelHandle, usual: Preset
) -> ApiCall:
    params, notes = read_params(body, fields, model, usual), list[str]()
    with about("input" if isinstance(body, ResponseBody) else "messages"):
        messages = read_messages(given)
        if not model.folder.vision and any(message.pictures for message in messages):
            raise InputError(f"{model.name} cannot see pictures. Open a vision model on the page.")
    if True in (low := wants_low_detail(given)):
        if False in low or "max_image_tiles" in fields:
            notes.append(
                f"detail has no effect: all pictures share max_image_tiles, which is {params.max_image_tiles}."
            )
        else:
            params = params.replace(max_image_tiles=1)
    if effort and params.origin("thinking") != "override":
        params = _with_effort(params, effort, model, notes)
    return ApiCall(body, (Generate(params=params, messages=messages),), notes=tuple(notes))


def _with_effort(params: GeneratorParams, effort: str, model: ModelHandle, notes: list[str]) -> GeneratorParams:
    chat_format = model.chat_format(params)
    if effort in ("none", "minimal"):
        return params.replace(thinking="off")
    if chat_format.template and "reasoning_effort" in chat_format.template.variables:
        return params.replace(thinking="on", template_args={"reasoning_effort": effort, **params.template_args})
    if not chat_format.can_think:
        notes.append("The reasoning effort has no effect: this model's template and tokenizer know of no thoughts.")
        return params
    notes.append("This model has no levels of reasoning effort, so thinking is just on. Send a budget as thinking.")
    return params.replace(thinking="on")


def _completion(body: CompletionBody, model: ModelHandle, usual: Preset) -> ApiCall:
    if body.others.get("tools"):
        raise FieldError("tools", "A completion has no chat template, and so no tools. Send a chat completion.")
    lengths = [
        field for field, value in body.others.items() if OUR_NAMES.get(field, field) == "max_new_tokens" and value == 0
    ]
    writes = not (body.echo and lengths)
    fields = {field: value for field, value in body.others.items() if writes or field not in lengths}
    fields |= {"response_format": body.response_format} if body.response_format is not None else {}
    params, recording = (
        read_params(body, fields, model, usual),
        None if body.logprobs is None else Recording(body.logprobs),
    )
    with about("prompt"):
        requests = [make_request(prompt, params, raw=True) for prompt in _prompts(body.prompt)]
    scores = body.echo and (recording is not None or not writes)
    return ApiCall(body, tuple(replace(request, recording=recording) for request in requests), writes, scores)


def _prompts(content: str | list[Any]) -> list[Any]:
    is_several = isinstance(content, list) and bool(content) and isinstance(content[0], str | list)
    prompts: list[Any] = content if isinstance(content, list) and is_several else [content]
    if not all(
        isinstance(prompt, str) or (isinstance(prompt, list) and dict not in map(type, prompt)) for prompt in prompts
    ):
        raise InputError("prompt must be a text, a list of token ids, or a list of either.")
    require_at_most(len(prompts), MAX_PROMPTS, "prompts")
    require_at_most(sum(map(len, prompts)), MAX_CHARACTERS, "characters or ids")
    return prompts
