"""Many requests on one model, on tiny real graphs: the same tokens as alone, with less work."""

import os
import random
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from engine import Delta, DeviceError, EngineError, GeneratorParams, InputError, Notice
from engine.core.errors import ModelGoneError
from engine.core.requests.arguments import make_request
from engine.core.requests.load_options import LoadOptions
from engine.core.requests.request import Recording
from engine.generation import admission
from engine.generation.scheduler import Scheduler
from engine.generation.sequence import TokenSequence
from engine.runtime.cache import SharedCache
from run import ROOT
from tests.support import phi, tiny
from tests.support.running import InspectableModel, load, read_in_turn, reply, runner_of, watch_steps
from tests.support.scenes import disc
from tests.support.scripted import scripted_model


def asking(prompt, owner="", images=(), **options):
    params = GeneratorParams("creative", **{"random_seed": 1, "max_new_tokens": 12, **options})
    return replace(make_request(prompt, params, images), owner=(owner,))


def tokens(job):
    return [reply.token_ids for reply in job.result()]


def together(model, requests):
    return [tokens(job) for job in read_in_turn([model.submit(request) for request in requests])]


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("scheduler") / "int8", "int8")


def test_different_prompts_step_together_and_give_their_solo_logits(int8, monkeypatch):
    requests = [replace(asking("abc" * size, max_new_tokens=40), recording=Recording(3)) for size in range(1, 9)]
    alone = [InspectableModel(int8).submit(request).result()[0] for request in requests]
    model = InspectableModel(int8)
    steps, jobs = watch_steps(model, monkeypatch), read_in_turn([model.submit(request) for request in requests])
    assert [job.replies[0].scores for job in jobs] == [one.scores for one in alone]
    assert steps.count((8, 1)) > 25


def test_a_graph_whose_rows_depend_on_each_other_keeps_requests_apart(int8, monkeypatch):
    model = InspectableModel(int8)
    runner = runner_of(model)
    decode, rows = runner.decode, []

    def uneven(slots, *more, **named):
        rows.append(len(slots))
        shift = np.float32(1e-3 * (len(slots) - 1))
        return {slot: logits + shift for slot, logits in decode(slots, *more, **named).items()}

    monkeypatch.setattr(runner, "decode", uneven)
    together(model, [asking("a"), asking("bb"), asking("cccc")])
    assert [count for count in rows if count > 1] == [3], "only the probe"


def test_a_long_prompt_is_read_between_the_steps_of_the_others(int8, monkeypatch):
    model = InspectableModel(int8)
    steps = watch_steps(model, monkeypatch)
    together(model, [asking("Hi", max_new_tokens=60), asking("x" * 1000)])
    chunks = [index for index, (_, new) in enumerate(steps) if new == 64]
    assert len(chunks) == 15
    assert all(steps[index + 1] == (1, 1) for index in chunks)


def test_two_chats_that_alternate_are_not_read_again(int8):
    model, chats, lengths = InspectableModel(int8), ([], []), [0, 0]
    for turn in range(12):
        chat = chats[turn % 2]
        chat.append({"role": "user", "content": "ab"[turn % 2] * 20})
        result = reply(model, chat, max_new_tokens=4)
        assert result.cached_tokens >= lengths[turn % 2]
        chat.append({"role": "assistant", "content": result.text})
        lengths[turn % 2] = result.prompt_tokens


def test_prompts_with_a_common_beginning_read_it_once(int8, monkeypatch):
    model, requests = (
        InspectableModel(int8),
        [asking(f"{letter} and so on", system_prompt="s" * 900) for letter in "abcdef"],
    )
    steps = watch_steps(model, monkeypatch)
    assert together(model, requests) == [tokens(InspectableModel(int8).submit(request)) for request in requests]
    assert 900 < sum(new for _, new in steps if new > 1) < 900 + 6 * 25


def test_two_requests_with_one_picture_encode_it_once(tiny_vision, monkeypatch):
    model, runs = InspectableModel(tiny_vision), []
    encode = runner_of(model).encode_image
    monkeypatch.setattr(runner_of(model), "encode_image", lambda inputs: runs.append(1) or encode(inputs))
    requests = [asking("What?", images=[disc("red", (64, 64))], system_prompt=words) for words in ("One", "Two")]
    assert together(model, requests) == [tokens(InspectableModel(tiny_vision).submit(request)) for request in requests]
    assert len(runs) == 5


