"""From a dropped sheet to its verdicts, the user's own verdicts, and the history, through the page's stream."""

import json
import re
import shutil

import pytest

from engine import GeneratorParams
from engine.core.options.params import option_notices
from engine.experiments.ranking import ranked
from engine.experiments.run import Vote
from engine.experiments.voting import agreement, pairs_of
from playground.experiments.variants import AXES
from playground.store.experiments import ExperimentStore
from playground.store.saver import Saver
from tests.playground.experiments.test_experiments_tab import run
from tests.support.running import FIXTURES, INPUTS, load, wait_until
from tests.support.scripted import scripted_model
from tests.support.tab import Visit
from tests.support.tools import TEMPLATES


@pytest.fixture
def visit(sessions):
    return Visit(sessions).type("tabs", "Experiments").look()


@pytest.fixture
def drop(visit, upload, tmp_path):
    def attach(file, text=None):
        if text:
            (file := tmp_path / file).write_text(text, encoding="utf-8")
        visit.press("attach-cases-file", text=upload(file))
        wait_until(lambda: "Reading" not in visit.text("cases-file"))
        return visit

    return attach


def shows(visit, view, text):
    wait_until(lambda: text in visit.text(view))


def roles(visit, *wanted):
    wait_until(lambda: tuple(visit.look().fields.get(f"role-{at}", "?")[0] for at in range(len(wanted))) == wanted)


def test_own_headings_are_proposed_and_scored(visit, drop, backend, tmp_path):
    load(backend.host, scripted_model(tmp_path / "model", "Billing"))
    roles(drop(INPUTS / "own-columns.xlsx"), "", "prompt", "answer")
    shows(visit, "check", "Label (proposed)")
    assert "Pressing the share button" in visit.text("cases-file")
    shows(visit, "estimate", "A search takes at most")
    assert [(one.passed, one.total) for one in ranked(run(visit).run)] == [(12, 48), (12, 48)]


def test_the_page_asks_where_the_answers_are_unclear_and_each_role_can_be_changed(visit, drop):
    drop("a.csv", "English,French,Machine\nGood day,Bon jour,Bon jour\nThank you,Merci bien,Danke sehr\n")
    assert "no column is recognised as the prompt" in visit.text("cases-file")
    roles(visit.type("role-0", "prompt"), "prompt", "", "")
    shows(visit, "check", "unclear which of the columns 'French' and 'Machine'")
    assert "Choose under Task" in visit.press("run-experiment", "run").text("experiment-remark")
    roles(visit.press("choose-answers", "French"), "prompt", "answer", "")
    roles(visit.type("role-2", "reply"), "prompt", "answer", "reply")
    assert "First choose another column" in visit.type("role-0", "").text("toast")
    assert [(one.variant.name, one.score) for one in ranked(run(visit).run)] == [("Machine", 0.5)]
    assert "Use these settings" not in visit.text("results")


def test_tools_come_with_each_case(visit, drop, backend, tmp_path):
    call = json.dumps({"name": "search_notes", "arguments": {"query": "taxes"}})
    load(
        backend.host,
        scripted_model(tmp_path / "model", f"<tool_call>\n{call}\n</tool_call>", template=TEMPLATES["hermes"]),
    )
    [scored] = ranked(run(drop(INPUTS / "tool-cases.jsonl").type("preset", "precise")).run)
    assert (scored.passed, scored.total, scored.parts) == (1, 12, {"function": (4, 12), "arguments": (1, 4)})
    assert "The reply calls search_notes, not add_reminder." in visit.press("pick-result", "view=Cases").text("results")
    visit.press("open-case", "0 0 0")
    assert "log_payment" in visit.settled().reply.params.tools


def test_the_answers_of_a_function_calling_set_are_a_second_upload(visit, drop):
    question = {"id": "simple_0", "question": [[{"role": "user", "content": "Go"}]], "function": [{"name": "go"}]}
    assert "upload that file too" in drop("set.json", f"{json.dumps(question)}\n" * 2).text("cases-file")
    drop("set.json", json.dumps({"id": "simple_0", "ground_truth": [{"go": {}}]}))
    shows(visit, "check", "by BFCL's rule")


