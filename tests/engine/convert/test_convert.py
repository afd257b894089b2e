import os
import re
import subprocess
import sys

import numpy as np
import pytest

from engine import InputError
from engine.convert.folder import convert_folder
from engine.convert.quantize import Rounding, quantize
from engine.convert.target import Target
from run import ROOT
from tests.support import tiny
from tests.support.running import InspectableModel, cli, in_process, logits_after, reply

IDS = list(range(40))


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
    codes, scales = quantize(weight, Rounding(bits, 32))
    codes = np.stack([codes & 15, codes >> 4], axis=-1).reshape(5, 2, 32) if bits == 4 else codes
    restored = ((codes.astype(int) - 2 ** (bits - 1)) * scales.reshape(5, 2, 1)).reshape(5, 64)
    assert np.abs(restored[:, :40] - weight).max() <= np.abs(weight).max() / 2 ** (bits - 1)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "gemma2"}, "gemma2 architecture.*models.builder -i"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "yarn.*models.builder -i"),
        ({"model_type": "falcon"}, "falcon architecture.*Look for an ONNX release"),
        ({"quantization_config": {"bits": 4}}, "quantised already. Give the original, unquantised model"),
        ({"rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [1]}}, "original_max.* is missing"),
    ],
)
def test_other_architectures_are_refused_by_name_with_a_way_on(tmp_path, config, named):
    message = cli("convert", tiny.write_checkpoint(tmp_path / "source", **config), tmp_path / "out", status=2)
    assert re.search(named, message, re.DOTALL)
    assert not (tmp_path / "out").exists()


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
    with pytest.raises(InputError, match="not an empty folder"):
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
