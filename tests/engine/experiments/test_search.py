"""The search, and the comparison of two builds."""

import json
import random
from dataclasses import replace
from statistics import median

import numpy as np
import pytest

from engine import GeneratorParams, InputError
from engine.core.requests.arguments import make_request
from engine.evaluation.cases.case import Case
from engine.evaluation.cases.reading import read_cases
from engine.evaluation.checks.check import make_check
from engine.evaluation.tasks.base import Recipe
from engine.experiments.design import Variant
from engine.experiments.ranking import held_out, variant_score
from engine.experiments.search_space import DEFAULT_FOR_ANSWERS
from engine.experiments.split import split_cases
from engine.shipping.exports import export
from playground.experiments.examples import SAMPLES
from playground.wording.findings import describe_held_out
from tests.support import real, tiny
from tests.support.experiments import carried_out, judge, searching, swept
from tests.support.oracles import ask_genai, ask_transformers
from tests.support.running import INPUTS, InspectableModel, cli, reply
from tests.support.scripted import scripted_model
from tests.support.shipping import destination
from tests.support.tools import MARKERS, TEMPLATES

TICKETS = read_cases(SAMPLES / "tickets.csv").cases
# The options of the first rung alone. test_rungs.py has the searches with nearest examples.
PROMPTS = tuple(name for name in DEFAULT_FOR_ANSWERS if name != "nearest_examples")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return InspectableModel(tiny.tiny_model(tmp_path_factory.mktemp("search") / "model", eos_token_id=tiny.END))


def test_the_parts_are_apart_even_and_keep_twins_together():
    cases = (*TICKETS, *(Case.of(case.prompt.upper(), expected=case.expected) for case in TICKETS[:40]))
    split = split_cases(searching(cases))
    parts = [{cases[number].prompt.lower() for number in part} for part in vars(split).values()]
    assert ([len(part) for part in parts], len(set.union(*parts))) == ([48, 32, 40], 120)
    assert max(map(max, vars(split).values())) == 119  # The copies are left out.
    assert [cases[number].expected for number in split.held_out if number < 120].count("bug") == 10
    with pytest.raises(InputError, match="at least 4 different cases"):
        split_cases(searching(["a", "b", "c", "A."]))
    with pytest.raises(InputError, match="cannot vary the model"):
        split_cases(searching(TICKETS, axes={"precision": "int4"}))


def test_nothing_of_the_held_out_cases_reaches_a_trial(model):
    cases = [Case.of(f"Case <{number}>", expected="ab"[number % 2]) for number in range(48)]
    unseen = split_cases(searching(cases)).held_out
    run = carried_out(model, searching(cases, GeneratorParams(max_new_tokens=3), trials=12, options=PROMPTS))
    settings = json.dumps([trial.variant.settings for trial in run.trials])
    assert ("Case <" in settings, [number for number in unseen if f"<{number}>" in settings]) == (True, [])
    tested = {place.variant for place in run.results if place.case in unseen}
    assert tested == {run.trials[0].variant.key, run.winner.key}
    assert (len(run.trials), any(trial.is_pruned for trial in run.trials)) == (13, True)
    assert all(len(run.results_of(trial.variant)) < len(run.split.scored) for trial in run.trials if trial.is_pruned)


def test_a_search_that_is_resumed_ends_as_one_that_never_stopped(model):
    cases = [Case.of(f"Case {number}", expected="ab"[number % 2]) for number in range(40)]
    experiment = searching(cases, GeneratorParams(max_new_tokens=3), trials=9, options=PROMPTS)
    whole, cut = carried_out(model, experiment), carried_out(model, experiment, until=lambda run: len(run.trials) > 7)
    before = dict(cut.results)
    assert 0 < len(before) < len(whole.results)
    assert (cut.ending, carried_out(model, cut).trials, cut.ending) == (None, whole.trials, whole.ending)
    assert all(cut.results[place] is result for place, result in before.items())


def test_a_search_whose_suggestions_have_changed_keeps_its_saved_trials(model, monkeypatch):
    cases = [Case.of(f"Case {number}", expected="ab"[number % 2]) for number in range(24)]
    cut = carried_out(
        model,
        searching(cases, GeneratorParams(max_new_tokens=3), trials=5, options=PROMPTS),
        lambda run: len(run.trials) > 2,
    )
    saved = list(cut.trials)
    monkeypatch.setattr("engine.evaluation.tasks.label.Label.recipe", lambda task: Recipe(["Other: {{prompt}}"]))
    assert (carried_out(model, cut).trials[: len(saved)], len(cut.trials)) == (saved, 6)


