"""The settings to load a model with, and what it can do once loaded, as plain data to send between processes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from engine.core.requests.load_options import PROVIDER_TITLES, LoadOptions
from engine.families.graph import GraphFacts, RopeSwitch
from engine.families.state import DecoderGraph
from engine.sources.description import ModelFolder

# The most prompt tokens in one prefill step.
CHUNK_SIZE = 256
# The most snapshots of recurrent state that one slot keeps.
MAX_SNAPSHOTS = 6


@dataclass(frozen=True)
class Plan:
    """A model on disk, with the provider and settings to load it with."""

    options: LoadOptions
    folder: ModelFolder
    graphs: Mapping[Path, GraphFacts]
    provider: str
    gpus: tuple[str, ...]  # The available GPU providers.
    source: str  # A name that opens the model from any working directory.
    captures: bool | None = None  # Whether graph capture is on, or None if the provider has none.
    safe_mode: bool = False  # Safe mode runs short steps, without DirectML's metacommands.
    vision_on_cpu: bool = False
    wanted_tokens: int = 2048  # The size that a fixed-size KV cache gets if memory allows.
    needed_tokens: int = 0  # The least size that a fixed-size KV cache may get.

    @property
    def decoder(self) -> DecoderGraph:
        folder = self.folder
        return DecoderGraph(self.graphs[folder.decoder.path], folder.decoder.names, folder.kv_heads, folder.head_size)

    @property
    def precision(self) -> str:
        """The precision that the model was converted to, or else that of its decoder's weights, such as "int4"."""
        return self.options.precision if self.folder.is_converted else self.graphs[self.folder.decoder.path].precision

    @property
    def mode(self) -> str:
        """The provider and its settings as shown to the user, such as "DirectML, graph capture"."""
        parts = [PROVIDER_TITLES[self.provider]]
        if self.captures is not None:
            parts.append("graph capture" if self.captures else "no graph capture")
        if self.safe_mode:
            parts.append("safe mode")
        if self.vision_on_cpu and self.folder.vision:
            parts.append("pictures on the CPU")
        return ", ".join(parts)

    def on_cpu(self) -> "Plan":
        return replace(self, provider="cpu", captures=None, safe_mode=False, vision_on_cpu=False, needed_tokens=0)


@dataclass(frozen=True)
class Abilities:
    """What a loaded model can do on its device, such as batching, so the scheduler need not know the device's name."""

    vocab_size: int
    context_length: int
    rope_switch: RopeSwitch | None
    # The most tokens that one step should carry.
    longest_step: int
    # Whether a step can add several tokens to a slot that is not empty.
    takes_chunks: bool
    # Whether the cache can have several slots, and a step can run several of them.
    takes_batches: bool
    # Whether the attention mask may be padded on the right, which allows rows of unequal length.
    takes_padding: bool
    gives_all_logits: bool
    # Whether a slot can be truncated to any length, and not only to a snapshot.
    can_cut: bool
    # The cache grows `growth_step` tokens at a time, unless it has the fixed size `fixed_tokens`.
    growth_step: int = 1
    fixed_tokens: int = 0
    # A snapshot takes as much memory as this many tokens.
    snapshot_tokens: int = 0
    # Attention cuts a step's tokens into blocks of these sizes, one size for each head size.
    query_blocks: tuple[int, ...] = ()

    @property
    def why_no_speculation(self) -> str:
        """Why speculative decoding is impossible with this model, or "" if it is possible."""
        if self.fixed_tokens:
            return "DirectML cannot verify several drafted tokens in one step"
        if not self.takes_chunks:
            return "this build cannot verify several drafted tokens in one step"
        if not self.can_cut:
            return "this model's recurrent state cannot be rewound after a wrong draft"
        if not self.gives_all_logits:
            return "this build gives logits for the last token only, so it cannot verify drafted tokens"
        return ""

    def capacity_for(self, length: int) -> int:
        """Returns how many tokens of KV cache are allocated for a sequence of `length` tokens."""
        return max(self.fixed_tokens, math.ceil(length / self.growth_step) * self.growth_step)
