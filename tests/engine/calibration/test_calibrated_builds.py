"""Whole calibrated conversions, against transformers, onnxruntime-genai and plain int4."""

import json

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

from engine import GeneratorParams
from engine.calibration import texts
from engine.calibration.builder import WITH_ZERO_POINTS, MatrixName
from engine.calibration.conversion import convert_calibrated
from engine.calibration.sensitivity import SensitivityProbe
from engine.calibration.trace import SampleTokens
from engine.convert.checkpoint import Checkpoint
from engine.convert.config import read_config
from engine.convert.target import Target
from engine.convert.writer import write_graph
from engine.core.requests.events import ignore_progress
from engine.experiments.replies import RunContext
from engine.sampling.divergence import mean_kl
from engine.text.tokenizer import Tokenizer
from run import ROOT
from tests.support import real, tiny
from tests.support.architectures import CONFIGS, COUNT, IDS, LENGTHS, checkpoints
from tests.support.calibration import TEXTS, calibrated
from tests.support.oracles import ask_genai
from tests.support.running import InspectableModel, reply, stepwise_logits

pytestmark = pytest.mark.slow
UNSEEN = IDS[: LENGTHS[-1]]


def probed(source, scratch, provider="cpu"):
    weights, config = Checkpoint(source, ignore_progress), read_config(source)
    with write_graph(scratch / "probe.onnx", Target("int4", provider)) as graph:
        tokens = SampleTokens(TEXTS, 400), SampleTokens([UNSEEN[:50] + TEXTS[0], UNSEEN], 1000)
        probe = SensitivityProbe(graph, weights, config, *tokens, ignore_progress)
        probe.build("embeddings")
    return probe


def kl_from(exact, folder, ids):
    return mean_kl(*(np.array(stepwise_logits(InspectableModel(one), ids)) for one in (exact, folder)))


@pytest.mark.parametrize(
    ("name", "provider"), [*((name, "cpu") for name in CONFIGS), ("granite-4", "dml"), ("gemma3", "cuda")]
)
def test_the_samples_go_through_the_layers_as_in_transformers(tmp_path, name, provider):
    root, expected = checkpoints()
    probe = probed(root / name, tmp_path, provider)
    normed, _ = probe._probes.values.values()
    logits = normed[0, probe._probes.tokens.texts[1]] @ probe._head_weight(rotate=False).astype(np.float32).T
    logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    tolerance = 1e-3 if provider == "cpu" else 0.05  # A GPU's norms and rotary tables are stored in float16.
    np.testing.assert_allclose(logprobs[range(len(UNSEEN) - 1), UNSEEN[1:]], expected[name]["logprobs"], atol=tolerance)


def test_a_matrix_that_cannot_reach_the_output_is_measured_as_harmless(tmp_path):
    source = tiny.write_checkpoint(tmp_path / "source")
    weights = load_file(source / "model.safetensors")
    weights["model.layers.0.mlp.down_proj.weight"] = 0 * weights["model.layers.0.mlp.down_proj.weight"]
    save_file(weights, source / "model.safetensors")
    harmless = {name for name, found in probed(source, tmp_path).sensitivities.items() if found.kl < 1e-7}
    assert harmless == {MatrixName(0, role) for role in ("gate", "up", "down")}


def test_every_architecture_gains_on_unseen_tokens_and_gives_our_tokens_in_genai(tmp_path):
    root, jobs, ours = checkpoints()[0], [], []
    for name in CONFIGS:
        exact, plain = (tiny.convert(root / name, tmp_path / name / one, one) for one in ("fp32", "int4"))
        four_bits = calibrated(root / name, tmp_path / name / "four", formats=[WITH_ZERO_POINTS])
        assert kl_from(exact, four_bits, UNSEEN) < kl_from(exact, plain, UNSEEN), name
        mixed = calibrated(root / name, tmp_path / name / "mixed")
        jobs.append(("greedy", {"folder": mixed, "ids": UNSEEN, "count": COUNT}))
        ours.append(list(reply(InspectableModel(mixed), UNSEEN, max_new_tokens=COUNT).token_ids))
    assert ask_genai(*jobs) == ours


def test_a_real_model_has_far_less_drift_in_no_more_bytes_and_in_the_portable_form(tmp_path, converted, monkeypatch):
    source, out = real.download(real.SMOL_135M).root, tmp_path / "calibrated"
    exact, plain = (converted(real.SMOL_135M, precision) for precision in ("fp32", "int4"))
    tokenizer = Tokenizer(source / "tokenizer.json")
    unseen = tokenizer.encode_text((ROOT / "tests" / "fixtures" / "passage.txt").read_text(encoding="utf-8"))[:256]
    monkeypatch.setattr(texts, "MAX_TOKENS", 3000)
    written = texts.write_texts(
        InspectableModel(converted(real.SMOL_135M, "int8"))._handle, (), GeneratorParams(), RunContext()
    )
    convert_calibrated(str(source), out, "cpu", written, ignore_progress)

    assert kl_from(exact, out, unseen) < 0.6 * kl_from(exact, plain, unseen)
    ours, theirs = (sum(path.stat().st_size for path in folder.glob("*.onnx*")) for folder in (out, plain))
    assert 0.99 * theirs < ours <= theirs
    *layers, _ = (
        one for one in onnx.load(out / "model.onnx", load_external_data=False).graph.node if "NBits" in one.op_type
    )
    forms = [{one.name: one.i for one in node.attribute} | {"inputs": len(node.input)} for node in layers]
    assert {(form["bits"], form["block_size"], form["inputs"]) for form in forms} <= {
        (4, 32, 3),
        (4, 32, 4),
        (8, 32, 3),
    }
    record = json.loads((out / "conversion.json").read_text())["calibration"]
    assert len(record["eight_bit"]) == sum(form["bits"] == 8 for form in forms) > 0
    [in_genai] = ask_genai(("greedy", {"folder": out, "ids": unseen, "count": 20}))
    assert in_genai == list(reply(InspectableModel(out), unseen, max_new_tokens=20).token_ids)
