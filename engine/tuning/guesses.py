"""Which tokens of a reply speculation guesses, and what that saves, from its tokens alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from engine.core.tokens import common_length
from engine.generation.sequence import TokenSequence

# What each further token adds to a step, on two cores with AVX2 and with AVX-512. See docs/benchmarks.md.
_TOKEN_COSTS = (0.28, 0.11)


@dataclass(frozen=True)
class Guesses:
    """The positions that are `guessed`. `steps` do the work of `plain_steps`. `gains` span the speed-up on a CPU."""

    guessed: frozenset[int]
    steps: int
    plain_steps: int
    gains: tuple[float, ...]


def guesses_in(row: TokenSequence, tokens: Sequence[int], starts: Collection[int] = ()) -> Guesses:
    """`row` is new. `tokens` include any end token. The reply was cut and begun anew at each of `starts`."""
    guessed, sizes, at = set[int](), list[int](), 1
    verified = row.sampler.guesser.verified(tokens)
    while at < len(tokens):
        guess, end = row.guess(tokens[:at]), min([len(tokens), *(start for start in starts if start > at)])
        kept = common_length(guess, tokens[at:end])
        guessed.update(range(at, at + kept))
        sizes.append(1 + max(len(guess), verified[at - 1]))
        at = min(end, at + kept + 1)
    plain_steps, further = max(0, len(tokens) - 1), sum(sizes) - len(sizes)
    gains = tuple(plain_steps / (len(sizes) + cost * further) for cost in _TOKEN_COSTS) if further else ()
    return Guesses(frozenset(guessed), len(sizes), plain_steps, gains)
