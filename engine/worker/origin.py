"""What made a reply: everything beside the request that can change its tokens."""

from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version

from engine.core.request import Plan
from engine.runtime.machine import processor


@dataclass(frozen=True)
class Origin:
    """`source` opens the model again: a Hub id, or an absolute path."""

    model: str = ""
    source: str = ""
    fingerprint: str = ""
    precision: str = ""
    provider: str = ""
    processor: str = ""
    threads: int = 0
    versions: dict[str, str] = field(default_factory=dict)


def origin_of(plan: Plan, threads: int) -> Origin:
    return Origin(
        plan.folder.name,
        plan.source,
        plan.folder.fingerprint,
        plan.options.precision,
        plan.provider,
        processor(),
        threads,
        versions(
            "onnx-playground",
            "onnxruntime",
            "onnxruntime-directml",
            "onnxruntime-gpu",
            "onnxruntime-ep-webgpu",
            "numpy",
            "tokenizers",
            "pillow",
        ),
    )


def versions(*packages: str) -> dict[str, str]:
    """Of those that are installed."""
    found = {}
    for package in packages:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
