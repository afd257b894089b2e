import os
import re
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from engine import InputError
from engine.convert.config import read_features
from engine.convert.folder import convert_folder
from engine.convert.quantize import Rounding, quantize
from engine.convert.target import Target
from run import ROOT
from tests.support import tiny
from tests.support.running import InspectableModel, cli, in_process, logits_after, reply

IDS = list(range(40))
GRANITE = {"model_type": "granitemoehybrid", "layer_types": ["attention"] * 2, "num_local_experts": 0}


def test_shards_give_the_same_model_as_one_file(tiny_text, tmp_path):
    sharded = tiny.tiny_model(tmp_path / "sharded", shards=3)
    assert np.array_equal(logits_after(in_process(sharded), IDS), logits_after(in_process(tiny_text), IDS))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_other_stored_types_agree_with_bfloat16(tiny_text, tmp_path, dtype):
    other = tiny.tiny_model(tmp_path / "other", dtype=dtype)
    assert logits_after(in_process(other), IDS) == pytest.approx(logits_after(in_process(tiny_text), IDS), abs=0.15)


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_are_within_a_step(bits):
    weight = np.random.default_rng(0).normal(size=(5, 40)).astype(np.float32)
    weight[2] = 0
    codes, scales, *_ = quantize(weight, Rounding(bits, 32))
    codes = np.stack([codes & 15, codes >> 4], axis=-1).reshape(5, 2, 32) if bits == 4 else codes
    restored = ((codes.astype(int) - 2 ** (bits - 1)) * scales.reshape(5, 2, 1)).reshape(5, 64)
    assert np.abs(restored[:, :40] - weight).max() <= np.abs(weight).max() / 2 ** (bits - 1)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "gemma2"}, "gemma2 architecture.*models.builder -i"),
        ({"rope_scaling": {"rope_type": "dynamic"}}, "dynamic rotary.*Look for an ONNX release"),
        (GRANITE | {"layer_types": ["mamba", "attention"]}, "Mamba layers.*Look for an ONNX release"),
        (GRANITE | {"num_local_experts": 4}, "a mixture of experts.*Look for an ONNX release"),
        ({"model_type": "smollm3", "use_sliding_window": True}, "sliding-window.*Look for an ONNX release"),
        ({"model_type": "smollm3", "no_rope_layers": [1]}, "kinds of 1 layers, but num_hidden_layers is 2"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "bidirectional attention"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30}, "soft cap"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "head of LlamaForSequenceClassification"),
        ({"model_type": "gemma3", "text_config": {"query_pre_attn_scalar": 256}}, "gemma3 architecture.*mobius build"),
        ({"model_type": "gemma3", "text_config": {"query_pre_attn_scalar": 168}}, "Look for an ONNX release"),
        ({"model_type": "falcon"}, "falcon architecture.*Look for an ONNX release"),
        ({"quantization_config": {"bits": 4}}, "quantised already. Give the original, unquantised model"),
        ({"rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [1]}}, "original_max.* is missing"),
    ],
)
def test_other_architectures_are_refused_by_name_with_a_way_on(tmp_path, config, named):
    message = cli("convert", tiny.write_checkpoint(tmp_path / "source", **config), tmp_path / "out", status=2)
    assert re.search(named, message, re.DOTALL)
    assert not (tmp_path / "out").exists()


def test_a_config_alone_says_whether_a_model_converts(tmp_path):
    def converts(config):
        tiny.write_json(tmp_path / "config.json", config)
        try:
            return not read_features(tmp_path).unsupported_feature()
        except InputError:
            return False

    accepted = [{"model_type": "smollm3"}, {"model_type": "idefics3"}, GRANITE]
    refused = [
        {},
        {"model_type": "gemma2"},
        {"model_type": "granitemoehybrid"},
        {"model_type": "llama", "head_dim": "x"},
    ]
    refused.append({"model_type": "llama", "quantization_config": {"bits": 4}})
    assert [list(map(converts, configs)) for configs in (accepted, refused)] == [[True] * 3, [False] * 5]
    program = "import sys, engine.convert.config; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0


def with_tensors(source, changes):
    """Adds tensors of the given shapes to a checkpoint, and removes those whose shape is None."""
    weights = {name: tensor.copy() for name, tensor in load_file(source / "model.safetensors").items()}
    kept = {name: tensor for name, tensor in weights.items() if name not in changes}
    added = {name: np.ones(shape, np.float32) for name, shape in changes.items() if shape}
    save_file(kept | added, source / "model.safetensors")
    return source


