"""Estimates the memory and disk space that a model takes from the size of its files, and so chooses a precision."""

from collections.abc import Collection

from engine.core.requests.load_options import PRECISIONS

# The memory estimate: a factor for repacking the weights, plus bytes for the program and a short chat's KV cache.
_WEIGHTS_FACTOR, _OVERHEAD_BYTES = 1.15, 500_000_000
# The weights that a converted model keeps in memory, relative to its 16-bit checkpoint. The CPU widens float16.
_CONVERTED_RATIO = {"int4": 0.38, "int8": 0.56, "fp16": 2.0, "fp32": 2.0}
# The disk space that the converter asks for, relative to a 16-bit checkpoint.
_DISK_RATIO = {"int4": 0.65, "int8": 0.85, "fp16": 1.3, "fp32": 2.3}
# int4 saves a smaller checkpoint little memory, and costs it much of its quality.
_MIN_BYTES_FOR_INT4 = 2_000_000_000


def converted_bytes(checkpoint_bytes: int, precision: str) -> int:
    return int(checkpoint_bytes * _CONVERTED_RATIO[precision])


def memory_needed(weight_bytes: int) -> int:
    """Returns about how many bytes of memory a short chat takes, with a model whose ONNX files have this size."""
    return int(weight_bytes * _WEIGHTS_FACTOR) + _OVERHEAD_BYTES


def disk_to_convert(checkpoint_bytes: int, precision: str) -> int:
    """Returns a generous estimate of a conversion's size. `checkpoint_bytes` counts two bytes for a parameter."""
    return round(checkpoint_bytes * _DISK_RATIO[precision])


def automatic_precision(checkpoint_bytes: int, memory: int, converted: Collection[str], has_checkpoint: bool) -> str:
    """Returns what the precision "auto" means for a checkpoint: int8, or int4 if int8 needs more than `memory` bytes.

    `converted` has the precisions of its conversions. One of them is taken if another would need a download.
    """
    if "int8" in converted or (converted and not has_checkpoint):
        return next(precision for precision in PRECISIONS if precision in converted)
    is_too_large = memory_needed(converted_bytes(checkpoint_bytes, "int8")) > memory
    return "int4" if is_too_large and checkpoint_bytes >= _MIN_BYTES_FOR_INT4 else "int8"
