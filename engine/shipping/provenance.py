"""Finds out where a model came from and under which licence, in terms that reveal no path of this computer."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from engine.core.errors import EngineError, InputError
from engine.core.requests.events import Report, ignore_progress
from engine.core.requests.origin import Origin
from engine.core.storage import explain_write_errors, write_atomically
from engine.sources.calibrated import calibrated_folder
from engine.sources.description import ModelFolder
from engine.sources.locate import REPO_ID, open_source, parse_source
from engine.sources.source import MANIFEST_NAME, Calibration, Manifest
from engine.sources.trained import trained_folder

_LICENCE_FILE = re.compile(r"(licen[cs]e|notice|use_policy|copying)[\w.-]*", re.IGNORECASE)
_CARD_NAME = "README.md"
_MAX_FILE_BYTES = 1_000_000
# A repo may keep its licence this many folders above a build, as in repo/cpu_and_mobile/cpu-int4.
_LEVELS_UP = 2


@dataclass(frozen=True)
class Provenance:
    """`repo` is empty unless the model is known to be from the Hub. `licence` is the name in its card, if any."""

    name: str
    repo: str = ""
    revision: str = ""
    converted_to: str = ""  # The precision, if this app converted the model.
    calibration: Calibration | None = None
    base: str = ""  # The model into which an adapter was merged.
    licence: str = ""
    licence_files: dict[str, Path] = field(default_factory=dict)
    problem: str = ""  # Why the licence could not be fetched.


def provenance_of(folder: ModelFolder, origin: Origin, report: Report) -> Provenance:
    """Fetches the licence and the card of a model from the Hub. For a folder, only its own files are read."""
    place, inner = parse_source(origin.source)
    manifest = Manifest(source="", precision="", provider="")
    with suppress(InputError):
        manifest = Manifest.from_file(folder.path / MANIFEST_NAME)
    repo, revision, base = (str(manifest.others.get(key, "")) for key in ("repo", "revision", "base"))
    if not (REPO_ID.fullmatch(repo) and revision.isalnum()):  # They go into a link.
        repo = revision = ""
    title, problem = folder.name, ""
    if isinstance(place, Path):
        root = place.resolve() / inner
        if root.parent in (calibrated_folder().resolve(), trained_folder().resolve()):
            # This app named the folder after the user's file of cases, and that name may be private.
            title = f"{base or manifest.source}, {'trained' if base else 'calibrated'}"
        # Only a parent with a model's card belongs to the model. Any other may be the user's own project.
        parents = [one for one in root.parents[:_LEVELS_UP] if _licence_in(one / _CARD_NAME)]
        files = [path for one in (*reversed(parents), root) for path in one.iterdir() if _is_wanted(path.name)]
    else:
        repo, revision, files = place, "", []
        try:
            source = open_source(origin.source, report)[0]
            revision = source.revision(())
            in_reach = {
                name: size for name, size in source.files.items() if Path(inner).is_relative_to(Path(name).parent)
            }
            names = [name for name, size in in_reach.items() if _is_wanted(Path(name).name) and size < _MAX_FILE_BYTES]
            source.fetch(names, report)
            files = [source.root / name for name in names]
        except EngineError as error:
            problem = str(error)
    cards = [path for path in files if path.name == _CARD_NAME]
    licence = next(filter(None, map(_licence_in, cards)), "")
    licence_files = {path.name: path for path in files if path not in cards and path.is_file()}
    return Provenance(
        title, repo, revision, manifest.precision, manifest.calibration, base, licence, licence_files, problem
    )


def copy_licence(folder: ModelFolder, origin: Origin, out: Path, about: str) -> None:
    """Gives a model that was derived from `folder` that model's licence, and a card with the text `about`."""
    provenance = provenance_of(folder, origin, ignore_progress)
    with explain_write_errors(out):
        for name, path in provenance.licence_files.items():
            shutil.copyfile(path, out / name)
    front = f"---\nlicense: {provenance.licence}\n---\n" if provenance.licence else ""
    write_atomically(out / _CARD_NAME, f"{front}{about}\n")


def _is_wanted(name: str) -> bool:
    return name == _CARD_NAME or bool(_LICENCE_FILE.fullmatch(name))


def _licence_in(card: Path) -> str:
    """Returns the licence that a model card names in its front matter, or ""."""
    text = card.read_bytes()[:_MAX_FILE_BYTES].decode(errors="replace") if card.is_file() else ""
    front = re.match(r"\ufeff?---\s*\n(.*?)\n---", text, re.DOTALL)
    names = dict(re.findall(r"^(license|license_name):[ \t]*['\"]?([\w. -]+)", front[1] if front else "", re.MULTILINE))
    return str(names.get("license_name") or names.get("license", "")).strip()
