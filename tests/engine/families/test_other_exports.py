"""Folders that other tools made, and other architectures, against transformers and onnxruntime-genai."""

import random
import shutil

import pytest

from engine import Started
from engine.sampling.divergence import mean_kl
from tests.support import real, tiny
from tests.support.oracles import ask_genai, ask_transformers, made_by_transformers
from tests.support.phi import SWITCH, TEXT_BUILDS
from tests.support.running import InspectableModel, events, first, in_process, logits_after, reply, stepwise_logits

IDS = random.Random(0).choices(range(256), k=700)
# In this order on one cache: short, crossing in mid-reply, at the switch, past it in chunks, and back again.
LENGTHS = [20, SWITCH - 6, SWITCH, SWITCH + 1, 700, 650, SWITCH - 6, 1]
COUNT = 12


def greedy(model, ids):
    return list(reply(model, ids, max_new_tokens=COUNT).token_ids)


def until_end(tokens):
    return tokens[: tokens.index(tiny.END)] if tiny.END in tokens else tokens


@pytest.fixture(scope="module")
def phi_expected(phi_builds):
    cases = [(source, length) for source in ("phi3", "phi4") for length in sorted(set(LENGTHS))]
    jobs = [("greedy", {"folder": phi_builds / source, "ids": IDS[:n], "count": COUNT}) for source, n in cases]
    return dict(zip(cases, ask_transformers("phi-tokens", *jobs), strict=True))


@pytest.mark.parametrize("build", TEXT_BUILDS)
def test_phi_builds_give_transformers_tokens_on_both_sides_of_the_longrope_switch(phi_builds, phi_expected, build):
    source, precision, _ = TEXT_BUILDS[build]
    model, compared = InspectableModel(phi_builds / build), 0
    for length in LENGTHS:
        expected = phi_expected[source, length]
        # float16 may break a near tie the other way, and everything after it then differs.
        sure = next((n for n, lead in enumerate(expected["leads"]) if precision == "fp16" and lead < 0.01), COUNT)
        assert greedy(model, IDS[:length])[:sure] == until_end(expected["tokens"])[:sure], length
        compared += len(until_end(expected["tokens"])[:sure])
    assert compared > len(LENGTHS) * COUNT / 2


@pytest.mark.parametrize("provider", ["cpu", "dml"])
@pytest.mark.parametrize("source", ["phi3", "phi4"])
def test_our_conversions_of_phi_do_too(phi_builds, phi_expected, tmp_path, source, provider):
    model = InspectableModel(tiny.convert(phi_builds / source, tmp_path / "model", "fp32", provider))
    for length in LENGTHS:
        assert greedy(model, IDS[:length]) == until_end(phi_expected[source, length]["tokens"]), length


@pytest.mark.parametrize("build", ["cpu", "dml"])
def test_a_reply_that_crossed_the_switch_is_made_again_exactly(phi_builds, build):
    used, prompt = in_process(phi_builds / build), IDS[: SWITCH - 3]
    for count in (2, 8, 4, 3):
        more = IDS[400 : 400 + count]
        assert (logits_after(used, prompt, more) == logits_after(in_process(phi_builds / build), prompt, more)).all()


def test_a_graph_that_could_share_its_cache_also_runs_without(phi_builds, tmp_path):
    folder = shutil.copytree(phi_builds / "cpu", tmp_path / "unshared")
    tiny.edit_json(
        folder / "genai_config.json", lambda config: config["search"].update(past_present_share_buffer=False)
    )
    unshared, shared = InspectableModel(folder), InspectableModel(phi_builds / "cpu")
    assert [greedy(unshared, IDS[:n]) for n in LENGTHS] == [greedy(shared, IDS[:n]) for n in LENGTHS]


def test_a_builder_made_smollm2_gives_genais_tokens():
    given = {"source": real.download(real.SMOL_135M).root, "precision": "int4", "provider": "cpu"}
    root, _ = made_by_transformers("builder-smollm2", lambda root: [("build", {"out": root / "built", **given})])
    out = root / "built"
    loaded = in_process(out)
    ids = loaded.tokenizer.encode_prompt("<|im_start|>user\nTell me about ferries.<|im_end|>\n<|im_start|>assistant\n")
    [expected] = ask_genai(("greedy", {"folder": out, "ids": ids, "count": 40}))
    assert list(reply(InspectableModel(out), ids, max_new_tokens=40).token_ids) == expected


