"""The SQLite store of chats. Each change is one transaction, so a kill leaves it whole."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from engine import EngineError, InputError
from engine.core import Picture
from playground.conversation import Conversation, Given, Node, Turn
from playground.saved.records import MessageRecord
from playground.saved.schema import FORMAT, bring_up_to_date, stored_format

_TITLE_LENGTH = 80


class Listed(NamedTuple):
    key: str
    title: str
    changed: float


class Library:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def save(self, conversation: Conversation, turn: Turn, tab: str) -> None:
        """The chat's own row and one turn with its message, or all its messages if the chat is not in the store."""
        key, last = conversation.key, conversation.last and conversation.last.number
        with self._transaction() as database:
            row = (conversation.seed, last, time.time(), tab, key)
            nodes: list[Node] = [turn.parent, turn]
            if not database.execute("UPDATE chats SET seed=?, last=?, changed=?, tab=? WHERE key=?", row).rowcount:
                nodes = list(conversation.nodes)
                title = next((turn.text for turn in conversation.turns if turn.text.strip()), "A picture")
                database.execute(
                    "INSERT INTO chats (seed, last, changed, tab, key, title) VALUES (?,?,?,?,?,?)",
                    (*row, _as_title(title)),
                )
            for node in nodes:
                _write_message(database, key, node)

    def remove_turn(self, conversation: Conversation, turn: Turn) -> None:
        key, last = conversation.key, conversation.last and conversation.last.number
        with self._transaction() as database:
            # Another tab may have gone on from it.
            childless = "NOT EXISTS (SELECT 1 FROM messages WHERE chat=:key AND parent=:number)"
            names = {"key": key, "last": last}
            for node in (turn, turn.parent):
                delete = f"DELETE FROM messages WHERE chat=:key AND number=:number AND {childless}"
                database.execute(delete, names | {"number": node.number})
            database.execute("UPDATE chats SET last=:last WHERE key=:key", names)
            unused = "NOT EXISTS (SELECT 1 FROM messages WHERE chat=:key AND instr(content, digest))"
            database.execute(f"DELETE FROM pictures WHERE chat=:key AND {unused}", names)
            database.execute(
                "DELETE FROM chats WHERE key=:key AND NOT EXISTS (SELECT 1 FROM messages WHERE chat=:key)", names
            )

    def listing(self, search: str = "") -> list[Listed]:
        """Newest first. Each word of `search` must be in the title, a message or a reply."""
        words = _storable(search).casefold().split()[:20]
        found = "(instr(folded(title), ?) OR EXISTS (SELECT 1 FROM messages WHERE chat=key AND instr(searched, ?)))"
        matches = " AND ".join(["1", *[found] * len(words)])
        query = f"SELECT key, title, changed FROM chats WHERE {matches} ORDER BY changed DESC"
        with self._transaction() as database:
            return [Listed(*row) for row in database.execute(query, [word for word in words for _ in range(2)])]

    def last_of(self, tab: str) -> str | None:
        """The key of the chat that a browser tab last changed."""
        with self._transaction() as database:
            rows = database.execute("SELECT key FROM chats WHERE tab=? ORDER BY changed DESC LIMIT 1", [_storable(tab)])
            return next((key for (key,) in rows), None)

    def load(self, key: str) -> Conversation:
        with self._transaction() as database:
            chat = database.execute("SELECT seed, last FROM chats WHERE key=?", [key]).fetchone()
            rows = database.execute(
                "SELECT number, parent, content FROM messages WHERE chat=? ORDER BY number", [key]
            ).fetchall()
            stored = database.execute("SELECT digest, width, height, thumbnail, data FROM pictures WHERE chat=?", [key])
            pictures = {digest: rest for digest, *rest in stored}
        if chat is None:
            raise InputError("That chat has been deleted. Choose another.")
        try:
            nodes = _read_messages(rows, pictures)
        except (ValueError, KeyError) as error:
            raise EngineError(f"That chat is damaged in {self._path}, and cannot be opened. The others can.") from error
        conversation = Conversation(key, chat[0], nodes)
        for node in nodes:
            if node.parent:
                node.parent.last_visited_child = node
        if last := conversation.find(chat[1]) or next(reversed(conversation.turns), None):
            last.last_visited_child = None
            conversation.visit(last)
        return conversation

    def rename(self, key: str, title: str) -> None:
        if not title.strip():
            raise InputError("The name is empty. Type one.")
        with self._transaction() as database:
            database.execute("UPDATE chats SET title=? WHERE key=?", [_as_title(title), key])

    def delete(self, key: str) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM chats WHERE key=?", [key])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                database = self._connection = self._connection or self._connect()
                with database:
                    yield database
            except (sqlite3.Error, OSError) as error:
                raise EngineError(
                    f"The saved chats in {self._path} cannot be used: {error}. Check the disk, or move that file away."
                ) from error

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, check_same_thread=False)
        version = stored_format(database)
        if version > FORMAT:
            database.close()
            raise EngineError(f"The saved chats in {self._path} are from a newer ONNX Playground. Update this one.")
        database.create_function("folded", 1, str.casefold, deterministic=True)
        database.executescript("PRAGMA journal_mode=WAL; PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON;")
        if version < FORMAT:
            bring_up_to_date(database, self._path)
        return database


def _write_message(database: sqlite3.Connection, key: str, node: Node) -> None:
    message = node.message
    content = json.dumps(MessageRecord.of(message, node.reply if isinstance(node, Turn) else None).model_dump())
    row = (key, node.number, node.parent and node.parent.number, _storable(message.text).casefold(), content)
    database.execute("INSERT OR REPLACE INTO messages VALUES (?,?,?,?,?)", row)
    if isinstance(node, Given):
        for picture in message.pictures:
            stored = (key, picture.digest, *picture.size, node.thumbnails[picture.digest], picture.data)
            database.execute("INSERT OR IGNORE INTO pictures VALUES (?,?,?,?,?,?)", stored)


def _read_messages(rows: Sequence[tuple[int, int, str]], stored: Mapping[str, Sequence[Any]]) -> list[Node]:
    pictures = {
        digest: Picture("", digest, (width, height), data) for digest, (width, height, _, data) in stored.items()
    }
    records = {number: MessageRecord.model_validate(json.loads(content)) for number, _, content in rows}
    given, nodes = dict[int, Given](), dict[int, Node]()
    for number, record in records.items():
        if record.reply is None:
            message = record.restore(pictures)
            thumbnails = {picture.digest: stored[picture.digest][2] for picture in message.pictures}
            given[number] = Given(number, None, message, thumbnails)
    for number, parent, _ in rows:
        reply = records[number].reply
        nodes[number] = (
            Turn(number, given[parent], reply.restore(records[number].restore(pictures).text))
            if reply
            else given[number]
        )
    for number, parent, _ in rows:
        if number in given:
            given[number].parent = nodes.get(parent)
    return list(nodes.values())


def _as_title(text: str) -> str:
    return " ".join(_storable(text).split())[:_TITLE_LENGTH]


def _storable(text: str) -> str:
    """Without the lone surrogates that SQLite refuses."""
    return text.encode(errors="replace").decode()
