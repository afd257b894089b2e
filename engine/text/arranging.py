"""Gets every message of a chat through a template, or says which did not. It goes by what the template wrote."""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from engine.core.errors import InputError
from engine.text.chat_format import TemplateMessage
from engine.text.template import RunawayTemplateError

Render = Callable[[Sequence[TemplateMessage]], str]
_MARK = f"{secrets.randbelow(10**18):018}"
_MARKS = re.compile(rf"{_MARK}[bc]\d+z")
_BETWEEN_MARKS = re.compile(rf"{_MARK}b(\d+)z((?:(?!{_MARK}).)*+){_MARK}c\1z", re.DOTALL)
_NO_SYSTEM_ROLE = "This model has no system role, so the system prompt was put before the first message."
_JOINED = "The chat template takes one system message, so those at the start were joined."
_MOVED = "The chat template has no place for a system message within the chat, so it was put into a user message."


class Rendered(NamedTuple):
    """Indices of turns: in the `order` that the template got them, and those that it `lost` or `changed`."""

    text: str
    order: list[int]
    lost: list[int]
    changed: list[int]
    notes: list[str]


def render_whole(turns: Sequence[TemplateMessage], render: Render) -> Rendered:
    """System messages are rearranged only if the template refuses or loses one as they stand."""
    best: Rendered | None = None
    refusal: InputError | None = None
    for groups, notes in _arrangements([turn.role for turn in turns]):
        try:
            result = _verified(turns, groups, render)._replace(notes=notes)
        except RunawayTemplateError:
            raise
        except InputError as error:
            refusal = refusal or error
            continue
        best = result if best is None or len(result.lost) < len(best.lost) else best
        if not any(turns[index].role == "system" for index in result.lost):
            break
    if best is None:
        assert refusal
        raise refusal
    return best


class _Group(NamedTuple):
    """Turns that are sent as one message."""

    role: str
    indices: list[int]


def _arrangements(roles: Sequence[str]) -> Iterator[tuple[list[_Group], list[str]]]:
    yield [_Group(role, [index]) for index, role in enumerate(roles)], []
    leading = next((index for index, role in enumerate(roles) if role != "system"), len(roles))
    moved = [_MOVED] * ("system" in roles[leading:])
    if leading > 1 or moved:
        system = [_Group("system", list(range(leading)))] * bool(leading)
        yield system + _folded(roles, leading), [_JOINED] * (leading > 1) + moved
    if leading:
        yield _folded(roles, 0), [_NO_SYSTEM_ROLE, *moved]


def _folded(roles: Sequence[str], first: int) -> list[_Group]:
    """Each system message goes before the next user message, or else after the last."""
    groups, waiting = list[_Group](), list[int]()
    for index, role in enumerate(roles[first:], first):
        if role == "system":
            waiting.append(index)
        elif role == "user" or not groups:
            groups.append(_Group(role, [*waiting, index]))
            waiting = []
        else:
            groups.append(_Group(role, [index]))
    if waiting and groups and groups[-1].role == "user":
        groups[-1].indices.extend(waiting)
    elif waiting:
        groups.append(_Group("user", waiting))
    return groups


def _verified(turns: Sequence[TemplateMessage], groups: Sequence[_Group], render: Render) -> Rendered:
    """Renders once more with marks around each text, since a short one may stand in the prompt by chance."""
    texts = {index: _squeezed(turn.text) for index, turn in enumerate(turns) if turn.text.strip() or turn.placeholders}
    marked = [
        turn._replace(text=f"{_MARK}b{index}z{turn.text}{_MARK}c{index}z") if index in texts else turn
        for index, turn in enumerate(turns)
    ]
    text = render(_merged(turns, groups))
    real = _squeezed(text)
    try:
        probe = _squeezed(render(_merged(marked, groups)))
        seen = {int(mark[len(_MARK) + 1 : -1]) for mark in _MARKS.findall(probe)}
    except InputError:
        probe, seen = "", set(texts)
    whole = {int(found[1]) for found in _BETWEEN_MARKS.finditer(probe) if texts.get(int(found[1])) == found[2]}
    if _MARKS.sub("", probe) != real:
        # The marks changed what the template does, so the real text has the last word.
        whole = {index for index in seen if index in texts and texts[index] in real}
    order = [index for group in groups for index in group.indices]
    return Rendered(text, order, sorted(texts.keys() - seen), sorted((texts.keys() & seen) - whole), [])


def _merged(turns: Sequence[TemplateMessage], groups: Sequence[_Group]) -> list[TemplateMessage]:
    return [
        TemplateMessage(
            role,
            "\n\n".join(turns[index].text for index in indices),
            tuple(mark for index in indices for mark in turns[index].placeholders),
            {name: value for index in indices for name, value in turns[index].fields.items()},
        )
        for role, indices in groups
    ]


def _squeezed(text: str) -> str:
    """Templates trim and indent freely."""
    return "".join(text.split())
