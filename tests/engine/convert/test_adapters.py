"""LoRA adapters, against PEFT."""

import json
import random
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from engine import InputError, Model
from tests.support import tiny
from tests.support.hub import in_hub_cache
from tests.support.oracles import made_by_transformers
from tests.support.running import cli, reply

IDS, COUNT = random.Random(0).choices(range(256), k=40), 16
ADAPTERS = {
    "plain": ("tied", {"r": 4, "lora_alpha": 16}),
    "phi": ("phi", {"target_modules": "all-linear"}),
    "rslora": ("phi", {"target_modules": ["qkv_proj"], "use_rslora": True}),
    "patterns": ("tied", {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"1.self_attn.v_proj": 64}}),
    "dora": ("phi", {"target_modules": ["embed_tokens", "gate_up_proj", "o_proj"], "use_dora": True}),
    "biases": ("tied", {"bias": "all"}),
    "table": ("tied", {"target_modules": ["embed_tokens"]}),
    "head": ("tied", {"target_modules": ["lm_head"]}),
    "saved-head": ("tied", {"modules_to_save": ["lm_head", "norm"]}),
    "kept-tied": ("tied", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "kept-tied-lora": ("tied", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "new-tokens": (
        "phi",
        {"target_modules": ["o_proj"], "modules_to_save": ["embed_tokens", "lm_head"], "new_tokens": 8},
    ),
}


def tuning_jobs(root):
    tiny.write_tokenizer(root / "tokenizer")
    common = {"tokenizer": root / "tokenizer", "vocab_size": tiny.VOCAB_SIZE, "eos_token_id": tiny.END}
    common |= {"pad_token_id": 0, "num_key_value_heads": 2, "max_position_embeddings": 512}
    bases = {"tied": {"model_type": "qwen2", "tie_word_embeddings": True}, "phi": {"model_type": "phi3"}}
    jobs = [("make_checkpoint", {"folder": root / f"base-{name}", **common, **own}) for name, own in bases.items()]
    for name, (base, lora) in ADAPTERS.items():
        jobs.append(
            ("fine_tune", {"base": root / f"base-{base}", "out": root / name, "ids": IDS, "count": COUNT, **lora})
        )
    return jobs


@pytest.fixture(scope="module")
def tuned():
    """The folder of bases and adapters, and PEFT's tokens for each adapter."""
    root, results = made_by_transformers("adapters", tuning_jobs, overlay="mobius")
    return root, {name: result["tokens"] for name, result in zip(ADAPTERS, results[-len(ADAPTERS) :], strict=True)}


@pytest.fixture
def adapter(tuned, tmp_path):
    return shutil.copytree(tuned[0] / "plain", tmp_path / "adapter")


def greedy(source):
    return list(reply(Model(source, precision="fp32"), IDS, max_new_tokens=COUNT, end_tokens=["0"]).token_ids)


def configure(adapter, **changes):
    tiny.edit_json(adapter / "adapter_config.json", lambda config: config.update(changes))


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_merged_adapter_gives_pefts_tokens(tuned, name):
    root, expected = tuned
    assert greedy(root / name) == expected[name] != greedy(root / f"base-{ADAPTERS[name][0]}")


def test_a_base_is_downloaded_once_and_a_changed_adapter_is_merged_again(tuned, adapter, hub):
    hub.add("owner/base", tuned[0] / "base-tied")
    configure(adapter, base_model_name_or_path="owner/base")
    shutil.copytree(tuned[0] / "table", adapter / "checkpoint-500")
    assert greedy(adapter) == tuned[1]["plain"]
    configure(adapter, lora_alpha=0)
    assert (greedy(adapter), hub.downloads.count("model.safetensors")) == (greedy(tuned[0] / "base-tied"), 1)


def test_a_base_in_the_hugging_face_cache_is_not_downloaded(tuned, adapter, hub, user):
    in_hub_cache(tuned[0] / "base-tied", user, "owner/base")
    configure(adapter, base_model_name_or_path="owner/base")
    assert (greedy(adapter), hub.requests) == (tuned[1]["plain"], [])


def test_the_fine_tunes_own_template_replaces_its_bases(tuned, adapter, tmp_path):
    base = shutil.copytree(tuned[0] / "base-tied", tmp_path / "base")
    (base / "chat_template.jinja").write_text("of the base")
    configure(adapter, base_model_name_or_path=str(base))
    (adapter / "tokenizer_config.json").write_text(json.dumps({"chat_template": "Q: {{ messages[0].content }}"}))
    cli("convert", adapter, tmp_path / "out")
    assert reply(Model(tmp_path / "out"), "Hi", max_new_tokens=1).prompt_tokens == len("Q: Hi")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": "/content/model"}, "adapter for /content/model.*base_model_name_or_path in"),
        ({"peft_type": "IA3"}, "the method IA3.*merge_and_unload"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4 initialisation"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"use_dora": True}, "does not fit"),
        ({"alpha_pattern": {"(": 2}}, "alpha_pattern.*regular expression"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(adapter, changes, message):
    configure(adapter, **changes)
    with pytest.raises(InputError, match=message):
        Model(adapter)


def test_another_base_and_unknown_tensors_are_refused(tuned, adapter):
    configure(adapter, base_model_name_or_path=str(tuned[0] / "base-phi"))
    with pytest.raises(InputError, match=r"does not fit .*base-phi at weight model\.layers\.0"):
        Model(adapter)
    weights = load_file(file := adapter / "adapter_model.safetensors")
    save_file(weights | {"prompt_embeddings": next(iter(weights.values()))}, file)
    with pytest.raises(InputError, match="has prompt_embeddings"):
        Model(adapter)
