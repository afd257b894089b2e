import itertools

import numpy as np
import pytest

from engine import Delta, GeneratorParams, InputError
from tests.support import tiny
from tests.support.oracles import ask_genai
from tests.support.running import InspectableModel, all_replies, events, in_process, logits_after, reply, runner_of

PROMPT = [5, 9, 200, 31, 7]
# Likely enough in the tiny model that beams end at different lengths.
ENDS = list(range(0, 256, 16))
CASES = [
    {"num_beams": beams, "num_return_sequences": beams, "length_penalty": penalty, "early_stopping": early}
    for beams, penalty, early in itertools.product((2, 5), (0.0, 1.0, 3.0), (True, False))
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("beams") / "model", eos_token_id=ENDS)


def ours(model, count=20, **search):
    return [list(result.token_ids) for result in all_replies(model, PROMPT, "beam", max_new_tokens=count, **search)]


def without_a_cache(folder, num_beams, num_return_sequences, length_penalty, early_stopping):
    runner, beams, ended = runner_of(InspectableModel(folder)), [(0.0, [])], []

    def score(total, tokens):
        return total / (len(PROMPT) + len(tokens)) ** length_penalty

    for _ in range(20):
        candidates = []
        for total, tokens in beams:
            logits = runner.prefill(slot := object(), np.array(PROMPT + tokens))[-1].astype(float)
            runner.cache.cut(slot, 0)
            candidates += [(total + step, tokens, new) for new, step in enumerate(logits - np.logaddexp.reduce(logits))]
        candidates.sort(reverse=True)
        ended += [(score(total, tokens), tokens) for total, tokens, new in candidates[:num_beams] if new in ENDS]
        beams = [(total, [*tokens, new]) for total, tokens, new in candidates if new not in ENDS][:num_beams]
        kept = sorted(ended, reverse=True)[:num_beams]
        if len(kept) == num_beams and (early_stopping or kept[-1][0] >= score(*candidates[0][:2])):
            beams = []
            break
    ranked = sorted(ended + [(score(*beam), beam[1]) for beam in beams], reverse=True)
    return [tokens for _, tokens in ranked[:num_return_sequences]]


def test_beams_equal_a_cache_free_reference(folder):
    model = InspectableModel(folder)
    results = [ours(model, **case) for case in CASES]
    assert results == [without_a_cache(folder, **case) for case in CASES]
    assert len({len(tokens) for result in results for tokens in result}) > 3
    assert len({str(result) for result in results}) > 4


def test_beams_equal_genais(folder):
    jobs = [("beams", {"folder": folder, "ids": PROMPT, "count": 20, "search": case}) for case in CASES]
    for case, padded in zip(CASES, ask_genai(*jobs), strict=True):
        theirs = [list(itertools.takewhile(lambda token: token not in ENDS, row)) for row in padded]
        assert ours(InspectableModel(folder), **case) == theirs, case


def test_provisional_text_is_replaced_and_the_cache_is_sound_afterwards(folder):
    model = InspectableModel(folder)
    *stream, result = events(model, PROMPT, "beam", max_new_tokens=20, length_penalty=3)
    deltas = [event for event in stream if isinstance(event, Delta) and event.token_ids]
    assert all(delta.replace for delta in deltas)
    assert (len(deltas) > 3, deltas[-1].token_ids) == (True, result.token_ids)
    assert reply(model, PROMPT).token_ids == reply(InspectableModel(folder), PROMPT).token_ids


def test_a_large_diversity_penalty_gives_each_group_its_own_first_token(tiny_text):
    options = {"num_beams": 4, "num_return_sequences": 4, "num_beam_groups": 4, "count": 5}
    alike, apart = (ours(InspectableModel(tiny_text), diversity_penalty=penalty, **options) for penalty in (0, 50))
    assert alike == [list(reply(InspectableModel(tiny_text), PROMPT, max_new_tokens=5).token_ids)] * 4
    likeliest = np.argsort(-logits_after(in_process(tiny_text), PROMPT))[:4]
    assert sorted(tokens[0] for tokens in apart) == sorted(likeliest)


def test_a_stop_string_ends_a_beam(tmp_path):
    model = InspectableModel(tiny.tiny_model(tmp_path / "model", eos_token_id=tiny.END))
    results = all_replies(model, "Hi", "beam", regex="[ab]{30}", stop="ab", num_return_sequences=2)
    assert [(result.finish_reason, "ab" in result.text) for result in results] == [("stop", False)] * 2


def test_samples_equal_solo_runs_with_the_following_seeds(tmp_path):
    model = InspectableModel(tiny.tiny_model(tmp_path / "model", "int8", eos_token_id=ENDS[:3]))
    options = {"preset": "balanced", "temperature": 0.3, "max_new_tokens": 280}
    together = all_replies(model, random_seed=7, num_samples=20, **options)
    assert [result.seed for result in together] == list(range(7, 27))
    assert [result.token_ids for result in together] == [
        reply(model, random_seed=seed, **options).token_ids for seed in range(7, 27)
    ]
    assert len({len(result.token_ids) for result in together}) > 5


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        ("balanced", {"num_beams": 3}, "do_sample is true from the preset balanced.*Set do_sample=false"),
        ("beam", {"num_return_sequences": 5}, "Set num_beams=5"),
        ("beam", {"num_beam_groups": 3}, "3 equal groups"),
        ("beam", {"num_samples": 2}, "num_return_sequences"),
        ("json", {"regex": "a+"}, "only one constraint"),
    ],
)
def test_a_conflict_names_its_remedy(tiny_text, preset, options, message):
    with pytest.raises(InputError, match=message):
        list(InspectableModel(tiny_text).generate("Hi", GeneratorParams(preset, **options)))
