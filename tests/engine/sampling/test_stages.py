import random

import numpy as np
import pytest

from engine import GeneratorParams
from engine.core.options.presets import Preset
from engine.sampling.cutoffs import best
from engine.sampling.distribution import make_distribution, penalised
from engine.sampling.divergence import mean_kl
from engine.sampling.draw import coin, draw, gumbel_noise
from engine.sampling.history import History
from engine.text.output import StopFilter
from tests.support.oracles import ask_transformers

LOGITS = np.log([0.5, 0.25, 0.15, 0.07, 0.03]).astype(np.float32)
NEUTRAL = Preset("neutral", {"do_sample": True, "top_k": 0})


def distribution(logits=LOGITS, seen=(), cuts=None, **options):
    history = History(np.array(seen, np.int64), end_ids=(0,))
    return make_distribution(np.asarray(logits, np.float32), history, GeneratorParams(NEUTRAL, **options), cuts)


@pytest.mark.parametrize(
    ("options", "survivors"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"top_k": 2}, [0, 1]),
        ({"top_k": 99}, [0, 1, 2, 3, 4]),
        ({"top_p": 0.8}, [0, 1, 2]),
        ({"top_p": 0.8, "temperature": 2}, [0, 1, 2, 3]),
        ({"top_k": 2, "top_p": 0.6}, [0]),
        ({"top_k": 3, "top_p": 0}, [0, 1, 2]),
        ({"top_k": 0, "top_p": 0}, [0]),
        ({"min_p": 0.2}, [0, 1, 2]),
        ({"top_n_sigma": 1}, [0, 1]),
        ({"top_n_sigma": 1, "temperature": 9}, [0, 1]),
        ({"typical_p": 0.2}, [1]),
        ({"xtc_probability": 1}, [2, 3, 4]),
        ({"xtc_probability": 0.4}, [0, 1, 2, 3, 4]),
        ({"xtc_probability": 1, "xtc_threshold": 0.3}, [0, 1, 2, 3, 4]),
        ({"top_p": 0.8, "temperature": 2, "temperature_last": True}, [0, 1, 2]),
        ({"temperature": 0}, [0]),
        ({"do_sample": False}, [0]),
        ({"min_length": 3, "seen": [4, 4]}, [1, 2, 3, 4]),
        ({"min_length": 2, "seen": [4, 4]}, [0, 1, 2, 3, 4]),
        ({"no_repeat_ngram_size": 3, "seen": [1, 2, 3, 4, 2, 0, 1, 2]}, [0, 1, 2, 4]),
        ({"no_repeat_ngram_size": 1, "seen": [-1, 1]}, [0, 2, 3, 4]),
    ],
)
def test_survivors_of_a_hand_sized_distribution(options, survivors):
    assert sorted(distribution(**options).ids) == survivors


def test_repetition_penalty_counts_a_token_once_and_skips_picture_rows():
    result = distribution([2, -1, 1, 1], seen=[0, 0, 1, -1], repetition_penalty=2)
    assert result.scores.tolist() == [0, -3, 0, 0]


def test_xtc_leaves_the_tail_renormalised():
    assert distribution(xtc_probability=1).probabilities == pytest.approx([0.6, 0.28, 0.12])


def test_presence_and_frequency_count_the_reply_alone():
    history = History(np.array([3, 0, 0, 1]), prompt_length=1)
    params = GeneratorParams(NEUTRAL, presence_penalty=1, frequency_penalty=0.25)
    assert penalised(np.zeros(4, np.float32), history, params).tolist() == [-1.5, -1.25, 0, 0]


@pytest.mark.parametrize(("breaker", "penalty"), [(None, 2.45), (1, 1.4), (3, 0), (5, 0)])
def test_dry_grows_with_the_repeat_and_stops_at_a_breaker(breaker, penalty):
    history = History(np.array([1, 2, 3, 4, 5, 0, 1, 2, 3, 4]), breaks_repeat=lambda token: token == breaker)
    result = penalised(np.zeros(6, np.float32), history, GeneratorParams(NEUTRAL, dry_multiplier=0.8))
    assert result.tolist() == pytest.approx([0, 0, 0, 0, 0, -penalty])


def test_a_long_nucleus_equals_that_of_a_full_sort():
    chance = np.random.default_rng(0)
    for mass in chance.uniform(0.05, 0.999, 40):
        logits = chance.normal(0, 2, 5000).round(1)
        order = np.argsort(-logits, kind="stable")
        expected = order[: np.searchsorted(np.cumsum(distribution(logits).probabilities[order]), mass) + 1]
        assert sorted(distribution(logits, top_p=mass).ids) == sorted(expected)


def test_the_stages_that_transformers_has_give_its_probabilities():
    chance, cases = random.Random(0), []
    choices = {
        "repetition_penalty": [1.0, 1.3],
        "no_repeat_ngram_size": [0, 2],
        "temperature": [0.5, 1.0, 1.7],
        "top_k": [0, 5, 150],
        "top_p": [0.6, 0.95, 1.0],
        "min_p": [0.0, 0.05],
        "typical_p": [0.3, 0.9, 1.0],
    }
    for _ in range(150):
        options = {name: chance.choice(values) for name, values in choices.items()}
        cases.append(
            {"logits": [chance.gauss(0, 2) for _ in range(300)], "seen": chance.choices(range(9), k=12), **options}
        )
    theirs = ask_transformers("stages", *(("process", case) for case in cases))
    for case, expected in zip(cases, theirs, strict=True):
        result, ours = distribution(**case), np.zeros(300)
        ours[result.ids] = result.probabilities
        assert ours == pytest.approx(expected, abs=1e-6)


