"""The scheduler's bookkeeping alone, with no model: who has a seat, and what a slot may be reused for."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from engine.families.graph import RopeSwitch
from engine.generation.admission import TURN_TOKENS, Admission, BatchClient
from engine.generation.slots import MAX_IDLE_SLOTS, Slots, TargetPrefix
from engine.runtime.plan import Abilities


def claimants(owner, request, count=1, **more):
    return [BatchClient((owner, request), **more) for _ in range(count)]


def shares(everyone):
    return Counter(one.path[-1] for one in everyone if one.is_seated)


def test_owners_share_the_seats_evenly_and_so_do_one_owners_requests():
    seating, everyone = Admission(16), claimants("a", "big", 128)
    for more, expected in (
        ([], {"big": 16}),
        (claimants("a", "small"), {"big": 15, "small": 1}),
        (claimants("b", "sweep", 40), {"big": 7, "small": 1, "sweep": 8}),
        (claimants("a", "late"), {"big": 6, "small": 1, "late": 1, "sweep": 8}),
    ):
        everyone += more
        assert (seating.arrange(everyone, lambda chosen: True), shares(everyone)) == ([], expected)


def test_a_single_seat_goes_round_by_owner():
    seating, served = Admission(1), []
    everyone = [one for name in ("a1", "a2", "a3", "b1", "b2") for one in claimants(name[0], name)]
    while everyone:
        seating.arrange(everyone, lambda chosen: True)
        served += shares(everyone)
        everyone = [one for one in everyone if not one.is_seated]
        if len(served) == 1:
            everyone += claimants("c", "c1")
    assert served == ["a1", "b1", "a2", "c1", "b2", "a3"]


def test_a_long_reply_gives_the_only_seat_up_when_its_turn_is_over():
    seating, everyone = Admission(1), claimants("a", "long") + claimants("a", "short")
    assert seating.arrange(everyone, lambda chosen: True) == [("a", "short")]
    everyone[0].length = TURN_TOKENS - 1
    assert seating.arrange(everyone, lambda chosen: True) == [("a", "short")]
    everyone[0].length += 1
    assert seating.arrange(everyone, lambda chosen: True) == [("a", "long")]


@pytest.mark.parametrize("widest", [1, 4])
@pytest.mark.parametrize("seed", range(20))
def test_nobody_starves_and_what_is_seated_fits(seed, widest):
    chance = random.Random(seed)
    seating, everyone, left, arrived, most_seats = Admission(8), [], {}, {}, chance.randint(1, 8)
    for round_ in range(400):
        if len(everyone) < 12:
            new = claimants(
                chance.choice("abc"), str(round_), chance.choice([1, 1, 6]), seats=chance.choice([1, 1, widest])
            )
            everyone += new
            left |= dict.fromkeys(new, chance.choice([1, 3, 10**6]))
            arrived[new[0].path] = round_
        seating.arrange(everyone, lambda chosen: sum(one.seats for one in chosen) <= most_seats)
        seated = [one for one in everyone if one.is_seated]
        assert len(seated) == 1 or 0 < sum(one.seats for one in seated) <= most_seats
        for one in seated:
            one.length, left[one] = one.turn_ends_at, left[one] - 1
            arrived[one.path] = round_
        everyone = [one for one in everyone if left[one]]
        # Beside wide ones, a request may have to wait for its owner's others to end. An owner never waits long.
        for one in everyone:
            own = [other for other in everyone if other.path[0] == one.path[0]]
            assert round_ - max(arrived[other.path] for other in (own if widest > 1 else [one])) < 60


class Ledger(dict):
    """A cache whose entries say from which tokens, and by which kind of step, each was made."""

    def cut(self, slot, length):
        self[slot] = self.get(slot, [])[:length]

    def copy(self, source, target, length):
        self[target] += self[source][len(self[target]) : length]

    def keep(self, slot, lengths):
        assert max(lengths, default=0) <= len(self[slot])


def entries(goal):
    return [(tuple(goal.keys[: at + 1]), at < goal.chunked, goal.long_table) for at in range(len(goal.keys))]


@pytest.mark.parametrize(
    "limit", [{}, {"takes_chunks": False}, {"can_cut": False}, {"rope_switch": RopeSwitch(9, True)}], ids=str
)
def test_a_slot_only_ever_reuses_what_would_be_made_the_same_way(limit):
    chance, ledger, reused = random.Random(0), Ledger(), 0
    abilities = replace(Abilities(9, 99, None, 6, *[True] * 5), **limit)
    slots = Slots(ledger, abilities)
    for _ in range(2000):
        prompt = chance.randint(1, 12)
        keys = np.array(chance.choices([1, 2], [9, 1], k=prompt + chance.randint(0, 4)))
        goal, slots.running, slots.spare_tokens = (
            TargetPrefix.of(keys, prompt, abilities),
            set(),
            chance.choice([0, 30, 999, 999]),
        )
        lengths = {at for slot in slots for at in (slot.length, *slot.snapshots)}
        slot = slots.claim(goal) or slots.acquire(goal)
        slots.fill(slot, goal)
        assert ledger[slot] == entries(goal)[: slot.length]
        assert slot.length < len(keys) and (slot.length == 0 or slot.length != goal.chunked - 1)
        assert abilities.takes_chunks or not 0 < slot.length < goal.chunked
        assert abilities.can_cut or slot.length in {0, *lengths}
        reused += slot.length
        ledger[slot] = entries(goal)
        slots.extend(slot, goal, len(keys))
        slots.trim()
        idle = [other.length for other in slots if other is not slot]
        assert len(idle) <= MAX_IDLE_SLOTS and sum(idle) <= slots.spare_tokens
    assert reused > 300
