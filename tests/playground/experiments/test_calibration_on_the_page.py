import json
import re
from statistics import fmean

import pytest

from engine.calibration import plan, texts
from engine.core.notices import Code
from engine.evaluation.example_pool import ExamplePool, PoolEntry
from engine.experiments.fidelity import fidelity_report
from engine.sources.source import store_name
from playground.experiments.calibration import LastCalibration
from tests.playground.config.test_export_dialog import made
from tests.playground.experiments.test_experiments_tab import run
from tests.support import tiny
from tests.support.running import wait_until

PROMPTS = [f"Question number {number}" for number in range(7)]


@pytest.fixture
def visit(visit_with, tmp_path, upload, monkeypatch):
    """A tab that shows a report of int8 against int4."""
    monkeypatch.setattr(texts, "MAX_TOKENS", 1000)
    (sheet := tmp_path / "asks.csv").write_text("\n".join(["prompt", *PROMPTS, PROMPTS[0]]))
    visit = visit_with(tiny.write_checkpoint(tmp_path / "source")).type("tabs", "Experiments").look()
    run(visit.type("option-max_new_tokens", "6").press("attach-cases-file", text=upload(sheet)), "fidelity")
    return visit


def finished(visit):
    task = visit.session[LastCalibration].task
    wait_until(lambda: not task.running, seconds=120)
    return task


def test_half_of_the_cases_calibrate_and_the_other_half_judge(visit, backend, home, monkeypatch):
    plain, chosen, seen = visit.viewing.saved, backend.host.model, []
    monkeypatch.setattr(plan, "write_texts", lambda *given: seen.extend(given[1]) or texts.write_texts(*given))
    assert "Calibrate int4" in visit.text("results")
    assert "Calibrating source takes about" in visit.press("offer-calibration").text("toast")
    assert finished(visit.press("calibrate", "cases")).error is None
    saved = visit.viewing.saved
    wait_until(lambda: not saved.is_running)
    judged, learned = ({case.prompt for case in cases} for cases in (saved.run.experiment.cases, seen))
    assert (len(judged), len(learned), judged | learned) == (4, 3, set(PROMPTS))
    assert len(fidelity_report(saved.run).pairs) == len(saved.run.experiment.cases)

    pairs = fidelity_report(plain.run).pairs
    same = [pair for pair in pairs if plain.run.experiment.cases[pair[0].place.case].prompt in judged]
    before = fmean(drift.kl for _, second in same for drift in second.drifts)
    changed = sum(first.text != second.text for first, second in same)
    said = visit.text("experiment")
    assert re.search(rf"plain int4 changed {changed} answers?, with a mean KL of {before:.4f}\.", said)
    assert "drifts less" not in said
    assert "source-int4-asks" in visit.text("results") and "Calibrate int4" not in visit.text("results")
    assert backend.host.model is chosen

    shelf = visit.type("tabs", "Models").text("shelf")
    assert "Calibrated here" in shelf and f"Calibrated on {len(seen)} cases of asks and general text" in shelf
    [folder] = (home / "calibrated").iterdir()
    visit.press("delete-model", store_name(folder))
    assert not folder.exists()


def test_a_calibrated_build_ships_from_its_report_without_the_name_of_the_cases(visit, backend):
    assert finished(visit.press("calibrate", "cases")).error is None
    wait_until(lambda: not visit.viewing.saved.is_running)
    assert visit.text("results").count("Use Export") == 2
    visit.press("adopt-variant", "1")
    wait_until(lambda: backend.host.model and backend.host.model.name == "source-int4-asks")
    assert 'placeholder="tuned"' in visit.press("export-variant", "1").html("export")
    bundle = made(visit.type("bundle-name", " Help  desk/.. "))
    origin = (bundle.folder / "model" / "ORIGIN.md").read_text()
    assert (bundle.folder.name, bundle.manifest.title) == ("help-desk-1", "Help desk/..")
    assert "`source, calibrated`" in origin and "on 3 of its maker's own cases" in origin
    files = (path for path in bundle.folder.rglob("*") if path.suffix in (".md", ".json", ".jsonl", ".yaml"))
    assert [path.name for path in files if re.search(r"\basks\b", path.read_text())] == []
    assert made(visit.press("close-export").press("export-variant", "1")).manifest.title == "tuned"


