"""The SQLite store of chats. Each change is one transaction, so killing the app cannot corrupt the store.

There is no write-ahead log, so between changes the file is whole by itself, and no other file has deleted text.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from engine import EngineError, InputError
from engine.core.chat.messages import Message
from engine.core.chat.pictures import Picture
from playground.store.conversation import Conversation, Node, Turn, UserMessage
from playground.store.migrations import backups_of, migrate_chats
from playground.store.records import MessageRecord
from playground.store.schema import CHATS_FORMAT, stored_format

# Each prompt that was run on the Config tab is stored as a chat whose key begins with this, and is listed apart.
BENCH_PREFIX = "bench-"
_MAX_TITLE_LENGTH = 80
_DELETED = "That chat has been deleted. Choose another."
_SETTINGS = "PRAGMA journal_mode=DELETE; PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON;"
# These expressions give a usable title and time even for a damaged row.
_TITLE_SQL = "coalesce(nullif(CAST(title AS TEXT), ''), 'Chat')"
_CHANGED_SQL = "min(max(coalesce(CAST(changed AS REAL), 0), 86400), 1e10)"


class DamagedChatError(EngineError):
    """One saved chat is damaged and cannot be read. The other chats in the database are not affected."""


class ChatDeletedError(InputError):
    """Another app has deleted the chat, and this app has added no message to it since."""


class ChatSummary(NamedTuple):
    key: str
    title: str
    changed: float  # The Unix time of the last save.


class ChatStore:
    """Reads and writes the chats in one SQLite file, which is opened, and migrated if necessary, on first use."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._data_version: int | None = None
        self._damage: sqlite3.DatabaseError | None = None

    def save(
        self, conversation: Conversation, changed: Sequence[Node], removed: Sequence[Node] = (), title: str = ""
    ) -> None:
        """Saves the `changed` messages and unsaved ancestors, and deletes `removed`. `title` names a new chat."""
        written: dict[Node, int] = {}
        with self._transaction() as database:
            database.execute("BEGIN IMMEDIATE")
            # A reply that another app has continued meanwhile stays, and ours becomes a further version of it.
            for node in changed:
                if _stored_hash(database, conversation.key, node) not in (None, node.stored_hash):
                    node.number = conversation.free_number()
            last = conversation.last and conversation.last.number
            chat = {"key": conversation.key, "seed": conversation.seed, "last": last, "now": time.time()}
            # Looking at another version does not move a chat up the list.
            when = ", changed=:now" if changed or removed else ""
            update = f"UPDATE chats SET seed=:seed, last=:last{when} WHERE key=:key"
            if not database.execute(update, chat).rowcount:
                if conversation.nodes and all(node.stored_hash is not None for node in conversation.nodes):
                    raise ChatDeletedError(_DELETED)
                changed = conversation.nodes
                insert = "INSERT INTO chats VALUES (:key, :title, :seed, :last, :now, '')"
                database.execute(insert, chat | {"title": as_title(title)})
            for node in changed:
                written[node] = _write_message(database, conversation.key, node)
                while node.parent and _stored_hash(database, conversation.key, node.parent) is None:
                    node = node.parent
                    written[node] = _write_message(database, conversation.key, node)
            # Another running app may have continued a removed message, or the chat from it. It must then stay.
            childless = "NOT EXISTS (SELECT 1 FROM messages WHERE chat=:key AND parent=:number)"
            for node in removed:
                if _stored_hash(database, conversation.key, node) == node.stored_hash:
                    delete = f"DELETE FROM messages WHERE chat=:key AND number=:number AND {childless}"
                    database.execute(delete, chat | {"number": node.number})
            if removed:
                unused = "NOT EXISTS (SELECT 1 FROM messages WHERE chat=:key AND instr(content, digest))"
                database.execute(f"DELETE FROM pictures WHERE chat=:key AND {unused}", chat)
            empty = "NOT EXISTS (SELECT 1 FROM messages WHERE chat=:key)"
            database.execute(f"DELETE FROM chats WHERE key=:key AND {empty}", chat)
        for node, stored_hash in written.items():
            node.stored_hash = stored_hash

    def listing(self, search: str = "", limit: int | None = None, *, of_bench: bool = False) -> list[ChatSummary]:
        """Returns up to `limit` chats with each word of `search` in their title or messages, last changed first."""
        words = _storable(search).casefold().split()[:20]
        # One pass over the index for each word is quicker than a look-up for each chat.
        in_messages = "key IN (SELECT chat FROM messages INDEXED BY search WHERE instr(searched, ?))"
        matches = " AND ".join(f"({in_messages} OR instr(folded({_TITLE_SQL}), ?))" for _ in words) or "1"
        matches += f" AND key {'' if of_bench else 'NOT '}LIKE '{BENCH_PREFIX}%'"
        query = f"SELECT key, {_TITLE_SQL}, {_CHANGED_SQL} FROM chats WHERE {matches} ORDER BY changed DESC LIMIT ?"
        values = [*(word for word in words for _ in range(2)), -1 if limit is None else limit]
        with self._transaction() as database:
            return [ChatSummary(*row) for row in database.execute(query, values)]

    def title(self, key: str) -> str:
        with self._transaction() as database:
            row = database.execute(f"SELECT {_TITLE_SQL} FROM chats WHERE key=?", [key]).fetchone()
        return row[0] if row else ""

    def was_changed_externally(self) -> bool:
        """Returns whether another connection has written to the store since the last call of this method."""
        with self._transaction() as database:
            before, self._data_version = self._data_version, database.execute("PRAGMA data_version").fetchone()[0]
        return before not in (None, self._data_version)

    def load(self, key: str) -> Conversation:
        with self._transaction() as database:
            chat = database.execute("SELECT seed, last FROM chats WHERE key=?", [key]).fetchone()
            query = "SELECT number, parent, content FROM messages WHERE chat=? ORDER BY number"
            rows = database.execute(query, [key]).fetchall()
            stored = database.execute("SELECT digest, width, height, thumbnail, data FROM pictures WHERE chat=?", [key])
            pictures = {digest: rest for digest, *rest in stored}
        if chat is None:
            raise ChatDeletedError(_DELETED)
        try:
            conversation = Conversation(key, int(chat[0]), _read_messages(rows, pictures))
            conversation.visit(conversation.find(chat[1]) or conversation.turns[-1])
        except (ValueError, LookupError, TypeError) as error:
            problem = f"That chat is damaged and cannot be opened. The other chats in {self._path} are not affected."
            raise DamagedChatError(problem) from error
        return conversation

    def rename(self, key: str, title: str) -> None:
        if not title.strip():
            raise InputError("The chat's name is empty. Type a name.")
        with self._transaction() as database:
            database.execute("UPDATE chats SET title=? WHERE key=?", [as_title(title), key])

    def delete(self, key: str) -> None:
        """Deletes a chat and overwrites its bytes, also in the copies of the store that migrations have made."""
        with self._transaction() as database:
            for backup in backups_of(self._path):
                try:
                    with closing(sqlite3.connect(backup)) as copy:
                        copy.executescript(_SETTINGS)
                        with copy:
                            copy.execute("DELETE FROM chats WHERE key=?", [key])
                except sqlite3.Error as error:
                    problem = f"The chat cannot be deleted from the backup {backup}: {error}."
                    raise EngineError(f"{problem} Check the disk, or move that file away.") from error
            database.execute("DELETE FROM chats WHERE key=?", [key])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                database = self._connection = self._connection or self._connect()
                with database:
                    yield database
            except (sqlite3.Error, OSError) as error:
                if isinstance(error, OSError | sqlite3.OperationalError):
                    problem = f"Cannot read or change the saved chats in {self._path}: {error}."
                    raise EngineError(f"{problem} Check the disk's free space and permissions.") from error
                problem = f"The saved chats in {self._path} are damaged: {error}."
                raise EngineError(f"{problem} Restore a backup, or move that file away.") from error

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as on_failure:
            database = on_failure.enter_context(closing(sqlite3.connect(self._path, check_same_thread=False)))
            version = stored_format(database)
            if version > CHATS_FORMAT:
                raise EngineError(f"The saved chats in {self._path} are from a newer ONNX Playground. Update the app.")
            database.text_factory = lambda data: data.decode(errors="replace")
            database.create_function("folded", 1, str.casefold, deterministic=True)
            database.executescript(_SETTINGS)
            if version < CHATS_FORMAT:
                self._migrate(database, version)
            on_failure.pop_all()
        return database

    def _migrate(self, database: sqlite3.Connection, version: int) -> None:
        """Migrates the store. The page asks for it every second, so damage that was found once is not sought again."""
        if self._damage and version:
            raise self._damage.with_traceback(None)
        try:
            migrate_chats(database, self._path)
        except sqlite3.DatabaseError as error:
            self._damage = None if isinstance(error, sqlite3.OperationalError) else error
            raise


