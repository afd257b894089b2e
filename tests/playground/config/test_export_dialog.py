"""The Export dialog: what it refuses, and the bundles that it makes."""

import json
import re
import zipfile
from dataclasses import replace
from io import BytesIO

import pytest

from engine import InputError
from engine.evaluation.cases.case import Case
from engine.experiments.design import Experiment
from engine.experiments.ranking import ranked
from engine.shipping.archives import zipped
from playground.backend.experiment_task import load_options_of, start_experiment
from playground.settings.settings import option_field
from tests.support import tiny
from tests.support.running import wait_until
from tests.support.tab import Visit, restarted


@pytest.fixture
def visit(visit_with, tmp_path):
    visit = visit_with(tiny.tiny_model(tmp_path / "model", eos_token_id=tiny.END))
    return visit.type("tabs", "Config").type("preset", "precise").type(option_field("regex"), "(a|b)")


def made(visit):
    """Presses "Make the bundle", and returns the bundle once it is made."""
    bundle = visit.press("make-bundle").session.backend.bundles.listing()[0]
    bundle.task.ended.wait()
    assert bundle.task.error is None
    return bundle


def cases_in(bundle):
    return [json.loads(line) for line in (bundle.folder / "cases.jsonl").read_bytes().splitlines()]


def scored(visit, seeds=(0,), **options):
    """Runs an experiment with the tab's settings, shows it, and returns it."""
    backend, cases = visit.session.backend, tuple(Case.of(f"Ticket {n}", expected="ab"[n % 2]) for n in range(6))
    experiment = Experiment(visit.settings.params.replace(**options), cases, seeds=seeds)
    saved = backend.experiments.new(experiment, load_options_of(backend.host.current()), "My tickets.csv, 6 cases")
    start_experiment(backend.host, saved).ended.wait()
    visit.viewing.show(saved)
    return saved


def test_the_raw_switch_on_the_bench_is_the_one_that_is_exported(visit):
    turn = visit.type(option_field("raw"), True).press("bench-example", "<|user|>Hi").settled()
    bundle = made(visit.press("export"))
    assert (bundle.folder / "prompt" / "chat.txt").read_text() == "{{turns}}{{message}}"
    [case] = cases_in(bundle)
    assert (case["question"], case["token_ids"]) == ("<|user|>Hi", list(turn.reply.token_ids))


def test_what_cannot_be_exported_is_said_under_the_option_and_refused_until_it_is_left_out(visit):
    reason = "onnxruntime-genai fails if it is used together with regex"
    assert f"Cannot be exported: {reason}" in visit.type(option_field("num_beams"), "2").text("num_beams-note")
    assert any(reason in notice.text for notice in scored(visit).run.notices)
    text = visit.press("export").text("export")
    assert (f"num_beams cannot be exported: {reason}" in text, "Make the bundle" in text) == (True, False)
    assert f"num_beams is left out: {reason}" in visit.press("export-leaving-out").text("export")
    assert json.loads((made(visit).folder / "settings.json").read_text())["search"]["num_beams"] == 1
    assert "cannot be exported" in visit.press("close-export").press("export").text("export")


@pytest.mark.parametrize("way", ["as scored", "left out", "earlier release"])
def test_a_variants_bundle_has_its_own_replies_unless_they_would_not_come_again(visit, way):
    run = scored(visit, **({"logit_bias": {"a": 5}} if way == "left out" else {})).run
    [(key, build)] = run.builds.items()
    run.builds[key] = replace(build, rounding="") if way == "earlier release" else build
    for result in list(run.results.values()):
        run.add(replace(result, text="marked"))
    visit.press("export-variant", 0).press("export-leaving-out")
    assert ("are run again" in visit.text("export")) == (way != "as scored")
    bundle = made(visit)
    assert [case["reply"] == "marked" for case in cases_in(bundle)] == [way == "as scored"] * 6
    assert bundle.folder.name == "tuned-1"
    files = (path for path in bundle.folder.rglob("*") if path.is_file())
    assert [path.name for path in files if re.search(b"my.tickets", path.read_bytes(), re.IGNORECASE)] == []
    assert f"{sum(case['passed'] for case in cases_in(bundle))} of 6 cases" in visit.text("bundles")


def test_a_sampled_variants_bundle_has_the_score_of_all_its_seeds(visit):
    score = ranked(scored(visit, seeds=(0, 1, 2), do_sample=True, temperature=50).run)[0]
    made(visit.press("export-variant", 0))
    assert f"({score.passed} of 18 cases)" in visit.text("bundles")


def test_bundles_outlast_a_restart_and_can_be_zipped_and_deleted(visit, sessions):
    first, second = made(visit.press("export")), made(visit.press("export-packages", "windows-ml"))
    assert "onnxruntime-genai-winml 0.18.0 on CPU, through Windows ML" in visit.text("export")
    (second.folder / "bundle.json").write_text("{")
    again = Visit(restarted(sessions)).press("export")
    assert ("tuned-1" in again.text("bundles"), "bundle.json" in again.text("bundles")) == (True, True)
    assert "The first check downloads onnxruntime-genai" in again.text("bundles")
    archive = zipfile.ZipFile(BytesIO(b"".join(zipped(first.folder))))
    assert archive.read("tuned-1/model/model.onnx") == (first.folder / "model" / "model.onnx").read_bytes()
    for name in ("..", "tuned-2"):
        with pytest.raises(InputError):
            again.session.backend.bundles.folder_of(name)
    assert "no longer" in again.press("delete-bundle", "../bundles").text("bundle-alert")
    again.press("delete-bundle", "tuned-1").press("delete-bundle", "tuned-2")
    assert (list(first.folder.parent.iterdir()), again.text("bundles")) == ([], "")


def test_a_bundle_that_is_stopped_leaves_nothing(visit, home):
    visit.type(option_field("regex"), "a{1900}").type(option_field("max_new_tokens"), "2000").press("export")
    [bundle] = visit.press("make-bundle").session.backend.bundles.listing()
    bundle.task.cancel(wait=True)
    assert (visit.text("bundles"), list(home.glob("bundles/*"))) == ("", [])


@pytest.mark.usefixtures("environments")
def test_verify_shows_each_difference_as_text(visit):
    bundle = made(visit.press("export"))
    (bundle.folder / "prompt" / "grammar.lark").write_text('start: "<b>"')
    visit.press("verify-bundle", "tuned-1")
    wait_until(lambda: not bundle.is_busy)
    assert "0 of 1 the same" in visit.text("bundles")
    assert "&lt;b&gt;" in visit.html("bundles")
    assert "0 of 1 the same" in Visit(restarted(visit.session.sessions)).press("export").text("bundles")
    visit.type("genai-version", "newest").press("verify-bundle", "tuned-1")
    assert "is not a version" in visit.text("bundle-alert")
