"""Decides which sequences run and which wait, when the batch has no room for all of them."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

# The most rows in one batch. A larger batch is hardly faster per row.
MAX_BATCH = 16
# A sequence may generate at least this many tokens (its turn) before it must give way to a waiting request.
TURN_TOKENS = 256
# The path of an owner or of a request, from the widest group to the narrowest.
Group = tuple[str, ...]


@dataclass(eq=False)
class BatchClient:
    """A sequence that competes for room in the batch. It takes one row of the batch, or one for each of its beams."""

    # The path of the sequence's owner, such as a browser tab or an API address, followed by the id of its request.
    path: Group
    rows: int = 1
    length: int = 0  # How many tokens it has generated.
    is_running: bool = False
    turn_ends_at: int = 0

    @cached_property
    def groups(self) -> list[Group]:
        return [self.path[: depth + 1] for depth in range(len(self.path))]


Client = TypeVar("Client", bound=BatchClient)


class Admission:
    """Shares the batch's rows evenly among owners (browser tabs, API clients), and then among an owner's requests.

    A running sequence is preempted for an owner or request that has clearly fewer rows. After its quota of tokens (its
    turn), it is also preempted for a request with nothing running, so that even a batch of one row serves everyone.
    """

    def __init__(self, max_rows: int) -> None:
        self.max_rows = max_rows
        self._clock = itertools.count()
        # When each group last had a sequence admitted, or else when the group arrived.
        self._served_at: dict[Group, int] = {}

    def schedule(self, clients: Sequence[Client], fits_in_memory: Callable[[Sequence[Client]], bool]) -> list[Group]:
        """Chooses which sequences run, and sets their `is_running`. Returns the queue of waiting requests.

        A request waits if none of its sequences runs. It is given as its `path`: its owner's names, then its own id.
        """
        groups = dict.fromkeys(group for client in clients for group in client.groups)
        self._served_at = {group: self._served_at.get(group, next(self._clock)) for group in groups}

        def can_run(chosen: Sequence[Client]) -> bool:
            has_rows = sum(client.rows for client in chosen) <= self.max_rows
            return len(chosen) <= 1 or (has_rows and fits_in_memory(chosen))  # A single client may always run.

        running = [client for client in clients if client.is_running]
        while not can_run(running):
            running.remove(_next_to_preempt(running, _rows_by_group(running)))
        queues: dict[Group, deque[Client]] = defaultdict(deque)
        for client in clients:
            if client not in running:
                queues[client.path].append(client)

        # Free rows are reserved for a client that does not fit yet, or smaller clients would always overtake it.
        is_reserved = False
        while queues:
            rows = _rows_by_group(running)
            for candidate in sorted((queue[0] for queue in queues.values()), key=partial(self._rank, rows)):
                staying = _preempt_for(candidate, running, can_run)
                if staying is not None and (len(staying) < len(running) or not is_reserved):
                    running = [*staying, self._start_turn(candidate)]
                    queues[candidate.path].popleft()
                    if not queues[candidate.path]:
                        del queues[candidate.path]
                    break
                is_reserved = True
                del queues[candidate.path]

        for client in clients:
            client.is_running = client in running
        rows = _rows_by_group(running)
        waiting = {client.path: client for client in clients if not rows[client.path]}
        return [client.path for client in sorted(waiting.values(), key=partial(self._rank, rows))]

    def _rank(self, rows: Mapping[Group, int], client: BatchClient) -> list[tuple[int, int]]:
        """Returns a queue sort key: users and requests with fewer batch rows go first, then those waiting longest."""
        return [(rows[group], self._served_at[group]) for group in client.groups]

    def _start_turn(self, client: Client) -> Client:
        # A preempted sequence may lose its KV cache slot and need recomputing, so longer sequences get longer turns.
        client.turn_ends_at = client.length + max(TURN_TOKENS, 2 * client.length)
        self._served_at |= dict.fromkeys(client.groups, next(self._clock))
        return client


def _preempt_for(
    newcomer: Client, running: Sequence[Client], can_run: Callable[[Sequence[Client]], bool]
) -> list[Client] | None:
    """Returns the sequences that stay in the batch once room is made for `newcomer`, or None if it must wait."""
    staying = list(running)
    while not can_run([*staying, newcomer]):
        rows = _rows_by_group(staying)
        preemptible = [client for client in staying if _yields_to(client, newcomer, rows)]
        if not preemptible:
            return None
        staying.remove(_next_to_preempt(preemptible, rows))
    return staying


def _yields_to(client: BatchClient, newcomer: BatchClient, rows: Mapping[Group, int]) -> bool:
    """Returns whether fair sharing of the batch's rows lets the sequence `newcomer` preempt the running `client`."""
    is_turn_over = client.length >= client.turn_ends_at and not rows[newcomer.path]
    for own_group, other_group in zip(client.groups, newcomer.groups, strict=False):
        if own_group != other_group:
            own, other = rows[own_group], rows[other_group]
            return own - client.rows >= other + newcomer.rows or (is_turn_over and own > other)
    return False


def _rows_by_group(running: Iterable[BatchClient]) -> Counter[Group]:
    rows: Counter[Group] = Counter()
    for client in running:
        for group in client.groups:
            rows[group] += client.rows
    return rows


def _next_to_preempt(clients: Sequence[Client], rows: Mapping[Group, int]) -> Client:
    """Returns the sequence to preempt: the shortest one of the user and request that hold the most batch rows."""
    return max(reversed(clients), key=lambda client: ([rows[group] for group in client.groups], -client.length))
