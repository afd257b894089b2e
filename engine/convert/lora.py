"""Merges a PEFT LoRA adapter into its base checkpoint."""

import math
import re
from collections import defaultdict
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.convert.checkpoint import Checkpoint
from engine.core.errors import InputError
from engine.core.requests.events import Report, ignore_progress
from engine.sources.adapter import MERGE_IT_YOURSELF, AdapterConfig
from engine.sources.variants import ADAPTER_CONFIG_NAME, ADAPTER_NAME

_KEY = re.compile(
    r"base_model\.model\.(?P<module>.+?)\."
    r"(?:lora_(?:embedding_)?(?P<factor>A|B|magnitude_vector)(?:\.weight)?|(?:base_layer\.)?(?P<whole>weight|bias))"
)
# When tokens were added, PEFT saves these redundant copies beside the weight itself.
_SPARE_COPY = re.compile(r"\.(modules_to_save|original_module)\.")
_HEAD = "lm_head.weight"


class MergedCheckpoint(Checkpoint):
    """A checkpoint whose tensors have an adapter merged into them as they are read."""

    def __init__(self, base: Path, adapter: Path, report: Report) -> None:
        super().__init__(base, report)
        self._config = AdapterConfig.from_file(adapter / ADAPTER_CONFIG_NAME)
        self._adapter = Checkpoint(adapter, ignore_progress, [ADAPTER_NAME])
        # For each base weight, the adapter's keys by part: "A", "B", "magnitude_vector", or "whole" (a replacement).
        self._parts = defaultdict[str, dict[str, str]](dict)
        for key in filterfalse(_SPARE_COPY.search, self._adapter.shapes):
            if not (match := _KEY.fullmatch(key)):
                raise InputError(f"The adapter in {adapter} has {key}, which is not a LoRA weight. {MERGE_IT_YOURSELF}")
            self._parts[f"{match['module']}.{match['whole'] or 'weight'}"][match["factor"] or "whole"] = key
        self._embedding = next((name for name in self.shapes if name.endswith("embed_tokens.weight")), _HEAD)
        self._is_untied = _HEAD not in self.shapes and bool(self._parts.keys() & {_HEAD, self._embedding})
        if self._is_untied:
            self.shapes[_HEAD] = self.shapes[self._embedding]
        for name, parts in self._parts.items():
            if not self._shapes_fit(name, parts):
                raise InputError(
                    f"The adapter in {adapter} does not fit {self._config.base_model_name_or_path} at weight {name}. "
                    f"Put the model that it was trained on under base_model_name_or_path in {ADAPTER_CONFIG_NAME}."
                )
        if self.shapes.get(_HEAD, self.shapes[self._embedding]) != self.shapes[self._embedding]:
            raise InputError(
                f"The adapter in {adapter} adds tokens, but not to both embed_tokens and lm_head. "
                "Save it again with PEFT's save_pretrained(..., save_embedding_layers=True)."
            )

    @property
    def vocab_size(self) -> int:
        """The number of rows in the embedding table, including any tokens that the fine-tune added."""
        return self.shapes[self._embedding][0]

    def __getitem__(self, name: str) -> NDArray[Any]:
        parts = {part: self._adapter[key] for part, key in self._parts.get(name, {}).items()}
        stored = self._embedding if name == _HEAD and self._is_untied else name
        weight = parts["whole"] if "whole" in parts else super().__getitem__(stored)
        if "A" not in parts:
            return weight
        down, up = (parts[factor].astype(np.float32) for factor in "AB")
        merged = up * self._scale(name.removesuffix(".weight"), len(down)) @ down
        merged += weight.T if name == self._embedding else weight
        if "magnitude_vector" in parts:
            merged *= (parts["magnitude_vector"].astype(np.float32) / np.linalg.norm(merged, axis=1))[:, None]
        return merged.T if name == self._embedding else merged

    def _shapes_fit(self, name: str, parts: dict[str, str]) -> bool:
        """Returns whether the adapter's tensors fit the base weight `name`. Records an enlarged embedding's shape."""
        shapes = {part: self._adapter.shapes[key] for part, key in parts.items()}
        if name not in self.shapes:
            return False
        if name in (_HEAD, self._embedding) and shapes.get("whole", ())[1:] == self.shapes[name][1:]:
            self.shapes[name] = shapes["whole"]
        shape = self.shapes[name]
        if shapes.pop("whole", shape) != shape or (shapes and len(shape) != 2):
            return False
        if not shapes:
            return True
        outputs, inputs = shape[::-1] if name == self._embedding else shape
        rank = shapes.get("A", (0,))[0]
        lengths = {"magnitude_vector": (outputs,)} if self._config.use_dora else {}
        return shapes == {"A": (rank, inputs), "B": (outputs, rank), **lengths}

    def _scale(self, module: str, rank: int) -> float:
        config = self._config
        keys = [key for key in config.alpha_pattern if re.fullmatch(rf"(.*\.)?({key.pattern})", module)]
        alpha = config.alpha_pattern[keys[0]] if keys else config.lora_alpha
        return alpha / (math.sqrt(rank) if config.use_rslora else rank)
