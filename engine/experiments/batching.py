"""Groups the settings to try on one prompt, so that their replies can be generated in a single request."""

from collections.abc import Sequence

from engine.core.options.params import GeneratorParams, prompt_values
from engine.generation.admission import MAX_BATCH


def for_one_reply(params: GeneratorParams) -> GeneratorParams:
    """Returns the settings changed to give exactly one reply, however many samples or sequences they asked for."""
    return params.replace(num_samples=1, num_return_sequences=1)


def batches(rows: Sequence[GeneratorParams]) -> list[list[int]]:
    """Returns the indices of the settings in `rows`, in batches that give the same prompt. A beam search runs alone."""
    groups: dict[object, list[int]] = {}
    for index, params in enumerate(rows):
        groups.setdefault(index if params.num_beams > 1 else prompt_values(params), []).append(index)
    return [group[at : at + MAX_BATCH] for group in groups.values() for at in range(0, len(group), MAX_BATCH)]
