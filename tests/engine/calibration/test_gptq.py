"""The rounding of one matrix, against onnxruntime's kernel and the algorithm as its paper gives it."""

import random

import numpy as np
import onnxruntime as ort
import pytest

from engine.calibration import gptq
from engine.calibration.builder import EIGHT_BITS, FOUR_BITS, WITH_ZERO_POINTS, MatrixName
from engine.calibration.gptq import InputStatistics, fit_weight
from engine.calibration.sensitivity import Sensitivity, choose_formats
from engine.calibration.trace import SampleTokens
from engine.convert.target import Target
from engine.convert.writer import write_graph
from tests.support.calibration import FORMATS

FLOAT32 = np.dtype(np.float32)


def correlated(channels, outputs=24, tokens=2000, seed=0):
    """A weight, and inputs whose channels are correlated and of unequal sizes, as a model's are."""
    normal = np.random.default_rng(seed).standard_normal
    mixing = normal((channels, channels)) / np.arange(1, channels + 1)[:, None] * np.exp(normal(channels) / 2)
    return normal((outputs, channels), np.float32), (normal((tokens, channels)) @ mixing).astype(np.float32)


def output_error(weight, values, inputs, exact=None):
    return np.mean(np.square((inputs if exact is None else exact) @ weight.T - inputs @ values.T))


def plainly_rounded(weight):
    blocks = weight.reshape(-1, 32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1) / -8
    return (np.rint(blocks / scales).clip(-8, 7) * scales).reshape(weight.shape)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("channels", [64, 96, 80], ids=["whole", "odd number of blocks", "part of a block"])
def test_onnxruntime_reads_the_packed_weight_as_the_values_that_were_fitted(tmp_path, form, channels):
    weight, inputs = correlated(channels)
    fitted = fit_weight(weight, InputStatistics(inputs), form, FLOAT32)
    with write_graph(tmp_path / "one.onnx", Target("int4", "webgpu")) as graph:  # Its activations stay in float32.
        value = graph.input("value", np.float32, ["rows", channels])
        graph.output("product", ["rows", 24], graph.quantised_matmul(value, graph.quantised("weight", fitted.packed)))
    session = ort.InferenceSession(tmp_path / "one.onnx", providers=["CPUExecutionProvider"])
    [read] = session.run(None, {"value": np.eye(channels, dtype=np.float32)})
    np.testing.assert_allclose(read.T, fitted.values, atol=1e-5)
    assert (fitted.packed.zero_points is not None) == form.has_zero_points


