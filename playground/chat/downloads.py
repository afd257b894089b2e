"""Builds the user's downloads: a chat as Markdown or JSON, and a replay file, which can reproduce one reply."""

import base64
import json
import re
from dataclasses import asdict, replace
from typing import Any

from engine import InputError
from engine.core.chat.messages import Document
from engine.core.notices import texts_of
from engine.core.requests.reply import Reply
from engine.core.requests.request import Generate
from engine.shipping.replay import Replay, replay_text
from playground.store.attachments import Attachment
from playground.store.conversation import Conversation, Turn
from playground.store.records import ReplyRecord

_EXPORT_FORMAT = 1
# The folders at the start of a full path, in Unix or Windows form. Their names may contain spaces.
_FOLDERS = re.compile(r"(?<![^\s(])(?:/|[A-Za-z]:\\|\\\\)(?:[^/\\:\n]+[/\\])+")


def chat_markdown(conversation: Conversation, title: str) -> str:
    """Returns a chat's shown branch as Markdown. Messages go in code fences, so no viewer runs or fetches anything."""
    parts = [f"# {_escaped(title)}"]
    for turn in conversation.path():
        parts += ["## You", *map(_attachment_markdown, turn.attachments), _fenced(turn.text)]
        if results := turn.parent.message.results:
            calls = turn.previous.message.calls if turn.previous else ()
            pairs = zip(calls, results, strict=False)
            parts[-2:] = [f"## You, as {_escaped(call.name)}\n\n{_fenced(result.text)}" for call, result in pairs]
        author = _escaped(turn.reply.origin.model or "Reply") + (", with your text" if turn.reply.typed_length else "")
        parts += [f"## {author}", _fenced(turn.reply.text)]
    return "\n\n".join(parts) + "\n"


def chat_json(conversation: Conversation, title: str) -> str:
    """Returns the chat as JSON, with every version of every turn. Each entry is a user message and its reply."""
    turns = []
    for turn in conversation.turns:
        message = turn.parent.message
        pictures = [{"name": one.name, "base64": base64.b64encode(one.data).decode()} for one in message.pictures]
        parent = turn.previous and turn.previous.number
        entry: dict[str, object] = {"number": turn.number, "parent": parent, "text": turn.text, "pictures": pictures}
        if message.documents:
            entry["documents"] = list(map(asdict, message.documents))
        if message.results:
            entry["results"] = list(map(asdict, message.results))
        entry["reply"] = _exported_reply(turn.reply)
        turns.append(entry)
    seed, last = conversation.seed, conversation.last and conversation.last.number
    return json.dumps({"format": _EXPORT_FORMAT, "title": title, "seed": seed, "last": last, "turns": turns})


def _exported_reply(reply: Reply) -> dict[str, Any]:
    """Returns a reply's JSON for an export, with its notices as texts, and without any path of this computer."""
    record = ReplyRecord.of(replace(reply, origin=reply.origin.without_path())).model_dump()
    record |= {"error": _without_paths(record["error"]), "notices": list(map(_without_paths, texts_of(reply.notices)))}
    if reply.started:
        del record["started"]["notices"]
        record["started"]["notes"] = list(map(_without_paths, reply.started.notes))
    return {"text": reply.text, **record}


def _without_paths(message: str) -> str:
    """Shortens each full path in one of the app's messages to the name of its file."""
    return _FOLDERS.sub("", message)


def replay_file(turn: Turn, *, ids_only: bool = False) -> str:
    """Returns the text of a replay file, which reproduces a reply. `ids_only` stores the prompt as token ids."""
    reply, finished = turn.reply, turn.reply.finished
    if reply.params is None:
        raise InputError("This reply never started, so there is nothing to replay. Retry it first.")
    params, start = reply.params.replace(random_seed=reply.seed, num_samples=1), reply.token_ids[: reply.start_length]
    request = Generate(
        params=params,
        messages=turn.messages(),
        is_framed=turn.parent.is_framed,
        reply_start=start,
        already_drawn=reply.already_drawn,
        given_length=reply.given_length,
    )
    if ids_only:
        if reply.prompt is None or reply.prompt.ids.min() < 0:
            raise InputError("This prompt has a picture or no stored token ids. Save the ordinary replay file instead.")
        input_ids = tuple(reply.prompt.ids.tolist())
        request = replace(request, params=params.replace(system_prompt=""), messages=(), input_ids=input_ids)
    row = finished.row if finished and params.num_beams > 1 else 0
    ending = finished.finish_reason if finished else "cancelled"
    return replay_text(Replay(reply.origin, request, reply.text, reply.token_ids, ending, reply.scores, row))


def _attachment_markdown(item: Attachment) -> str:
    part, name = item.part, _escaped(item.part.name)
    return f"{name}:\n\n{_fenced(part.text)}" if isinstance(part, Document) else f"![{name}]({item.thumbnail})"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&!#$|~:]", r"\\\g<0>", " ".join(text.split()))
