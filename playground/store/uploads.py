"""Gradio's temporary upload folder. An upload is deleted once it has been copied out, or else when it is old."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psutil

from engine import EngineError, InputError
from engine.core.storage import explain_write_errors, home, require_space, require_writable

UPLOAD_LIFETIME_SECONDS = 6 * 3600
MAX_UPLOADED_BYTES = 2_000_000_000
_PRUNE_INTERVAL_SECONDS = 60


@contextmanager
def upload_folder() -> Iterator[None]:
    """Gives this process its own upload folder for the `with` block, and deletes those left by killed processes."""
    root, ended = home() / "uploads", threading.Event()
    for other in root.glob("*"):
        if other.name.isdecimal() and not psutil.pid_exists(int(other.name)):
            shutil.rmtree(other, ignore_errors=True)
    folder = root / str(os.getpid())
    with explain_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
    os.environ["GRADIO_TEMP_DIR"] = str(folder)

    def prune_regularly() -> None:
        while not ended.wait(_PRUNE_INTERVAL_SECONDS):
            prune_uploads(folder)

    threading.Thread(target=prune_regularly, daemon=True, name="uploads").start()
    try:
        yield
    finally:
        ended.set()
        shutil.rmtree(folder, ignore_errors=True)


def prune_uploads(folder: Path) -> None:
    """Deletes expired uploads, and then the oldest remaining ones until the folder is within its limit."""
    with suppress(OSError):  # An upload may be in progress. The next pass will handle it.
        files = [(path.stat().st_mtime, path.stat().st_size, path) for path in folder.glob("*/*") if path.is_file()]
        total = sum(size for _, size, _ in files)
        for modified, size, path in sorted(files):
            if total > MAX_UPLOADED_BYTES or modified < time.time() - UPLOAD_LIFETIME_SECONDS:
                path.unlink()
                total -= size
                with suppress(OSError):
                    path.parent.rmdir()


def require_upload_space(size: int) -> None:
    """Raises EngineError if an upload of `size` bytes cannot be written. Gradio would answer with a bare HTTP 500."""
    if folder := os.environ.get("GRADIO_TEMP_DIR"):
        require_writable(Path(folder, "upload"))
        require_space(Path(folder), 2 * size, "This upload")


def uploaded_file(path: str) -> Path:
    """Returns the file at a path that the browser sent. Raises InputError unless the file is in the upload folder."""
    file = Path(path).resolve()
    if file.parent.parent != Path(os.environ["GRADIO_TEMP_DIR"]).resolve() or not file.is_file():
        raise InputError("The uploaded file is gone from the server. Attach the file again.")
    return file


class Upload:
    """An uploaded file that has been moved to a folder of its own. Its taker must `delete` it, or use it in a `with`.

    Gradio gives equal uploads the same path, so deleting a file there could take it from another browser tab.
    """

    def __init__(self, path: Path) -> None:
        self.id = uuid4().hex
        self.path = path.parent.parent / self.id / path.name
        with explain_write_errors(self.path):
            self.path.parent.mkdir()
            path.rename(self.path)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *failure: object) -> None:
        self.delete()

    def delete(self) -> None:
        shutil.rmtree(self.path.parent, ignore_errors=True)


def take_uploads(paths: str) -> list[Upload]:
    """Takes the files whose paths the browser sent, one on each line. If one is gone, the others are deleted too."""
    uploads, failure = [], None
    for path in dict.fromkeys(paths.split("\n")):
        try:
            uploads.append(Upload(uploaded_file(path)))
        except EngineError as error:
            failure = error
    if failure:
        for upload in uploads:
            upload.delete()
        raise failure
    return uploads


def only_upload(paths: str) -> Upload:
    """Takes the file that the browser sent. Raises InputError, and deletes them, if it sent several."""
    first, *others = take_uploads(paths)
    if others:
        for upload in (first, *others):
            upload.delete()
        raise InputError(f"Only one file fits here. Choose either {first.path.name} or {others[0].path.name}.")
    return first
