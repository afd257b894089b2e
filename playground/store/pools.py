"""Deletes an experiment's pools of examples with it, unless something else in the data folder names them."""

import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from engine.core.storage import home
from engine.evaluation.example_pool import pools_folder
from playground.store.schema import CHATS_FILE

_USERS = ("experiments/*/*", "presets/*", "tabs/*.json", "trained/*/preset.yaml")


def pools_named_in(files: Iterable[Path]) -> set[Path]:
    return _pools_in(_contents(files))


def delete_unused_pools(released: Collection[Path]) -> None:
    """Deletes the pools of something that has just been deleted, unless something else names them."""
    with suppress(OSError, sqlite3.Error):  # A pool stays if any file that may name it cannot be read.
        used = pools_named_in(file for pattern in _USERS for file in home().glob(pattern) if file.is_file())
        for pool in set(released) - used - _pools_in(_chat_messages()):
            pool.unlink()


def _pools_in(texts: Iterable[bytes]) -> set[Path]:
    """A name's digest is looked for, since files spell the rest of it in different ways."""
    pools, named = list(pools_folder().glob("*.pool")), set[bytes]()
    for text in texts if pools else ():
        named.update(re.findall(rb"([0-9a-f]{12})\.pool", text))
    return {pool for pool in pools if pool.stem[-12:].encode() in named}


def _contents(files: Iterable[Path]) -> Iterator[bytes]:
    for file in files:
        with suppress(FileNotFoundError, IsADirectoryError):
            yield file.read_bytes()


def _chat_messages() -> Iterator[bytes]:
    """Only SQLite may open the chat store: on POSIX, closing a file drops all of this process's locks on it."""
    if (path := home() / CHATS_FILE).exists():
        with closing(sqlite3.connect(path)) as database:
            query = "SELECT CAST(content AS BLOB) FROM messages WHERE instr(content, '.pool')"
            yield from (content for (content,) in database.execute(query))
