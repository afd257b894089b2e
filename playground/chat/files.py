"""A chat as Markdown or JSON, and a reply as a replay file."""

import base64
import json
import re
from dataclasses import asdict, replace

from engine import InputError
from engine.core.chat.messages import Document
from engine.core.requests.request import Generate
from engine.shipping.replay import Replay, replay_text
from playground.store.attachments import Attachment
from playground.store.conversation import Conversation, Turn
from playground.store.records import ReplyRecord

_EXPORT_FORMAT = 1


def chat_markdown(conversation: Conversation, title: str) -> str:
    """The versions on show. Their text is fenced, so that no viewer runs or fetches anything in it."""
    parts = [f"# {_plain(title)}"]
    for turn in conversation.path():
        parts += ["## You", *map(_attached, turn.attachments), _fenced(turn.text)]
        if results := turn.parent.message.results:
            calls = turn.previous.message.calls if turn.previous else ()
            pairs = zip(calls, results, strict=False)
            parts[-2:] = [f"## You, as {_plain(call.name)}\n\n{_fenced(result.text)}" for call, result in pairs]
        author = _plain(turn.reply.origin.model or "Reply") + ", with text of yours" * bool(turn.reply.typed_length)
        parts += [f"## {author}", _fenced(turn.reply.text)]
    return "\n\n".join(parts) + "\n"


def chat_json(conversation: Conversation, title: str) -> str:
    """The whole tree, with each reply beside the message that it answers."""
    turns = [
        {
            "number": turn.number,
            "parent": turn.previous and turn.previous.number,
            "text": turn.text,
            "pictures": [
                {"name": picture.name, "base64": base64.b64encode(picture.data).decode()}
                for picture in turn.parent.message.pictures
            ],
            **({"documents": list(map(asdict, own))} if (own := turn.parent.message.documents) else {}),
            **({"results": list(map(asdict, results))} if (results := turn.parent.message.results) else {}),
            "reply": {"text": turn.reply.text, **ReplyRecord.of(turn.reply).model_dump()},
        }
        for turn in conversation.turns
    ]
    last = conversation.last and conversation.last.number
    return json.dumps(
        {"format": _EXPORT_FORMAT, "title": title, "seed": conversation.seed, "last": last, "turns": turns}
    )


def replay_file(turn: Turn, *, ids_only: bool = False) -> str:
    """`ids_only` gives the prompt as token ids, in place of the chat's text."""
    reply, finished = turn.reply, turn.reply.finished
    if reply.params is None:
        raise InputError("This reply never started, so there is nothing to replay. Retry it first.")
    params, start = reply.params.replace(random_seed=reply.seed, num_samples=1), reply.token_ids[: reply.start_length]
    request = Generate(
        params=params,
        messages=turn.messages(),
        raw=turn.parent.is_raw,
        reply_start=start,
        already_drawn=reply.already_drawn,
    )
    if ids_only:
        if reply.prompt is None or reply.prompt.ids.min() < 0:
            raise InputError("This prompt cannot be given as token ids. Save the usual replay file.")
        request = replace(
            request, params=params.replace(system_prompt=""), messages=(), input_ids=tuple(reply.prompt.ids.tolist())
        )
    row = finished.row if finished and params.num_beams > 1 else 0
    ending = finished.finish_reason if finished else "cancelled"
    return replay_text(Replay(reply.origin, request, reply.text, reply.token_ids, ending, reply.scores, row))


def _attached(item: Attachment) -> str:
    name = _plain(item.part.name)
    return (
        f"{name}:\n\n{_fenced(item.part.text)}" if isinstance(item.part, Document) else f"![{name}]({item.thumbnail})"
    )


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&!#$|~:]", r"\\\g<0>", " ".join(text.split()))