def test_the_codes_are_those_of_rounding_column_by_column_with_the_inverse_hessian(monkeypatch):
    monkeypatch.setattr(gptq, "_LARGEST_TOKEN", 1e9)
    weight, inputs = correlated(160)
    fitted = fit_weight(weight, InputStatistics(inputs), FOUR_BITS, FLOAT32)
    hessian = inputs.T.astype(float) @ inputs
    variances = hessian.diagonal()
    damping = gptq._DAMPING * 160 / 2000 * (variances + np.median(variances)) + 1e-4 * variances.mean()
    inverse = np.linalg.inv(hessian + np.diag(damping))
    rest, expected = weight.astype(float), np.empty(weight.shape)
    for column in np.argsort(-hessian.diagonal()):
        scale = fitted.packed.scales[:, column // 32]
        expected[:, column] = np.rint(rest[:, column] / scale).clip(-8, 7) * scale
        rest -= np.outer((rest[:, column] - expected[:, column]) / inverse[column, column], inverse[column])
        inverse -= np.outer(inverse[:, column], inverse[column]) / inverse[column, column]
    np.testing.assert_allclose(fitted.values, expected, atol=1e-5)


def test_on_unseen_inputs_it_beats_plain_rounding_and_each_richer_format_beats_the_last():
    weight, inputs = correlated(128, outputs=256)
    seen, unseen = np.split(inputs, 2)
    plain = output_error(weight, plainly_rounded(weight), unseen)
    four, with_zero_points, eight = (
        output_error(weight, fit_weight(weight, InputStatistics(seen), form, FLOAT32).values, unseen)
        for form in (FOUR_BITS, WITH_ZERO_POINTS, EIGHT_BITS)
    )
    assert 100 * eight < with_zero_points < four < plain / 3


@pytest.mark.parametrize("tokens", [128, 560], ids=["four channels a token", "about one, as in a 3B model"])
def test_a_wide_mlp_with_few_sample_tokens_still_beats_plain_rounding_on_unseen_inputs(tokens):
    """A gated MLP's activations are only weakly correlated, so most of what a few samples show is chance."""
    normal = np.random.default_rng(0).standard_normal
    gate, up = normal((2, 96, 512), np.float32) / 10
    weight, hidden = normal((64, 512), np.float32), normal((tokens + 2000, 96), np.float32)
    exact, inputs = (np.maximum(one @ gate, 0) * (one @ up) for one in (hidden, hidden + normal(hidden.shape) / 10))
    seen, unseen = slice(tokens), slice(tokens, None)
    for told, truth in ((None, inputs), (exact[seen], exact)):
        fitted = fit_weight(weight, InputStatistics(inputs[seen], told), FOUR_BITS, FLOAT32).values
        ours, plain = (
            output_error(weight, one, inputs[unseen], truth[unseen]) for one in (fitted, plainly_rounded(weight))
        )
        assert ours < plain


def test_a_weight_makes_up_for_an_error_that_earlier_layers_left_in_its_input():
    weight, exact = correlated(64)
    inputs = exact * np.float32(0.8)
    alone, told = (fit_weight(weight, InputStatistics(inputs, one), EIGHT_BITS, FLOAT32) for one in (None, exact))
    assert output_error(weight, told.values, inputs, exact) < output_error(weight, alone.values, inputs, exact) / 3


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.filterwarnings("error")
def test_zero_rows_dead_channels_and_a_single_token_give_finite_weights_near_the_real_ones(form, dtype):
    weight, inputs = correlated(64)
    weight[0], weight[1], inputs[:, :40] = 0, weight[1] * 1e-9, 0
    for samples in (inputs, inputs[:1], 0 * inputs):
        fitted = fit_weight(weight, InputStatistics(samples, samples), form, np.dtype(dtype))
        assert not fitted.values[0].any()
        assert np.abs(fitted.values - weight).mean() < 0.2
        assert (fitted.packed.scales.astype(dtype) == fitted.packed.scales).all()


def test_texts_share_their_common_beginnings_and_keep_to_the_limits():
    tokens = SampleTokens([[1, 2, 3], [1, 2, 4, 3], [1, 2], [2, 3, 5, 6, 7], [8, 9], [7]], limit=9, limit_each=3)
    assert tokens.ids == [1, 2, 3, 4, 3, 2, 3, 5, 8]
    assert tokens.texts == [[0, 1, 2], [0, 1, 3, 4], [5, 6, 7], [8]]


@pytest.mark.parametrize("seed", range(10))
def test_the_formats_fit_the_size_of_a_plain_build_and_eight_bits_go_where_they_gain_most(seed):
    chance = random.Random(seed)
    layers, shapes = chance.randint(24, 40), {"key": (256, 1024), "up": (2048, 1024), "down": (1024, 2048)}
    matrices = {
        MatrixName(layer, role): Sensitivity(chance.uniform(1, 2), shape)
        for layer in range(layers)
        for role, shape in shapes.items()
    }
    idle, vital = MatrixName(0, "key"), MatrixName(chance.randrange(layers), "down")
    matrices |= {idle: Sensitivity(0, shapes["key"]), vital: Sensitivity(1000, shapes["down"])}
    formats = choose_formats(matrices)
    bits = sum(np.prod(matrices[name].shape) * (form.bits + form.has_zero_points / 8) for name, form in formats.items())
    plain = sum(map(np.prod, shapes.values())) * 4 * (layers + round(layers / 16))
    assert 0.99 * plain < bits <= plain
    assert (formats[vital], formats[idle] == EIGHT_BITS) == (EIGHT_BITS, False)
