"""Whose turn it is: which sequences have a seat in the batch, when not all can."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

# A larger batch is hardly quicker for each row.
MAX_BATCH = 16
TURN_TOKENS = 256


@dataclass(eq=False)
class BatchClient:
    """`path` is its owner's, with its request last. It takes `seats`, and has drawn `length` tokens."""

    path: tuple[str, ...]
    seats: int = 1
    length: int = 0
    is_seated: bool = False
    turn_ends_at: int = 0

    @cached_property
    def groups(self) -> list[tuple[str, ...]]:
        return [self.path[: depth + 1] for depth in range(len(self.path))]


P = TypeVar("P", bound=BatchClient)


class Admission:
    """Seats are shared evenly among owners, and within an owner among its requests.

    A sequence gives its seat up to a group that has clearly fewer. To a request with none it also does so once its
    turn is over, so that even a single seat goes round.
    """

    def __init__(self, seats: int) -> None:
        self.seats = seats
        self._clock = itertools.count()
        # When each group last got a seat, or else arrived.
        self._served_at: dict[tuple[str, ...], int] = {}

    def arrange(self, claimants: Sequence[P], fits: Callable[[Sequence[P]], bool]) -> list[tuple[str, ...]]:
        """Sets `is_seated`. One alone always `fits`. Returns the paths of the requests with no seat, next first."""
        groups = dict.fromkeys(group for claimant in claimants for group in claimant.groups)
        self._served_at = {group: self._served_at.get(group, next(self._clock)) for group in groups}

        def is_possible(chosen: Sequence[P]) -> bool:
            return len(chosen) <= 1 or (sum(one.seats for one in chosen) <= self.seats and fits(chosen))

        seated = [one for one in claimants if one.is_seated]
        while not is_possible(seated):
            seated.remove(_richest(seated, _shares(seated)))
        queues: dict[tuple[str, ...], deque[P]] = defaultdict(deque)
        for one in claimants:
            if one not in seated:
                queues[one.path].append(one)

        # Room that the first in line cannot use yet is kept for it, or small ones would always slip in ahead.
        is_room_kept = False
        while queues:
            shares = _shares(seated)
            for next_up in sorted((queue[0] for queue in queues.values()), key=partial(self._rank, shares)):
                staying = _make_way(next_up, seated, is_possible)
                if staying is not None and (len(staying) < len(seated) or not is_room_kept):
                    seated = [*staying, self._seat(next_up)]
                    queues[next_up.path].popleft()
                    if not queues[next_up.path]:
                        del queues[next_up.path]
                    break
                is_room_kept = True
                del queues[next_up.path]

        for one in claimants:
            one.is_seated = one in seated
        shares = _shares(seated)
        waiting = {one.path: one for one in claimants if not shares[one.path]}
        return [one.path for one in sorted(waiting.values(), key=partial(self._rank, shares))]

    def _rank(self, shares: Mapping[tuple[str, ...], int], one: BatchClient) -> list[tuple[int, int]]:
        return [(shares[group], self._served_at[group]) for group in one.groups]

    def _seat(self, one: P) -> P:
        # A slot that is lost while it waits must be made again, so turns grow with what that would cost.
        one.turn_ends_at = one.length + max(TURN_TOKENS, 2 * one.length)
        self._served_at |= dict.fromkeys(one.groups, next(self._clock))
        return one


def _make_way(newcomer: P, seated: Sequence[P], is_possible: Callable[[Sequence[P]], bool]) -> list[P] | None:
    """Those who can stay if the newcomer is seated, or None if it must wait."""
    staying = list(seated)
    while not is_possible([*staying, newcomer]):
        shares = _shares(staying)
        if not (yielding := [one for one in staying if _gives_way(one, newcomer, shares)]):
            return None
        staying.remove(_richest(yielding, shares))
    return staying


def _gives_way(one: BatchClient, newcomer: BatchClient, shares: Mapping[tuple[str, ...], int]) -> bool:
    parting = ((ours, theirs) for ours, theirs in zip(one.groups, newcomer.groups, strict=False) if ours != theirs)
    if (groups := next(parting, None)) is None:
        return False
    ours, theirs = (shares[group] for group in groups)
    is_turn_over = one.length >= one.turn_ends_at and not shares[newcomer.path]
    return ours - one.seats >= theirs + newcomer.seats or (is_turn_over and ours > theirs)


def _shares(seated: Iterable[BatchClient]) -> Counter[tuple[str, ...]]:
    shares: Counter[tuple[str, ...]] = Counter()
    for one in seated:
        for group in one.groups:
            shares[group] += one.seats
    return shares


def _richest(among: Sequence[P], shares: Mapping[tuple[str, ...], int]) -> P:
    """Of the best-served group, the one that has least to lose."""
    return max(reversed(among), key=lambda one: ([shares[group] for group in one.groups], -one.length))
