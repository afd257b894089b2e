"""The Chat tab through its stream, where a chat meets a second tab, a full disk or a restart."""

import json
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from engine import Model
from engine.bench import logit_cache
from engine.core.requests.reply import Reply
from playground.chat import transcript
from playground.chat.downloads import replay_file
from playground.store import saver
from playground.store.chat_store import ChatStore
from playground.store.conversation import Conversation, UserMessage
from playground.web import session as session_module
from playground.web.session import Sessions
from tests.support.running import FIXTURES, load, reply, wait_until
from tests.support.scripted import scripted_model
from tests.support.tab import Visit, restarted


@pytest.fixture
def visit(visit_with, tmp_path):
    folder = scripted_model(tmp_path / "model", "one two three ", loops=True, slowness=3, context=10**6)
    return visit_with(folder).type("option-max_new_tokens", "7")


@pytest.fixture
def restart(sessions):
    apps = [sessions]

    def restart():
        apps.append(restarted(apps[-1]))
        return apps[-1]

    return restart


def ask(visit, *texts):
    return [visit.send(text).settled() for text in texts][-1]


def shown(visit):
    return [(turn.text, turn.reply.text) for turn in visit.chat.conversation.path()]


def stored(home):
    library = ChatStore(home / "chats.sqlite3")
    return [[(turn.text, turn.reply.text) for turn in library.load(chat.key).path()] for chat in library.listing()]


def beside(visit):
    """A second tab on the same chat."""
    other = Visit(visit.session.sessions, "other").type("option-max_new_tokens", "7")
    return other.press("open-chat", visit.chat.chat.key)


@contextmanager
def refusing_writes(library):
    """SQLite itself refuses, as it does on a full disk."""
    with library._transaction() as database:
        database.execute("PRAGMA query_only = ON")
    try:
        yield
    finally:
        with library._transaction() as database:
            database.execute("PRAGMA query_only = OFF")


def test_a_failed_save_is_shown_in_every_tab_until_it_has_been_made_good(visit, backend, home, monkeypatch):
    monkeypatch.setattr(saver, "RETRY_SECONDS", 0.05)
    ask(visit, "one")
    with refusing_writes(backend.chats.store):
        ask(visit, "two", "three")
        visit.press("new-chat")
        for tab in (visit, Visit(visit.session.sessions, "other")):
            assert "Not saved yet, and lost if the app ends now: the chat “one”." in tab.text("unsaved")
            assert "not saved" in tab.text("chat-list")
        assert len(stored(home)[0]) == 1
    wait_until(lambda: not visit.text("unsaved"))
    assert [text for text, _ in stored(home)[0]] == ["one", "two", "three"]


def test_undo_in_one_tab_and_send_in_another_loses_no_turn(visit, home):
    last, other = ask(visit, "one", "two"), beside(visit)
    visit.press("undo", last.number)
    ask(other, "three")
    assert stored(home) == [shown(visit)] == [[("one", "one two"), ("three", "one two")]]
    assert (visit.shows("draft"), visit.text("transcript")) == ("two", other.text("transcript"))
    assert "no longer in this chat" in other.press("undo", last.number).text("composer")


def test_looking_never_writes_and_tabs_on_one_chat_agree(visit, backend, home):
    first, other = ask(visit, "one"), beside(visit)
    visit.press("continue", first.number).settled()
    second = other.press("retry", first.number).settled()
    other.press("previous", second.number)
    with closing(sqlite3.connect(home / "chats.sqlite3")) as database:
        before = database.execute("PRAGMA data_version").fetchone()
        other.press("tune", first.number).type("chat-search", "on").look()
        assert database.execute("PRAGMA data_version").fetchone() == before
    key = visit.chat.chat.key
    assert shown(visit) == shown(other) == [("one", "one two three ")]
    assert backend.chats.store.load(key).find(first.number).reply.text == "one two three "

    other.press("rename-chat", key).type(f"rename-{key}", "Counting").press("save-name", key)
    assert "Counting" in visit.text("chat-list")
    visit.press("edit-message", first.number).type(f"edit-message-{first.number}", "half an edit")
    other.press("delete-chat", key)
    assert (shown(visit), visit.shows("draft"), stored(home)) == ([], "half an edit", [])
    assert "deleted in another browser tab" in visit.text("toast")


def test_two_apps_on_one_store_agree(visit, restart, home):
    ask(visit, "one")
    other = Visit(restart(), "other").type("option-max_new_tokens", "3").press("open-chat", visit.chat.chat.key)
    ask(other, "two")
    ask(visit.look(), "three")
    assert stored(home) == [shown(other.look())] == [[("one", "one two"), ("two", "one"), ("three", "one two")]]
    other.press("delete-chat", other.chat.chat.key)
    assert shown(visit.look()) == []


