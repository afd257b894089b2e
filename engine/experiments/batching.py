"""Which replies to one prompt can be asked for in one request."""

from collections.abc import Sequence

from engine.core.options.params import GeneratorParams, prompt_values
from engine.generation.admission import MAX_BATCH


def single(params: GeneratorParams) -> GeneratorParams:
    """For one reply, however many samples or beams were asked for."""
    return params.replace(num_samples=1, num_return_sequences=1)


def batches(rows: Sequence[GeneratorParams]) -> list[list[int]]:
    """Indices of `rows`. A beam search is a batch in itself."""
    groups: dict[object, list[int]] = {}
    for index, params in enumerate(rows):
        groups.setdefault(index if params.num_beams > 1 else prompt_values(params), []).append(index)
    return [group[at : at + MAX_BATCH] for group in groups.values() for at in range(0, len(group), MAX_BATCH)]
