"""The real WebGPU provider, on software Vulkan. It runs in workers, since the driver is chosen once for a process."""

import importlib.util
from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest

from engine import GeneratorParams
from engine.core.requests.arguments import make_request
from engine.core.requests.events import ignore_progress
from engine.core.requests.load_options import LoadOptions
from engine.loading import prepare_model
from engine.runtime.cache import KVCache
from engine.runtime.providers import provider_named
from engine.runtime.rows import RowMover, joining_graph
from engine.sources.session_options import SessionSettings
from engine.worker.process import Timeouts, Worker
from engine.worker.protocol import WorkerCall
from playground.background.host import Host
from run import ROOT, TOOLS
from tests.support import tiny
from tests.support.needs import need
from tests.support.running import InspectableModel, in_process, reply
from tests.support.scenes import disc

PASSAGE = (ROOT / "tests" / "fixtures" / "passage.txt").read_text(encoding="utf-8")
PARAMS = GeneratorParams("precise", max_new_tokens=12)


@pytest.fixture
def on_webgpu(monkeypatch):
    driver = next((TOOLS / "vulkan").glob("share/vulkan/icd.d/*.json"), None)
    need(driver, f"needs conda-forge's mesa-lavapipe in {TOOLS / 'vulkan'}")
    need(importlib.util.find_spec("onnxruntime_ep_webgpu"), "needs onnxruntime-ep-webgpu")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(driver))
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    with Host() as host:

        def load(folder, provider="webgpu"):
            opening = host.open(LoadOptions(str(folder), provider, fallback=False))
            opening.ended.wait()
            assert opening.error is None
            # On this driver the plug-in gets steps of 32 tokens wrong, and the self-check leads to shorter ones.
            assert all("self-check" in text for text in tiny.other_notes(opening.notices))
            return host

        yield load


def test_it_gives_the_cpus_tokens_across_chunks_turns_and_cache_growth(on_webgpu, tiny_text):
    host, cpu, chat = on_webgpu(tiny_text), InspectableModel(tiny_text), []
    # The first reply outgrows the first 256 places. The second prompt takes several chunks on top of a past.
    for text in (PASSAGE[:245], PASSAGE[245:580], "And?"):
        chat.append({"role": "user", "content": text})
        result = list(host.model.submit(make_request(chat, PARAMS)))[-1]
        assert (result.provider, result.token_ids) == ("webgpu", reply(cpu, chat, max_new_tokens=12).token_ids)
        chat.append({"role": "assistant", "content": result.text})
    assert result.cached_tokens > 512
    report = host.doctor_report(compare=True)
    assert "Self-check: passed" in report
    assert "no more than rounding explains" in report


def test_a_conversion_for_it_sees_pictures_and_auto_leaves_cpu_exports_alone(on_webgpu, tiny_text, tmp_path):
    folder = tiny.tiny_model(tmp_path / "vision", "fp32", "webgpu", vision=True)
    result = list(on_webgpu(folder, "auto").model.submit(make_request("What?", PARAMS, [disc("red")])))[-1]
    expected = reply(InspectableModel(folder, provider="cpu"), "What?", images=[disc("red")], max_new_tokens=12)
    assert (result.provider, result.token_ids) == ("webgpu", expected.token_ids)
    plan = on_webgpu(tiny_text, "auto").model.plan
    assert (plan.provider, plan.gpus) == ("cpu", ("webgpu",))


def test_different_prompts_at_once_give_the_cpus_tokens(on_webgpu, tiny_text):
    model, prompts = on_webgpu(tiny_text).model, [PASSAGE[:size] for size in (5, 40, 90)]
    jobs = [model.submit(make_request(prompt, PARAMS)) for prompt in prompts]
    results = [job.result()[0].finished for job in jobs]
    assert [(result.provider, result.token_ids) for result in results] == [
        ("webgpu", reply(InspectableModel(tiny_text), prompt, max_new_tokens=12).token_ids) for prompt in prompts
    ]


def beams_that_never_read_the_cache_back(folder, report):
    del KVCache._to_array
    plan = replace(prepare_model(LoadOptions(str(folder), "webgpu"), report), safe_mode=True)
    return reply(in_process(plan), PASSAGE[:248], "beam", max_new_tokens=12).token_ids


def rows_moved_at_random(report):
    """Whether each result is numpy's. Opening the graph without the CPU shows that all of it runs on the device."""
    provider, chance, results = provider_named("webgpu"), np.random.default_rng(0), []
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider.configure(options, SessionSettings(), metacommands=True)
    ort.InferenceSession(joining_graph(2, np.dtype(np.float32)), options)
    mover = RowMover(provider)
    for count in (1, 2, 3) * 3:
        arrays = [chance.normal(size=(3, 2, chance.integers(4, 12), 8)).astype(np.float32) for _ in range(count)]
        parts = [(array, chance.integers(3, size=chance.integers(1, 4)).tolist()) for array in arrays]
        moved = mover.gather([(provider.place(array), rows) for array, rows in parts], 8, np.dtype(np.float32))
        expected = np.concatenate([array[rows, :, :4] for array, rows in parts])
        results.append(moved.shape()[2] == 8 and np.array_equal(moved.numpy()[:, :, :4], expected))
    return results


@pytest.mark.parametrize("in_place", [True, False])
def test_beams_and_growth_move_the_cache_within_the_device(on_webgpu, own_copy, in_place):
    sharing = {"past_present_share_buffer": in_place}
    tiny.edit_json(own_copy / "genai_config.json", lambda config: config["search"].update(sharing))
    worker = Worker(Timeouts())
    try:
        assert worker.call(WorkerCall(rows_moved_at_random), ignore_progress) == [True] * 9
        ours = worker.call(WorkerCall(beams_that_never_read_the_cache_back, (own_copy,)), ignore_progress)
    finally:
        worker.kill()
    assert ours == reply(InspectableModel(own_copy), PASSAGE[:248], "beam", max_new_tokens=12).token_ids
