"""The base class of the model families. A family adapts the engine to one model architecture, such as Gemma 3."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from engine.core.tokens import Ids
from engine.families.state import DecoderGraph, find_state

_UNSUPPORTED_INPUTS = (
    ("block_table", "paged attention"),
    ("write_indices", "a static cache"),
    ("past", "state that has no fixed shape per sequence, or no matching output"),
    ("encoder", "an encoder"),
)


class Family:
    """Builds the graph inputs of a text-only decoder model. Subclasses override what their architecture changes."""

    # The standard names of the inputs, besides the state, that a graph may have. The runner fills the last four.
    roles: tuple[str, ...] = (
        *("input_ids", "attention_mask", "position_ids", "use_cache_branch"),
        *("inputs_embeds", "per_layer_inputs", "num_logits_to_keep", "logit_offsets"),
    )
    extra_end_tokens: tuple[str, ...] = ()
    adds_start_token = False

    def __init__(self, folder: Path) -> None:
        """Does nothing here. A subclass may read its own config files from the model's folder."""

    def inputs(self, ids: Ids, pasts: Ids, min_mask_width: int) -> dict[str, ArrayLike]:
        """Returns the decoder's inputs for one forward pass, keyed by standard names such as "input_ids".

        `ids` is [batch, new tokens], and `pasts` has each sequence's cached length. The mask is padded on the right.
        """
        new = ids.shape[1]
        width = max(int(pasts.max()) + new, min_mask_width)
        return {
            "input_ids": np.maximum(ids, 0),
            "attention_mask": np.arange(width) < pasts[:, None] + new,
            "position_ids": pasts[:, None] + np.arange(new),
            "use_cache_branch": [pasts[0] > 0],
        }

    def why_unsupported(self, decoder: DecoderGraph) -> str | None:
        """Returns why the decoder cannot be run, as a phrase such as "is built in bfloat16", or None if it can."""
        graph, state = decoder.graph, find_state(decoder)
        filled = {tensor.past for tensor in state.kv + state.recurrent} | {decoder.name(role) for role in self.roles}
        if unknown := [name for name in graph.inputs if name not in filled]:
            feature = next((what for word, what in _UNSUPPORTED_INPUTS if any(word in name for name in unknown)), None)
            return f"uses {feature or 'inputs that the engine does not know'} ({', '.join(unknown[:3])})"
        if not state.kv or decoder.name("logits") not in graph.outputs:
            return "has no key-value cache or no logits (in Optimum, export with the task text-generation-with-past)"
        first, positions = state.kv[0], graph.inputs.get(decoder.name("position_ids"))
        if graph.inputs[first.past].shape[2] is not None:
            return "has a KV cache of fixed length, as NPU builds do"
        if first.dtype.name == "bfloat16":
            return "is built in bfloat16"
        if not (first.heads and first.head_size):
            return "does not state the KV cache's shape, and neither does the config"
        if positions and positions.shape[:-2] not in ((), (3,), (None,)):
            return "takes position_ids in an unknown layout"
        return None
