"""The real DirectML: under Wine in CI, and on the GPU of whoever runs the tests on Windows."""

import gc
import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest

from engine import Delta
from engine.core.notices import texts_of
from engine.core.requests.events import ignore_progress
from engine.core.requests.load_options import LoadOptions
from engine.generation.scheduler import load_scheduler
from engine.handle import LoadHooks, ModelHandle
from engine.loading import prepare_model
from engine.runtime.providers import present_gpus
from tests.support import architectures, phi, tiny
from tests.support.calibration import TEXTS, calibrated
from tests.support.gpus import held_to_the_cpu, start
from tests.support.running import InspectableModel, first, in_process
from tests.support.scenes import disc

pytestmark = pytest.mark.skipif("dml" not in [gpu.name for gpu in present_gpus()], reason="needs a DirectML GPU")
BOTH_MODES = pytest.mark.parametrize("capture", [True, False], ids=["captured", "plain"])


@pytest.fixture(autouse=True)
def _free_sessions():
    """One that is freed while a newer one runs can crash DirectML."""
    yield
    gc.collect()


def plan_for(folder, tokens, **options):
    plan = prepare_model(LoadOptions(str(folder), "dml", fallback=False, **options), ignore_progress)
    return replace(plan, wanted_tokens=tokens)


@BOTH_MODES
def test_three_turns_a_retry_a_branch_a_stop_and_an_outgrown_cache(phi_builds, capture):
    folder, chat = phi_builds / "dml-int4", []
    cpu, mode = (
        InspectableModel(folder, provider="cpu"),
        "DirectML, graph capture" if capture else "DirectML, no graph capture",
    )
    plan = plan_for(folder, 256, capture=capture, quick_turns=True)
    with InspectableModel.around(ModelHandle.in_worker(plan, LoadHooks())) as gpu:
        for text in ("A long start. " * 6, "Go on", "And?"):
            chat.append({"role": "user", "content": text})
            last = held_to_the_cpu(start(gpu, chat), cpu)
            chat.append({"role": "assistant", "content": last.text})
        retried = held_to_the_cpu(start(gpu, chat[:-1]), cpu)
        assert retried.finished.cached_tokens == retried.finished.prompt_tokens - 1
        held_to_the_cpu(start(gpu, [*chat[:2], {"role": "user", "content": "No"}]), cpu)

        pid, stopped = gpu.supervisor.worker.pid, start(gpu, chat[:1], count=150)
        first(stopped, Delta)
        stopped.cancel()
        assert stopped.result()[0].finished.finish_reason == "cancelled"
        held_to_the_cpu(start(gpu, chat[:3]), cpu)
        assert gpu.supervisor.worker.pid == pid

        outgrown = held_to_the_cpu(start(gpu, list(range(253)), count=6), cpu)
        assert [len(outgrown.token_ids), *texts_of(outgrown.notices)] == [
            6,
            "The GPU's KV cache has room for 256 tokens, but 257 are needed. Restarting with a larger cache.",
        ]
        assert (gpu.plan.mode, gpu.loaded.abilities.fixed_tokens) == (mode, 512)


@BOTH_MODES
def test_float16_across_the_longrope_switch_and_back(phi_builds, capture):
    folder, ids = phi_builds / "dml", (list(range(40, 90)) * 6)[: phi.SWITCH - 3]
    gpu, cpu = in_process(plan_for(folder, 512, capture=capture)), InspectableModel(folder, provider="cpu")
    crossed = held_to_the_cpu(start(gpu, ids, count=7), cpu)
    held_to_the_cpu(start(gpu, [*ids, *crossed.token_ids, 9], count=2), cpu)
    held_to_the_cpu(start(gpu, ids[:-1], count=2), cpu)
    assert gpu.plan.captures is capture


@pytest.mark.parametrize(("precision", "vision"), [("int4", False), ("int8", True)])
def test_our_conversions_are_captured(tmp_path, precision, vision):
    folder = tiny.tiny_model(tmp_path / "model", precision, "dml", vision=vision)
    gpu = in_process(plan_for(folder, 512))
    held_to_the_cpu(
        start(gpu, "What is this?", [disc("red")] if vision else []), InspectableModel(folder, provider="cpu")
    )
    assert gpu.plan.mode == "DirectML, graph capture"


def test_our_conversion_of_phi_4_is_captured_across_the_longrope_switch(phi_builds, tmp_path):
    folder = tiny.convert(phi_builds / "phi4", tmp_path / "model", "fp16", "dml")
    gpu, ids = in_process(plan_for(folder, 512)), (list(range(40, 90)) * 6)[: phi.SWITCH - 2]
    held_to_the_cpu(start(gpu, ids), InspectableModel(folder, provider="cpu"))
    assert gpu.plan.mode == "DirectML, graph capture"


@pytest.mark.parametrize(
    ("name", "precision"), [("granite-4", "int8"), ("smollm3", "int4"), ("gemma3", "fp32"), ("olmo2", "fp16")]
)
def test_our_conversions_of_other_architectures_are_captured(tiny_checkpoints, tmp_path, name, precision):
    folder = tiny.convert(tiny_checkpoints / name, tmp_path / "model", precision, "dml")
    gpu = in_process(plan_for(folder, 256))
    held_to_the_cpu(start(gpu, architectures.IDS[:16], count=3), InspectableModel(folder, provider="cpu"))
    assert gpu.plan.mode == "DirectML, graph capture"