def test_undo_shows_the_version_before(visit):
    first = ask(visit, "one")
    last = ask(visit, "two")
    visit.press("undo", visit.press("retry", last.number).settled().number)
    assert (visit.chat.conversation.last, visit.shows("draft")) == (last, "")
    visit.press("edit-message", first.number).type(f"edit-message-{first.number}", "changed")
    visit.press("undo", visit.press("send-edit", first.number).settled().number)
    assert (visit.chat.conversation.path(), visit.shows("draft")) == ([first, last], "changed")


def test_text_that_comes_back_is_not_lost_to_what_is_being_typed(visit):
    visit.type("option-max_length", "20").draw()
    visit.type("draft", "", action="send", text="x" * 30).type("draft", "n").type("draft", "next")
    assert (visit.shows("draft"), "max_length is 20" in visit.text("composer")) == ("x" * 30 + "\nnext", True)
    assert visit.type("draft", "x\nnext").shows("draft") == "x\nnext"
    assert visit.type("option-max_length", "0").text("composer") == ""


def test_another_model_goes_on_in_a_version_of_its_own_that_names_both(visit, tmp_path):
    first = ask(visit, "Count")
    load(visit.session.backend.host, scripted_model(tmp_path / "other", "x", loops=True))
    second = visit.press("continue", first.number).settled()
    assert (first.reply.text, second.reply.text) == ("one two", "one twoxxxxxxx")
    assert "model wrote this reply up to “one two”, and other continued it" in visit.text("transcript")


def test_a_chat_that_is_opened_offers_its_own_system_prompt(visit):
    ask(visit.type("option-system_prompt", "A pirate"), "Ahoy")
    key = visit.chat.chat.key
    visit.press("new-chat").type("option-system_prompt", "A lawyer").press("open-chat", key)
    assert "last reply was made with the system prompt “A pirate”" in visit.text("composer")
    assert visit.press("restore-system-prompt").shows("option-system_prompt") == "A pirate"
    assert visit.press("undo-reset").shows("option-system_prompt") == "A lawyer"


def test_a_reply_is_edited_continued_and_given_its_start(visit_with, tiny_text, restart):
    visit = visit_with(tiny_text).type("option-max_new_tokens", "5").type("option-random_seed", "4")
    first = ask(visit, "Hi")
    visit.press("edit-reply", first.number).type(f"edit-reply-{first.number}", "Well then")
    edited = visit.press("save-reply", first.number).settled()
    assert ("written by you" in visit.text("transcript"), len(visit.chat.conversation.turns)) == (True, 2)
    visit.press("continue", edited.number).settled()
    prompt = [*edited.reply.prompt.ids.tolist(), *b"Well then"]
    expected = (*b"Well then", *reply(Model(tiny_text), prompt, "balanced", max_new_tokens=5, random_seed=4).token_ids)
    begun = visit.type("option-reply_start", "Well then").press("retry", first.number).settled()
    assert edited.reply.token_ids == begun.reply.token_ids == expected
    assert visit.bench.prediction(begun).outcome == "same"
    visit.session.save()
    restarted = Visit(restart())
    assert "begun by you" in restarted.text("transcript")
    # The edit is read in one step. The option's own text needs no record of that.
    assert [turn.reply.given_length for turn in restarted.chat.conversation.turns] == [0, len("Well then"), 0]
    assert json.loads(replay_file(edited))["given_length"] == len("Well then")


def test_a_reply_goes_on_in_a_chat_that_is_left_and_stops_when_its_tab_is_closed(visit, monkeypatch):
    monkeypatch.setattr(session_module, "CLOSED_AFTER_SECONDS", 0.05)
    visit.type("option-max_new_tokens", "900000").send("one")
    chat, watcher = visit.chat.chat, beside(visit)
    visit.press("new-chat")
    assert ("replying" in visit.text("chat-list"), "Chat: one" in visit.text("tasks")) == (True, True)
    visit.screen.close()
    time.sleep(0.3)
    assert chat.is_replying
    watcher.press("new-chat")
    Visit(visit.session.sessions, visit.session.id).screen.close()
    wait_until(lambda: not chat.is_replying)


