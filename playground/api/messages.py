"""OpenAI's messages, and the items of its Responses, as the engine's messages."""

from collections.abc import Sequence

from engine import InputError
from engine.core.chat.messages import Message
from engine.core.chat.openai_fields import with_fields
from engine.core.chat.pictures import Picture, open_picture, read_data_url
from engine.core.errors import require_at_most
from engine.core.parsing.typed_values import quote
from playground.api.bodies import (
    ChatMessage,
    FunctionCall,
    FunctionOutput,
    ImageContent,
    InputMessage,
    Reasoning,
    ResponseBody,
    TextContent,
)

MAX_MESSAGES = 4000
MAX_PICTURES = 64
MAX_CHARACTERS = 4_000_000


def read_messages(given: Sequence[ChatMessage]) -> tuple[Message, ...]:
    require_at_most(len(given), MAX_MESSAGES, "messages")
    require_at_most(len(_pictures(given)), MAX_PICTURES, "pictures")
    require_at_most(sum(map(_length, given)), MAX_CHARACTERS, "characters")
    return tuple(map(_message, given))


def wants_low_detail(given: Sequence[ChatMessage]) -> set[bool]:
    """For each of the pictures."""
    return {"low" in (part.detail, part.image_url.detail) for part in _pictures(given)}


def chat_of(body: ResponseBody) -> list[ChatMessage]:
    """There a thought, a text and each call of one reply are items of their own."""
    chat = [ChatMessage.model_validate({"role": "system", "content": body.instructions})] * bool(body.instructions)
    for item in body.input:
        if isinstance(item, FunctionOutput):
            chat.append(ChatMessage(role="tool", content=item.output, tool_call_id=item.call_id))
        elif isinstance(item, InputMessage) and item.role != "assistant":
            chat.append(item)
        else:
            has_text = bool(chat) and bool(chat[-1].content or chat[-1].tool_calls)
            if not chat or chat[-1].role != "assistant" or (has_text and not isinstance(item, FunctionCall)):
                chat.append(ChatMessage(role="assistant"))
            _add_to_reply(chat[-1], item)
    return chat


def _add_to_reply(reply: ChatMessage, item: InputMessage | FunctionCall | Reasoning) -> None:
    if isinstance(item, FunctionCall):
        reply.tool_calls.append({"id": item.call_id, "function": {"name": item.name, "arguments": item.arguments}})
    elif isinstance(item, Reasoning):
        reply.reasoning_content += "\n".join(part.text for part in item.content)
    else:
        reply.content, reply.tool_calls = item.content, item.tool_calls


def _message(given: ChatMessage) -> Message:
    if others := [key for key, value in given.others.items() if value]:
        raise InputError(f"A message's {quote(others[0])} is not supported. Leave it out.")
    pictures = [_picture(part.image_url.url) for part in _pictures([given])]
    message = Message.of(given.role.replace("developer", "system"), _text(given), pictures)
    return with_fields(message, {**dict(given), "reasoning_content": given.reasoning_content or given.reasoning})


def _text(message: ChatMessage) -> str:
    return "\n".join(part.text for part in message.content if isinstance(part, TextContent))


def _length(message: ChatMessage) -> int:
    calls = str(message.tool_calls) if message.tool_calls else ""
    return len(_text(message)) + len(message.reasoning_content or message.reasoning) + len(calls)


def _pictures(messages: Sequence[ChatMessage]) -> list[ImageContent]:
    return [part for message in messages for part in message.content if isinstance(part, ImageContent)]


def _picture(url: str) -> Picture:
    if not url.lower().startswith("data:"):
        raise InputError(f"This server fetches nothing, so not {quote(url)}. Send the picture as a base64 data URL.")
    return open_picture(read_data_url(url))
