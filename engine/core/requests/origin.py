"""What made a reply: everything beside the request that can change its tokens."""

from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version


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


def versions(*packages: str) -> dict[str, str]:
    """Of those that are installed."""
    found = {}
    for package in packages:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
