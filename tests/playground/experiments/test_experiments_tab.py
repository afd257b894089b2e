"""The Experiments tab through its stream: its form, its saved experiments, and taking a variant out."""

import json
import re
import shutil

import pytest

from engine import InputError
from engine.core.options.presets import load_preset
from engine.experiments.ranking import ranked
from engine.experiments.sweep_file import read_sweep_file, sweep_file_text
from engine.handle import ModelHandle
from playground.backend.shared import Backend
from playground.experiments.variants import read_changes
from playground.store.experiments import ExperimentStore
from playground.store.saver import Saver
from playground.web.session import Sessions
from tests.support import tiny
from tests.support.running import FIXTURES, INPUTS, load, wait_until
from tests.support.scenes import disc
from tests.support.scripted import scripted_model
from tests.support.tab import Visit


@pytest.fixture
def visit(visit_with, tmp_path):
    return visit_with(scripted_model(tmp_path / "model", "Billing.")).type("tabs", "Experiments").look()


def last_item(visit, name):
    return visit.session.text(name).split()[-1]


def vary(visit, setting, values):
    axis = last_item(visit.press("add-axis"), "axes")
    visit.type(f"item-{axis}-setting", setting)
    if isinstance(values, str):
        return visit.type(f"item-{axis}-values", values)
    for text, (name, value) in zip(visit.session.text(f"item-{axis}-texts").split(), values, strict=True):
        visit.type(f"item-{text}-name", name).type(f"item-{text}-text", value)
    return visit


def run(visit, kind="run"):
    assert visit.press("run-experiment", kind).session.alert is None
    saved = visit.viewing.saved
    wait_until(lambda: not saved.is_running)
    assert saved.task.error is None
    return saved


@pytest.mark.parametrize(
    ("typed", "changes"),
    [
        ("top_k = 5,top_p=0,9; stop=a, b", {"top_k": "5", "top_p": "0,9", "stop": "a, b"}),
        (
            "system_prompt=Solve for x = 3, y=4, or raw = 2\nTop-K=1 raw=no",
            {"system_prompt": "Solve for x = 3, y=4, or raw = 2", "top_k": "1", "raw": "no"},
        ),
        (" precision=int4,", {"precision": "int4"}),
    ],
)
def test_changes_as_people_type_them(typed, changes):
    assert read_changes(typed) == changes


@pytest.mark.parametrize("typed", ["top_k", "top_k=1, tempp=2", "top_k=1 top_k=2"])
def test_changes_that_are_unclear_are_refused(typed):
    with pytest.raises(InputError):
        read_changes(typed)


def test_always_billing_scores_a_quarter_of_the_tickets(visit, upload):
    saved = run(visit.press("attach-cases-file", text=upload(INPUTS / "tickets.csv")))
    assert [(one.passed, one.total) for one in ranked(saved.run)] == [(5, 20), (5, 20)]  # Also when told the task.
    assert "25% 5 of 20 11 to 47%" in visit.text("results")
    assert "Always answering “billing” would score 25%" in visit.text("results")
    confusion = visit.press("pick-result", "view=Confusion").text("results").replace(" ", "")
    assert ("billing100%5of505000" in confusion, "bug0%0of505000" in confusion) == (True, True)
    assert visit.press("pick-result", "view=Cases,failed=1").text("results").count("✗ Billing.") == 15
    assert ranked(run(visit.type("check", "contains")).run)[0].score == 0.25


def test_long_values_have_names_of_their_own(visit):
    alike = "You are a careful assistant who sorts the tickets of a shop"
    vary(visit.type("item-0-prompt", "Hi"), "system_prompt", [("", f"{alike}."), ("", f"{alike}!")])
    vary(visit, "examples", [("one <b>", "user: a\nassistant: b"), ("", "")])
    assert [variant.name for variant in run(visit).run.variants] == [
        f"system_prompt #{number}, examples {name}" for number in (1, 2) for name in ("one <b>", "none")
    ]
    assert (
        "<b>" in visit.html("results").replace("<b>1", ""),
        f"{alike}." in visit.press("pick-result", "view=Ranking").text("results"),
    ) == (False, True)


def test_adopting_gives_exactly_what_was_scored(visit):
    saved = run(vary(visit.type("item-0-prompt", "Hi").type("option-min_p", "0.1"), "temperature", "0.2, 1.1"))
    visit.press("reset-option", "min_p").type("option-top_k", "7").type("ship-only", True).press("adopt-variant", 1)
    assert visit.settings.params.values == saved.run.experiment.params(saved.run.variants[1]).values
    assert (visit.settings.overrides, visit.settings.ship_only) == ({"min_p": 0.1, "temperature": 1.1}, False)
    assert "Undo that" in visit.type("tabs", "Config").text("adopted")
    assert (visit.press("undo-adopt").settings.overrides, visit.settings.ship_only) == ({"top_k": 7}, True)
    visit.press("save-variant", 0).press("save-variant", 1)
    assert [load_preset(name).values["temperature"] for name in ("hi-1", "hi-2")] == [0.2, 1.1]