def _stored_hash(database: sqlite3.Connection, key: str, node: Node) -> int | None:
    """Returns the hash of a message's row as it is now, or None if it has no row."""
    row = database.execute("SELECT content FROM messages WHERE chat=? AND number=?", [key, node.number]).fetchone()
    return hash(row[0]) if row else None


def _write_message(database: sqlite3.Connection, key: str, node: Node) -> int:
    """Writes a message's row and its pictures, and returns the row's hash."""
    reply = node.reply if isinstance(node, Turn) else None
    # A reply is stored as generated, with its thought and tool call markers, so that the text matches its tokens.
    message = Message.of("assistant", reply.text) if reply else node.message
    is_framed = isinstance(node, UserMessage) and node.is_framed
    content = json.dumps(MessageRecord.of(message, reply, is_framed).model_dump())
    row = (key, node.number, node.parent and node.parent.number, _storable(message.content).casefold(), content)
    database.execute("INSERT OR REPLACE INTO messages VALUES (?,?,?,?,?)", row)
    if isinstance(node, UserMessage):
        for picture in message.pictures:
            stored = (key, picture.digest, *picture.size, node.thumbnails[picture.digest], picture.data)
            database.execute("INSERT OR IGNORE INTO pictures VALUES (?,?,?,?,?,?)", stored)
    return hash(content)


