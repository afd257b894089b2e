"""Python environments of their own for heavy tools, so that the app's own install does not grow."""

import hashlib
import json
import os
import queue
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from engine.core.errors import EngineError, Interrupted
from engine.core.storage import home, lock_folder, long_path

_READY_NAME = "installed.txt"
_POLL_SECONDS = 0.1


class ChildFailedError(EngineError):
    """A child process ended with an error. The message is the last thing that it said, without a full stop."""


@dataclass(frozen=True)
class ToolEnvironment:
    """A virtual environment in the data folder, which has these pip `requirements`."""

    name: str
    requirements: tuple[str, ...]

    @property
    def folder(self) -> Path:
        key = hashlib.sha256(repr((self.requirements, sys.version_info[:2])).encode()).hexdigest()[:8]
        return home() / "environments" / f"{self.name}-{key}"

    @property
    def python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    @property
    def is_installed(self) -> bool:
        return (self.folder / _READY_NAME).is_file() and self.python.is_file()

    def install(self, is_cancelled: Callable[[], bool]) -> None:
        """Downloads and installs the requirements, unless that has been done. A failure leaves nothing behind."""

        def stop_if_cancelled() -> None:
            if is_cancelled():
                raise Interrupted

        with lock_folder(self.folder, stop_if_cancelled):
            if self.is_installed:
                return
            pip = ["-m", "pip", "install", "--only-binary=:all:", "--disable-pip-version-check"]
            try:
                list(reports_from([sys.executable, "-m", "venv", "--clear", self.folder], is_cancelled))
                list(reports_from([self.python, *pip, *self.requirements], is_cancelled))
                (self.folder / _READY_NAME).write_text("\n".join(self.requirements), encoding="utf-8")
            except ChildFailedError as error:
                cause = str(error).removeprefix("ERROR: ")[:300]
                raise EngineError(
                    f"{', '.join(self.requirements)} could not be installed: {cause}. "
                    "Check the network, and that this version exists for your system and Python."
                ) from None
            finally:
                if not self.is_installed:
                    shutil.rmtree(long_path(self.folder), ignore_errors=True)


def reports_from(command: Sequence[str | Path], is_cancelled: Callable[[], bool], mark: str = "") -> Iterator[Any]:
    """Runs a command apart from the app's packages and onnxruntime settings, and yields the reports that it prints.

    A report is a line of JSON after `mark`. Without a `mark`, there are none.
    Raises ChildFailedError if it fails, and Interrupted as soon as `is_cancelled`.
    """
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "ORT_"))}
    variables |= {"PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    child = psutil.Popen(command, env=variables, encoding="utf-8", errors="replace", **streams)
    lines, last_words = queue.SimpleQueue[str | None](), ""

    def read() -> None:
        with child.stdout:
            for line in child.stdout:
                lines.put(line.rstrip("\r\n"))
        lines.put(None)

    threading.Thread(target=read, daemon=True).start()
    try:
        while not is_cancelled():
            with suppress(queue.Empty):
                if (line := lines.get(timeout=_POLL_SECONDS)) is None:
                    if child.wait():
                        raise ChildFailedError(last_words or "It was ended from outside, perhaps for lack of memory")
                    return
                if mark and line.startswith(mark):
                    last_words = ""
                    yield json.loads(line.removeprefix(mark))
                elif line.strip():
                    last_words = line.rstrip(".")
        raise Interrupted
    finally:
        # On Windows, an environment's python.exe only starts the real one.
        with suppress(psutil.Error):
            for process in [*child.children(recursive=True), child]:
                process.kill()
        child.wait()
