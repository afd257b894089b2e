"""Hybrid state, windows, three-axis positions and per-layer inputs, against transformers and against a cold start."""

import random
import shutil

import numpy as np
import psutil
import pytest
from PIL import Image

from engine import Finished, GeneratorParams, InputError, Started
from engine.core.requests.request import Generate, Recording
from engine.runtime.plan import CHUNK_SIZE, MAX_SNAPSHOTS
from tests.support.families import BUILDS, WINDOW, as_transformers_js
from tests.support.needs import on_oldest_runtime
from tests.support.oracles import ask_transformers
from tests.support.running import InspectableModel, all_replies, events, first, in_process, logits_of, reply, runner_of

IDS = random.Random(1).choices(range(2, 256), k=700)
LENGTHS, COUNT = (WINDOW - 8, CHUNK_SIZE + 44), 12
HYBRIDS = ("lfm2-builder", "qwen3_5-builder", "granitemoehybrid-mobius")
# Their products of matrices round by how many tokens a step has.
INEXACT = ("gpt_oss-builder",)
# Optimum leaves the soft cap out of Gemma 2's attention.
LOOSE = (*INEXACT, "gemma2-optimum")


@pytest.fixture(scope="module")
def expected(family_builds):
    cases = [(name, n) for name in sorted({build.rpartition("-")[0] for build in BUILDS}) for n in LENGTHS]
    jobs = [("greedy", {"folder": family_builds / name, "ids": IDS[:n], "count": COUNT}) for name, n in cases]
    return dict(zip(cases, ask_transformers("family-tokens", *jobs, overlay="mobius"), strict=True))


def greedy(model, ids):
    return list(reply(model, ids, max_new_tokens=COUNT, end_tokens=["0"]).token_ids)


def submitted(model, ids, start=(), count=4):
    params = GeneratorParams("precise", max_new_tokens=count, end_tokens=["0"])
    return model.submit(
        Generate(params=params, input_ids=tuple(ids), reply_start=tuple(start), recording=Recording(logits=True))
    )


def from_cold(model, *request):
    model._executor.scheduler.clear_cache()
    return logits_of(submitted(model, *request))


def assert_same(build, ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 if build in INEXACT else 0)


@pytest.mark.parametrize("build", BUILDS)
def test_it_gives_transformers_tokens_within_and_past_a_window_and_a_chunk(family_builds, expected, build):
    model = in_process(family_builds / build)
    for length in LENGTHS:
        theirs = expected[build.rpartition("-")[0], length]
        assert greedy(model, IDS[:length]) == theirs["tokens"], length
        # A random model often repeats one token, whatever it attends to. Its lead tells more.
        *_, second, best = np.sort(from_cold(model, IDS[:length], (), COUNT)).T
        np.testing.assert_allclose(best - second, theirs["leads"], atol=0.05 if build in LOOSE else 1e-3)


@pytest.mark.parametrize("build", BUILDS)
def test_a_retry_a_branch_and_a_second_turn_reuse_the_cache_and_equal_a_cold_start(family_builds, build):
    warm, cold, turn = in_process(family_builds / build), in_process(family_builds / build), IDS[:300]
    steps = {
        "first turn": (turn, (), 0),
        "retry": (turn, (), 284),
        "regenerate from here": (turn, IDS[600:670], 300),
        "second turn": (IDS[:400], (), 300),
        "a template that writes the first turn's end anew": ([*IDS[:395], *IDS[500:530]], (), 384),
        "edit of the second message": ([*IDS[:330], *IDS[450:470]], (), 300),
        "edit of the first message": ([*IDS[:270], 7, 8], (), 256),
    }
    for name, (ids, start, least_reused) in steps.items():
        job = list(submitted(warm, ids, start))
        assert first(job, Finished).cached_tokens >= least_reused, name
        assert_same(build, logits_of(job), from_cold(cold, ids, start))


@pytest.mark.parametrize("build", BUILDS)
def test_in_a_batch_each_gets_what_it_gets_alone(family_builds, build):
    model, widths = in_process(family_builds / build), []
    runner, prompts = runner_of(model), [IDS[at : at + length] for at, length in ((0, 40), (50, 9), (100, 70))]
    alone, decode = [from_cold(model, ids, (), 20) for ids in prompts], runner.decode
    samples = [
        reply(model, IDS[:30], "creative", min_length=99, max_new_tokens=9, random_seed=n).token_ids for n in range(3)
    ]
    runner.decode = lambda tokens, *more, **named: widths.append(len(tokens)) or decode(tokens, *more, **named)
    together = all_replies(model, IDS[:30], "creative", min_length=99, max_new_tokens=9, random_seed=0, num_samples=3)
    assert ([one.token_ids for one in together], max(widths)) == (samples, 3)
    jobs = [iter(submitted(model, ids, (), 20)) for ids in prompts]
    in_step = list(zip(*jobs, strict=False))
    for number, job in enumerate(jobs):
        assert_same(build, logits_of([*(row[number] for row in in_step), *job])[:20], alone[number])


