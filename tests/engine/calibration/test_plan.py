"""What a calibration is said to need, before it starts."""

from types import SimpleNamespace

import pytest

from engine.calibration.plan import CalibrationPlan
from engine.convert.config import read_config
from engine.convert.target import Target
from tests.support import tiny


def memory_bytes(folder, *, kv_heads, is_tied, mlp_width=8192):
    """The estimate for a checkpoint with Phi-3-mini's sizes. Only the number of its weights is read."""
    sizes = {"hidden_size": 3072, "num_hidden_layers": 32, "num_attention_heads": 32, "vocab_size": 32064}
    config = {"model_type": "llama", "max_position_embeddings": 4096, "intermediate_size": mlp_width, **sizes}
    tiny.write_json(folder / "config.json", config | {"num_key_value_heads": kv_heads, "tie_word_embeddings": is_tied})
    layer = 3072 * (2 * 3072 + 2 * 96 * kv_heads + 3 * mlp_width)
    checkpoint = SimpleNamespace(parameters=32 * layer + (1 if is_tied else 2) * 32064 * 3072)
    return CalibrationPlan("source", "name", Target("int4"), checkpoint, read_config(folder).decoder).memory_bytes


def test_the_memory_follows_the_width_of_the_mlp_and_not_the_weights_beside_it(tmp_path):
    phi = memory_bytes(tmp_path, kv_heads=32, is_tied=False)
    assert phi == pytest.approx(7.6e9, rel=0.01)
    assert memory_bytes(tmp_path, kv_heads=4, is_tied=True) == phi
    assert memory_bytes(tmp_path, kv_heads=32, is_tied=False, mlp_width=11008) > 1.3 * phi
