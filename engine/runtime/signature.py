"""A decoder graph's inputs and outputs, matched to the roles that the engine can fill."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.core.errors import InputError
from engine.families.graph import GraphFacts
from engine.sources.description import ModelFolder

_ROLES = ("input_ids", "inputs_embeds", "attention_mask", "position_ids", "use_cache_branch", "num_logits_to_keep")
_KNOWN_OBSTACLES = (
    ("block_table", "paged attention"),
    ("conv", "hybrid (recurrent) state"),
    ("recurrent", "hybrid (recurrent) state"),
    ("ssm", "hybrid (recurrent) state"),
    ("per_layer_inputs", "per-layer inputs"),
    ("encoder", "an encoder"),
)


@dataclass(frozen=True)
class StateTensor:
    """The keys or the values of one layer."""

    past: str
    present: str
    heads: int
    head_size: int
    dtype: np.dtype[Any]

    @property
    def bytes_per_token(self) -> int:
        return self.heads * self.head_size * self.dtype.itemsize

    def shape(self, rows: int, length: int) -> tuple[int, int, int, int]:
        return rows, self.heads, length, self.head_size


def cache_slots(folder: ModelFolder, facts: GraphFacts) -> list[StateTensor]:
    """Refuses, by name, a graph that needs anything more than tokens and a plain cache."""
    names = folder.decoder.names
    slots = []
    for layer, part in itertools.product(range(len(facts.inputs)), ("key", "value")):
        past = names.get(f"past_{part}_names", f"past_key_values.%d.{part}").replace("%d", str(layer))
        present = names.get(f"present_{part}_names", f"present.%d.{part}").replace("%d", str(layer))
        if past in facts.inputs and present in facts.outputs and len(facts.inputs[past].shape) == 4:
            spec = facts.inputs[past]
            heads, head_size = spec.shape[1] or folder.kv_heads, spec.shape[3] or folder.head_size
            slots.append(StateTensor(past, present, heads, head_size, spec.dtype))
    if obstacle := _obstacle(folder, facts, slots):
        raise InputError(f"{folder.name} cannot run here: its decoder {obstacle}. Choose another build or model.")
    return slots


def _obstacle(folder: ModelFolder, facts: GraphFacts, slots: list[StateTensor]) -> str | None:
    decoder = folder.decoder
    filled = {slot.past for slot in slots} | {decoder.name(role) for role in _ROLES}
    if others := [name for name in facts.inputs if name not in filled]:
        feature = next((what for word, what in _KNOWN_OBSTACLES if any(word in name for name in others)), None)
        return f"uses {feature or 'inputs that the engine does not know'} ({', '.join(others[:3])})"
    if not slots or decoder.name("logits") not in facts.outputs:
        return "has no key-value cache or no logits; Optimum needs the task text-generation-with-past"
    positions = facts.inputs.get(decoder.name("position_ids"))
    obstacles = {
        "has a fixed length, as NPU builds do": facts.inputs[slots[0].past].shape[2] is not None,
        "is built in bfloat16": slots[0].dtype.name == "bfloat16",
        "leaves the cache's shape open, and so does the config": not (slots[0].heads and slots[0].head_size),
        "takes embeddings, but the folder has no embedding graph": decoder.name("inputs_embeds") in facts.inputs
        and not folder.embedding,
        "takes positions on several axes": positions and len(positions.shape) > 2,
        "drops old tokens from its cache": any(node.attributes.get("sliding_window_cache") for node in facts.attention),
    }
    return next((obstacle for obstacle, present in obstacles.items() if present), None)