def test_an_adopted_template_that_names_the_prompts_column_works_in_the_chat(visit, upload, tmp_path):
    (tmp_path / "a.csv").write_text("Customer message\tid\nIt broke\t1\n")
    visit.press("attach-cases-file", text=upload(tmp_path / "a.csv"))
    run(visit.type("option-prompt_template", "Team? {{Customer message}}"))
    assert visit.press("adopt-variant", 0).settings.params.prompt_template == "Team? {{prompt}}"


def test_a_precision_is_real_or_refused(visit, backend, tmp_path, monkeypatch):
    vary(visit.type("item-0-prompt", "Hi").type("option-max_new_tokens", "40"), "precision", "int8, int4")
    assert "is already an ONNX model" in visit.press("run-experiment", "run").text("experiment-remark")
    load(backend.host, tiny.write_checkpoint(tmp_path / "source"))
    usual = backend.host.model
    first, coarse = run(visit.type("preset", "precise")).run.results.values()
    shown = visit.text("results")
    assert (first.token_ids != coarse.token_ids, backend.host.model) == (True, usual)
    assert [shown.count(part) for part in ("int8, on CPU", "int4, on CPU", "raw probabilities", "near-tie")] == [
        1,
        1,
        2,
        1,
    ]
    assert "ran on another model, precision or provider" in visit.press("export-variant", 1).text("toast")
    assert visit.press("export-variant", 0).html("export")
    visit.press("adopt-variant", 1)
    wait_until(lambda: backend.host.model.options.precision == "int4")
    visit.press("undo-adopt")
    wait_until(lambda: backend.host.model.options.precision == "int8" and not backend.host.is_opening)
    started, in_worker = [], ModelHandle.in_worker
    monkeypatch.setattr(ModelHandle, "in_worker", lambda *given: started.append(given[0]) or in_worker(*given))
    run(visit.type("item-0-expected", "x"), "fidelity")
    assert [options.precision for options in started] == ["int8", "int4"]  # So that each peak of memory is its own.
    assert visit.text("results").startswith("int8 (as loaded) scores 0% (0 of 1), and int4 scores 0% (0 of 1). 1 of 1")


def test_a_failed_case_opens_on_the_bench_where_it_left_the_expected_answer(visit):
    visit.type("item-0-prompt", "Hi").type("item-0-expected", "Billion").press("add-case-column")
    column = last_item(visit, "case-columns")
    visit.type(f"item-{column}-name", "who").type(f"item-0-{column}", "Ann {{prompt}}")
    run(vary(visit, "prompt_template", [("", ""), ("", "{{who}}: {{prompt}}")]))
    turn = (
        visit.type("option-system_prompt", "Typed since").press("open-case", "1 0 0").type("tabs", "Config").settled()
    )
    assert (turn.text, turn.reply.text, visit.shows("option-prompt_template")) == (
        "Ann {{prompt}}: Hi",
        "Billing.",
        "{{who}}: {{prompt}}",
    )
    shown = wait_until(lambda: visit.text("expected"))
    assert ("“Billion”, has a raw probability of 1 in 10^" in shown, "from it at token 6" in shown) == (True, True)
    assert "Token 6" in visit.text("bench-chart")
    assert (list(visit.settings.overrides), "Bring back my settings" in visit.text("own-settings")) == (
        ["prompt_template"],
        True,
    )
    again = run(visit.type("tabs", "Experiments")).run.experiment
    assert (again.base.system_prompt, again.base.prompt_template) == ("Typed since", "")
    assert 'It started from the preset balanced, with system_prompt "Typed since"' in visit.text("experiment")
    assert visit.press("restore-own-settings").settings.overrides == {"system_prompt": "Typed since"}