def _read_messages(rows: Sequence[tuple[int, int, str]], stored: Mapping[str, Sequence[Any]]) -> list[Node]:
    pictures = {key: Picture("", key, (width, height), data) for key, (width, height, _, data) in stored.items()}
    records = {number: MessageRecord.model_validate(json.loads(content)) for number, _, content in rows}
    user_messages: dict[int, UserMessage] = {}
    for number, record in records.items():
        if record.reply is None:
            message = record.restore(pictures)
            thumbnails = {picture.digest: stored[picture.digest][2] for picture in message.pictures}
            user_messages[number] = UserMessage(number, None, message, thumbnails, record.is_framed)
    nodes: dict[int, Node] = dict(user_messages)
    for number, parent, _ in rows:
        if reply := records[number].reply:
            nodes[number] = Turn(number, user_messages[parent], reply.restore(records[number].restore(pictures).text))
    for number, parent, content in rows:
        nodes[number].stored_hash = hash(content)
        if number in user_messages:
            user_messages[number].parent = nodes.get(parent)
    TopologicalSorter({node: [node.parent] for node in nodes.values()}).prepare()  # Raises on a cycle.
    return [nodes[number] for number in records]


def as_title(text: str) -> str:
    return " ".join(_storable(text).split())[:_MAX_TITLE_LENGTH]


def _storable(text: str) -> str:
    """Returns `text` with lone surrogates replaced, since SQLite refuses them."""
    return text.encode(errors="replace").decode()
