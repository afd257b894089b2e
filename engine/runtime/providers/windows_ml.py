"""Windows ML's catalogue of the vendors' providers that suit this computer. Only `download` downloads one."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from engine.core.errors import EngineError, InputError
from engine.core.requests.events import Progress, Report
from engine.core.requests.load_options import PROVIDER_TITLES, provider_name


def catalogue() -> dict[str, bool]:
    """Maps each provider that the catalogue lists to whether it is on this computer."""
    return {name: entry.ready_state.name != "NotPresent" for name, entry in _entries().items()}


def installed_library(name: str) -> Iterator[tuple[str, str]]:
    """Yields the provider's own name and its library's path, if it is on this computer."""
    if catalogue().get(name):
        with suppress(OSError):
            entry = _entries()[name]
            entry.ensure_ready()  # For one that is present, this only lets the process load it.
            yield entry.name, entry.library_path


def download(name: str, report: Report) -> None:
    title = PROVIDER_TITLES[name]
    if name not in _entries():
        raise InputError(
            f"Windows ML does not offer {title} here. That needs its vendor's hardware, Windows 11 24H2 or later, "
            "and run.py --runtime windowsml."
        )
    report(Progress(phase="installing", detail=f"{title} through Windows ML"))
    try:
        _entries()[name].ensure_ready()
    except OSError as error:
        raise EngineError(f"Windows could not install {title} ({error}). Run Windows Update, and try again.") from None


def _entries() -> dict[str, Any]:
    with suppress(ImportError, OSError):  # Not the runtime windowsml, or a Windows that has no catalogue.
        return {provider_name(entry.name): entry for entry in _open_catalogue().find_all_providers()}
    return {}


@cache
def _open_catalogue() -> Any:
    """It stays open, since it owns its entries."""
    from windowsml import EpCatalog

    return EpCatalog()
