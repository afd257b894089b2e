"""Records the model and machine that produced a reply: everything besides the request that can change its tokens."""

from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version


@dataclass(frozen=True)
class Origin:
    """The model, hardware and package versions that produced a reply. `source` is a Hugging Face id or full path."""

    model: str = ""
    source: str = ""
    fingerprint: str = ""
    precision: str = ""
    provider: str = ""
    processor: str = ""
    threads: int = 0
    versions: dict[str, str] = field(default_factory=dict)


def versions(*packages: str) -> dict[str, str]:
    found = {}
    for package in packages:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
