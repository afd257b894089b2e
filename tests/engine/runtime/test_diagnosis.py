import json

from tests.support.running import cli


def test_doctor_reports_the_installation_and_the_model(tiny_text):
    report = cli("doctor", "--model", tiny_text, "--compare")
    for fact in ("onnxruntime: 1.", "Memory: ", "CUDA: not available", "Provider: CPU", "nothing to compare"):
        assert fact in report


def test_the_tensor_log_has_each_step(tiny_text, tmp_path):
    log = tmp_path / "tensors.jsonl"
    cli("generate", "--model", tiny_text, "--set", "max_new_tokens=2", "--log-tensors", log, "AB")
    prompt, logits, step, _ = map(json.loads, log.read_text().splitlines())
    ids = prompt["inputs"]["input_ids"]
    assert (ids["shape"], ids["type"], ids["min"]) == ([1, 5], "int64", ord("A"))
    assert (logits["outputs"]["logits"]["not_finite"], step["cached"]) == (0, 5)
