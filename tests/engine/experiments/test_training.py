"""Training, with the real torch and PEFT on tiny models."""

import importlib.util
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest

from engine import GeneratorParams, InputError, Model, NotEnoughMemoryError
from engine.evaluation.cases.case import Case
from engine.evaluation.checks.verdict import Attempt
from engine.evaluation.scoring import choose_scoring
from engine.experiments.design import Experiment, request_for
from engine.experiments.search_space import settings_to_train_for
from engine.experiments.training import child
from engine.experiments.training.chat_check import check_chat
from engine.experiments.training.plan import ENVIRONMENT, plan_training
from engine.experiments.training.samples import SampleMaker
from engine.experiments.training.trainer import Training
from engine.sources.trained import trained_adapters, training_record
from playground.wording.teaching import describe_plan
from run import ROOT
from tests.engine.experiments.test_rungs import FRUIT, write_cases
from tests.support import architectures, tiny
from tests.support.oracles import run_oracle
from tests.support.running import InspectableModel, cli, wait_until
from tests.support.tools import MARKERS, TEMPLATES

WEATHER = [{"name": "weather", "parameters": {"properties": {"city": {"type": "string"}}, "required": ["city"]}}]
TASKS = {
    "label": ({"reply_start": "Is:", "prompt_template": "Text: {{prompt}}"}, lambda at: "ab"[at % 2]),
    "extract fields": ({}, lambda at: json.dumps({"name": f"é{at}", "sum": at})),
    "number": ({"raw": True}, lambda at: str(100 + at)),
    "free text": ({"system_prompt": "Be brief."}, lambda at: f"It is the case that has the number {at}."),
    "call a tool": ({"tools": WEATHER}, lambda at: f"weather(city='C{at}')" if at % 3 else "none"),
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.write_checkpoint(tmp_path_factory.mktemp("training") / "base", eos_token_id=tiny.END)


def planned(model, cases, epochs=None, **options):
    scored = choose_scoring(cases)
    experiment = Experiment(GeneratorParams("precise", **options), scored.cases, task_name=scored.task)
    params = settings_to_train_for(experiment.base, experiment.task.recipe(), model)
    return plan_training(model, params, experiment.scoring, scored.cases, epochs)


def test_the_apps_own_environment_has_no_torch():
    assert [name for name in ("torch", "peft", "transformers") if importlib.util.find_spec(name)] == []


@pytest.mark.parametrize("task", TASKS)
def test_a_sample_is_the_engines_prompt_and_a_reply_that_the_engine_allows_and_scores_right(tmp_path, task):
    source = tiny.write_checkpoint(tmp_path / "base", eos_token_id=tiny.END)
    tiny.write_tokenizer(source, template=TEMPLATES["hermes"], more=MARKERS)
    model, (options, answer) = InspectableModel(source), TASKS[task]
    plan = planned(model, [Case.of(f"Case {at}", expected=answer(at)) for at in range(9)], **options)
    assert (plan.scoring.task.name, len(plan.cases), len(plan.validation)) == (task, 8, 1)
    for case, (prompt, reply) in zip(plan.cases, Training.of(plan).job["samples"], strict=True):
        request = request_for(plan.params.replace(max_new_tokens=60), case)
        sent = model.prompt_ids(request)
        assert prompt == sent + list(plan.params.reply_start.encode())
        if case.expected != "none":
            # A reply that is given whole is refused if it breaks the grammar, and is read like a generated one.
            ends_itself = plan.params.labels or plan.params.json_schema
            start = (*prompt[len(sent) :], *(reply[:-1] if ends_itself else reply))
            [given] = model.submit(replace(request, reply_start=start)).result()
            parts = given.parts()
            attempt = Attempt(parts.outcome, parts.calls)
            assert plan.scoring.judge(case, attempt, len(plan.params.reply_start)).passed
            assert (reply[-1], given.ended_itself) == (tiny.END, True)


@pytest.mark.parametrize("template", ["{{prompt}}", "{{ prompt }}", "Text: {{prompt}} {{shop}}"])
def test_a_raw_reply_is_set_apart_from_the_word_that_its_prompt_ends_in(checkpoint, template):
    cases = [Case.of(f"Case {at}", expected=f"It has the number {at}.", shop="North") for at in range(9)]
    params = GeneratorParams("precise", raw=True, prompt_template=template)
    scoring = Experiment(params, cases).scoring
    [(_, reply)] = SampleMaker(InspectableModel(checkpoint), params, scoring).samples(cases[:1])
    assert bytes(reply[:-1]) == b" It has the number 0."


def test_one_question_with_many_answers_leaves_nothing_to_learn_from(checkpoint):
    with pytest.raises(InputError, match="none is left to learn from"):
        planned(InspectableModel(checkpoint), [Case.of("Any number?", expected=str(at)) for at in range(9)])


def test_the_plan_says_what_it_downloads_and_checks_memory(checkpoint, monkeypatch):
    plan = planned(InspectableModel(checkpoint), [*FRUIT, Case.of("No answer", expected="")])
    said = describe_plan(plan)
    assert "learn from 43 cases for 10 epochs, with 5 more for validation. 1 case without a right reply" in said
    assert "It first downloads torch, transformers and PEFT (about " in said
    monkeypatch.setattr("engine.experiments.training.plan.free_memory", lambda: 10**9)
    with pytest.raises(NotEnoughMemoryError, match=r"needs about 1\.0 GB of memory"):
        plan.require_memory()


def test_what_cannot_be_trained_is_refused_before_anything_is_installed(checkpoint, tiny_text, tmp_path, home):
    cases, out = write_cases(tmp_path / "fruit.csv", FRUIT), tmp_path / "out"

    def refusal(model=checkpoint, file=cases, *more):
        return cli("train", "--model", model, "--cases", file, "--out", out, *more, status=2)

    assert "training needs the original safetensors checkpoint" in refusal(tiny_text)
    assert "at least 4 cases with a right reply" in refusal(checkpoint, write_cases(tmp_path / "few.csv", FRUIT[:3]))
    assert "does not think" in refusal(checkpoint, cases, "--set", "thinking=on")
    assert (out.exists(), (home / "environments").exists()) == (False, False)
    (out / "mine").mkdir(parents=True)
    assert "already exists" in refusal()


def test_a_loss_of_everyday_answers_is_a_warning_with_an_example(tmp_path):
    before = ["It is Paris.", "19", "Mars", "Cold", *[""] * 6]
    assert check_chat(tmp_path, before, ["Paris", "billing", "Mars", "cold", *[""] * 6]) == []
    [warning] = check_chat(tmp_path, before, ["billing"] * 10)
    assert "gets 0 of 10 everyday questions right, against 4 before" in warning.text


@pytest.mark.usefixtures("environments")
def test_a_killed_training_goes_on_and_its_merged_result_has_pefts_log_probabilities(checkpoint, tmp_path):
    flags = ["train", "--model", checkpoint, "--cases", write_cases(tmp_path / "fruit.csv", FRUIT), "--threads", "1"]
    flags += ["--epochs", "30", "--json", "--out"]
    whole = json.loads(cli(*flags, tmp_path / "whole"))
    assert (whole["validation"]["total"], whole["cases"], whole["source"]) == (5, 43, "fruit.csv")
    assert whole["validation"]["passed"] >= 4
    command = [sys.executable, ROOT / "app.py", *flags, tmp_path / "killed"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as app:
        wait_until((tmp_path / "killed" / ".work" / "checkpoint.pt").exists)
        children = psutil.Process(app.pid).children(recursive=True)
        app.kill()
    wait_until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in children))
    assert not training_record(tmp_path / "killed").is_finished
    assert "a training on other cases or settings" in cli(*flags, tmp_path / "killed", "--epochs", "2", status=2)
    notes = cli(*flags, tmp_path / "killed", notes=True)
    assert "step 1 of" not in notes
    weights = [(tmp_path / name / "adapter_model.safetensors").read_bytes() for name in ("whole", "killed")]
    assert weights[0] == weights[1]
    ids = architectures.IDS[:40]
    job = ("adapter_logprobs", {"base": checkpoint, "adapter": tmp_path / "whole", "ids": ids})
    [theirs] = run_oracle("with_transformers", job, overlay="mobius")
    ours, of_base = (
        [one[2] for one in Model(source, precision="fp32").score(ids)][1:]
        for source in (tmp_path / "whole", checkpoint)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert not np.allclose(ours, of_base, atol=0.05)


@pytest.mark.usefixtures("environments")
def test_samples_that_share_a_row_have_the_logits_that_they_have_alone(tmp_path):
    root, _ = architectures.checkpoints()
    ENVIRONMENT.install(lambda: False)
    cases = [Case.of("x" * (3 * at), expected="ab"[at % 2] * (1 + at % 2)) for at in range(1, 9)]
    jobs = {}
    for name in architectures.CONFIGS:
        plan = planned(InspectableModel(root / name), cases)
        jobs[name] = Training.of(plan).job | {"base": str(root / name), "threads": 1, "can_pack": plan.can_pack}
    assert {name for name, job in jobs.items() if not job["can_pack"]} == {
        "mistral-window",
        "gemma3",
        "lfm2",
        "lfm2-biased",
    }
    script = f"""
import json, runpy, sys, torch
torch.cpu._is_avx512_bf16_supported = lambda: False
child = runpy.run_path({child.__file__!r})
for name, job in json.load(sys.stdin).items():
    trainer, samples = child["Trainer"](job), job["samples"]
    packed = torch.cat([trainer.logits(*one) for one in child["passes"](samples, job["can_pack"])])
    alone = [trainer.model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1] for prompt, reply in samples]
    torch.testing.assert_close(packed, torch.cat(alone), atol=1e-3, rtol=0, msg=name)
    losses = [trainer.step(samples, 1e-3) for _ in range(3)]
    assert losses[2] < losses[0], name
"""
    done = subprocess.run([ENVIRONMENT.python, "-c", script], input=json.dumps(jobs), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.usefixtures("environments")
def test_a_search_trains_on_no_held_out_case_and_ships_the_trained_model(checkpoint, tmp_path):
    write_cases(tmp_path / "fruit.csv", FRUIT)
    (sweep := tmp_path / "fruit.yaml").write_text(
        "cases: fruit.csv\nset: {max_new_tokens: 8}\noptimize: {trials: 2, train: true}\n"
    )
    report = json.loads(cli("sweep", sweep, "--model", checkpoint, "--json", "--threads", "1"))
    [adapter], rungs = trained_adapters(), report["held_out"]["rungs"]
    assert list(rungs) == ["prompt", "nearest examples", "training", "no language model"]
    assert (rungs["training"]["settings"]["model"], training_record(adapter).cases) == (str(adapter), 28)
    assert {own["total"] for own in rungs.values()} == {16}
    flags = ["--model", adapter, "--preset", adapter / "preset.yaml", "--cases", tmp_path / "fruit.csv"]
    cli("export", *flags, "--to", "bundle", "--out", tmp_path / "bundle")
    verified = json.loads(cli("verify", tmp_path / "bundle", "--json"))
    assert (verified["same"], verified["total"]) == (48, 48)
