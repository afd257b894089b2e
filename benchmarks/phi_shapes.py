"""Builds an int4 model with the full shapes of Phi-3-mini and random weights, for the memory benchmark."""

import json
import shutil
import zlib
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from benchmarks.common import TEXT_MODEL, converted
from engine.convert.architectures.llama import Llama
from engine.convert.checkpoint import Checkpoint
from engine.convert.decoder import DecoderBuilder, embed_tokens
from engine.convert.folder import genai_config
from engine.convert.target import Target
from engine.convert.writer import write_graph
from engine.core.storage import atomic_folder, home

PROMPT_TOKENS = 2550
_WIDTH, _INNER, _VOCABULARY = 3072, 8192, 32064
_CONFIG = Llama.checked(
    {
        "model_type": "llama",
        "hidden_size": _WIDTH,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "vocab_size": _VOCABULARY,
        "max_position_embeddings": 131072,
        "eos_token_id": 2,
    },
    "Phi-3-mini's shapes",
)
_SHAPES = (
    ("norm", (_WIDTH,)),
    ("embed_tokens", (_VOCABULARY, _WIDTH)),
    ("down_proj", (_WIDTH, _INNER)),
    ("mlp", (_INNER, _WIDTH)),
    ("self_attn", (_WIDTH, _WIDTH)),
)


@cache
def _random(shape: tuple[int, ...]) -> NDArray[np.float32]:
    mean = 1 if len(shape) == 1 else 0  # The one-dimensional weights are the norms' scales.
    return np.random.default_rng(0).normal(mean, 0.02, shape).astype(np.float32)


class _RandomWeights:
    """Stands in for a Checkpoint, and makes up a random tensor for each weight."""

    def __contains__(self, name: str) -> bool:
        return False

    def get(self, name: str) -> None:
        """Returns None, since the model has no optional tensors such as biases."""

    def __getitem__(self, name: str) -> NDArray[Any]:
        # No two tensors may be equal, or onnxruntime would store them only once.
        return np.roll(_random(next(shape for word, shape in _SHAPES if word in name)), zlib.crc32(name.encode()))


class _AllLogitsBuilder(DecoderBuilder):
    """Builds a decoder that gives logits for every token, as the published Phi-3 graphs do."""

    def _wanted_tokens(self, hidden: str, width: int) -> str:
        return hidden


def phi_shaped_folder() -> Path:
    folder, target = home() / "phi-3-mini-shapes", Target("int4")
    if not folder.exists():
        weights = cast(Checkpoint, _RandomWeights())
        with atomic_folder(folder) as draft:
            with write_graph(draft / "model.onnx", target) as graph:
                _AllLogitsBuilder(graph, weights, _CONFIG, "model").build(embed_tokens(graph, weights, "model"))
                graph.graph.output[-1].type.tensor_type.shape.dim[1].dim_param = "sequence_length"
            config = genai_config(_CONFIG, draft, target)
            (draft / "genai_config.json").write_text(json.dumps(config))
            for name in ("tokenizer.json", "tokenizer_config.json"):
                shutil.copyfile(converted(TEXT_MODEL) / name, draft / name)
        _random.cache_clear()
    return folder


def long_prompt() -> list[int]:
    return [int(token) for token in np.random.default_rng(0).integers(100, 32000, PROMPT_TOKENS)]
