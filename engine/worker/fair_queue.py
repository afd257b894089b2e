"""A bounded queue in which owners take turns, so that one who sends much cannot starve the rest."""

from itertools import zip_longest
from typing import Generic, TypeVar

from engine.core.errors import QueueFullError

T = TypeVar("T")
MAX_WAITING = 64
MAX_WAITING_OF_ONE = 32


class FairQueue(Generic[T]):
    def __init__(self) -> None:
        self._next_first: dict[object, list[T]] = {}
        self._last_served: object = None

    def __bool__(self) -> bool:
        return bool(self._next_first)

    def in_order(self) -> list[T]:
        owners = sorted(self._next_first, key=lambda owner: owner == self._last_served)
        rounds = zip_longest(*(self._next_first[owner] for owner in owners))
        return [item for round_ in rounds for item in round_ if item is not None]

    def require_room(self, owner: object) -> None:
        own, total = len(self._next_first.get(owner, ())), len(self.in_order())
        if own >= MAX_WAITING_OF_ONE or total >= MAX_WAITING:
            raise QueueFullError(f"{total} requests are waiting for the model already. Try again when some are done.")

    def add(self, owner: object, item: T) -> None:
        self._next_first.setdefault(owner, []).append(item)

    def remove(self, item: T) -> None:
        left = {owner: [other for other in items if other is not item] for owner, items in self._next_first.items()}
        self._next_first = {owner: items for owner, items in left.items() if items}

    def pop(self) -> T:
        item = self.in_order()[0]
        self._last_served = owner = next(owner for owner, items in self._next_first.items() if items[0] is item)
        if rest := self._next_first.pop(owner)[1:]:
            self._next_first[owner] = rest
        return item