def test_a_wrong_field_is_shown_beside_the_right_one_and_opens_at_its_token(visit, drop, backend, tmp_path):
    reply = '{"date": "2026-03-04", "amount": 42.5, "payee": "Bank"}'
    load(backend.host, scripted_model(tmp_path / "model", reply))
    run(drop("a.csv", "message,date,amount,payee\nPaid Acme $42.50 on 2026-03-04.,2026-03-04,42.5,Acme\n"))
    assert "date 100% 1 of 1" in visit.press("pick-result", "view=Ranking").text("results")
    assert "✗ payeeAcmeBank" in visit.press("pick-result", "view=Cases").text("results")
    visit.press("open-case", "0 0 0").type("tabs", "Config").settled()
    shows(visit, "expected", "The expected payee, “Acme”")
    assert f"Token {reply.index('Bank') + 1}" in visit.text("bench-chart")


def test_an_overruling_is_marked_saved_and_applied_to_the_next_run(visit, drop):
    saved = run(drop("a.csv", "prompt,expected,mine\n2+2?,4,Four\n2+3?,5,5\n").type("role-2", "reply"))
    assert "overruled" in visit.press("pick-result", "view=Cases").press("overrule", "0 0 0 1").text("results")
    assert ranked(ExperimentStore(Saver()).open(saved.key).run)[0].score == 1
    assert "100% of 2" in visit.text("saved-experiments")
    assert ranked(run(visit).run)[0].score == 1
    assert "You overruled 1 verdict" in visit.text("results")
    assert ranked(run(visit.press("overrule", "0 0 0 -1")).run)[0].score == 0.5


@pytest.fixture
def pairs(visit, drop):
    rows = "".join(f"Note {n},good {n},{'bad' if n else 'good'} {n}\n" for n in range(13))
    drop("a.csv", f"prompt,Alpha,Omega\n{rows}").type("role-1", "reply")
    roles(visit, "prompt", "reply", "")
    return run(visit.type("role-2", "reply"))


def test_blind_votes_feed_the_ranking_and_survive_a_restart(visit, pairs):
    assert ("Not rated" in visit.text("results"), "%" in visit.text("results").replace("95%", "")) == (True, False)
    good_sides = []
    while found := re.search(
        r'data-subject="(\w+) first"', page := visit.press("pick-result", "view=Rate pairs").html("results")
    ):
        assert ("Alpha" in page, "Omega" in page) == (False, False)
        good_sides.append("first" if page.index(">good") < page.index(">bad") else "second")
        visit.press("vote", f"{found[1]} {good_sides[-1]}").press("vote", f"{found[1]} tie")
    assert (len(good_sides), set(good_sides)) == (12, {"first", "second"})
    assert "The lead of “Alpha” is more than noise" in visit.press("undo-vote").press(
        "pick-result", "view=Ranking"
    ).text("results")
    again = ranked(ExperimentStore(Saver()).open(pairs.key).run)
    assert [(one.variant.name, one.passed, one.total) for one in again] == [("Alpha", 11, 11), ("Omega", 0, 11)]


def test_a_judge_is_loaded_for_the_pairs_and_compared_with_the_votes(visit, pairs, tmp_path):
    visit.press("pick-result", "view=Rate pairs").type("rubric", "Is good.")
    assert "Fill in both" in visit.press("start-judge").text("toast")
    pairs.add(Vote(pairs_of(pairs.run)[0], 1))
    visit.type("judge-model", str(scripted_model(tmp_path / "judge", "B"))).press("start-judge")
    shows(visit, "results", "the same reply in both orders on 0 of 12 pairs")
    assert "agrees with 0 of your 1 vote" in visit.text("results")
    wait_until(lambda: not pairs.is_running)
    assert agreement(ExperimentStore(Saver()).open(pairs.key).run) == (12, 0, 1, 0)


def test_saved_runs_show_their_score_can_be_renamed_and_compared(visit, drop, backend, tmp_path):
    drop("a.csv", "prompt,expected\nOne,a\nTwo,a\nThree,b\n")
    load(backend.host, scripted_model(tmp_path / "says-a", "a"))
    first = run(visit.type("option-top_k", "7"))
    visit.press("rename-experiment").type("experiment-title", " <b>First\n").press("save-experiment-title")
    load(backend.host, scripted_model(tmp_path / "says-b", "b"))
    run(visit)
    shows(visit, "saved-experiments", "<b>First 67% of 3 says-a · the preset balanced, with top_k 7")
    assert ExperimentStore(Saver()).open(first.key).title == "<b>First"
    shown = visit.press("compare-experiment", first.key).text("results")
    assert "Of 3 shared cases, 1 got better and 2 worse, which is within the noise" in shown
    assert "Three ✗ aThe reply is 'a', not 'b'. ✓ b" in shown