@pytest.mark.parametrize("build", ["cpu", "dml"])
def test_sequences_on_both_sides_of_the_longrope_switch_run_at_once(phi_builds, build):
    sizes = (20, phi.SWITCH - 15, phi.SWITCH - 5, phi.SWITCH + 30, 60)
    requests = [asking([*range(40, 50)] * (size // 10) + [7] * (size % 10), max_new_tokens=25) for size in sizes]
    folder = phi_builds / build
    assert together(InspectableModel(folder), requests) == [
        tokens(InspectableModel(folder).submit(request)) for request in requests
    ]


def test_threads_share_a_model_in_their_own_process(int8):
    model, prompts = InspectableModel(int8), [f"Thread {number}" * number for number in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda prompt: reply(model, prompt, max_new_tokens=50).token_ids, prompts))
    assert results == [reply(InspectableModel(int8), prompt, max_new_tokens=50).token_ids for prompt in prompts]


def test_a_failure_in_one_sequence_is_its_own(int8, monkeypatch, caplog):
    model, draw = InspectableModel(int8), TokenSequence.draw
    expected = tokens(model.submit(asking("Good")))

    def faulty(self, logits):
        return {}["a secret"] if self.seed == 13 and len(self.token_ids) == 3 else draw(self, logits)

    monkeypatch.setattr(TokenSequence, "draw", faulty)
    bad, good = model.submit(asking("Bad", random_seed=13)), model.submit(asking("Good"))
    assert tokens(good) == expected
    with pytest.raises(EngineError, match="unexpected error"):
        bad.result()
    assert "Unexpected failure" in caplog.text


def test_a_refusal_comes_at_once_and_a_request_names_its_model(int8):
    model = InspectableModel(int8)
    for options, words in (({"max_length": 3}, "max_length is 3"), ({"logit_bias": {"9999": 1}}, "ids run from")):
        with pytest.raises(InputError, match=words):
            model.submit(asking("Hello", **options))
    with pytest.raises(ModelGoneError, match="is for another, but int8 is loaded"):
        model.submit(replace(asking("Hello"), model="another"))
    assert model.is_idle


def test_an_isolated_model_needs_no_main_guard_and_ends_with_its_block(tiny_text, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys\nfrom engine import Model\nprint('once')\n"
        "with Model(sys.argv[1], isolated=True) as model:\n"
        "    print(list(model.generate('Hi', {'preset': 'precise', 'max_new_tokens': 5}))[-1].token_ids)\n"
        "print('onnxruntime' in sys.modules, model._handle.supervisor.worker)\n"
    )
    output = subprocess.check_output(
        [sys.executable, script, tiny_text], env={**os.environ, "PYTHONPATH": str(ROOT)}, text=True
    )
    assert output.splitlines() == [
        "once",
        str(reply(InspectableModel(tiny_text), max_new_tokens=5).token_ids),
        "False None",
    ]


def test_after_a_lost_worker_every_sequence_goes_on_from_its_last_token(host, int8):
    load(host, int8, threads=1)
    requests = [asking("a", num_samples=3, max_new_tokens=1500), asking("b" * 300, max_new_tokens=1500)]
    jobs = [host.model.submit(request) for request in requests]
    for job in jobs:
        next(event for event in job if isinstance(event, Delta))
    host.model.supervisor.worker.kill()
    rest = [event for job in jobs for event in job]
    assert [tokens(job) for job in jobs] == together(InspectableModel(int8, threads=1), requests)
    assert sum(isinstance(event, Notice) for event in rest) == 2
    assert not any(isinstance(event, Delta) and event.replace for event in rest)


def test_cancelling_one_disturbs_no_other(host, tmp_path):
    load(host, scripted_model(tmp_path, "on ", loops=True, slowness=20))
    worker, staying = host.model.supervisor.worker, host.model.submit(asking("Stay", max_new_tokens=600))
    for size in range(1, 20):
        job = host.model.submit(asking("x" * 20 * size, max_new_tokens=3000))
        job.wait()
        time.sleep(size / 1000)
        job.cancel()
        assert job.result()[0].finished.finish_reason == "cancelled"
    [result] = staying.result()
    assert (result.text, result.notices, host.model.supervisor.worker) == ("on " * 200, (), worker)


def random_request(chance, owners="abc"):
    prompt = chance.choice(["", "common beginning " * 20]) + "".join(
        chance.choices("xyz ", k=chance.choice([1, 9, 150]))
    )
    options = chance.choice(
        [
            {},
            {},
            {},
            {"num_samples": 5},
            {"num_samples": 20},
            {"do_sample": False, "num_beams": 3},
            {"stop": ["a", "b"]},
            {"speculate": True, "logit_bias": {"x": 12, "y": 12}},
            {"speculate": True, "logit_bias": {"x": 12, "y": 12}, "num_samples": 3},
        ]
    )
    length = chance.choice([1, 5, 40, 150])
    return asking(prompt, chance.choice(owners), random_seed=chance.randrange(3), max_new_tokens=length, **options)


@pytest.mark.parametrize("cache", ["in place", "growing", "on a device", "one slot", "tight memory"])
def test_any_mix_of_arrivals_and_cancels_gives_the_solo_replies(int8, tmp_path, monkeypatch, cache):
    """With short turns and a small batch, so that sequences are preempted and lose their slots."""
    folder, chance = shutil.copytree(int8, tmp_path / "model"), random.Random(cache)
    if cache == "growing":
        tiny.edit_json(
            folder / "genai_config.json", lambda config: config["search"].update(past_present_share_buffer=False)
        )
    solo = InspectableModel(folder, threads=1)
    if cache == "on a device":
        monkeypatch.setattr("engine.runtime.runner.HostCache", SharedCache)
    monkeypatch.setattr(admission, "TURN_TOKENS", 4)
    monkeypatch.setattr("engine.generation.scheduler.MAX_BATCH", 6)
    model, jobs = InspectableModel(folder, threads=1), []
    runner = runner_of(model)
    if cache == "one slot":
        runner.abilities = replace(runner.abilities, takes_batches=False)
        model._executor.scheduler = Scheduler(runner, model.tokenizer)
    if cache == "tight memory":
        monkeypatch.setattr(runner.memory, "available_bytes", lambda: runner.memory.estimate(512, 256, 3).total)
    while len(jobs) < 25 or not all(job.is_read for job in jobs):
        if len(jobs) < 25 and chance.random() < 0.05:
            jobs.append(model.submit(replace(random_request(chance), check_memory=False)))
        if running := [job for job in jobs if not job.is_read]:
            if chance.random() < 0.004:
                chance.choice(running).cancel()
            chance.choice(running).wait()
            [list(job.poll()) for job in running]
    for job in jobs:
        assert_as_solo(job, solo)
    assert 0 < sum(job.is_cancelled for job in jobs) < 20


def assert_as_solo(job, solo):
    """All of each reply, or a beginning of it if the job was cut short."""
    for ours, alone in zip(job.replies, solo.submit(replace(job.request, model="")).result(), strict=True):
        if ours.finished and ours.finished.finish_reason != "cancelled":
            assert (ours.token_ids, ours.text, ours.finished.text) == (alone.token_ids, alone.text, alone.text)
        else:
            assert job.is_cancelled or ours.error
            assert job.request.params.num_beams > 1 or ours.token_ids == alone.token_ids[: len(ours.token_ids)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_through_arrivals_cancels_swaps_and_kills_every_reply_is_its_solo_run_or_fails_by_name(
    host, int8, tiny_text, seed
):
    chance, solo = (
        random.Random(seed),
        {folder.name: InspectableModel(folder, threads=1) for folder in (int8, tiny_text)},
    )
    load(host, int8, threads=1)
    handles, jobs, refusals = [], [], []
    moves = ["ask"] * 70 + ["ask an old handle"] * 6 + ["cancel"] * 12 + ["kill"] * 4 + ["swap"] * 3
    for move in chance.sample(moves, len(moves)):
        time.sleep(chance.choice([0, 0, 0.01, 0.2]))
        handles.append(model := host.model)
        if move == "cancel" and jobs:
            chance.choice(jobs[-5:]).cancel()
        elif move == "kill" and (worker := model.supervisor.worker):
            worker._process.kill()
        elif move == "swap":
            host.open(LoadOptions(str(tiny_text if model.name == int8.name else int8), threads=1))
        elif move.startswith("ask"):
            model = model if move == "ask" else chance.choice(handles)
            try:
                jobs.append(model.submit(random_request(chance)))
            except ModelGoneError as error:
                refusals.append((model.name, str(error)))
    for job in jobs:
        try:
            job.result()
        except ModelGoneError as error:
            refusals.append((job.request.model, str(error)))
        except DeviceError as error:
            assert "A new process failed too" in str(error)
        assert {reply.origin.model for reply in job.replies} == {job.request.model}
        assert_as_solo(job, solo[job.request.model])
    assert sum(job.replies[0].finished is not None for job in jobs) > 15
    host.opening.ended.wait()
    assert (host.opening.error, host.model.is_idle) == (None, True)
    assert tokens(host.model.submit(asking("After all"))) == tokens(solo[host.model.name].submit(asking("After all")))
    # Whether the walk itself met a model that was gone depends on timing.
    load(host, tiny_text if (model := host.model).name == int8.name else int8, threads=1)
    with pytest.raises(ModelGoneError) as refusal:
        model.submit(asking("Too late"))
    for name, words in [*refusals, (model.name, str(refusal.value))]:
        assert re.match(rf"{name} is no longer loaded\. (int8|text) was opened", words)
