"""CUDA and WebGPU on the graphics card of whoever runs the tests. Without one, they skip."""

import pytest

from engine import Delta
from engine.core.requests.events import ignore_progress
from engine.core.requests.load_options import LoadOptions
from engine.handle import LoadHooks, ModelHandle
from engine.loading import prepare_model
from engine.runtime.providers import provider_named
from tests.support import architectures, phi, tiny
from tests.support.calibration import TEXTS, calibrated
from tests.support.gpus import held_to_the_cpu, start
from tests.support.running import InspectableModel, all_replies, first, in_process, reply, watch_steps
from tests.support.scenes import disc

IDS = architectures.IDS


@pytest.fixture(scope="session", params=["cuda", "webgpu"])
def provider(request):
    if reason := provider_named(request.param, allow_unavailable=True).why_unavailable():
        pytest.skip(reason)
    return request.param


@pytest.fixture
def on_both(provider):
    """A function that loads a folder on the GPU, which must need no workaround, and on the CPU."""

    def load(folder):
        gpu = in_process(folder, provider=provider, fallback=False)
        assert (gpu.provider, gpu.plan.safe_mode) == (provider, False)
        return gpu, InspectableModel(folder, provider="cpu")

    return load


@pytest.fixture
def folder(provider, tmp_path):
    return tiny.tiny_model(tmp_path / "model", "int4", provider)


def test_turns_a_retry_a_branch_a_stop_and_a_growing_cache(on_both, folder):
    (gpu, cpu), chat = on_both(folder), []
    for text in ("A long start. " * 50, "Go on. " * 60, "And?"):
        chat.append({"role": "user", "content": text})
        last = held_to_the_cpu(start(gpu, chat), cpu)
        chat.append({"role": "assistant", "content": last.text})
    assert last.finished.cached_tokens > 1024
    held_to_the_cpu(start(gpu, chat[:-1]), cpu)
    held_to_the_cpu(start(gpu, [*chat[:2], {"role": "user", "content": "No"}]), cpu)
    stopped = start(gpu, chat[:1], count=500)
    first(stopped, Delta)
    stopped.cancel()
    assert stopped.result()[0].finished.finish_reason == "cancelled"
    held_to_the_cpu(start(gpu, chat[:3]), cpu)
    held_to_the_cpu(start(gpu, (IDS * 2)[5:1025], count=12), cpu)


def test_prompts_of_unequal_length_join_and_leave_a_batch(on_both, folder, monkeypatch):
    gpu, cpu = on_both(folder)
    steps = watch_steps(gpu, monkeypatch)
    jobs = [start(gpu, IDS[size : 2 * size], count=8 + size % 23) for size in (5, 40, 90, 300, 17)]
    for job in jobs:
        held_to_the_cpu(job, cpu)
    assert max(rows for rows, _ in steps) > 1


def test_beams_samples_and_drafts(on_both, folder):
    gpu, cpu = on_both(folder)
    ours, theirs = (reply(model, IDS[:50], "beam", max_new_tokens=6) for model in (gpu, cpu))
    assert ours.token_ids == theirs.token_ids
    samples = all_replies(gpu, IDS[:50], "creative", num_samples=4, random_seed=1, max_new_tokens=10)
    assert len({tuple(sample.token_ids) for sample in samples}) == 4
    held_to_the_cpu(start(gpu, list(range(20, 256)) * 2, count=60, speculate=True), cpu)


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_pictures(on_both, provider, tmp_path, precision):
    gpu, cpu = on_both(tiny.tiny_model(tmp_path / "model", precision, provider, vision=True))
    held_to_the_cpu(start(gpu, "What is this?", [disc("red")]), cpu)


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("name", architectures.CONFIGS)
def test_each_architecture_within_and_past_its_window(on_both, provider, tiny_checkpoints, tmp_path, name, precision):
    gpu, cpu = on_both(tiny.convert(tiny_checkpoints / name, tmp_path / "model", precision, provider))
    for length in architectures.LENGTHS:
        held_to_the_cpu(start(gpu, IDS[:length], count=architectures.COUNT), cpu)


@pytest.mark.parametrize("name", ["granite-4", "smollm3"])
def test_a_calibrated_build_with_zero_points_and_mixed_bits(on_both, provider, tiny_checkpoints, tmp_path, name):
    gpu, cpu = on_both(calibrated(tiny_checkpoints / name, tmp_path / "model", provider, texts=TEXTS[:8]))
    held_to_the_cpu(start(gpu, IDS[:40]), cpu)


def test_a_granite_whose_activations_exceed_float16(on_both, provider, tiny_checkpoints, tmp_path):
    source = architectures.past_float16(tiny_checkpoints / "granite-4", tmp_path / "source")
    gpu, _ = on_both(tiny.convert(source, tmp_path / "half", "fp16", provider))
    held_to_the_cpu(start(gpu, IDS[:16], count=3), InspectableModel(tiny.convert(source, tmp_path / "exact")))


def test_the_builders_phi_3_across_the_longrope_switch_and_back(on_both, phi_builds):
    (gpu, cpu), ids = on_both(phi_builds / "cuda"), IDS[: phi.SWITCH - 3]
    crossed = held_to_the_cpu(start(gpu, ids, count=7), cpu)
    held_to_the_cpu(start(gpu, [*ids, *crossed.token_ids, 9], count=2), cpu)
    held_to_the_cpu(start(gpu, ids[:-1], count=2), cpu)


@pytest.mark.spawns
def test_auto_takes_the_gpu_and_a_reply_goes_on_there_after_its_worker_is_killed(provider, folder):
    plan = prepare_model(LoadOptions(str(folder), "auto"), ignore_progress)
    assert plan.provider != "cpu"
    with InspectableModel.around(ModelHandle.in_worker(LoadOptions(str(folder), provider), LoadHooks())) as gpu:
        job, worker = start(gpu, IDS[:30], count=1500), gpu.supervisor.worker
        first(job, Delta)
        worker.kill()
        [result] = job.result()
        assert (len(result.token_ids), result.finished.provider) == (1500, provider)
        assert gpu.supervisor.worker is not worker