def test_the_runs_of_an_earlier_release_get_their_scores_in_the_list(home, sessions):
    shutil.copytree(FIXTURES / "release-2" / "data" / "experiments", home / "experiments")
    shows(Visit(sessions).type("tabs", "Experiments"), "saved-experiments", "Is it wet?, 4 variants 0% of 2")


SHEET = "text,team\n" + "".join(f"Ticket {n} is here,{'ab'[n % 2]}\n" for n in range(30))


@pytest.mark.parametrize("card", [("begin-with", "sweep"), ("begin-with", "sides"), ("begin-with-sample", "notes.csv")])
def test_a_file_of_ones_own_replaces_an_example(visit, drop, host, tiny_text, card):
    load(host, tiny_text)
    assert "The form is filled in" in visit.press(*card).text("toast")
    assert "replaced the example" in drop("own.csv", SHEET).text("toast")
    shows(visit, "run-cost", "60 replies")  # With the variant that tells the model its task.
    assert visit.shows("check") != "max_words"


def test_an_examples_variants_stay_beside_a_file_once_one_is_edited(visit, drop, host, tiny_text):
    load(host, tiny_text)
    axis = visit.press("begin-with", "sweep").session.text(AXES).split()[0]
    visit.type(f"item-{axis}-values", "0.1, 0.2")
    shows(drop("own.csv", SHEET), "run-cost", f"{30 * 2 * 3 * 3} replies")


def test_an_examples_prompt_that_was_given_an_answer_stays_beside_a_file(visit, drop, host, tiny_text):
    load(host, tiny_text)
    visit.press("begin-with", "sides").type("item-0-expected", "a")
    shows(drop("own.csv", SHEET), "run-cost", f"{31 * 2} replies")


def test_a_search_accounts_for_every_case_and_its_winner_is_not_told_to_sample(visit, drop, host, tmp_path):
    load(host, scripted_model(tmp_path / "model", "a"))
    drop("own.csv", SHEET).type("option-temperature", "1.1").type("search-trials", "2")
    found = run(visit, "search").run
    assert [len(part) for part in (found.split.held_out, found.split.scored, found.split.examples)] == [10, 14, 6]
    assert "kept to learn from: 6 cases" in visit.text("results") and "its own example" in visit.text("results")
    settings = [found.experiment.params(trial.variant) for trial in found.trials]
    greedy = [params for params in settings if not params.do_sample]
    assert greedy and not any(map(option_notices, greedy))
    assert "Set do_sample=true" in option_notices(GeneratorParams("precise", temperature=1.1))[0].text


@pytest.mark.parametrize(
    ("prompt", "settings", "is_told"),
    [
        ("Ticket {}", {}, True),
        ("Is ticket {} about billing or a bug?", {}, False),
        ("Ticket {}", {"system_prompt": "Sort it."}, False),
    ],
)
def test_a_plain_run_also_tells_the_model_its_labels_if_nothing_else_does(
    visit_with, tiny_text, tmp_path, upload, prompt, settings, is_told
):
    rows = [f"{prompt.format(number)},{('billing', 'bug')[number % 2]}" for number in range(6)]
    (sheet := tmp_path / "tickets.csv").write_text("\n".join(["text,team", *rows]))
    visit = visit_with(tiny_text).type("tabs", "Experiments").type("option-max_new_tokens", "30")
    for name, value in settings.items():
        visit.type(f"option-{name}", value)
    visit.press("attach-cases-file", text=upload(sheet))
    wait_until(lambda: "replies" in visit.look().text("run-cost"))
    assert ("Run also tries a variant that does" in visit.text("estimate")) == is_told
    found = run(visit).run
    assert [variant.name for variant in found.variants] == ["starting settings", "told the task"][: 1 + is_told]
    if is_told:
        own, told = map(found.experiment.params, found.variants)
        assert (own.prompt_template, own.labels, own.max_new_tokens) == ("", (), len("billing") + 4)
        assert "billing or bug" in told.prompt_template
        assert {result.text for result in found.results_of(found.variants[1])} <= {"billing", "bug"}
