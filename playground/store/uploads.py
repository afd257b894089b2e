"""The folder that Gradio keeps uploads in. What is attached is copied out of it, so these files need not last."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from engine import InputError
from engine.core.storage import home, require_space, require_writable, writing

KEPT_SECONDS = 6 * 3600
MAX_UPLOADED_BYTES = 2_000_000_000
_TIDY_SECONDS = 60


@contextmanager
def upload_folder() -> Iterator[None]:
    """One for each running app. Those of apps that were killed go too."""
    root, ended = home() / "uploads", threading.Event()
    for left in root.glob("*"):
        if left.name.isdecimal() and not psutil.pid_exists(int(left.name)):
            shutil.rmtree(left, ignore_errors=True)
    folder = root / str(os.getpid())
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    os.environ["GRADIO_TEMP_DIR"] = str(folder)

    def keep_tidy() -> None:
        while not ended.wait(_TIDY_SECONDS):
            tidy(folder)

    threading.Thread(target=keep_tidy, daemon=True, name="uploads").start()
    try:
        yield
    finally:
        ended.set()
        shutil.rmtree(folder, ignore_errors=True)


def tidy(folder: Path, most_bytes: int = MAX_UPLOADED_BYTES) -> None:
    """Removes what is old, and then the oldest of the rest until it fits."""
    with suppress(OSError):  # A file may be arriving just now; the next round gets it.
        files = sorted(
            (path.stat().st_mtime, path.stat().st_size, path) for path in folder.glob("*/*") if path.is_file()
        )
        total = sum(size for _, size, _ in files)
        for changed, size, path in files:
            if total > most_bytes or changed < time.time() - KEPT_SECONDS:
                path.unlink()
                total -= size
                with suppress(OSError):
                    path.parent.rmdir()


def require_room(size: int) -> None:
    """Gradio answers an upload that it cannot write with a bare 500."""
    if folder := os.environ.get("GRADIO_TEMP_DIR"):
        require_writable(Path(folder, "upload"))
        require_space(Path(folder), 2 * size, "This upload")


def uploaded(path: str) -> Path:
    """The file that the browser was told of, which must be an upload and nothing else."""
    file = Path(path).resolve()
    if file.parent.parent != Path(os.environ["GRADIO_TEMP_DIR"]).resolve() or not file.is_file():
        raise InputError("That upload is gone. Attach the file again.")
    return file
