"""What a program on onnxruntime-genai must set to get, on this computer's CPU, exactly the logits that we get.

onnxruntime has two CPU kernels for GroupQueryAttention, which round differently. We run its default, flash attention,
wherever a prompt can be prefilled in chunks with it and keep its logits. Elsewhere we run the plain kernel, and so
must the program. It also needs our version of onnxruntime, since other kernels change between versions. This module
does not import onnxruntime.
"""

from collections.abc import Mapping

import numpy as np

from engine.core.requests.origin import versions
from engine.families.graph import GraphFacts

RUNTIME_PACKAGES = ("onnxruntime", *(f"onnxruntime-{name}" for name in ("directml", "windowsml", "gpu", "openvino")))
NO_FLASH_VARIABLE = "ORT_GQA_DISABLE_FLASH_ATTENTION"
_FIRST_VERSION_WITH_FLASH = (1, 28)


def _has_flash_kernel() -> bool:
    found = [tuple(map(int, version.split(".")[:2])) for version in versions(*RUNTIME_PACKAGES).values()]
    return bool(found) and min(found) >= _FIRST_VERSION_WITH_FLASH


def _has_avx2() -> bool:
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    return not {"AVX2", "X86_V3"}.isdisjoint([*extensions.get("baseline", ()), *extensions.get("found", ())])


# Flash attention sums masked scores too. Only with AVX2 is that sum known not to depend on where a chunk ends.
USES_FLASH_ATTENTION = _has_flash_kernel() and _has_avx2()
# The environment variables that the program must set before it loads the model.
PROGRAM_ENVIRONMENT: Mapping[str, str] = {} if USES_FLASH_ATTENTION else {NO_FLASH_VARIABLE: "1"}


def max_graph_threads(graph: GraphFacts) -> int | None:
    """Returns the most CPU threads with which a graph's logits depend on neither the threads nor the batch.

    Once threads outnumber a batch's attention heads, flash attention splits a decode step, which changes its rounding.
    """
    heads = [node.attributes["num_heads"] for node in graph.attention]
    return min(heads, default=None) if USES_FLASH_ATTENTION else None
