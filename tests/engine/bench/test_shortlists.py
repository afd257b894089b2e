"""Predictions from shortlists, against real runs."""

import random
from collections import Counter

import pytest

from engine import GeneratorParams
from engine.bench.shortlists import SHORTLIST_SIZE, ShortlistedReply
from engine.core.chat.messages import Message
from engine.core.options.params import conflict_in
from engine.core.requests.request import Generate, Recording
from tests.support import tiny
from tests.support.real import SMOL_135M
from tests.support.running import in_process

CHANGES = {
    "do_sample": [True, True, True, False],
    "temperature": [0, 0.3, 0.68, 0.7, 0.72, 1.2, 2],
    "top_k": [0, 1, 3, 8, 40, 200],
    "top_p": [0, 0.5, 0.88, 0.9, 1],
    "min_p": [0, 0, 0.1],
    "typical_p": [0.6, 1, 1],
    "top_n_sigma": [0, 0, 1],
    "xtc_probability": [0, 0, 0.3],
    "temperature_last": [False, True],
    "repetition_penalty": [0.8, 1, 1.02, 1.3],
    "presence_penalty": [-0.5, 0, 0.8],
    "frequency_penalty": [0, 0.5],
    "dry_multiplier": [0, 0.8],
    "no_repeat_ngram_size": [0, 2],
    "logit_bias": ["", "a = -2", "z = 9"],
    "random_seed": [0, 0, 1],
    "stop": ["", "", "e"],
    "min_length": [0, 0, 60],
    "max_new_tokens": [9, 14, 36],
    "regex": ["", "", "", "[a-m ]+"],
    "reply_start": ["", "", "", "a b"],
    "speculate": [False, False, True],
}


def ending_of(reply):
    return reply.text, reply.finished.finish_reason


def outcomes_of_a_walk(model, size, steps, seed):
    """Changes options at random, and checks each prediction against the reply that the new options really give."""
    chance, outcomes = random.Random(seed), Counter()
    start = GeneratorParams("balanced", random_seed=0, max_new_tokens=14, top_k=min(40, size - 4))

    def run(params):
        messages = (Message.of("user", "Write a story about a lighthouse."),)
        return model.submit(Generate(params=params, messages=messages, recording=Recording(shortlist=size))).result()[0]

    old = run(start)
    known = ShortlistedReply(old, model.tokenizer)
    for step in range(steps):
        names = chance.sample(sorted(CHANGES), chance.choice([1, 1, 2]))
        params = old.params.replace(**{name: chance.choice(CHANGES[name]) for name in names})
        if conflict_in(params):
            continue
        prediction, new = known.predict(params, params.random_seed), run(params)
        at, is_alike = prediction.position, ending_of(new) == ending_of(old)
        assert new.tokens[:at] == old.tokens[:at], (step, old.params, params)
        assert {
            "same": new.tokens == old.tokens and is_alike,
            "other": new.tokens[at : at + 1] == (prediction.token_id,) != old.tokens[at : at + 1],
            "ends": len(new.tokens) == at and (at < len(old.tokens) or not is_alike),
            "continues": len(new.tokens) > at == len(old.tokens),
            "unknown": True,
        }[prediction.outcome], (step, prediction, old.params, params)
        outcomes[prediction.outcome] += 1
        if chance.random() < 0.4:
            old = run(start) if chance.random() < 0.5 else new
            known = ShortlistedReply(old, model.tokenizer)
    return outcomes


@pytest.mark.parametrize("size", [12, 64, SHORTLIST_SIZE])
def test_a_prediction_comes_true_however_short_the_lists_are(tmp_path, size):
    with in_process(tiny.tiny_model(tmp_path / "model", "int8", eos_token_id=list(range(0, 256, 64)))) as model:
        outcomes = outcomes_of_a_walk(model, size, steps=500, seed=size)
    assert set(outcomes) == {"same", "other", "ends", "continues", "unknown"}
    assert outcomes["unknown"] < outcomes["same"] + outcomes["other"]


def test_a_prediction_comes_true_on_a_real_model(converted):
    with in_process(converted(SMOL_135M, "int8")) as model:
        outcomes = outcomes_of_a_walk(model, SHORTLIST_SIZE, steps=120, seed=0)
    assert min(outcomes["same"], outcomes["other"]) > outcomes["unknown"]
