"""Writes cases as JSON records, from which the same cases can be read again."""

from collections.abc import Sequence
from typing import Any

from engine.core.chat.messages import Message
from engine.core.chat.openai_fields import to_openai_messages
from engine.experiments.cases.case import Case
from engine.experiments.cases.pictures import as_data_url


def as_records(cases: Sequence[Case]) -> tuple[str, list[dict[str, Any]]]:
    """Returns the prompt column's name and a record for each case. Naming that column keeps the others unsent."""
    is_plain = all(case.messages == (Message.of("user", case.prompt),) and not case.follow_ups for case in cases)
    kept = [
        {name: cell for name, cell in case.sent.items() if name != "prompt" and not isinstance(cell, list | dict)}
        for case in cases
    ]
    column = "prompt" if is_plain else "messages"
    if is_plain and all([*sent.values()] == [case.prompt] for case, sent in zip(cases, kept, strict=True)):
        names = {name for sent in kept for name in sent}
        if len(names) == 1:
            column = names.pop()
    while any(column in case.columns for case in cases):
        column += "_"
    return column, [
        {column: None, **sent, **case.columns} | {column: case.prompt if is_plain else as_chat(case)}
        for case, sent in zip(cases, kept, strict=True)
    ]


def as_chat(case: Case) -> list[dict[str, Any]]:
    """Returns a case's messages in OpenAI's chat format, followed by its follow-ups, marked `after_reply`."""
    chat = [fields for message in case.messages for fields in to_openai_messages(message, _content(message))]
    return chat + [{"role": "user", "content": text, "after_reply": True} for text in case.follow_ups]


def _content(message: Message) -> object:
    pictures = [{"type": "image_url", "image_url": {"url": as_data_url(picture)}} for picture in message.pictures]
    return [*pictures, {"type": "text", "text": message.content}] if pictures else message.content
