"""The request bodies of the API. A field that is not declared here must be a generation option, or it is refused."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from engine import InputError
from engine.core.errors import require_at_most
from engine.core.parsing.nesting import too_deep
from playground.api.errors import blaming_field
from playground.api.invalid_fields import field_error

MAX_TOP_LOGPROBS, MAX_MESSAGES = 20, 4000
IGNORED_DESCRIPTION = "Accepted, but has no effect."
Ignored = Annotated[Any, Field(description=IGNORED_DESCRIPTION)]
TopCount = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)]


class RequestObject(BaseModel):
    """A JSON object in a request body. A field whose value is null counts as absent."""

    model_config = ConfigDict(strict=True, extra="allow", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, raw: Any) -> Any:
        return {key: value for key, value in raw.items() if value is not None} if isinstance(raw, dict) else raw

    @property
    def extra_fields(self) -> dict[str, Any]:
        return self.model_extra or {}

    @classmethod
    def parse(cls, body: bytes | bytearray) -> Self:
        """Parses and validates a request body. Raises InputError that names the first invalid field."""
        try:
            raw = json.loads(body)
        except RecursionError:
            raise too_deep("The request") from None
        except ValueError as error:
            raise InputError(f"The request is not valid JSON: {error}. Send one JSON object.") from None
        if not isinstance(raw, dict):
            raise InputError("The request is not a JSON object. Send an object with the fields in /docs.")
        for name in ("messages", "input"):
            if isinstance(raw.get(name), list):
                with blaming_field(name):
                    require_at_most(len(raw[name]), MAX_MESSAGES, "messages")
        try:
            return cls.model_validate(raw)
        except ValidationError as failure:
            raise field_error(failure.errors()[0], raw) from None


# /docs and /openapi.json show the names of the classes below, and their field descriptions.
class TextContent(RequestObject):
    type: Literal["text", "input_text", "output_text", "reasoning_text"]
    text: str


class RefusalContent(RequestObject):
    type: Literal["refusal"]
    refusal: str = Field(description="The words with which the assistant refused. The model gets them as text.")

    @property
    def text(self) -> str:
        return self.refusal


class ImageUrl(RequestObject):
    url: str = Field(description="The picture as a base64 data URL. The server does not fetch other URLs.")
    detail: str = Field(default="auto", description="If every picture's detail is low, each is encoded as one tile.")


class ImageContent(RequestObject):
    type: Literal["image_url", "input_image"]
    image_url: Annotated[ImageUrl, BeforeValidator(lambda raw: {"url": raw} if isinstance(raw, str) else raw)]
    detail: str = "auto"


# A list stops at its first invalid item, since describing a million of them would take gigabytes.
_Part = Annotated[TextContent | RefusalContent | ImageContent, Field(discriminator="type")]
_Parts = Annotated[list[_Part], Field(fail_fast=True)]
Content = Annotated[
    _Parts,
    BeforeValidator(
        lambda raw: [{"type": "text", "text": raw}] if isinstance(raw, str) else raw,
        json_schema_input_type=str | _Parts,
    ),
]


class ChatMessage(RequestObject):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = Field(default_factory=list)
    reasoning_content: str = Field(default="", description="The assistant's thought. The chat template may omit it.")
    reasoning: str = Field(default="", description="Another name for reasoning_content.")
    tool_calls: list[dict[str, Any]] = Field(default_factory=list, fail_fast=True)
    tool_call_id: str = ""
    refusal: str = Field(default="", description="The words with which the assistant refused. They count as its text.")
    name: Ignored = None
    id: Ignored = None
    annotations: Ignored = None
    parsed: Ignored = None
    status: Ignored = None
    cache_control: Ignored = None
    prompt_cache_breakpoint: Ignored = None


class StreamOptions(RequestObject):
    include_usage: bool = False


class PromptCacheOptions(RequestObject):
    mode: Ignored = None
    ttl: Ignored = None
    comparison_response_id: Ignored = None


class Body(RequestObject):
    model: str = Field("default", description="The loaded model's id, a preset's name, or the word default.")
    preset: str = Field("", description="A preset's name. The default is the server's starting preset.")
    stream: bool = Field(False, description="Stream the reply as server-sent events.")
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    user: Ignored = None
    metadata: Ignored = None
    store: Ignored = None
    service_tier: Ignored = None
    safety_identifier: Ignored = None
    prompt_cache_key: Ignored = None
    prompt_cache_retention: Ignored = None
    prompt_cache_options: PromptCacheOptions = Field(default_factory=PromptCacheOptions)


class ChatBody(Body):
    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    response_format: dict[str, Any] | None = Field(None, description="Its type is text, json_object or json_schema.")
    reasoning_effort: str = Field("", description="With none or minimal, thinking is off. Other values turn it on.")
    logprobs: bool = False
    top_logprobs: TopCount = 0
    continue_final_message: bool = Field(False, description="Continue the last message. It must be the assistant's.")
    add_generation_prompt: bool | None = Field(None, description="Must be the opposite of continue_final_message.")
    prediction: Ignored = None


class CompletionBody(Body):
    prompt: str | list[Any] = Field(description="A text or a list of token ids, or several of these in a list.")
    response_format: dict[str, Any] | None = None
    logprobs: TopCount | None = Field(None, description="How many top tokens to list at each position.")
    echo: bool = Field(False, description="Return the prompt too. With logprobs and max_tokens 0, score the prompt.")


class InputMessage(ChatMessage):
    type: Literal["message"] = "message"
    phase: Ignored = None


class FunctionCall(RequestObject):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class FunctionOutput(RequestObject):
    type: Literal["function_call_output"]
    call_id: str = ""
    output: Content


class Reasoning(RequestObject):
    type: Literal["reasoning"]
    content: list[TextContent] = Field(default_factory=list, fail_fast=True)
    summary: Ignored = None
    encrypted_content: Ignored = None


def _as_items(raw: Any) -> Any:
    """Normalises a Responses API `input`: a string becomes one user message, and an item's type defaults to message."""
    if isinstance(raw, str):
        return [{"type": "message", "role": "user", "content": raw}]
    if isinstance(raw, list):
        return [item | {"type": _item_type(item)} if isinstance(item, dict) else item for item in raw]
    return raw


