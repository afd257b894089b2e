"""Describes a model to the rest of the engine, in the same way for every folder layout."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import Any

from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams, with_model_layer
from engine.families.family import Family
from engine.families.registry import FAMILIES, has_vision_family
from engine.families.vision import VisionFamily
from engine.sources.session_options import SessionSettings


@dataclass(frozen=True)
class GraphFile:
    """One ONNX file of a model, with the tensor names and session settings that the config gives it."""

    path: Path
    names: Mapping[str, str] = field(default_factory=dict)
    settings: SessionSettings = field(default_factory=SessionSettings)

    def name(self, role: str) -> str:
        """Returns this graph's name for a standard input or output, such as "input_ids"."""
        return self.names.get(role, role)


@dataclass(frozen=True)
class ModelFolder:
    """A model's files and what its configs say about it. A size stated in an ONNX graph overrides the config's."""

    name: str
    path: Path
    model_type: str
    context_length: int
    end_ids: tuple[int, ...]
    vocab_size: int
    kv_heads: int
    head_size: int
    decoder: GraphFile
    tokenizer_folder: Path
    embedding: GraphFile | None = None
    vision: GraphFile | None = None
    shares_buffer: bool = True
    search: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_converted: bool = False  # Converted from a checkpoint on opening, in the requested precision.

    @property
    def graphs(self) -> list[GraphFile]:
        return [graph for graph in (self.decoder, self.embedding, self.vision) if graph]

    @property
    def graph_files(self) -> list[Path]:
        """The paths of the model's ONNX files and of their external weight files."""
        return [path for graph in self.graphs for path in sorted(graph.path.parent.glob(f"{escape(graph.path.name)}*"))]

    @cached_property
    def fingerprint(self) -> str:
        """A hash that identifies this build wherever it is stored, sampled from its graphs, weights and tokenizer."""
        digest = hashlib.sha256()
        for path in filter(Path.is_file, [*self.graph_files, self.tokenizer_file]):
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(size // 32, 1 << 16)):
                    file.seek(offset)
                    digest.update(file.read(1 << 16))
        return digest.hexdigest()[:16]

    @property
    def tokenizer_file(self) -> Path:
        return self.tokenizer_folder / "tokenizer.json"

    def family(self) -> Family:
        if has_vision_family(self.model_type) and not self.vision:
            return Family(self.path)
        return FAMILIES.get(self.model_type, Family)(self.path)

    def vision_family(self) -> VisionFamily | None:
        family = self.family()
        return family if isinstance(family, VisionFamily) else None

    def with_model_defaults(self, params: GeneratorParams) -> GeneratorParams:
        """Returns `params` with this model's config applied over the built-in defaults and under the user's values."""
        return with_model_layer(params, self.search, sees_images=self.vision is not None)

    def check_files(self) -> None:
        for path in [*(graph.path for graph in self.graphs), self.tokenizer_file]:
            require_file(path)


def unsupported_parts_notes(model_type: str, *, vision: bool, audio: bool) -> list[str]:
    """Returns a note that the model's `vision` or `audio` part cannot run, or an empty list if both are False."""
    if vision:
        parts = "vision and audio parts" if audio else "vision part"
        return [f"The {parts} of {model_type} models cannot run in this app, so the model opens for text only."]
    return [f"The audio part of {model_type} models cannot run in this app."] if audio else []


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy or download the model's whole folder again.")
    if path.stat().st_size < 200 and path.read_bytes().startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.")


def path_inside(folder: Path, relative: str, named_by: object) -> Path:
    """Returns the path of a file that a config names, or raises InputError if the name leads outside `folder`.

    Symbolic links are allowed, since the Hugging Face cache is made of them.
    """
    parts = relative.replace("\\", "/").split("/")
    if ".." in parts or not parts[0] or ":" in relative:
        raise InputError(f"{named_by} names {relative}, which is outside the model's folder. Move that file inside.")
    return folder.joinpath(*parts)
