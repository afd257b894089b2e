"""Locates the user's data folder, and writes files and folders atomically."""

import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import platformdirs
import psutil
from filelock import FileLock, Timeout

from engine.core.errors import EngineError, InputError
from engine.core.parsing.typed_values import byte_size

# Long enough to outlast another app that takes a lock only to see whether it is free.
_PROBE_SECONDS = 0.1
_WAIT_REPORT_SECONDS = 0.25


def home() -> Path:
    """Returns the data folder: ONNX_PLAYGROUND_HOME if set, or else the platform's folder for user data."""
    if override := os.environ.get("ONNX_PLAYGROUND_HOME"):
        return user_path(override).absolute()
    return platformdirs.user_data_path("onnx-playground", appauthor=False)


def make_home_private() -> None:
    """Creates the data folder if need be, and closes it to the computer's other users.

    A folder that cannot be created or changed, as on a read-only disk, is left as it is.
    """
    folder = home()
    if folder == folder.parent or (folder.is_dir() and folder.stat().st_mode & stat.S_ISVTX):
        raise InputError(f"All users share {folder}. Set ONNX_PLAYGROUND_HOME to a folder of your own inside it.")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if sys.platform != "win32":
            folder.chmod(stat.S_IMODE(folder.stat().st_mode) & stat.S_IRWXU)
        elif not folder.is_relative_to(Path.home()):  # Windows keeps a user's profile private by itself.
            # The two ids are those of the system and of the administrators.
            grants = [f"{account}:(OI)(CI)F" for account in (psutil.Process().username(), "*S-1-5-18", "*S-1-5-32-544")]
            subprocess.run(["icacls", folder, "/inheritance:r", "/grant:r", *grants], capture_output=True, check=False)


def user_path(path: str | os.PathLike[str]) -> Path:
    """Returns a user-entered path with `~` expanded, and without the quotes that Windows' "Copy as path" adds."""
    return Path(os.path.expanduser(os.fspath(path).strip().strip("\"'")))  # noqa: PTH111 - Path's raises on ~nobody


def short_name(title: str) -> str:
    """Returns the first words of a title, as the start of a file's name."""
    return "-".join(re.findall(r"[^\W_]+", title)[:3]).lower()[:30]


def long_path(path: Path) -> Path:
    """Returns `path` in a form that is free of Windows' 260-character limit. On other systems it is unchanged."""
    return Path(extended_length(str(path.resolve()))) if sys.platform == "win32" else path


def extended_length(path: str) -> str:
    if path.startswith("\\\\?\\"):
        return path
    return "\\\\?\\UNC" + path[1:] if path.startswith("\\\\") else "\\\\?\\" + path


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turns an OSError in the block, such as from a full or read-only disk, into an EngineError that names `path`."""
    try:
        yield
    except OSError as error:
        is_in_data_folder = path.absolute().is_relative_to(home())
        workaround = ", or move the data folder with ONNX_PLAYGROUND_HOME" if is_in_data_folder else ""
        raise EngineError(
            f"Cannot write {path}: {error.strerror or error}. Check its permissions and free space{workaround}."
        ) from error


def write_atomically(path: Path, content: str | bytes) -> None:
    # The temporary name is short, as the file's own may be as long as the file system allows.
    with _temporary_beside(path, "partial") as temporary:
        temporary.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        temporary.replace(path)


def require_writable(path: Path) -> None:
    """Raises InputError if the file `path` cannot be written. Call this before long work whose result goes there."""
    try:
        with explain_write_errors(path):
            if path.is_dir():
                raise InputError(f"{path} is a folder. Give the path of a file.")
        # The trial file has the whole name, so that a name that the file system refuses is found now.
        with _temporary_beside(path, path.name) as temporary:
            temporary.write_bytes(b"\n")
    except EngineError as error:
        raise InputError(str(error)) from None


@contextmanager
def _temporary_beside(path: Path, name: str) -> Iterator[Path]:
    temporary = path.with_name(f".{name}.{uuid4().hex[:8]}")
    try:
        with explain_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def lock_folder(folder: Path, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Holds a cross-process lock on `folder`, so only one process creates it. A crash releases the lock.

    While another process has the lock, `on_wait` is called several times a second. It may raise to give up.
    """
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    with ExitStack() as stack:
        while not lock.is_locked:
            with explain_write_errors(folder), suppress(Timeout):
                folder.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock.acquire(timeout=_WAIT_REPORT_SECONDS))
            if not lock.is_locked:
                on_wait()
        yield


class Claim:
    """A lock by which one running app keeps a file or folder to itself for a long time. A crash releases the lock."""

    def __init__(self, path: Path) -> None:
        self._file = path.with_name(f".{path.name}.lock")
        self._lock = FileLock(self._file, thread_local=False)

    @property
    def is_held(self) -> bool:
        return self._lock.is_locked

    @property
    def is_held_elsewhere(self) -> bool:
        if self.is_held or not self._file.exists():
            return False
        try:
            with FileLock(self._file, blocking=False):
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    def take(self) -> bool:
        """Takes the lock and returns True, or returns False if another app has it."""
        if not self.is_held:
            with explain_write_errors(self._file), suppress(Timeout):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._lock.acquire(timeout=_PROBE_SECONDS, poll_interval=_PROBE_SECONDS / 10)
        return self.is_held

    def release(self, *, for_good: bool = False) -> None:
        """Releases the lock. `for_good` also deletes the lock's own file, once the claimed path has been deleted."""
        self._lock.release()
        if for_good:
            with suppress(OSError):
                self._file.unlink()


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yields a temporary folder, which is renamed to `folder` if the block succeeds and is deleted otherwise."""
    temporary = remove_unfinished(folder)
    temporary.mkdir(parents=True)
    try:
        yield temporary
        if folder.is_dir():
            folder.rmdir()
        temporary.rename(folder)
    finally:
        remove_unfinished(folder)


def remove_unfinished(folder: Path) -> Path:
    """Deletes what a killed process left of `atomic_folder(folder)`, and returns the temporary folder's path."""
    temporary = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(long_path(temporary), ignore_errors=True)
    return temporary


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def require_unused(out: Path) -> None:
    """Raises InputError if a new folder or zip file cannot go to `out`. Call this before any long work."""
    if out.exists() and (is_zip(out) or not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists. Name a new {'file' if is_zip(out) else 'folder'}, or remove it first.")


def require_space(folder: Path, needed: int, purpose: str) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if free < needed:
        raise EngineError(
            f"{purpose} needs {byte_size(needed)}, but {existing} has {byte_size(free)} free. "
            "Free some space, or use another disk (ONNX_PLAYGROUND_HOME moves the data folder)."
        )
