"""Benchmarks experiments against running the same requests one by one in onnxruntime-genai."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from benchmarks.accuracy import FOLDER
from benchmarks.common import PROMPT, TEXT_MODEL, converted, evict_prompts, our_worker, passage_ids
from benchmarks.peers.programs import peer
from benchmarks.table import Row, comparison, interleaved, seconds
from engine import GeneratorParams
from engine.evaluation.cases.case import Case
from engine.evaluation.cases.reading import read_cases
from engine.evaluation.scoring import choose_scoring
from engine.experiments.axes import read_axes
from engine.experiments.design import Experiment, request_for
from engine.experiments.execution import run_experiment
from engine.experiments.run import Run
from engine.sources.catalogue import DEFAULT_MODEL
from playground.backend.shared import Backend
from playground.experiments.examples import SAMPLES

_LONG_REPLY, _SHORT_REPLY, _COMMON_TOKENS = 128, 4, 400
_QUESTIONS = ("Which team?", "Name the team.", "Answer with one word.", "Billing, bug, shipping or account?")


def run() -> Iterator[Row]:
    with our_worker(converted(TEXT_MODEL)) as backend:
        yield _sampling_grid(backend)
        yield from _cases(backend)
    with our_worker(converted(DEFAULT_MODEL)) as backend:
        if FOLDER.is_dir():
            yield _sheet(backend, FOLDER / "banking77" / "bank10.csv")
        yield _sheet(backend, SAMPLES / "payments.csv")


def sixteen_cells(new_tokens: int, seeds: int = 1) -> Experiment:
    """Returns an experiment on one prompt with four temperatures times four values of top_p."""
    base = GeneratorParams("balanced", max_new_tokens=new_tokens, min_length=10**6)
    axes = read_axes([("temperature", "0.4 to 1.3 by 0.3"), ("top_p", [0.5, 0.8, 0.9, 1.0])])
    return Experiment(base, (Case.of(PROMPT),), axes, seeds=tuple(range(seeds)))


def cold_seconds(backend: Backend, experiment: Experiment) -> float:
    """Runs the experiment with an empty prefix cache, and returns how long it took."""
    evict_prompts(backend)
    return seconds(lambda: run_experiment(Run(experiment), lambda build: nullcontext(backend.host.current())))


def _prompts(backend: Backend, experiment: Experiment) -> list[list[int]]:
    requests = (
        request_for(experiment.params(variant), case) for variant in experiment.variants for case in experiment.cases
    )
    return [backend.host.current()._intake.validate(request)[0].prompt.ids.tolist() for request in requests]


def _sampling_grid(backend: Backend) -> Row:
    experiment = sixteen_cells(_LONG_REPLY)
    searches = [
        {"do_sample": True, "top_k": experiment.base.top_k, **variant.settings} for variant in experiment.variants
    ]
    ids = _prompts(backend, experiment)[0]
    with peer("genai", converted(TEXT_MODEL)) as genai:
        mine, theirs = interleaved(
            3,
            lambda: cold_seconds(backend, experiment),
            lambda: genai(ids=ids, count=_LONG_REPLY, searches=searches)["times"][-1],
            warm_up=False,
        )
    return comparison(
        "A 16-cell experiment of 128 tokens each, s", mine, "16 runs in genai", theirs, less_is_better=True
    )


def _cases(backend: Backend) -> Iterator[Row]:
    """Times 40 cases under 4 prompt templates. All 160 prompts differ, so each needs a prefill."""
    folder, model = converted(TEXT_MODEL), backend.host.current()
    common = model.tokenizer.decode(passage_ids(folder)[: _COMMON_TOKENS - 8])
    base = GeneratorParams("precise", system_prompt=common, max_new_tokens=_SHORT_REPLY, min_length=10**6)
    axes = read_axes([("prompt_template", [f"{{{{prompt}}}}\n{question}" for question in _QUESTIONS])])
    experiment = Experiment(base, read_cases(SAMPLES / "tickets.csv").cases[:40], axes)
    prompts = _prompts(backend, experiment)
    with peer("genai", folder) as genai:
        mine, rewinding = interleaved(
            3,
            lambda: cold_seconds(backend, experiment),
            lambda: genai(prompts=prompts, counts=[_SHORT_REPLY] * len(prompts), rewinds=True)["seconds"],
            warm_up=False,
        )
        one_by_one = [genai(prompts=prompts, counts=[_SHORT_REPLY] * len(prompts), rewinds=False)["seconds"]]
    work = "40 cases after a common 400 tokens, times 4 templates, s"
    yield comparison(work, mine[-1:], "genai, one by one", one_by_one, less_is_better=True)
    yield comparison("The same", mine, "genai, rewinding to the common part", rewinding, less_is_better=True)


def _sheet(backend: Backend, file: Path) -> Row:
    """Times a sheet under its task's first prompt and constraint. genai writes as many tokens, with no constraint."""
    scored = choose_scoring(read_cases(file).cases)
    plain = Experiment(GeneratorParams(), scored.cases, checks=scored.checks, task_name=scored.task)
    recipe = plain.task.recipe()
    held = {"labels": recipe.labels} if recipe.labels else {"json_schema": json.dumps(recipe.schema)}
    base = GeneratorParams("precise", prompt_template=recipe.templates[0], max_new_tokens=128, **held)
    experiment = replace(plain, base=base)
    run_experiment(run := Run(experiment), lambda build: nullcontext(backend.host.current()))
    prompts, counts = _prompts(backend, experiment), [len(result.token_ids) for result in run.sorted_results()]
    with peer("genai", converted(DEFAULT_MODEL)) as genai:
        mine, theirs = interleaved(
            3,
            lambda: cold_seconds(backend, experiment),
            lambda: genai(prompts=prompts, counts=counts, rewinds=True)["seconds"],
            warm_up=False,
        )
    work = f"The {len(prompts)} cases of {file.name}, on Granite, s"
    return comparison(work, mine, "genai, rewinding to the common part", theirs, less_is_better=True)
