"""What keeps a pool of examples when its experiment is deleted."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from engine.evaluation.example_pool import pools_folder
from playground.store.chat_store import ChatStore
from playground.store.pools import delete_unused_pools

WRITE = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"


@pytest.fixture
def pools(home):
    pools_folder().mkdir(parents=True)
    paths = [pools_folder() / f"fruit-{digit * 12}.pool" for digit in "01"]
    for path in paths:
        path.touch()
    return paths


@pytest.fixture
def chats(home):
    ChatStore(path := home / "chats.sqlite3").listing()
    with closing(sqlite3.connect(path)) as database:
        yield database


def test_a_pool_that_a_chat_names_stays(pools, chats):
    with chats:
        chats.execute("INSERT INTO messages VALUES ('a', 1, NULL, '', ?)", [f'{{"example_pool": "{pools[0].name}"}}'])
    delete_unused_pools(pools)
    assert [pool.exists() for pool in pools] == [True, False]


def test_every_pool_stays_if_the_chats_cannot_be_read(pools, home):
    (home / "chats.sqlite3").write_text("This is no database. " * 10)
    delete_unused_pools(pools)
    assert [pool.exists() for pool in pools] == [True, True]


def test_a_write_to_the_chats_keeps_its_lock_while_pools_are_deleted(pools, chats, home):
    chats.execute("BEGIN IMMEDIATE")
    delete_unused_pools(pools)
    other_app = subprocess.run([sys.executable, "-c", WRITE, home / "chats.sqlite3"], capture_output=True, check=False)
    assert b"database is locked" in other_app.stderr
