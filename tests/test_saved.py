import json
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from engine import EngineError
from engine.core.reply import Reply
from engine.tuning.replay import read_replay
from playground.conversation import Conversation
from playground.saved.files import chat_json, chat_markdown, replay_file
from playground.saved.library import Library
from playground.state.visits import Visits
from run import ROOT
from tests.support import tiny
from tests.support.running import cli, wait_until
from tests.support.scenes import disc

FIXTURES = Path(__file__).parent / "fixtures"


def done(visit):
    wait_until(lambda: not visit.bench.is_busy)
    return visit.bench.turn


def branching_chat(visit, tmp_path):
    """A picture, a branch of its reply, a continued follow-up, and two beams as the last turn."""
    disc("red", (40, 40)).save(tmp_path / "disc.png")
    visit.settings.overrides |= {"max_new_tokens": 6, "random_seed": 3}
    visit.chat.send("What's this? 100% «é»", [str(tmp_path / "disc.png")])
    visit.bench.force(done(visit), 2, ord("x"))
    visit.chat.show(done(visit))
    visit.chat.send("And ```then```?")
    turn = done(visit)
    visit.settings.set("temperature", 1.5)
    visit.chat.resume(turn)
    done(visit)
    visit.settings.overrides |= {"do_sample": False, "num_beams": 3, "num_return_sequences": 2}
    visit.chat.send("Straße")
    done(visit)
    return visit.chat.conversation


def test_a_chat_comes_back_whole_and_the_bench_works_on_it(visit_with, backend, tiny_vision, tmp_path):
    conversation = branching_chat(visit_with(tiny_vision), tmp_path)
    visit = Visits(backend)["tab"]
    reopened = visit.chat.conversation
    assert (reopened is not conversation, len(reopened.turns)) == (True, 5)
    assert chat_json(reopened, "") == chat_json(conversation, "")
    visit.settings.overrides |= {"max_new_tokens": 6}
    visit.bench.show(reopened.turns[1].number)
    visit.bench.rebuild_logits()
    assert visit.bench.prediction(done(visit)).outcome == "same"
    assert "\n````text\nAnd ```then```?\n````\n" in chat_markdown(reopened, "<b>")
    assert chat_markdown(reopened, "<b>").startswith("# \\<b\\>\n")


def test_every_kind_of_reply_replays_and_a_difference_is_shown(visit_with, tiny_vision, tmp_path):
    conversation, file = branching_chat(visit_with(tiny_vision), tmp_path), tmp_path / "reply.json"
    for turn in (*conversation.turns[1:3], conversation.turns[4]):
        file.write_text(replay_file(turn))
        assert cli("replay", file, "--model", tiny_vision) == "same\n"
    assert str(tiny_vision.parent) not in file.read_text()
    assert "Give your copy of it with --model" in cli("replay", file, status=2)
    file.write_text(replay_file(conversation.turns[0]))
    other = tiny.tiny_model(tmp_path / "other", "int4", vision=True, rms_norm_eps=1)
    result = subprocess.run(
        [sys.executable, ROOT / "app.py", "replay", file, "--model", other],
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert (result.returncode, "fingerprint was" in result.stderr) == (1, True)
    assert [line.split()[0] for line in result.stdout.splitlines()[:3]] == ["differs", "file:", "now"]


def test_generate_saves_a_replay_file(tiny_text, tmp_path):
    cli("generate", "--model", tiny_text, "--set", "max_new_tokens=9", "--save-replay", tmp_path / "r.json", "Hi")
    assert cli("replay", tmp_path / "r.json", "--model", tiny_text) == "same\n"


def test_the_first_formats_still_open(tmp_path):
    library = Library(Path(shutil.copy(FIXTURES / "chats-format-1.sqlite3", tmp_path)))
    [listed] = library.listing("STRASSE 100%")
    conversation = library.load(listed.key)
    assert [turn.text for turn in conversation.path()] == ["What's this? 100% «é»", "And ```then```?", "Straße"]
    first, branch, continued, beam, _ = conversation.turns
    assert (first.attachments[0].picture.decode().size, branch.reply.forced, branch.reply.token_ids[2]) == (
        (40, 40),
        (2,),
        120,
    )
    assert (continued.reply.start_length, continued.reply.params.temperature, len(continued.reply.scores)) == (
        6,
        1.5,
        12,
    )
    assert (beam.reply.finished.finish_reason, len(beam.reply.beams[0].open), beam.reply.origin.provider) == (
        "length",
        3,
        "cpu",
    )
    replay = read_replay(FIXTURES / "replay-format-1.json")
    assert (replay.token_ids, replay.request.messages) == (continued.reply.token_ids, continued.messages())


def test_a_thousand_chats_are_listed_searched_renamed_and_deleted(tmp_path):
    library = Library(tmp_path / "chats")
    for number in range(1000):
        conversation = Conversation()
        library.save(conversation, conversation.add(None, f"Chat {number}", (), Reply(0, f"Öl_{number}'")), "tab")
    assert [chat.title for chat in library.listing()] == [f"Chat {number}" for number in range(999, -1, -1)]
    [found] = library.listing("öl_77'")
    library.rename(found.key, "  A new\nname ")
    assert [[chat.title for chat in library.listing(words)] for words in ("NEW", "%")] == [["A new name"], []]
    library.delete(found.key)
    assert (len(library.listing()), library.listing("öl_77'")) == (999, [])


def test_a_kill_at_any_moment_loses_no_finished_reply(tiny_text, home):
    chance = random.Random(0)
    for _ in range(6):
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.chatter", tiny_text], cwd=ROOT, stdout=subprocess.PIPE, text=True
        )
        lines = [process.stdout.readline()]
        time.sleep(chance.uniform(0, 0.4))
        process.kill()
        finished = [json.loads(line) for line in [*lines, *process.stdout] if line.endswith("\n")]
        process.wait()
        conversation = Library(home / "chats.sqlite3").load(finished[0][0])
        assert all(list(conversation.find(number).reply.finished.token_ids) == ids for _, number, ids in finished)
    assert sqlite3.connect(home / "chats.sqlite3").execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_a_broken_or_newer_store_is_left_alone_and_the_chat_goes_on(visit_with, tiny_text, home, tmp_path):
    home.mkdir(exist_ok=True)
    (home / "chats.sqlite3").write_text("not a database" * 100)
    visit = visit_with(tiny_text)
    visit.chat.send("Hi")
    assert (done(visit).reply.finished is not None, "move that file away" in visit.chat.unsaved) == (True, True)
    assert (home / "chats.sqlite3").read_text() == "not a database" * 100
    sqlite3.connect(tmp_path / "newer").execute("PRAGMA user_version = 3")
    with pytest.raises(EngineError, match="newer ONNX Playground"):
        Library(tmp_path / "newer").listing()
