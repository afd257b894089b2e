"""The double has teeth: each careless use of it is caught."""

import threading

import numpy as np
import onnxruntime as ort
import pytest

from tests.engine.directml.double import DML, Violation


def session(folder, fallback=False, captures="0", **provider_options):
    options = ort.SessionOptions()
    options.add_session_config_entry("ep.dml.enable_graph_capture", captures)
    options.enable_mem_pattern = False
    providers = [(DML, {"device_id": "0", **provider_options})]
    return ort.InferenceSession(str(folder / "model.onnx"), options, providers=providers, enable_fallback=fallback)


def zeros(device="dml"):
    return ort.OrtValue.ortvalue_from_numpy(np.zeros((1, 2, 8, 16), np.float32), device, 0)


def step(decoder, past=0, new=1, mask=None, make=zeros, shared=True):
    binding = decoder.io_binding()
    binding.bind_output("logits", "cpu")
    for name in (f"{layer}.{part}" for layer in (0, 1) for part in ("key", "value")):
        value = make()
        binding.bind_ortvalue_input(f"past_key_values.{name}", value)
        binding.bind_ortvalue_output(f"present.{name}", value if shared else make())
    binding.bind_cpu_input("input_ids", np.ones((1, new), np.int64))
    binding.bind_cpu_input("position_ids", np.arange(past, past + new)[None])
    binding.bind_cpu_input("attention_mask", np.array([mask or np.arange(8) < past + new], np.int64))
    decoder.run_with_iobinding(binding)
    return binding


@pytest.mark.parametrize(
    ("misuse", "rule"),
    [
        (lambda model: step(session(model), past=2, new=2), "on top of a past"),
        (lambda model: step(session(model), mask=[1] + [0] * 8), "wider than the cache"),
        (lambda model: step(session(model), mask=[0, 1]), "ones and then zeros"),
        (lambda model: step(session(model), shared=False), "not one buffer"),
        (lambda model: step(session(model), make=lambda: zeros("cpu")), "on the device"),
        (lambda model: step(session(model, device_id="1")), "another adapter"),
        (lambda model: step(session(model)).copy_outputs_to_cpu(), "read back"),
        (lambda model: [step(decoder, new=n) for decoder in [session(model)] for n in (3, 1)], "decoding compiles"),
        (lambda model: step([session(model), session(model)][0]), "newer session was freed"),
        (lambda model: step(session(model, captures="1")), "captured run on host memory"),
        (lambda model: session(model).run(None, {}), "through run"),
        (lambda model: session(model, fallback=True), "silent fallback"),
        (lambda model: session(model, disable_metacommands="1"), "invalid provider option"),
    ],
)
def test_misuse_is_a_violation(directml, dml_text, misuse, rule):
    directml.expects_violations = True
    with pytest.raises(Violation, match=rule):
        misuse(dml_text)


def test_so_are_a_cpu_export_and_calls_that_overlap(directml, tiny_text):
    directml.expects_violations = True
    device = directml.play()
    with pytest.raises(Violation, match="no position_ids, do_rotary, packed QKV"):
        session(tiny_text)
    with device.call():
        other = threading.Thread(target=pytest.raises, args=(Violation, zeros))
        other.start()
        other.join()
    assert directml.log("violation")[-1]["rules"] == ["calls from two threads overlap"]


def test_unwritten_memory_reaches_the_logits_and_a_lost_device_stays_lost(directml, dml_text):
    directml.play({"at": "step", "least": {"new": 2}, "code": "887A0006"})
    decoder = session(dml_text)
    unwritten = step(decoder, make=lambda: ort.OrtValue.ortvalue_from_shape_and_type((1, 2, 8, 16), np.float32, "dml"))
    assert np.isnan(unwritten.get_outputs_as_ortvaluevector()[0].numpy()).all()
    with pytest.raises(RuntimeError, match="887A0006"):
        step(decoder, new=2)
    with pytest.raises(RuntimeError, match="887A0005"):
        session(dml_text)
