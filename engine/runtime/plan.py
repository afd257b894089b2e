"""A model on disk and how it is to run, and what it can do once loaded. Plain data, which crosses the pipe."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from engine.core.requests.load_options import PROVIDER_TITLES, LoadOptions
from engine.families.graph import GraphFacts, RopeSwitch
from engine.families.state import Decoder
from engine.sources.description import ModelFolder

CHUNK_SIZE = 256
# Of the state that cannot be cut, for each slot.
MAX_SNAPSHOTS = 6


@dataclass(frozen=True)
class Plan:
    """`source` names the model from any working folder.

    `captures` is None on a provider that has no graph capture. `gentle` means short steps and no metacommands.
    A cache of fixed size is made for `wanted_tokens` if memory allows, and never for less than `needed_tokens`.
    """

    options: LoadOptions
    folder: ModelFolder
    graphs: Mapping[Path, GraphFacts]
    provider: str
    gpus: tuple[str, ...]
    source: str
    captures: bool | None = None
    gentle: bool = False
    vision_on_cpu: bool = False
    wanted_tokens: int = 2048
    needed_tokens: int = 0

    @property
    def decoder(self) -> Decoder:
        folder = self.folder
        return Decoder(self.graphs[folder.decoder.path], folder.decoder.names, folder.kv_heads, folder.head_size)

    @property
    def mode(self) -> str:
        """The provider and how it runs, in words."""
        parts = {
            PROVIDER_TITLES[self.provider]: True,
            "graph capture" if self.captures else "no graph capture": self.captures is not None,
            "gentler settings": self.gentle,
            "pictures on the CPU": self.vision_on_cpu and self.folder.vision,
        }
        return ", ".join(words for words, applies in parts.items() if applies)

    def on_cpu(self) -> "Plan":
        return replace(self, provider="cpu", captures=None, gentle=False, vision_on_cpu=False, needed_tokens=0)


@dataclass(frozen=True)
class Abilities:
    """What the scheduler may ask of a graph, its provider and its cache. It never tests a provider's name."""

    vocab_size: int
    context_length: int
    rope_switch: RopeSwitch | None
    # The most tokens that one step should carry.
    longest_step: int
    # Several tokens on top of a past.
    takes_chunks: bool
    # More than one slot, and several of them in a step.
    takes_batches: bool
    # A mask that is padded on the right, and so rows of unequal length.
    takes_padding: bool
    gives_all_logits: bool
    # Back to any length, and not just to a snapshot.
    can_cut: bool
    # A cache either grows by this many tokens, or has the one size.
    growth_step: int = 1
    fixed_tokens: int = 0
    # A snapshot takes as much memory as this many tokens.
    snapshot_tokens: int = 0

    @property
    def why_no_speculation(self) -> str:
        """Empty where a guess can be checked in one step, and taken back."""
        obstacles = {
            "DirectML cannot run several tokens at once in mid-reply": self.fixed_tokens,
            "this build cannot run several tokens at once in mid-reply": not self.takes_chunks,
            "this model's recurrent state cannot take a wrong guess back": not self.can_cut,
            "this build gives logits for the last token only, so it cannot check a guess": not self.gives_all_logits,
        }
        return next((obstacle for obstacle, applies in obstacles.items() if applies), "")

    def capacity_for(self, length: int) -> int:
        return max(self.fixed_tokens, -(-length // self.growth_step) * self.growth_step)
