"""The list of chats and its search stay quick with many chats, and every chat can still be reached."""

import re
import sqlite3
import time
from contextlib import closing
from uuid import uuid4

import pytest

from engine.core.requests.internal_events import TokenScore
from engine.core.requests.reply import Reply
from playground.store.chat_store import ChatStore
from playground.store.chats import Chats
from playground.store.conversation import Conversation, UserMessage
from tests.playground.experiments.test_large_experiments import calls_in
from tests.support.tab import Visit


def store_of(path, count):
    """Returns a store with copies of a chat of three turns. They are called "Chat 0", the newest, "Chat 1", ..."""
    store, chat = ChatStore(path), Conversation()
    for _ in range(3):
        reply = Reply(0, "Herons wade. " * 20, running=False)
        reply.scores = {position: TokenScore(position, 1, -0.5, ((1, -0.5), (2, -1.5))) for position in range(20)}
        chat.visit(chat.add(chat.last, UserMessage.from_text("Tell me more"), reply))
    store.save(chat, chat.nodes, title="Chat 0")
    with closing(sqlite3.connect(path)) as database, database:
        for number in range(1, count):
            copy = {"key": uuid4().hex, "title": f"Chat {number}", "changed": time.time() - 60 * number, "of": chat.key}
            chats = "SELECT :key, :title, seed, last, :changed, tab FROM chats WHERE key=:of"
            messages = "SELECT :key, number, parent, searched, content FROM messages WHERE chat=:of"
            database.execute(f"INSERT INTO chats {chats}", copy)
            database.execute(f"INSERT INTO messages {messages}", copy)
    return store


def titles(visit):
    return list(map(int, re.findall(r'title="Chat (\d+)"', visit.html("chat-list"))))


@pytest.mark.parametrize("search", ["", "herons", "absent", "wade chat absent"])
def test_the_databases_work_grows_only_in_proportion(tmp_path, search):
    def steps(count):
        store, ticks = store_of(tmp_path / str(count), count), []
        store._connection.set_progress_handler(lambda: ticks.append(1), 10)
        assert len(store.listing(search, 100)) == (0 if "absent" in search else 100)
        return len(ticks)

    assert steps(1000) < 10.5 * steps(100)


def test_a_search_reads_the_index_and_not_the_rows_with_token_scores(tmp_path):
    store, statements = store_of(tmp_path / "chats", 2), []
    store._connection.set_trace_callback(statements.append)
    store.listing("herons wade")
    plan = [step for *_, step in store._connection.execute(f"EXPLAIN QUERY PLAN {statements[0]}") if "messages" in step]
    assert ["COVERING INDEX search" in step for step in plan] == [True, True]


def test_the_frame_after_a_save_takes_no_more_calls_with_more_chats(backend, sessions, tmp_path):
    def calls(count):
        backend.chats = Chats(store_of(tmp_path / str(count), count), backend.saver)
        visit = Visit(sessions, uuid4().hex).look()
        oldest = backend.chats.open(backend.chats.listing()[-1].key)
        oldest.save(oldest.conversation.last)
        work = calls_in(visit.look)
        assert titles(visit) == [count - 1, *range(99)]
        return work

    assert calls(1500) < 1.2 * calls(150)


@pytest.mark.parametrize("search", ["", "herons"])
def test_every_chat_can_be_reached(backend, sessions, tmp_path, search):
    backend.chats = Chats(store_of(tmp_path / "chats", 400), backend.saver)
    visit, lengths = Visit(sessions, uuid4().hex).type("chat-search", search), []
    while more := re.search(r'"more-chats" data-subject="(\w+)"', visit.html("chat-list")):
        lengths.append(len(titles(visit)))
        assert visit.press("more-chats", more[1]).effects[-1] == ("focus", f"#chat-{more[1]}")
        assert f'id="chat-{more[1]}"' in visit.html("chat-list")
    assert (lengths, titles(visit)) == ([100, 200], list(range(400)))
    assert (titles(visit.type("chat-search", "399")), len(titles(visit.type("chat-search", "wade")))) == ([399], 100)
