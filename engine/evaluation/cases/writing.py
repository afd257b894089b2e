"""Writes cases as JSON records, from which the same cases can be read again."""

import base64
from collections.abc import Sequence
from typing import Any

from engine.core.chat.messages import Message
from engine.core.chat.openai_fields import to_openai_messages
from engine.evaluation.cases.case import Case
from engine.evaluation.cases.known_layouts import CHOICE_LISTS
from engine.evaluation.cases.layouts import TEXT_ONLY
from engine.evaluation.cases.pictures import picture_columns
from engine.evaluation.cases.table import column_key


def as_records(cases: Sequence[Case]) -> tuple[str, list[dict[str, Any]]]:
    """Returns the prompt column's name, and a JSON record for each test case from which the case can be read back."""
    is_plain = all(case.messages == (Message.of("user", case.prompt),) and not case.follow_ups for case in cases)
    is_plain = is_plain and not any(picture_columns(case.columns) for case in cases)
    sent_cells = [{name: cell for name, cell in case.sent.items() if _is_kept(name, cell)} for case in cases]
    column = "prompt" if is_plain else "messages"
    if is_plain and all([*sent.values()] == [case.prompt] for case, sent in zip(cases, sent_cells, strict=True)):
        names = {name for sent in sent_cells for name in sent}
        if len(names) == 1:
            column = names.pop()
    while any(column in case.columns for case in cases):
        column += "_"
    return column, [
        {column: None, **sent, **case.columns} | {column: case.prompt if is_plain else as_chat(case)}
        for case, sent in zip(cases, sent_cells, strict=True)
    ]


def _is_kept(name: str, cell: object) -> bool:
    """Returns whether a cell that was sent stays beside the prompt, for templates and checks. A chat does not."""
    return name != "prompt" and (column_key(name) in CHOICE_LISTS or not isinstance(cell, list | dict))


def as_chat(case: Case) -> list[dict[str, Any]]:
    """Returns a test case as OpenAI chat messages. Those sent only after the model replies are marked `after_reply`."""
    chat = [fields for message in case.messages for fields in to_openai_messages(message, _content(message))]
    if picture_columns(case.columns) and not case.has_pictures:
        chat[-1][TEXT_ONLY] = True
    return chat + [{"role": "user", "content": text, "after_reply": True} for text in case.follow_ups]


def _content(message: Message) -> object:
    urls = [f"data:application/octet-stream;base64,{base64.b64encode(one.data).decode()}" for one in message.pictures]
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [*pictures, {"type": "text", "text": message.content}] if pictures else message.content