def test_a_later_report_says_that_a_build_may_have_seen_its_cases(visit, home):
    assert finished(visit.press("calibrate", "cases")).error is None
    wait_until(lambda: not visit.viewing.saved.is_running)
    [folder] = (home / "calibrated").iterdir()
    assert run(visit.type("against", str(folder)), "fidelity").title.endswith("against source-int4-asks")
    assert "source-int4-asks was calibrated on 3 of the cases in asks" in visit.text("experiment")


def test_a_stopped_calibration_leaves_nothing_and_can_begin_again(visit, home):
    plain, task = visit.viewing.saved, visit.press("calibrate").session[LastCalibration].task
    assert "Another calibration is running" in visit.press("calibrate").text("toast")
    wait_until(lambda: task.progress and task.progress.detail.startswith("2 of 3"), seconds=120)
    assert finished(visit.press("stop-task", task.id)).error is None
    assert (list((home / "calibrated").iterdir()), visit.viewing.saved) == ([], plain)
    assert "Calibrate int4" in visit.text("results")
    assert finished(visit.press("calibrate")).error is None
    assert visit.viewing.saved.run.experiment.cases == plain.run.experiment.cases


def test_a_failure_is_shown_beside_the_button(visit, monkeypatch):
    monkeypatch.setattr(plan, "free_memory", lambda: 10**6)
    finished(visit.press("calibrate"))
    assert "1 MB is available" in visit.text("results")


def test_the_cases_that_judge_are_not_shown_as_examples_either(visit, monkeypatch):
    pool = ExamplePool(tuple(PoolEntry(prompt, "Yes", {}) for prompt in PROMPTS)).keep("asks")
    examples = [{"user": f"Answer this. {prompt}", "assistant": "Yes"} for prompt in PROMPTS[:4]]
    visit.type("option-example_pool", pool).type("option-nearest_examples", "2")
    run(visit.type("option-examples", json.dumps(examples)), "fidelity")
    written, tokenizer = [], visit.session.backend.host.model.tokenizer

    def write_texts(*given):
        written.extend((found := texts.write_texts(*given)).ids)
        return found

    monkeypatch.setattr(plan, "write_texts", write_texts)
    assert finished(visit.press("calibrate", "cases")).error is None
    judge, text = (
        visit.viewing.saved.run.experiment,
        "".join(tokenizer.decode_with_markers(ids, None) for ids in written),
    )
    assert {prompt for prompt in PROMPTS if prompt in text} == set(PROMPTS) - {case.prompt for case in judge.cases}
    assert (judge.base.example_pool, len(judge.base.examples)) == (pool, 4)


def test_a_comparison_on_labels_offers_to_tell_the_model_its_task(visit_with, tmp_path, upload):
    rows = [f"Ticket {number},{('billing', 'bug')[number % 2]}" for number in range(6)]
    (sheet := tmp_path / "tickets.csv").write_text("\n".join(["text,team", *rows]))
    visit = visit_with(tiny.write_checkpoint(tmp_path / "source")).type("tabs", "Experiments").look()
    visit.type("option-max_new_tokens", "12").press("attach-cases-file", text=upload(sheet))
    tell, keep = visit.press("run-experiment", "fidelity").session.alert.buttons
    assert visit.viewing.saved is None

    told = run(visit, tell.subject).run
    assert {result.text for result in told.results.values()} <= {"billing", "bug"} and len(told.results) == 12
    assert Code.LIKELY_MISTAKE not in {notice.code for notice in told.notices}
    untold = run(visit, keep.subject).run
    assert "would score 50%, so these scores say nothing about the builds" in visit.text("results")
    assert not untold.experiment.base.prompt_template
    assert Code.LIKELY_MISTAKE in {notice.code for notice in untold.notices}


def test_a_label_is_shown_whole_though_only_its_first_tokens_are_compared(visit_with, tmp_path, upload):
    rows = [f"Ticket {number},{('billing', 'shipping')[number % 2]}" for number in range(6)]
    (sheet := tmp_path / "tickets.csv").write_text("\n".join(["text,team", *rows]))
    visit = visit_with(tiny.write_checkpoint(tmp_path / "source")).type("tabs", "Experiments").look()
    visit.type("option-max_new_tokens", "12").press("attach-cases-file", text=upload(sheet))
    told = run(visit, "fidelity-told").run
    pairs, name = fidelity_report(told).pairs, told.variants[0].name
    assert all(len(second.drifts) == 1 for _, second in pairs)
    for label in ("billing", "shipping"):
        assert visit.text("results").count(f"{name} says {label}") == sum(first.text == label for first, _ in pairs)
