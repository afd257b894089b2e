"""Records the model and machine that produced a reply: everything besides the request that can change its tokens."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import PureWindowsPath

# An entry of `Origin.versions`. Increase the number when a change to the engine makes a request's logits round
# differently. Replies of releases 1 and 2 have no such entry.
ROUNDING = {"rounding": "2"}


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

    def without_path(self) -> "Origin":
        """Returns a copy for a file that may be shared. A folder's path may reveal the user's name."""
        is_folder = self.source.startswith("/") or PureWindowsPath(self.source).is_absolute()
        return replace(self, source="") if is_folder else self

    @property
    def has_current_rounding(self) -> bool:
        return ROUNDING.items() <= self.versions.items()

    def has_same_model(self, other: "Origin") -> bool:
        return is_same_model(self.fingerprint, other.fingerprint)


def is_same_model(fingerprint: str, other: str) -> bool:
    """Returns whether two fingerprints name one model. Those stored by releases 1 and 2 have only the first half."""
    return fingerprint == other or bool(
        fingerprint and other and fingerprint[: len(other)] == other[: len(fingerprint)]
    )


def versions(*packages: str) -> dict[str, str]:
    return {package: found for package in packages if (found := _installed_version(package))}


@cache  # Each look-up searches the disk, and the page asks whenever a slider moves.
def _installed_version(package: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(package)
    return None
