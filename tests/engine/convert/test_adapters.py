"""LoRA adapters, against PEFT."""

import json
import random
import shutil
from itertools import takewhile

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from engine import InputError, Model
from engine.sources.trained import TrainingRecord, trained_folder
from tests.support import tiny
from tests.support.architectures import checkpoint_job
from tests.support.hub import in_hub_cache
from tests.support.oracles import made_by_transformers
from tests.support.running import cli, reply

IDS, COUNT = random.Random(0).choices(range(256), k=40), 16
OLD, NEW = IDS[3:6], [tiny.VOCAB_SIZE + 5, tiny.VOCAB_SIZE + 1]
ARCHITECTURES = ("granite-4", "smollm3", "mistral-window", "gemma3", "olmo2", "lfm2")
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
    "new-tokens-tied": ("tied", {"new_tokens": 8}),
    "new-tokens-saved-table": ("tied", {"modules_to_save": ["embed_tokens"], "new_tokens": 8}),
    "new-tokens-saved-head": ("tied", {"modules_to_save": ["lm_head"], "new_tokens": 8}),
    "new-tokens-saved-both": ("tied", {"modules_to_save": ["embed_tokens", "lm_head"], "new_tokens": 8}),
    "new-tokens-kept-tied": (
        "tied",
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True, "new_tokens": 8},
    ),
    "new-tokens-lora-table": ("tied", {"target_modules": ["embed_tokens"], "new_tokens": 8}),
    "new-tokens-lora-head": ("tied", {"target_modules": ["lm_head"], "new_tokens": 8}),
    "rows": ("phi", {"target_modules": ["o_proj"], "trainable_token_indices": OLD}),
    "rows-of-both": (
        "phi",
        {"target_modules": ["o_proj"], "trainable_token_indices": {"embed_tokens": OLD, "lm_head": [9, IDS[9]]}},
    ),
    "rows-tied": ("tied", {"trainable_token_indices": OLD}),
    "rows-tied-same": ("tied", {"trainable_token_indices": {"embed_tokens": OLD, "lm_head": OLD}}),
    "rows-tied-differ": ("tied", {"trainable_token_indices": {"embed_tokens": OLD, "lm_head": [9, IDS[9]]}}),
    "rows-tied-head": ("tied", {"trainable_token_indices": {"lm_head": OLD}}),
    "new-rows": ("phi", {"target_modules": ["o_proj"], "trainable_token_indices": NEW, "new_tokens": 8}),
    "new-rows-tied": ("tied", {"trainable_token_indices": NEW, "new_tokens": 8}),
    "lora-bias": ("tied", {"target_modules": ["q_proj", "down_proj", "lm_head"], "lora_bias": True, "lora_alpha": 16}),
    "lora-bias-on-one-of-three": ("smollm3", {"target_modules": ["v_proj", "up_proj"], "lora_bias": True}),
    "lora-bias-stacked": ("granite-4", {"target_modules": "all-linear", "lora_bias": True}),
    "dora-stacked": ("granite-4", {"target_modules": ["input_linear"], "use_dora": True}),
    **{name: (name, {"target_modules": "all-linear"}) for name in ARCHITECTURES},
}


def tuning_jobs(root):
    tiny.write_tokenizer(root / "tokenizer")
    common = {"tokenizer": root / "tokenizer", "vocab_size": tiny.VOCAB_SIZE, "eos_token_id": tiny.END}
    common |= {"pad_token_id": 0, "num_key_value_heads": 2, "max_position_embeddings": 512}
    bases = {"tied": {"model_type": "qwen2", "tie_word_embeddings": True}, "phi": {"model_type": "phi3"}}
    jobs = [("make_checkpoint", {"folder": root / f"base-{name}", **common, **own}) for name, own in bases.items()]
    for name in ARCHITECTURES:
        function, config = checkpoint_job(root, name)
        jobs.append((function, config | {"folder": root / f"base-{name}"}))
    for name, (base, lora) in ADAPTERS.items():
        given = {"base": root / f"base-{base}", "out": root / name, "ids": ids_for(name), "count": COUNT}
        jobs.append(("fine_tune", given | lora))
    return jobs


def ids_for(name):
    return [*IDS[:20], *NEW, *IDS[20:]] if "new_tokens" in ADAPTERS[name][1] else IDS


@pytest.fixture(scope="module")
def tuned():
    """The folder of bases and adapters, and PEFT's tokens and log-probabilities for each adapter."""
    root, results = made_by_transformers("adapters", tuning_jobs, overlay="mobius")
    return root, dict(zip(ADAPTERS, results[-len(ADAPTERS) :], strict=True))


