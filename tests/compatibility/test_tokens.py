"""The same request and seed give the same tokens."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from engine import Model
from tests.support import phi, tiny
from tests.support.running import all_replies
from tests.support.scenes import disc, scene

LONG = "".join(f"Line {number} is {number * number}. " for number in range(50))
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Ça va? 🦜"},
    {"role": "assistant", "content": "Très bien."},
    {"role": "user", "content": "And <|end|> then?"},
]
TICKET = {
    "type": "object",
    "properties": {"title": {"type": "string", "maxLength": 6}, "priority": {"enum": [1, 2, 3]}},
    "required": ["title", "priority"],
    "additionalProperties": False,
}
PLAIN = {"preset": "model-default", "do_sample": True, "top_k": 0}
# Few tokens are likely, so that there are repeats to punish.
NARROW = {"logit_bias": dict.fromkeys("abc:", 8), "max_new_tokens": 40}
EVERY_SAMPLER = {
    "preset": "creative",
    "min_p": 0.02,
    "typical_p": 0.9,
    "top_n_sigma": 2,
    "xtc_probability": 0.3,
    "presence_penalty": 0.3,
    "frequency_penalty": 0.2,
    "dry_multiplier": 0.8,
    "no_repeat_ngram_size": 3,
}

TEXT = {
    "greedy": {},
    "greedy past a chunk": {"max_new_tokens": 280, "min_length": 300},
    **{f"preset {name}": {"preset": name} for name in ("balanced", "creative", "json", "model-default")},
    "preset no-loops": NARROW | {"preset": "no-loops"},
    "plain sampling": PLAIN,
    "seed 0": PLAIN | {"random_seed": 0},
    "the largest seed": PLAIN | {"random_seed": 2**63 - 1, "num_samples": 2},
    "temperature": PLAIN | {"temperature": 1.6},
    "temperature 0": PLAIN | {"temperature": 0},
    "top_k": PLAIN | {"top_k": 4},
    "top_p": PLAIN | {"top_p": 0.4},
    "min_p": PLAIN | {"min_p": 0.3},
    "typical_p": PLAIN | {"typical_p": 0.3},
    "top_n_sigma": PLAIN | {"top_n_sigma": 0.6},
    "xtc": PLAIN | {"xtc_probability": 0.6, "xtc_threshold": 0.02},
    "temperature first": PLAIN | {"temperature": 3, "min_p": 0.3},
    "temperature last": PLAIN | {"temperature": 3, "min_p": 0.3, "temperature_last": True},
    "every sampler": EVERY_SAMPLER,
    "logit_bias": NARROW,
    "a ban": {"logit_bias": dict.fromkeys(range(100, 256), -100)},
    "repetition_penalty": NARROW | {"repetition_penalty": 1.5},
    "no_repeat_ngram_size": NARROW | {"no_repeat_ngram_size": 2},
    "presence_penalty": NARROW | {"presence_penalty": 4},
    "frequency_penalty": NARROW | {"frequency_penalty": 0.7},
    "dry": NARROW | {"dry_multiplier": 2},
    "dry tuned": NARROW | {"dry_multiplier": 2, "dry_base": 3, "dry_allowed_length": 1, "dry_breakers": ["a"]},
    "max_length": {"max_length": 12},
    "min_length": {"min_length": 12, "logit_bias": {tiny.END: 50}},
    "samples": {"preset": "balanced", "num_samples": 4},
    "more samples than a batch": EVERY_SAMPLER | {"num_samples": 19, "max_new_tokens": 8},
    "samples that end apart": PLAIN | {"num_samples": 6, "logit_bias": {tiny.END: 4}},
    "beams": {"preset": "beam", "num_return_sequences": 4},
    "beams with penalties": NARROW | {"preset": "beam", "repetition_penalty": 1.3, "no_repeat_ngram_size": 3},
    "beam groups": {"num_beams": 6, "num_beam_groups": 3, "diversity_penalty": 1.5, "num_return_sequences": 6},
    **{
        f"beams that end {name}": {"preset": "beam", "num_return_sequences": 3, "logit_bias": {tiny.END: 3}, **options}
        for name, options in {
            "early": {"length_penalty": 3},
            "late": {"early_stopping": False, "length_penalty": 3},
            "short": {"length_penalty": -1},
        }.items()
    },
    "a chat": {"prompt": CHAT, "preset": "balanced", "min_length": 100},
    "a system prompt": {"system_prompt": "Rhyme."},
    "several chunks": {"prompt": LONG},
    "several chunks and samples": {"prompt": LONG, "preset": "creative", "num_samples": 3},
    "several chunks and beams": {"prompt": LONG, "preset": "beam", "num_return_sequences": 2},
    "one past a chunk": {"prompt": list(LONG.encode()[:257])},
    "one token": {"prompt": [72]},
    "one token and samples": {"prompt": "H", "raw": True, "preset": "creative", "num_samples": 3},
    "one token and beams": {"prompt": [72], "preset": "beam", "num_return_sequences": 2},
    "stop strings": NARROW | PLAIN | {"stop": ["ab", "c:"], "num_samples": 4},
    "stop strings and beams": NARROW | {"preset": "beam", "stop": ["ab", "c:"], "num_return_sequences": 2},
    "a schema": {"json_schema": TICKET, "max_new_tokens": 120},
    "a schema and samples": {"json_schema": TICKET, "max_new_tokens": 120, "preset": "creative", "num_samples": 3},
    "a regex": {"regex": r"[0-9]{3}-(é|x)[a-z]{2,9}", "preset": "creative"},
    "a regex and beams": {"regex": r"[0-9]{3}-(é|x)[a-z]{2,9}", "preset": "beam", "num_return_sequences": 3},
}

HOUSE, DISC = scene((120, 80)), disc("red", (30, 30))
PICTURES = {
    "none": {},
    "one": {"images": [HOUSE]},
    "small": {"images": [DISC]},
    "two": {"images": [HOUSE, DISC], "min_length": 200},
    "one tile": {"images": [HOUSE], "max_image_tiles": 1},
    "enlarged": {"images": [DISC], "max_image_tiles": 16, "enlarge_images": True},
    "samples": {"images": [HOUSE], "preset": "creative", "num_samples": 3},
    "beams": {"images": [HOUSE], "preset": "beam", "num_return_sequences": 2},
    "in an earlier turn": {"prompt": [CHAT[1] | {"images": [HOUSE]}, *CHAT[2:]], "images": [DISC]},
}

SEARCHES = {
    "greedy": {},
    "samples": {"preset": "creative", "num_samples": 3},
    "beams": {"preset": "beam", "num_return_sequences": 2},
}
PROMPT_LENGTHS = {"before": 40, "across": phi.SWITCH - 8, "at": phi.SWITCH, "after": phi.SWITCH + 250}


def replies(model, **request):
    return [
        {name: getattr(result, name) for name in ("token_ids", "text", "finish_reason", "seed", "prompt_tokens")}
        for result in all_replies(model, **{"max_new_tokens": 24, "random_seed": 7, **request})
    ]


# One model serves all of a kind, so each request also finds the cache as another has left it.
@pytest.fixture(scope="module")
def text_model(writer):
    return Model(writer)


@pytest.fixture(scope="module")
def vision_model(viewer):
    return Model(viewer)


@pytest.fixture(scope="module")
def phi_model(phi_builds):
    return Model(phi_builds / "cpu")


@pytest.mark.parametrize("name", TEXT)
def test_text(text_model, as_recorded, name):
    as_recorded(replies=replies(text_model, **TEXT[name]))


@pytest.mark.parametrize("name", PICTURES)
def test_pictures(vision_model, as_recorded, name):
    as_recorded(replies=replies(vision_model, **PICTURES[name]))


def test_a_chat_that_grows_turn_by_turn(text_model, as_recorded):
    chat, turns = [], []
    for text in ("Hi", LONG[:300], "And?"):
        chat.append({"role": "user", "content": text})
        turns += replies(text_model, prompt=chat, preset="balanced", regex="[a-z ]{12}")
        chat.append({"role": "assistant", "content": turns[-1]["text"]})
    as_recorded(turns=turns)


def test_the_random_phi_weights_are_those_of_the_recording(phi_builds, as_recorded):
    """If not, torch or transformers draws them in another way, and the LongRoPE tokens need recording again."""
    weights = load_file(phi_builds / "phi3" / "model.safetensors")
    as_recorded(sums={name: round(float(array.sum(dtype=np.float64)), 4) for name, array in weights.items()})


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("place", PROMPT_LENGTHS)
def test_longrope(phi_model, as_recorded, place, search):
    length = PROMPT_LENGTHS[place]
    # No reply may end before it has crossed the switch.
    request = {"prompt": list(LONG.encode()[:length]), "min_length": length + 24, **SEARCHES[search]}
    as_recorded(replies=replies(phi_model, **request))
