"""Models in other programs' caches, and builds that need a newer onnxruntime."""

import json
import shutil

import onnx
import pytest

from engine import InputError
from engine.discovery import discovered_models
from engine.sources.catalogue import DEFAULT_MODEL
from engine.sources.variants import find_variants
from playground.models.model_list import list_models
from tests.support import tiny
from tests.support.hub import in_hub_cache
from tests.support.running import InspectableModel, reply


def in_foundry_cache(folder, place):
    (shutil.copytree(folder, place) / "inference_model.json").write_text("{}")
    return place


def test_whole_chat_models_in_each_cache_are_listed_and_open_where_they_lie(tiny_text, user, tmp_path):
    checkpoint = tiny.write_checkpoint(tmp_path / "checkpoint", architectures=["LlamaForCausalLM"])
    in_hub_cache(tiny_text, user, "owner/ready--made")
    in_hub_cache(checkpoint, user, "owner/source")
    in_foundry_cache(tiny_text, user / ".foundry/cache/models/Microsoft/tiny-generic-cpu-4/v4")
    in_foundry_cache(tiny_text, user / ".my-app/cache/models/Microsoft/of-an-app-1")
    in_foundry_cache(tiny_text, tmp_path / "moved/Microsoft/moved-cpu/cpu-int4-rtn-block-32")
    settings = {"serviceSettings": {"cacheDirectoryPath": str(tmp_path / "moved")}}
    (user / ".foundry/foundry.config.json").write_text(json.dumps(settings))
    shutil.copytree(tiny_text, user / ".aitk/models/Microsoft/tiny/cpu/toolkits")

    (in_hub_cache(checkpoint, user, "owner/configs-only") / "model.safetensors").resolve().unlink()
    in_hub_cache(tiny.write_checkpoint(tmp_path / "bert", architectures=["BertModel"]), user, "owner/bert")
    (in_hub_cache(tiny_text, user, "owner/broken") / "genai_config.json").write_text("{")
    (in_foundry_cache(tiny_text, user / ".foundry/cache/models/Microsoft/half-1/v1").parent / "download.tmp").touch()
    npu = in_foundry_cache(tiny_text, user / ".foundry/cache/models/Microsoft/npu-1/v1") / "genai_config.json"
    npu.write_text(npu.read_text().replace('"provider_options": []', '"provider_options": [{"qnn": {}}]'))

    before, entries = (
        set(user.rglob("*")),
        [entry for entry in list_models(None, discovered_models()) if entry.discovered],
    )
    assert {entry.name: entry.discovered.program for entry in entries} == {
        **dict.fromkeys(("owner/ready--made", "owner/source"), "Hugging Face"),
        **dict.fromkeys(("tiny-generic-cpu-4", "of-an-app-1", "moved-cpu"), "Foundry Local"),
        "toolkits": "Foundry Toolkit",
    }
    expected = reply(InspectableModel(tiny_text), max_new_tokens=4).token_ids
    for entry in entries:
        model = InspectableModel(entry.source, precision="fp32")
        assert (model.name, reply(model, max_new_tokens=4).token_ids) == (entry.name, expected)
    assert set(user.rglob("*")) == before


def test_a_cached_checkpoint_stands_in_for_its_entry_in_the_catalogue(user, tmp_path):
    folder = in_hub_cache(
        tiny.write_checkpoint(tmp_path / "a", architectures=["LlamaForCausalLM"]), user, DEFAULT_MODEL
    )
    [entry] = (entry for entry in list_models(None, discovered_models()) if entry.name == DEFAULT_MODEL)
    assert (entry.folder, entry.catalogue.repo) == (folder, DEFAULT_MODEL)


def test_graphs_in_folders_of_their_own_count_towards_the_size():
    [variant] = find_variants({"genai_config.json": 1, "decoder/model.onnx.data": 50, "embedding/model.onnx": 7})
    assert variant.size == 57


@pytest.mark.parametrize(
    ("change", "lacking"),
    [
        (lambda node: setattr(node, "op_type", "FutureAttention"), "no FutureAttention"),
        (
            lambda node: node.attribute.append(onnx.helper.make_attribute("future", 1)),
            "no GroupQueryAttention with future",
        ),
    ],
)
def test_a_build_for_a_newer_runtime_says_so_before_its_weights_are_downloaded(own_copy, hub, change, lacking):
    model = onnx.load(own_copy / "model.onnx", load_external_data=False)
    change(next(node for node in model.graph.node if node.op_type == "GroupQueryAttention"))
    onnx.save(model, own_copy / "model.onnx")
    hub.add("owner/new", own_copy)
    for source in ("owner/new", own_copy):
        with pytest.raises(InputError, match=f"needs a newer onnxruntime than .* {lacking}.*(pip install|windowsml)"):
            InspectableModel(source)
    assert [name for name in hub.downloads if ".onnx" in name] == ["model.onnx"]
