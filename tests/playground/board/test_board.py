"""The board and the strip through a tab's stream, over a real worker."""

import random
import re
import shutil

import pytest

from engine import Model
from engine.handle import ModelHandle
from playground.board.board import Board
from playground.board.figures import split_at_difference
from playground.board.value_strip import ValueStrip
from playground.store.pins import read_pin
from playground.store.tabs import TabFile
from tests.playground.experiments.test_experiments_tab import run
from tests.support import tiny
from tests.support.running import FIXTURES, load, reply, wait_until
from tests.support.scenes import disc
from tests.support.scripted import scripted_model
from tests.support.tab import Visit, restarted

PROMPTS = ("One", "Two", "Three", "Four")
CHANGES = {
    "temperature": ["0", "0.69", "0.7", "0.75", "1.2"],
    "top_k": ["0", "38", "40", "5"],
    "top_p": ["0.89", "0.9", "1"],
    "repetition_penalty": ["1", "1.01", "1.2"],
    "dry_multiplier": ["0", "0.8"],
    "max_new_tokens": ["5", "8"],
    "system_prompt": ["", "", "Be brief."],
    "random_seed": ["-1", "1"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("board") / "model", eos_token_id=list(range(0, 256, 16)))


@pytest.fixture
def visit(visit_with, folder):
    return visit_with(folder).type("tabs", "Config").type("option-max_new_tokens", "8")


@pytest.fixture
def requests(monkeypatch):
    """Gains the number of replies of each request that the page submits."""
    counts, submit = [], ModelHandle.submit

    def counting(model, request, replies=()):
        counts.extend([len(replies)] if "samples" in request.owner else [])
        return submit(model, request, replies)

    monkeypatch.setattr(ModelHandle, "submit", counting)
    return counts


@pytest.fixture(autouse=True)
def _no_wait_for_a_still_slider(monkeypatch):
    monkeypatch.setattr("playground.board.samples._STILL_SECONDS", 0)


def pin(visit, *prompts):
    for prompt in prompts:
        visit.type("bench-prompt", "", action="pin-typed", text=prompt)
    return visit


def written(visit):
    """Waits until the board or the strip has all its samples, and returns the board's pairs."""
    wait_until(lambda: not visit.text("sample-progress") and not visit.session[Board].writer.is_running)
    return [pair for pairs in visit.session[Board].pairs().values() for pair in pairs]


def test_the_marks_are_right_and_only_marked_samples_are_written_again(visit, folder, requests):
    chance, board, seen = random.Random(0), visit.session[Board], set()
    written(pin(visit, *PROMPTS))
    assert requests == [4, 4, 4, 4]
    with Model(folder) as model:
        for _ in range(30):
            name = chance.choice(sorted(CHANGES))
            requests.clear()
            pairs = written(visit.type(f"option-{name}", chance.choice(CHANGES[name])))
            params, count = visit.settings.params, len(pairs) // len(PROMPTS)
            wait_until(lambda: all(pair.forecast for pair in written(visit)))
            for at, pair in enumerate(pairs := written(visit)):
                seed = max(0, params.random_seed) + at % count
                alone = list(model.generate(PROMPTS[at // count], params.replace(random_seed=seed)))[-1]
                before = pair.before.result
                differs = (alone.token_ids, alone.finish_reason) != (before.token_ids, before.finish_reason)
                assert (pair.after.reply.token_ids, pair.after.reply.text) == (alone.token_ids, alone.text)
                assert pair.forecast.changes in (differs, None)
                seen.add(pair.forecast.changes)
            assert sum(requests) <= sum(pair.forecast.changes is not False for pair in pairs)
            if board.kept != params:
                changed = sum(pair.status == "changed" for pair in pairs)
                assert f"{changed or 'None'} of {len(pairs)} samples change" in visit.text("board-head")
                assert visit.html("board").count("pg-pair two changed") == changed
            written(visit.press(chance.choice(["keep-change", "revert-change", "revert-change"])))
    assert seen == {True, False, None}


def test_a_change_is_kept_or_reverted_and_either_can_be_undone(visit, requests):
    written(pin(visit, "One"))
    written(visit.type("option-temperature", "1.5"))
    assert "temperature 0.7 → 1.5" in visit.text("board-head")
    requests.clear()
    assert "Back to temperature 0.7" in visit.press("revert-change").text("toast")
    assert (visit.shows("option-temperature"), "Keep" in visit.text("board-head")) == ("0.7", False)
    assert "temperature 0.7 → 1.5" in visit.press("undo-board").text("board-head")
    assert "Kept temperature 1.5" in visit.press("keep-change").text("toast")
    assert visit.session[Board].kept == visit.settings.params
    assert "temperature 0.7 → 1.5" in visit.press("undo-board").text("board-head")
    assert written(visit) and requests == []


def test_pins_and_the_kept_settings_survive_a_restart_and_an_unpinned_prompt_comes_back(visit, sessions):
    texts = [pair.after.reply.text for pair in written(pin(visit, "One", "<b>Two</b>").type("option-top_k", "2"))]
    board = visit.session[Board]
    assert "One" not in visit.press("unpin", board.files[0].place).text("board")
    assert re.search("One.*<b>Two</b>", visit.press("undo-unpin").text("board"))
    again = Visit(restarted(sessions), visit.session.id)
    assert [pair.after.reply.text for pair in written(again)] == texts
    assert "top_k 40 → 2" in again.text("board-head") and "<b>" not in again.html("board")


def test_what_cannot_be_pinned_or_written_says_why_and_loses_nothing(visit, upload, tmp_path):
    assert "The prompt is empty" in pin(visit, " ").text("bench-alert")
    disc("red").save(tmp_path / "disc.png")
    visit.press("attach-bench-prompt", text=upload(tmp_path / "disc.png"))
    wait_until(lambda: visit.session.record.files.get("bench-prompt"))
    wait_until(lambda: not visit.session.backend.host.runner.running())
    written(pin(visit, "What is this?", *"234567", "x" * 100_000))
    assert "model cannot see pictures" in visit.text("board") and "tokens" in visit.text("board")
    assert "at most 8 prompts" in pin(visit, "Nine").text("bench-alert") and visit.shows("bench-prompt") == "Nine"
    assert "must be a number" in visit.type("option-top_p", "much").text("board-head")
    assert "num_beams cannot be used" in visit.press("reset-option", "top_p").type("option-num_beams", "2").text(
        "board-head"
    )


def test_writing_stops_and_goes_on_and_another_model_gets_samples_of_its_own(visit_with, tmp_path, backend):
    visit = visit_with(scripted_model(tmp_path / "slow", "one two ", loops=True, slowness=60, context=10**6))
    pin(visit.type("tabs", "Config").type("option-max_new_tokens", "100000"), "Count")
    wait_until(lambda: "one two" in visit.text("board"))
    visit.press("stop-samples")
    wait_until(lambda: "Stopped at 0 of 4" in visit.text("sample-progress") and backend.host.model.is_idle)
    assert "Writing" in visit.press("resume-samples").text("sample-progress")
    visit.type("option-max_new_tokens", "80").press("keep-change")
    written(visit)
    assert visit.text("board").count("loops") == 4 and "Loop rate 100%" in visit.text("board-head")
    load(backend.host, scripted_model(tmp_path / "other", "Done."))
    assert [pair.after.reply.text for pair in written(visit)] == ["Done."] * 4


def test_pinned_cases_get_their_experiments_verdicts(visit_with, tmp_path, upload, backend):
    visit = visit_with(scripted_model(tmp_path / "model", "a")).type("tabs", "Experiments").look()
    (tmp_path / "cases.csv").write_text(
        "prompt,expected\n" + "".join(f"Q{n},{label}\n" for n, label in enumerate("aaaabb"))
    )
    visit.press("attach-cases-file", text=upload(tmp_path / "cases.csv"))
    wait_until(lambda: "Q0" in visit.text("cases-file"))
    saved = run(visit)
    written(visit.press("tune-variant", 0).type("tabs", "Config"))
    assert re.findall(r"(Q\d) Expected: (\w)", visit.text("board")) == [
        ("Q4", "b"),
        ("Q5", "b"),
        ("Q0", "a"),
        ("Q1", "a"),
    ]
    assert "Right 50%" in visit.text("board-head")
    written(visit.type("option-regex", "b"))
    assert [(pair.before.is_right, pair.after.is_right) for pair in written(visit)[::4]] == [
        *[(False, True)] * 2,
        *[(True, False)] * 2,
    ]
    visit.press("overrule", "0 4 0 1")
    assert "Right 75% → 50%" in visit.text("board-head")
    backend.experiments.delete(saved.key)
    assert visit.text("board").count("experiment has been deleted") == 4


def test_a_sample_opens_with_the_same_tokens_in_the_reply_panel(visit):
    for seed in ("-1", "5"):
        sample = written(pin(visit.type("option-random_seed", seed), "One"))[2].after
        assert visit.press("open-sample", "0 2").settled().reply.token_ids == sample.reply.token_ids


def test_the_strip_shows_real_replies_and_a_click_takes_a_value(visit, folder):
    visit.type("bench-prompt", "One").press("bench-run").settled()
    written(visit.press("show-strip", "temperature"))
    strip, samples = visit.session[ValueStrip], visit.session[Board].writer.samples
    [rows] = strip.rows().values()
    assert strip.values == [0, 0.7, 1, 1.5, 2]
    with Model(folder) as model:
        for seed, row in enumerate(rows):
            options = [{"temperature": value, "random_seed": seed, "max_new_tokens": 8} for value in strip.values]
            assert [samples[key].reply.text for key in row] == [
                reply(model, "One", "balanced", **one).text for one in options
            ]
    assert "At 0: Variety0%" in visit.text("value-plot") and visit.text("value-plot").count("Loop rate") == 5
    assert visit.press("take-value", "1.5").shows("option-temperature") == "1.5" and "1.5 in use" in visit.text(
        "value-strip"
    )
    assert strip.values == [0, 0.7, 1, 1.5, 2]
    visit.press("strip-finer")
    assert strip.values == [1, 1.25, 1.5, 1.75, 2]


def test_saving_a_preset_keeps_the_change_and_labels_have_no_likelihood(visit):
    written(pin(visit, "One").type("option-temperature", "1.1"))
    assert "0.7 → 1.1" in visit.text("board-head") and "Likelihood" in visit.text("board-head")
    assert "→" not in visit.type("preset-name", "story").press("save-preset").text("board-head")
    written(visit.type("option-labels", "yes\nno").press("keep-change"))
    head = visit.text("board-head")
    assert "Loop rate" in head and "Likelihood" not in head


def test_a_chat_reply_that_loops_offers_the_strip_of_a_penalty(visit_with, tmp_path):
    visit = visit_with(scripted_model(tmp_path / "model", "abc" * 30)).send("Sing")
    wait_until(lambda: "This reply repeats itself" in visit.text("transcript"))
    [number] = re.findall(r'data-action="compare-penalties" data-subject="(\d+)"', visit.html("transcript"))
    written(visit.press("compare-penalties", number).type("tabs", "Config"))
    assert visit.shows("strip-option") == "repetition_penalty" and "Sing" in visit.text("value-replies")
    assert "At 1: Loop rate100%" in visit.text("value-plot")


def test_a_strip_of_an_option_without_effect_offers_the_remedy(visit):
    visit.type("preset", "precise").type("bench-prompt", "One")
    assert "do_sample is false from the preset precise" in visit.press("show-strip", "top_p").text("value-strip")
    written(visit.press("fix-strip"))
    assert visit.settings.params.do_sample and visit.html("value-replies").count("data-value") == 20
    assert "Set do_sample to false" in visit.type("strip-option", "num_beams").text("value-strip")
    written(visit.press("fix-strip"))
    assert visit.html("value-replies").count("data-value") == 4


@pytest.mark.parametrize(
    ("text", "other", "pieces"),
    [
        ("The cat sat down", "The car sat down", ("The ", "cat", " sat down")),
        ("It is red.", "It is blue.", ("It is ", "red.", "")),
        ("One", "One two", ("One", "", "")),
        ("aa aa", "aa", ("aa", " aa", "")),
    ],
)
def test_what_differs_is_marked_in_whole_words(text, other, pieces):
    assert split_at_difference(text, other) == pieces


def test_a_pin_of_format_1_opens_and_a_damaged_one_says_so(home, backend):
    file = TabFile("file", "pin.json", "0/pin.json")
    file.path.parent.mkdir(parents=True)
    shutil.copy(FIXTURES / "pin-format-1.json", file.path)
    system, user = (pinned := read_pin(file, backend.experiments)).messages
    assert (pinned.title, system.text, user.text) == ("dot.png · What is «this»?", "Be brief.", "What is «this»?")
    assert user.pictures[0].decode().getpixel((0, 0)) == (255, 0, 0)
    file.path.write_text('{"format": 2}')
    assert "from a newer version" in read_pin(file, backend.experiments).problem
