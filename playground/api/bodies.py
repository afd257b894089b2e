"""The bodies of the calls. A field that is not declared here is an option, or is refused."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from engine import InputError
from engine.core.parsing.typed_values import quote
from playground.api.errors import FieldError

MOST_TOP_LOGPROBS = 20
LABEL = "Accepted, and changes nothing."
Label = Annotated[Any, Field(description=LABEL)]
TopCount = Annotated[int, Field(ge=0, le=MOST_TOP_LOGPROBS)]


class ContentPart(BaseModel):
    """null sets nothing."""

    model_config = ConfigDict(strict=True, extra="allow", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given

    @property
    def others(self) -> dict[str, Any]:
        return self.model_extra or {}

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            given = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The request is not valid JSON: {error}. Send one JSON object.") from None
        if not isinstance(given, dict):
            raise InputError("The request is not a JSON object. Send one, as /docs describes.")
        try:
            return cls.model_validate(given)
        except ValidationError as failure:
            raise _refusal(failure.errors()[0], given) from None


class TextContent(ContentPart):
    type: Literal["text", "input_text", "output_text", "reasoning_text"]
    text: str


class ImageUrl(ContentPart):
    url: str = Field(description="A base64 data URL. Nothing is fetched.")
    detail: str = Field(default="auto", description="With low for all pictures, each is one tile.")


class ImageContent(ContentPart):
    type: Literal["image_url", "input_image"]
    image_url: Annotated[ImageUrl, BeforeValidator(lambda given: {"url": given} if isinstance(given, str) else given)]
    detail: str = "auto"


_Parts = list[Annotated[TextContent | ImageContent, Field(discriminator="type")]]
Content = Annotated[
    _Parts,
    BeforeValidator(
        lambda given: [{"type": "text", "text": given}] if isinstance(given, str) else given,
        json_schema_input_type=str | _Parts,
    ),
]


class ChatMessage(ContentPart):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = Field(default_factory=list)
    reasoning_content: str = Field(
        default="", description="An assistant's thought. The template decides whether it is kept."
    )
    reasoning: str = Field(default="", description="Another name for reasoning_content.")
    tool_calls: list[dict[str, Any]] = Field(default_factory=list)
    tool_call_id: str = ""
    name: Label = None
    id: Label = None
    annotations: Label = None
    refusal: Label = None
    parsed: Label = None
    status: Label = None
    cache_control: Label = None


class StreamOptions(ContentPart):
    include_usage: bool = False


class Body(ContentPart):
    model: str = Field(default="default", description="default, the loaded model's id, or a preset's name.")
    preset: str = Field(default="", description="Without one, the preset that the server was started with.")
    stream: bool = Field(default=False, description="Send the reply as it grows, in server-sent events.")
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    user: Label = None
    metadata: Label = None
    store: Label = None
    service_tier: Label = None
    safety_identifier: Label = None
    prompt_cache_key: Label = None
    prompt_cache_retention: Label = None


class ChatBody(Body):
    messages: list[ChatMessage] = Field(min_length=1)
    response_format: dict[str, Any] | None = Field(
        default=None, description="Of the type text, json_object or json_schema."
    )
    reasoning_effort: str = Field(
        default="", description="none and minimal turn thinking off, and any other turns it on."
    )
    logprobs: bool = False
    top_logprobs: TopCount = 0
    continue_final_message: bool = Field(
        default=False, description="Go on with the last message, which is the assistant's."
    )
    add_generation_prompt: bool | None = Field(
        default=None, description="Only as the opposite of continue_final_message."
    )
    prediction: Label = None


class CompletionBody(Body):
    prompt: str | list[Any] = Field(description="A text, a list of token ids, or a list of either.")
    response_format: dict[str, Any] | None = None
    logprobs: TopCount | None = Field(default=None, description="How many of the likeliest tokens to give beside each.")
    echo: bool = Field(
        default=False, description="Give the prompt too. With logprobs and max_tokens 0, this scores it."
    )


class InputMessage(ChatMessage):
    type: Literal["message"] = "message"
    phase: Label = None


class FunctionCall(ContentPart):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class FunctionOutput(ContentPart):
    type: Literal["function_call_output"]
    call_id: str
    output: Content


class Reasoning(ContentPart):
    type: Literal["reasoning"]
    content: list[TextContent] = Field(default_factory=list)


def _as_items(given: Any) -> Any:
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    is_list = isinstance(items, list)
    return [{"type": "message", **item} if isinstance(item, dict) else item for item in items] if is_list else given


_Items = list[Annotated[InputMessage | FunctionCall | FunctionOutput | Reasoning, Field(discriminator="type")]]


class ReasoningOptions(ContentPart):
    effort: str = ""


class TextOptions(ContentPart):
    format: dict[str, Any] | None = None
    verbosity: Literal["medium"] = "medium"


class ResponseBody(Body):
    input: Annotated[
        _Items,
        Field(min_length=1),
        BeforeValidator(_as_items, json_schema_input_type=str | _Items),
    ]
    instructions: str = ""
    text: TextOptions = Field(default_factory=TextOptions)
    reasoning: ReasoningOptions = Field(default_factory=ReasoningOptions)
    truncation: Literal["disabled", "auto"] = Field(
        default="disabled", description="auto drops old turns that do not fit."
    )
    include: list[Literal["reasoning.encrypted_content"]] = Field(default_factory=list)


class TokenizeBody(Body):
    prompt: str | None = Field(default=None, description="A text as it stands, in which special tokens count.")
    content: str | None = Field(default=None, description="Another name for prompt.")
    messages: list[ChatMessage] | None = Field(None, description="A chat, through the template.")
    add_special_tokens: bool = Field(default=True, description="Put the tokenizer's start token before a prompt.")
    return_token_strs: Label = None


def _refusal(error: ErrorDetails, given: Any) -> FieldError:
    """Named by its place in the caller's own body, without the names of a union's choices."""
    place = list[str]()
    for step in error["loc"]:
        is_there = step in given if isinstance(given, dict) else isinstance(given, list) and isinstance(step, int)
        if is_there or (error["type"] == "missing" and step is error["loc"][-1]):
            place.append(f"[{step}]" if isinstance(step, int) else f".{step}")
            given = given[step] if is_there else None
    name = "".join(place).removeprefix(".")
    if error["type"] == "missing":
        return FieldError(str(error["loc"][0]), f"{name} is missing. Send it, as /docs describes.")
    rule = "It should be an object" if error["type"].startswith("model_") else error["msg"].replace("Input", "It", 1)
    return FieldError(str(error["loc"][0]), f"{name} is {quote(error['input'])}. {rule}.")
