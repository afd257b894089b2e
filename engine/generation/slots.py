"""Which tokens each slot of the cache stands for, and what a new sequence can reuse. It holds no tensors.

Steps of several tokens give the same numbers however the text is cut, and so do single steps, but the two kinds
differ. So that a request always gives the same tokens, a prompt is read only in chunks and a reply in single steps,
but for the tokens that speculation marks. A cache entry is reused only where it would be made the same way again.
DirectML's quick turns are the one exception.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from engine.core.tokens import Ids
from engine.runtime.plan import MAX_SNAPSHOTS, Abilities

MAX_IDLE_SLOTS = 8
# Added to the key of a reply's token that is run in a step of several.
VERIFIED = 1 << 32
# Reading a token again costs about as much as copying this many.
_COPIES_PER_READ = 32
# A prompt's last tokens are those that a retry runs again, and that a template may write otherwise in the next turn.
_PROMPT_TAIL = 16
_REPLY_SNAPSHOT_EVERY = 64


class Store(Protocol):
    def cut(self, slot: "Slot", length: int, /) -> None: ...

    def copy(self, source: "Slot", target: "Slot", length: int, /) -> None: ...

    def keep(self, slot: "Slot", lengths: Collection[int], /) -> None: ...


@dataclass(frozen=True, eq=False)
class TargetPrefix:
    """What a slot is to hold: a key for each token, the first `chunked` made by chunks, under one rotary table.

    Logits are wanted from the token at `most_reused` on, so those are run whatever the cache holds. `guess` is run
    with the last of them.
    """

    keys: Ids
    chunked: int
    long_table: bool
    most_reused: int
    guess: tuple[int, ...] = ()

    @classmethod
    def of(cls, keys: Ids, chunked: int, abilities: Abilities) -> "TargetPrefix":
        """With `chunked` as near to the wish as the cache allows."""
        switch = abilities.rope_switch
        chunked = chunked if abilities.takes_chunks else min(chunked, abilities.longest_step)
        is_long = switch is not None and len(keys) > switch.length
        if switch and is_long:
            # A reply that crosses the switch has everything before it read again, in chunks.
            chunked = max(chunked, switch.length + 1)
        return cls(keys, chunked if chunked > 1 else 0, is_long, len(keys) - 1)

    def guessing(self, verified: Sequence[bool], guess: tuple[int, ...], abilities: Abilities) -> "TargetPrefix":
        """`verified` is for its last tokens. A step of several must fit under the rotary table and in the context."""
        switch, keys = abilities.rope_switch, self.keys.copy()
        edge = (switch.length if switch and not self.long_table else abilities.context_length) - 1
        marked = len(keys) - len(verified) + np.flatnonzero(verified)
        keys[marked[(self.chunked <= marked) & (marked < edge)]] += VERIFIED
        return replace(self, keys=keys, guess=guess[: edge - len(keys)] if keys[-1] >= VERIFIED else ())

    def identity(self) -> tuple[bytes, int, tuple[int, ...]]:
        return self.keys.tobytes(), self.chunked, self.guess

    def next_end(self, start: int, size: int, first_end: int = 0) -> int:
        """Where the step from `start` ends. No chunk is one token long."""
        if start >= self.chunked:
            return start + 1
        end = max(start + size, first_end)
        return self.chunked if end >= self.chunked - 1 else end


@dataclass(eq=False)
class Slot:
    """Where state cannot be cut, it can go back only to its `snapshots`. At `parting` its goal leaves another text."""

    keys: Ids = field(default_factory=lambda: np.zeros(0, np.int64))
    chunked: int = 0
    long_table: bool = False
    snapshots: tuple[int, ...] = ()
    parting: int = 0

    @property
    def length(self) -> int:
        return len(self.keys)


class Slots:
    """A slot is `running`, `parked` for a sequence that waits for another turn, or idle, as a prefix cache.

    Those that are not running may hold `spare_tokens` in all. Where a chunk cannot go on top of a past,
    `prefers_steps` may choose single steps from what a slot holds over reading a prompt again.
    """

    def __init__(
        self, store: Store, abilities: Abilities, prefers_steps: Callable[[int, int], bool] | None = None
    ) -> None:
        self._store, self._abilities, self._prefers_steps = store, abilities, prefers_steps
        self._oldest_first: dict[Slot, None] = {}
        self.running: set[Slot] = set()
        self.parked: set[Slot] = set()
        self.spare_tokens = 0

    def __contains__(self, slot: object) -> bool:
        return slot in self._oldest_first

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._oldest_first)

    def reusable(self, slot: Slot, goal: TargetPrefix) -> int:
        length = self._alike(slot, goal)
        if self._abilities.can_cut:
            return length
        least = 0 if self._abilities.takes_chunks else goal.chunked
        lengths = (at for at in (*slot.snapshots, slot.length) if least <= at <= length and at != goal.chunked - 1)
        return max(lengths, default=0)

    def most_reusable(self, goal: TargetPrefix) -> int:
        return max((self.reusable(slot, goal) for slot in self), default=0)

    def claim(self, goal: TargetPrefix) -> Slot | None:
        """An idle slot that is just one single step short."""
        before = goal.keys[:-1].tobytes()
        for slot in reversed(self._oldest_first):
            is_alike = slot.chunked == goal.chunked and slot.long_table == goal.long_table
            if is_alike and slot.keys.tobytes() == before and self._is_idle(slot):
                return self._use(slot)
        return None

    def acquire(self, goal: TargetPrefix) -> Slot | None:
        """An idle slot if little is lost by writing over it, and else a new one. None if the only one is running."""
        idle = self._idle()
        # The oldest of a full house would go anyway, and has its memory and perhaps the goal's beginning in place.
        doomed = idle[:1] * (len(idle) >= MAX_IDLE_SLOTS)
        if takeable := [slot for slot in idle if self._is_superseded(slot, goal)] + doomed:
            return self._use(max(takeable, key=lambda slot: self.reusable(slot, goal)))
        if not self._abilities.takes_batches:
            if self.running:
                return None
            self.clear()
        return self._use(Slot())

    def fill(self, slot: Slot, goal: TargetPrefix) -> None:
        """Cuts it to what the goal can use, and copies in any more that another slot has."""
        kept, source = self.reusable(slot, goal), max(self, key=lambda other: self.reusable(other, goal))
        if not self._abilities.can_cut:
            slot.parting = max(slot.parting, *(self._alike(other, goal) for other in self))
            slot.snapshots = tuple(at for at in slot.snapshots if at <= kept)
        length = self.reusable(source, goal)
        self._store.cut(slot, kept)
        if length > kept:
            self._store.copy(source, slot, length)
            slot.snapshots += tuple(at for at in source.snapshots if kept < at <= length)
            # The few tokens that every prompt begins with do not make a slot worth keeping.
            if 2 * length > source.length:
                self._touch(source)
        self.extend(slot, goal, length)

    def extend(self, slot: Slot, goal: TargetPrefix, length: int) -> None:
        """Notes that it now holds that much of the goal."""
        slot.keys, slot.chunked, slot.long_table = goal.keys[:length], min(length, goal.chunked), goal.long_table
        if not self._abilities.can_cut:
            is_due = 0 < length <= goal.chunked or (length and (length - goal.chunked) % _REPLY_SNAPSHOT_EVERY == 0)
            slot.snapshots = _thinned({*slot.snapshots, *[length] * bool(is_due)}, goal)
            self._store.keep(slot, slot.snapshots)

    def stops(self, slot: Slot, goal: TargetPrefix) -> list[int]:
        """Where a chunk should end for the sake of a snapshot, nearest first."""
        tail = goal.chunked - _PROMPT_TAIL
        wanted = [slot.parting] if slot.length + _PROMPT_TAIL <= slot.parting < tail - 1 else []
        return [] if self._abilities.can_cut else [at for at in (*wanted, tail) if at >= slot.length + 2]

    def trim(self) -> None:
        """Drops idle slots whose prompt another has, then the oldest until the rest fit. The last one used stays."""
        newest, slots = next(reversed(self._oldest_first), None), list(self)
        for index, slot in enumerate(slots):
            if self._is_idle(slot) and any(_holds_prompt_of(later, slot) for later in slots[index + 1 :]):
                self._drop(slot)
        for slot in self._idle()[:-MAX_IDLE_SLOTS]:
            self._drop(slot)
        resting = [*self._idle(), *(slot for slot in self if slot in self.parked)]
        excess = sum(map(self._size, resting)) - self.spare_tokens
        for slot in resting:
            if excess > 0 and (self.running or slot is not newest):
                excess -= self._size(slot)
                self._drop(slot)

    def clear(self) -> None:
        for slot in list(self):
            self._drop(slot)

    def _alike(self, slot: Slot, goal: TargetPrefix) -> int:
        """How much of the slot the goal could go on from, if its state could be cut there."""
        if slot.long_table != goal.long_table:
            return 0
        length = min(_common_keys(slot.keys, goal.keys), goal.most_reused)
        if self._steps_on(goal, length):
            return length
        if not slot.chunked == goal.chunked <= length:
            length = min(length, slot.chunked, goal.chunked)
            # What is left of the prompt must not be a chunk of one.
            length -= 0 < length == goal.chunked - 1
        return length if length >= goal.chunked or self._abilities.takes_chunks else 0

    def _steps_on(self, goal: TargetPrefix, length: int) -> bool:
        # A single step before the switch would use the short rotary table.
        switch = self._abilities.rope_switch
        least = switch.length if switch and goal.long_table else 1
        if self._prefers_steps is None or length < least or not self._abilities.can_cut:
            return False
        return self._prefers_steps(goal.chunked - length, goal.chunked)

    def _is_superseded(self, slot: Slot, goal: TargetPrefix) -> bool:
        """A reply does not count as lost, since it is read again as history. Nor does a slot that could not stay."""
        if not self._abilities.takes_batches:
            return True
        common = _common_keys(slot.keys, goal.keys)
        return (slot.chunked - common) * _COPIES_PER_READ <= common or self._size(slot) > self.spare_tokens

    def _size(self, slot: Slot) -> int:
        return self._abilities.capacity_for(slot.length) + (len(slot.snapshots) + 1) * self._abilities.snapshot_tokens

    def _is_idle(self, slot: Slot) -> bool:
        return slot not in self.running and slot not in self.parked

    def _idle(self) -> list[Slot]:
        return list(filter(self._is_idle, self))

    def _touch(self, slot: Slot) -> Slot:
        self._oldest_first.pop(slot, None)
        self._oldest_first[slot] = None
        return slot

    def _use(self, slot: Slot) -> Slot:
        self.running.add(slot)
        slot.parting = 0
        return self._touch(slot)

    def _drop(self, slot: Slot) -> None:
        del self._oldest_first[slot]
        self.parked.discard(slot)
        self.running.discard(slot)
        self._store.cut(slot, 0)


def _thinned(snapshots: set[int], goal: TargetPrefix) -> tuple[int, ...]:
    """Those go that lie close behind another, and the sooner the older they are. The prompt's own two stay."""
    kept = sorted(snapshots)
    while len(kept) > MAX_SNAPSHOTS:
        worth = {at: (at - before) / (kept[-1] - before) ** 0.5 for before, at in itertools.pairwise([0, *kept])}
        kept.remove(min(worth.keys() - {goal.chunked, goal.chunked - _PROMPT_TAIL}, key=worth.__getitem__))
    return tuple(kept)


def _holds_prompt_of(one: Slot, other: Slot) -> bool:
    is_alike = one.long_table == other.long_table and one.chunked >= other.chunked
    return is_alike and _common_keys(one.keys, other.keys) >= other.chunked


def _common_keys(one: Ids, other: Ids) -> int:
    size = min(len(one), len(other))
    differences = np.flatnonzero(one[:size] != other[:size])
    return int(differences[0]) if len(differences) else size