def _item_type(item: dict[str, Any]) -> Any:
    return item.get("type") or ("item_reference" if item.keys() - {"type"} == {"id"} else "message")


_Items = list[Annotated[InputMessage | FunctionCall | FunctionOutput | Reasoning, Field(discriminator="type")]]


class ReasoningOptions(RequestObject):
    effort: str = Field(default="", description="With none or minimal, thinking is off. Other values turn it on.")
    context: Literal["auto", "current_turn"] = Field(
        default="auto", description="With current_turn, earlier turns' thoughts are left out of the prompt."
    )
    summary: Ignored = None
    generate_summary: Ignored = None


class TextOptions(RequestObject):
    format: dict[str, Any] | None = Field(default=None, description="Its type is text, json_object or json_schema.")


# Only the first adds anything. A thought is always sent as plain text, and the rest concern what is never output here.
_Includable = Literal[
    "message.output_text.logprobs",
    "reasoning.encrypted_content",
    "message.input_image.image_url",
    "file_search_call.results",
    "web_search_call.results",
    "web_search_call.action.sources",
    "computer_call_output.output.image_url",
    "code_interpreter_call.outputs",
]


class ResponseBody(Body):
    input: Annotated[
        _Items, Field(min_length=1, fail_fast=True), BeforeValidator(_as_items, json_schema_input_type=str | _Items)
    ]
    instructions: str = ""
    text: TextOptions = Field(default_factory=TextOptions)
    reasoning: ReasoningOptions = Field(default_factory=ReasoningOptions)
    truncation: Literal["disabled", "auto"] = Field(
        "disabled", description="With auto, the oldest turns are dropped to fit the context."
    )
    include: list[_Includable] = Field(
        default_factory=list, fail_fast=True, description="Only message.output_text.logprobs has an effect."
    )
    top_logprobs: TopCount = 0
    metadata: Any = Field(None, description="Its entries whose values are texts are returned in the response.")
    max_tool_calls: Any = Field(None, description="Has no effect, since it limits only tools that OpenAI runs.")
    access_programs: Ignored = None
    background_options: Ignored = None
    client_metadata: Ignored = None
    image: Ignored = None
    storage_routing: Ignored = None

    @property
    def wants_logprobs(self) -> bool:
        return bool(self.top_logprobs) or "message.output_text.logprobs" in self.include


class TokenizeBody(Body):
    prompt: str | None = Field(None, description="Text to tokenize unchanged. It may contain special tokens.")
    content: str | None = Field(None, description="Another name for prompt.")
    messages: Annotated[list[ChatMessage], Field(fail_fast=True)] | None = Field(
        None, description="A chat to tokenize with the chat template."
    )
    add_special_tokens: bool = Field(True, description="Put the tokenizer's start token before a prompt.")
    return_token_strs: Ignored = None