@pytest.fixture
def adapter(tuned, tmp_path):
    return shutil.copytree(tuned[0] / "plain", tmp_path / "adapter")


def greedy(source, ids=IDS):
    return list(reply(Model(source, precision="fp32"), ids, max_new_tokens=COUNT, end_tokens=["0"]).token_ids)


def logprobs(source, ids, precision="fp32"):
    return [logprob for _, _, logprob in Model(source, precision=precision).score(ids)][1:]


def configure(adapter, **changes):
    tiny.edit_json(adapter / "adapter_config.json", lambda config: config.update(changes))


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_merged_adapter_gives_pefts_tokens_and_log_probabilities(tuned, name):
    root, expected = tuned
    assert greedy(root / name, ids_for(name)) == list(takewhile(bool, expected[name]["tokens"]))  # 0 ends a reply.
    ours, of_base = logprobs(root / name, ids_for(name)), logprobs(root / f"base-{ADAPTERS[name][0]}", IDS)
    np.testing.assert_allclose(ours, expected[name]["logprobs"], atol=1e-3)
    assert not np.allclose(ours[:19], of_base[:19], atol=0.01)


def test_the_bundle_of_a_model_that_we_trained_does_not_name_the_file_of_cases(tuned, hub, tmp_path):
    hub.add("owner/base", tuned[0] / "base-tied")
    adapter = shutil.copytree(tuned[0] / "plain", trained_folder() / "layoffs-0")
    configure(adapter, base_model_name_or_path="owner/base")
    about = {"digest": "0", "base": "owner/base", "source": "layoffs.csv", "task": "label", "cases": 9, "epochs": 5}
    TrainingRecord(**about, time=0, is_finished=True).save(adapter)
    cli("export", "--model", adapter, "--set", "max_new_tokens=2", "--to", "bundle", "--out", bundle := tmp_path / "b")
    assert "`owner/base, trained`" in (bundle / "model" / "ORIGIN.md").read_text()
    assert [path.name for path in bundle.rglob("*") if path.is_file() and b"layoffs" in path.read_bytes()] == []


def test_a_base_is_downloaded_once_and_a_changed_adapter_is_merged_again(tuned, adapter, hub):
    hub.add("owner/base", tuned[0] / "base-tied")
    configure(adapter, base_model_name_or_path="owner/base")
    shutil.copytree(tuned[0] / "table", adapter / "checkpoint-500")
    assert greedy(adapter) == tuned[1]["plain"]["tokens"]
    configure(adapter, lora_alpha=0)
    assert (greedy(adapter), hub.downloads.count("model.safetensors")) == (greedy(tuned[0] / "base-tied"), 1)


def test_a_base_in_the_hugging_face_cache_is_not_downloaded(tuned, adapter, hub, user):
    in_hub_cache(tuned[0] / "base-tied", user, "owner/base")
    configure(adapter, base_model_name_or_path="owner/base")
    assert (greedy(adapter), hub.requests) == (tuned[1]["plain"]["tokens"], [])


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


@pytest.mark.parametrize("ids", [[1, 2], [1, 2, tiny.VOCAB_SIZE], [1, 2, -1], None])
def test_trained_rows_that_the_config_misdescribes_are_refused(tuned, tmp_path, ids):
    configure(adapter := shutil.copytree(tuned[0] / "rows-tied", tmp_path / "adapter"), trainable_token_indices=ids)
    with pytest.raises(InputError, match=r"does not fit .* at weight model\.embed_tokens"):
        Model(adapter)


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("name", ["lora-bias", "lora-bias-stacked", "new-rows-tied"])
def test_a_quantised_merge_stays_close_to_peft(tuned, name, precision):
    root, expected = tuned
    errors = np.subtract(logprobs(root / name, ids_for(name), precision), expected[name]["logprobs"])
    assert np.abs(errors).mean() < {"int8": 0.1, "int4": 0.8}[precision]


def test_another_base_and_unknown_tensors_are_refused(tuned, adapter):
    configure(adapter, base_model_name_or_path=str(tuned[0] / "base-phi"))
    with pytest.raises(InputError, match=r"does not fit .*base-phi at weight model\.layers\.0"):
        Model(adapter)
    weights = load_file(file := adapter / "adapter_model.safetensors")
    save_file(weights | {"prompt_embeddings": next(iter(weights.values()))}, file)
    with pytest.raises(InputError, match="has prompt_embeddings"):
        Model(adapter)
