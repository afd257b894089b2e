import random

from engine.bench.spread import finer, has_strip, spread
from engine.bench.stability import slider_steps
from engine.core.options.table import OPTIONS


def test_the_values_cover_the_range_and_close_in_on_the_current_one():
    temperature = OPTIONS["temperature"]
    assert spread(temperature, 0.7) == [0, 0.7, 1, 1.5, 2]
    assert finer(temperature, [0, 0.7, 1, 1.5, 2], 1) == [0.7, 1, 1.1, 1.3, 1.5]
    assert spread(OPTIONS["repetition_penalty"], 1) == [1, 1.1, 1.2, 1.3, 1.4]
    assert spread(OPTIONS["top_k"], 500)[-1] == 500


def test_the_values_of_every_slider_are_valid_and_hold_the_current_one():
    chance = random.Random(0)
    for option in (OPTIONS[name] for name in OPTIONS if has_strip(name)):
        for current in chance.choices(slider_steps(option), k=10):
            values = spread(option, current)
            assert 4 <= len(values) <= 5, (option.name, current)
            for shown in (values, finer(option, values, current)):
                assert current in shown and shown == sorted(set(shown)) == [option.read(value) for value in shown]