@pytest.mark.parametrize("name", ["granite-4", "smollm3"])
def test_a_calibrated_build_with_zero_points_and_mixed_bits_is_captured(tiny_checkpoints, tmp_path, name):
    folder = calibrated(tiny_checkpoints / name, tmp_path / "model", "dml", texts=TEXTS[:8])
    gpu = in_process(plan_for(folder, 256))
    held_to_the_cpu(start(gpu, architectures.IDS[:16], count=3), InspectableModel(folder, provider="cpu"))
    assert gpu.plan.mode == "DirectML, graph capture"


def test_a_granite_whose_activations_exceed_float16_gives_its_float32_tokens(tiny_checkpoints, tmp_path):
    source = architectures.past_float16(tiny_checkpoints / "granite-4", tmp_path / "source")
    gpu = in_process(plan_for(tiny.convert(source, tmp_path / "half", "fp16", "dml"), 256))
    cpu = InspectableModel(tiny.convert(source, tmp_path / "exact"), provider="cpu")
    held_to_the_cpu(start(gpu, architectures.IDS[:16], count=3), cpu)


def test_a_graph_that_cannot_be_captured_runs_without(tmp_path):
    folder = tiny.uncapturable(tiny.tiny_model(tmp_path / "model", "fp16", "dml"), tmp_path / "copy")
    gpu = in_process(plan_for(folder, 256))
    assert (gpu.plan.mode, "does not support" in gpu.loaded.notices[0].text) == ("DirectML, no graph capture", True)
    held_to_the_cpu(start(gpu, "Hi", count=2), InspectableModel(folder, provider="cpu"))


def test_the_early_vision_layout(phi_builds, tmp_path):
    folder = phi.vision_folder(phi_builds / "vision-dml", tmp_path / "model", early=True, half=True)
    gpu = in_process(plan_for(folder, 512))
    held_to_the_cpu(
        start(gpu, "What is this?", [disc("red", (300, 300))], count=3), InspectableModel(folder, provider="cpu")
    )
    assert gpu.plan.mode == "DirectML, graph capture"


def test_the_inputs_of_the_field_reports(phi_builds, tmp_path):
    folder = phi.vision_folder(phi_builds / "vision-dml", tmp_path / "model", early=False, half=True)
    gpu, cpu = in_process(plan_for(folder, 4096)), InspectableModel(folder, provider="cpu")
    for prompt in (" cat" * 500, [0] * 360, [0] * 500):
        assert held_to_the_cpu(start(gpu, prompt, count=3), cpu).finished.finish_reason == "length"
    picture = disc("red", (1344, 1344))
    expected = held_to_the_cpu(start(gpu, "What is this?", [picture], count=2), cpu)
    assert expected.finished.prompt_tokens > 2500
    again = [start(gpu, "What is this?", [picture], count=2).result()[0].token_ids for _ in range(19)]
    assert again == [expected.token_ids] * 19
    assert gpu.plan.mode == "DirectML, graph capture"


def test_a_steady_step_runs_no_kernel_binds_nothing_and_copies_only_its_inputs_and_logits(
    phi_builds, tmp_path, monkeypatch
):
    folder = shutil.copytree(phi_builds / "dml", tmp_path / "model")
    profiled = {"enable_profiling": "steps"}
    tiny.edit_json(folder / "genai_config.json", lambda c: c["model"]["decoder"]["session_options"].update(profiled))
    runner = load_scheduler(plan_for(folder, 256), ignore_progress)[0].runner
    runner.prefill("slot", np.arange(20))
    calls = spy_on_values_and_bindings(monkeypatch)
    for token in range(10):
        runner.decode({"slot": token})
    assert Counter(calls) == {
        ("update_inplace", (1, 1)): 20,
        ("update_inplace", (1, 256)): 10,
        ("get_outputs_as_ortvaluevector", (1, 1, tiny.VOCAB_SIZE)): 10,
    }
    # DirectML compiles inside a kernel, and the profile has an event for each kernel that runs.
    with open(runner._decoder._session.end_profiling()) as file:  # noqa: PTH123
        events = [event for event in json.load(file) if event["cat"] == "Node" or event["name"] == "model_run"]
    kinds = [event["cat"] for event in events]
    assert "Node" in kinds
    assert kinds[-10:] == ["Session"] * 10


def spy_on_values_and_bindings(monkeypatch):
    """Lists each call on them, with the shape of what it copies."""
    calls = []

    def watch(owner, name):
        real = getattr(owner, name)

        def spy(*arguments, **more):
            result = real(*arguments, **more)
            if name == "get_outputs_as_ortvaluevector":
                calls.append((name, tuple(result[0].shape())))
            else:
                calls.append((name, getattr(arguments[-1], "shape", None)))
            return result

        monkeypatch.setattr(owner, name, spy)

    for owner in (ort.OrtValue, ort.IOBinding):
        for name in vars(owner):
            if not name.startswith("_"):
                watch(owner, name)
    return calls