def test_the_xtc_coin_falls_as_often_as_asked():
    assert np.mean([coin(seed, 5) < 0.3 for seed in range(4000)]) == pytest.approx(0.3, abs=0.025)


def test_each_loser_is_put_down_to_one_stage():
    cuts = {}
    result = distribution(cuts=cuts, min_length=5, top_k=3, top_p=0.8, min_p=0.7)
    assert result.ids.tolist() == [1]
    assert {stage: ids.tolist() for stage, ids in cuts.items() if len(ids)} == {
        "min_length": [0],
        "top_k": [4],
        "top_p": [3],
        "min_p": [2],
    }


def test_draws_fit_the_distribution_across_seeds_and_across_positions():
    result = distribution()
    for draws in ([draw(result, n, 7) for n in range(4000)], [draw(result, 0, n) for n in range(4000)]):
        expected = 4000 * result.probabilities
        assert ((np.bincount(draws) - expected) ** 2 / expected).sum() < 18.5  # chi-squared, 4 degrees, p = 0.001


def test_noise_is_the_documented_hash():
    def mix(value):
        value = (value + 0x9E3779B97F4A7C15) % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    assert mix(0) == 0xE220A8397B1DCDAF  # SplitMix64's first output for seed 0
    bits = [mix(mix(mix(7) + 40) + token * 0x9E3779B97F4A7C15) for token in (0, 31999)]
    expected = [-np.log(-np.log(((value >> 12) + 0.5) / 2**52)) for value in bits]
    assert gumbel_noise(7, 40, np.array([0, 31999])) == pytest.approx(expected)


def test_kl_of_hand_sized_distributions():
    assert mean_kl(np.log([[0.5, 0.5]]) + 7, np.log([[0.9, 0.1]])) == pytest.approx(np.log(5 / 3))


def test_cutting_a_loser_never_changes_the_winner():
    winners = {seed: draw(distribution(), seed, 3) for seed in range(200)}
    among_the_best = {seed: winner for seed, winner in winners.items() if winner <= 2}
    assert len(among_the_best) > 150
    assert {seed: draw(distribution(top_k=3), seed, 3) for seed in among_the_best} == among_the_best


def test_whatever_the_options_a_token_survives_and_nothing_is_nan():
    chance = random.Random(0)
    for _ in range(500):
        size = chance.randint(1, 12)
        logits = [chance.choice([0, 0, 1e4, -1e4, chance.gauss(0, 5)]) for _ in range(size)]
        result = distribution(
            logits,
            seen=[chance.randrange(-1, size) for _ in range(chance.randint(0, 30))],
            temperature=chance.choice([0, 5e-324, 1e-9, 0.7, 100]),
            top_k=chance.choice([0, 1, 3, 1000]),
            top_p=chance.choice([0, 1e-9, 0.5, 1 - 1e-16, 1]),
            min_p=chance.choice([0, 0.3, 1]),
            repetition_penalty=chance.choice([0.01, 1, 100]),
            no_repeat_ngram_size=chance.randint(0, 3),
            min_length=chance.choice([0, 99]),
            typical_p=chance.choice([1e-9, 0.5, 1]),
            top_n_sigma=chance.choice([0, 1e-9, 2]),
            xtc_probability=chance.choice([0, 1]),
            xtc_threshold=chance.choice([0, 0.1, 1]),
            temperature_last=chance.choice([False, True]),
            presence_penalty=chance.choice([-100, 0, 100]),
            frequency_penalty=chance.choice([-100, 0, 100]),
            dry_multiplier=chance.choice([0, 100]),
            dry_base=4,
        )
        assert result.probabilities.sum() == pytest.approx(1)
        assert draw(result, 0, 0) in range(size)


def test_stop_strings_cut_at_the_same_place_however_the_text_arrives():
    chance = random.Random(0)
    for _ in range(500):
        text = "".join(chance.choices("ab ", k=20))
        stops = ["".join(chance.choices("ab ", k=chance.randint(1, 5))) for _ in range(2)]
        ends = [end for end in range(21) if text[:end].endswith(tuple(stops))]
        expected = text[: ends[0] - max(len(s) for s in stops if text[: ends[0]].endswith(s))] if ends else text
        size, stop_filter = chance.randint(1, 7), StopFilter(stops)
        assert (
            "".join(stop_filter.push(text[at : at + size]) for at in range(0, 20, size)) + stop_filter.flush()
            == expected
        )


def test_the_best_of_a_large_vocabulary_equal_those_of_a_full_sort():
    chance = np.random.default_rng(0)
    for count in (1, 5, 40, 97, 3000):
        scores = chance.normal(size=50_001).round(1)
        scores[-1] = 9
        assert best(scores, count).tolist() == np.argsort(-scores, kind="stable")[:count].tolist()