@pytest.mark.parametrize("build", HYBRIDS)
def test_any_mix_of_requests_and_stops_equals_cold_starts_and_keeps_few_snapshots(family_builds, build):
    chance, warm, cold = random.Random(1), in_process(family_builds / build), in_process(family_builds / build)
    for _ in range(25):
        texts = [[*IDS[: chance.choice([1, 2, 18, 90, 300])], *IDS[400 : chance.randint(400, 440)]] for _ in "abc"]
        requests = [(ids, IDS[600 : chance.choice([600, 603, 670])], chance.randint(1, 9)) for ids in texts]
        jobs = [submitted(warm, *request) for request in requests]
        next(iter(jobs[0]))
        jobs[0].cancel()
        for job, request in zip(jobs[1:], requests[1:], strict=True):
            assert_same(build, logits_of(job), from_cold(cold, *request))
        held = runner_of(warm).cache._by_length
        assert set(held) <= set(warm._executor.scheduler._slots)
        assert max(map(len, held.values())) <= MAX_SNAPSHOTS + 1


def test_cases_with_a_common_beginning_get_a_snapshot_where_they_part(family_builds):
    model = InspectableModel(family_builds / "lfm2-builder")
    reused = [reply(model, [*IDS[:400], *[n] * 50], max_new_tokens=1).cached_tokens for n in range(4)]
    assert reused == [0, CHUNK_SIZE, 400, 400]


def test_beams_on_recurrent_state_equal_transformers(family_builds):
    search = {"num_beams": 3, "max_new_tokens": 8}
    job = {"folder": family_builds / "lfm2", "ids": IDS[:20], **search}
    [theirs] = ask_transformers("family-beams", ("beams", job), overlay="mobius")
    assert list(reply(InspectableModel(family_builds / "lfm2-builder"), IDS[:20], **search).token_ids) == theirs


@pytest.mark.parametrize("build", ["qwen3_5-builder", "gemma2-builder"])
def test_a_reply_goes_on_unchanged_after_its_worker_is_killed(family_builds, build):
    params = GeneratorParams("creative", max_new_tokens=600, min_length=10**6, random_seed=1)
    with InspectableModel(family_builds / build, isolated=True) as model:
        *_, whole = model.generate(IDS[:60], params)
        stream, process = model.generate(IDS[:60], params), model.supervisor.worker.pid
        while not getattr(next(stream), "token_ids", None):
            pass
        psutil.Process(process).kill()
        *_, recovered = stream
        assert (recovered.token_ids, model.supervisor.worker.pid != process) == (whole.token_ids, True)


def test_the_memory_estimate_counts_recurrent_state_and_its_snapshots(family_builds):
    memory = in_process(family_builds / "qwen3_5-builder").loaded.memory
    keys_and_values, state = 2 * 2 * 64 * 4, (128 * 3 + 4 * 16 * 16) * 4
    assert memory.estimate(256, 1, rows=2).cache == 2 * (256 * keys_and_values + (MAX_SNAPSHOTS + 2) * state)


@pytest.mark.parametrize("build", ["gemma4-mobius", "mistral3-mobius"])
def test_a_vision_part_that_cannot_run_is_named_and_need_not_be_there(family_builds, tmp_path, build):
    model = InspectableModel(
        shutil.copytree(family_builds / build, tmp_path / "model", ignore=lambda *_: ["vision_encoder"])
    )
    assert "opens for text only" in model.notes[0]
    assert first(events(model, "Hi", max_new_tokens=2), Started).prompt_tokens == 5
    with pytest.raises(InputError, match="cannot see pictures"):
        events(model, "Hi", images=[Image.new("RGB", (9, 9))])


@pytest.mark.parametrize("build", ["lfm2-builder", "qwen3_5-mobius", "granitemoehybrid-mobius", "gemma4-mobius"])
def test_the_layout_and_names_of_transformers_js(family_builds, expected, tmp_path, build):
    name = build.rpartition("-")[0]
    folder = as_transformers_js(family_builds / build, family_builds / name, tmp_path / "model")
    assert greedy(InspectableModel(folder), IDS[: LENGTHS[1]]) == expected[name, LENGTHS[1]]["tokens"]


def test_a_windowed_graph_opens_from_the_links_of_the_hub_cache(family_builds, expected, tmp_path):
    blobs, snapshot = shutil.copytree(family_builds / "gemma2-builder", tmp_path / "blobs"), tmp_path / "snapshots/a"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(sorted(blobs.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(blobs / str(number)))
    assert greedy(InspectableModel(snapshot), IDS[: LENGTHS[1]]) == expected["gemma2", LENGTHS[1]]["tokens"]


@pytest.mark.parametrize(
    "build", ["lfm2-builder", "qwen3_5-builder", "gemma4-mobius", "gemma2-builder", "qwen3_5-mobius"]
)
def test_onnxruntime_1_24_runs_a_build_or_names_the_remedy(family_builds, build):
    result = on_oldest_runtime(
        "app.py", "generate", "--model", family_builds / build, "--set", "max_new_tokens=2", "Hi"
    )
    is_too_new = build not in ("gemma2-builder", "qwen3_5-mobius")
    assert (bool(result.returncode), "needs a newer onnxruntime" in result.stderr) == (is_too_new, is_too_new)
