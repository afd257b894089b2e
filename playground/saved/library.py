"""The SQLite store of chats. Each change is one transaction, so a kill leaves it whole."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from engine import EngineError, InputError
from engine.core.pictures import Picture
from playground.saved.replies import reply_from_json, reply_to_json
from playground.state.attachments import Attachment
from playground.state.conversation import Conversation, Turn

FORMAT = 1
_TITLE_LENGTH = 80
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS chats (
        key TEXT PRIMARY KEY, title TEXT, seed INTEGER, last INTEGER, changed REAL, tab TEXT
    );
    CREATE TABLE IF NOT EXISTS turns (
        chat TEXT REFERENCES chats ON DELETE CASCADE, number INTEGER, parent INTEGER, searched TEXT, content TEXT,
        PRIMARY KEY (chat, number)
    );
    CREATE TABLE IF NOT EXISTS pictures (
        chat TEXT REFERENCES chats ON DELETE CASCADE, digest TEXT, width INTEGER, height INTEGER, thumbnail TEXT,
        data BLOB, PRIMARY KEY (chat, digest)
    );
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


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
        """The chat's own row and one turn, or all its turns if the chat is not in the store."""
        key, last = conversation.key, conversation.last and conversation.last.number
        with self._transaction() as database:
            row = (conversation.seed, last, time.time(), tab, key)
            turns = [turn]
            if not database.execute("UPDATE chats SET seed=?, last=?, changed=?, tab=? WHERE key=?", row).rowcount:
                turns = list(conversation.turns)
                title = next((turn.text for turn in turns if turn.text.strip()), "A picture")
                database.execute(
                    "INSERT INTO chats (seed, last, changed, tab, key, title) VALUES (?,?,?,?,?,?)",
                    (*row, _as_title(title)),
                )
            for each in turns:
                _write_turn(database, key, each)

    def remove_turn(self, conversation: Conversation, turn: Turn) -> None:
        key, last = conversation.key, conversation.last and conversation.last.number
        with self._transaction() as database:
            # Another tab may have gone on from it.
            childless = "NOT EXISTS (SELECT 1 FROM turns WHERE chat=:key AND parent=:number)"
            names = {"key": key, "number": turn.number, "last": last}
            database.execute(f"DELETE FROM turns WHERE chat=:key AND number=:number AND {childless}", names)
            database.execute("UPDATE chats SET last=:last WHERE key=:key", names)
            unused = "NOT EXISTS (SELECT 1 FROM turns WHERE chat=:key AND instr(content, digest))"
            database.execute(f"DELETE FROM pictures WHERE chat=:key AND {unused}", names)
            database.execute(
                "DELETE FROM chats WHERE key=:key AND NOT EXISTS (SELECT 1 FROM turns WHERE chat=:key)", names
            )

    def listing(self, search: str = "") -> list[Listed]:
        """Newest first. Each word of `search` must be in the title, a message or a reply."""
        words = _storable(search).casefold().split()[:20]
        found = "(instr(folded(title), ?) OR EXISTS (SELECT 1 FROM turns WHERE chat=key AND instr(searched, ?)))"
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
                "SELECT number, parent, content FROM turns WHERE chat=? ORDER BY number", [key]
            ).fetchall()
            stored = database.execute("SELECT digest, width, height, thumbnail, data FROM pictures WHERE chat=?", [key])
            pictures = {digest: rest for digest, *rest in stored}
        if chat is None:
            raise InputError("That chat has been deleted. Choose another.")
        turns: dict[int, Turn] = {}
        for number, parent, text in rows:
            content, attachments = json.loads(text), []
            for name, digest in content["pictures"]:
                width, height, thumbnail, data = pictures[digest]
                attachments.append(Attachment(Picture(name, digest, (width, height), data), thumbnail))
            turn = turns[number] = Turn(
                number, turns.get(parent), content["text"], tuple(attachments), reply_from_json(content["reply"])
            )
            if turn.parent:
                turn.parent.last_visited_child = turn
        conversation = Conversation(key, chat[0], list(turns.values()))
        if last := turns.get(chat[1]) or next(reversed(turns.values()), None):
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
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            database.close()
            raise EngineError(f"The saved chats in {self._path} are from a newer ONNX Playground. Update this one.")
        database.create_function("folded", 1, str.casefold, deterministic=True)
        database.executescript("PRAGMA journal_mode=WAL; PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON;")
        if version == 0:
            database.executescript(_SCHEMA)
        return database


def _write_turn(database: sqlite3.Connection, key: str, turn: Turn) -> None:
    pictures = [(item.picture.name, item.picture.digest) for item in turn.attachments]
    content = json.dumps({"text": turn.text, "pictures": pictures, "reply": reply_to_json(turn.reply)})
    searched = _storable(f"{turn.text}\n{turn.reply.text}").casefold()
    row = (key, turn.number, turn.parent and turn.parent.number, searched, content)
    database.execute("INSERT OR REPLACE INTO turns VALUES (?,?,?,?,?)", row)
    for item in turn.attachments:
        stored = (key, item.picture.digest, *item.picture.size, item.thumbnail, item.picture.data)
        database.execute("INSERT OR IGNORE INTO pictures VALUES (?,?,?,?,?,?)", stored)


def _as_title(text: str) -> str:
    return " ".join(_storable(text).split())[:_TITLE_LENGTH]


def _storable(text: str) -> str:
    """Without the lone surrogates that SQLite refuses."""
    return text.encode(errors="replace").decode()
