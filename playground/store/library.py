"""The SQLite store of chats. Each change is one transaction, so a kill leaves it whole."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from engine import EngineError, InputError
from engine.core.chat.messages import Message
from engine.core.chat.pictures import Picture
from playground.store.conversation import Conversation, Node, Turn, UserMessage
from playground.store.records import MessageRecord
from playground.store.schema import FORMAT, bring_up_to_date, stored_format

_TITLE_LENGTH = 80
# A damaged row may hold anything.
_TITLE = "coalesce(nullif(CAST(title AS TEXT), ''), 'Chat')"
_CHANGED = "min(max(coalesce(CAST(changed AS REAL), 0), 86400), 1e10)"


class DamagedChatError(EngineError):
    """One chat cannot be read, and the rest of the store can."""


class ChatSummary(NamedTuple):
    key: str
    title: str
    changed: float


class ChatStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._data_version: int | None = None

    def save(
        self, conversation: Conversation, changed: Sequence[Node], removed: Sequence[Node] = (), title: str = ""
    ) -> None:
        """With whatever the changed messages follow, if the store lacks it. `title` is for a chat that is new here."""
        last = conversation.last and conversation.last.number
        chat = {"key": conversation.key, "seed": conversation.seed, "last": last, "now": time.time()}
        with self._transaction() as database:
            update = "UPDATE chats SET seed=:seed, last=:last, changed=:now WHERE key=:key"
            if not database.execute(update, chat).rowcount:
                changed = conversation.nodes
                insert = "INSERT INTO chats VALUES (:key, :title, :seed, :last, :now, '')"
                database.execute(insert, chat | {"title": as_title(title)})
            for node in changed:
                _write_message(database, conversation.key, node)
                while (parent := node.parent) and not _is_stored(database, conversation.key, parent):
                    _write_message(database, conversation.key, node := parent)
            # Another app may have gone on from it.
            childless = "NOT EXISTS (SELECT 1 FROM messages WHERE chat=:key AND parent=:number)"
            for node in removed:
                delete = f"DELETE FROM messages WHERE chat=:key AND number=:number AND {childless}"
                database.execute(delete, chat | {"number": node.number})
            if removed:
                unused = "NOT EXISTS (SELECT 1 FROM messages WHERE chat=:key AND instr(content, digest))"
                database.execute(f"DELETE FROM pictures WHERE chat=:key AND {unused}", chat)
            empty = "NOT EXISTS (SELECT 1 FROM messages WHERE chat=:key)"
            database.execute(f"DELETE FROM chats WHERE key=:key AND {empty}", chat)

    def listing(self, search: str = "") -> list[ChatSummary]:
        """Newest first. Each word of `search` must be in the title, a message or a reply."""
        words = _storable(search).casefold().split()[:20]
        found = f"(instr(folded({_TITLE}), ?) OR EXISTS (SELECT 1 FROM messages WHERE chat=key AND instr(searched, ?)))"
        matches = " AND ".join(["1", *[found] * len(words)])
        query = f"SELECT key, {_TITLE}, {_CHANGED} FROM chats WHERE {matches} ORDER BY changed DESC"
        with self._transaction() as database:
            return [ChatSummary(*row) for row in database.execute(query, [word for word in words for _ in range(2)])]

    def title(self, key: str) -> str:
        """Empty for a chat that is not here."""
        with self._transaction() as database:
            return next((title for (title,) in database.execute(f"SELECT {_TITLE} FROM chats WHERE key=?", [key])), "")

    def was_written_elsewhere(self) -> bool:
        """Since this was last asked."""
        with self._transaction() as database:
            before, self._data_version = self._data_version, database.execute("PRAGMA data_version").fetchone()[0]
        return before not in (None, self._data_version)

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
            conversation = Conversation(key, int(chat[0]), _read_messages(rows, pictures))
            conversation.visit(conversation.find(chat[1]) or conversation.turns[-1])
        except (ValueError, LookupError, TypeError) as error:
            raise DamagedChatError(
                f"That chat is damaged in {self._path}, and cannot be opened. The others can."
            ) from error
        return conversation

    def rename(self, key: str, title: str) -> None:
        if not title.strip():
            raise InputError("The name is empty. Type one.")
        with self._transaction() as database:
            database.execute("UPDATE chats SET title=? WHERE key=?", [as_title(title), key])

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
        database.text_factory = lambda data: data.decode(errors="replace")
        database.create_function("folded", 1, str.casefold, deterministic=True)
        database.executescript("PRAGMA journal_mode=WAL; PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON;")
        if version < FORMAT:
            bring_up_to_date(database, self._path)
        return database


def _is_stored(database: sqlite3.Connection, key: str, node: Node) -> bool:
    return bool(database.execute("SELECT 1 FROM messages WHERE chat=? AND number=?", [key, node.number]).fetchone())


def _write_message(database: sqlite3.Connection, key: str, node: Node) -> None:
    # A reply is kept as it was written, with its markers, since its tokens spell that text.
    message = Message.of("assistant", node.reply.text) if isinstance(node, Turn) else node.message
    content = json.dumps(MessageRecord.of(message, node.reply if isinstance(node, Turn) else None).model_dump())
    row = (key, node.number, node.parent and node.parent.number, _storable(message.content).casefold(), content)
    database.execute("INSERT OR REPLACE INTO messages VALUES (?,?,?,?,?)", row)
    if isinstance(node, UserMessage):
        for picture in message.pictures:
            stored = (key, picture.digest, *picture.size, node.thumbnails[picture.digest], picture.data)
            database.execute("INSERT OR IGNORE INTO pictures VALUES (?,?,?,?,?,?)", stored)


def _read_messages(rows: Sequence[tuple[int, int, str]], stored: Mapping[str, Sequence[Any]]) -> list[Node]:
    pictures = {
        digest: Picture("", digest, (width, height), data) for digest, (width, height, _, data) in stored.items()
    }
    records = {number: MessageRecord.model_validate(json.loads(content)) for number, _, content in rows}
    given, nodes = dict[int, UserMessage](), dict[int, Node]()
    for number, record in records.items():
        if record.reply is None:
            message = record.restore(pictures)
            thumbnails = {picture.digest: stored[picture.digest][2] for picture in message.pictures}
            given[number] = UserMessage(number, None, message, thumbnails)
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
    TopologicalSorter({node: [node.parent] for node in nodes.values()}).prepare()  # Raises on a cycle.
    return list(nodes.values())


def as_title(text: str) -> str:
    return " ".join(_storable(text).split())[:_TITLE_LENGTH]


def _storable(text: str) -> str:
    """Without the lone surrogates that SQLite refuses."""
    return text.encode(errors="replace").decode()
