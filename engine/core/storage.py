"""The user's data folder, and writes that are whole or absent."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import platformdirs
from filelock import FileLock

from engine.core.errors import EngineError, InputError
from engine.core.parsing.typed_values import byte_size


def home() -> Path:
    chosen = os.environ.get("ONNX_PLAYGROUND_HOME")
    return user_path(chosen).absolute() if chosen else platformdirs.user_data_path("onnx-playground", appauthor=False)


def user_path(given: str | os.PathLike[str]) -> Path:
    """A path as typed or pasted: Explorer's "Copy as path" adds quotes."""
    return Path(os.path.expanduser(os.fspath(given).strip().strip("\"'")))  # noqa: PTH111 - Path's raises on ~nobody


def unlimited(path: Path) -> Path:
    """The same path in the form in which Windows lets what lies below it pass 260 characters."""
    return Path(extended_length(str(path.resolve()))) if sys.platform == "win32" else path


def extended_length(path: str) -> str:
    """For an absolute Windows path."""
    if path.startswith("\\\\?\\"):
        return path
    return "\\\\?\\UNC" + path[1:] if path.startswith("\\\\") else "\\\\?\\" + path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Gives a full or read-only disk its message."""
    try:
        yield
    except OSError as error:
        way_round = ", or move the data folder with ONNX_PLAYGROUND_HOME" * path.absolute().is_relative_to(home())
        raise EngineError(
            f"Cannot write {path}: {error.strerror or error}. Check its permissions and free space{way_round}."
        ) from error


def write_whole(path: Path, text: str) -> None:
    with _draft_of(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace", newline="")
        draft.replace(path)


def require_writable(path: Path) -> None:
    """For a file that is to hold the result of long work."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    try:
        with _draft_of(path) as draft:
            draft.write_bytes(b"\n")
    except EngineError as error:
        raise InputError(str(error)) from None


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".{path.name}.{uuid4().hex[:8]}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keeps other processes from making `folder` at the same time. The lock dies with its process."""
    with ExitStack() as held:
        with writing(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder.with_name(f".{folder.name}.lock")))
        yield


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Yields a draft that becomes `folder` only if the block ends well."""
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(unlimited(draft), ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        if folder.is_dir():
            folder.rmdir()
        draft.rename(folder)
    finally:
        shutil.rmtree(unlimited(draft), ignore_errors=True)


def require_space(folder: Path, needed: int, purpose: str) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if free < needed:
        raise EngineError(
            f"{purpose} needs {byte_size(needed)}, but {existing} has {byte_size(free)} free. "
            "Free some space, or use another disk (ONNX_PLAYGROUND_HOME moves the data folder)."
        )
