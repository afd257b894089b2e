"""On the CPU, our logits equal onnxruntime-genai's bit for bit, however we divide, cache and batch the work."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from engine import GeneratorParams
from engine.core.notices import Code
from engine.core.requests.internal_events import TokenScore
from engine.core.requests.request import Generate, Recording, Rescore
from engine.runtime.parity import NO_FLASH_VARIABLE, USES_FLASH_ATTENTION, max_graph_threads
from run import ROOT
from tests.support import tiny
from tests.support.architectures import checkpoints
from tests.support.oracles import ask_genai
from tests.support.real import SMOL_135M
from tests.support.running import FIXTURES, in_process, logits_of, runner_of, watch_steps

PASSAGE = (FIXTURES / "passage.txt").read_text(encoding="utf-8")
START, COUNT = "The answer is", 4
needs_flash = pytest.mark.skipif(not USES_FLASH_ATTENTION, reason="this onnxruntime or processor runs the plain kernel")


def request_for(ids, count=COUNT, **options):
    params = GeneratorParams("precise", max_new_tokens=count, **options)
    return Generate(params=params, input_ids=tuple(ids), recording=Recording(logits=True))


def genai_logits(model, prompts, file):
    job = {"folder": model.folder.path, "prompts": prompts, "count": COUNT, "file": file}
    ask_genai(("greedy_logits", job | {"threads": min(2, max_graph_threads(model.plan.decoder.graph) or 2)}))
    return np.load(file)


def differing(prompts, ours, theirs):
    """Returns the lengths of the prompts whose logits differ."""
    return [len(ids) for ids, one, other in zip(prompts, ours, theirs, strict=True) if not np.array_equal(one, other)]


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_real_logits_equal_genais_cold_warm_and_batched(converted, tmp_path, monkeypatch, precision):
    model = in_process(converted(SMOL_135M, precision))
    text, start = model.tokenizer.encode_text(PASSAGE * 3), model.tokenizer.encode_text(START)
    # With 129 and 257 tokens the last is alone in its block of attention, and 1,100 span several blocks of keys.
    cases = [(5, ""), (129, ""), (300, START), (257 - len(start), START), (1100, ""), (257, ""), (130, "")]
    requests = [request_for(text[:length], reply_start=option) for length, option in cases]
    prompts = [text[:length] + (start if option else []) for length, option in cases]
    theirs = genai_logits(model, prompts, tmp_path / "logits.npy")
    assert differing(prompts, [logits_of(model.submit(request)) for request in requests], theirs) == []

    model._executor.scheduler.clear_cache()
    steps = watch_steps(model, monkeypatch, probes=precision == "int8")
    jobs = [model.submit(request_for(text[:40], 60)), *map(model.submit, map(replace, requests))]
    assert differing(prompts, map(logits_of, jobs[1:]), theirs) == []
    assert precision == "int4" or max(rows for rows, _ in steps) > 2


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_each_sample_of_a_request_gets_the_logits_that_it_would_get_alone(tmp_path, precision):
    model, ids = in_process(tiny.tiny_model(tmp_path / "model", precision)), range(20, 40)
    sampled = partial(request_for, ids, 8, do_sample=True, temperature=5.0)
    scores = [event for event in model.submit(sampled(random_seed=1, num_samples=3)) if isinstance(event, TokenScore)]
    for row in range(3):
        model._executor.scheduler.clear_cache()
        alone = logits_of(model.submit(sampled(random_seed=1 + row)))
        assert np.array_equal([score.logits for score in scores if score.row == row], alone)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_real_beams_with_a_reply_start_equal_genais(converted, precision):
    model = in_process(folder := converted(SMOL_135M, precision), threads=2)
    ids, start = model.tokenizer.encode_text(PASSAGE)[:140], model.tokenizer.encode_text(START)
    search = {"num_beams": 3, "num_return_sequences": 3}
    replies = model.submit(request_for(ids, 12, reply_start=START, **search)).result()
    [theirs] = ask_genai(("beams", {"folder": folder, "ids": ids + start, "count": 12, "search": search}))
    assert [list(reply.token_ids) for reply in replies] == [start + tokens for tokens in theirs]


@pytest.mark.parametrize("name", ["granite-4", "gemma3", "lfm2"])
def test_every_prompt_length_gives_the_logits_of_a_single_step(tmp_path, name):
    used = in_process(folder := tiny.convert(checkpoints()[0] / name, tmp_path / "model", "int8"))
    runner, chance = runner_of(in_process(folder)), np.random.default_rng(0)
    text = chance.integers(0, 256, 330)
    for length in chance.permutation([*range(2, 100), *range(255, 330)]):
        expected = runner.prefill("slot", text[:length])[-1]
        runner.cache.cut("slot", 0)
        assert np.array_equal(logits_of(used.submit(request_for(text[:length].tolist(), 1)))[0], expected), length


@pytest.mark.parametrize("options", [{}, {"speculate": True}], ids=str)
def test_the_options_reply_start_is_prefilled_however_the_reply_is_computed(tmp_path, monkeypatch, options):
    model = in_process(tiny.tiny_model(tmp_path / "model", "int8"))
    ids, start = model.tokenizer.encode_text("The answer is, the answer is"), model.tokenizer.encode_text(START)
    request, steps = request_for(ids, 12, reply_start=START, min_length=99, **options), watch_steps(model, monkeypatch)
    logits = logits_of(job := model.submit(request))
    tokens = job.replies[0].token_ids
    assert steps[0] == (1, len(ids) + len(start))
    assert np.array_equal(logits[0], logits_of(model.submit(request_for(ids + start)))[0])

    model._executor.scheduler.clear_cache()
    continued = replace(request, reply_start=tokens[: len(start) + 5], already_drawn=5)
    assert np.array_equal(logits_of(model.submit(continued)), logits[5:])
    rescore = Rescore(params=request.params, input_ids=tuple(ids), reply=tokens, recording=request.recording)
    assert np.array_equal(logits_of(model.submit(rescore))[len(start) : len(tokens)], logits)


def test_beams_prefill_the_options_reply_start(tiny_text, monkeypatch):
    model = in_process(tiny_text)
    ids, steps = model.tokenizer.encode_text("Hello"), watch_steps(model, monkeypatch)
    assert any(
        isinstance(event, TokenScore) for event in model.submit(request_for(ids, reply_start=START, num_beams=2))
    )
    assert steps[0] == (1, len(ids) + len(model.tokenizer.encode_text(START)))


def test_a_start_of_token_ids_is_decoded_and_its_logits_are_cached_apart(tiny_text, monkeypatch):
    model = in_process(tiny_text)
    ids, steps = model.tokenizer.encode_text("Hello"), watch_steps(model, monkeypatch)
    logits_of(
        job := model.submit(replace(request := request_for(ids), reply_start=tuple(model.tokenizer.encode_text(START))))
    )
    assert steps[0] == (1, len(ids)) and set(steps[1:]) == {(1, 1)}
    key = job.validated.info.logits_key
    assert key(request.params) != key(request.params.replace(reply_start=START))


@pytest.mark.parametrize("speculate", [False, True])
def test_given_text_is_read_in_one_step_and_continuing_or_rescoring_it_gives_the_same_logits(
    tiny_text, monkeypatch, speculate
):
    model, text = in_process(tiny_text), "Typed, typed and typed again: "
    ids, steps = model.tokenizer.encode_text("Hello"), watch_steps(model, monkeypatch)
    params = GeneratorParams("precise", max_new_tokens=12, speculate=speculate)
    request = Generate(params=params, input_ids=tuple(ids), reply_start=text, recording=Recording(logits=True))
    whole = logits_of(job := model.submit(request))
    [reply] = job.replies
    assert (steps[0], reply.given_length) == ((1, len(ids) + len(text)), len(text))

    again = {"given_length": reply.given_length, "recording": request.recording}
    continued = replace(request, reply_start=reply.token_ids[:-5], already_drawn=7, **again)
    np.testing.assert_array_equal(logits_of(in_process(tiny_text).submit(continued)), whole[-5:])
    rescore = Rescore(params=params, input_ids=tuple(ids), reply=reply.token_ids, already_drawn=12, **again)
    np.testing.assert_array_equal(logits_of(in_process(tiny_text).submit(rescore))[len(text) :][:12], whole)
    decoded = model.submit(replace(continued, given_length=0))
    assert decoded.validated.info.logits_key(params) != job.validated.info.logits_key(params)


@needs_flash
def test_threads_are_capped_at_the_attention_heads_with_a_notice(tiny_text):
    model = in_process(tiny_text, threads=16)
    assert model.origin.threads == max_graph_threads(model.plan.decoder.graph) == 4
    assert [notice.code for notice in model.loaded.notices] == [Code.NO_EFFECT]
    assert not in_process(tiny_text, threads=4).loaded.notices


@needs_flash
def test_the_shells_choice_of_kernel_is_ignored_and_the_exports_need_no_onnxruntime():
    program = (
        "import sys, engine.runtime.parity; assert 'onnxruntime' not in sys.modules; "
        "import engine.runtime.runner as runner; assert runner.query_block_size(16)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, env={**os.environ, NO_FLASH_VARIABLE: "1"}, check=True)
