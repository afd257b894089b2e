"""Decides which sequences run and which wait, when the batch has no room for all of them."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

# The most rows in one batch. A larger batch is hardly faster per row.
MAX_BATCH = 16
# A running sequence's turn lasts for at least this many tokens.
TURN_TOKENS = 256
# The path of an owner or of a request, from the widest group to the narrowest.
Group = tuple[str, ...]


@dataclass(eq=False)
class BatchClient:
    """A sequence as Admission sees it: it needs `rows` rows of the batch, and has generated `length` tokens."""

    # The path of the sequence's owner, such as a browser tab or an API address, followed by the id of its request.
    path: Group
    rows: int = 1
    length: int = 0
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
        """Sets `is_running` on each client. Returns the `path` of each request with nothing running, in queue order."""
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
        """Returns a sort key that favours the owner or request with the fewest running rows, then the longest wait."""
        return [(rows[group], self._served_at[group]) for group in client.groups]

    def _start_turn(self, client: Client) -> Client:
        # A preempted sequence may lose its KV cache slot and need recomputing, so longer sequences get longer turns.
        client.turn_ends_at = client.length + max(TURN_TOKENS, 2 * client.length)
        self._served_at |= dict.fromkeys(client.groups, next(self._clock))
        return client


def _preempt_for(
    newcomer: Client, running: Sequence[Client], can_run: Callable[[Sequence[Client]], bool]
) -> list[Client] | None:
    """Returns the clients that keep running if `newcomer` is admitted, or None if `newcomer` must wait."""
    staying = list(running)
    while not can_run([*staying, newcomer]):
        rows = _rows_by_group(staying)
        preemptible = [client for client in staying if _yields_to(client, newcomer, rows)]
        if not preemptible:
            return None
        staying.remove(_next_to_preempt(preemptible, rows))
    return staying


def _yields_to(client: BatchClient, newcomer: BatchClient, rows: Mapping[Group, int]) -> bool:
    """Returns whether `client` may be preempted for `newcomer`, by the `rows` that their owners or requests use."""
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
    """Returns the client with the fewest generated tokens in the group that has the most rows."""
    return max(reversed(clients), key=lambda client: ([rows[group] for group in client.groups], -client.length))
