"""What the engine would tell CUDA, and how it does without a card. No GPU takes part."""

import onnxruntime as ort
import pytest

from engine import InputError
from engine.runtime.providers import cuda
from engine.sources.session_options import SessionSettings
from tests.support import tiny
from tests.support.running import InspectableModel


def test_a_config_cannot_bring_back_tf32_or_the_doubling_arena(monkeypatch):
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    given = {"use_tf32": "1", "arena_extend_strategy": "0", "enable_cuda_graph": "1", "prefer_nhwc": "1"}
    [(_, options)] = cuda.Cuda().configure(None, SessionSettings(provider_options={"cuda": given}), True)
    assert options == {
        "use_tf32": "0",
        "arena_extend_strategy": "kSameAsRequested",
        "device_id": "0",
        "prefer_nhwc": "1",
    }


def test_a_config_cannot_hand_the_runtime_an_address_or_a_file(monkeypatch):
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    given = {"gpu_external_alloc": "4096", "user_compute_stream": "8192", "tunable_op_file": "x"}
    settings = SessionSettings(provider_options={"cuda": given})
    [(_, options)] = cuda.Cuda().configure(None, settings, True)
    assert options.keys().isdisjoint(given)
    assert [mistake.split()[0] for mistake in settings.mistakes()] == [*given]


def test_the_package_alone_is_not_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    monkeypatch.setattr(cuda, "_has_device", lambda: False)
    folder = tiny.tiny_model(tmp_path / "model", "fp16", "cuda")
    assert "cuda" not in InspectableModel(folder).plan.gpus
    with pytest.raises(InputError, match="No NVIDIA GPU was found"):
        InspectableModel(folder, provider="cuda")