def test_a_trial_is_stopped_at_the_first_stage_where_it_is_below_the_median(model):
    cases = [Case.of(f"Case {number}", expected="ab"[number % 2]) for number in range(72)]
    run = carried_out(model, searching(cases, GeneratorParams(max_new_tokens=3), trials=12, options=PROMPTS))
    for trial in run.trials[3:]:
        whole = [one.variant for one in run.trials[: trial.number] if not one.is_pruned]
        ends = [
            size
            for size in (9, 18, 27)
            if variant_score(run, trial.variant, stage := run.split.scored[:size]).score
            < median(variant_score(run, one, stage).score for one in whole)
        ]
        assert len(run.results_of(trial.variant, run.split.scored)) == [*ends, 36][0]


def test_the_users_own_variants_compete_as_they_are(tmp_path):
    model = InspectableModel(scripted_model(tmp_path, "Yes", loops=True))
    cases = [Case.of(str(number), expected="Yes") for number in range(9)]
    own = (Variant("long", {"max_new_tokens": 6}), Variant("short", {"max_new_tokens": 3}))
    experiment = replace(searching(cases, GeneratorParams(max_new_tokens=9), options=("raw",)), listed=own)
    run = carried_out(model, experiment)
    assert ([trial.variant for trial in run.trials[1:]], run.winner) == (list(own), own[1])


@pytest.mark.parametrize(("thinking", "has_room"), [("on", True), ("off", False)])
def test_a_thought_keeps_its_room_in_a_search(tmp_path, thinking, has_room):
    script = "<think>Let me think this over.</think>a" if has_room else "a"
    model = InspectableModel(scripted_model(tmp_path, script, template=TEMPLATES["hermes"], more=MARKERS))
    cases = [Case.of(str(number), expected="ab"[number % 2]) for number in range(12)]
    run = carried_out(model, searching(cases, GeneratorParams(thinking=thinking, max_new_tokens=90), trials=3))
    limits = {run.experiment.params(one).max_new_tokens for one in run.variants[1:] if not one.settings.get("raw")}
    assert limits == {90 if has_room else 6}


def test_a_search_for_fields_builds_prompt_schema_and_examples_from_the_columns(model, tmp_path):
    keys = {"set": {"max_new_tokens": 2}, "check": {"json_fields": "date, amount, payee"}}
    keys |= {"optimize": {"trials": 1, "options": list(PROMPTS)}}
    [_, trial] = carried_out(model, swept(tmp_path, cases=SAMPLES / "payments.csv", **keys)).variants
    assert '"date" (YYYY-MM-DD), "amount" (number), "payee"' in trial.settings["prompt_template"]
    schema = make_check("json_schema", trial.settings["json_schema"])
    assert [judge(schema, example["assistant"]) for example in trial.settings["examples"]] == [True] * 8


def test_with_no_expected_answers_it_aims_at_ending_without_a_loop(tmp_path):
    scripted_model(tmp_path / "model", "Yes", loops=False)
    (tmp_path / "sweep.yaml").write_text(
        "model: model\ncases: [a, b, c, d, e, f]\nset: {max_new_tokens: 2}\n"
        "vary: {max_new_tokens: [1, 2, 9]}\noptimize: {trials: 30}\n"
    )
    report = json.loads(cli("sweep", tmp_path / "sweep.yaml", "--json", "--out", tmp_path / "out.csv"))
    assert (report["best"]["settings"], report["held_out"]["best"]["score"]) == ({"max_new_tokens": 9}, 1)
    assert (report["held_out"]["start"]["score"], report["held_out"]["real_gain"]) == (0, False)
    assert 1 < len(report["cells"]) <= 4
    assert report["verdict"].endswith("only that replies end without a loop, and not that they are good.")


def test_a_budget_of_minutes_ends_it(model):
    run = carried_out(model, searching("abcdef", GeneratorParams(max_new_tokens=9), trials=None, minutes=1e-9))
    assert (len(run.trials), describe_held_out(held_out(run))[:23]) == (1, "No real gain: no trial ")


def test_on_real_tickets_the_winner_gains_and_genai_gives_its_answers(converted):
    model = InspectableModel(converted(real.SMOL_135M, "fp32"))
    base = GeneratorParams("precise", max_new_tokens=6)
    run = carried_out(model, searching(TICKETS[:72], base, trials=3))
    found = held_out(run)
    assert found.start.score < 0.1 < 0.3 < found.best.score, describe_held_out(found)
    program = export("python", run.experiment.params(run.winner), destination(model.folder.path)).text
    ours = run.results_of(run.winner, run.split.held_out[:8])
    jobs = [("run_program", {"text": program, "question": TICKETS[result.place.case].prompt}) for result in ours]
    assert ask_genai(*jobs) == [f"{result.answer.lstrip()}\n" for result in ours]


def test_on_random_labels_it_reports_no_real_gain(model):
    chance = random.Random(0)
    cases = [Case.of(str(number), expected=chance.choice("abc")) for number in range(90)]
    found = held_out(carried_out(model, searching(cases, GeneratorParams(max_new_tokens=3), trials=6)))
    assert found.over_start.is_significant
    assert describe_held_out(found).startswith("No real gain")


