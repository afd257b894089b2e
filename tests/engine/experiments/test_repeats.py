"""What counts as a reply that loops."""

import random

from engine.experiments.repeats import has_loop, repeated_tokens

PROSE = list(range(100, 500))


def test_a_loop_is_a_quarter_of_the_reply_and_a_refrain_is_none():
    assert has_loop(PROSE[:40] * 2) and not has_loop(PROSE + PROSE[:40])
    assert repeated_tokens(PROSE + PROSE[:40]) == [False] * 400 + [True] * 40


def test_a_few_words_in_changing_order_are_a_loop_and_a_list_of_numbers_is_none():
    shuffled = random.Random(0).choices(range(6), k=60)
    assert len({tuple(shuffled[at : at + 8]) for at in range(53)}) == 53  # No run of 8 comes twice.
    assert has_loop(PROSE + shuffled) and all(repeated_tokens(PROSE + shuffled)[400:])
    assert not has_loop(list(", ".join(map(str, range(100))).encode()))
