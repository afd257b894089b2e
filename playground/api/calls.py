"""Turns the body of an API call into engine requests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from engine import GeneratorParams, InputError
from engine.core.chat.messages import Message
from engine.core.errors import require_at_most
from engine.core.notices import Code, Notice
from engine.core.options.presets import Preset
from engine.core.requests.arguments import make_request
from engine.core.requests.request import Generate, Recording, Score
from engine.experiments.batching import for_one_reply
from engine.handle import ModelHandle
from playground.api.bodies import Body, ChatBody, ChatMessage, CompletionBody, Reasoning, ResponseBody, TokenizeBody
from playground.api.errors import FieldError, blaming_field
from playground.api.fields import OPTION_ALIASES, read_params
from playground.api.messages import MAX_CHARACTERS, low_detail_flags, messages_of_response, read_messages
from playground.api.unsupported import refuse_extra_fields

MAX_PROMPTS = 64


@dataclass(frozen=True)
class ApiCall:
    """A validated API call, with an engine request per prompt. It `generates` replies, `scores` prompts, or both."""

    body: Body
    requests: tuple[Generate, ...]
    generates: bool = True
    scores: bool = False
    # With continue_final_message, this many characters at the start of each reply are the client's own text.
    continued_length: int = 0
    notices: tuple[Notice, ...] = ()


def read_call(body: Body, model: ModelHandle, preset: Preset) -> ApiCall:
    """Validates a request body and returns its engine requests. `preset` applies unless the body names another."""
    if isinstance(body, CompletionBody):
        call = _read_completion(body, model, preset)
    elif isinstance(body, ResponseBody):
        call = _read_response(body, model, preset)
    else:
        assert isinstance(body, ChatBody)
        call = _read_chat_completion(body, model, preset)
    settings: dict[str, Any] = {"model": model.name, "check_memory": model.options.check_memory}
    settings["may_drop_turns"] = isinstance(body, ResponseBody) and body.truncation == "auto"
    return replace(call, requests=tuple(replace(request, **settings) for request in call.requests))


def score_request(request: Generate) -> Score:
    """Returns an engine request that computes the logprob of each token in the prompt of `request`."""
    params = request.params.replace(max_new_tokens=1, num_beams=1, num_return_sequences=1, reply_start="")
    copied = ("messages", "input_ids", "raw", "model", "owner", "check_memory")
    fields = {name: getattr(request, name) for name in copied}
    return Score(params=params, recording=request.recording or Recording(), **fields)


def tokenize_body(body: TokenizeBody, model: ModelHandle, preset: Preset) -> list[int]:
    """Returns the token ids that a call with the same prompt or messages would give the model."""
    texts = [text for text in (body.prompt, body.content) if text is not None]
    if len(texts) != (0 if body.messages else 1):
        raise FieldError("prompt", "/tokenize takes exactly one input. Send either a prompt or messages.")
    if body.messages:
        call = _read_chat(body, body.messages, body.extra_fields, "", model, preset)
        return model.prompt_ids(call.requests[0])
    read_params(body, body.extra_fields, model, preset)  # Refuses an unknown model, preset or field.
    with blaming_field("prompt"):
        require_at_most(len(texts[0]), MAX_CHARACTERS, "characters")
    return model.tokenizer.encode_prompt(texts[0], body.add_special_tokens)


def _read_response(body: ResponseBody, model: ModelHandle, preset: Preset) -> ApiCall:
    for name, options in (("text", body.text), ("reasoning", body.reasoning)):
        with blaming_field(name):
            refuse_extra_fields(name, options.extra_fields)
    fields = body.extra_fields | ({"text": body.text.format} if body.text.format else {})
    if fields.get("n", 1) != 1 or fields.get("num_samples", 1) != 1:
        raise FieldError("n", "/v1/responses gives only one reply. Use /v1/chat/completions for several.")
    call = _read_chat(body, messages_of_response(body), fields, body.reasoning.effort, model, preset)
    recording = Recording(body.top_logprobs) if body.wants_logprobs else None
    request = replace(call.requests[0], params=for_one_reply(call.requests[0].params), recording=recording)
    unused = []
    if body.reasoning.summary or body.reasoning.generate_summary:
        unused.append("reasoning.summary has no effect: a reasoning item has the whole thought as its content.")
    thoughts = [item for item in body.input if isinstance(item, Reasoning)]
    if any((item.summary or item.encrypted_content) and not item.content for item in thoughts):
        unused.append("A reasoning item has no effect without its content: a summary or encrypted thought is not read.")
    notices = (*call.notices, *(Notice(Code.NO_EFFECT, text) for text in unused))
    return replace(call, requests=(request,), notices=notices)


def _read_chat_completion(body: ChatBody, model: ModelHandle, preset: Preset) -> ApiCall:
    if body.top_logprobs and not body.logprobs:
        raise FieldError("top_logprobs", "top_logprobs needs logprobs: true. Add that field to the request.")
    if body.add_generation_prompt == body.continue_final_message:
        problem = "add_generation_prompt must be the opposite of continue_final_message, or be left out."
        raise FieldError("add_generation_prompt", problem)
    fields = body.extra_fields | ({"response_format": body.response_format} if body.response_format is not None else {})
    call = _read_chat(body, body.messages, fields, body.reasoning_effort, model, preset)
    request = replace(call.requests[0], recording=Recording(body.top_logprobs) if body.logprobs else None)
    if not body.continue_final_message:
        return replace(call, requests=(request,))
    *earlier, last = request.messages
    if not earlier or last != Message.of("assistant", last.text) or request.params.reply_start:
        problem = "continue_final_message needs a chat that ends with the assistant's plain text, and no reply_start."
        raise FieldError("continue_final_message", problem)
    params = request.params.replace(reply_start=last.text)
    # Text without a thought of its own is the start of the answer, so the template must not open a thought before it.
    chat_format = model.chat_format(request.params)
    if chat_format.can_think and chat_format.thought.opener not in last.text:
        params = params.replace(thinking="off")
    request = replace(request, params=params, messages=tuple(earlier))
    return replace(call, requests=(request,), continued_length=len(last.text))


def _read_chat(
    body: Body, chat: Sequence[ChatMessage], fields: dict[str, Any], effort: str, model: ModelHandle, preset: Preset
) -> ApiCall:
    params, notices = read_params(body, fields, model, preset), list[Notice]()
    with blaming_field("input" if isinstance(body, ResponseBody) else "messages"):
        messages = read_messages(chat)
        if not model.folder.vision and any(message.pictures for message in messages):
            raise InputError(f"{model.name} cannot see pictures. Open a vision model on the Models tab.")
    is_low = low_detail_flags(chat)
    if is_low and all(is_low) and "max_image_tiles" not in fields:
        params = params.replace(max_image_tiles=1)
    elif any(is_low):
        text = f"detail has no effect: max_image_tiles ({params.max_image_tiles}) applies to every picture."
        notices.append(Notice(Code.NO_EFFECT, text))
    if _describes_format(fields.get("response_format") or fields.get("text")):
        text = "The response format's description has no effect. To show it to the model, put it in a message."
        notices.append(Notice(Code.NO_EFFECT, text))
    if effort and params.origin("thinking") != "override":
        params = _with_effort(params, effort, model, notices)
    return ApiCall(body, (Generate(params=params, messages=messages),), notices=tuple(notices))


def _describes_format(response_format: object) -> bool:
    match response_format:
        case {"json_schema": {"description": description}} | {"description": description}:
            return bool(description)
    return False


def _with_effort(params: GeneratorParams, effort: str, model: ModelHandle, notices: list[Notice]) -> GeneratorParams:
    chat_format = model.chat_format(params)
    if effort in ("none", "minimal"):
        return params.replace(thinking="off")
    if chat_format.template and "reasoning_effort" in chat_format.template.variables:
        return params.replace(thinking="on", template_args={"reasoning_effort": effort, **params.template_args})
    if not chat_format.can_think:
        text = "The reasoning effort has no effect: this model's template and tokenizer do not support thinking."
        notices.append(Notice(Code.NO_EFFECT, text))
        return params
    text = "This model has no levels of reasoning effort. Thinking is on; set thinking to a number to limit it."
    notices.append(Notice(Code.NO_EFFECT, text))
    return params.replace(thinking="on")


def _read_completion(body: CompletionBody, model: ModelHandle, preset: Preset) -> ApiCall:
    if body.extra_fields.get("tools"):
        raise FieldError("tools", "Tools need a chat template, which /v1/completions skips. Use /v1/chat/completions.")
    # echo with max_tokens 0 asks only for the prompt's scores.
    limits = [name for name in body.extra_fields if OPTION_ALIASES.get(name, name) == "max_new_tokens"]
    zero_limits = [name for name in limits if body.extra_fields[name] == 0]
    generates = not (body.echo and zero_limits)
    fields = {name: value for name, value in body.extra_fields.items() if generates or name not in zero_limits}
    if body.response_format is not None:
        fields["response_format"] = body.response_format
    params = read_params(body, fields, model, preset)
    recording = None if body.logprobs is None else Recording(body.logprobs)
    with blaming_field("prompt"):
        requests = [make_request(prompt, params, raw=True) for prompt in _prompts(body.prompt)]
    scores = body.echo and (recording is not None or not generates)
    return ApiCall(body, tuple(replace(request, recording=recording) for request in requests), generates, scores)


def _prompts(content: str | list[Any]) -> list[Any]:
    """Returns the prompts in a completion's `prompt` field, each a text or a list of token ids."""
    prompts = content if isinstance(content, list) and content and isinstance(content[0], str | list) else [content]
    for prompt in prompts:
        if not isinstance(prompt, str | list) or (isinstance(prompt, list) and dict in map(type, prompt)):
            raise InputError("prompt must be a text, a list of token ids, or a list of either.")
    require_at_most(len(prompts), MAX_PROMPTS, "prompts")
    require_at_most(sum(map(len, prompts)), MAX_CHARACTERS, "characters or token ids")
    return prompts