def test_a_build_has_no_drift_from_itself_and_a_coarser_one_has(tmp_path):
    source = tiny.write_checkpoint(tmp_path / "source")
    flags = [
        "--model",
        source,
        "--cases",
        INPUTS / "tickets.csv",
        "--set",
        "max_new_tokens=6",
        "--set",
        "reply_start=So",
    ]
    same, coarse = (json.loads(cli("fidelity", *flags, "--against", other, "--json")) for other in (source, "int4"))
    assert [same[name] for name in ("mean_kl", "top_token_agreement", "changed_answers", "cases")] == [0, 1, 0, 20]
    assert (coarse["mean_kl"] > 0, coarse["changed_answers"] == len(coarse["changes"]) > 0) == (True, True)
    assert 0 < coarse["against"]["size_bytes"] < coarse["model"]["size_bytes"]
    assert all(
        coarse[side][name] > 0 for side in ("model", "against") for name in ("tokens_per_second", "peak_memory_bytes")
    )


def test_of_a_label_only_the_tokens_that_were_drawn_are_compared(tmp_path):
    source = tiny.write_checkpoint(tmp_path / "source")
    flags = ["--model", source, "--against", source, "--set", 'labels=["billing", "bug"]', "--json"]
    report = json.loads(cli("fidelity", *flags))
    # Each letter is a token, and the second settles the label.
    assert [report[name] for name in ("cases", "tokens", "mean_kl", "top_token_agreement")] == [5, 10, 0, 1]


@pytest.mark.parametrize("setting", ['labels=["a", "b", "c", "d", "e", "f", "g", "h"]', "regex=[a-h]"])
def test_the_builds_agree_where_they_choose_the_same_allowed_token(tmp_path, setting):
    source = tiny.write_checkpoint(tmp_path / "source", eos_token_id=tiny.END)
    flags = ["--model", source, "--against", "int4", "--set", setting, "--json"]
    (tmp_path / "cases.txt").write_text("\n".join(f"Case {number**3}" for number in range(40)))
    report = json.loads(cli("fidelity", *flags, "--cases", tmp_path / "cases.txt"))
    # A reply has one choice, which is its letter.
    assert round(report["tokens"] * (1 - report["top_token_agreement"])) == report["changed_answers"] > 0


def test_builds_that_cannot_be_compared_are_refused(tiny_text, own_copy):
    assert "already an ONNX model" in cli(
        "fidelity", "--model", tiny_text, "--against", "int4", "--set", "max_new_tokens=2", status=2
    )
    swapped = {"a": ord("b"), "b": ord("a")}
    tiny.edit_json(own_copy / "tokenizer.json", lambda tokenizer: tokenizer["model"]["vocab"].update(swapped))
    assert "different tokenizer" in cli(
        "fidelity", "--model", tiny_text, "--against", own_copy, "--set", "max_new_tokens=2", status=2
    )


def test_the_kl_of_int8_from_fp32_agrees_with_transformers(converted, tmp_path):
    exact, coarse, question = (
        converted(real.SMOL_135M, "fp32"),
        converted(real.SMOL_135M, "int8"),
        "Why is the sky blue?",
    )
    (tmp_path / "cases.txt").write_text(question)
    flags = ["--model", exact, "--against", coarse, "--cases", tmp_path / "cases.txt", "--set", "max_new_tokens=24"]
    ours, model = json.loads(cli("fidelity", *flags, "--json")), InspectableModel(exact)
    ids = model._intake.validate(make_request(question, GeneratorParams()))[0].prompt.ids.tolist()
    job = {"ids": ids, "reply": reply(model, question, max_new_tokens=24).token_ids, "file": tmp_path / "int8.npy"}
    ask_genai(("save_logits", {"folder": coarse, **job}))
    [theirs] = ask_transformers("kl", ("kl_to", {"folder": real.download(real.SMOL_135M).root, **job}))
    assert (ours["tokens"], ours["top_token_agreement"]) == (24, np.mean(theirs["agrees"]))
    assert ours["mean_kl"] == pytest.approx(np.mean(theirs["kl"]), rel=0.02)


def test_speed_suggests_one_of_the_thread_counts_that_it_measured(tiny_text):
    report = json.loads(cli("speed", "--model", tiny_text, "--json"))
    assert report["runs"][0]["threads"] == 1
    assert report["suggested_threads"] in [run["threads"] for run in report["runs"]]
    assert all(figure > 0 for run in report["runs"] for figure in run.values())


def test_a_build_whose_name_is_too_long_for_a_path_is_refused_as_a_model(tiny_text):
    flags = "--model", tiny_text, "--set", "max_new_tokens=1", "--against", "x" * 300
    assert "There is no folder" in cli("fidelity", *flags, status=2)
