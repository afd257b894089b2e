"""The tables of the SQLite chat store. A change to them needs a new `CHATS_FORMAT` and a step in migrations.py."""

import sqlite3

CHATS_FILE = "chats.sqlite3"
CHATS_FORMAT = 3
CHATS_TABLE = """CREATE TABLE chats (
    key TEXT PRIMARY KEY, title TEXT, seed INTEGER, last INTEGER, changed REAL, tab TEXT
)"""
MESSAGES_TABLE = """CREATE TABLE messages (
    chat TEXT REFERENCES chats ON DELETE CASCADE, number INTEGER, parent INTEGER, searched TEXT, content TEXT,
    PRIMARY KEY (chat, number)
)"""
PICTURES_TABLE = """CREATE TABLE pictures (
    chat TEXT REFERENCES chats ON DELETE CASCADE, digest TEXT, width INTEGER, height INTEGER, thumbnail TEXT,
    data BLOB, PRIMARY KEY (chat, digest)
)"""
# A search reads only this index, and not the far larger rows with their token probabilities.
SEARCH_INDEX = "CREATE INDEX search ON messages (chat, searched)"


def stored_format(database: sqlite3.Connection) -> int:
    """Returns the format version of a chat store, or 0 for a new, empty database."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])