def test_a_reply_that_a_crash_cut_short_says_so(visit, restart):
    visit.type("option-max_new_tokens", "900000").send("one")
    after = wait_until(lambda: "one two" in (text := Visit(restart()).text("transcript")) and text)
    assert ("interrupted" in after, "The app ended while" in after, "stopped" in after) == (True, True, False)
    visit.press("stop").settled()
    assert "stopped" in Visit(restart()).text("transcript")


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE messages SET content='{\"role' WHERE chat=:key",
        "UPDATE messages SET content=NULL WHERE chat=:key",
        "UPDATE messages SET content=CAST(x'ff00fe' AS TEXT) WHERE chat=:key",
        'UPDATE messages SET content=replace(content, \'"top_k": 40\', \'"top_k": "x"\') WHERE chat=:key',
        "UPDATE messages SET parent=number + 1 WHERE chat=:key AND parent IS NULL",
        "DELETE FROM messages WHERE chat=:key AND parent IS NULL",
        "UPDATE chats SET seed=NULL, title=NULL, changed='never' WHERE key=:key",
    ],
)
def test_a_damaged_chat_is_marked_and_the_rest_work(visit, restart, home, damage):
    ask(visit, "good")
    ask(visit.press("new-chat"), "bad")
    visit.session.save()
    key = visit.chat.chat.key
    with closing(sqlite3.connect(home / "chats.sqlite3")) as database, database:
        database.execute(damage, {"key": key})
    again = Visit(restart())
    assert ("damaged" in again.text("chat-list"), ask(again, "new").reply.text) == (True, "one two")
    assert "That chat is damaged" in again.press("open-chat", key).text("toast")
    again.press("delete-chat", key)
    assert [path[0][0] for path in stored(home)] == ["new", "good"]


def test_a_new_tab_goes_on_where_the_last_one_ended_and_a_copy_goes_its_own_way(visit, restart):
    first = ask(visit, "one")
    visit.press("retry", first.number).settled()
    visit.press("previous", visit.chat.conversation.last.number).type("preset", "creative").type("draft", "unsent")
    copy = Visit(visit.session.sessions, visit.session.id)
    assert (copy.shows("draft"), copy.session.id != visit.session.id) == ("unsent", True)
    copy.type("draft", "the copy's").screen.close()
    time.sleep(0.02)
    visit.screen.close()
    sessions = restart()
    resumed, second, third = (Visit(sessions) for _ in range(3))
    assert [tab.shows("draft") for tab in (resumed, second, third)] == ["unsent", "the copy's", ""]
    assert (resumed.chat.conversation.last.number, resumed.shows("preset")) == (first.number, "creative")


def test_a_tab_of_format_1_still_opens(backend, home, tiny_text):
    shutil.copytree(FIXTURES / "tabs-format-1", home / "tabs")
    load(backend.host, tiny_text)
    visit = Visit(Sessions(backend))
    params = visit.settings.params
    assert (params.preset.name, params.temperature, params.stop) == ("creative", 3, ("END",))
    assert (visit.shows("draft"), visit.shows("option-json_schema")) == ("Half a «thought»", '{"type":')
    assert "notes.txt 11 characters" in visit.text("draft-files")


def test_work_follows_what_changed(visit, backend, monkeypatch):
    conversation = Conversation()
    for number in range(520):
        conversation.visit(
            conversation.add(conversation.last, UserMessage.from_text(f"Q{number}"), Reply(0, "A", running=False))
        )
    backend.chats.store.save(conversation, [], title="Long")
    visit.press("open-chat", conversation.key)
    rendered, hashed, render, next_key = [], [], transcript.render_markdown, logit_cache._next_key
    monkeypatch.setattr(transcript, "render_markdown", lambda text: rendered.append(text) or render(text))
    monkeypatch.setattr(logit_cache, "_next_key", lambda *details: hashed.append(1) or next_key(*details))
    visit.type("option-max_new_tokens", "400").send("More").settled()
    frame = visit.look().last_frame
    assert ("".join(visit.views["transcript"]).count("<article"), len(json.dumps(frame)) < 15_000) == (521, True)
    assert (len(rendered), len(hashed)) == (2, 399)
    assert "transcript" not in visit.type("draft", "typing").look().last_frame.get("views", {})


def test_the_picked_version_is_the_one_that_is_stored_and_picking_does_not_reorder_the_chats(visit, backend, home):
    first = ask(visit, "one")
    second, key = visit.type("option-max_new_tokens", "3").press("retry", first.number).settled(), visit.chat.chat.key
    ask(visit.press("new-chat"), "later")
    order = [chat.key for chat in backend.chats.listing()]
    visit.press("open-chat", key).press("previous", second.number).press("new-chat")
    assert ChatStore(home / "chats.sqlite3").load(key).last.number == first.number
    assert [chat.key for chat in backend.chats.listing()] == order
