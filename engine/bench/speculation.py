"""Works out, from a reply's tokens alone, which of them speculative decoding drafts and how much time that saves."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.core.tokens import common_prefix_length
from engine.generation.sequence import TokenSequence

# The cost of each extra token in a step, relative to a single-token step, on two cores with AVX2 and with AVX-512.
# See docs/benchmarks.md.
_TOKEN_COSTS = (0.28, 0.11)


@dataclass(frozen=True)
class SpeculationStats:
    """The gain from speculative decoding on one reply. `drafted` has the positions of the accepted draft tokens."""

    start: int  # The position of the first generated token.
    drafted: frozenset[int]
    # A low and a high estimate of the speed-up on a CPU, or nothing if no step was speculative.
    speedups: tuple[float, ...]


def speculation_stats(sequence: TokenSequence, tokens: Sequence[int], start: int = 0) -> SpeculationStats:
    """Simulates speculative decoding of a reply's `tokens`, and returns the accepted drafts and the speed-up.

    `sequence` must be new. `tokens` include any end token, and the first `start` of them were supplied, not generated.
    """
    is_speculative, drafted = sequence.sampler.drafter.speculative_mask(tokens), set[int]()
    # The token that prefill yields has no draft.
    position = first = max(1 + sequence.prefilled_length(tokens), start)
    steps = extra_tokens = 0
    while position < len(tokens):
        draft = sequence.draft(tokens[:position])
        accepted = common_prefix_length(draft, tokens[position:])
        drafted.update(range(position, position + accepted))
        steps += 1
        # A speculative token with no draft after it is padded to a step of two tokens.
        extra_tokens += max(len(draft), 1 if is_speculative[position - 1] else 0)
        position += accepted + 1
    speedups = ((len(tokens) - first) / (steps + cost * extra_tokens) for cost in _TOKEN_COSTS)
    return SpeculationStats(start, frozenset(drafted), tuple(speedups) if extra_tokens else ())