def test_cases_from_a_chat_and_with_pictures_survive_a_restart_and_a_sweep_file(
    visit_with, tiny_vision, upload, backend, tmp_path
):
    visit = visit_with(tiny_vision).type("option-max_new_tokens", "3").type("preset", "precise")
    disc("red").save(picture := tmp_path / "Red.png")
    (tmp_path / "rows.csv").write_text("prompt,image\nWhat?,photos\\red.png\nAnd?,/etc/absent.png\n")
    visit.press("attach-draft", text=upload(picture)).send("First").settled()
    second = visit.send("Second").settled()
    visit.press("add-case", second.number).type("tabs", "Experiments")
    visit.press("attach-cases-file", text=upload(tmp_path / "rows.csv", picture))
    assert "After 2 earlier messages" in visit.text("case-table")
    wait_until(lambda: "line 3" in visit.text("cases-file"))
    assert "absent.png' is not uploaded" in visit.text("cases-file")
    (tmp_path / "rows.csv").write_text("prompt,image\nWhat?,photos\\red.png\nAnd?,\n")
    visit.press("attach-cases-file", text=upload(tmp_path / "rows.csv"))
    wait_until(lambda: "1 with pictures" in visit.text("cases-file"))
    saved = run(visit)
    experiment = saved.run.experiment
    assert [[len(message.pictures) for message in case.messages] for case in experiment.cases] == [[1], [0], [1, 0, 0]]
    assert saved.run.sorted_results()[-1].text == second.reply.text

    again = Visit(Sessions(Backend(backend.host, backend.preset)), visit.session.id).viewing.saved
    (tmp_path / "sweep.yaml").write_text(sweep_file_text(experiment, "model"), encoding="utf-8")
    for other in (again.run.experiment, read_sweep_file(tmp_path / "sweep.yaml").experiment):
        assert (other.cases, other.base, other.variants) == (experiment.cases, experiment.base, experiment.variants)
    assert [result.token_ids for result in again.run.sorted_results()] == [
        one.token_ids for one in saved.run.sorted_results()
    ]


def test_a_saved_experiments_cases_go_back_into_another_tabs_form(visit, sessions):
    saved = run(visit.type("item-0-prompt", " Two\nlines").type("item-0-expected", "007"))
    other = (
        Visit(sessions, "other").type("tabs", "Experiments").press("open-experiment", saved.key).press("reuse-cases")
    )
    assert run(other).run.experiment.cases == saved.run.experiment.cases
    assert "Remove that file first" in other.press("reuse-cases").text("toast")
    assert "cases are already under Cases" in visit.press("reuse-cases").text("toast")


def test_a_removed_row_comes_back_with_its_text(visit):
    visit.type("item-0-prompt", "Typed").press("add-case-row").press("remove-item", "case-rows 0")
    visit.press("remove-item", f"case-rows {last_item(visit, 'case-rows')}").press("restore-item")
    assert "There are no cases" in visit.press("run-experiment", "run").text("experiment-remark")
    assert run(visit.press("restore-item")).run.experiment.cases[0].prompt == "Typed"


def test_results_that_cannot_be_written_wait_and_say_so(visit, home):
    home.mkdir(exist_ok=True)
    (home / "experiments").write_text("in the way")
    saved = run(visit.type("item-0-prompt", "Hi"))
    assert "the experiment “Hi, 1 variant”" in visit.text("unsaved")
    (home / "experiments").unlink()
    wait_until(lambda: not visit.text("unsaved"))
    assert len(ExperimentStore(Saver()).open(saved.key).run.results) == 1


def test_two_tabs_share_an_experiment_and_its_deletion(visit, sessions):
    saved = run(visit.type("item-0-prompt", "Hi"))
    other = Visit(sessions, "other").type("tabs", "Experiments").press("open-experiment", saved.key)
    assert other.viewing.saved is saved
    visit.press("delete-experiment", saved.key)
    assert ("Find the settings" in other.text("experiment"), other.html("results")) == (True, "")
    assert "has been deleted" in other.press("open-experiment", "../tabs").text("toast")


def test_format_1_opens_and_a_cut_line_or_a_damaged_design_costs_no_other(home):
    shutil.copytree(FIXTURES / "experiments-format-1", home / "experiments")
    search, fidelity = sorted((home / "experiments").iterdir())
    with (search / "entries.jsonl").open("a") as file:
        file.write('\n{"kind": "result", "pla')
    found = ExperimentStore(Saver()).open(search.name).run
    assert (len(found.trials), found.winner.name[:5], len(found.split.held_out)) == (3, "trial", 2)
    assert {
        bool(result.drifts) for result in ExperimentStore(Saver()).open(fidelity.name).run.sorted_results()[1::2]
    } == {True}
    (fidelity / "experiment.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(Exception, match="damaged, or from a newer version"):
        ExperimentStore(Saver()).open(fidelity.name)
    assert len(ExperimentStore(Saver()).listing()) == 2


def test_the_card_for_two_settings_ends_in_a_heat_map_that_differs_and_shows_its_replies(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("tabs", "Experiments").type("option-max_new_tokens", "3")
    visit.type("option-logit_bias", "a = 14\nb = 12\nc = 12").press("begin-with", "sweep")
    assert re.search(r'<optgroup label="Model">\s*<option value="model">', visit.html("variants"))
    replies = {result.answer for result in run(visit).run.results.values() if result.place.seed == 0}
    assert len(set(re.findall(r'class="pg-cell.*?>(\d+%)', page := visit.html("results")))) > 1
    assert set(re.findall(r'class="pg-excerpt" title="(.*?)"', page)) == replies