def checkpoint_jobs(root, configs):
    tiny.write_tokenizer(root / "tokenizer")
    common = {"tokenizer": root / "tokenizer", "vocab_size": tiny.VOCAB_SIZE, "eos_token_id": tiny.END}
    made = [("make_checkpoint", {"folder": root / name, **common, **config}) for name, config in configs.items()]
    return made + [("greedy", {"folder": root / name, "ids": IDS[:300], "count": COUNT}) for name in configs]


def test_conversions_of_each_architecture_match_transformers_and_run_in_genai(tmp_path, phi_builds):
    shape = {"num_key_value_heads": 2, "max_position_embeddings": 1024}
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    biases = {"mlp_bias": True, "attention_bias": True}
    configs = {
        "qwen2": {"model_type": "qwen2", "tie_word_embeddings": True, "rope_theta": 1e6, **shape},
        "qwen3": {"model_type": "qwen3", "head_dim": 32, **shape},
        "llama3": {"model_type": "llama", "rope_scaling": {"rope_type": "llama3", "factor": 8.0, **bands}, **shape},
        "phi3": {"model_type": "phi3", "sliding_window": 47, "pad_token_id": 0, **shape},
        "linear": {"model_type": "llama", "rope_scaling": {"rope_type": "linear", "factor": 2.0}, **biases},
    }
    sources, results = made_by_transformers("architectures", lambda root: checkpoint_jobs(root, configs))
    for name, expected in zip(configs, results[len(configs) :], strict=True):
        for provider in ("cpu", "dml"):
            folder = tiny.convert(sources / name, tmp_path / f"{name}-{provider}", "fp32", provider)
            assert greedy(InspectableModel(folder), IDS[:300]) == until_end(expected["tokens"]), (name, provider)
        # Rotating, balancing and sharing the table must cost no more than rounding does.
        exact = stepwise_logits(in_process(folder), IDS[:40])
        for precision, most in (("int8", 0.005), ("int4", 0.3)):
            rounded = in_process(tiny.convert(sources / name, tmp_path / f"{name}-{precision}", precision))
            assert mean_kl(exact, stepwise_logits(rounded, IDS[:40])) < most, (name, precision)

    small = [tmp_path / f"{name}-int4" for name in ("qwen2", "qwen3", "phi3")]
    small.append(tiny.convert(phi_builds / "phi4", tmp_path / "phi4-fp32", "fp32"))
    jobs = [("greedy", {"folder": folder, "ids": IDS[:40], "count": COUNT}) for folder in small]
    assert [greedy(InspectableModel(folder), IDS[:40]) for folder in small] == ask_genai(*jobs)


def test_real_optimum_exports_match_transformers(tmp_path):
    configs = {"llama": {"model_type": "llama", "num_key_value_heads": 2}, "gpt2": {"model_type": "gpt2"}}

    def jobs(root):
        exports = [("export", {"source": root / name, "out": root / f"{name}-onnx"}) for name in configs]
        return checkpoint_jobs(root, configs) + exports

    exported, results = made_by_transformers("optimum-exports", jobs, overlay="optimum")
    for name, expected in zip(configs, results[2:4], strict=True):
        model = InspectableModel(exported / f"{name}-onnx")
        greedy(model, IDS[:290])
        assert greedy(model, IDS[:300]) == until_end(expected["tokens"]), name

    # As transformers.js lays it out, and with no chat template.
    folder = shutil.copytree(exported / "llama-onnx", tmp_path / "llama-onnx")
    (folder / "onnx").mkdir()
    (folder / "model.onnx").rename(folder / "onnx" / "model_q4.onnx")
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    tiny.write_tokenizer(folder, template=None)
    completion = events(InspectableModel(folder), "Once", max_new_tokens=COUNT)
    assert "no chat template" in first(completion, Started).notes[0]
    assert list(completion[-1].token_ids) == greedy(InspectableModel(folder / "onnx" / "model_q4.onnx"), list(b"Once"))