@pytest.mark.parametrize(
    ("config", "changes", "named"),
    [
        ({}, {"lm_head.weight": None}, "lack lm_head.weight"),
        ({"tie_word_embeddings": True}, {"lm_head.weight": None, "score.weight": (2, 64)}, "have score.weight"),
        ({}, {"model.layers.1.self_attn.q_norm.weight": (16,)}, "have model.layers.1.self_attn.q_norm.weight"),
        ({}, {"model.layers.1.input_layernorm.bias": (64,)}, "have model.layers.1.input_layernorm.bias"),
        ({}, {"model.layers.1.mlp.down_proj.weight": None}, "lack model.layers.1.mlp.down_proj.weight"),
        ({"num_hidden_layers": 1}, {}, "have model.layers.1.* and 6 more"),
        ({"model_type": "qwen2"}, {}, "lack model.layers.0.self_attn.q_proj.bias"),
        ({"num_key_value_heads": 4}, {}, r"k_proj.weight has the shape \[32, 64\], but \[64, 64\]"),
        ({"vision": True}, {"model.vision_model.head.probe": (1, 32)}, "have model.vision_model.head.probe"),
        ({"vision": True}, {"model.vision_model.encoder.layers.0.mlp.fc1.bias": None}, "lack .*fc1.bias"),
    ],
)
def test_an_unknown_missing_or_misshapen_tensor_is_named_before_any_is_read(tmp_path, config, changes, named):
    source, progress = with_tensors(tiny.write_checkpoint(tmp_path / "source", **config), changes), []
    with pytest.raises(InputError, match=named):
        convert_folder(source, tmp_path / "out", Target(), {}, progress.append)
    assert (progress, (tmp_path / "out").exists()) == ([], False)


def test_stored_rotary_frequencies_are_known_and_change_nothing(tiny_text, tmp_path):
    changes = {"model.layers.0.self_attn.rotary_emb.inv_freq": (8,)}
    folder = tiny.convert(with_tensors(tiny.write_checkpoint(tmp_path / "source"), changes), tmp_path / "out")
    assert (folder / "model.onnx.data").read_bytes() == (tiny_text / "model.onnx.data").read_bytes()


@pytest.mark.parametrize(
    ("config", "provider", "named"),
    [
        ({"num_hidden_layers": 3}, "cpu", "lack model.layers.2"),
        ({"model_type": "lfm2", "full_attn_idxs": [1]}, "dml", "convolution layers.*DirectML.*provider cpu"),
        ({"model_type": "gemma3_text"}, "dml", "too large for float16 on DirectML.*provider cpu, or precision fp32"),
    ],
)
def test_what_the_config_and_the_index_show_is_refused_before_a_download(hub, tmp_path, config, provider, named):
    hub.add("owner/model", tiny.write_checkpoint(tmp_path / "source", shards=2, **config))
    assert re.search(named, cli("convert", "owner/model", tmp_path / "out", "--provider", provider, status=2))
    assert sorted(hub.downloads) == ["config.json", "model.safetensors.index.json"]


def test_a_killed_conversion_leaves_nothing_that_looks_whole(tmp_path):
    source, out = tiny.write_checkpoint(tmp_path / "source"), tmp_path / "parent" / "out"
    script = (
        "import os, sys, pathlib; from engine.convert.folder import *; "
        "convert_folder(*map(pathlib.Path, sys.argv[1:]), Target(), {}, lambda p: p.done > p.total / 2 and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script, source, out], cwd=ROOT).returncode == 9
    assert not out.exists()
    with pytest.raises(InputError, match="contains no model"):
        InspectableModel(out.parent)
    cli("convert", source, out)
    assert os.listdir(out.parent) == ["out"]  # noqa: PTH208
    assert len(reply(InspectableModel(out), max_new_tokens=3).token_ids) == 3


def test_a_folder_with_content_is_never_overwritten(tmp_path):
    source = tiny.write_checkpoint(tmp_path / "source")
    with pytest.raises(InputError, match="already exists"):
        convert_folder(source, source, Target(), {}, print)
    assert (source / "model.safetensors").exists()


def test_cut_weights_are_named(tmp_path):
    weights = tiny.write_checkpoint(tmp_path / "source") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"model\.safetensors is damaged or cut short"):
        InspectableModel(weights.parent)


def test_a_local_checkpoint_is_converted_once_and_again_when_it_changes(tmp_path):
    source = tiny.write_checkpoint(tmp_path / "source")

    def converts():
        seen = []
        InspectableModel(source, on_progress=seen.append)
        return any(progress.phase == "converting" for progress in seen)

    before = sorted(source.iterdir())
    assert [converts(), converts()] == [True, False]
    tiny.edit_json(source / "config.json", lambda config: config.update(rope_theta=500))
    assert converts()
    assert sorted(source.iterdir()) == before
