"""Which tokens of a reply speculation guesses, and what that saves, from its tokens alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.core.tokens import common_length
from engine.generation.sequence import TokenSequence

# What each further token adds to a step, on two cores with AVX2 and with AVX-512. See docs/benchmarks.md.
_TOKEN_COSTS = (0.28, 0.11)


@dataclass(frozen=True)
class SpeculationStats:
    """The positions from `start` on that are `guessed`. `gains` span the speed-up on a CPU, if anything is tried."""

    start: int
    guessed: frozenset[int]
    gains: tuple[float, ...]


def speculation_stats(row: TokenSequence, tokens: Sequence[int], start: int = 0) -> SpeculationStats:
    """`row` is new. `tokens` include any end token, and the first `start` of them were given."""
    verified, guessed, sizes = row.sampler.guesser.verified(tokens), set[int](), list[int]()
    at = first = max(1, start)
    while at < len(tokens):
        guess = row.guess(tokens[:at])
        kept = common_length(guess, tokens[at:])
        guessed.update(range(at, at + kept))
        sizes.append(1 + max(len(guess), verified[at - 1]))
        at += kept + 1
    further = sum(sizes) - len(sizes)
    gains = tuple((len(tokens) - first) / (len(sizes) + cost * further) for cost in _TOKEN_COSTS) if further else ()
    return SpeculationStats(start, frozenset(guessed), gains)
